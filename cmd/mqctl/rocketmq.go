package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/rocketmq/commitlog"
	"github.com/mq/mq/internal/rocketmq/transfer"
	"github.com/spf13/cobra"
)

const pathHelp = `PATH is a commit-log file, a directory of them, or a broker's store directory.
Damage is reported with its file and offset and passed over, and the exit status
is then 1. RocketMQ's checksum covers only the body, so a changed bit in another
field can go unnoticed.`

type dumper struct {
	*app
	view
	topic       string
	list        *listing[message]
	done, total int64 // These count bytes.
}

func dumpCommand(a *app) *cobra.Command {
	d := &dumper{app: a}
	cmd := &cobra.Command{
		Use:   "dump PATH",
		Short: "Print the records of a RocketMQ commit log",
		Long:  "Print every record of a RocketMQ broker's commit log, system topics included.\n\n" + pathHelp,
		Example: `  mqctl dump ~/store
  mqctl dump ~/store/commitlog/00000000000000000000 --topic orders --json`,
		RunE: work(d.run),
	}
	cmd.Flags().StringVar(&d.topic, "topic", "", "only the records stored in this topic")
	d.flags(cmd)
	return cmd
}

func (d *dumper) run(args []string) error {
	files, err := commitlog.List(args[0])
	if err != nil {
		return err
	}
	for _, f := range files {
		d.total += f.Size
	}
	d.list = newListing(d.app, d.style,
		number("OFFSET", func(m message) int64 { return m.CommitLogOffset }), storedColumn, topicColumn,
		number("QUEUE", func(m message) int32 { return m.QueueID }), idColumn, tagColumn, bodyColumn)
	for i := 0; i < len(files) && err == nil && d.limit > 0; i++ {
		err = d.dump(files[i])
		d.done += files[i].Size
	}
	return errors.Join(err, d.list.flush())
}

func (d *dumper) dump(f commitlog.File) error {
	in, err := f.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	for r, err := range in.Records(0) {
		if err == nil && (d.topic == "" || r.Topic == d.topic) {
			err = d.print(f, r)
		}
		if fault := new(*commitlog.Fault); errors.As(err, fault) {
			err = d.list.flush()
			d.Problem(*fault)
		}
		err = cmp.Or(err, d.ctx.Err())
		if err != nil || d.limit == 0 {
			return err
		}
		d.Progress(d.done+r.Position, d.total)
	}
	return nil
}

func (d *dumper) print(f commitlog.File, r commitlog.Record) error {
	decoded, err := r.Decode()
	if err != nil {
		return &commitlog.Fault{File: f, Position: r.Position, Cause: err.Error()}
	}
	m := printed(api.MessageOf(decoded))
	m.Located = &api.Located{File: f.Path, Position: r.Position, Size: r.Size, SysFlag: r.SysFlag, PreparedTransactionOffset: r.PreparedTransactionOffset}
	d.limit--
	return d.list.add(m)
}

func importCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE PATH",
		Short: "Load a RocketMQ commit log into the store",
		Long: `Load the messages of a RocketMQ broker's commit log, with their ids, times, queues
and properties, creating the store if need be. Delays and transactions that were
still pending go on waiting. From a store directory, also take the topics and
the groups' offsets in its config directory, and leave out deleted topics.

Run it again after an interruption, or when the log has grown: it loads only
what is new, and a delay or a transaction loaded earlier still takes effect once.
The store notes its progress in keys under mqctl/import/. Logs of several brokers
can go into one store. Files can come in any order, but a transaction stays open
until the file with its outcome comes. A file that is an older or rewritten copy
of one loaded earlier is refused.

A record with a topic over 127 bytes, or properties over 31,743, is reported like
damage. The key of a 5.x client, __SHARDINGKEY, counts as the order key.

Groups: in each queue, a group stops at the first message that it had not consumed
at that broker, and another run never moves it back. A RocketMQ client goes on
exactly there; a Consumer starts at the oldest such message of any queue. To load
messages only, give the commitlog directory.

Deleted topics: what topics.json lacks is left out, unless it was sent after that
file was written, or is a dead letter or an awaited retry. So is what a topic
held before it was made anew, where the log shows that. A 4.x broker counts a
group's old offsets against the new topic, and so does import. To get a deleted
topic back, import the commitlog directory into a new store.

POP groups become ordinary groups, and what they were handed and did not ack
becomes a retry, ready at once. Stop the broker before the last import, or they
may miss or repeat messages. POP state in RocksDB (popConsumerKVServiceEnable) is
not read, so have such groups ack all that they hold first.

` + pathHelp,
		Example: "  mqctl import orders.db ~/store",
		RunE: work(func(args []string) error {
			files, err := commitlog.List(args[1])
			if err != nil {
				return err
			}
			return a.useFile(args[0], creating, func(b *mq.Broker) error {
				n, err := transfer.Import(a.ctx, b, files, a)
				if err != nil {
					return fmt.Errorf("%w (loaded %s)", err, count(n.Messages+n.Delays+n.Halves, "message"))
				}
				return a.reportImport(n)
			})
		}),
	}
}

