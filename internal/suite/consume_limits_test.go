package suite_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// These tests are of Rate, KeyConcurrency and KeyRate.

// sendByKey sends messages to "t" whose OrderKey is their body without its digits.
func (r *rig) sendByKey(bodies ...string) {
	r.t.Helper()
	r.sendMany(len(bodies), func(i int, m *mq.Message) {
		m.Body, m.OrderKey = []byte(bodies[i]), strings.TrimRight(bodies[i], "0123456789")
	})
}

// backlogOf returns the bodies key1, key2 and so on.
func backlogOf(key string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, key+strconv.Itoa(i+1))
	}
	return bodies
}

// ackNext waits for n messages and acks each. It returns their bodies, and how long after the call each came.
func (r *rig) ackNext(c *mq.Consumer, n int) (bodies []string, times []time.Duration) {
	r.t.Helper()
	for start := time.Now(); len(bodies) < n; {
		d := r.receive(c)
		bodies, times = append(bodies, string(d.Body)), append(times, time.Since(start))
		require.NoError(r.t, d.Ack())
	}
	return bodies, times
}

func (r *rig) nextBodies(c *mq.Consumer, n int) []string {
	r.t.Helper()
	bodies, _ := r.ackNext(c, n)
	return bodies
}

func multiples(step time.Duration, n int) (times []time.Duration) {
	for i := range n {
		times = append(times, step*time.Duration(i))
	}
	return times
}

func heapInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestLimitsThatAreNotNumbersAboveZeroAreRefused(t *testing.T) {
	r := newRig(t)
	for _, rate := range []float64{-1, math.NaN(), math.Inf(1), math.Inf(-1)} {
		for name, opts := range map[string]mq.ConsumerOptions{"Rate is": {Rate: rate}, "KeyRate is": {KeyRate: rate}, "KeyConcurrency is": {KeyConcurrency: -1}} {
			opts.Group, opts.Topic = "g", "t"
			_, err := r.NewConsumer(opts)
			require.ErrorIs(t, err, mq.ErrInvalid)
			require.ErrorContains(t, err, name)
		}
	}
}

func TestRatesAreEvenAndAnIdleSpellEarnsNoBurst(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, time.Second / 3, 200 * time.Microsecond} {
		rate := float64(time.Second) / float64(step)
		for _, opts := range []mq.ConsumerOptions{{Rate: rate}, {KeyRate: rate}, {KeyRate: rate, Ordered: true}} {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c := r.worker(opts)
				r.sendByKey(backlogOf("a", 30)...)
				for _, idle := range []time.Duration{step + step/7, 100 * step, 0} {
					_, times := r.ackNext(c, 10)
					require.Equal(t, multiples(step, 10), times, "%+v", opts)
					time.Sleep(idle)
				}
			})
		}
	}
}

func TestTheSmallestAndLargestRates(t *testing.T) {
	for rate, want := range map[float64]int{math.SmallestNonzeroFloat64: 1, math.MaxFloat64: 3} {
		for _, opts := range []mq.ConsumerOptions{{Rate: rate}, {KeyRate: rate}} {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c := r.worker(opts)
				r.sendByKey("a1", "a2", "a3")
				got := r.ackReady(c)
				time.Sleep(50 * 365 * 24 * time.Hour)
				require.Len(t, got, want)
				require.Empty(t, r.ackReady(c))
			})
		}
	}
}

func TestWaitingForALimitSpendsNoTimeout(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: 1}, {KeyRate: 1}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			opts.Concurrency, opts.Timeout, opts.AckTimeout, opts.MaxAttempts = 16, 100*time.Millisecond, 100*time.Millisecond, 1
			r.sendByKey(backlogOf("a", 200)...)
			done := startConsume(t.Context(), r.worker(opts), func(ctx context.Context, _ *mq.Delivery) error { return ctx.Err() })
			time.Sleep(2*time.Minute - time.Millisecond)
			g := r.stats().Groups[0]
			require.Equal(t, mq.EndStats{Acked: 120}, g.Ended)
			require.Equal(t, []int64{80, 0, 0}, []int64{g.Ready, g.InFlight, g.Retrying})

			start := time.Now()
			require.NoError(t, r.Shutdown(t.Context()))
			require.ErrorIs(t, <-done, mq.ErrClosed)
			require.Zero(t, time.Since(start))
		})
	}
}

