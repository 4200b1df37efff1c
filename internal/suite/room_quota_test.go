package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var bulkNoise = noiseFor("bulk", 1<<20)

// numbered is a message that says which it is, and that is stored at its full size.
func numbered(topic string, n, size int) mq.Message {
	return mq.Message{Topic: topic, Flag: int32(n), Body: bulkNoise[n%1000:][:size]}
}

func (r *rig) plainProducer() *mq.Producer {
	return r.producer(mq.ProducerOptions{Compression: mq.NoCompression})
}

// sendNumbered sends the messages from one number up to another, some to a commit.
func (r *rig) sendNumbered(topic string, from, to, size int) {
	r.t.Helper()
	p := r.plainProducer()
	for from < to {
		var batch []mq.Message
		for ; from < to && len(batch)*(size+200) < 32<<10; from++ {
			batch = append(batch, numbered(topic, from, size))
		}
		_, err := p.SendBatch(context.Background(), batch)
		require.NoError(r.t, err)
	}
}

// sendUntilFull returns the number of the message that was refused.
func (r *rig) sendUntilFull(topic string, from, size int) int {
	r.t.Helper()
	for p, n := r.plainProducer(), from; ; n++ {
		if _, err := p.Send(context.Background(), numbered(topic, n, size)); err != nil {
			require.ErrorIs(r.t, err, mq.ErrFull)
			return n
		}
		require.Less(r.t, (n-from)*size, 256<<20, "nothing stops the sends")
	}
}

// sendBatchesUntilFull is a quicker and rougher sendUntilFull, from number 0.
func (r *rig) sendBatchesUntilFull(topic string, size int, delay time.Duration) (sent int) {
	r.t.Helper()
	for p, count := r.plainProducer(), 1+(32<<10)/(size+200); ; sent += count {
		err := r.Update(context.Background(), func(tx *mq.Tx) (err error) {
			for n := sent; n < sent+count && err == nil; n++ {
				m := numbered(topic, n, size)
				m.Delay = delay
				err = p.SendTx(tx, m)
			}
			return err
		})
		if err != nil {
			require.ErrorIs(r.t, err, mq.ErrFull)
			return sent
		}
	}
}

// answerAll answers each message that comes within a second, and returns their
// numbers. It needs a synctest bubble.
func (r *rig) answerAll(c *mq.Consumer, answer func(*mq.Delivery) error) []int {
	r.t.Helper()
	return r.answerInBatches(c, 256, answer)
}

func (r *rig) answerInBatches(c *mq.Consumer, size int, answer func(*mq.Delivery) error) (numbers []int) {
	r.t.Helper()
	for {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		ds, err := c.ReceiveBatch(ctx, size)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return numbers
		}
		require.NoError(r.t, err)
		for _, d := range ds {
			numbers = append(numbers, int(d.Flag))
			require.NoError(r.t, answer(d))
		}
	}
}

func (r *rig) ackAll(c *mq.Consumer) []int { return r.answerAll(c, (*mq.Delivery).Ack) }

// keptNumbers returns the numbers of what a topic has.
func (r *rig) keptNumbers(topic string) (numbers []int) {
	r.t.Helper()
	for _, record := range collect(r.t, r.Messages(context.Background(), topic, mq.Earliest)) {
		numbers = append(numbers, int(record.Flag))
	}
	return numbers
}

func (r *rig) countsOf(topic string) mq.TopicStats {
	r.t.Helper()
	for _, stats := range r.stats().Topics {
		if stats.Name == topic {
			return stats
		}
	}
	require.FailNow(r.t, "no such topic", topic)
	return mq.TopicStats{}
}

func (r *rig) sizeOnDisk() int64 {
	r.t.Helper()
	info, err := os.Stat(r.path)
	require.NoError(r.t, err)
	return info.Size()
}

