package suite_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var errDownstream = errors.New("downstream")

// notes is a list that handlers and hooks add to.
type notes[T any] struct {
	mu    sync.Mutex
	items []T
}

func (n *notes[T]) add(item T) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.items = append(n.items, item)
}

// peek returns what take would, and keeps it.
func (n *notes[T]) peek() []T {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.items
}

// take returns what was added since the last call, once the bubble is at rest.
func (n *notes[T]) take() []T {
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	items := n.items
	n.items = nil
	return items
}

type ending struct {
	outcome mq.Outcome
	err     error
}

func endingsHook(ended *notes[ending]) []mq.DeliveryHook {
	return []mq.DeliveryHook{{After: func(_ context.Context, _ *mq.Delivery, outcome mq.Outcome, err error) {
		ended.add(ending{outcome, err})
	}}}
}

// waysToReceive each give one delivery to use, and hold it until use returns.
var waysToReceive = map[string]func(context.Context, *mq.Consumer, func(*mq.Delivery)){
	"Receive": func(ctx context.Context, c *mq.Consumer, use func(*mq.Delivery)) {
		if d, err := c.Receive(ctx); err == nil {
			use(d)
		}
	},
	"ReceiveBatch": func(ctx context.Context, c *mq.Consumer, use func(*mq.Delivery)) {
		if batch, err := c.ReceiveBatch(ctx, 5); err == nil {
			use(batch[0])
		}
	},
	"Consume": func(ctx context.Context, c *mq.Consumer, use func(*mq.Delivery)) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		_ = c.Consume(ctx, func(_ context.Context, d *mq.Delivery) error {
			stop()
			use(d)
			return nil
		})
	},
	"ConsumeBatch": func(ctx context.Context, c *mq.Consumer, use func(*mq.Delivery)) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		_ = c.ConsumeBatch(ctx, 5, func(_ context.Context, batch []*mq.Delivery) error {
			stop()
			use(batch[0])
			return nil
		})
	},
}

func TestAHookHearsOfEachOutcomeOnceHoweverItWasReceived(t *testing.T) {
	type action = func(*rig, *mq.Consumer, *mq.Delivery) error
	nack := func(err error) action {
		return func(_ *rig, _ *mq.Consumer, d *mq.Delivery) error { return d.Nack(err) }
	}
	snooze := mq.Snooze(time.Hour)
	for name, test := range map[string]struct {
		act  action
		want ending
	}{
		"Ack": {func(_ *rig, _ *mq.Consumer, d *mq.Delivery) error { return d.Ack() }, ending{mq.OutcomeAcked, nil}},
		"AckTx after a failed one": {func(r *rig, _ *mq.Consumer, d *mq.Delivery) error {
			_ = r.Update(r.t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), errDownstream) })
			return r.Update(r.t.Context(), d.AckTx)
		}, ending{mq.OutcomeAcked, nil}},
		"Nack":                {nack(errDownstream), ending{mq.OutcomeFailed, errDownstream}},
		"Permanent":           {nack(mq.Permanent(errDownstream)), ending{mq.OutcomeDeadLettered, errDownstream}},
		"Snooze":              {nack(fmt.Errorf("later: %w", snooze)), ending{mq.OutcomeSnoozed, snooze}},
		"Outage":              {nack(mq.Outage(errDownstream)), ending{mq.OutcomeOutage, errDownstream}},
		"Release":             {func(_ *rig, _ *mq.Consumer, d *mq.Delivery) error { return d.Release() }, ending{mq.OutcomeReleased, nil}},
		"Close":               {func(_ *rig, c *mq.Consumer, _ *mq.Delivery) error { return c.Close() }, ending{mq.OutcomeReleased, mq.ErrStale}},
		"Close of the broker": {func(r *rig, _ *mq.Consumer, _ *mq.Delivery) error { return r.Close() }, ending{mq.OutcomeReleased, mq.ErrStale}},
		"Seek": {func(r *rig, _ *mq.Consumer, _ *mq.Delivery) error {
			return r.Seek(r.t.Context(), "g", "t", mq.Latest)
		}, ending{mq.OutcomeReleased, mq.ErrStale}},
		"MaxAge": {func(r *rig, _ *mq.Consumer, d *mq.Delivery) error {
			err := errors.Join(d.Extend(24*time.Hour), r.CreateTopic(r.t.Context(), "t", mq.TopicOptions{MaxAge: time.Second}))
			time.Sleep(time.Hour)
			return errors.Join(err, d.Ack())
		}, ending{mq.OutcomeDropped, mq.ErrStale}},
	} {
		for way, receive := range waysToReceive {
			t.Run(name+"/"+way, func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					var ended notes[ending]
					r.sendText("t", "x")
					c := r.worker(mq.ConsumerOptions{Hooks: endingsHook(&ended)})
					receive(t.Context(), c, func(d *mq.Delivery) { assert.NoError(t, test.act(r, c, d)) })
					time.Sleep(time.Hour)
					require.NoError(t, r.Close())
					got := ended.take()
					require.Len(t, got, 1)
					require.Equal(t, test.want.outcome, got[0].outcome)
					require.ErrorIs(t, got[0].err, test.want.err)
				})
			})
		}
	}
}

