package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
)

type consumer struct {
	*app
	from   store
	opts   mq.ConsumerOptions
	start  timetext.Position
	insist bool
	limit  int64
	wait   time.Duration
	follow bool
	style  style
}

func consumeCommand(a *app) *cobra.Command {
	// However slow the reader of the output, a lease does not lapse and nothing is dead-lettered.
	c := &consumer{app: a, style: style{full: true}, opts: mq.ConsumerOptions{AckTimeout: forever, MaxAttempts: -1, MaxInFlightBytes: batchBytes}}
	cmd := &cobra.Command{
		Use:   "consume FILE TOPIC",
		Short: "Print a group's messages, and acknowledge them",
		Long: `Print the messages that are ready for a group, and acknowledge each once it has
been written out. A new group is created. Messages that --tag or --where do not
match count as done for the group, so a filter other than the group's own is
refused unless you give --change-filter.

A pipe takes more than its reader may read, so use --limit rather than "| head".
If the output fails, the rest stays, with no attempt spent.

On a store in use, this is one more member of the group, and takes its share. Its
filter, --ordered and limits by key must be those of the others.`,
		Example: `  mqctl consume orders.db orders --group billing
  mqctl consume orders.db orders -g audit --where 'amount > 100' --json
  mqctl consume orders.db orders -g billing --limit 1 --wait 1m --raw
  mqctl consume orders.db orders -g watcher --from latest --follow`,
		RunE: work(func(args []string) error {
			c.opts.Topic, c.opts.Start, c.opts.KeepFilter = args[1], c.start.Or(mq.Earliest), !c.insist
			if c.follow {
				c.wait = forever
			}
			return a.use(args[0], access{share: c.follow}, c.run)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.opts.Group, "group", "g", "", "the consumer group (required)")
	flags.StringArrayVarP(&c.opts.Tags, "tag", "t", nil, "only messages with this tag; may be repeated")
	flags.StringVar(&c.opts.Where, "where", "", "only messages whose properties match this SQL92 condition")
	flags.BoolVar(&c.opts.Ordered, "ordered", false, "do not pass a message of the same order key that awaits a retry")
	flags.IntVar(&c.opts.KeyConcurrency, "key-concurrency", 0, "let order keys take turns, each with at most this many messages in flight")
	flags.Float64Var(&c.opts.KeyRate, "key-rate", 0, "let order keys take turns, each with at most this many messages a second")
	flags.BoolVar(&c.insist, "change-filter", false, "insist on a filter other than the group's own")
	durationFlag(cmd, &c.wait, "wait", "", "wait this long for each further message, such as a delayed one")
	parsedFlag(cmd, &c.start, timetext.ParsePosition, "from", "position", "earliest", "where a new group starts: "+timetext.PositionHelp)
	flags.BoolVar(&c.follow, "follow", false, "go on waiting for messages, until a signal comes")
	limitFlag(cmd, &c.limit)
	c.style.rawFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("wait", "follow")
	_ = cmd.MarkFlagRequired("group")
	return cmd
}

func (c *consumer) run(from store) error {
	c.from = from
	// Joining would create a mistyped topic.
	if _, err := api.GetTopic.Call(c.ctx, from.Target, api.OneTopic{Topic: c.opts.Topic}); err != nil {
		return err
	}
	if from.Remote != nil {
		return c.connect(from, c.drain)
	}
	// The engine sets aside what it cannot deliver, which shows only in its
	// counts. Those of another process would show its own consumers' too.
	damagedBefore, deadBefore, err := c.losses()
	if err != nil {
		return err
	} else if err := c.drain(from.broker); err != nil {
		return err
	}
	damaged, dead, err := c.losses()
	if n := damaged - damagedBefore; n > 0 {
		c.Problem(fmt.Errorf("passed over %s; see 'mqctl verify'", count(n, "damaged record")))
	}
	if n := dead - deadBefore; n > 0 {
		c.Problem(fmt.Errorf("%s could not be delivered; see 'mqctl dlq list'", count(n, "message")))
	}
	return err
}

// losses counts the store's damaged records, and all the dead letters that the group has had.
func (c *consumer) losses() (damaged, dead int64, _ error) {
	if err := c.from.broker.Flush(c.ctx); err != nil {
		return 0, 0, err
	}
	stats, err := c.from.broker.Stats(c.ctx)
	if i := slices.IndexFunc(stats.Topics, func(t mq.TopicStats) bool { return t.Name == record.DeadPrefix+c.opts.Group }); i >= 0 {
		dead = stats.Topics[i].Total
	}
	return stats.Damaged, dead, err
}

func (c *consumer) drain(from conn) error {
	member, err := from.NewConsumer(c.opts)
	if errors.Is(err, mq.ErrOtherFilter) {
		return fmt.Errorf("%w; give the same filter, use another group, or insist with --change-filter", err)
	} else if err != nil {
		return err
	}
	defer member.Close() // It releases what has not been written out.
	out := newListing(c.app, c.style, messageColumns...)
	for c.limit > 0 {
		batch, err := api.Await(c.ctx, member, c.wait, c.settle, func(ctx context.Context) ([]*mq.Delivery, error) {
			return member.ReceiveBatch(ctx, int(min(c.limit, pageRows)))
		})
		if err != nil {
			return err
		} else if len(batch) == 0 {
			return c.notePause()
		} else if err := c.print(out, batch); err != nil {
			return err
		}
		c.limit -= int64(len(batch))
	}
	return nil
}

// settle has a store that was just opened move the delays that are due into their topics. A running one has done so.
func (c *consumer) settle(ctx context.Context) error {
	if c.from.broker == nil {
		return nil
	}
	return c.from.broker.Flush(ctx)
}

// notePause explains why nothing comes to a paused group.
func (c *consumer) notePause() error {
	group, err := api.GetGroup.Call(c.ctx, c.from.Target, api.OneGroup{Group: c.opts.Group})
	if err == nil && group.Paused {
		c.say("group %q is paused; see 'mqctl group resume'", group.Name)
	}
	return err
}

// print writes out a batch, and then acks it.
func (c *consumer) print(out *listing[message], batch []*mq.Delivery) error {
	for _, d := range batch {
		m := api.MessageOf(d.Record)
		m.Attempt = d.Attempt
		if err := out.add(printed(m)); err != nil {
			return err
		}
	}
	if err := out.flush(); err != nil {
		return err
	}
	stale := 0
	for _, d := range batch {
		if err := d.Ack(); errors.Is(err, mq.ErrStale) || errors.Is(err, mq.ErrClosed) {
			stale++
		} else if err != nil {
			return err
		}
	}
	if stale > 0 {
		c.Problem(fmt.Errorf("%s could not be acknowledged, as the group had moved or the lease had ended", count(stale, "message")))
	}
	return nil
}
