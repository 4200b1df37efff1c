package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// rowKinds are the ways in which a message gets rows or index entries of its own.
var rowKinds = map[string]func(m *mq.Message){
	"plain":     func(*mq.Message) {},
	"UniqueKey": func(m *mq.Message) { m.UniqueKey = fmt.Sprint(m.Topic, m.Flag) },
	"ExpireAt":  func(m *mq.Message) { m.ExpireAt = time.Now().Add(1000 * 24 * time.Hour) },
	"Keys":      func(m *mq.Message) { m.Keys = numerals(10) },
}

// withRows returns the numbered messages of a topic, with the rows of one kind.
func withRows(topic string, size int, addRows func(*mq.Message)) func(n int) mq.Message {
	return func(n int) mq.Message {
		m := numbered(topic, n, size)
		addRows(&m)
		return m
	}
}

func eachRowKind(t *testing.T, opts mq.Options, test func(*testing.T, *rig, func(*mq.Message))) {
	for name, addRows := range rowKinds {
		t.Run(name, func(t *testing.T) { inBubble(t, opts, func(t *testing.T, r *rig) { test(t, r, addRows) }) })
	}
}

// sendEach sends some messages, 250 to a commit.
func (r *rig) sendEach(from, to int, message func(n int) mq.Message) {
	r.t.Helper()
	for p := r.plainProducer(); from < to; {
		var batch []mq.Message
		for ; from < to && len(batch) < 250; from++ {
			batch = append(batch, message(from))
		}
		require.NoError(r.t, r.sendAll(p, batch))
	}
}

// fillToTheBrim sends until not even one more fits, and returns how many were stored.
func (r *rig) fillToTheBrim(message func(n int) mq.Message) (sent int) {
	r.t.Helper()
	perCommit := min(200, 1+(64<<10)/len(message(0).Body))
	for _, count := range []int{perCommit, 1 + perCommit/16, 1} {
		sent += r.fillUntilFull(count, func(n int) mq.Message { return message(sent + n) })
	}
	return sent
}

func namedDelays(size int) func(int) mq.Message {
	return withRows("t", size, func(m *mq.Message) { m.UniqueKey, m.Delay = fmt.Sprint(m.Flag), time.Hour })
}

// rescheduleAndFire fills a store with delays, and moves them in Updates of every size and one by one.
func rescheduleAndFire(r *rig, size int, check func()) {
	t, ctx, random := r.t, context.Background(), rand.New(rand.NewPCG(3, 3))
	c, full := r.worker(mq.ConsumerOptions{}), r.fillToTheBrim(namedDelays(size))
	later := time.Now().Add(2 * time.Hour)
	for count := 2; count < min(2*full, 2500); count *= 2 {
		err := r.Update(ctx, func(tx *mq.Tx) (err error) {
			for _, n := range random.Perm(full)[:min(count, full)] {
				err = errors.Join(err, tx.Reschedule("t", strconv.Itoa(n), later))
			}
			return err
		})
		if err != nil && !errors.Is(err, mq.ErrTooLarge) {
			require.ErrorIs(t, err, mq.ErrFull)
			require.Greater(t, count*(size+32<<10), 300<<10, "a small Update goes through")
		}
		check()
	}
	for range 150 {
		require.NoError(t, r.Reschedule(ctx, "t", strconv.Itoa(random.IntN(full)), later))
		check()
	}
	time.Sleep(3 * time.Hour)
	check()
	require.Zero(t, r.countsOf("t").Delayed, "they fire before any is consumed")
	require.Len(t, r.ackAll(c), full)
}

func TestDelaysAreRescheduledAndFireAtTheQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, size := range []int{600, 40_000, 250_000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 8 << 20}, func(_ *testing.T, r *rig) { rescheduleAndFire(r, size, r.requireWithinQuota) })
		})
	}
}

// pipeAll replaces some messages of "t" by others that keep their options, and lets none be refused.
func (r *rig) pipeAll(c *mq.Consumer, count, size int) {
	r.t.Helper()
	p := r.plainProducer()
	for n := range count {
		d := r.receive(c)
		output := d.Message
		output.Topic, output.Body = "u", d.Body[:size]
		require.NoError(r.t, r.Update(context.Background(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), p.SendTx(tx, output)) }), "number %d", n)
	}
}

func TestAPipelineDrainsAFullStoreWhateverRowsItsMessagesHave(t *testing.T) {
	t.Parallel()
	eachRowKind(t, mq.Options{MaxBytes: 1 << 20}, func(_ *testing.T, r *rig, addRows func(*mq.Message)) {
		c := r.worker(mq.ConsumerOptions{})
		r.worker(mq.ConsumerOptions{Group: "next", Topic: "u"})
		full := r.fillToTheBrim(withRows("t", 2000, addRows))
		r.pipeAll(c, full/2, 1990)
		r.requireWithinQuota()

		r.opts.MaxBytes /= 4 // Now no Update fits that adds anything.
		r.reopen()
		r.pipeAll(r.worker(mq.ConsumerOptions{}), full/8, 1990)
	})
}

