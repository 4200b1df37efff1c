package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/spf13/cobra"
)

func dlqCommand(a *app) *cobra.Command {
	return family("dlq", "List, redrive and discard a group's dead letters",
		listDeadCommand(a),
		removeDeadCommand(a, "redrive", "redriven", "Give dead letters back to their group, with all their attempts", api.Redrive),
		removeDeadCommand(a, "discard", "discarded", "Delete dead letters", api.Discard),
	)
}

func listDeadCommand(a *app) *cobra.Command {
	b := &browser{app: a, route: api.ListDead, columns: []column[message]{storedColumn, idColumn, topicColumn, attemptsColumn, errorColumn, bodyColumn}}
	cmd := b.command(&cobra.Command{
		Use:     "list FILE GROUP",
		Short:   "Print a group's dead letters, oldest first",
		Example: "  mqctl dlq list orders.db billing\n  mqctl dlq list orders.db billing --newest --limit 10",
	})
	b.orderFlags(cmd)
	return cmd
}

func removeDeadCommand(a *app, verb, done, short string, remove api.Route[api.Letters, api.Removed]) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     verb + " FILE GROUP [ID...]",
		Short:   short,
		Example: fmt.Sprintf("  mqctl dlq %s orders.db billing --all\n  mqctl dlq %[1]s orders.db billing 5D1F0C7A93E2B4680000000000000163", verb),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 2) {
				return errors.New("give either ids or --all")
			}
			return nil
		},
		RunE: work(func(args []string) error {
			group, ids := args[1], slices.Compact(slices.Sorted(slices.Values(args[2:])))
			batches := slices.Collect(slices.Chunk(ids, api.MaxItems))
			if all {
				batches = [][]string{nil}
			}
			return a.use(args[0], changing, func(s store) error {
				n := 0
				for _, batch := range batches {
					removed, err := remove.Call(a.ctx, s.Target, api.Letters{OneGroup: api.OneGroup{Group: group}, IDs: batch, All: all})
					if refusal := new(*api.Error); errors.As(err, refusal) {
						removed.Count = (*refusal).Count
					}
					if errors.Is(err, mq.ErrInvalid) { // Some letters stay, and the others have been done.
						a.Problem(err)
					} else if err != nil && n > 0 {
						return fmt.Errorf("%w (%s %s before)", err, count(n, "dead letter"), done)
					} else if err != nil {
						return err
					}
					n += removed.Count
					for _, id := range removed.Missing {
						a.Problem(fmt.Errorf("group %q has no dead letter %q", group, id))
					}
				}
				return report(a, map[string]int{done: n}, "%s %s", count(n, "dead letter"), done)
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "all of the group's dead letters")
	return cmd
}
