package suite_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

func reminder(key string, delay time.Duration) mq.Message {
	return mq.Message{Topic: "t", Body: []byte(key), UniqueKey: key, Delay: delay}
}

func (r *rig) scheduled(topic string) (bodies []string) {
	r.t.Helper()
	for _, s := range collect(r.t, r.Scheduled(context.Background(), topic)) {
		bodies = append(bodies, string(s.Body))
	}
	return bodies
}

func TestScheduledListsOneTopicByDueTime(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 700
		start, want := time.Now(), make([]string, n)
		r.sendMany(2*n, func(i int, m *mq.Message) {
			place := i / 2 * 337 % n
			if delay := time.Hour + time.Duration(place)*time.Second; i%4 < 2 {
				m.Delay = delay
			} else {
				m.DeliverAt = start.Add(delay)
			}
			if i%2 == 0 {
				want[place] = string(m.Body)
			} else {
				m.Topic = "other"
			}
		})
		r.reopen()
		require.Equal(t, want, r.scheduled("t"))

		all := collect(t, r.Scheduled(t.Context(), "t"))
		assert.Equal(t, "t", all[5].Topic)
		assert.Empty(t, all[5].System)
		assert.True(t, all[5].Due.Equal(start.Add(time.Hour+5*time.Second)))
		assert.Equal(t, all[301:], collect(t, r.ScheduledAfter(t.Context(), "t", all[300].Due, all[300].CommitLogOffset)))
		assert.ErrorIs(t, firstErrorOf(r.Scheduled(t.Context(), "none")), mq.ErrNotFound)
	})
}

func TestScheduledGoesOnThroughOneInstant(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		at := time.Now().Add(time.Hour)
		r.sendMany(600, func(i int, m *mq.Message) {
			if i%3 == 0 {
				m.Delay = time.Hour
			} else {
				m.DeliverAt = at
			}
		})
		require.Equal(t, numerals(600), r.scheduled("t"))
	})
}

func TestScheduledFollowsAClockSetBack(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		start := time.Now()
		r.send(mq.Message{Topic: "t", Body: []byte("at"), DeliverAt: start.Add(time.Minute)})
		r.send(mq.Message{Topic: "t", Body: []byte("after"), Delay: time.Hour})
		testhook.Of(r.Broker).StepClock(-24 * time.Hour)
		listed := collect(t, r.Scheduled(t.Context(), "t"))
		require.Equal(t, []string{"after", "at"}, r.scheduled("t"))
		assert.True(t, listed[0].Due.Equal(start.Add(-23*time.Hour)))
	})
}

// eachName runs a test with each way to name a scheduled message.
func eachName(t *testing.T, test func(t *testing.T, r *rig, id, name string)) {
	native := func(r *rig) mq.SendResult { return r.send(reminder("key", time.Hour)) }
	entry := func(r *rig, id string) mq.SendResult {
		e := logEntry(0, "key")
		e.DeliverAt = time.Now().Add(time.Hour)
		e.SetProperty("UNIQ_KEY", id)
		results, err := r.Log().Append(r.t.Context(), e)
		require.NoError(r.t, err)
		return results[0]
	}
	for kind, send := range map[string]func(*rig) (id, name string){
		"ID":         func(r *rig) (string, string) { id := native(r).ID; return id, id },
		"UniqueKey":  func(r *rig) (string, string) { return native(r).ID, "key" },
		"foreign ID": func(r *rig) (string, string) { return entry(r, "from-a-client").ID, "from-a-client" },
		"no ID":      func(r *rig) (string, string) { id := entry(r, "").ID; return id, id },
	} {
		t.Run(kind, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("other", "first in the log")
				id, name := send(r)
				test(t, r, id, name)
			})
		})
	}
}

func TestCancel(t *testing.T) {
	eachName(t, func(t *testing.T, r *rig, _, name string) {
		c := r.worker(mq.ConsumerOptions{})
		require.ErrorIs(t, r.Cancel(t.Context(), "other", name), mq.ErrNotFound)
		require.NoError(t, r.Cancel(t.Context(), "t", name))
		require.ErrorIs(t, r.Cancel(t.Context(), "t", name), mq.ErrNotFound)
		assert.Empty(t, r.scheduled("t"))
		assert.Zero(t, r.stats().Topics[1].Delayed)
		time.Sleep(2 * time.Hour)
		assert.Nil(t, r.poll(c))
		assert.False(t, r.send(reminder("key", 0)).Duplicate)
	})
}

