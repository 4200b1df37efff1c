package main

import (
	"errors"
	"fmt"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
)

func scheduledCommand(a *app) *cobra.Command {
	list := &browser{app: a, route: api.ListScheduled, columns: []column[message]{
		dueColumn, idColumn, text("UNIQUE-KEY", func(m message) string { return m.Decoded().UniqueKey }), tagColumn, bodyColumn,
	}}
	return family("scheduled", "List, cancel and move the messages that wait for their time",
		list.command(&cobra.Command{
			Use:     "list FILE TOPIC",
			Short:   "Print a topic's scheduled messages, soonest first",
			Example: "  mqctl scheduled list orders.db reminders",
		}),
		&cobra.Command{
			Use:     "cancel FILE TOPIC ID [ID...]",
			Short:   "Delete scheduled messages, by their ids or unique keys",
			Example: "  mqctl scheduled cancel orders.db reminders cart-17",
			RunE:    a.onEach(api.Cancel, "cancelled"),
		},
		moveCommand(a),
	)
}

func moveCommand(a *app) *cobra.Command {
	var request api.NewTime
	return &cobra.Command{
		Use:   "move FILE TOPIC ID WHEN",
		Short: "Give a scheduled message another time",
		Long:  "Give a scheduled message another time. ID is its id or its unique key, and WHEN a\ntime or a duration from now.",
		Example: `  mqctl scheduled move orders.db reminders cart-17 2h
  mqctl scheduled move orders.db reminders cart-17 '2026-03-01 09:30'`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			request.Chosen = api.Chosen{Name: args[1], ID: args[2]}
			at, err := parseWhen(args[3])
			request.DeliverAt = (*timetext.Time)(&at)
			return err
		},
		RunE: work(func(args []string) error {
			if _, err := call(a, args[0], changing, api.Reschedule, request); err != nil {
				return err
			}
			return report(a, map[string]int{"moved": 1}, "1 message moved")
		}),
	}
}

func pendingCommand(a *app) *cobra.Command {
	list := &browser{app: a, route: api.ListPending, columns: []column[message]{
		idColumn, topicColumn, text("STATE", func(m message) string { return m.State }), attemptsColumn, dueColumn, errorColumn, bodyColumn,
	}}
	return family("pending", "List, retry and abandon what a group has begun and not finished",
		list.command(&cobra.Command{
			Use:     "list FILE GROUP",
			Short:   "Print what is in flight, awaits a retry or waits behind its order key",
			Example: "  mqctl pending list orders.db billing",
		}),
		&cobra.Command{
			Use:     "retry FILE GROUP ID [ID...]",
			Short:   "End the wait of messages that await a retry",
			Example: "  mqctl pending retry orders.db billing 5D1F0C7A93E2B4680000000000000163",
			RunE:    a.onEach(api.Retry, "retried"),
		},
		&cobra.Command{
			Use:     "abandon FILE GROUP ID [ID...]",
			Short:   "Make pending messages dead letters now",
			Example: "  mqctl pending abandon orders.db billing 5D1F0C7A93E2B4680000000000000163",
			RunE:    a.onEach(api.Abandon, "abandoned"),
		},
	)
}

// onEach is the work of a command whose arguments are the store, a topic or a
// group, and ids. It goes on past an id that is refused.
func (a *app) onEach(route api.Route[api.Chosen, api.None], done string) func(*cobra.Command, []string) error {
	return work(func(args []string) error {
		return a.use(args[0], changing, func(s store) error {
			n := 0
			for _, id := range args[2:] {
				_, err := route.Call(a.ctx, s.Target, api.Chosen{Name: args[1], ID: id})
				switch {
				case err == nil:
					n++
				case errors.Is(err, mq.ErrNotFound), errors.Is(err, mq.ErrInvalid):
					a.Problem(err)
				default:
					return fmt.Errorf("%w (%s %s)", err, count(n, "message"), done)
				}
			}
			return report(a, map[string]int{done: n}, "%s %s", count(n, "message"), done)
		})
	})
}