func TestARateCountsTheMessagesOfABatch(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: 10}, {KeyRate: 10}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			opts.BatchWait = 450 * time.Millisecond
			c, start := r.worker(opts), time.Now()
			r.sendByKey(backlogOf("a", 100)...)
			for i := range 3 {
				batch, err := c.ReceiveBatch(t.Context(), 50)
				require.NoError(t, err)
				require.Len(t, batch, 5)
				require.InDelta(t, 500*i+425, time.Since(start).Milliseconds(), 25)
			}
		})
	}
}

func TestWhatIsNotDeliveredSpendsNoRate(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(20, func(i int, m *mq.Message) { m.OrderKey, m.Tag = "a", strconv.Itoa(i/19) })
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		r.expect(c, "0", 1)
		require.Nil(t, r.poll(c)) // The others are now behind their key.
		require.NoError(t, c.Close())
		c = r.worker(mq.ConsumerOptions{Ordered: true, Tags: []string{"1"}, Rate: 1, KeyRate: 1})
		bodies, times := r.ackNext(c, 2)
		require.Equal(t, []string{"0", "19"}, bodies)
		require.Equal(t, multiples(time.Second, 2), times)
	})
}

func TestKeysTakeTurns(t *testing.T) {
	for name, opts := range map[string]mq.ConsumerOptions{
		"one at a time": {Group: "g", KeyConcurrency: 1},
		"many at once":  {Group: "g", KeyConcurrency: 100},
		"a high rate":   {Group: "g", KeyRate: 1e6},
		"ordered":       {Group: "g", KeyConcurrency: 1, Ordered: true},
		"broadcast":     {Broadcast: true, KeyConcurrency: 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				opts.Topic = "t"
				c := r.consumer(opts)
				r.sendByKey(slices.Concat(backlogOf("a", 5000), backlogOf("b", 300), []string{"c1", "c2"})...)
				require.Equal(t, []string{"a1", "b1", "c1", "a2", "b2", "c2", "a3", "b3", "a4"}, r.nextBodies(c, 9))
				r.sendByKey("d1")
				require.Contains(t, r.nextBodies(c, 3), "d1")
			})
		})
	}
}

func TestEachOfManyKeysHasOneTurnInARound(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const keys, each = 400, 3
		r.sendMany(keys*each, func(i int, m *mq.Message) { m.OrderKey = strconv.Itoa(i / each) })
		for turn, body := range r.nextBodies(r.worker(mq.ConsumerOptions{KeyConcurrency: 1}), keys*each) {
			require.Equal(t, strconv.Itoa(turn%keys*each+turn/keys), body)
		}
	})
}

func TestMessagesWithoutAKeyTakeTurnsAndHaveNoLimit(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1, KeyRate: 1})
		r.sendByKey("1", "2", "3", "4", "a1", "a2")
		for _, body := range []string{"1", "a1", "2", "3", "4"} {
			r.expect(c, body, 1)
		}
		require.Nil(t, r.poll(c))
	})
}

func TestAKeysLimitsHoldAcrossMembersAndTopics(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{KeyConcurrency: 2}
		first, second := r.worker(opts), r.worker(opts)
		opts.Topic = "u"
		other := r.worker(opts)
		r.sendByKey("a1", "a2")
		r.send(mq.Message{Topic: "u", OrderKey: "a", Body: []byte("a3")})
		held := r.expect(first, "a1", 1)
		r.expect(second, "a2", 1)
		waiting := startReceive(t.Context(), other)
		require.False(t, waiting.returned())
		require.NoError(t, held.Ack())
		require.True(t, waiting.returned())
		require.Equal(t, "a3", string(waiting.Body))

		for _, opts := range []mq.ConsumerOptions{{}, {KeyConcurrency: 3}, {KeyConcurrency: 2, KeyRate: 1}} {
			opts.Group, opts.Topic = "g", "t"
			_, err := r.NewConsumer(opts)
			require.ErrorIs(t, err, mq.ErrInvalid)
			require.ErrorContains(t, err, "KeyConcurrency 2 and KeyRate 0")
		}
		r.send(mq.Message{Topic: "v", OrderKey: "a", Body: []byte("a4")})
		r.expect(r.worker(mq.ConsumerOptions{Topic: "v", KeyConcurrency: 1}), "a4", 1)
	})
}