func numbersBetween(from, to int) (numbers []int) {
	for n := from; n < to; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func inMiB(bytes int64) string {
	return strconv.FormatFloat(float64(bytes)/(1<<20), 'f', 2, 64) + " MiB"
}

// exerciseFullStore fills a store, and shows that all but sending goes on.
func exerciseFullStore(r *rig, size int) {
	t, ctx := r.t, context.Background()
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", Backoff: []time.Duration{time.Minute}})
	r.send(mq.Message{Topic: "alarms", Body: []byte("wake up"), Delay: time.Hour})
	half, err := r.producer(mq.ProducerOptions{Group: "makers"}).SendInTransaction(ctx, mq.Message{Topic: "deals", Body: []byte("deal")},
		func(context.Context, mq.Record) (bool, error) { return false, errors.New("not yet") })
	require.ErrorContains(t, err, "not yet")
	full := r.sendUntilFull("bulk", 0, size)
	require.Greater(t, full, 20)

	refused := numbered("bulk", 0, 4*size)
	_, err = r.plainProducer().SendBatch(ctx, []mq.Message{refused, refused})
	require.ErrorIs(t, err, mq.ErrFull)
	require.ErrorIs(t, r.Update(ctx, func(tx *mq.Tx) error { return tx.Put("key", refused.Body) }), mq.ErrFull)
	require.Equal(t, numbersBetween(0, full), r.keptNumbers("bulk"))

	require.NoError(t, r.receive(c).Nack(errors.New("later")))
	require.NoError(t, r.receive(c).Nack(mq.Permanent(errors.New("never"))))
	require.NoError(t, r.Log().Resolve(ctx, half.CommitLogOffset, true))
	require.NoError(t, r.Flush(ctx))
	time.Sleep(2 * time.Hour)
	require.Equal(t, []string{"wake up"}, r.bodies("alarms"))
	require.Equal(t, []string{"deal"}, r.bodies("deals"))
	require.Equal(t, []int{1}, r.keptNumbers("%DLQ%g"))

	require.ElementsMatch(t, append(numbersBetween(2, full), 0), r.ackAll(c))
	again := r.sendUntilFull("bulk", full, size)
	require.Greater(t, again-full, full*3/4, "the room of what was consumed comes back")
	require.Equal(t, numbersBetween(full, again), r.ackAll(c))
	require.Zero(t, r.countsOf("bulk").Dropped)
}

func TestQuotaRefusesOnlySends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exerciseFullStore(newRig(t, mq.Options{MaxBytes: 1 << 20, UnsafeNoSync: true}), 3000)
	})
}

func TestQuotaGivesUpHistoryFirstAndOldestFirst(t *testing.T) {
	t.Parallel()
	for _, dropOldest := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, mq.Options{MaxBytes: 1 << 20, DropOldest: dropOldest, UnsafeNoSync: true})
			r.sendNumbered("unread", 0, 50, 2000)
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
			const total = 2000
			for n := 0; n < total; n += 50 {
				r.sendNumbered("bulk", n, n+50, 2000)
				require.Len(t, r.ackAll(c), 50)
			}
			history := r.keptNumbers("bulk")
			require.Equal(t, numbersBetween(total-len(history), total), history)
			require.Greater(t, len(history), 200, "history goes only as room is needed")
			require.Equal(t, numbersBetween(0, 50), r.keptNumbers("unread"))
			require.Zero(t, r.countsOf("bulk").Dropped)
		})
	}
}

func TestQuotaLetsAnUpdateAckAndDelete(t *testing.T) {
	r := newRig(t, mq.Options{MaxBytes: 256 << 10, UnsafeNoSync: true})
	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("key", []byte("value")) }))
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
	r.sendUntilFull("bulk", r.sendUntilFull("bulk", 0, 5000), 1)
	d := r.receive(c)
	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), tx.Delete("key")) }))
	require.NoError(t, r.DeleteTopic(t.Context(), "bulk"))
	r.sendNumbered("other", 0, 20, 5000)
}

func TestMessageLargerThanTheQuotaDropsNothing(t *testing.T) {
	r := newRig(t, mq.Options{MaxBytes: 256 << 10, DropOldest: true, UnsafeNoSync: true})
	r.sendText("bulk", "kept")
	_, err := r.plainProducer().Send(t.Context(), numbered("bulk", 0, 300<<10))
	require.ErrorIs(t, err, mq.ErrTooLarge)
	require.ErrorContains(t, err, "262144")
	require.Equal(t, []string{"kept"}, r.bodies("bulk"))
}

func TestDropOldestCountsWhatEachGroupLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{MaxBytes: 1 << 20, DropOldest: true, UnsafeNoSync: true})
		r.consumer(mq.ConsumerOptions{Group: "away", Topic: "bulk"})
		busy := r.consumer(mq.ConsumerOptions{Group: "busy", Topic: "bulk", Backoff: []time.Duration{time.Hour}})
		r.send(mq.Message{Topic: "alarms", Body: []byte("wake up"), Delay: time.Hour})
		r.sendNumbered("bulk", 0, 10, 2000)
		require.NoError(t, r.receive(busy).Ack())
		require.NoError(t, r.receive(busy).Nack(errors.New("later")))
		held := r.receive(busy)
		const total = 2000
		r.sendNumbered("bulk", 10, total, 2000)
		require.NoError(t, held.Ack(), "the message has been dropped, but its lease is still good")
		require.ErrorIs(t, held.Ack(), mq.ErrStale)

		r.reopen()
		time.Sleep(2 * time.Hour)
		kept := r.keptNumbers("bulk")
		dropped := total - len(kept)
		require.Equal(t, numbersBetween(dropped, total), kept)
		require.Greater(t, len(kept), 300, "it drops only as room is needed")
		require.EqualValues(t, dropped, r.countsOf("bulk").Dropped)
		require.EqualValues(t, dropped, r.stats().Groups[0].Dropped)
		require.EqualValues(t, dropped-1, r.stats().Groups[1].Dropped)
		for _, group := range []string{"away", "busy"} {
			require.Equal(t, kept, r.ackAll(r.consumer(mq.ConsumerOptions{Group: group, Topic: "bulk"})))
		}
		require.Equal(t, []string{"wake up"}, r.bodies("alarms"), "a waiting delay is never dropped")
	})
}

// quotaOverhead is how far docs/operations.md lets the file pass MaxBytes.
func quotaOverhead(maxBytes int64) int64 { return asFileSize(maxBytes+maxBytes/16+1<<20) - maxBytes }

func TestQuotaBoundsTheFile(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	sizes := map[string]func(random *rand.Rand, maxBytes int) int{
		"tiny":  func(random *rand.Rand, _ int) int { return 1 + random.IntN(100) },
		"large": func(random *rand.Rand, maxBytes int) int { return 1 + random.IntN(min(maxBytes/8, 1000_000)) },
		"mixed": func(random *rand.Rand, maxBytes int) int {
			return 1 + random.IntN(min(maxBytes/8, 16<<random.IntN(15)))
		},
	}
	for _, maxBytes := range []int64{1 << 20, 256 << 10, 8 << 20, 64 << 20}[:scaled(1, 4)] {
		for name, size := range sizes {
			for _, dropOldest := range []bool{false, true} {
				t.Run(fmt.Sprintf("%dKiB/%s/DropOldest=%v", maxBytes>>10, name, dropOldest), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						// It syncs, because only then does the file grow ahead of its pages.
						r := newRig(t, mq.Options{MaxBytes: maxBytes, DropOldest: dropOldest})
						peak, payload := churnAtQuota(r, func(random *rand.Rand) int { return size(random, int(maxBytes)) })
						t.Logf("file %s over MaxBytes; bodies fill %d%%", inMiB(peak-maxBytes), 100*payload/maxBytes)
						require.LessOrEqual(t, peak, maxBytes+quotaOverhead(maxBytes))
					})
				})
			}
		}
	}
}

