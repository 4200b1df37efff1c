package suite_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// sendKeyed sends bodies whose first letter is their OrderKey, or "-" for none.
func (r *rig) sendKeyed(bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		m := mq.Message{Topic: "t", Body: []byte(body)}
		if body[0] != '-' {
			m.OrderKey = body[:1]
		}
		r.send(m)
	}
}

func TestAKeyWaitsAcrossRetriesMembersAndRestartsWhileOthersFlow(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{Ordered: true}
		r.sendKeyed("a1", "a2", "-1", "b1", "-2", "b2", "a3")
		first, second := r.worker(opts), r.worker(opts)
		failing := r.expect(first, "a1", 1)
		r.expect(first, "-1", 1)
		assert.Equal(t, []string{"b1", "-2", "b2"}, r.ackReady(second))
		require.NoError(t, failing.Nack(nil))
		assert.Nil(t, r.poll(second))

		r.reopen()
		c := r.worker(opts)
		r.sendKeyed("a4", "b3")
		assert.Equal(t, []string{"-1", "b3"}, r.ackReady(c))
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"a1", "a2", "a3", "a4"}, r.ackReady(c))
	})
}

func TestDeadLetteringFreesTheKey(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendKeyed("a1", "a2", "a3")
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		batch, err := c.ReceiveBatch(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, batch, 1)
		require.NoError(t, batch[0].Nack(mq.Permanent(nil)))
		second := r.expect(c, "a2", 1)

		_, err = r.Redrive(t.Context(), "g", nil)
		require.NoError(t, err)
		assert.Nil(t, r.poll(c), "a redriven message waits for its key too")
		require.NoError(t, second.Ack())
		assert.Equal(t, []string{"a3", "a1"}, r.ackReady(c))
	})
}

func TestWithoutOrderedAKeyHoldsNothingBack(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendKeyed("a1", "a2")
		c := r.worker(mq.ConsumerOptions{})
		assert.Equal(t, r.expect(c, "a1", 1).QueueID, r.expect(c, "a2", 1).QueueID)
	})
}

// The long form's backlog is more than a group may hold unsaved.
func TestAMessageIsReachedBehindALongParkedBacklog(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		n := scaled(3000, 35_000)
		r.sendMany(n, func(_ int, m *mq.Message) { m.OrderKey = "a" })
		r.sendKeyed("b1")
		c := r.worker(mq.ConsumerOptions{Ordered: true})
		head := r.expect(c, "0", 1)
		r.expect(c, "b1", 1)
		require.NoError(t, head.Ack())
		r.expect(c, "1", 1)
		assert.EqualValues(t, n-2, r.stats().Groups[0].Ready)
	})
}

func TestBroadcastConsumersEachGetEverythingAndLeaveNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		join := func(start mq.Position) *mq.Consumer {
			return r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true, Start: start})
		}
		r.sendText("t", "a")
		early, late := join(mq.Earliest), join(mq.Latest)
		r.sendText("t", "b")
		assert.Equal(t, []string{"a", "b"}, r.ackReady(early))
		assert.Equal(t, []string{"b"}, r.ackReady(late))
		assert.Empty(t, r.stats().Groups)
		r.reopen()
		assert.Equal(t, []string{"a", "b"}, r.ackReady(join(mq.Earliest)))
	})
}

func TestABroadcastConsumerPinsNothing(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		slow := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true})
		r.sendText("t", "failed")
		require.NoError(t, r.receive(slow).Nack(nil))
		r.sendText("t", "missed")
		r.ackReady(r.worker(mq.ConsumerOptions{}))
		require.NoError(t, r.Flush(t.Context()))
		require.NoError(t, r.Compact(t.Context()))
		assert.Empty(t, r.bodies("t"))
		r.sendText("t", "next")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"next"}, r.ackReady(slow))
		assert.Zero(t, r.stats().Damaged)
	})
}

func TestABroadcastConsumerRetriesInOrderAndThenGivesUp(t *testing.T) {
	var log loggedText
	inBubble(t, mq.Options{Logger: log.logger()}, func(t *testing.T, r *rig) {
		r.sendKeyed("a1", "a2")
		c := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true, Ordered: true, MaxAttempts: 2})
		require.NoError(t, r.expect(c, "a1", 1).Nack(nil))
		assert.Nil(t, r.poll(c))
		time.Sleep(10 * time.Second)
		require.NoError(t, r.expect(c, "a1", 2).Nack(nil))
		d := r.expect(c, "a2", 1)
		assert.NoError(t, r.Update(t.Context(), d.AckTx))
		assert.Contains(t, log.String(), "gives up")
		assert.Len(t, r.stats().Topics, 1)
	})
}

func TestAnOrderedBroadcastConsumerForgetsFinishedKeys(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 35_000
		r.sendMany(n, func(i int, m *mq.Message) { m.OrderKey = strconv.Itoa(i) })
		handled := 0
		c := r.consumer(mq.ConsumerOptions{Topic: "t", Broadcast: true, Ordered: true})
		startConsume(t.Context(), c, func(context.Context, *mq.Delivery) error { handled++; return nil })
		assert.Equal(t, n, handled)
	})
}
