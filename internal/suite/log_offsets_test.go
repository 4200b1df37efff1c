package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// These tests are about the group g on the topic t, and run in bubbles.

var groupG = mq.ConsumerOptions{Group: "g", Topic: "t"}

// twoQueueRig deletes what has been consumed at once, so that a loss shows.
func twoQueueRig(t *testing.T) *rig {
	return newRig(t, mq.Options{Queues: 2, Retention: -1, UnsafeNoSync: true})
}

func (r *rig) commitOffset(topic string, queue int32, offset int64) {
	r.t.Helper()
	require.NoError(r.t, r.Log().Commit("g", topic, queue, offset))
}

func (r *rig) groupOffset(topic string, queue int32) int64 {
	r.t.Helper()
	offset, err := r.Log().Offset("g", topic, queue)
	require.NoError(r.t, err)
	return offset
}

// receiveReady returns what a consumer can get now, unanswered.
func (r *rig) receiveReady(c *mq.Consumer) []*mq.Delivery {
	r.t.Helper()
	var ready []*mq.Delivery
	for {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
		d, err := c.Receive(ctx)
		cancel()
		if err != nil {
			require.ErrorIs(r.t, err, context.DeadlineExceeded)
			return ready
		}
		ready = append(ready, d)
	}
}

func (r *rig) readyBodies(c *mq.Consumer) (bodies []string) {
	r.t.Helper()
	for _, d := range r.receiveReady(c) {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

// letRetentionAct gives the broker the time and the occasion to delete all that it may.
func (r *rig) letRetentionAct() {
	r.t.Helper()
	time.Sleep(time.Second)
	require.NoError(r.t, r.Compact(r.t.Context()))
	r.reopen()
}

func TestCommittedOffsetsMoveBothWaysAndOutliveAReopen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Queues: 2, UnsafeNoSync: true})
		r.sendText("t", "a", "b", "c", "d", "e", "f")
		require.ErrorIs(t, errorOnly(r.Log().Offset("g", "t", 0)), mq.ErrNotFound)
		require.ErrorIs(t, r.Log().Commit("a b", "t", 0, 0), mq.ErrInvalid)
		for _, step := range []struct{ commit, offset, ready int64 }{{2, 2, 4}, {1, 1, 5}, {-1, 1, 5}, {99, 3, 3}, {0, 0, 6}} {
			r.commitOffset("t", 1, step.commit)
			for range 2 {
				require.Equal(t, step.offset, r.groupOffset("t", 1))
				require.Equal(t, step.ready, r.stats().Groups[0].Ready)
				require.ErrorIs(t, errorOnly(r.Log().Offset("g", "t", 0)), mq.ErrNotFound)
				r.reopen()
			}
		}
	})
}

func TestAGroupKeepsWhatItsOffsetsHaveNotPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoQueueRig(t)
		r.sendText("t", "a", "b", "c", "d")
		r.commitOffset("t", 0, -1)
		for _, d := range r.receiveReady(r.consumer(mq.ConsumerOptions{Group: "other", Topic: "t"})) {
			require.NoError(t, d.Ack())
		}
		r.letRetentionAct()
		require.Equal(t, []string{"a", "b", "c", "d"}, r.bodies("t"))

		r.commitOffset("t", 0, 2)
		r.letRetentionAct()
		require.Equal(t, []string{"b", "d"}, rawBodies(r.readQueue("t", 1, 0)))

		r.commitOffset("t", 1, 1)
		r.letRetentionAct()
		require.Equal(t, []string{"d"}, r.bodies("t"))
		require.Equal(t, [][2]int64{{2, 2}, {1, 2}}, [][2]int64{r.queueBounds("t", 0), r.queueBounds("t", 1)})
		require.ErrorIs(t, errorOnly(r.Log().ReadAt(0)), mq.ErrNotFound)
	})
}

