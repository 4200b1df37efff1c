package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/errs"
	"github.com/spf13/cobra"
)

func statusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status FILE GROUP TOPIC ID",
		Short:   "Print what has become of a message, by its id or unique key",
		Example: "  mqctl status orders.db billing orders 5D1F0C7A93E2B4680000000000000163",
		RunE: work(func(args []string) error {
			return a.useConn(args[0], reading, func(c conn) error {
				status, err := c.Status(a.ctx, args[1], args[2], args[3])
				if err != nil {
					return err
				}
				return a.printStatus(api.StatusOf(status))
			})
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
			return a.useConn(args[0], reading, func(c conn) error {
				status, err := awaitEnd(a.ctx, c, args[1], args[2], args[3], timeout)
				if err == nil {
					err = a.printStatus(api.StatusOf(status))
				}
				switch {
				case err != nil || status.State == mq.StateAcked:
					return err
				case !status.State.Ended():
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
func awaitEnd(ctx context.Context, c conn, group, topic, name string, timeout time.Duration) (mq.Status, error) {
	const lastLook = 5 * time.Second // for a server that is away
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(timeout, forever))
	defer cancel()
	first, err := c.Status(ctx, group, topic, name)
	if err != nil {
		return first, err
	}
	status, err := c.Wait(waiting, group, topic, first.ID) // A unique key may pass to a later message meanwhile.
	switch {
	case errors.Is(err, errs.ReadOnly):
		return first, fmt.Errorf("the message is %s, and cannot end while no program has the store open for writing", first.State)
	case !errors.Is(err, context.DeadlineExceeded):
		return status, err
	}
	looking, stop := context.WithTimeout(ctx, lastLook)
	defer stop()
	status, err = c.Status(looking, group, topic, first.ID)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the message was not seen to end within %v, and the store cannot be reached", timeout)
	}
	return status, err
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
