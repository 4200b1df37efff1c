package suite_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// These tests are of what scheduling, unique keys and expiry do where they meet other features.

func TestAScheduleThatCountsFromItsLastTickKeepsItsPhase(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		// This is robfig/cron's "@every 7h".
		start, job := time.Now(), mq.Periodic{Schedule: scheduleFunc(func(t time.Time) time.Time { return t.Add(7 * time.Hour).Truncate(time.Second) })}
		require.NoError(t, tickSender(r, start, job)())
		time.Sleep(78 * time.Hour)
		require.NoError(t, tickSender(r, start, job)())
		assert.Equal(t, []string{"77h0m0s"}, r.bodies("t"))
	})
}

func TestAnExpiredMessageHoldsNoKeyWhenTheClockIsSetBack(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		r.send(lasting("first"))
		m := expiring("old", time.Minute)
		m.UniqueKey = "key"
		r.send(m)
		time.Sleep(2 * time.Minute)
		r.requireExpired(1, 1)
		testhook.Of(r.Broker).StepClock(-time.Hour)
		assert.False(t, r.send(reminder("key", 0)).Duplicate)
	})
}

// duringSeek has a group with 3,000 retries seek, and calls step, on the writer, before
// each commit that hands them over or deletes them. The last has shape applied to it.
func duringSeek(r *rig, to mq.Position, shape func(*mq.Message), step func(commit int32)) {
	const n = 3000
	c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{24 * time.Hour}})
	r.sendMany(n, func(i int, m *mq.Message) {
		if i == n-1 {
			shape(m)
		}
	})
	for range n {
		require.NoError(r.t, r.receive(c).Nack(nil))
	}
	r.send(reminder("done", 0))
	require.NoError(r.t, r.receive(c).Ack())
	require.NoError(r.t, c.Close())
	time.Sleep(5 * time.Second)
	var commits atomic.Int32
	require.NoError(r.t, wrapCommits(r.Broker, func(commit func() error) error {
		step(commits.Load())
		commits.Add(1)
		return commit()
	}))
	require.NoError(r.t, r.Seek(r.t.Context(), "g", "t", to))
	synctest.Wait()
}

func TestASeekUnderWayHoldsOnlyTheKeysThatItHandsOver(t *testing.T) {
	for to, retention := range map[mq.Position]time.Duration{mq.Earliest: -1, mq.Latest: 0} {
		inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
			duplicates := make(chan bool, 2)
			duringSeek(r, to, func(m *mq.Message) { m.UniqueKey = "retrying" }, func(commit int32) {
				if commit != 1 {
					return
				}
				for _, key := range []string{"done", "retrying"} {
					assert.NoError(t, r.p.SendAsync(t.Context(), reminder(key, 0), func(sent mq.SendResult, _ error) { duplicates <- sent.Duplicate }))
				}
			})
			assert.Equal(t, [2]bool{false, to == mq.Earliest}, [2]bool{<-duplicates, <-duplicates})
		})
	}
}

func TestAMessageExpiresWhileASeekHandsItOver(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		duringSeek(r, mq.Earliest, func(m *mq.Message) { m.ExpireAt = time.Now().Add(time.Hour) }, func(commit int32) {
			if commit == 1 {
				testhook.Of(r.Broker).StepClock(2 * time.Hour)
			}
		})
		time.Sleep(time.Minute)
		r.requireExpired(1, 2999)
	})
}

func TestReplacingAUniqueMessageKeepsToTheQuota(t *testing.T) {
	for name, end := range map[string]func(r *rig, c *mq.Consumer, key string) func(*mq.Tx) error{
		"Cancel": func(r *rig, _ *mq.Consumer, key string) func(*mq.Tx) error {
			return func(tx *mq.Tx) error { return tx.Cancel("t", key) }
		},
		"AckTx": func(r *rig, c *mq.Consumer, _ string) func(*mq.Tx) error { return r.receive(c).AckTx },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
				c, keys := r.worker(mq.ConsumerOptions{}), numerals(20)
				for _, key := range keys {
					r.send(reminder(key, map[string]time.Duration{"Cancel": time.Hour}[name]))
				}
				var err error
				for i := 0; err == nil && i < len(keys); i++ {
					larger, endFirst := reminder(keys[i], time.Hour), end(r, c, keys[i])
					larger.Body = noiseFor(keys[i], 200<<10)
					err = r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(endFirst(tx), r.p.SendTx(tx, larger)) })
				}
				assert.ErrorIs(t, err, mq.ErrFull)
				assert.LessOrEqual(t, r.stats().UsedBytes, int64(1<<20+72<<10), "what ends a message may use the margin")
			})
		})
	}
}

func TestAnUpdateWhoseReminderHasFiredDropsNothing(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		r.sendMany(200, func(i int, m *mq.Message) { m.Body = noiseFor(strconv.Itoa(i), 3000) })
		r.send(reminder("key", time.Minute))
		before := r.stats().Topics[0].Dropped
		err := r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, tx.Cancel("t", "key"))
			time.Sleep(2 * time.Minute)
			return r.p.SendTx(tx, mq.Message{Topic: "t", Body: noiseBody(500 << 10)})
		})
		require.ErrorIs(t, err, mq.ErrNotFound)
		assert.Equal(t, before, r.stats().Topics[0].Dropped)
	})
}

