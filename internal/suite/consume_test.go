package suite_test

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestEachGroupGetsEveryMessageAndMembersShareThem(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		first, second := r.worker(mq.ConsumerOptions{}), r.worker(mq.ConsumerOptions{})
		r.sendText("t", "a", "b", "c")
		r.expect(first, "a", 1)
		r.expect(second, "b", 1)
		r.expect(first, "c", 1)
		assert.Nil(t, r.poll(second))
		assert.Equal(t, []string{"a", "b", "c"}, r.ackReady(r.worker(mq.ConsumerOptions{Group: "other"})))
	})
}

func TestFirstDeliveriesComeInLogOrderAcrossQueuesAndRestarts(t *testing.T) {
	inBubble(t, mq.Options{Queues: 16}, func(t *testing.T, r *rig) {
		const n = 1500
		r.sendMany(n, func(i int, m *mq.Message) {
			queue := int32(i * i % 16)
			m.Queue = &queue
		})
		var got []string
		for len(got) < n {
			batch, err := r.worker(mq.ConsumerOptions{}).ReceiveBatch(t.Context(), 700)
			require.NoError(t, err)
			for _, d := range batch {
				got = append(got, string(d.Body))
				require.NoError(t, d.Ack())
			}
			r.reopen()
		}
		assert.Equal(t, numerals(n), got)
	})
}

func TestStartIsFixedWhenNewConsumerReturns(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		time.Sleep(time.Second)
		r.sendText("t", "c")
		starts := map[string]mq.Position{"earliest": mq.Earliest, "latest": mq.Latest, "timed": mq.At(time.Now())}
		for group, start := range starts {
			r.worker(mq.ConsumerOptions{Group: group, Start: start})
		}
		killed, err := os.ReadFile(r.path)
		require.NoError(t, err)
		require.NoError(t, r.Close())
		require.NoError(t, os.WriteFile(r.path, killed, 0o600))
		r.open()
		r.sendText("t", "d")
		for group, want := range map[string][]string{"earliest": {"a", "b", "c", "d"}, "latest": {"d"}, "timed": {"c", "d"}} {
			assert.Equal(t, want, r.ackReady(r.worker(mq.ConsumerOptions{Group: group, Start: mq.Latest})), group)
		}
	})
}

func TestAnAckIsOnDiskWithin100ms(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "stuck", "acked")
		c := r.worker(mq.ConsumerOptions{})
		r.receive(c)
		require.NoError(t, r.receive(c).Ack())
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
		killed, err := os.ReadFile(r.path)
		require.NoError(t, err)
		require.NoError(t, r.Close())
		require.NoError(t, os.WriteFile(r.path, killed, 0o600))
		r.open()
		assert.Equal(t, []string{"stuck"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestAWaitingReceiveGetsASendAtOnce(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		p := startReceive(t.Context(), r.worker(mq.ConsumerOptions{}))
		require.False(t, p.returned())
		r.sendText("t", "a")
		require.True(t, p.returned())
		assert.Equal(t, "a", string(p.Body))
	})
}

func TestALapsedHolderCannotAnswerTheRedelivery(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c, start := r.worker(mq.ConsumerOptions{}), time.Now()
		old, again := r.receive(c), r.receive(c)
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, 2, again.Attempt)
		for _, err := range []error{old.Ack(), old.Nack(nil), old.Release(), old.Extend(time.Hour)} {
			assert.ErrorIs(t, err, mq.ErrStale)
		}
		require.NoError(t, again.Ack())
		assert.ErrorIs(t, again.Ack(), mq.ErrStale)
	})
}

func TestExtendOnlyLengthensALease(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c, start := r.worker(mq.ConsumerOptions{}), time.Now()
		d := r.receive(c)
		time.Sleep(30 * time.Second)
		require.NoError(t, d.Extend(time.Hour))
		require.NoError(t, d.Extend(time.Second))
		assert.ErrorIs(t, d.Extend(0), mq.ErrInvalid)
		r.receive(c)
		assert.Equal(t, time.Hour+30*time.Second, time.Since(start))
	})
}

func TestReleaseKeepsTheAttemptAndThePlace(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		for range 3 {
			d := r.expect(c, "a", 1)
			d.Body[0] = '!' // it is the receiver's own
			require.NoError(t, d.Release())
		}
		assert.Equal(t, []string{"a", "b"}, r.ackReady(c))
	})
}

func TestReceivingWaitsAtTheInFlightBounds(t *testing.T) {
	for name, opts := range map[string]mq.ConsumerOptions{"count": {MaxInFlight: 2}, "inflated bytes": {MaxInFlightBytes: 15_000}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendMany(4, func(_ int, m *mq.Message) { m.Body = make([]byte, 10_000) })
				c := r.worker(opts)
				batch, err := c.ReceiveBatch(t.Context(), 10)
				require.NoError(t, err)
				require.Len(t, batch, 2)
				p := startReceive(t.Context(), c)
				require.False(t, p.returned())
				assert.NotNil(t, r.poll(r.worker(opts)), "the bound is per member")
				require.NoError(t, batch[0].Ack())
				assert.True(t, p.returned())
			})
		})
	}
}

func TestBatchWaitCountsFromTheFirstMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c, start := r.worker(mq.ConsumerOptions{BatchWait: 5 * time.Second}), time.Now()
		for _, seconds := range []time.Duration{10, 12, 16, 17, 18, 19} {
			r.send(mq.Message{Topic: "t", Body: []byte("x"), Delay: seconds * time.Second})
		}
		for _, want := range []struct {
			size int
			at   time.Duration
		}{{2, 15 * time.Second}, {3, 18 * time.Second}, {1, 24 * time.Second}} {
			batch, err := c.ReceiveBatch(t.Context(), 3)
			require.NoError(t, err)
			assert.Len(t, batch, want.size)
			assert.Equal(t, want.at, time.Since(start))
		}
		_, err := c.ReceiveBatch(t.Context(), 0)
		assert.ErrorIs(t, err, mq.ErrInvalid)
	})
}

func TestAContextThatEndsDuringBatchWaitKeepsTheBatch(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		batch, err := r.worker(mq.ConsumerOptions{BatchWait: 10 * time.Second}).ReceiveBatch(ctx, 5)
		require.NoError(t, err)
		require.Len(t, batch, 1)
		assert.NoError(t, batch[0].Ack())
	})
}

func TestBatchWaitDoesNotUseUpTheLease(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		c := r.worker(mq.ConsumerOptions{BatchWait: 5 * time.Minute})
		batch, err := c.ReceiveBatch(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, batch, 1)
		start := time.Now()
		assert.Equal(t, 2, r.receive(c).Attempt)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestConsumeRunsConcurrencyHandlersAndKeepsTheirLeases(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(10, nil)
		var started atomic.Int32
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Concurrency: 4}), func(context.Context, *mq.Delivery) error {
			started.Add(1)
			time.Sleep(time.Hour)
			return nil
		})
		for _, want := range []int32{4, 8, 10, 10} {
			assert.Equal(t, want, started.Load())
			time.Sleep(time.Hour)
			synctest.Wait()
		}
		assert.Equal(t, []mq.GroupStats{{Group: "g", Topic: "t", Consumers: 1}}, r.work())
	})
}

func TestAHandlerMayAnswerSendAndCloseForItself(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "answered", "last")
		err := r.worker(mq.ConsumerOptions{MaxAttempts: 1}).Consume(t.Context(), func(ctx context.Context, d *mq.Delivery) error {
			if string(d.Body) == "last" {
				return r.Close()
			}
			_, err := r.p.Send(ctx, mq.Message{Topic: "out", Body: d.Body})
			assert.NoError(t, err)
			assert.NoError(t, d.Ack())
			return assert.AnError
		})
		require.ErrorIs(t, err, mq.ErrClosed)
		r.open()
		assert.Equal(t, []string{"answered"}, r.bodies("out"))
		assert.Empty(t, collect(t, r.DeadLetters(t.Context(), "g")))
		assert.Equal(t, []string{"last"}, r.ackReady(r.worker(mq.ConsumerOptions{})))
	})
}

func TestGroupsWhoseNamesJoinAlikeShareNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		pairs := [][2]string{{"a_b", "c"}, {"a", "b_c"}, {"a", "c"}, {"a%b", "c"}, {"a", "b%c"}}
		r.sendText("c", "c")
		r.sendText("b_c", "b_c")
		r.sendText("b%c", "b%c")
		for _, pair := range pairs {
			assert.Equal(t, pair[1:], r.ackReady(r.worker(mq.ConsumerOptions{Group: pair[0], Topic: pair[1]})))
			r.reopen()
		}
	})
}

func TestBadConsumerOptionsAreRefusedByName(t *testing.T) {
	r := newRig(t)
	for cause, opts := range map[string]mq.ConsumerOptions{
		"group is empty":      {Topic: "t"},
		"topic is empty":      {Group: "g"},
		"the limit is 120":    {Group: strings.Repeat("g", 121), Topic: "t"},
		"has no Group":        {Group: "g", Topic: "t", Broadcast: true},
		"reserved":            {Group: "g", Topic: "%RETRY%g"},
		"Backoff":             {Group: "g", Topic: "t", Backoff: []time.Duration{time.Second, -1}},
		"Concurrency":         {Group: "g", Topic: "t", Concurrency: -1},
		"AckTimeout":          {Group: "g", Topic: "t", AckTimeout: -1},
		"BatchWait":           {Group: "g", Topic: "t", BatchWait: -1},
		"MaxInFlight is":      {Group: "g", Topic: "t", MaxInFlight: -1},
		"MaxInFlightBytes is": {Group: "g", Topic: "t", MaxInFlightBytes: -1},
		"tag is blank":        {Group: "g", Topic: "t", Tags: []string{""}},
	} {
		_, err := r.NewConsumer(opts)
		assert.ErrorIs(t, err, mq.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.Empty(t, r.stats().Topics)
	assert.ErrorIs(t, r.worker(mq.ConsumerOptions{}).Consume(t.Context(), nil), mq.ErrInvalid)
	assert.ErrorIs(t, new(mq.Delivery).Ack(), mq.ErrInvalid)
}

func TestMessagesAndAcksOutliveAReopen(t *testing.T) {
	r := newRig(t, mq.Options{})
	r.sendText("orders", "a", "b", "c")
	c := r.consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"})
	r.receive(c)
	require.NoError(t, r.receive(c).Ack())

	r.reopen()
	c = r.consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"})
	for _, want := range []string{"a", "c"} {
		d := r.receive(c)
		require.Equal(t, want, string(d.Body))
		require.Equal(t, 1, d.Attempt)
	}
	require.Equal(t, []string{"a", "b", "c"}, r.bodies("orders"))
	require.EqualValues(t, 2, r.stats().Groups[0].InFlight)
}
