package suite_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// reopenAsKilled goes on from the file as a kill would leave it.
func (r *rig) reopenAsKilled() {
	r.t.Helper()
	image := r.fileImage()
	require.NoError(r.t, r.Close())
	require.NoError(r.t, os.WriteFile(r.path, image, 0o600))
	r.open()
}

func TestSuspectsOfAKillDoNotEachWaitOutBatchWait(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const count = 200
		opts := mq.ConsumerOptions{BatchWait: 5 * time.Second}
		r.sendMany(count, nil)
		for range 3 {
			require.NoError(t, errorOnly(r.worker(opts).ReceiveBatch(t.Context(), 50)))
			r.reopenAsKilled()
		}
		c, start, alone := r.worker(opts), time.Now(), 0
		for acked := 0; acked < count; {
			batch, err := c.ReceiveBatch(t.Context(), 50)
			require.NoError(t, err)
			for _, d := range batch {
				require.NoError(t, d.Ack())
			}
			if len(batch) == 1 {
				alone++
			}
			acked += len(batch)
		}
		require.Greater(t, alone, 10, "the kills made no suspects")
		require.LessOrEqual(t, time.Since(start), opts.BatchWait)
	})
}

func TestABatchAtAnInFlightBoundReturnsAtOnce(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{MaxInFlight: 2}, {MaxInFlightBytes: 2}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendText("t", "a", "b", "c")
			opts.BatchWait = time.Minute
			start := time.Now()
			batch, err := r.worker(opts).ReceiveBatch(t.Context(), 10)
			require.NoError(t, err)
			require.Len(t, batch, 2)
			require.Zero(t, time.Since(start))
		})
	}
}

func TestDeletingTheRetryTopicTouchesOnlyItsOwnMessages(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.Log().SendBack(t.Context(), "g", sendAndAck(r).CommitLogOffset, 0))
		r.expect(c, "a", 2)
		r.sendText("t", "held", "committed", "acked", "failed", "committing")
		held := r.expect(c, "held", 1)
		require.NoError(t, r.Update(t.Context(), r.expect(c, "committed", 1).AckTx))
		require.NoError(t, r.expect(c, "acked", 1).Ack())
		require.NoError(t, r.expect(c, "failed", 1).Nack(nil))
		committing := r.expect(c, "committing", 1)
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, committing.AckTx(tx))
			return r.DeleteTopic(t.Context(), "%RETRY%g")
		}))
		require.Nil(t, r.poll(c))
		require.NoError(t, held.Ack())
		r.reopen()
		time.Sleep(time.Hour)
		c = r.worker(mq.ConsumerOptions{})
		require.NoError(t, r.expect(c, "failed", 2).Ack())
		require.Nil(t, r.poll(c))
	})
}

func TestADeadLetterKeptPastRetentionCanBeRemoved(t *testing.T) {
	for _, redrive := range []bool{false, true} {
		inBubble(t, mq.Options{Retention: time.Minute}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{})
			r.sendText("t", "kept", "expired")
			for range 2 {
				require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
			}
			audit := r.worker(mq.ConsumerOptions{Group: "audit", Topic: "%DLQ%g", Backoff: []time.Duration{2 * time.Hour}})
			require.NoError(t, r.receive(audit).Nack(nil))
			require.NoError(t, r.receive(audit).Ack())
			time.Sleep(time.Hour)
			require.Len(t, collect(t, r.DeadLetters(t.Context(), "g")), 1)

			remove, redriven := r.Discard, []string(nil)
			if redrive {
				remove, redriven = r.Redrive, []string{"kept"}
			}
			removed, err := remove(t.Context(), "g", nil)
			require.NoError(t, err)
			require.Equal(t, 1, removed)
			require.Empty(t, collect(t, r.DeadLetters(t.Context(), "g")))
			require.Equal(t, redriven, r.ackReady(c))
			time.Sleep(2 * time.Hour)
			r.ackReady(audit)
			require.Zero(t, r.stats().Damaged)
			require.Zero(t, r.countsOf("%DLQ%g").Messages)
		})
	}
}

func TestAnUpdateThatOutlivesItsHandlerDecidesTheAttempt(t *testing.T) {
	for _, handlerErr := range []error{nil, assert.AnError} {
		for _, updateErr := range []error{nil, assert.AnError} {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "a")
				var attempts []int
				startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(ctx context.Context, d *mq.Delivery) error {
					attempts = append(attempts, d.Attempt)
					if d.Attempt > 1 {
						return nil
					}
					claimed := make(chan struct{})
					go func() {
						_ = r.Update(ctx, func(tx *mq.Tx) error {
							assert.NoError(t, d.AckTx(tx))
							close(claimed)
							time.Sleep(time.Second)
							return updateErr
						})
					}()
					<-claimed
					return handlerErr
				})
				time.Sleep(12 * time.Second)
				synctest.Wait()
				if updateErr == nil {
					require.Equal(t, []int{1}, attempts)
				} else {
					require.Equal(t, []int{1, 2}, attempts)
				}
				require.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1}, r.work()[0])
			})
		}
	}
}

