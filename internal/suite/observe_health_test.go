package suite_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// concerns requires exactly these, each a kind and any group, and returns them.
func (r *rig) concerns(want ...string) []mq.Concern {
	r.t.Helper()
	synctest.Wait()
	all := r.stats().Concerns
	var got []string
	for _, c := range all {
		got = append(got, strings.TrimSpace(string(c.Kind)+" "+c.Group))
	}
	require.Equal(r.t, want, got, "%+v", all)
	return all
}

// staysHealthy looks every five seconds.
func (r *rig) staysHealthy(d time.Duration) {
	r.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(5 * time.Second) {
		r.concerns()
	}
}

// takes is a handler that works for some time.
func takes(d time.Duration) mq.Handler {
	return func(ctx context.Context, _ *mq.Delivery) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *rig) reopenReadOnly() {
	r.t.Helper()
	require.NoError(r.t, r.Close())
	var err error
	r.Broker, err = mq.Open(r.path, mq.Options{ReadOnly: true})
	require.NoError(r.t, err)
}

// sendUntilRefused sends bodies of a size until one is refused.
func (r *rig) sendUntilRefused(size int, shape mq.Message) {
	r.t.Helper()
	var err error
	for err == nil {
		shape.Body = make([]byte, size)
		_, _ = rand.Read(shape.Body)
		_, err = r.p.Send(r.t.Context(), shape)
	}
	require.ErrorIs(r.t, err, mq.ErrFull)
}

func TestAnOutageIsNamedAtOnceAndHidesNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.sendMany(491, nil)
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		require.NoError(t, r.worker(mq.ConsumerOptions{Group: "gone"}).Close())
		require.NoError(t, r.worker(mq.ConsumerOptions{Group: "held", Start: mq.Latest}).Close())
		require.NoError(t, r.Pause(t.Context(), "held"))
		began := time.Now()
		startConsume(t.Context(), c, func(context.Context, *mq.Delivery) error {
			if time.Since(began) < 10*time.Minute {
				return mq.Outage(errors.New("the bank is down"))
			}
			return nil
		})

		outage := r.concerns("outage g", "paused held", "dead g")[0]
		assert.True(t, outage.Urgent)
		assert.Equal(t, "the bank is down", outage.Error)
		assert.EqualValues(t, 490, outage.Count)
		assert.WithinRange(t, outage.NextTry, began.Add(time.Second), began.Add(2*time.Second))

		time.Sleep(5 * time.Minute)
		outage = r.concerns("outage g", "unattended gone", "paused held", "dead g")[0]
		assert.WithinDuration(t, began, outage.Since, 0)
		assert.True(t, outage.NextTry.After(time.Now()))
		time.Sleep(7 * time.Minute)
		r.concerns("unattended gone", "paused held", "dead g")
	})
}

func TestAnOutageWithoutWorkIsNoConcern(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(mq.Message{Topic: "t", Body: []byte("brief"), ExpireAt: time.Now().Add(time.Minute)})
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(context.Context, *mq.Delivery) error { return mq.Outage(errors.New("down")) })
		r.concerns("outage g")
		time.Sleep(3 * time.Minute)
		r.concerns()
	})
}

func TestHungHandlersAreStalled(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Concurrency: 10}), takes(time.Hour))
		r.staysHealthy(2 * time.Minute)
		began := time.Now()
		r.sendMany(500, nil)
		r.staysHealthy(30 * time.Second)
		stalled := r.concerns("stalled g")[0]
		assert.WithinDuration(t, began, stalled.Since, 0)
		assert.EqualValues(t, 500, stalled.Count)
		pending := collect(t, r.Pending(t.Context(), "g"))
		require.Len(t, pending, 10)
		assert.WithinDuration(t, began, pending[0].DeliveredAt, 0)
	})
}

func TestOneHungHandlerAmongOthersIsStuck(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Concurrency: 2}), func(ctx context.Context, d *mq.Delivery) error {
			if string(d.Body) == "hangs" {
				return takes(time.Hour)(ctx, d)
			}
			return nil
		})
		r.sendText("t", "hangs")
		for range 15 {
			r.sendText("t", "quick")
			r.staysHealthy(20 * time.Second)
		}
		r.concerns("stuck g")
	})
}

