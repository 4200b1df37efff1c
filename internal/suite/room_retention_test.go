package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestRetentionCountsFromWhenTheLastGroupGetsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Retention: time.Hour, UnsafeNoSync: true})
		fast := r.consumer(mq.ConsumerOptions{Group: "fast", Topic: "orders"})
		slow := r.consumer(mq.ConsumerOptions{Group: "slow", Topic: "orders"})
		sent := r.send(mq.Message{Topic: "orders", Keys: []string{"key"}, Body: []byte("a")})
		require.Len(t, r.ackAll(fast), 1)
		time.Sleep(10 * time.Hour)
		require.Len(t, r.ackAll(slow), 1)

		time.Sleep(30 * time.Minute)
		r.reopen() // which neither restarts the time nor cuts it short
		time.Sleep(29 * time.Minute)
		require.Equal(t, []string{"a"}, r.bodies("orders"))
		require.Len(t, collect(t, r.Lookup(t.Context(), "orders", "key")), 1)

		time.Sleep(2 * time.Minute)
		require.Empty(t, r.bodies("orders"))
		for _, name := range []string{"key", sent.ID} {
			require.Empty(t, collect(t, r.Lookup(t.Context(), "orders", name)))
		}
		_, err := r.Log().ReadAt(sent.CommitLogOffset)
		require.ErrorIs(t, err, mq.ErrNotFound)
		require.Equal(t, mq.TopicStats{Name: "orders", Queues: 4, Total: 1}, r.countsOf("orders"))
	})
}

// The time starts when every group has got past a message. One that is still
// unfinished at its end stays, alone, until its ack.
func TestStragglerOutlastsRetentionUntilItsAck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Retention: time.Hour, UnsafeNoSync: true})
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "orders", Backoff: []time.Duration{5 * time.Hour}})
		r.sendText("orders", "late", "prompt")
		require.NoError(t, r.receive(c).Nack(errors.New("later")))
		require.NoError(t, r.receive(c).Ack())
		time.Sleep(4 * time.Hour)
		require.Equal(t, []string{"late"}, r.bodies("orders"))

		require.NoError(t, r.receive(c).Ack())
		require.NoError(t, r.Flush(t.Context()))
		require.Empty(t, r.bodies("orders"))
	})
}

func TestRetentionDefaultsToThreeDaysAndCanBeNone(t *testing.T) {
	for retention, kept := range map[time.Duration]time.Duration{0: 72 * time.Hour, -1: 0} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, mq.Options{Retention: retention, UnsafeNoSync: true})
			r.sendText("orders", "a")
			require.NoError(t, r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "orders"})).Ack())
			time.Sleep(kept - time.Second)
			require.Equal(t, []string{"a"}, r.bodies("orders"))
			time.Sleep(2 * time.Second)
			require.Empty(t, r.bodies("orders"))
		})
	}
}

func TestRetentionSparesAllThatIsUnfinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const year = 365 * 24 * time.Hour
		r := newRig(t, mq.Options{Retention: time.Minute, UnsafeNoSync: true})
		require.NoError(t, r.consumer(mq.ConsumerOptions{Group: "away", Topic: "orders"}).Close())
		require.NoError(t, r.CreateTopic(t.Context(), "wire", mq.TopicOptions{Queues: 1}))
		require.NoError(t, r.Log().Commit("remote", "wire", 0, 0))
		r.sendText("orders", "a", "b")
		r.sendText("wire", "c")
		r.sendText("groupless", "d")
		r.send(mq.Message{Topic: "orders", Body: []byte("delayed"), Delay: 2 * year})
		present := r.consumer(mq.ConsumerOptions{Group: "present", Topic: "orders"})
		require.NoError(t, r.receive(present).Nack(mq.Permanent(errors.New("never"))))
		require.NoError(t, r.receive(present).Ack())

		time.Sleep(year)
		require.NoError(t, r.Compact(t.Context()))
		r.reopen()
		away := r.consumer(mq.ConsumerOptions{Group: "away", Topic: "orders"})
		for _, want := range []string{"a", "b", "delayed"} {
			d := r.receive(away)
			require.Equal(t, want, string(d.Body))
			require.NoError(t, d.Ack())
		}
		require.Equal(t, []string{"c"}, r.bodies("wire"))
		require.Equal(t, []string{"d"}, r.bodies("groupless"))
		require.Equal(t, []string{"a"}, r.bodies("%DLQ%present"))
	})
}

