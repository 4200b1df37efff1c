package main

import (
	"fmt"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
)

func jobOf(args []string) api.Job {
	return api.Job{OneGroup: api.OneGroup{Group: args[1]}, Topic: args[2], ID: args[3]}
}

func statusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status FILE GROUP TOPIC ID",
		Short:   "Print what has become of a message, by its id or unique key",
		Example: "  mqctl status orders.db billing orders 5D1F0C7A93E2B4680000000000000163",
		RunE: work(func(args []string) error {
			status, err := call(a, args[0], reading, api.GetStatus, jobOf(args))
			if err != nil {
				return err
			}
			return a.printStatus(status)
		}),
	}
}

func waitCommand(a *app) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "wait FILE GROUP TOPIC ID",
		Short:   "Wait for a message to end, print its status, and fail unless it was acked",
		Example: "  mqctl wait jobs.db workers exports export-42 --timeout 10m",
		RunE: work(func(args []string) error {
			return a.use(args[0], reading, func(s store) error {
				status, err := a.awaitEnd(s, jobOf(args), timeout)
				if err == nil {
					err = a.printStatus(status)
				}
				switch {
				case err != nil || status.State == mq.StateAcked:
					return err
				case !status.Ended:
					return fmt.Errorf("the message has not ended within %v", timeout)
				}
				return fmt.Errorf("the message was not acked: its state is %s", status.State)
			})
		}),
	}
	durationFlag(cmd, &timeout, "timeout", "", "give up after this long")
	return cmd
}

// awaitEnd returns a message's status when it has ended, or after a timeout unless that is 0.
func (a *app) awaitEnd(s store, job api.Job, timeout time.Duration) (api.Status, error) {
	const oneRequest = 30 * time.Second // Proxies cut off much longer ones.
	for start := time.Now(); ; {
		patience := oneRequest
		if timeout != 0 {
			patience = min(patience, max(timeout-time.Since(start), time.Millisecond))
		}
		status, err := api.Wait.Call(a.ctx, s.Target, api.Waiting{Job: job, Wait: timetext.Duration(patience)})
		if err != nil || status.Ended || timeout != 0 && time.Since(start) >= timeout {
			return status, err
		}
		job.ID = status.ID
	}
}

func (a *app) printStatus(status api.Status) error {
	if status.Message != nil {
		status.Message.Served = api.Served{}
	}
	return list(a, []api.Status{status},
		text("ID", func(s api.Status) string { return s.ID }),
		text("STATE", func(s api.Status) string { return s.State.String() }),
		number("ATTEMPTS", func(s api.Status) int { return s.Attempts }),
		text("DUE", func(s api.Status) string { return formatStamp(s.Due) }),
		text("ERROR", func(s api.Status) string { return s.LastError }),
		text("SAVED", func(s api.Status) string { return string(s.SavedBytes()) }),
	)
}