func TestIndexEntriesCountAgainstWhatAnAckFrees(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{MaxBytes: 2 << 20}, func(t *testing.T, r *rig) {
		c, p, output := r.worker(mq.ConsumerOptions{}), r.plainProducer(), mq.Message{Topic: "u", Body: []byte{1}, Keys: numerals(900)}
		r.fillToTheBrim(withRows("t", 4000, rowKinds["plain"]))
		for err := error(nil); !errors.Is(err, mq.ErrFull); r.requireWithinQuota() {
			require.NoError(t, err)
			d := r.receive(c)
			err = r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(d.AckTx(tx), p.SendTx(tx, output)) })
		}
	})
}

func TestAnUpdateThatIsTooLargeForAFullStoreCostsNoHistory(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 8 << 20}, func(t *testing.T, r *rig) {
		r.sendNumbered("history", 0, 3, 40_000)
		full := 190
		r.sendEach(0, full, namedDelays(40_000))
		r.ackAll(r.worker(mq.ConsumerOptions{Topic: "history"}))
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) (err error) {
			for _, name := range numerals(full / 2) {
				err = errors.Join(err, tx.Reschedule("t", name, time.Now().Add(time.Minute)))
			}
			return err
		}), mq.ErrFull)
		require.Equal(t, numbersBetween(0, 3), r.keptNumbers("history"))
	})
}

func TestSendBackKeepsToTheQuota(t *testing.T) {
	inBubble(t, mq.Options{MaxBytes: 2 << 20}, func(t *testing.T, r *rig) {
		log, ctx := r.Log(), t.Context()
		r.worker(mq.ConsumerOptions{Group: "away"})
		r.sendUntilFull("t", 0, 20_000)
		var err error
		for _, record := range collect(t, r.Messages(ctx, "t", mq.Earliest)) {
			err = log.SendBack(ctx, "g", record.CommitLogOffset, 0)
			r.requireWithinQuota()
		}
		require.ErrorIs(t, err, mq.ErrFull)
		retries := collect(t, r.Messages(ctx, "%RETRY%g", mq.Earliest))
		require.NotEmpty(t, retries)
		require.NoError(t, log.SendBack(ctx, "g", retries[0].CommitLogOffset, -1), "a retry that is stored can always move on")
	})
}

func TestOneLargeSendDisplacesSmallMessagesWithRows(t *testing.T) {
	t.Parallel()
	for name, drops := range map[string]bool{"history": false, "DropOldest": true} {
		t.Run(name, func(t *testing.T) {
			eachRowKind(t, mq.Options{MaxBytes: 1 << 20, DropOldest: drops}, func(t *testing.T, r *rig, addRows func(*mq.Message)) {
				c := r.worker(mq.ConsumerOptions{})
				for from := 0; from < 5000; from += 500 {
					r.sendEach(from, from+500, withRows("t", 10, addRows))
					if !drops {
						require.Len(t, r.ackAll(c), 500)
					}
				}
				r.sendNumbered("t", 0, 1, 850<<10)
				r.requireWithinQuota()
			})
		})
	}
}

func TestHistoryWithRowsIsShrunkAway(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	eachRowKind(t, mq.Options{Shrink: true}, func(t *testing.T, r *rig, addRows func(*mq.Message)) {
		count := scaled(8000, 150_000)
		r.sendEach(0, count, withRows("t", scaled(4400, 100), addRows))
		require.Greater(t, r.sizeOnDisk(), int64(32<<20))
		require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{})), count)
		time.Sleep(7 * 24 * time.Hour)
		require.Less(t, r.sizeOnDisk(), int64(4<<20), "%+v", r.stats().Room)
	})
}

// Allocations stand for work, since reading a row or a record allocates. The test cannot run beside others.
func TestARefusalCostsTheSameHoweverMuchIsStored(t *testing.T) {
	skipIfShort(t)
	for name, addRows := range rowKinds {
		t.Run(name, func(t *testing.T) {
			var costs []float64
			for _, maxBytes := range []int64{1 << 18, 3 << 20} {
				inBubble(t, mq.Options{MaxBytes: maxBytes}, func(t *testing.T, r *rig) {
					c, p := r.worker(mq.ConsumerOptions{}), r.plainProducer()
					r.fillToTheBrim(withRows("t", 50, addRows))
					costs = append(costs, testing.AllocsPerRun(10, func() {
						require.NoError(t, errors.Join(r.receive(c).Nack(mq.Snooze(time.Hour)), r.Flush(t.Context())))
						require.ErrorIs(t, errorOnly(p.Send(t.Context(), numbered("t", 0, 50_000))), mq.ErrFull)
					}))
				})
			}
			require.Less(t, costs[1], 2*costs[0])
		})
	}
}