func TestAQueueAddedLaterIsKeptForAGroupToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoQueueRig(t)
		r.appendEntries(logEntry(0, "a"))
		r.commitOffset("t", 0, 1)
		require.NoError(t, r.CreateTopic(t.Context(), "t", mq.TopicOptions{Queues: 3}))
		r.appendEntries(logEntry(2, "b"), logEntry(0, "c"))
		r.commitOffset("t", 0, 2)
		r.letRetentionAct()
		require.Equal(t, []string{"b"}, rawBodies(r.readQueue("t", 2, 0)))
	})
}

func TestOffsetsGoOnFromAConsumersLowestUnfinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoQueueRig(t)
		r.sendText("t", "0a", "1a", "0b", "1b", "0c", "1c")
		c := r.consumer(groupG)
		for _, d := range r.receiveReady(c) {
			if string(d.Body) == "0b" {
				require.NoError(t, d.Nack(errors.New("later")))
			} else if string(d.Body) != "1c" {
				require.NoError(t, d.Ack())
			}
		}
		require.ErrorIs(t, r.Log().Commit("g", "t", 0, 3), mq.ErrInvalid)
		require.Equal(t, []int64{1, 2}, []int64{r.groupOffset("t", 0), r.groupOffset("t", 1)})

		// Retention has passed both; only the group's hold keeps them.
		r.letRetentionAct()
		require.Equal(t, []string{"0b", "1c"}, r.bodies("t"))
		require.Equal(t, [2]int64{1, 3}, r.queueBounds("t", 0))
		r.commitOffset("t", 1, 3)
		r.letRetentionAct()
		require.EqualValues(t, 1, r.groupOffset("t", 0))
		require.Equal(t, []string{"0b"}, rawBodies(r.readQueue("t", 0, 1)))
		require.Empty(t, r.readQueue("t", 1, 0))
		require.Equal(t, r.readQueue("t", 0, 0), collect(t, r.Log().Scan(t.Context(), 0)))

		r.commitOffset("t", 0, 2)
		r.letRetentionAct()
		require.Empty(t, r.bodies("t"))
	})
}

func TestAConsumerGoesOnFromTheLowestOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Queues: 2, UnsafeNoSync: true})
		r.sendText("t", "0a", "1a", "0b", "1b", "0c", "1c")
		r.commitOffset("t", 0, 2)
		r.commitOffset("t", 1, 1)
		ready := r.receiveReady(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Start: mq.Latest}))
		require.Len(t, ready, 3)
		for i, want := range []string{"1b", "0c", "1c"} {
			require.Equal(t, want, string(ready[i].Body))
			require.NoError(t, ready[i].Ack())
		}
		require.Equal(t, []int64{3, 3}, []int64{r.groupOffset("t", 0), r.groupOffset("t", 1)})
	})
}

func TestSeekMovesCommittedOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mq.Options{Queues: 2, UnsafeNoSync: true})
		r.sendText("t", "a", "b", "c")
		r.commitOffset("t", 0, 1)
		for to, want := range map[mq.Position][]int64{mq.Latest: {2, 1}, mq.Earliest: {0, 0}} {
			require.NoError(t, r.Seek(t.Context(), "g", "t", to))
			r.reopen()
			require.Equal(t, want, []int64{r.groupOffset("t", 0), r.groupOffset("t", 1)})
		}
	})
}

func TestSendBackClimbsToTheDeadLettersAsInRocketMQ(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t), t.Context()
		m := mq.Message{Topic: "t", Body: proseBody(5000), Tag: "tag", Keys: []string{"k"}}
		sent := r.send(m)
		require.ErrorIs(t, r.Log().SendBack(ctx, "g", 1, 0), mq.ErrNotFound)
		require.ErrorIs(t, r.Log().SendBack(ctx, "", 0, 0), mq.ErrInvalid)

		offset := sent.CommitLogOffset
		for i, delay := range []time.Duration{0, time.Minute} {
			start := time.Now()
			require.NoError(t, r.Log().SendBack(ctx, "g", offset, delay))
			require.NoError(t, r.Log().Wait(ctx, "%RETRY%g", 0, int64(i)))
			require.Equal(t, delay, time.Since(start))
			retry := r.readQueue("%RETRY%g", 0, int64(i))[0]
			require.EqualValues(t, i+1, retry.ReconsumeTimes)
			require.Equal(t, []string{sent.ID, "t", r.recordsOf("t")[0].OffsetID()},
				[]string{retry.Property("UNIQ_KEY"), retry.Property("RETRY_TOPIC"), retry.Property("ORIGIN_MESSAGE_ID")})
			offset = retry.CommitLogOffset
		}
		require.NoError(t, r.Log().SendBack(ctx, "g", offset, -1))
		letters := collect(t, r.DeadLetters(ctx, "g"))
		require.Len(t, letters, 1)
		require.Equal(t, m, letters[0].Message)
		require.Equal(t, 3, letters[0].Attempts)
	})
}