func (a *app) reportImport(n transfer.Imported) error {
	if a.json {
		return report(a, n, "")
	}
	type row struct {
		outcome string
		count   int64
		what    string
	}
	rows := []row{
		{"loaded", n.Messages, "messages"},
		{"loaded", n.Delays, "delays that had not fired"},
		{"loaded", n.Halves, "open halves"},
		{"loaded", n.Groups, "groups' offsets, from a store directory"},
		{"skipped", n.Earlier, "imported by an earlier run"},
		{"skipped", n.Fired, "waiting copies of fired delays"},
		{"skipped", n.Committed, "halves of committed transactions"},
		{"skipped", n.RolledBack, "halves rolled back or given up"},
		{"skipped", n.Recalled, "timers that were recalled"},
		{"skipped", n.Deleted, "messages of deleted topics"},
		{"skipped", n.Internal, "the broker's own bookkeeping"},
		{"skipped", n.Refused, "refused by the store"},
		{"skipped", n.Damaged, "damaged or torn"},
	}
	return list(a, rows,
		text("OUTCOME", func(r row) string { return r.outcome }),
		number("COUNT", func(r row) int64 { return r.count }),
		text("RECORDS", func(r row) string { return r.what }))
}

func exportCommand(a *app) *cobra.Command {
	var to transfer.Destination
	cmd := &cobra.Command{
		Use:   "export FILE DIR",
		Short: "Write the store as a RocketMQ commit log",
		Long: `Write all that the store keeps, pending delays and open halves included, as
commit-log files in DIR, which must be new or empty. Offsets are numbered anew.

The topics and the groups' offsets go into --config. If DIR is named commitlog,
that is by default the directory config beside it. No file is replaced, and a
failed export leaves none. A topic's maximum age is not written.

A delay gets the shortest of RocketMQ's 18 levels that is long enough, or else the
longest. 'mqctl import' restores the exact times. Each export is a log of its
own, so import it into a store that does not have its messages yet.`,
		Example: `  mqctl export orders.db store/commitlog
  mqctl export orders.db store/commitlog --file-size 64MiB`,
		RunE: work(func(args []string) error {
			to.Log = args[1]
			noConfig, err := chooseConfig(&to)
			if err != nil {
				return err
			}
			return a.useFile(args[0], reading, func(b *mq.Broker) error {
				n, err := transfer.Export(a.ctx, b, to, a)
				if err != nil {
					return err
				}
				if noConfig == "" {
					a.say("wrote the topics and the offsets of %s to %s", count(n.Groups, "group"), to.Config)
				} else if n.Groups > 0 {
					a.say("the topics and the groups' offsets are not written, since %s; see --config", noConfig)
				}
				if n.Early > 0 {
					a.say("RocketMQ's longest delay is 2h, so it would deliver %s early; 'mqctl import' keeps the exact times", count(n.Early, "message"))
				}
				return report(a, n, "wrote %s, %s and %s to %s in %s", count(n.Messages, "message"),
					count(n.Delays, "pending delay"), count(n.Halves, "open half"), count(n.Files, "file"), args[1])
			})
		}),
	}
	parsedFlag(cmd, &to.FileSize, parseSize, "file-size", "size", "1GiB", "of each file: the broker's mappedFileSizeCommitLog")
	cmd.Flags().StringVar(&to.Config, "config", "", "the `directory` for topics.json and consumerOffset.json")
	return cmd
}

// chooseConfig checks the config directory that was asked for, or else picks the
// usual one. If there is none to pick, it returns the reason.
func chooseConfig(to *transfer.Destination) (reason string, err error) {
	if to.Config != "" {
		if err := commitlog.CheckNoConfig(to.Config); err != nil {
			return "", fmt.Errorf("%w; an export replaces no file", err)
		}
		return "", nil
	}
	usual := commitlog.ConfigBeside(to.Log)
	if usual == "" {
		return to.Log + " is not named commitlog", nil
	} else if err := commitlog.CheckNoConfig(usual); err != nil {
		return err.Error(), nil
	}
	to.Config = usual
	return "", nil
}
