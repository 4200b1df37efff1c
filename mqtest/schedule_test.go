package mqtest_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func TestARescheduledMessageHasItsNewTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		consume(t, billing(t, b), func(*mq.Delivery) error { return nil })
		require.NoError(t, send(t, b, delayed("moved", time.Hour)))
		soon := mqtest.Now(b).Add(100 * time.Millisecond)
		require.NoError(t, b.Reschedule(t.Context(), "orders", mqtest.Waiting(t, b, "orders")[0].ID, soon))
		assert.WithinDuration(t, soon, mqtest.Waiting(t, b, "orders")[0].DeliverAt, 0)
		mqtest.WaitIdle(t, b, "billing", time.Second)
		assert.Equal(t, []string{"moved 1 acked"}, story(t, b))
		assert.Empty(t, mqtest.Waiting(t, b, "unknown"))
	})
}

func TestWaitingListsAConsumersRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mqtest.Seed(t, b, "orders", "later", "sooner", "held")
		held, err := billing(t, b).ReceiveBatch(t.Context(), 3)
		require.NoError(t, err)
		require.NoError(t, held[0].Nack(mq.RetryAfter(time.Hour, assert.AnError)))
		require.NoError(t, held[1].Nack(mq.Snooze(time.Minute)))
		waiting := mqtest.Waiting(t, b, "%RETRY%billing")
		require.Len(t, waiting, 2)
		assert.Equal(t, "sooner", string(waiting[0].Body))
		assert.Equal(t, time.Minute, waiting[0].DeliverAt.Sub(mqtest.Now(b)))
		assert.Equal(t, time.Hour, waiting[1].DeliverAt.Sub(mqtest.Now(b)))
		assert.Empty(t, mqtest.Waiting(t, b, "%RETRY%shipping"))
	})
}

func TestFailureNamesOnlyWhatIsStillStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		c := billing(t, b)
		require.NoError(t, send(t, b, mq.Message{Topic: "orders", Body: []byte("expired"), ExpireAt: mqtest.Now(b).Add(time.Second)}))
		mqtest.Seed(t, b, "orders", "discarded", "stuck")
		held, err := c.ReceiveBatch(t.Context(), 3)
		require.NoError(t, err)
		require.NoError(t, held[0].Nack(assert.AnError))
		require.NoError(t, held[1].Nack(mq.Permanent(assert.AnError)))
		require.NoError(t, held[2].Nack(mq.Outage(errors.New("bank is down"))))
		_, err = b.Discard(t.Context(), "billing", func(mq.DeadLetter) bool { return true })
		require.NoError(t, err)
		require.NoError(t, b.Pause(t.Context(), "billing"))

		failure := failureOf(t, func(t testing.TB) { mqtest.WaitIdle(t, b, "billing", 5*time.Second) })
		assert.Contains(t, failure, "the group is paused")
		assert.Contains(t, failure, "attempt 1 released; last error: bank is down")
		assert.NotContains(t, failure, "expired")
		assert.NotContains(t, failure, "discarded")
	})
}

func TestAdvanceSendsTicks(t *testing.T) {
	test := func(t *testing.T) {
		b := mqtest.New(t)
		p, err := b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		// Its ticks are a day apart from its start, so none comes in real time.
		job := mq.Periodic{Name: "report", Schedule: dayAfter{}, CatchUp: true, Message: func(time.Time) mq.Message { return order("report") }}
		go func() { _ = p.SendEvery(t.Context(), job) }()
		for days, total := 1, 1; days < 10; days, total = days+1, total+days+1 {
			mqtest.Advance(t, b, time.Duration(days)*24*time.Hour)
			require.Len(t, sent(t, b), total)
		}
	}
	t.Run("in real time", test)
	t.Run("in a bubble", func(t *testing.T) { synctest.Test(t, test) })
}

type dayAfter struct{}

func (dayAfter) Next(t time.Time) time.Time { return t.Add(24 * time.Hour) }

func TestAHandlerMayAdvanceWhileTheTestWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mqtest.Seed(t, b, "orders", "slow")
		consume(t, billing(t, b), func(*mq.Delivery) error {
			mqtest.Advance(t, b, time.Second)
			return nil
		})
		synctest.Wait()
		assert.Equal(t, []string{"slow 1 acked"}, story(t, b))
	})
}