func TestRescheduleKeepsTheID(t *testing.T) {
	eachName(t, func(t *testing.T, r *rig, id, name string) {
		start := time.Now()
		for _, later := range []time.Duration{time.Minute, 5 * time.Hour, 3 * time.Hour} {
			require.NoError(t, r.Reschedule(t.Context(), "t", name, start.Add(later)))
			r.reopen()
		}
		listed := collect(t, r.Scheduled(t.Context(), "t"))
		require.Len(t, listed, 1)
		assert.Equal(t, id, listed[0].ID)
		waiting, err := r.Log().ReadAt(listed[0].CommitLogOffset)
		require.NoError(t, err)
		assert.Equal(t, strconv.FormatInt(start.Add(3*time.Hour).UnixMilli(), 10), waiting.Property("TIMER_DELIVER_MS"))

		c := r.worker(mq.ConsumerOptions{})
		time.Sleep(3*time.Hour - time.Millisecond)
		require.Nil(t, r.poll(c))
		time.Sleep(time.Millisecond)
		assert.Equal(t, id, r.expect(c, "key", 1).ID)
		assert.ErrorIs(t, r.Reschedule(t.Context(), "t", name, time.Now().Add(time.Hour)), mq.ErrNotFound)
		assert.ErrorIs(t, r.Cancel(t.Context(), "t", name), mq.ErrNotFound)
		assert.Len(t, collect(t, r.Lookup(t.Context(), "t", id)), 1)
	})
}

func TestRescheduleToThePastFiresNow(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		m := reminder("key", time.Hour)
		m.ExpireAt = time.Now().Add(2 * time.Hour)
		r.send(m)
		require.ErrorIs(t, r.Reschedule(t.Context(), "t", "key", time.Time{}), mq.ErrInvalid)
		require.ErrorContains(t, r.Reschedule(t.Context(), "t", "key", m.ExpireAt), "ExpireAt")
		require.NoError(t, r.Reschedule(t.Context(), "t", "key", time.Now().Add(-time.Hour)))
		assert.True(t, r.send(m).Duplicate)
		r.expect(c, "key", 1)
	})
}

func TestCancelLeavesHalvesAndForgedIDsAlone(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		half, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(t.Context(), textMessage("half"), answering(false, errors.New("unknown")))
		require.Error(t, err)
		id := r.send(reminder("key", time.Hour)).ID
		for _, name := range []string{half.ID, "FFFFFFFFFFFFFFFF" + id[16:], "", "Key"} {
			assert.ErrorIs(t, r.Cancel(t.Context(), "t", name), mq.ErrNotFound, name)
		}
		assert.Equal(t, []string{"key"}, r.scheduled("t"))
	})
}

func TestCancelRacesWithFiring(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 2000 // They take several commits to fire.
		r.sendMany(n, func(i int, m *mq.Message) { m.UniqueKey, m.Delay = string(m.Body), time.Second })
		time.Sleep(time.Second)
		won := make([]int, n)
		var cancelling sync.WaitGroup
		for i := n - 1; i >= 0; i-- {
			cancelling.Go(func() {
				cancel := func() error { return r.Cancel(t.Context(), "t", strconv.Itoa(i)) }
				if i%50 == 0 {
					cancel = func() error {
						return r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Cancel("t", strconv.Itoa(i)) })
					}
				}
				if err := cancel(); err == nil {
					won[i]++
				} else {
					assert.ErrorIs(t, err, mq.ErrNotFound)
				}
			})
		}
		cancelling.Wait()
		synctest.Wait()
		for _, body := range r.bodies("t") {
			i, _ := strconv.Atoi(body)
			won[i]++
		}
		for i, sides := range won {
			require.Equal(t, 1, sides, "message %d", i)
		}
	})
}

func TestCancelInAnUpdate(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(reminder("a", time.Hour))
		r.send(reminder("b", time.Hour))
		change := func(tx *mq.Tx) error {
			require.ErrorIs(t, tx.Cancel("t", "none"), mq.ErrNotFound)
			require.NoError(t, tx.Reschedule("t", "a", time.Now().Add(time.Minute)))
			require.NoError(t, tx.Cancel("t", "a"))
			require.ErrorIs(t, tx.Cancel("t", "a"), mq.ErrNotFound)
			require.NoError(t, tx.Reschedule("t", "b", time.Now().Add(3*time.Hour)))
			return r.p.SendTx(tx, mq.Message{Topic: "t", Body: []byte("new a"), UniqueKey: "a", Delay: 2 * time.Hour})
		}
		refused := errors.New("refused")
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(change(tx), refused) }), refused)
		require.Equal(t, []string{"a", "b"}, r.scheduled("t"))
		require.NoError(t, r.Update(t.Context(), change))
		require.Equal(t, []string{"new a", "b"}, r.scheduled("t"))
		require.NoError(t, r.View(t.Context(), func(tx *mq.Tx) error {
			assert.ErrorIs(t, tx.Cancel("t", "b"), mq.ErrInvalid)
			return nil
		}))

		err := r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, errors.Join(tx.Cancel("t", "b"), tx.Cancel("t", "a"), r.p.SendTx(tx, textMessage("cancelled"))))
			time.Sleep(2*time.Hour + time.Second)
			return nil
		})
		require.ErrorIs(t, err, mq.ErrNotFound, "one has fired meanwhile")
		assert.Equal(t, []string{"b"}, r.scheduled("t"))
		assert.Equal(t, []string{"new a"}, r.bodies("t"))
	})
}