func TestHistoryThatAGroupGoesBackToDoesNotExpire(t *testing.T) {
	for name, goBack := range map[string]func(*rig) string{
		"new group": func(r *rig) string {
			require.NoError(r.t, r.consumer(mq.ConsumerOptions{Group: "new", Topic: "bulk"}).Close())
			return "new"
		},
		"seek": func(r *rig) string {
			require.NoError(r.t, r.Seek(context.Background(), "g", "bulk", mq.Earliest))
			return "g"
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, mq.Options{Retention: time.Hour, UnsafeNoSync: true})
				r.sendNumbered("bulk", 0, 10, 10)
				r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"}))
				time.Sleep(59 * time.Minute)
				group := goBack(r)
				time.Sleep(10 * time.Hour)
				require.Equal(t, numbersBetween(0, 10), r.ackAll(r.consumer(mq.ConsumerOptions{Group: group, Topic: "bulk"})))
				time.Sleep(59 * time.Minute)
				require.Len(t, r.keptNumbers("bulk"), 10)
				time.Sleep(2 * time.Minute)
				require.Empty(t, r.keptNumbers("bulk"))
			})
		})
	}
}

func TestMaxAgeDropsAndCountsTheUnconsumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, topic := range []string{"bulk", "groupless"} {
			require.NoError(t, r.CreateTopic(t.Context(), topic, mq.TopicOptions{MaxAge: time.Hour}))
			r.sendNumbered(topic, 0, 5, 10)
		}
		r.sendNumbered("ageless", 0, 5, 10)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", Backoff: []time.Duration{5 * time.Hour}})
		require.NoError(t, r.receive(c).Ack())
		require.NoError(t, r.receive(c).Nack(errors.New("later")))
		time.Sleep(30 * time.Minute)
		r.sendNumbered("bulk", 5, 8, 10)

		r.reopen()
		time.Sleep(30*time.Minute - time.Second)
		require.Equal(t, numbersBetween(0, 8), r.keptNumbers("bulk"))
		time.Sleep(2 * time.Second)
		require.Equal(t, numbersBetween(5, 8), r.keptNumbers("bulk"))
		require.Empty(t, r.keptNumbers("groupless"))
		require.Len(t, r.keptNumbers("ageless"), 5)

		r.reopen()
		require.EqualValues(t, 4, r.countsOf("bulk").Dropped, "the acked one is not a loss")
		require.EqualValues(t, 5, r.countsOf("groupless").Dropped)
		require.EqualValues(t, 4, r.stats().Groups[0].Dropped)
		require.Zero(t, r.stats().Groups[0].Retrying)
		require.Equal(t, numbersBetween(5, 8), r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})))
	})
}

func TestExpiredMessagesTakeTheirIndexEntriesAlong(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Retention: time.Minute, UnsafeNoSync: true})
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
		batch := make([]mq.Message, 10_000)
		for n := range batch {
			key := fmt.Sprint("key", n)
			batch[n] = mq.Message{Topic: "bulk", Body: []byte{1}, Keys: []string{key, key + "b"}, DedupKey: key}
		}
		_, err := r.p.SendBatch(t.Context(), batch)
		require.NoError(t, err)
		require.Len(t, r.ackAll(c), len(batch))
		r.reopen()
		time.Sleep(time.Hour)
		require.NoError(t, r.Compact(t.Context()))
		require.Less(t, r.stats().UsedBytes, int64(64<<10), "the key index alone took 480 KB")
	})
}

// The ways in which one message in a hundred outstays the traffic around it.
const (
	pinDeadLetter = iota
	pinTimer
	pinGroupless
	pinRetry
	pinKinds
)

func TestFilePlateausWithOnePercentPinned(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	// The short form has too little traffic to pass 64 MiB, so it is held to less.
	traffic, slack := int64(scaled(64, 2048))<<20, int64(scaled(32, 64))<<20
	for name, size := range map[string]func(*rand.Rand) int{
		"mixed": func(random *rand.Rand) int { return 1 + random.IntN(64<<random.IntN(12)) },
		"small": func(random *rand.Rand) int { return 100 + random.IntN(400) },
	} {
		t.Run(name, func(t *testing.T) {
			if name == "small" && !*longRun {
				t.Skip("needs -long")
			}
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, mq.Options{Retention: 3 * time.Second, UnsafeNoSync: true})
				live := runPinnedTraffic(r, traffic, size, func(live int64) {
					require.LessOrEqual(t, r.sizeOnDisk(), 2*live+slack)
				})
				t.Logf("after %s: file %s, live %s", inMiB(traffic), inMiB(r.sizeOnDisk()), inMiB(live))
			})
		})
	}
}

