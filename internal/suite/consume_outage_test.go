package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// These tests are of failures that are not the message's fault.

func TestSnoozeKeepsIDAttemptsAndPlaceAcrossARestart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{Namespace: "ns", Ordered: true, MaxAttempts: 2}
		id := r.send(mq.Message{Topic: "ns%t", Body: []byte("a1"), OrderKey: "a"}).ID
		r.send(mq.Message{Topic: "ns%t", Body: []byte("a2"), OrderKey: "a"})
		r.send(mq.Message{Topic: "ns%t", Body: []byte("b1"), OrderKey: "b"})
		require.Len(t, r.ackReady(r.consumer(mq.ConsumerOptions{Group: "other", Topic: "ns%t"})), 3)

		c := r.worker(opts)
		require.NoError(t, r.expect(c, "a1", 1).Nack(mq.Snooze(time.Hour)))
		require.Equal(t, []string{"b1"}, r.ackReady(c))
		time.Sleep(time.Hour)
		require.NoError(t, r.expect(c, "a1", 1).Nack(mq.RetryAfter(0, errDownstream)))
		for range 3 {
			d := r.expect(c, "a1", 2)
			require.Equal(t, id, d.ID)
			require.NoError(t, d.Nack(mq.Snooze(time.Hour)))
			r.reopen()
			c = r.worker(opts)
			time.Sleep(time.Hour - time.Millisecond)
			require.Nil(t, r.poll(c))
			time.Sleep(time.Millisecond)
		}
		require.Equal(t, []string{"a1", "a2"}, r.ackReady(c))
		require.Empty(t, r.ackReady(r.consumer(mq.ConsumerOptions{Group: "other", Topic: "ns%t"})))
	})
}

func TestADayOfflineCostsNoAttemptNoOrderAndNoWrite(t *testing.T) {
	for name, opts := range map[string]mq.ConsumerOptions{
		"one at a time": {Topic: "t"},
		"concurrent":    {Topic: "t", Concurrency: 8, Ordered: true},
		"two topics":    {Topics: []string{"t", "u"}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				const count, keys = 500, 20
				r.sendMany(count, func(i int, m *mq.Message) {
					m.OrderKey = strconv.Itoa(i % keys)
					if len(opts.Topics) > 0 {
						m.Topic = opts.Topics[i/3%2]
					}
				})
				var commits, running atomic.Int64
				var online atomic.Bool
				var probes notes[time.Time]
				var done notes[int]
				opts.Group, opts.MaxAttempts = "g", 1
				startConsume(t.Context(), r.consumer(opts), func(_ context.Context, d *mq.Delivery) error {
					assert.Equal(t, 1, d.Attempt)
					running.Add(1)
					defer running.Add(-1)
					probes.add(time.Now())
					time.Sleep(200 * time.Millisecond)
					if !online.Load() {
						return fmt.Errorf("posting: %w", mq.Outage(errDownstream))
					}
					n, err := strconv.Atoi(string(d.Body))
					done.add(n)
					return err
				})
				first := probes.take()
				require.Len(t, first, max(opts.Concurrency, 1))
				time.Sleep(time.Second)
				require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
					commits.Add(1)
					return commit()
				}))

				time.Sleep(24 * time.Hour)
				previous, pause, tried := first[0], time.Second, probes.take()
				require.Greater(t, len(tried), 1400)
				for _, at := range tried {
					require.Equal(t, pause+200*time.Millisecond, at.Sub(previous))
					previous, pause = at, min(2*pause, time.Minute)
				}
				require.LessOrEqual(t, commits.Load(), int64(2))

				online.Store(true)
				var busiest int64
				for range 2000 {
					time.Sleep(100 * time.Millisecond)
					synctest.Wait()
					busiest = max(busiest, running.Load())
				}
				require.EqualValues(t, max(opts.Concurrency, 1), busiest)
				got := done.take()
				require.Len(t, got, count)
				if opts.Concurrency > 1 {
					slices.SortStableFunc(got, func(a, b int) int { return a%keys - b%keys })
					require.True(t, slices.IsSortedFunc(got, func(a, b int) int { return (a%keys-b%keys)*count + a - b }))
				} else {
					require.IsIncreasing(t, got)
				}
			})
		})
	}
}

func TestOnlyAnAckEndsAnOutage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(10, nil)
		c := r.worker(mq.ConsumerOptions{AckTimeout: 24 * time.Hour, Backoff: []time.Duration{24 * time.Hour}})
		r.expect(c, "0", 1) // It is never answered, and holds back no probe.
		require.NoError(t, r.expect(c, "1", 1).Nack(mq.Outage(nil)))
		require.Nil(t, r.poll(c))

		time.Sleep(time.Second)
		probe, err := c.ReceiveBatch(t.Context(), 5)
		require.NoError(t, err)
		require.Len(t, probe, 1)
		time.Sleep(time.Hour)
		waiting := startReceive(t.Context(), c)
		require.False(t, waiting.returned())
		require.NoError(t, probe[0].Nack(errDownstream))
		require.True(t, waiting.returned())
		require.Equal(t, "2", string(waiting.Body))

		next := startReceive(t.Context(), c)
		require.False(t, next.returned())
		require.NoError(t, r.Update(t.Context(), waiting.AckTx))
		require.True(t, next.returned())
		r.expect(c, "4", 1)

		require.NoError(t, next.Nack(mq.Outage(nil)))
		time.Sleep(time.Second) // A new outage begins with the first pause.
		r.expect(c, "3", 1)
	})
}