func TestASendBackReachesAConsumerOfItsGroupAndTopicOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoQueueRig(t)
		sent := r.send(textMessage("x"))
		r.commitOffset("t", 0, 0)
		require.NoError(t, r.Log().SendBack(t.Context(), "g", sent.CommitLogOffset, time.Minute))
		r.commitOffset("t", 0, 1)
		r.letRetentionAct()

		otherTopic := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "u"})
		otherGroup := r.consumer(mq.ConsumerOptions{Group: "other", Topic: "t"})
		time.Sleep(time.Minute)
		require.Empty(t, r.readyBodies(otherTopic))
		require.Empty(t, r.readyBodies(otherGroup))
		r.letRetentionAct()

		d := r.receive(r.consumer(groupG))
		require.Equal(t, textMessage("x"), d.Message)
		require.Equal(t, sent.ID, d.ID)
		require.Equal(t, 2, d.Attempt)
		require.Zero(t, r.groupOffset("%RETRY%g", 0))
		require.NoError(t, d.Ack())
		require.EqualValues(t, 1, r.groupOffset("%RETRY%g", 0))
	})
}

// One group reads by turns with a Consumer and with offsets, finishing some
// messages each time. In the end it must have finished them all.
func TestSwitchingBetweenConsumerAndOffsetsLosesNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := switcher{rig: twoQueueRig(t), random: rand.New(rand.NewPCG(seed, 0)), unfinished: map[string]bool{}}
				if seed%4 >= 2 {
					s.opts.Retention = time.Second
					s.reopen()
				}
				require.NoError(t, s.CreateTopic(t.Context(), "%RETRY%g", mq.TopicOptions{}))
				require.NoError(t, s.consumer(groupG).Close())
				for range 40 {
					s.step()
				}
				time.Sleep(3 * time.Hour)
				s.diligent = true
				if seed%2 == 0 {
					s.consume()
				} else {
					s.pull("t", 0)
					s.pull("t", 1)
					s.pull("%RETRY%g", 0)
				}
				require.Empty(t, s.unfinished)
				time.Sleep(time.Minute)
				require.Zero(t, s.stats().Groups[0].Ready+s.stats().Groups[0].Retrying)
				require.Empty(t, s.bodies("t"))
			})
		})
	}
}

type switcher struct {
	*rig
	random     *rand.Rand
	sent       int
	unfinished map[string]bool
	diligent   bool // finish all there is
}

func (s *switcher) step() {
	switch s.random.IntN(10) {
	case 0, 1, 2:
		for range 1 + s.random.IntN(6) {
			s.sent++
			s.unfinished[strconv.Itoa(s.sent)] = true
			s.appendEntries(logEntry(s.random.Int32N(2), strconv.Itoa(s.sent)))
		}
	case 3, 4:
		s.consume()
	case 5, 6:
		s.pull("t", s.random.Int32N(2))
	case 7:
		s.pull("%RETRY%g", 0)
	case 8:
		time.Sleep(5 * time.Second)
	case 9:
		s.reopen()
	}
}

func (s *switcher) consume() {
	c := s.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: -1})
	for _, d := range s.receiveReady(c) {
		dice := s.random.IntN(4)
		if dice < 2 || s.diligent {
			require.NoError(s.t, d.Ack())
			delete(s.unfinished, string(d.Body))
		} else if dice == 2 {
			require.NoError(s.t, d.Nack(errors.New("later")))
		}
	}
	require.NoError(s.t, c.Close())
}

