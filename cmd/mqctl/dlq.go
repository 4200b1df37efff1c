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
		errorsCommand(a, api.DeadErrors, new(api.Query), &cobra.Command{
			Use:     "errors FILE GROUP",
			Short:   "Count a group's dead letters by their last error",
			Example: "  mqctl dlq errors orders.db billing",
		}),
		removeDeadCommand(a, "redrive", "redriven", "Give dead letters back to their group, with all their attempts", api.Redrive),
		removeDeadCommand(a, "discard", "discarded", "Delete dead letters", api.Discard),
	)
}

func listDeadCommand(a *app) *cobra.Command {
	b := &browser{app: a, route: api.ListDead, columns: []column[message]{storedColumn, idColumn, topicColumn, anyKeyColumn, attemptsColumn, errorColumn, bodyColumn}}
	cmd := b.command(&cobra.Command{
		Use:     "list FILE GROUP",
		Short:   "Print a group's dead letters, oldest first",
		Example: "  mqctl dlq list orders.db billing\n  mqctl dlq list orders.db billing --newest --limit 10",
	})
	b.orderFlags(cmd)
	filterFlags(cmd, &b.request.Query)
	return cmd
}

// remover redrives or discards dead letters.
type remover struct {
	*app
	choice
	verb, done string
	route      api.Route[api.Letters, api.Removed]
	through    string
}

func removeDeadCommand(a *app, verb, done, short string, route api.Route[api.Letters, api.Removed]) *cobra.Command {
	r := &remover{app: a, verb: verb, done: done, route: route}
	cmd := &cobra.Command{
		Use:   verb + " FILE GROUP [ID...]",
		Short: short,
		Example: fmt.Sprintf(`  mqctl dlq %s orders.db billing --all
  mqctl dlq %[1]s orders.db billing --pattern 'order *: card declined'
  mqctl dlq %[1]s orders.db billing 5D1F0C7A93E2B4680000000000000163`, verb),
		RunE: work(func(args []string) error {
			return a.use(args[0], changing, func(s store) error { return r.remove(s, api.OneGroup{Group: args[1]}, args[2:]) })
		}),
	}
	r.flags(cmd, "all of the group's dead letters")
	parsedFlag(cmd, &r.through, notEmpty, "through", "ref", "", "leave out the letters that have come since 'dlq errors' or --dry-run printed this")
	cmd.MarkFlagsMutuallyExclusive("through", "dry-run")
	return cmd
}

func (r *remover) remove(s store, group api.OneGroup, ids []string) error {
	if len(ids) == 0 {
		return r.removeMatching(s, group)
	}
	var requests []api.Letters
	for batch := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), api.MaxItems) {
		requests = append(requests, api.Letters{OneGroup: group, IDs: batch})
	}
	return r.callEach(s, requests...)
}

func (r *remover) removeMatching(s store, group api.OneGroup) error {
	request := api.Letters{OneGroup: group, All: true, Filter: r.Filter(), Through: r.through}
	if r.through != "" || !r.dryRun && !r.asks(r.app) {
		return r.callEach(s, request)
	}
	counted, err := api.DeadErrors.Call(r.ctx, s.Target, api.ErrorsQuery{Group: group.Group, Query: r.Query})
	switch {
	case err != nil:
		return err
	case r.dryRun:
		return r.reportDryRun(counted)
	case counted.Count == 0:
		return r.callEach(s)
	}
	if err := r.confirm(r.verb + " " + count(counted.Count, "dead letter")); err != nil {
		return err
	}
	request.Through = counted.Through
	return r.callEach(s, request)
}

func (r *remover) reportDryRun(counted api.Errors) error {
	result := struct {
		Matched int    `json:"matched"`
		Through string `json:"through,omitempty"`
	}{counted.Count, counted.Through}
	advice := ""
	if counted.Count > 0 {
		advice = "; to leave out any that come later, give --through " + counted.Through
	}
	return report(r.app, result, "%s would be %s%s", count(counted.Count, "dead letter"), r.done, advice)
}

// callEach makes the requests, and reports what they have done together.
func (r *remover) callEach(s store, requests ...api.Letters) error {
	n := 0
	for _, request := range requests {
		removed, err := r.route.Call(r.ctx, s.Target, request)
		if refusal := new(*api.Error); errors.As(err, refusal) {
			removed.Count = (*refusal).Count
		}
		if errors.Is(err, mq.ErrInvalid) { // Some letters stay, and the others have been done.
			r.Problem(err)
		} else if err != nil && n > 0 {
			return fmt.Errorf("%w (%s %s before)", err, count(n, "dead letter"), r.done)
		} else if err != nil {
			return err
		}
		n += removed.Count
		for _, id := range removed.Missing {
			r.Problem(fmt.Errorf("group %q has no dead letter %q", request.Group, id))
		}
	}
	return report(r.app, map[string]int{r.done: n}, "%s %s", count(n, "dead letter"), r.done)
}
