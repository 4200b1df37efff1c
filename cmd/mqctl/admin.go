package main

import (
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
)

func topicCommand(a *app) *cobra.Command {
	return family("topic", "List, create and delete topics",
		&cobra.Command{
			Use:     "list FILE",
			Short:   "Print the topics and their counts",
			Example: "  mqctl topic list orders.db",
			RunE:    a.withStats(a.listTopics),
		},
		createTopicCommand(a),
		&cobra.Command{
			Use:     "delete FILE TOPIC",
			Short:   "Delete a topic with all its messages, consumed or not",
			Example: "  mqctl topic delete orders.db orders",
			RunE: work(func(args []string) error {
				if _, err := call(a, args[0], changing, api.DeleteTopic, api.OneTopic{Topic: args[1]}); err != nil {
					return err
				}
				return report(a, map[string]string{"deleted": args[1]}, "deleted topic %s", args[1])
			}),
		},
	)
}

func createTopicCommand(a *app) *cobra.Command {
	var change api.TopicChange
	var maxAge time.Duration
	cmd := &cobra.Command{
		Use:   "create FILE TOPIC",
		Short: "Create a topic, or change the options given",
		Long: `Create a topic, and the store if need be. Of a topic that exists, change the
options given. It can gain queues, which moves order keys, but cannot lose any.`,
		Example: "  mqctl topic create orders.db orders --queues 8 --max-age 168h",
	}
	cmd.RunE = work(func(args []string) error {
		change.Topic = args[1]
		if cmd.Flags().Changed("max-age") {
			change.MaxAge = (*timetext.Duration)(&maxAge)
		}
		topic, err := call(a, args[0], creating, api.PutTopic, change)
		if err != nil {
			return err
		}
		return a.listTopics(mq.Stats{Topics: []mq.TopicStats{topic.TopicStats}})
	})
	cmd.Flags().IntVar(&change.Queues, "queues", 0, "how many queues (default 4)")
	parsedFlag(cmd, &maxAge, timetext.ParseDuration, "max-age", "duration", "", "drop older messages, consumed or not; 0 removes the limit (default as it is)")
	return cmd
}

func groupCommand(a *app) *cobra.Command {
	return family("group", "List, pause, move and delete consumer groups",
		&cobra.Command{
			Use:     "list FILE",
			Short:   "Print the groups and their backlogs",
			Example: "  mqctl group list orders.db",
			RunE:    a.withStats(a.listGroups),
		},
		&cobra.Command{
			Use:     "pause FILE GROUP",
			Short:   "Stop a group's deliveries, until it is resumed",
			Example: "  mqctl group pause orders.db billing",
			RunE:    a.onGroup(api.Pause, "paused"),
		},
		&cobra.Command{
			Use:     "resume FILE GROUP",
			Short:   "Let a paused group go on",
			Example: "  mqctl group resume orders.db billing",
			RunE:    a.onGroup(api.Resume, "resumed"),
		},
		seekCommand(a),
		&cobra.Command{
			Use:     "delete FILE GROUP",
			Short:   "Forget a group's positions and retries; its dead letters stay",
			Example: "  mqctl group delete orders.db billing",
			RunE:    a.onGroup(api.DeleteGroup, "deleted"),
		},
	)
}

// onGroup is the work of a command that does one thing to a group.
func (a *app) onGroup(route api.Route[api.OneGroup, api.None], done string) func(*cobra.Command, []string) error {
	return work(func(args []string) error {
		if _, err := call(a, args[0], changing, route, api.OneGroup{Group: args[1]}); err != nil {
			return err
		}
		return report(a, map[string]string{done: args[1]}, "%s group %s", done, args[1])
	})
}

func seekCommand(a *app) *cobra.Command {
	var to timetext.Position
	return &cobra.Command{
		Use:   "seek FILE GROUP TOPIC POSITION",
		Short: "Move a group, to replay or to skip",
		Long: `Move a group within a topic. What lies before POSITION counts as done, and the
rest is delivered anew. One seek can both replay and skip, so it prints both counts.

POSITION is ` + timetext.PositionHelp + ".",
		Example: `  mqctl group seek orders.db billing orders earliest
  mqctl group seek orders.db billing orders 2h
  mqctl group seek orders.db billing orders '2026-03-01 09:30'`,
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			to, err = timetext.ParsePosition(args[3])
			return err
		},
		RunE: work(func(args []string) error {
			move := api.Move{OneGroup: api.OneGroup{Group: args[1]}, Topic: args[2], To: to}
			return a.use(args[0], changing, func(s store) error { return a.seek(s, move) })
		}),
	}
}

// seek moves a group, and prints what that did and how the group then stands.
func (a *app) seek(s store, move api.Move) error {
	moved, err := api.Seek.Call(a.ctx, s.Target, move)
	if err != nil {
		return err
	}
	stats, err := api.GetStats.Call(a.ctx, s.Target, api.None{})
	if err != nil {
		return err
	}
	stats.Groups = slices.DeleteFunc(stats.Groups, func(g mq.GroupStats) bool { return g.Group != move.Group || g.Topic != move.Topic })
	result := struct {
		*mq.GroupStats       // nil if the group has been deleted since
		Replayed       int64 `json:"replayed"`
		Skipped        int64 `json:"skipped"`
	}{Replayed: moved.Replayed, Skipped: moved.Skipped}
	if len(stats.Groups) > 0 {
		result.GroupStats = &stats.Groups[0]
	}
	err = report(a, result, "moved group %s: %s to replay, %d skipped", move.Group, count(moved.Replayed, "message"), moved.Skipped)
	if err != nil || a.json {
		return err
	}
	return a.listGroups(stats)
}