func TestAHookHearsOfALapseAndOfTheDeadLetterThatFollows(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var ended notes[ending]
		r.sendText("t", "x")
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 2, Hooks: endingsHook(&ended)})
		for attempt, want := range []mq.Outcome{mq.OutcomeTimedOut, mq.OutcomeDeadLettered} {
			d := r.expect(c, "x", attempt+1)
			time.Sleep(time.Minute)
			got := ended.take()
			require.Len(t, got, 1)
			require.Equal(t, want, got[0].outcome)
			require.ErrorIs(t, got[0].err, context.DeadlineExceeded)
			require.ErrorIs(t, d.Ack(), mq.ErrStale)
			require.Empty(t, ended.take())
		}
	})
}

func TestHooksAndMiddlewareNestAndPassTheContextOn(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var calls notes[string]
		extended := func(ctx context.Context, name string) context.Context {
			return context.WithValue(ctx, hookPathKey{}, fmt.Sprint(ctx.Value(hookPathKey{}), "/", name))
		}
		hook := func(name string) mq.DeliveryHook {
			return mq.DeliveryHook{
				Before: func(ctx context.Context, _ *mq.Delivery) context.Context { return extended(ctx, name) },
				After: func(ctx context.Context, d *mq.Delivery, _ mq.Outcome, _ error) {
					calls.add(fmt.Sprint("after ", name, " in ", ctx.Value(hookPathKey{}), " of ", d.Topic, d.Keys, d.Attempt))
				},
			}
		}
		middleware := func(name string) func(mq.Handler) mq.Handler {
			return func(next mq.Handler) mq.Handler {
				return func(ctx context.Context, d *mq.Delivery) error { return next(extended(ctx, name), d) }
			}
		}
		c := r.worker(mq.ConsumerOptions{
			Namespace: "ns", Middleware: []func(mq.Handler) mq.Handler{middleware("outer"), middleware("inner")},
			Hooks: []mq.DeliveryHook{hook("a"), {}, {Before: func(context.Context, *mq.Delivery) context.Context { return nil }}, hook("b")},
		})
		r.send(mq.Message{Topic: "ns%t", Body: []byte("x"), Keys: []string{"k"}})
		ctx, stop := context.WithCancel(context.WithValue(t.Context(), hookPathKey{}, "caller"))
		done := startConsume(ctx, c, func(ctx context.Context, d *mq.Delivery) error {
			calls.add(fmt.Sprint("handler in ", ctx.Value(hookPathKey{})))
			d.Topic, d.Keys[0] = "changed", "changed"
			return nil
		})
		require.Equal(t, []string{"handler in caller/a/b/outer/inner", "after a in caller/a/b of t[k] 1", "after b in caller/a/b of t[k] 1"}, calls.take())

		stop()
		require.NoError(t, <-done)
		r.sendText("ns%t", "y")
		ctx, stop = context.WithCancel(context.WithValue(t.Context(), hookPathKey{}, "receiver"))
		d, err := c.Receive(ctx)
		stop()
		require.NoError(t, err)
		require.Equal(t, "receiver/a/b", d.Context().Value(hookPathKey{}))
		require.NoError(t, d.Context().Err())
	})
}

func TestAfterWaitsForABeforeThatOutlastsTheLease(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var calls notes[string]
		r.sendText("t", "x")
		r.receive(r.worker(mq.ConsumerOptions{Hooks: []mq.DeliveryHook{{
			Before: func(ctx context.Context, _ *mq.Delivery) context.Context {
				time.Sleep(time.Hour)
				calls.add("before")
				return ctx
			},
			After: func(_ context.Context, _ *mq.Delivery, outcome mq.Outcome, _ error) { calls.add(string(outcome)) },
		}}}))
		require.Equal(t, []string{"before", "timed_out"}, calls.take())
	})
}

func TestABrokenHookLosesNoMessageAndStopsNoWorker(t *testing.T) {
	for name, breakDown := range map[string]func(){"panic": func() { panic("broken") }, "Goexit": runtime.Goexit} {
		for _, timeout := range []time.Duration{0, time.Hour} {
			t.Run(fmt.Sprint(name, "/", timeout), func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					var ended notes[ending]
					r.sendMany(7, nil)
					broken := mq.DeliveryHook{After: func(context.Context, *mq.Delivery, mq.Outcome, error) { breakDown() }}
					c := r.worker(mq.ConsumerOptions{Timeout: timeout, Hooks: append([]mq.DeliveryHook{broken}, endingsHook(&ended)...)})
					startConsumeBatch(t.Context(), c, 3, func(context.Context, []*mq.Delivery) error { return nil })
					require.Len(t, ended.take(), 7)
					require.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1}, r.work()[0])
					require.NoError(t, r.Shutdown(t.Context()))
				})
			})
		}
	}
}

func TestAHookSeesABodyThatDoesNotInflateGoToTheDeadLetters(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var ended notes[ending]
		_, err := r.Log().Append(t.Context(), mq.Entry{RawRecord: mq.RawRecord{Topic: "t", Body: []byte("not zlib"), SysFlag: 1}})
		require.NoError(t, err)
		require.Nil(t, r.poll(r.worker(mq.ConsumerOptions{Hooks: endingsHook(&ended)})))
		got := ended.take()
		require.Len(t, got, 1)
		require.Equal(t, mq.OutcomeDeadLettered, got[0].outcome)
	})
}

func TestALapseIsTracedAsATimeout(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		id := r.send(textMessage("x")).ID
		r.receive(r.worker(mq.ConsumerOptions{Trace: true}))
		time.Sleep(time.Minute)
		after := r.traceOf(systemTraceTopic, id)[1]
		require.Equal(t, []string{"SubAfter", "60000", "false", "1"}, []string{after[0], after[3], after[4], after[6]})
	})
}