func TestSlowJobsStopBeingAConcernOnceOneHasFinished(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), takes(10*time.Minute))
		r.sendText("t", "first")
		time.Sleep(time.Hour)
		r.sendText("t", "second")
		r.staysHealthy(11 * time.Minute)
	})
}

func TestALongJobThatSavesIsHealthyUntilItStops(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "long")
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(ctx context.Context, d *mq.Delivery) error {
			for range 10 {
				assert.NoError(t, d.Save(ctx, []byte("progress")))
				time.Sleep(90 * time.Second)
			}
			return takes(time.Hour)(ctx, d)
		})
		r.staysHealthy(15 * time.Minute)
		time.Sleep(2 * time.Minute)
		r.concerns("stalled g")
	})
}

func TestWaitingForARateIsHealthy(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: 0.01}, {KeyRate: 0.01}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendMany(20, func(_ int, m *mq.Message) { m.OrderKey = "one" })
			startConsume(t.Context(), r.worker(opts), takes(0))
			r.staysHealthy(10 * time.Minute)
			require.Less(t, r.stats().Groups[0].Ended.Acked, int64(10))
		})
	}
}

func TestAnOutageOfOneKeyIsNamedAsSuch(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(20, func(i int, m *mq.Message) { m.OrderKey = []string{"up", "down"}[i%2] })
		began := time.Now()
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{KeyConcurrency: 1}), func(_ context.Context, d *mq.Delivery) error {
			if d.OrderKey == "down" && time.Since(began) < 10*time.Minute {
				return mq.Outage(errors.New("no route to host"))
			}
			return nil
		})
		for range 2 {
			outage := r.concerns("key-outage g")[0]
			assert.EqualValues(t, 1, outage.Count)
			assert.Equal(t, "no route to host", outage.Error)
			time.Sleep(6 * time.Minute)
		}
		r.concerns()
	})
}

func TestABusyConsumerIsBehindAndNotStalledInItsOtherTopic(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(100, nil)
		r.sendText("later", "waits")
		time.Sleep(time.Hour)
		startConsume(t.Context(), r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "later"}, Concurrency: 1}), takes(time.Second))
		r.staysHealthy(time.Minute)
		assert.EqualValues(t, 41, r.concerns("behind g")[0].Count)
		time.Sleep(time.Minute)
		r.concerns()
	})
}

func TestAResumedGroupHasTimeToStart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), takes(10*time.Second))
		require.NoError(t, r.Pause(t.Context(), "g"))
		r.sendText("t", "a", "b")
		time.Sleep(time.Hour)
		r.concerns("paused g")
		require.NoError(t, r.Resume(t.Context(), "g"))
		r.staysHealthy(time.Minute)
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		r.staysHealthy(time.Minute)
	})
}

func TestFailuresAreCountedApartFromAcks(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}}
		c := r.worker(opts)
		r.sendMany(2, nil)
		require.NoError(t, r.receive(c).Nack(errors.New("once")))
		require.NoError(t, r.receive(c).Nack(mq.Snooze(time.Hour)))
		r.staysHealthy(10 * time.Minute) // Neither is due.

		r.sendMany(499, nil)
		for range 499 {
			require.NoError(t, r.receive(c).Nack(errors.New("card declined")))
		}
		time.Sleep(10 * time.Minute)
		failing := r.concerns("failing g")[0]
		assert.Equal(t, `Group "g" has failed its last 500 attempts on topic "t".`, failing.Summary)
		assert.Equal(t, "card declined", failing.Error)

		r.reopen()
		r.concerns("failing g")
		r.sendText("t", "good")
		require.NoError(t, r.receive(r.worker(opts)).Ack())
		r.concerns()
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Latest))
		group := r.stats().Groups[0]
		assert.Equal(t, [2]int64{1, 500}, [2]int64{group.Ended.Acked, group.Failed})
	})
}