func TestBusyHandlersUseAllOfAKeysConcurrencyAndNoMore(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const keys, each, limit = 5, 120, 3
		r.sendMany(keys*each, func(i int, m *mq.Message) { m.Topic, m.OrderKey = []string{"t", "u"}[i%2], strconv.Itoa(i/each) })
		var running [keys]atomic.Int64
		for _, topics := range [][]string{{"t"}, {"u"}, {"u", "t"}} {
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics, Concurrency: keys * limit, KeyConcurrency: limit})
			startConsume(t.Context(), c, func(_ context.Context, d *mq.Delivery) error {
				key := &running[d.OrderKey[0]-'0']
				assert.LessOrEqual(t, key.Add(1), int64(limit))
				time.Sleep(time.Second)
				key.Add(-1)
				if d.Attempt == 1 {
					return mq.RetryAfter(0, errDownstream)
				}
				return nil
			})
		}
		time.Sleep(2*each/limit*time.Second + 2*time.Second)
		for _, g := range r.stats().Groups {
			require.EqualValues(t, keys*each/2, g.Ended.Acked)
		}
	})
}

func TestTopicsTakeTurnsWhereKeysDoUnlessTheyHaveWeights(t *testing.T) {
	for want, weights := range map[string][]int{"a1 c1 b1 c2 a2 b2": nil, "c1 c2 a1 b1 a2 b2": {0, 1}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendByKey(slices.Concat(backlogOf("a", 50), backlogOf("b", 50))...)
			for _, body := range backlogOf("c", 2) {
				r.send(mq.Message{Topic: "u", OrderKey: "c", Body: []byte(body)})
			}
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Weights: weights, KeyConcurrency: 1})
			require.Equal(t, strings.Fields(want), r.nextBodies(c, 6))
		})
	}
}

func TestTopicsShareAKeysAllowanceByWeightWhateverElseTheyHave(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{KeyRate: 1}, {KeyConcurrency: 1}, {Rate: 2, KeyRate: 0.5}} {
		for _, shape := range []struct{ weights, want []int }{
			{nil, []int{10, 10, 10}}, {[]int{6, 3, 1}, []int{18, 9, 3}}, {[]int{0, 1, 2}, []int{0, 10, 20}},
		} {
			for _, hasOthers := range []bool{false, true} {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					opts.Group, opts.Topics, opts.Weights, opts.Concurrency = "g", []string{"t", "u", "v"}, shape.weights, 3
					r.sendMany(90, func(i int, m *mq.Message) { m.Topic, m.OrderKey = opts.Topics[i%3], "a" })
					var topicsOfA notes[string]
					startConsume(t.Context(), r.consumer(opts), func(_ context.Context, d *mq.Delivery) error {
						if d.OrderKey == "a" {
							topicsOfA.add(d.Topic)
						}
						time.Sleep(time.Second)
						return nil
					})
					for i := range 75 {
						if hasOthers {
							r.send(mq.Message{Topic: "u", OrderKey: strconv.Itoa(i), Body: []byte("x")})
						}
						time.Sleep(1010 * time.Millisecond)
					}
					require.NoError(t, r.Shutdown(t.Context()))
					got := strings.Join(topicsOfA.take()[:30], "")
					for i, topic := range opts.Topics {
						assert.InDelta(t, shape.want[i], strings.Count(got, topic), 1, "%s with %v, %+v", got, hasOthers, opts)
					}
				})
			}
		}
	}
}

