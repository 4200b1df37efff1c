package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/rocketmq/commitlog/durable"
	"github.com/spf13/cobra"
)

// withBar returns a context under which long work moves the progress bar.
func (a *app) withBar() context.Context { return mq.WithProgress(a.ctx, a.Progress) }

func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

func compactCommand(a *app) *cobra.Command {
	how := changing
	cmd := &cobra.Command{
		Use:   "compact FILE",
		Short: "Shrink the file to what is kept",
		Long: `Shrink the file to what is kept. This needs room for a copy beside it; if it is
interrupted, the old file stands.

--retention can keep a message up to a day longer than it says, because runs of
'mqctl consume' within a day of each other share one retention clock.`,
		Example: `  mqctl compact orders.db
  mqctl compact orders.db --retention 24h`,
		RunE: work(func(args []string) error {
			var size api.Compacted
			sizeBefore := sizeOf(args[0])
			err := a.use(args[0], how, func(s store) (err error) {
				size, err = api.Compact.Call(a.withBar(), s.Target, api.None{})
				return err
			})
			if err != nil {
				return err
			} else if !api.IsURL(args[0]) { // Opening and closing the file change its size too.
				size = api.Compacted{Before: sizeBefore, After: sizeOf(args[0])}
			}
			return report(a, size, "compacted %s from %s to %s", api.NameOf(args[0]), formatSize(size.Before), formatSize(size.After))
		}),
	}
	parsedFlag(cmd, &how.opts.Retention, parseRetention, "retention", "duration", "", "first drop messages consumed longer ago than this (default none)")
	return cmd
}

func backupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE COPY",
		Short: "Copy the store to a new file",
		Long:  "Copy the store to a new file, or to standard output if COPY is -. The copy is a\nstore like any other.",
		Example: `  mqctl backup orders.db monday.db
  mqctl backup orders.db - | gzip > monday.db.gz`,
		RunE: work(func(args []string) error {
			return a.use(args[0], reading, func(s store) error {
				copyTo := func(w io.Writer) error { return api.Backup.Call(a.withBar(), s.Target, api.None{}, w) }
				if args[1] == "-" && a.out.terminal() {
					return errors.New("a backup is binary; redirect standard output, or name a file")
				} else if args[1] == "-" {
					return copyTo(a.stdout())
				}
				err := durable.Create(args[1], copyTo)
				if errors.Is(err, fs.ErrExist) {
					return fmt.Errorf("%s exists; a backup replaces no file", args[1])
				} else if err != nil {
					return err
				}
				size := sizeOf(args[1])
				return report(a, map[string]int64{"bytes": size}, "copied %s to %s (%s)", api.NameOf(args[0]), args[1], formatSize(size))
			})
		}),
	}
}

func verifyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "verify FILE",
		Short:   "Check every page, checksum and index",
		Example: "  mqctl verify orders.db",
		RunE: work(func(args []string) error {
			err := a.use(args[0], reading, func(s store) error {
				_, err := api.Verify.Call(a.withBar(), s.Target, api.None{})
				return err
			})
			if errors.Is(err, mq.ErrCorrupt) {
				return fmt.Errorf("%w; 'mqctl salvage' copies what can still be read", err)
			} else if err != nil {
				return err
			}
			return report(a, map[string]bool{"intact": true}, "%s is intact", api.NameOf(args[0]))
		}),
	}
}

func salvageCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "salvage FILE COPY",
		Short: "Copy what can be read of a damaged store to a new file",
		Long: `Copy what can still be read of a damaged store to a new file, and name each loss.
The damaged file is not changed. Groups may get some messages again.`,
		Example: "  mqctl salvage orders.db rescued.db",
		RunE: work(func(args []string) error {
			if api.IsURL(args[0]) {
				return errNeedsFile
			}
			result, err := mq.Salvage(a.withBar(), args[0], args[1])
			if err != nil {
				return explainOpen(args[0], err)
			}
			for _, loss := range result.Lost {
				a.say("lost: %s", loss)
			}
			return report(a, result, "copied %s to %s", count(result.Records, "record"), args[1])
		}),
	}
}