// runPinnedTraffic produces and consumes, and returns the size of the pinned records.
func runPinnedTraffic(r *rig, traffic int64, size func(*rand.Rand) int, afterRound func(live int64)) (live int64) {
	const year, recordHeader = 365 * 24 * time.Hour, 140
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", Backoff: []time.Duration{year}})
	p, random, n := r.plainProducer(), rand.New(rand.NewPCG(2, 2)), 0
	pinned := func(n, kind int) bool { return n%100 == 0 && n/100%pinKinds == kind }
	for sent := int64(0); sent < traffic; afterRound(live) {
		// One Update, so that the pinned share their chunks with the rest.
		require.NoError(r.t, r.Update(context.Background(), func(tx *mq.Tx) error {
			for end := sent + random.Int64N(1<<20); sent <= end; n++ {
				m := numbered("bulk", n, size(random))
				if pinned(n, pinTimer) {
					m.Delay = year
				} else if pinned(n, pinGroupless) {
					m.Topic = "groupless"
				}
				sent += int64(len(m.Body) + recordHeader)
				if n%100 == 0 {
					live += int64(len(m.Body) + recordHeader)
				}
				if err := p.SendTx(tx, m); err != nil {
					return err
				}
			}
			return nil
		}))
		r.answerAll(c, func(d *mq.Delivery) error {
			if pinned(int(d.Flag), pinDeadLetter) {
				return d.Nack(mq.Permanent(errors.New("never")))
			} else if pinned(int(d.Flag), pinRetry) {
				return d.Nack(errors.New("later"))
			}
			return d.Ack()
		})
	}
	g := r.stats().Groups[0]
	require.EqualValues(r.t, (n+99)/100, g.Dead+g.Retrying+r.countsOf("bulk").Delayed+int64(len(r.keptNumbers("groupless"))))
	return live
}

func TestCreateTopicLeavesMaxAgeAtZeroAndClearsItWhenNegative(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		for _, step := range []struct{ given, want time.Duration }{{-1, 0}, {time.Hour, time.Hour}, {0, time.Hour}, {-time.Hour, 0}, {0, 0}} {
			require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: step.given}))
			r.reopen()
			require.Equal(t, step.want, r.countsOf("t").MaxAge, "after %v", step.given)
			r.sendText("t", "a")
			time.Sleep(2 * time.Hour)
			require.Equal(t, step.want > 0, len(r.bodies("t")) == 0, "after %v", step.given)
		}
	})
}

func TestMaxAgeSparesYoungMessagesBeforeOlderImports(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: 24 * time.Hour}))
		r.sendText("t", "a", "b")
		old := logEntry(0, "old")
		old.StoreTimestamp = time.Now().Add(-48 * time.Hour).UnixMilli()
		r.appendEntries(old, old, old, old)
		time.Sleep(23 * time.Hour)
		require.Subset(t, r.bodies("t"), []string{"a", "b"})

		time.Sleep(2 * time.Hour)
		require.Empty(t, r.bodies("t"))
		require.EqualValues(t, 6, r.countsOf("t").Dropped)
	})
}

func TestMaxAgeDropsAMessageParkedBehindARedrivenOne(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Hour}))
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		r.send(mq.Message{Topic: "t", Body: []byte("redriven"), OrderKey: "k"})
		require.NoError(t, r.receive(c).Nack(mq.Permanent(nil)))
		require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
		require.NoError(t, r.receive(c).Nack(mq.RetryAfter(5*time.Hour, nil)))
		r.send(mq.Message{Topic: "t", Body: []byte("parked"), OrderKey: "k"})
		require.Nil(t, r.poll(c))

		time.Sleep(6 * time.Hour)
		require.Equal(t, []string{"redriven"}, r.ackReady(c))
		require.EqualValues(t, 1, r.countsOf("t").Dropped)
	})
}

func TestAMessageThatAgesInsideAFailedUpdateIsNotTakenForDamaged(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Second}))
		c := r.worker(mq.ConsumerOptions{})
		r.sendText("t", "a")
		d, refusal := r.receive(c), errors.New("no")
		require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, d.AckTx(tx))
			time.Sleep(2 * time.Second)
			require.NoError(t, r.Compact(t.Context()))
			return refusal
		}), refusal)
		require.NoError(t, d.Release())

		delivered := len(r.ackReady(c))
		require.EqualValues(t, 1-delivered, r.countsOf("t").Dropped)
		require.Zero(t, r.stats().Damaged)
	})
}

func TestABacklogThatAgedWhileTheStoreWasClosedIsNotDelivered(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{MaxAge: time.Hour}))
		r.sendMany(10_000, nil) // more than one step of dropping
		require.NoError(t, r.Close())
		time.Sleep(2 * time.Hour)
		r.open()
		require.Zero(t, len(r.ackReady(r.worker(mq.ConsumerOptions{}))))
		require.EqualValues(t, 10_000, r.countsOf("t").Dropped)
	})
}