func TestEverMoreKeysOfOneTopicDoNotKeepOutAKeyThatOthersWantToo(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(200, func(i int, m *mq.Message) { m.Topic, m.OrderKey = []string{"t", "u"}[i%2], "a" })
		var served atomic.Int64
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Concurrency: 3, Rate: 1, KeyRate: 0.4})
		startConsume(t.Context(), c, func(_ context.Context, d *mq.Delivery) error {
			if d.Topic == "u" && d.OrderKey == "a" {
				served.Add(1)
			}
			return nil
		})
		for i := range 200 { // These come faster than Rate leaves room for, so u's rounds get longer.
			r.send(mq.Message{Topic: "u", OrderKey: strconv.Itoa(i), Body: []byte("x")})
			time.Sleep(1010 * time.Millisecond)
		}
		require.Greater(t, served.Load(), int64(4))
	})
}

func TestAKeyInSeveralTopicsUpsetsNeitherWeightsNorTurns(t *testing.T) {
	for _, weights := range [][]int{{1, 1}, {3, 1}, {1, 3}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendMany(120, func(i int, m *mq.Message) { m.OrderKey = string("abc"[i/40]); m.Body = []byte(m.OrderKey) })
			r.sendMany(120, func(_ int, m *mq.Message) { m.Topic, m.OrderKey, m.Body = "u", "a", []byte("u") })
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Weights: weights, KeyConcurrency: 1})
			got := strings.Join(r.nextBodies(c, 120), "")
			for _, key := range []string{"a", "b", "c"} {
				assert.InDelta(t, 40*weights[0]/(weights[0]+weights[1]), strings.Count(got, key), 1, "%s in %s", key, got)
			}
		})
	}
}

func TestARetryFreesItsKeyAndReturnsWithinItsLimits(t *testing.T) {
	for _, failure := range []error{mq.Snooze(2500 * time.Millisecond), mq.RetryAfter(2500*time.Millisecond, errDownstream)} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1, KeyRate: 1})
			r.sendByKey(backlogOf("a", 100)...)
			require.NoError(t, r.expect(c, "a1", 1).Nack(failure))
			bodies, times := r.ackNext(c, 4)
			require.Equal(t, []string{"a2", "a3", "a1", "a4"}, bodies)
			require.Equal(t, multiples(time.Second, 5)[1:], times)
		})
	}
}

func TestOneKeysRetriesHoldBackNoOthers(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const retries = 6000 // more than may go behind their key between two commits
		r.sendByKey(append(backlogOf("a", retries), "b1")...)
		c := r.worker(mq.ConsumerOptions{}) // Its rows do not name their keys.
		for range retries + 1 {
			require.NoError(t, r.receive(c).Nack(mq.Snooze(time.Hour)))
		}
		r.reopen()
		time.Sleep(time.Hour)
		c = r.worker(mq.ConsumerOptions{KeyConcurrency: 1})
		held := r.expect(c, "a1", 1)
		require.Equal(t, []string{"b1"}, r.ackReady(c))
		for i := range retries { // Now they do.
			require.NoError(t, held.Nack(mq.Snooze(time.Hour)))
			if i == retries-1 {
				r.sendByKey("b2")
			}
			held = r.receive(c)
		}
		require.NoError(t, held.Nack(mq.Snooze(time.Hour+time.Second)))
		time.Sleep(2 * time.Hour)
		r.expect(c, "a1", 1)
		require.Equal(t, []string{"b2"}, r.ackReady(c))
	})
}

func TestARetryDoesNotWaitForALongRoundOfNewKeys(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(1000, func(i int, m *mq.Message) { m.OrderKey = strconv.Itoa(i) })
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1})
		require.NoError(t, r.expect(c, "0", 1).Nack(mq.RetryAfter(0, errDownstream)))
		require.Contains(t, r.nextBodies(c, 20), "0")
	})
}

