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

func abortCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "abort FILE TOPIC ID [ID...]",
		Short: "End messages for every group, even if they are running",
		Long: `End messages, by their ids or unique keys, for every group that has not finished
them. A running handler is cancelled, and no dead letter is made.`,
		Example: "  mqctl abort orders.db exports export-17",
		RunE: work(func(args []string) error {
			return a.useConn(args[0], changing, func(c conn) error {
				return a.forEach(args[2:], "aborted", func(id string) error { return c.Abort(a.ctx, args[1], id) })
			})
		}),
	}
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

// onEach is the work of a command whose arguments are the store, a topic or a
// group, and ids. It goes on past an id that is refused.
func (a *app) onEach(route api.Route[api.Chosen, api.None], done string) func(*cobra.Command, []string) error {
	return work(func(args []string) error {
		return a.use(args[0], changing, func(s store) error {
			return a.forEach(args[2:], done, func(id string) error {
				_, err := route.Call(a.ctx, s.Target, api.Chosen{Name: args[1], ID: id})
				return err
			})
		})
	})
}

// forEach acts on some messages, passing over those that are refused, and reports how many were done.
func (a *app) forEach(ids []string, done string, act func(id string) error) error {
	n := 0
	for _, id := range ids {
		switch err := act(id); {
		case err == nil:
			n++
		case errors.Is(err, mq.ErrNotFound), errors.Is(err, mq.ErrInvalid):
			a.Problem(err)
		default:
			return fmt.Errorf("%w (%s %s)", err, count(n, "message"), done)
		}
	}
	return report(a, map[string]int{done: n}, "%s %s", count(n, "message"), done)
}