func TestAKillDuringAnOutageSpendsNoAttempt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		c := r.worker(mq.ConsumerOptions{})
		a, b := r.expect(c, "a", 1), r.expect(c, "b", 1)
		require.NoError(t, b.Ack())
		require.NoError(t, r.Flush(t.Context())) // This stores the lease on a.
		require.NoError(t, a.Nack(mq.Outage(errDownstream)))
		time.Sleep(time.Second)
		require.NoError(t, r.expect(c, "a", 1).Nack(mq.Outage(errDownstream)))

		image := r.fileImage()
		require.NoError(t, r.Close())
		r.path = storeOf(t, image)
		r.open()
		r.expect(r.worker(mq.ConsumerOptions{}), "a", 1)
	})
}

func TestJitterSpreadsRetriesWithinItsFraction(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(100, nil)
		start := time.Now()
		var waits notes[time.Duration]
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{100 * time.Second, math.MaxInt64}, Jitter: 0.5})
		startConsume(t.Context(), c, func(_ context.Context, d *mq.Delivery) error {
			if d.Attempt > 1 {
				waits.add(time.Since(start))
			}
			return errDownstream
		})
		time.Sleep(time.Hour)
		got := waits.take()
		require.Len(t, got, 100)
		require.InDelta(t, 107, got[0].Seconds(), 7)
		require.InDelta(t, 143, got[99].Seconds(), 7)
		require.Greater(t, len(slices.Compact(got)), 90)
	})
}

// fillWith sends a message until the store is full, and returns that error.
func (r *rig) fillWith(m mq.Message) (full error) {
	for full == nil {
		_, full = r.p.Send(r.t.Context(), m)
	}
	require.ErrorIs(r.t, full, mq.ErrFull)
	return full
}

func TestTheStoresOwnErrFullSpendsNoAttemptWithoutAHotLoop(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		const large, small = 40, 10
		r.sendMany(large+small, nil)
		output := mq.Message{Topic: "out", Body: noiseFor("out", 8000)}
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		_ = r.fillWith(mq.Message{Topic: "ballast", Body: output.Body})
		var tries, done atomic.Int64
		startConsume(t.Context(), c, func(ctx context.Context, d *mq.Delivery) error {
			tries.Add(1)
			if n, _ := strconv.Atoi(string(d.Body)); n < large {
				if err := r.Update(ctx, func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), r.p.SendTx(tx, output)) }); err != nil {
					return fmt.Errorf("forwarding: %w", err)
				}
			} else {
				done.Add(1)
			}
			return nil
		})
		time.Sleep(20 * time.Second)
		require.EqualValues(t, small, done.Load(), "those that need no room get their turn")
		require.LessOrEqual(t, tries.Load(), int64(20*20+small+large))

		require.NoError(t, r.DeleteTopic(t.Context(), "ballast"))
		time.Sleep(time.Minute)
		require.Len(t, r.bodies("out"), large)
		require.Zero(t, r.stats().Groups[0].Dead)
	})
}

func TestAnotherStoresErrFullOrAPermanentOneSpendsTheAttempt(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		var ended notes[ending]
		c := r.worker(mq.ConsumerOptions{Hooks: endingsHook(&ended)})
		ballast := mq.Message{Topic: "ballast", Body: noiseFor("ballast", 50_000)}
		require.NoError(t, r.receive(c).Nack(newRig(t, r.opts).fillWith(ballast)))
		require.NoError(t, r.receive(c).Nack(mq.Permanent(r.fillWith(ballast))))
		got := ended.take()
		require.Equal(t, []mq.Outcome{mq.OutcomeFailed, mq.OutcomeDeadLettered}, []mq.Outcome{got[0].outcome, got[1].outcome})
	})
}

func TestAConsumerAtMaxInFlightWritesNothingWhileItWaits(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		c := r.worker(mq.ConsumerOptions{MaxInFlight: 1, AckTimeout: time.Hour})
		held, waiting := r.receive(c), startReceive(t.Context(), c)
		time.Sleep(time.Second)
		var commits atomic.Int64
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			commits.Add(1)
			return commit()
		}))
		time.Sleep(time.Minute)
		require.LessOrEqual(t, commits.Load(), int64(1))
		require.NoError(t, held.Ack())
		require.True(t, waiting.returned())
	})
}

// Receiving waits for the writer at 32,768 changes, although an outage otherwise stores none.
func TestAnOutageOfAHugeBatchEnds(t *testing.T) {
	skipIfShort(t)
	const count = 1 << 15
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(count, nil)
		opts := mq.ConsumerOptions{MaxInFlight: count}
		c := r.worker(opts)
		for range count {
			r.receive(c)
		}
		r.reopen()
		c = r.worker(opts)
		require.NoError(t, r.Flush(t.Context()))
		batch, err := c.ReceiveBatch(t.Context(), count)
		require.NoError(t, err)
		require.Equal(t, count, len(batch))
		for _, d := range batch {
			require.NoError(t, d.Nack(mq.Outage(errDownstream)))
		}
		probe := startReceive(t.Context(), c)
		time.Sleep(time.Minute)
		require.True(t, probe.returned())
	})
}
