package main

import (
	"fmt"

	"github.com/mq/mq/internal/api"
	"github.com/spf13/cobra"
)

func periodicCommand(a *app) *cobra.Command {
	return family("periodic", "List the periodic messages, and send one now",
		&cobra.Command{
			Use:     "list FILE",
			Short:   "Print the periodic messages, with their last and next ticks",
			Example: "  mqctl periodic list orders.db",
			RunE:    work(func(args []string) error { return a.use(args[0], reading, a.listPeriodic) }),
		},
		&cobra.Command{
			Use:     "send FILE NAME",
			Short:   "Have the running application send one now, besides its ticks",
			Example: "  mqctl periodic send orders.db nightly-report",
			RunE: work(func(args []string) error {
				sent, err := call(a, args[0], changing, api.SendPeriodic, api.OnePeriodic{Name: args[1]})
				if err != nil {
					return err
				} else if sent.Duplicate {
					return report(a, sent, "not sent: it is a duplicate of %s", sent.ID)
				}
				return report(a, sent, "sent %s", sent.ID)
			}),
		},
	)
}

func (a *app) listPeriodic(s store) error {
	var all []api.Periodic
	for search, more := (api.Search{}), true; more; {
		page, err := api.ListPeriodic.Call(a.ctx, s.Target, search)
		if err != nil {
			return err
		}
		all, search.After, more = append(all, page.Items...), page.Next, page.Next != ""
	}
	return list(a, all,
		text("NAME", func(p api.Periodic) string { return p.Name }),
		text("LAST", func(p api.Periodic) string { return formatStamp(p.Last) }),
		text("NEXT", func(p api.Periodic) string { return formatStamp(p.Next) }),
		text("RUNNING", func(p api.Periodic) string { return fmt.Sprint(p.Running) }),
	)
}