func TestAMessageBehindItsUniqueKeyDoesNotHoldBackItsOrderKey(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 5})
		r.send(mq.Message{Topic: "t", OrderKey: "a", UniqueKey: "u", Body: []byte("a1")})
		running := r.expect(c, "a1", 1)
		r.send(mq.Message{Topic: "t", OrderKey: "a", UniqueKey: "u", Body: []byte("a2")})
		r.sendByKey("a3")
		require.Equal(t, []string{"a3"}, r.ackReady(c))
		require.NoError(t, running.Ack())
		require.Equal(t, []string{"a2"}, r.ackReady(c))
	})
}

func TestAnOutageHoldsBackOnlyItsKey(t *testing.T) {
	var log loggedText
	inBubble(t, mq.Options{Logger: log.logger()}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 3, MaxAttempts: 1})
		r.sendByKey(backlogOf("a", 5)...)
		require.NoError(t, r.expect(c, "a1", 1).Nack(mq.Outage(errDownstream)))
		for _, pause := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
			r.sendByKey("b1", "b2", "1")
			require.ElementsMatch(t, []string{"b1", "b2", "1"}, r.ackReady(c))
			start := time.Now()
			probe := r.receive(c)
			require.Equal(t, "a1", string(probe.Body))
			require.Equal(t, pause, time.Since(start))
			require.Nil(t, r.poll(c))
			require.NoError(t, probe.Nack(mq.Outage(errDownstream)))
		}
		require.Equal(t, []string{"a1"}, r.nextBodies(c, 1))
		for _, body := range []string{"a2", "a3", "a4"} {
			r.expect(c, body, 1)
		}
		require.Nil(t, r.poll(c))
	})
	require.Equal(t, 1, strings.Count(log.String(), "during an outage"))
}

func TestABacklogBehindKeysOutlivesAKillAndAChangeOfLimits(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{KeyConcurrency: 1}
		r.sendByKey(slices.Concat(backlogOf("a", 6), backlogOf("b", 4))...)
		c := r.worker(opts)
		require.Equal(t, []string{"a1", "b1"}, r.nextBodies(c, 2))
		r.expect(c, "a2", 1)
		pending := collect(t, r.Pending(t.Context(), "g"))
		for i, want := range []string{"in-flight", "ready", "behind-key", "behind-key", "behind-key", "ready", "behind-key", "behind-key"} {
			status, err := r.Status(t.Context(), "g", "t", pending[i].ID)
			require.NoError(t, err)
			require.EqualValues(t, want, status.State)
			require.EqualValues(t, want, pending[i].State)
		}
		image := r.fileImage()
		require.NoError(t, r.Close())
		require.NoError(t, os.WriteFile(r.path, image, 0o600))
		r.open()
		require.EqualValues(t, 8, r.work()[0].Ready)
		c = r.worker(opts)
		require.Equal(t, []string{"a2", "b2", "a3", "b3"}, r.nextBodies(c, 4))
		require.NoError(t, c.Close())
		require.Equal(t, []string{"a4", "a5", "a6", "b4"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestSeekPauseAndNewMembersKeepAKeysRate(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts, start := mq.ConsumerOptions{KeyRate: 1}, time.Now()
		r.sendByKey("a1", "a2", "a3", "b1")
		c := r.worker(opts)
		require.Equal(t, []string{"a1", "b1"}, r.ackReady(c))
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		require.NoError(t, c.Close())
		c = r.worker(opts)
		require.ElementsMatch(t, []string{"a1", "b1"}, r.nextBodies(c, 2))
		require.Equal(t, time.Second, time.Since(start))
		require.NoError(t, r.Pause(t.Context(), "g"))
		time.Sleep(time.Minute)
		require.Nil(t, r.poll(c))
		require.NoError(t, r.Resume(t.Context(), "g"))
		require.Equal(t, []string{"a2"}, r.ackReady(c))
	})
}

func TestMessagesLeaveTheMiddleAndTheHeadOfAKeysBacklog(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		var ids []string
		for i, body := range backlogOf("a", 7) {
			m := mq.Message{Topic: "t", OrderKey: "a", Body: []byte(body)}
			if i == 1 || i == 4 {
				m.ExpireAt = time.Now().Add(time.Second)
			}
			ids = append(ids, r.send(m).ID)
		}
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1})
		held := r.expect(c, "a1", 1)
		require.Nil(t, r.poll(c))
		time.Sleep(10 * time.Second)
		require.NoError(t, r.Abandon(t.Context(), "g", ids[2]))
		require.NoError(t, r.Abandon(t.Context(), "g", ids[5]))
		require.NoError(t, held.Ack())
		require.Equal(t, []string{"a4", "a7"}, r.ackReady(c))
	})
}

