package conformance

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

var consumeTests = []test{
	{name: "FiltersSelect", run: filters, needs: []string{"ConsumerOptions.Tags", "ConsumerOptions.Where"}},
	{name: "OneConsumerReadsSeveralTopics", run: severalTopics, needs: []string{"ConsumerOptions.Topics"}},
	{name: "ABroadcastGetsAll", run: broadcast, needs: []string{"ConsumerOptions.Broadcast"}},
	{name: "RetriesEndInTheDeadLetters", run: retries},
	{name: "SomeAnswersSpendNoAttempt", run: unspent},
	{name: "TheNextAttemptGetsWhatWasSaved", run: saved, needs: []string{"Save"}},
	{name: "ARetryHoldsBackItsKey", run: orderedRetry},
	{name: "AnUnansweredDeliveryLapses", run: ackTimeout},
	{name: "AHandlerKeepsItsLease", run: longHandler},
	{name: "AHandlerTimesOut", run: handlerTimeout},
	{name: "BatchesAreHandled", run: batches},
	{name: "ShutdownWaitsForHandlers", run: shutdown},
	{name: "CloseCancelsHandlers", run: closeCancels},
}

var soon = []time.Duration{100 * time.Millisecond}

// outcomes returns a hook, and where the outcomes that it sees come.
func outcomes() ([]mq.DeliveryHook, <-chan mq.Outcome) {
	seen := make(chan mq.Outcome, 100)
	return []mq.DeliveryHook{{After: func(_ context.Context, _ *mq.Delivery, o mq.Outcome, _ error) { seen <- o }}}, seen
}

func filters(r *rig) {
	c := r.consumer(mq.ConsumerOptions{Tags: []string{"a", "b"}, Where: "n > 1", Ordered: true})
	for n, tag := range []string{"a", "b", "a", "c", "b"} {
		m := r.keyed(tag + strconv.Itoa(n))
		m.Tag, m.Properties = tag, map[string]string{"n": strconv.Itoa(n)}
		r.send(m)
	}
	assert.Equal(r, []string{"a2", "b4"}, r.bodies(c, 2))
}

func severalTopics(r *rig) {
	r.send(r.message(r.topic))
	r.send(mq.Message{Topic: r.otherTopic, Body: []byte(r.otherTopic)})
	c := r.consumer(mq.ConsumerOptions{Topics: []string{r.topic, r.otherTopic}})
	first, second := r.receive(c), r.receive(c)
	assert.Equal(r, string(first.Body), first.Topic)
	assert.Equal(r, string(second.Body), second.Topic)
	assert.NotEqual(r, first.Topic, second.Topic)
}

func broadcast(r *rig) {
	r.send(r.message("old"))
	all, fresh := r.consumer(mq.ConsumerOptions{Broadcast: true}), r.consumer(mq.ConsumerOptions{Broadcast: true, Start: mq.Latest})
	r.send(r.message("new"))
	assert.ElementsMatch(r, []string{"old", "new"}, r.bodies(all, 2))
	assert.Equal(r, []string{"new"}, r.bodies(fresh, 1))
}

func retries(r *rig) {
	hooks, seen := outcomes()
	sent := r.send(r.message("x"))
	var failedAt time.Time
	attempt := 0
	r.consume(r.consumer(mq.ConsumerOptions{MaxAttempts: 3, Backoff: soon, Hooks: hooks}), func(_ context.Context, d *mq.Delivery) error {
		attempt++
		assert.Equal(r, attempt, d.Attempt)
		assert.Equal(r, sent.ID, d.ID)
		assert.Equal(r, r.topic, d.Topic)
		assert.GreaterOrEqual(r, time.Since(failedAt), soon[0])
		failedAt = time.Now()
		return errors.New("no luck")
	})
	for _, want := range []mq.Outcome{mq.OutcomeFailed, mq.OutcomeFailed, mq.OutcomeDeadLettered} {
		require.Equal(r, want, next(r, seen))
	}
	dead := r.receive(r.consumer(mq.ConsumerOptions{Group: r.group + "-dead", Topic: record.DeadPrefix + r.group}))
	assert.Equal(r, "x", string(dead.Body))
	assert.Equal(r, sent.ID, dead.ID)
}

func unspent(r *rig) {
	hooks, seen := outcomes()
	c := r.consumer(mq.ConsumerOptions{Hooks: hooks})
	r.send(r.message("x"))
	require.NoError(r, r.receive(c).Release())
	require.NoError(r, r.receive(c).Nack(mq.Snooze(soon[0])))
	require.NoError(r, r.receive(c).Nack(mq.Outage(errors.New("down"))))
	d := r.receive(c)
	assert.Equal(r, 1, d.Attempt)
	require.NoError(r, d.Nack(mq.Permanent(errors.New("bad"))))
	for _, want := range []mq.Outcome{mq.OutcomeReleased, mq.OutcomeSnoozed, mq.OutcomeOutage, mq.OutcomeDeadLettered} {
		assert.Equal(r, want, next(r, seen))
	}
}