func TestAReminderCanBeReplacedInAFullStore(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		message := func(i int) mq.Message {
			return mq.Message{Topic: "t", Body: noiseFor(strconv.Itoa(i), 3000), UniqueKey: strconv.Itoa(i), Delay: time.Hour}
		}
		for i := range r.fillUp(message) {
			require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error {
				return errors.Join(tx.Cancel("t", strconv.Itoa(i)), r.p.SendTx(tx, message(i)))
			}))
		}
		assert.Less(t, r.stats().UsedBytes, int64(1<<20+256<<10))
	})
}

func TestATopicCountsWhatAConsumerPassesBeforeItIsRemoved(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const n = 8000
		r.noJournal = true // Every commit then prunes.
		r.reopen()
		c := r.worker(mq.ConsumerOptions{})
		r.sendMany(n, func(_ int, m *mq.Message) { m.ExpireAt = time.Now().Add(time.Hour) })
		r.send(lasting("last"))
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Millisecond)
			return commit()
		}))
		time.Sleep(time.Hour)
		require.NoError(t, r.receive(c).Ack())
		for range 5 {
			r.send(mq.Message{Topic: "u", Body: noiseBody(200 << 10)})
		}
		time.Sleep(time.Minute)
		r.requireExpired(n, 0)
	})
}

func TestTheKeysOfExpiredMessagesGoBehindAMessageThatStays(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.send(lasting("stays"))
		for round := range 30 { // Their keys alone would fill the store.
			r.sendMany(300, func(i int, m *mq.Message) {
				m.UniqueKey, m.ExpireAt = fmt.Sprint(round, "/", i), time.Now().Add(time.Minute)
			})
			require.Zero(t, r.stats().OnewayLost, "round %d", round)
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestExpiryFreesAnOrderKeyOfABroadcast(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := ordered
		opts.Topic, opts.Broadcast = "t", true
		c := r.consumer(opts)
		r.send(expiring("old", time.Minute))
		r.send(lasting("next"))
		require.NoError(t, r.expect(c, "old", 1).Nack(nil))
		time.Sleep(time.Minute)
		r.expect(c, "next", 1)
	})
}

func TestExpiryOfWhatAClientHasConsumedLeavesItsBacklog(t *testing.T) {
	inBubble(t, mq.Options{Queues: 2}, func(t *testing.T, r *rig) {
		r.sendMany(20, func(i int, m *mq.Message) {
			queue := int32(i % 2)
			m.Queue = &queue
			if queue == 1 {
				m.ExpireAt = time.Now().Add(time.Minute)
			}
		})
		require.NoError(t, errors.Join(r.Log().Commit("g", "t", 0, 0), r.Log().Commit("g", "t", 1, 7)))
		time.Sleep(2 * time.Minute)
		r.requireExpired(3, 10)
	})
}

func TestExpiredRetriesAreNotReady(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		r.send(lasting("stays"))
		r.send(expiring("old", time.Minute))
		for range 2 {
			require.NoError(t, r.receive(c).Nack(nil))
		}
		require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
		time.Sleep(2 * time.Minute)
		g := r.stats().Groups[0]
		assert.Equal(t, [2]int64{1, 1}, [2]int64{g.Ready, g.Expired})
	})
}

func TestOldestAgeIsNotThatOfAnExpiredMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.send(lasting("first"))
		r.send(expiring("old", time.Minute))
		time.Sleep(time.Hour)
		r.send(lasting("last"))
		require.NoError(t, r.expect(c, "first", 1).Ack())
		time.Sleep(time.Minute)
		assert.Equal(t, time.Minute, r.stats().Groups[0].OldestAge)
	})
}

func TestALetterThatItsOwnGroupReadsCannotBeAbandoned(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(lasting("bad"))
		require.NoError(t, r.receive(r.worker(mq.ConsumerOptions{MaxAttempts: 1})).Nack(nil))
		d := r.receive(r.worker(mq.ConsumerOptions{Topic: "%DLQ%g"}))
		require.NoError(t, d.Nack(nil))
		assert.ErrorIs(t, r.Abandon(t.Context(), "g", d.ID), mq.ErrInvalid)
		assert.Len(t, collect(t, r.DeadLetters(t.Context(), "g")), 1)
	})
}

func TestLargeMessagesExpireAFewToACommit(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.worker(mq.ConsumerOptions{})
		body, at := noiseBody(1<<20), time.Now().Add(time.Hour)
		r.p = r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
		r.sendMany(16, func(_ int, m *mq.Message) { m.Body, m.ExpireAt = body, at })
		var commits atomic.Int32
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			commits.Add(1)
			return commit()
		}))
		time.Sleep(time.Hour)
		r.requireExpired(16, 0)
		assert.GreaterOrEqual(t, commits.Load(), int32(4), "each is read and checked on the writer")
	})
}