func (s *switcher) pull(topic string, queue int32) {
	for _, record := range s.readQueue(topic, queue, s.groupOffset(topic, queue)) {
		dice := s.random.IntN(5)
		if dice < 3 || s.diligent {
			delete(s.unfinished, string(record.Body))
		} else if dice == 3 {
			err := s.Log().SendBack(s.t.Context(), "g", record.CommitLogOffset, time.Second)
			if s.unfinished[string(record.Body)] || !errors.Is(err, mq.ErrNotFound) { // One that was acked before it was read goes with the next commit.
				require.NoError(s.t, err)
			}
		} else {
			return
		}
		s.commitOffset(topic, queue, record.QueueOffset+1)
	}
}

func TestASwitchToOffsetsDuringACommitExpiresNothingUnacked(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1, Queues: 1}, func(t *testing.T, r *rig) {
		c := r.consumer(groupG)
		other := r.consumer(mq.ConsumerOptions{Group: "other", Topic: "t"})
		r.sendText("t", "a", "b")
		require.Len(t, r.receiveReady(c), 2)
		require.NoError(t, c.Close())
		require.NoError(t, r.Flush(t.Context()))
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Second)
			return commit()
		}))
		r.ackReady(other)
		time.Sleep(time.Second / 2) // those acks are being committed

		r.commitOffset("t", 0, 0)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"a", "b"}, rawBodies(r.readQueue("t", 0, 0)))
	})
}

func TestASwitchToOffsetsBeforeADeleteGroupExpiresNothingUnacked(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1, Queues: 1}, func(t *testing.T, r *rig) {
		c := r.consumer(groupG)
		r.consumer(mq.ConsumerOptions{Group: "other", Topic: "t"})
		r.sendText("t", "a", "b")
		require.Len(t, r.receiveReady(c), 2)
		require.NoError(t, c.Close())
		require.NoError(t, r.Flush(t.Context()))

		r.commitOffset("t", 0, 0)
		require.NoError(t, r.DeleteGroup(t.Context(), "other"))
		time.Sleep(time.Minute)
		require.Equal(t, []string{"a", "b"}, rawBodies(r.readQueue("t", 0, 0)))
	})
}

func TestLogCommitRefusesWhileAnUpdateHoldsAnAck(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		r.sendMany(2, func(_ int, m *mq.Message) { m.OrderKey = "key" })
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		d := r.receive(c)
		err := r.Update(t.Context(), func(tx *mq.Tx) error {
			require.NoError(t, errors.Join(d.AckTx(tx), c.Close()))
			return r.Log().Commit("g", "t", 0, 0)
		})
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.Equal(t, []string{"0", "1"}, r.ackReady(r.worker(mq.ConsumerOptions{Ordered: true})))
	})
}

func TestAGroupWithManyRetriesTurnsToOffsetsAndBackWithoutLoss(t *testing.T) {
	const total, acked = 1500, 7
	for _, retention := range []time.Duration{time.Hour, -1} {
		inBubble(t, mq.Options{Retention: retention, Queues: 2}, func(t *testing.T, r *rig) {
			r.sendMany(total, func(i int, m *mq.Message) { m.Flag = int32(i) })
			c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Minute}})
			r.answerAll(c, func(d *mq.Delivery) error {
				if d.Flag < acked {
					return d.Ack()
				}
				return d.Nack(nil)
			})
			require.NoError(t, c.Close())

			require.NoError(t, r.Log().Commit("g", "t", 0, total/2))
			r.reopen()
			for queue, want := range []int64{total / 2, acked / 2} {
				offset, err := r.Log().Offset("g", "t", int32(queue))
				require.NoError(t, err)
				require.Equal(t, want, offset)
			}
			time.Sleep(time.Minute)
			delivered := r.ackAll(r.worker(mq.ConsumerOptions{}))
			require.IsIncreasing(t, delivered)
			for n := acked; n < total; n += 2 { // These are in the other queue.
				require.Contains(t, delivered, n)
			}
		})
	}
}
