package docs_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

// The README and the page on testing quote these tests.

// startBilling stands for the code under test.
func startBilling(t *testing.T, b *mq.Broker) {
	p := must(b.NewProducer(mq.ProducerOptions{}))
	c := must(b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
	go func() {
		_ = c.Consume(t.Context(), func(ctx context.Context, d *mq.Delivery) error {
			_, err := p.Send(ctx, mq.Message{Topic: "invoices", Body: d.Body})
			return err
		})
	}()
}

func TestOrderIsInvoiced(t *testing.T) {
	b := mqtest.New(t)
	startBilling(t, b) // your code
	mqtest.Seed(t, b, "orders", "tea")

	mqtest.WaitIdle(t, b, "billing", time.Minute)
	require.Len(t, mqtest.Sent(t, b, "invoices"), 1)
}

func TestReminderComesAfterHalfAnHour(t *testing.T) {
	b := mqtest.New(t)
	remindIn := func(delay time.Duration) {
		must(must(b.NewProducer(mq.ProducerOptions{})).Send(t.Context(), mq.Message{Topic: "reminders", Body: []byte("pay"), Delay: delay}))
	}

	remindIn(30 * time.Minute) // your code

	mqtest.Advance(t, b, 29*time.Minute)
	require.Empty(t, mqtest.Sent(t, b, "reminders"))
	mqtest.Advance(t, b, time.Minute)
	require.Len(t, mqtest.Sent(t, b, "reminders"), 1)
}

func TestOrderDiesIfNoInvoiceCanBeSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mqtest.New(t)
		mqtest.Seed(t, b, "orders", "tea")
		mqtest.FailSends(t, b, func(mq.Record) error { return errors.New("no invoices today") })
		startBilling(t, b)

		mqtest.WaitIdle(t, b, "billing", 6*time.Hour)
		require.Len(t, mqtest.Deliveries(t, b, "billing"), 17)
		require.Len(t, mqtest.Sent(t, b, "%DLQ%billing"), 1)
	})
}
