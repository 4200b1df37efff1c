package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/spf13/cobra"
)

// withStats is the work of a command that prints the counts of a store.
func (a *app) withStats(print func(mq.Stats) error) func(*cobra.Command, []string) error {
	return work(func(args []string) error {
		stats, err := call(a, args[0], reading, api.GetStats, api.None{})
		if err != nil {
			return err
		}
		return print(stats)
	})
}

func statsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "stats FILE",
		Short:   "Print what needs attention, and the counts of the file, its topics and its groups",
		Example: "  mqctl stats orders.db\n  mqctl stats orders.db --json",
		RunE: a.withStats(func(s mq.Stats) error {
			err := report(a, s, "%s on disk, %s in use, %s, %s",
				formatSize(s.FileBytes), formatSize(s.UsedBytes), count(s.Halves, "open half"), count(s.Damaged, "damaged record"))
			if err == nil && !a.json {
				err = a.listConcerns(s.Concerns)
			}
			if err == nil && !a.json && len(s.Topics) > 0 {
				fmt.Fprintln(a.stdout())
				err = a.listTopics(s)
			}
			if err == nil && !a.json && len(s.Groups) > 0 {
				fmt.Fprintln(a.stdout())
				err = a.listGroups(s)
			}
			if err == nil && !a.json {
				err = a.listEnds(s.Groups)
			}
			if err == nil && !a.json {
				fmt.Fprintln(a.stdout())
				err = a.listRoom(s.Room)
			}
			return err
		}),
	}
}

// listConcerns gives each concern a line, with its details and advice below it.
func (a *app) listConcerns(concerns []mq.Concern) error {
	var out strings.Builder
	line := func(indent, text string) { fmt.Fprintln(&out, indent+printable(text)) }
	for _, c := range concerns {
		fmt.Fprintln(&out)
		line(map[bool]string{true: "URGENT "}[c.Urgent], string(c.Kind)+": "+c.Summary)
		if !c.Since.IsZero() {
			line("  Since ", formatTime(c.Since))
		}
		if c.Error != "" {
			line("  Error: ", c.Error)
		}
		if !c.NextTry.IsZero() {
			line("  Next try at ", formatTime(c.NextTry))
		}
		line("  ", c.Advice)
	}
	_, err := io.WriteString(a.stdout(), out.String())
	return err
}

// listRoom says what the bytes in use are used for, and which group holds the most.
func (a *app) listRoom(r mq.RoomStats) error {
	type part struct {
		name string
		size int64
	}
	parts := []part{
		{"unconsumed messages", r.Unconsumed}, {"dead letters", r.DeadLetters}, {"consumed history", r.History},
		{"delays and halves", r.Delayed}, {"dedup keys", r.DedupKeys}, {"application's keys", r.Keys}, {"other", r.Other},
	}
	err := list(a, parts,
		text("ROOM", func(p part) string { return p.name }),
		text("SIZE", func(p part) string { return formatSize(p.size) }),
	)
	if err == nil && r.SlowestGroup != "" {
		_, err = fmt.Fprintf(a.stdout(), "Group %q is furthest behind, on topic %q.\n", r.SlowestGroup, r.SlowestTopic)
	}
	return err
}

// ifAny returns those of the columns in which some row is not zero or empty.
func ifAny[T any](rows []T, columns ...column[T]) []column[T] {
	return slices.DeleteFunc(columns, func(c column[T]) bool {
		return !slices.ContainsFunc(rows, func(row T) bool { return c.cell(row) != "" && c.cell(row) != "0" })
	})
}

func (a *app) listTopics(s mq.Stats) error {
	usual := []column[mq.TopicStats]{
		text("TOPIC", func(t mq.TopicStats) string { return t.Name }),
		number("QUEUES", func(t mq.TopicStats) int { return t.Queues }),
		number("MESSAGES", func(t mq.TopicStats) int64 { return t.Messages }),
		number("DELAYED", func(t mq.TopicStats) int64 { return t.Delayed }),
		number("TOTAL", func(t mq.TopicStats) int64 { return t.Total }),
		number("DROPPED", func(t mq.TopicStats) int64 { return t.Dropped }),
		text("MAX-AGE", func(t mq.TopicStats) string { return formatAge(t.MaxAge) }),
	}
	return list(a, s.Topics, slices.Concat(usual, ifAny(s.Topics, number("EXPIRED", func(t mq.TopicStats) int64 { return t.Expired })))...)
}

func (a *app) listGroups(s mq.Stats) error {
	usual := []column[mq.GroupStats]{
		text("GROUP", func(g mq.GroupStats) string { return g.Group }),
		text("TOPIC", func(g mq.GroupStats) string { return g.Topic }),
		number("READY", func(g mq.GroupStats) int64 { return g.Ready }),
		number("RETRYING", func(g mq.GroupStats) int64 { return g.Retrying }),
		number("DEAD", func(g mq.GroupStats) int64 { return g.Dead }),
		number("DROPPED", func(g mq.GroupStats) int64 { return g.Dropped }),
		text("OLDEST", func(g mq.GroupStats) string { return formatAge(g.OldestAge) }),
	}
	return list(a, s.Groups, slices.Concat(usual, ifAny(s.Groups,
		number("CONSUMERS", func(g mq.GroupStats) int { return g.Consumers }),
		number("IN-FLIGHT", func(g mq.GroupStats) int64 { return g.InFlight }),
		number("EXPIRED", func(g mq.GroupStats) int64 { return g.Expired }),
		text("PAUSED", func(g mq.GroupStats) string { return map[bool]string{true: "yes"}[g.Paused] }),
	))...)
}

// listEnds says how the groups' messages have ended, if any have.
func (a *app) listEnds(groups []mq.GroupStats) error {
	reasons := ifAny(groups,
		number("ACKED", func(g mq.GroupStats) int64 { return g.Ended.Acked }),
		number("COMMITTED", func(g mq.GroupStats) int64 { return g.Committed }),
		number("FAILED-ATTEMPTS", func(g mq.GroupStats) int64 { return g.Failed }),
		number("DEAD-LETTERED", func(g mq.GroupStats) int64 { return g.Ended.Dead }),
		number("ABANDONED", func(g mq.GroupStats) int64 { return g.Ended.Abandoned }),
		number("DISCARDED", func(g mq.GroupStats) int64 { return g.Ended.Discarded }),
		number("EXPIRED", func(g mq.GroupStats) int64 { return g.Ended.Expired }),
		number("DROPPED", func(g mq.GroupStats) int64 { return g.Ended.Dropped }),
		number("FILTERED", func(g mq.GroupStats) int64 { return g.Ended.Filtered }),
		number("SKIPPED", func(g mq.GroupStats) int64 { return g.Ended.Skipped }),
		number("ABORTED", func(g mq.GroupStats) int64 { return g.Ended.Aborted }),
		number("REPLACED", func(g mq.GroupStats) int64 { return g.Ended.Replaced }),
		number("DAMAGED", func(g mq.GroupStats) int64 { return g.Ended.Damaged }),
	)
	if len(reasons) == 0 {
		return nil
	}
	fmt.Fprintln(a.stdout())
	return list(a, groups, slices.Concat([]column[mq.GroupStats]{
		text("GROUP", func(g mq.GroupStats) string { return g.Group }),
		text("TOPIC", func(g mq.GroupStats) string { return g.Topic }),
	}, reasons)...)
}
