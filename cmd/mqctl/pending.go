package main

import (
	"github.com/mq/mq/internal/api"
	"github.com/spf13/cobra"
)

func pendingCommand(a *app) *cobra.Command {
	return family("pending", "List, retry and abandon what a group has begun and not finished",
		listPendingCommand(a),
		pendingErrorsCommand(a),
		retryCommand(a),
		&cobra.Command{
			Use:     "abandon FILE GROUP ID [ID...]",
			Short:   "Make pending messages dead letters now",
			Example: "  mqctl pending abandon orders.db billing 5D1F0C7A93E2B4680000000000000163",
			RunE:    a.onEach(api.Abandon, "abandoned"),
		},
	)
}

func listPendingCommand(a *app) *cobra.Command {
	b := &browser{app: a, route: api.ListPending, columns: []column[message]{
		idColumn, topicColumn, anyKeyColumn, text("STATE", func(m message) string { return m.State }), attemptsColumn, dueColumn, errorColumn, bodyColumn,
	}}
	cmd := b.command(&cobra.Command{
		Use:     "list FILE GROUP",
		Short:   "Print what is in flight, awaits a retry or waits behind its order key",
		Example: "  mqctl pending list orders.db billing\n  mqctl pending list orders.db billing --state retrying --error timeout",
	})
	filterFlags(cmd, &b.request.Query)
	stateFlag(cmd, &b.request.Query)
	return cmd
}

func pendingErrorsCommand(a *app) *cobra.Command {
	var q api.Query
	cmd := errorsCommand(a, api.PendingErrors, &q, &cobra.Command{
		Use:     "errors FILE GROUP",
		Short:   "Count a group's pending messages by their last error",
		Example: "  mqctl pending errors orders.db billing --state retrying",
	})
	stateFlag(cmd, &q)
	return cmd
}

func retryCommand(a *app) *cobra.Command {
	var c choice
	cmd := &cobra.Command{
		Use:   "retry FILE GROUP [ID...]",
		Short: "End the wait of messages that await a retry",
		Example: `  mqctl pending retry orders.db billing 5D1F0C7A93E2B4680000000000000163
  mqctl pending retry orders.db billing --error 'bank is down'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 2 {
				return a.onEach(api.Retry, "retried")(cmd, args)
			}
			return work(func(args []string) error {
				return a.use(args[0], changing, func(s store) error { return retryMatching(a, s, args[1], c) })
			})(cmd, args)
		},
	}
	c.flags(cmd, "all that await a retry")
	return cmd
}

func retryMatching(a *app, s store, name string, c choice) error {
	group := api.OneGroup{Group: name}
	counted, err := api.RetryAll.Call(a.ctx, s.Target, api.Retrying{OneGroup: group, Filter: c.Filter(), DryRun: true})
	if err != nil {
		return err
	}
	if counted.More {
		a.say("more match than one run takes; these are the oldest")
	}
	if c.dryRun {
		return report(a, map[string]int{"matched": counted.Count}, "%s would be retried", count(counted.Count, "message"))
	} else if c.asks(a) && counted.Count > 0 {
		if err := a.confirm("retry " + count(counted.Count, "message")); err != nil {
			return err
		}
	}
	retried, err := api.RetryAll.Call(a.ctx, s.Target, api.Retrying{OneGroup: group, Counted: counted.Counted})
	if err != nil {
		return err
	}
	return report(a, map[string]int{"retried": retried.Count}, "%s retried", count(retried.Count, "message"))
}
