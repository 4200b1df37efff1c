package mqtest

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// grace is how long to wait for something that is probably on its way, but may never come.
const grace = 500 * time.Millisecond

// poll calls done until it returns true or the time is up, and returns its last result.
func poll(within time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited >= within {
			return false
		}
		// Pauses grow with the wait, so that hours of fake time take few looks.
		time.Sleep(min(max(waited/16, time.Millisecond), within-waited))
	}
	return true
}

// settle returns once what has been sent so far is stored. A RocketMQ client does
// not wait for the end of its transaction to arrive, so this does, for the grace.
func settle(b *mq.Broker) error {
	err := b.Flush(context.Background())
	if err != nil || len(stateOf(b).servers.all()) == 0 {
		return err
	}
	poll(grace, func() bool {
		var stats mq.Stats
		stats, err = b.Stats(context.Background())
		if err != nil || stats.Halves == 0 {
			return true
		}
		var halves []mq.RawRecord
		halves, err = silentHalves(b)
		return len(halves) == 0
	})
	return err
}

// silentHalves returns the open halves of RocketMQ clients that have yet to say anything of them.
func silentHalves(b *mq.Broker) (halves []mq.RawRecord, err error) {
	h := &stateOf(b).history
	for r, err := range b.Log().Scan(context.Background(), 0) {
		if err != nil {
			return nil, err
		}
		// The broker's own producers have no port.
		if r.Topic == record.HalfTopic && r.BornHost.Port() != 0 && !h.isUndecided(r.CommitLogOffset) {
			halves = append(halves, r)
		}
	}
	return halves, nil
}

// WaitIdle waits until a group has acked or dead-lettered every message in its
// topics. That includes a transaction that its producer has committed, and a delay
// that is due within half a second; it does not include a later delay, or a half
// left open. If it takes longer than within, it fails the test with what is stuck.
//
// It does not wait for a broadcasting consumer, nor for a RocketMQ client's one-way or asynchronous send that
// has not arrived: use [WaitSent]. A pull consumer is idle once it has stored its offsets. A group that
// keeps sending itself short delays is never idle: use [WaitDeliveries].
func WaitIdle(t testing.TB, b *mq.Broker, group string, within time.Duration) {
	t.Helper()
	w := idleWait{broker: b, group: group, halvesSeen: map[int64]time.Time{}}
	poll(within, func() bool {
		t.Helper()
		over, err := w.look()
		check(t, "WaitIdle", err)
		return over
	})
	if !w.last.idle() {
		t.Fatalf("mqtest.WaitIdle: group %q is not idle after %s:%s", group, within, groupReport(b, group))
	}
}

// idleWait is one call of WaitIdle.
type idleWait struct {
	broker     *mq.Broker
	group      string
	last       progress
	halvesSeen map[int64]time.Time // It has the time at which each half first held up the wait, by log offset.
}

// look reports whether the group is idle and is going to stay so. It takes the
// progress twice, since a handler may ack while its own send is not yet stored,
// and a delay or a half may enter its topic in between.
func (w *idleWait) look() (over bool, err error) {
	w.last, err = progressOf(w.broker, w.group)
	if err != nil || !w.last.idle() {
		return false, err
	}
	before := w.last
	for _, expects := range []func() (bool, error){w.expectsDelay, w.expectsCommit} {
		if more, err := expects(); more || err != nil {
			return false, err
		}
	}
	w.last, err = progressOf(w.broker, w.group)
	return w.last.idle() && slices.Equal(before.topics, w.last.topics), err
}

// expectsDelay reports whether a delay for one of the group's topics is due within the grace.
func (w *idleWait) expectsDelay() (bool, error) {
	soon := Now(w.broker).Add(grace)
	for _, topic := range w.last.topics {
		if topic.Delayed == 0 {
			continue
		}
		for first, err := range w.broker.Scheduled(context.Background(), topic.Name) {
			if err != nil || first.Due.Before(soon) {
				return true, err
			}
			break
		}
	}
	return false, nil
}

// expectsCommit reports whether the end of a half for one of the group's topics may be on its way.
func (w *idleWait) expectsCommit() (expected bool, err error) {
	if w.last.halves == 0 {
		return false, nil
	}
	halves, err := silentHalves(w.broker)
	for _, half := range halves {
		if w.last.reads(half.Property(record.PropRealTopic)) {
			seen := cmp.Or(w.halvesSeen[half.CommitLogOffset], time.Now())
			w.halvesSeen[half.CommitLogOffset] = seen
			expected = expected || time.Since(seen) < grace
		}
	}
	return expected, err
}

// progress is a group's work at one moment.
type progress struct {
	group         string
	subscriptions []mq.GroupStats
	topics        []mq.TopicStats // These are the group's, with its retry topic.
	halves        int64           // This counts those of all topics.
}

func progressOf(b *mq.Broker, group string) (progress, error) {
	if err := b.Flush(context.Background()); err != nil {
		return progress{}, err
	}
	stats, err := b.Stats(context.Background())
	p := progress{group: group, halves: stats.Halves}
	p.subscriptions = slices.DeleteFunc(stats.Groups, func(g mq.GroupStats) bool { return g.Group != group })
	p.topics = slices.DeleteFunc(stats.Topics, func(topic mq.TopicStats) bool { return !p.reads(topic.Name) })
	return p, err
}

func (p progress) reads(topic string) bool {
	return topic == record.RetryPrefix+p.group || slices.ContainsFunc(p.subscriptions, func(g mq.GroupStats) bool { return g.Topic == topic })
}

func hasWork(g mq.GroupStats) bool { return g.Ready+g.InFlight+g.Retrying > 0 }

// wireRetries counts the messages that RocketMQ clients have sent back, and that are not due yet.
func (p progress) wireRetries() int64 {
	for _, topic := range p.topics {
		if topic.Name == record.RetryPrefix+p.group {
			return topic.Delayed
		}
	}
	return 0
}

func (p progress) idle() bool {
	return len(p.subscriptions) > 0 && !slices.ContainsFunc(p.subscriptions, hasWork) && p.wireRetries() == 0
}
