package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
	"github.com/spf13/cobra"
)

// remoteLease is how long another process holds messages for a command that has been killed.
const remoteLease = time.Minute

type consumer struct {
	*app
	from    store
	request api.Receiving
	limit   int64
	wait    time.Duration
	follow  bool
	style   style
}

func consumeCommand(a *app) *cobra.Command {
	// However slow the reader of the output, a lease does not lapse and nothing is dead-lettered.
	c := &consumer{app: a, style: style{full: true}, request: api.Receiving{AckTimeout: forever, MaxAttempts: -1}}
	cmd := &cobra.Command{
		Use:   "consume FILE TOPIC",
		Short: "Print a group's messages, and acknowledge them",
		Long: `Print the messages that are ready for a group, and acknowledge each once it has
been written out. A new group is created. Messages that --tag or --where do not
match count as done for the group, so a filter other than the group's own is
refused unless you give --change-filter.

A pipe takes more than its reader may read, so use --limit rather than "| head".`,
		Example: `  mqctl consume orders.db orders --group billing
  mqctl consume orders.db orders -g audit --where 'amount > 100' --json
  mqctl consume orders.db orders -g billing --limit 1 --wait 1m --raw
  mqctl consume orders.db orders -g watcher --from latest --follow`,
		RunE: work(func(args []string) error {
			c.request.Topic = args[1]
			if c.follow {
				c.wait = forever
			}
			return a.use(args[0], access{share: c.follow}, c.run)
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.request.Group, "group", "g", "", "the consumer group (required)")
	flags.StringArrayVarP((*[]string)(&c.request.Tags), "tag", "t", nil, "only messages with this tag; may be repeated")
	flags.StringVar(&c.request.Where, "where", "", "only messages whose properties match this SQL92 condition")
	flags.BoolVar(&c.request.Ordered, "ordered", false, "do not pass a message of the same order key that awaits a retry")
	flags.IntVar(&c.request.KeyConcurrency, "key-concurrency", 0, "let order keys take turns, each with at most this many messages in flight")
	flags.Float64Var(&c.request.KeyRate, "key-rate", 0, "let order keys take turns, each with at most this many messages a second")
	flags.BoolVar(&c.request.ChangeFilter, "change-filter", false, "insist on a filter other than the group's own")
	durationFlag(cmd, &c.wait, "wait", "", "wait this long for each further message, such as a delayed one")
	parsedFlag(cmd, &c.request.From, timetext.ParsePosition, "from", "position", "earliest", "where a new group starts: "+timetext.PositionHelp)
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
	if _, err := api.GetTopic.Call(c.ctx, from.Target, api.OneTopic{Topic: c.request.Topic}); err != nil {
		return err
	}
	if from.Remote != nil {
		c.request.AckTimeout = timetext.Duration(remoteLease)
		return c.drain()
	}
	// The engine sets aside what it cannot deliver, which shows only in its
	// counts. Those of another process would show its own consumers' too.
	damagedBefore, deadBefore, err := c.losses()
	if err != nil {
		return err
	} else if err := c.drain(); err != nil {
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
	if i := slices.IndexFunc(stats.Topics, func(t mq.TopicStats) bool { return t.Name == record.DeadPrefix+c.request.Group }); i >= 0 {
		dead = stats.Topics[i].Total
	}
	return stats.Damaged, dead, err
}

func (c *consumer) drain() error {
	out := newListing(c.app, c.style, messageColumns...)
	for c.limit > 0 {
		batch, err := c.receive()
		if err != nil {
			return err
		} else if len(batch) == 0 {
			return c.notePause()
		}
		if err := c.print(out, batch); err != nil {
			_, _ = c.answer(batch, api.Reply{Action: api.Release}) // Otherwise the leases lapse.
			return err
		}
		answered, err := c.answer(batch, api.Reply{Action: api.Ack})
		if err != nil {
			return err
		} else if n := len(answered.Stale); n > 0 {
			c.Problem(fmt.Errorf("%s could not be acknowledged, as the group had moved or the lease had ended", count(n, "message")))
		}
		c.limit -= int64(len(batch))
	}
	return nil
}

// notePause explains why nothing comes to a paused group.
func (c *consumer) notePause() error {
	group, err := api.GetGroup.Call(c.ctx, c.from.Target, c.request.OneGroup)
	if err == nil && group.Paused {
		c.say("group %q is paused; see 'mqctl group resume'", group.Name)
	}
	return err
}

// receive polls until messages come or the wait is over.
func (c *consumer) receive() ([]message, error) {
	const longestPoll = 25 * time.Second // A proxy may give up on a longer one.
	for start := time.Now(); ; {
		left := c.wait - time.Since(start) // A server may end a poll early.
		c.request.Max, c.request.Wait = int(min(c.limit, pageRows)), timetext.Duration(min(max(left, 0), longestPoll))
		page, err := api.Receive.Call(c.ctx, c.from.Target, c.request)
		if err != nil || len(page.Items) > 0 || time.Since(start) >= c.wait {
			return page.Items, err
		}
	}
}

// print writes out a batch, and keeps its leases for as long as that takes.
func (c *consumer) print(out *listing[message], batch []message) error {
	done := make(chan struct{})
	defer close(done)
	go c.extendUntil(done, batch)
	for _, m := range batch {
		if err := out.add(printed(m)); err != nil {
			return err
		}
	}
	return out.flush()
}

func (c *consumer) extendUntil(done <-chan struct{}, batch []message) {
	lease := timetext.Duration(remoteLease)
	for {
		select {
		case <-done:
			return
		case <-time.After(remoteLease / 3):
			_, _ = c.answer(batch, api.Reply{Action: api.Extend, Delay: &lease}) // The ack reports a lease that has ended.
		}
	}
}

// answer gives one reply to all of a batch, even after a signal.
func (c *consumer) answer(batch []message, reply api.Reply) (api.Answered, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), remoteLease)
	defer cancel()
	replies := make([]api.Reply, len(batch))
	for i, m := range batch {
		reply.Receipt = m.Receipt
		replies[i] = reply
	}
	return api.Answer.Call(ctx, c.from.Target, api.Answers{Answers: replies})
}