func TestCancelFindsWhatTheSameCommitSends(t *testing.T) {
	r := newRig(t)
	for i := range 200 {
		key := strconv.Itoa(i)
		require.NoError(t, r.p.SendOneway(t.Context(), reminder(key, time.Hour)))
		require.NoError(t, r.Cancel(t.Context(), "t", key))
	}
	assert.Empty(t, r.scheduled("t"))
}

// fillUp sends until the store is full, and returns how many it took.
func (r *rig) fillUp(message func(int) mq.Message) (n int) {
	r.t.Helper()
	for ; ; n++ {
		if _, err := r.p.Send(context.Background(), message(n)); err != nil {
			require.ErrorIs(r.t, err, mq.ErrFull)
			require.Greater(r.t, n, 20)
			return n
		}
	}
}

func TestCancellingFreesRoom(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		message := func(i int) mq.Message {
			return mq.Message{Topic: "t", Body: noiseFor(strconv.Itoa(i), 3000), UniqueKey: strconv.Itoa(i), Delay: time.Hour}
		}
		first := r.fillUp(message)
		for i := range first {
			require.NoError(t, r.Reschedule(t.Context(), "t", strconv.Itoa(i), time.Now().Add(2*time.Hour)))
			require.LessOrEqual(t, r.stats().FileBytes, 1<<20+quotaOverhead(1<<20))
		}
		for i := range first {
			require.NoError(t, r.Cancel(t.Context(), "t", strconv.Itoa(i)))
		}
		assert.Greater(t, r.fillUp(message), first*8/10)
	})
}

func TestAUniqueKeyIsHeldWhileItsMessageWaits(t *testing.T) {
	for name, finish := range map[string]func(*rig, *mq.Delivery) error{
		"Ack":         func(_ *rig, d *mq.Delivery) error { return d.Ack() },
		"AckTx":       func(r *rig, d *mq.Delivery) error { return r.Update(r.t.Context(), d.AckTx) },
		"dead letter": func(_ *rig, d *mq.Delivery) error { return d.Nack(mq.Permanent(nil)) },
		"Abandon":     func(r *rig, d *mq.Delivery) error { return r.Abandon(r.t.Context(), "g", d.ID) },
		"Seek":        func(r *rig, _ *mq.Delivery) error { return r.Seek(r.t.Context(), "g", "t", mq.Latest) },
		"DeleteGroup": func(r *rig, _ *mq.Delivery) error {
			r.worker(mq.ConsumerOptions{Group: "other", Start: mq.Latest})
			return r.DeleteGroup(r.t.Context(), "g")
		},
		"DeleteTopic": func(r *rig, _ *mq.Delivery) error { return r.DeleteTopic(r.t.Context(), "t") },
	} {
		for _, retention := range []time.Duration{0, -1} {
			t.Run(fmt.Sprint(name, retention), func(t *testing.T) {
				inBubble(t, mq.Options{Retention: retention}, func(t *testing.T, r *rig) {
					first := r.send(reminder("key", time.Minute))
					requireHeld := func(when string) {
						again := r.send(reminder("key", 0))
						require.True(t, again.Duplicate, when)
						require.Equal(t, first.ID, again.ID)
					}
					requireHeld("scheduled")
					time.Sleep(time.Hour)
					requireHeld("without a group")
					c := r.worker(mq.ConsumerOptions{})
					requireHeld("ready")
					d := r.expect(c, "key", 1)
					assert.Equal(t, "key", d.UniqueKey)
					require.NoError(t, d.Nack(nil))
					r.reopen()
					requireHeld("retrying")
					assert.False(t, r.send(mq.Message{Topic: "u", Body: []byte("x"), UniqueKey: "key"}).Duplicate)
					time.Sleep(time.Minute)
					require.NoError(t, finish(r, r.expect(r.worker(mq.ConsumerOptions{}), "key", 2)))
					first = r.send(reminder("key", 0))
					require.False(t, first.Duplicate)
					requireHeld("again")
				})
			})
		}
	}
}