// A little history is not worth giving up, and finding that out must not take a count of everything.
func TestARefusalCostsLittleForEachTopic(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 8 << 20}, func(t *testing.T, r *rig) {
		topics := numerals(500)
		c, p := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics}), r.plainProducer()
		r.fillUntilFull(100, func(n int) mq.Message { return numbered(topics[n%len(topics)], n, 500) })
		large := numbered("0", 0, 200_000)
		r.fillUntilFull(1, func(int) mq.Message { return large })
		require.NoError(t, r.receive(c).Ack())
		cost := testing.AllocsPerRun(100, func() { require.ErrorIs(t, errorOnly(p.Send(t.Context(), large)), mq.ErrFull) })
		require.Less(t, cost, float64(len(topics)))

		for range 3000 {
			require.NoError(t, r.receive(c).Ack())
		}
		require.NoError(t, errorOnly(p.Send(t.Context(), large)), "what has been consumed since makes room at once")
	})
}

func TestAckedRetriesMakeRoomJustAfterARefusal(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		c, m := r.worker(mq.ConsumerOptions{AckTimeout: time.Hour, Backoff: []time.Duration{time.Minute}}), numbered("t", 0, 20_000)
		held := make([]*mq.Delivery, r.fillUntilFull(1, func(int) mq.Message { return m }))
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New("later")) })
		time.Sleep(time.Hour)
		for i := range held {
			held[i] = r.receive(c)
		}
		time.Sleep(5 * time.Second)
		r.fillUntilFull(1, func(int) mq.Message { return m })
		for _, d := range held {
			require.NoError(t, d.Ack())
		}
		require.NoError(t, errorOnly(r.plainProducer().Send(t.Context(), m)))
	})
}

func TestAnExpiredMessageInFlightCausesNoCommits(t *testing.T) {
	for _, count := range []int{1, 1200} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			c := r.worker(mq.ConsumerOptions{AckTimeout: time.Hour})
			r.sendEach(0, count, withRows("t", 50, func(m *mq.Message) { m.ExpireAt = time.Now().Add(time.Second) }))
			for range count {
				r.receive(c)
			}
			time.Sleep(10 * time.Second)
			commits := 0
			require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{Commit: func(_ bool, commit func() error) error {
				commits++
				return commit()
			}}))
			time.Sleep(30 * time.Minute)
			require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{}))
			require.Zero(t, commits)
			time.Sleep(time.Hour)
			require.EqualValues(t, count, r.stats().Groups[0].Expired, "they end when their leases do")
		})
	}
}

func TestRedrivenLettersCountForTheirOwnTopicOnly(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		options := mq.ConsumerOptions{Group: "g", Topics: []string{"a", "b", "c"}}
		requireReady := func(want ...int64) {
			t.Helper()
			var ready []int64
			for _, g := range r.stats().Groups {
				ready = append(ready, g.Ready)
				require.Equal(t, g.Ready > 0, g.OldestAge > 0, "%+v", g)
			}
			require.Equal(t, want, ready)
		}
		c := r.consumer(options)
		r.sendNumbered("a", 0, 4, 10)
		r.sendNumbered("c", 0, 2, 10)
		r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(mq.Permanent(errors.New("never"))) })
		require.NoError(t, errors.Join(c.Close(), errorOnly(r.Redrive(t.Context(), "g", nil))))
		time.Sleep(time.Second)
		requireReady(4, 0, 2)
		r.reopen()
		requireReady(4, 0, 2)
		require.Len(t, r.ackAll(r.worker(mq.ConsumerOptions{Topic: "c"})), 2)
		requireReady(4, 0, 0)
	})
}

func TestFileLevelsOffWithTopicsDrawnAtRandom(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for name, shape := range map[string]struct {
		topics    int
		skew      float64
		retention time.Duration
		rows      string
		mebibytes int
	}{
		"evenly": {200, 1, time.Second, "plain", 110}, "with skew": {2000, 4, -1, "plain", 32}, "with names": {50, 2, time.Second, "UniqueKey", 32},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: shape.retention}, func(t *testing.T, r *rig) {
				topics, random, p := numerals(shape.topics), rand.New(rand.NewPCG(2, 2)), r.plainProducer()
				consumers, batch := map[string]*mq.Consumer{}, make([]mq.Message, 100)
				for _, topic := range topics {
					consumers[topic] = r.worker(mq.ConsumerOptions{Topic: topic})
				}
				mebibytes := int64(scaled(shape.mebibytes, 2048))
				pause := 20 * time.Millisecond
				if *longRun && shape.rows == "UniqueKey" { // Each is remembered for up to 11 minutes, so the run must last several times that.
					pause = 400 * time.Millisecond
				}
				for n, sent := 0, int64(0); sent < mebibytes<<20; time.Sleep(pause) {
					for i := range batch {
						batch[i] = numbered(topics[int(float64(len(topics))*math.Pow(random.Float64(), shape.skew))], n, 1+random.IntN(2000))
						rowKinds[shape.rows](&batch[i])
						n, sent = n+1, sent+liveSize(batch[i])
					}
					require.NoError(t, r.sendAll(p, batch))
					for _, m := range batch {
						require.NoError(t, r.receive(consumers[m.Topic]).Ack())
					}
				}
				t.Logf("file %s after %d MiB", inMiB(r.sizeOnDisk()), mebibytes)
				require.Less(t, r.sizeOnDisk(), int64(scaled(48, 2*8+64))<<20, "it has never had to hold more than 8 MiB of messages")
			})
		})
	}
}
