package mqtest_test

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func delayed(body string, d time.Duration) mq.Message {
	return mq.Message{Topic: "orders", Body: []byte(body), Delay: d}
}

func consume(t *testing.T, c *mq.Consumer, result func(*mq.Delivery) error) {
	go func() { _ = c.Consume(t.Context(), func(_ context.Context, d *mq.Delivery) error { return result(d) }) }()
}

func TestAdvanceFiresDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mqtest.Advance(t, b, 24*time.Hour)
		start := mqtest.Now(b)
		assert.Equal(t, 24*time.Hour, start.Sub(time.Now().Round(0)))
		require.NoError(t, send(t, b, delayed("second", time.Hour)))
		require.NoError(t, send(t, b, mq.Message{Topic: "orders", Body: []byte("first"), DeliverAt: start.Add(30 * time.Minute)}))
		require.NoError(t, send(t, b, mq.Message{Topic: "other", Body: []byte("x"), Delay: time.Hour}))
		waiting := mqtest.Waiting(t, b, "orders")
		require.Len(t, waiting, 2)
		assert.Equal(t, "first", string(waiting[0].Body))
		assert.Equal(t, 30*time.Minute, waiting[0].DeliverAt.Sub(start))
		assert.Equal(t, time.Hour, waiting[1].DeliverAt.Sub(start))

		mqtest.Advance(t, b, 30*time.Minute-time.Millisecond)
		assert.Empty(t, sent(t, b))
		mqtest.Advance(t, b, time.Millisecond)
		assert.Equal(t, []string{"first"}, sent(t, b))
		assert.Len(t, mqtest.Waiting(t, b, "orders"), 1)
		assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Advance(t, b, -1) }), "negative")
	})
}

func testChecks(t *testing.T) {
	b := mqtest.New(t)
	var checks atomic.Int32
	unknown := errors.New("unknown")
	p, err := b.NewProducer(mq.ProducerOptions{Group: "shop", CheckInterval: 30 * time.Minute, Check: func(_ context.Context, half mq.Record) (bool, error) {
		checks.Add(1)
		if half.System["TRANSACTION_CHECK_TIMES"] != "10" {
			return false, unknown
		}
		return true, nil
	}})
	require.NoError(t, err)
	for range 3 {
		_, err = p.SendInTransaction(t.Context(), order("half"), func(context.Context, mq.Record) (bool, error) { return false, unknown })
		require.ErrorIs(t, err, unknown)
	}
	for round := range 10 {
		mqtest.Advance(t, b, min(time.Duration(round+1)*30*time.Minute, time.Hour)-time.Minute)
		require.EqualValues(t, 3*round, checks.Load())
		mqtest.Advance(t, b, time.Minute)
		require.EqualValues(t, 3*round+3, checks.Load())
	}
	assert.Len(t, sent(t, b), 3)
}

func TestAdvanceAwaitsChecks(t *testing.T) {
	t.Run("in real time", testChecks)
	t.Run("in a bubble", func(t *testing.T) { synctest.Test(t, testChecks) })
}

func TestAdvanceOutlastsACheckThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		p, err := b.NewProducer(mq.ProducerOptions{Group: "shop", Check: func(ctx context.Context, _ mq.Record) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}})
		require.NoError(t, err)
		_, err = p.SendInTransaction(t.Context(), order("half"), func(context.Context, mq.Record) (bool, error) { return false, assert.AnError })
		require.Error(t, err)
		start := time.Now()
		mqtest.Advance(t, b, time.Hour)
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestWaitIdleAwaitsOnlyANearDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		consume(t, billing(t, b), func(*mq.Delivery) error { return nil })
		require.NoError(t, send(t, b, delayed("near", 100*time.Millisecond)))
		require.NoError(t, send(t, b, delayed("distant", time.Second)))
		mqtest.WaitIdle(t, b, "billing", time.Hour)
		assert.Equal(t, []string{"near 1 acked"}, story(t, b))
	})
}

func TestSentRemembersConsumedMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for retention, kept := range map[time.Duration]int{0: 1, time.Hour: 0} {
			b := mqtest.New(t, mq.Options{Retention: retention})
			mqtest.Seed(t, b, "orders", "old")
			consume(t, billing(t, b), func(*mq.Delivery) error { return nil })
			mqtest.WaitIdle(t, b, "billing", time.Minute)
			for range 10 {
				mqtest.Advance(t, b, 365*24*time.Hour)
			}
			assert.Len(t, sent(t, b), kept)
		}
	})
}

func TestAdvanceRefusesMoreThanACentury(t *testing.T) {
	const year = 365 * 24 * time.Hour
	b := mqtest.New(t)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Advance(t, b, math.MaxInt64) }), "100 years")
	mqtest.Advance(t, b, 60*year)
	assert.Contains(t, failureOf(t, func(t testing.TB) { mqtest.Advance(t, b, 60*year) }), "100 years")
	assert.WithinDuration(t, time.Now().Add(60*year), mqtest.Now(b), time.Hour)
}