func TestAGroupWithoutAConsumer(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.worker(mq.ConsumerOptions{}).Close())
		require.NoError(t, r.worker(mq.ConsumerOptions{Group: "idle", Topic: "quiet"}).Close())
		r.staysHealthy(time.Minute)
		r.sendText("t", "waits")
		r.staysHealthy(10 * time.Second)
		r.concerns("unattended g")

		r.reopenReadOnly()
		r.staysHealthy(time.Minute)
		time.Sleep(72 * time.Hour)
		r.concerns() // The whole store has been closed.
		r.reopen()
		r.staysHealthy(10 * time.Second)
		assert.WithinDuration(t, time.Now().Add(-72*time.Hour), r.concerns("away g")[0].Since, time.Hour)
		r.reopen()
		r.reopenReadOnly()
		r.concerns("away g")

		r.reopen()
		require.NoError(t, r.worker(mq.ConsumerOptions{}).Close())
		r.reopenReadOnly()
		r.concerns()
	})
}

func TestAClientThatKeepsOffsetsCountsAsAConsumer(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		r.sendText("t", "first")
		commitEvery30s := func(offsets ...int64) {
			for _, offset := range offsets {
				require.NoError(t, r.Log().Commit("g", "t", 0, offset))
				r.sendText("t", "more")
				time.Sleep(30 * time.Second)
			}
		}
		for offset := range int64(10) {
			commitEvery30s(offset + 1)
			r.concerns()
		}
		assert.EqualValues(t, 9, r.stats().Groups[0].Committed)
		commitEvery30s(10, 10, 10, 10)
		r.concerns("stalled g")
		time.Sleep(2 * time.Minute)
		r.concerns("unattended g")
		r.reopen()
		r.staysHealthy(2 * time.Minute)
	})
}

func TestRefusalsAreNamedUntilTheyStop(t *testing.T) {
	for name, size := range map[string]int{"small bodies": 4000, "large bodies": 400 << 10} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
				c := r.worker(mq.ConsumerOptions{})
				require.NoError(t, r.Pause(t.Context(), "g"))
				r.sendUntilRefused(size, mq.Message{Topic: "t"})
				refusing := r.concerns("refusing g", "paused g")[0]
				assert.Contains(t, refusing.Error, "past MaxBytes")
				assert.Regexp(t, `Unconsumed messages fill it.*"g".*raise MaxBytes`, refusing.Advice)
				time.Sleep(time.Minute)
				r.concerns("paused g", "nearly-full g")

				r.sendUntilRefused(size, mq.Message{Topic: "t"})
				require.NoError(t, r.Resume(t.Context(), "g"))
				r.ackReady(c)
				r.concerns() // History gives way.
			})
		})
	}
}

func TestAdviceFollowsWhatFillsTheStore(t *testing.T) {
	for advice, shape := range map[string]mq.Message{"Topics that no group reads": {Topic: "t"}, "Scheduled messages": {Topic: "t", Delay: time.Hour}} {
		inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
			r.sendUntilRefused(4000, shape)
			assert.Contains(t, r.concerns("refusing")[0].Advice, advice)
		})
	}
}

func TestDropsAreNamedUntilTheyStop(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		r.sendMany(600, func(_ int, m *mq.Message) { m.Body = make([]byte, 4000) })
		dropping := r.concerns("dropping")[0]
		assert.Equal(t, r.stats().Topics[0].Dropped, dropping.Count)
		assert.Contains(t, dropping.Summary, "to make room")
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		r.concerns()
	})
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		for _, topic := range []string{"t", "log"} {
			require.NoError(t, r.CreateTopic(t.Context(), topic, mq.TopicOptions{MaxAge: time.Minute}))
			r.sendText(topic, "unread")
		}
		require.NoError(t, r.worker(mq.ConsumerOptions{}).Close())
		time.Sleep(90 * time.Second)
		assert.Contains(t, r.concerns("dropping")[0].Summary, `"t" are being dropped unconsumed, at its MaxAge`)
		time.Sleep(time.Minute)
		r.concerns()
	})
}

func TestAHalfThatStaysOpenIsAConcern(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(mq.Message{Topic: "other", Body: []byte("later"), Delay: time.Hour})
		time.Sleep(time.Minute)
		began := time.Now()
		r.leaveHalf(mq.Message{Topic: "t", Body: []byte("half")})
		r.staysHealthy(5 * time.Minute)
		r.leaveHalf(mq.Message{Topic: "other", Body: []byte("young")})
		halves := r.concerns("halves")[0]
		assert.Equal(t, "t", halves.Topic)
		assert.EqualValues(t, 2, halves.Count)
		assert.WithinDuration(t, began, halves.Since, 0)
	})
}