func TestAJobCanSendItselfAgain(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.send(reminder("key", 0))
		for range 3 {
			d := r.expect(c, "key", 1)
			require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(r.p.SendTx(tx, d.Message), d.AckTx(tx)) }))
		}
		assert.Len(t, r.bodies("t"), 4)
	})
}

func TestAUniqueKeyInBatchesAndOverOffsets(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		results, err := r.p.SendBatch(t.Context(), []mq.Message{reminder("a", 0), reminder("b", 0), reminder("a", 0)})
		require.NoError(t, err)
		assert.True(t, results[2].Duplicate)
		assert.Equal(t, results[0].ID, results[2].ID)
		require.NoError(t, r.Log().Commit("wire", "t", 0, 1))
		assert.False(t, r.send(reminder("a", 0)).Duplicate)
		assert.True(t, r.send(reminder("b", 0)).Duplicate)

		// An import has every message that once had the key.
		stored, err := r.Log().ReadAt(results[1].CommitLogOffset)
		require.NoError(t, err)
		appended, err := r.Log().Append(t.Context(), mq.Entry{RawRecord: stored})
		require.NoError(t, err)
		assert.False(t, appended[0].Duplicate)
	})
}

func TestAUniqueDuplicateDropsNothing(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 1 << 20, DropOldest: true}, func(t *testing.T, r *rig) {
		r.sendMany(100, func(i int, m *mq.Message) { m.Body = noiseFor(strconv.Itoa(i), 3000) })
		big := mq.Message{Topic: "t", Body: noiseBody(400 << 10), UniqueKey: "big"}
		r.send(big)
		before := r.stats().Topics[0]
		require.True(t, r.send(big).Duplicate)
		assert.Equal(t, before, r.stats().Topics[0])
	})
}

func TestNamesAndExpiriesGoWithTheirMessages(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1, MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		for round := range scaled(60, 600) { // Their rows alone would fill the store twice.
			r.sendMany(250, func(i int, m *mq.Message) {
				m.UniqueKey, m.ExpireAt = fmt.Sprint(round, "/", i), time.Now().Add(1000*time.Hour)
			})
			require.Zero(t, r.stats().OnewayLost, "round %d", round)
			for range 250 {
				require.NoError(t, r.receive(c).Ack())
			}
		}
	})
}

func TestContradictoryTimesAreRefused(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		now := time.Now()
		for cause, m := range map[string]mq.Message{
			"not due until":     {Delay: time.Hour, ExpireAt: now.Add(time.Hour)},
			"ExpireAt is":       {DeliverAt: now.Add(time.Hour), ExpireAt: now},
			"UniqueKey is":      {UniqueKey: " "},
			"0x01 or 0x02":      {UniqueKey: "a\x01"},
			"name \"__MQ_EXPIR": {Properties: map[string]string{"__MQ_EXPIRE_AT": "1"}},
		} {
			m.Topic, m.Body = "t", []byte("x")
			_, err := r.p.Send(t.Context(), m)
			require.ErrorIs(t, err, mq.ErrInvalid)
			assert.ErrorContains(t, err, cause)
		}
		_, err := r.producer(mq.ProducerOptions{Group: "p"}).SendInTransaction(t.Context(), reminder("key", 0), answering(true, nil))
		assert.ErrorIs(t, err, mq.ErrInvalid)
	})
}

func TestSteeringInANamespace(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		start := time.Now()
		var stops []func() error
		for _, namespace := range []string{"a", "b"} {
			r.p = r.producer(mq.ProducerOptions{Namespace: namespace})
			require.False(t, r.send(reminder("key", 2*time.Hour)).Duplicate)
			stops = append(stops, tickSender(r, start, mq.Periodic{Schedule: mq.Every(time.Hour)}))
		}
		require.NoError(t, r.Cancel(t.Context(), "a%t", "key"))
		assert.Equal(t, []string{"key"}, r.scheduled("b%t"))
		time.Sleep(time.Hour)
		require.NoError(t, errors.Join(stops[0](), stops[1]()))
		assert.Equal(t, []string{"1h0m0s"}, r.bodies("a%t"))

		c := r.worker(mq.ConsumerOptions{Namespace: "b"})
		d := r.expect(c, "1h0m0s", 1)
		require.NoError(t, d.Nack(nil))
		require.NoError(t, r.RetryNow(t.Context(), "b%g", d.ID))
		r.expect(c, "1h0m0s", 2)
	})
}