func saved(r *rig) {
	r.send(r.message("x"))
	c := r.consumer(mq.ConsumerOptions{Backoff: soon})
	d := r.receive(c)
	require.NoError(r, d.Save(r.ctx, []byte{0, 1}))
	require.NoError(r, d.Nack(errors.New("again")))
	assert.ErrorIs(r, d.Save(r.ctx, []byte{2}), mq.ErrStale)
	assert.Equal(r, []byte{0, 1}, r.receive(c).Saved)
}

func orderedRetry(r *rig) {
	r.send(r.keyed("first"))
	r.send(r.keyed("second"))
	c := r.consumer(mq.ConsumerOptions{Ordered: true, Backoff: soon})
	require.NoError(r, r.receive(c).Nack(errors.New("again")))
	assert.Equal(r, []string{"first", "second"}, r.bodies(c, 2))
}

func ackTimeout(r *rig) {
	hooks, seen := outcomes()
	c := r.consumer(mq.ConsumerOptions{AckTimeout: 200 * time.Millisecond, Hooks: hooks})
	r.send(r.message("x"))
	first := r.receive(c)
	assert.Equal(r, mq.OutcomeTimedOut, next(r, seen))
	assert.ErrorIs(r, first.Ack(), mq.ErrStale)
	assert.ErrorIs(r, first.Extend(time.Hour), mq.ErrStale)
	assert.Equal(r, 2, r.receive(c).Attempt)
}

func longHandler(r *rig) {
	hooks, seen := outcomes()
	r.send(r.message("x"))
	r.consume(r.consumer(mq.ConsumerOptions{AckTimeout: 50 * time.Millisecond, Concurrency: 2, Hooks: hooks}), func(ctx context.Context, d *mq.Delivery) error {
		assert.Equal(r, 1, d.Attempt)
		select {
		case <-ctx.Done():
		case <-time.After(3 * time.Second): // longer than any Conn's shortest lease
		}
		return ctx.Err()
	})
	assert.Equal(r, mq.OutcomeAcked, next(r, seen))
}

func handlerTimeout(r *rig) {
	hooks, seen := outcomes()
	r.send(r.message("x"))
	hangAtFirst := func(inner mq.Handler) mq.Handler {
		return func(ctx context.Context, d *mq.Delivery) error {
			if d.Attempt == 1 {
				<-ctx.Done()
			}
			return inner(ctx, d)
		}
	}
	c := r.consumer(mq.ConsumerOptions{Timeout: 500 * time.Millisecond, Backoff: soon, Hooks: hooks, Middleware: []func(mq.Handler) mq.Handler{hangAtFirst}})
	r.consume(c, func(ctx context.Context, _ *mq.Delivery) error { return ctx.Err() })
	assert.Equal(r, mq.OutcomeTimedOut, next(r, seen))
	assert.Equal(r, mq.OutcomeAcked, next(r, seen))
}

func batches(r *rig) {
	const size, total = 10, 30
	for i := range total {
		r.send(r.message(strconv.Itoa(i)))
	}
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	handled := map[string]bool{}
	err := r.consumer(mq.ConsumerOptions{BatchWait: time.Hour}).ConsumeBatch(ctx, size, func(_ context.Context, batch []*mq.Delivery) error {
		assert.Len(r, batch, size)
		for _, d := range batch {
			handled[string(d.Body)] = true
		}
		if len(handled) == total {
			stop()
		}
		return nil
	})
	require.NoError(r, err)
	assert.Len(r, handled, total)
}

func shutdown(r *rig) {
	r.send(r.keyed("handled"))
	c, started := r.consumer(mq.ConsumerOptions{Ordered: true}), make(chan struct{}, 1)
	ended := r.consume(c, func(ctx context.Context, _ *mq.Delivery) error {
		started <- struct{}{}
		_, err := c.Receive(ctx) // Only Shutdown ends it.
		assert.ErrorIs(r, err, mq.ErrClosed)
		_, err = r.producer.Send(ctx, r.keyed("sent during Shutdown"))
		return err
	})
	next(r, started)
	require.NoError(r, r.conn.Shutdown(r.ctx))
	assert.ErrorIs(r, next(r, ended), mq.ErrClosed)
	r.connect()
	assert.Equal(r, []string{"sent during Shutdown"}, r.bodies(r.consumer(mq.ConsumerOptions{Ordered: true}), 1))
}

func closeCancels(r *rig) {
	r.send(r.message("x"))
	started, cause := make(chan struct{}, 1), make(chan error, 1)
	ended := r.consume(r.consumer(mq.ConsumerOptions{}), func(ctx context.Context, _ *mq.Delivery) error {
		started <- struct{}{}
		<-ctx.Done()
		cause <- context.Cause(ctx)
		return ctx.Err()
	})
	next(r, started)
	require.NoError(r, r.conn.Close())
	assert.ErrorIs(r, next(r, cause), mq.ErrClosed)
	assert.ErrorIs(r, next(r, ended), mq.ErrClosed)
	r.connect()
	assert.Equal(r, 1, r.receive(r.consumer(mq.ConsumerOptions{})).Attempt)
}