func TestAnAbortedMessageCountsForItsKeyUntilItIsAnswered(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendByKey(backlogOf("a", 5)...)
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1})
		running := r.expect(c, "a1", 1)
		require.Nil(t, r.poll(c))
		pending := collect(t, r.Pending(t.Context(), "g"))
		for _, i := range []int{0, 1, 3} {
			require.NoError(t, r.Abort(t.Context(), "t", pending[i].ID))
		}
		require.Nil(t, r.poll(c))
		require.NoError(t, running.Ack())
		require.Equal(t, []string{"a3", "a5"}, r.ackReady(c))
	})
}

func TestAFullStoreDrainsWhereKeysTakeTurns(t *testing.T) {
	for _, joinsLate := range []bool{false, true} {
		inBubble(t, mq.Options{MaxBytes: 4 << 20, Retention: -1}, func(t *testing.T, r *rig) {
			opts := mq.ConsumerOptions{KeyConcurrency: 1}
			require.NoError(t, r.worker(opts).Close())
			batch, sent := make([]mq.Message, 100), 0
			for err := error(nil); err == nil; {
				for i := range batch {
					batch[i] = mq.Message{Topic: "t", OrderKey: strconv.Itoa(sent / 3000), Body: []byte("x")}
				}
				var results []mq.SendResult
				results, err = r.p.SendBatch(t.Context(), batch)
				sent += len(results)
			}
			groups := []string{"g"}
			if joinsLate { // The store has kept no room for the rows of these.
				groups = []string{"h", "i", "g"}
			}
			for _, opts.Group = range groups {
				r.nextBodies(r.worker(opts), sent)
			}
			r.sendByKey("a1")
		})
	}
}

func TestABacklogBehindOneKeyStaysOutOfMemory(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		n := scaled(200_000, 1_000_000)
		r.sendMany(n+1, func(i int, m *mq.Message) { m.OrderKey = strconv.Itoa(i / n) })
		r.reopen()
		before := heapInUse()
		require.Equal(t, []string{"0", strconv.Itoa(n), "1"}, r.nextBodies(r.worker(mq.ConsumerOptions{KeyConcurrency: 1}), 3))
		require.NoError(t, r.Flush(t.Context()))
		assert.Less(t, (heapInUse()-before)>>20, int64(32), "MiB of heap")
	})
}

func TestManyKeysCostNoGoroutinesAndLeaveNoMemory(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		keys := scaled(40_000, 100_000)
		r.sendMany(2*keys, func(i int, m *mq.Message) { m.OrderKey = fmt.Sprint("tenant-", i/2) })
		r.reopen()
		c := r.worker(mq.ConsumerOptions{KeyRate: 1.0 / 60})
		before, goroutines := heapInUse(), runtime.NumGoroutine()
		var acked int
		startConsume(t.Context(), c, func(context.Context, *mq.Delivery) error { acked++; return nil })
		time.Sleep(time.Second)
		synctest.Wait()
		require.Equal(t, keys, acked)
		assert.Less(t, runtime.NumGoroutine(), goroutines+50)
		waiting := heapInUse() - before
		assert.Less(t, waiting/int64(keys), int64(900), "bytes for each key that waits")
		time.Sleep(3 * time.Minute)
		synctest.Wait()
		require.Equal(t, 2*keys, acked)
		left := heapInUse() - before
		t.Logf("%d keys take %d KiB while they wait, and leave %d KiB", keys, waiting>>10, left>>10)
		assert.Less(t, left, waiting/3)
	})
}
