package suite_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestAGroupFarBehindItsRateIsAConcern(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: 0.01}, {KeyRate: 0.01}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendMany(50, func(_ int, m *mq.Message) { m.OrderKey = "one" })
			startConsume(t.Context(), r.worker(opts), takes(0))
			time.Sleep(59 * time.Minute)
			r.staysHealthy(time.Minute)
			assert.Contains(t, r.concerns("behind g")[0].Advice, "rate")
			time.Sleep(time.Hour)
			r.concerns()
		})
	}
}

func TestARateDoesNotHideThatNothingReceives(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: 100}, {KeyRate: 100}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.worker(opts)
			r.sendMany(490, nil)
			time.Sleep(31 * time.Second)
			r.concerns("stalled g")
		})
	}
}

func TestARateDoesNotExcuseAConsumerWithoutOne(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(100, nil)
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Rate: 0.01}), takes(0))
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), takes(2*time.Second))
		time.Sleep(61 * time.Second)
		r.concerns("behind g")
	})
}

func TestTheLongestWaitsThatOptionsAllowAreNoStall(t *testing.T) {
	for _, opts := range []mq.ConsumerOptions{{Rate: math.SmallestNonzeroFloat64}, {BatchWait: math.MaxInt64}} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			r.sendText("t", "a", "b")
			r.consumeBatches(opts)
			time.Sleep(59 * time.Minute)
			r.concerns()
			assert.Positive(t, r.stats().Groups[0].OldestAge)
		})
	}
}

// consumeBatches acks batches of up to 100 until the test ends.
func (r *rig) consumeBatches(opts mq.ConsumerOptions) {
	c := r.worker(opts)
	go func() {
		_ = c.ConsumeBatch(r.t.Context(), 100, func(context.Context, []*mq.Delivery) error { return nil }) // It ends with the test.
	}()
}

func TestGatheringABatchIsHealthy(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.consumeBatches(mq.ConsumerOptions{BatchWait: 10 * time.Minute})
		r.sendText("t", "lonely")
		r.staysHealthy(11 * time.Minute)
		assert.EqualValues(t, 1, r.stats().Groups[0].Ended.Acked)
	})
}

func TestSlowJobsAreKnownAsSuchAfterAReopen(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "first")
		d := r.receive(r.worker(mq.ConsumerOptions{AckTimeout: time.Hour}))
		time.Sleep(3 * time.Minute)
		require.NoError(t, d.Ack())
		r.reopen()
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), takes(time.Hour))
		r.sendText("t", "second")
		r.staysHealthy(6 * time.Minute)
		time.Sleep(5 * time.Second)
		r.concerns("stalled g")
	})
}

func TestAFailureThatHoldsUpAnOrderedGroupIsAConcern(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(490, func(_ int, m *mq.Message) { m.OrderKey = "ledger" })
		mended := time.Now().Add(10 * time.Minute)
		handle := func(context.Context, *mq.Delivery) error {
			if time.Now().Before(mended) {
				return errors.New("unknown account")
			}
			return mq.Snooze(24 * time.Hour)
		}
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Ordered: true}), handle)
		r.staysHealthy(time.Minute)
		assert.Equal(t, "unknown account", r.concerns("failing g")[0].Error)

		r.reopen()
		startConsume(t.Context(), r.worker(mq.ConsumerOptions{Ordered: true}), handle)
		time.Sleep(time.Minute)
		r.concerns("failing g")
		time.Sleep(time.Hour)
		r.concerns() // A snooze is a wait that the handler has chosen.
	})
}