// churnAtQuota fills and drains a store, leaving one message in 20 for a later
// round. It returns the largest file, and the bodies that the last filling held.
func churnAtQuota(r *rig, size func(*rand.Rand) int) (peak, payload int64) {
	random, sent, acked := rand.New(rand.NewPCG(4, 4)), 0, 0
	for range scaled(3, 8) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", MaxAttempts: -1, Backoff: []time.Duration{time.Hour}})
		p := r.plainProducer()
		for volume := int64(0); volume < r.opts.MaxBytes*3/2; {
			var batch []mq.Message
			for room := random.Int64N(r.opts.MaxBytes / 16); room >= 0 && len(batch) < 2000; {
				m := numbered("bulk", sent+len(batch), size(random))
				batch, room, volume = append(batch, m), room-int64(len(m.Body)+150), volume+int64(len(m.Body)+150)
				if len(m.Body) > 100_000 {
					break
				}
			}
			if _, err := p.SendBatch(context.Background(), batch); err == nil || r.opts.DropOldest {
				require.NoError(r.t, err)
				sent += len(batch)
			} else {
				require.ErrorIs(r.t, err, mq.ErrFull)
			}
		}
		time.Sleep(time.Hour)
		payload = 0
		r.answerAll(c, func(d *mq.Delivery) error {
			payload += int64(len(d.Body))
			if random.IntN(20) == 0 {
				return d.Nack(errors.New("later"))
			}
			acked++
			return d.Ack()
		})
		peak = max(peak, r.sizeOnDisk())
		r.reopen()
	}
	g := r.stats().Groups[0]
	require.EqualValues(r.t, sent, int64(acked)+g.Retrying+g.Dropped, "%+v", g)
	require.Equal(r.t, r.opts.DropOldest, g.Dropped > 0)
	return max(peak, r.sizeOnDisk()), payload
}

// Answers are never refused. Only a dead letter whose original must stay comes on top of the quota.
func TestAnswersAtTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const size = 4000
	maxBytes := int64(scaled(4, 32)) << 20
	for name, test := range map[string]struct {
		cause      error
		groups     int
		perMessage int64
	}{
		"all retry":               {errors.New("later"), 1, 0},
		"all die":                 {mq.Permanent(errors.New("never")), 1, 0},
		"all die and are awaited": {mq.Permanent(errors.New("never")), 2, size + 200},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, mq.Options{MaxBytes: maxBytes})
				var c *mq.Consumer
				for group := range test.groups {
					c = r.consumer(mq.ConsumerOptions{Group: fmt.Sprint("g", group), Topic: "bulk", Backoff: []time.Duration{time.Hour}})
				}
				full := r.sendBatchesUntilFull("bulk", size, 0)
				require.Len(t, r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(test.cause) }), full)
				g := r.stats().Groups[test.groups-1]
				require.EqualValues(t, full, g.Retrying+g.Dead)
				t.Logf("file %s over %s, with %d messages", inMiB(r.sizeOnDisk()-maxBytes), inMiB(maxBytes), full)
				require.LessOrEqual(t, r.sizeOnDisk(), maxBytes+quotaOverhead(maxBytes)+int64(full)*test.perMessage)
			})
		})
	}
}

func TestTimersFireAtTheQuota(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		maxBytes := int64(scaled(4, 32)) << 20
		r := newRig(t, mq.Options{MaxBytes: maxBytes})
		full := r.sendBatchesUntilFull("bulk", 4000, time.Hour)
		time.Sleep(2 * time.Hour)
		require.Equal(t, numbersBetween(0, full), r.keptNumbers("bulk"))
		t.Logf("file %s over %s, with %d messages", inMiB(r.sizeOnDisk()-maxBytes), inMiB(maxBytes), full)
		require.LessOrEqual(t, r.sizeOnDisk(), maxBytes+quotaOverhead(maxBytes))
	})
}

func TestLoweredQuotaLosesNothingAndCompactMeetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNumbered("bulk", 0, 40, 100_000)
		r.opts.MaxBytes = 1 << 20
		r.reopen()
		require.Zero(t, r.sendUntilFull("bulk", 0, 1))
		require.Equal(t, numbersBetween(0, 40), r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})))
		r.sendText("bulk", "a")
		require.NoError(t, r.Compact(t.Context()))
		require.LessOrEqual(t, r.sizeOnDisk(), r.opts.MaxBytes+quotaOverhead(r.opts.MaxBytes))
	})
}

func TestDropOldestDropsNothingForASendThatDelaysLeaveNoRoomFor(t *testing.T) {
	for _, size := range []int{10, 3000} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 1 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
				r.worker(mq.ConsumerOptions{})
				r.send(mq.Message{Topic: "later", Body: bulkNoise[:400_000], Delay: time.Hour})
				r.sendNumbered("t", 0, 100, size)
				_, err := r.p.Send(t.Context(), mq.Message{Topic: "t", Body: bulkNoise[:700_000]})
				require.ErrorIs(t, err, mq.ErrFull)
				require.Len(t, r.keptNumbers("t"), 100)
			})
		})
	}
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