func TestAnyAnswerSucceedsForAMessageThatWasDroppedInFlight(t *testing.T) {
	drops := map[string]func(*rig){
		"DropOldest": func(r *rig) { r.sendNumbered("other", 0, 100, 3000) },
		"MaxAge": func(r *rig) {
			time.Sleep(2 * time.Second)
			require.NoError(r.t, r.CreateTopic(r.t.Context(), "t", mq.TopicOptions{MaxAge: time.Second}))
			time.Sleep(time.Second)
		},
	}
	answers := map[string]func(*rig, *mq.Delivery) error{
		"Ack":       func(_ *rig, d *mq.Delivery) error { return d.Ack() },
		"AckTx":     func(r *rig, d *mq.Delivery) error { return r.Update(r.t.Context(), d.AckTx) },
		"Nack":      func(_ *rig, d *mq.Delivery) error { return d.Nack(nil) },
		"Permanent": func(_ *rig, d *mq.Delivery) error { return d.Nack(mq.Permanent(nil)) },
		"Release":   func(_ *rig, d *mq.Delivery) error { return d.Release() },
	}
	for dropName, drop := range drops {
		for answerName, answer := range answers {
			t.Run(dropName+" and "+answerName, func(t *testing.T) {
				inBubble(t, mq.Options{MaxBytes: 256 << 10, DropOldest: true}, func(t *testing.T, r *rig) {
					c := r.worker(mq.ConsumerOptions{Ordered: true, MaxInFlight: 1})
					r.sendKeyed("a1")
					d := r.expect(c, "a1", 1)
					drop(r)
					require.Empty(t, r.bodies("t"))
					require.NoError(t, answer(r, d))
					require.ErrorIs(t, d.Ack(), mq.ErrStale)
					r.sendKeyed("a2")
					require.Equal(t, []string{"a2"}, r.ackReady(c))
					time.Sleep(time.Hour)
					require.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Dropped: 1}, r.work()[0])
				})
			})
		}
	}
}

func TestANewFilterAppliesToWhatOnlyWaitedBehindAKey(t *testing.T) {
	for _, reopen := range []bool{false, true} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			for n, tag := range []string{"old", "old", "new", "old", "new"} {
				r.send(mq.Message{Topic: "t", Body: fmt.Append(nil, tag, n), Tag: tag, OrderKey: "k"})
			}
			c := r.worker(mq.ConsumerOptions{Ordered: true})
			first := r.expect(c, "old0", 1)
			require.Nil(t, r.poll(c))
			require.NoError(t, first.Nack(mq.RetryAfter(time.Second, nil)))
			require.NoError(t, c.Close())
			if reopen {
				r.reopen()
			}
			time.Sleep(time.Second)
			require.Equal(t, []string{"old0", "new2", "new4"}, r.ackReady(r.worker(mq.ConsumerOptions{Ordered: true, Tags: []string{"new"}})))
		})
	}
}

func TestAPositionInTheFutureSkipsWhatIsStoredUntilThen(t *testing.T) {
	// Each returns the way to get the consumer once the time has come.
	for name, begin := range map[string]func(r *rig, at mq.Position) func() *mq.Consumer{
		"Start": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{Start: at})
			require.Nil(r.t, r.poll(c))
			return func() *mq.Consumer { return c }
		},
		"Broadcast": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true, Start: at})
			return func() *mq.Consumer { return c }
		},
		"Seek": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{})
			require.NoError(r.t, r.receive(c).Nack(nil))
			require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", at))
			return func() *mq.Consumer { return c }
		},
		"Start and a reopen": func(r *rig, at mq.Position) func() *mq.Consumer {
			c := r.worker(mq.ConsumerOptions{Start: at})
			r.sendText("t", "skipped")
			require.Nil(r.t, r.poll(c))
			r.reopen()
			return func() *mq.Consumer { return r.worker(mq.ConsumerOptions{}) }
		},
		"Seek and a kill": func(r *rig, at mq.Position) func() *mq.Consumer {
			r.worker(mq.ConsumerOptions{})
			require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", at))
			r.reopenAsKilled()
			return func() *mq.Consumer { return r.worker(mq.ConsumerOptions{}) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "past")
				consumer := begin(r, mq.At(time.Now().Add(time.Hour)))
				r.send(mq.Message{Topic: "t", Body: []byte("delayed"), Delay: time.Hour + time.Second})
				time.Sleep(time.Hour - time.Millisecond)
				r.sendText("t", "early")
				time.Sleep(time.Millisecond)
				r.sendText("t", "on time")
				time.Sleep(time.Second)
				require.Equal(t, []string{"on time", "delayed"}, r.ackReady(consumer()))
			})
		})
	}
}

func TestSeekingBackForgetsAFutureStart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Start: mq.At(time.Now().Add(time.Hour))})
		r.sendText("t", "a")
		require.Nil(t, r.poll(c))
		require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Earliest))
		require.Equal(t, []string{"a"}, r.ackReady(c))
	})
}
