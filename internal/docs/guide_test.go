package docs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

// The guide and the pages on operations and on edge buffers quote these tests.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestBillingOrders(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		ctx, billed := t.Context(), make(chan string, 1)
		bill := func(_ context.Context, order []byte) error {
			billed <- string(order)
			return nil
		}

		b, err := mq.Open("queue.db", mq.Options{})
		require.NoError(t, err)
		defer b.Close()

		p, err := b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		sent, err := p.Send(ctx, mq.Message{Topic: "orders", Body: []byte("tea")})
		require.NoError(t, err)

		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders", Concurrency: 8})
		require.NoError(t, err)
		go func() {
			err := c.Consume(ctx, func(ctx context.Context, d *mq.Delivery) error {
				return bill(ctx, d.Body) // nil acks; an error or a panic means a retry
			})
			assert.ErrorIs(t, err, mq.ErrClosed)
		}()
		require.Equal(t, mq.StateAcked, must(b.Wait(ctx, "billing", "orders", sent.ID)).State)
		require.Equal(t, "tea", <-billed)

		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		err = b.Shutdown(ctx)
		require.NoError(t, err)
		synctest.Wait()
	})
}

func TestRedrivingDeadLetters(t *testing.T) {
	ctx, b := t.Context(), mqtest.New(t)
	mqtest.Seed(t, b, "orders", "tea", "milk")
	c := must(b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders", MaxAttempts: 1}))
	for _, cause := range []string{"bank offline", "card declined"} {
		require.NoError(t, must(c.Receive(ctx)).Nack(errors.New(cause)))
	}

	n, err := b.Redrive(ctx, "billing", func(l mq.DeadLetter) bool { return l.LastError == "bank offline" })

	require.Equal(t, 1, must(n, err))
	require.Equal(t, "tea", string(must(c.Receive(ctx)).Body))
}

func TestFiltering(t *testing.T) {
	ctx, b := t.Context(), mqtest.New(t)
	p := must(b.NewProducer(mq.ProducerOptions{}))
	for _, order := range [][2]string{{"placed", "de"}, {"paid", "us"}, {"paid", "fr"}} {
		properties := map[string]string{"region": order[1], "price": "2.5"}
		must(p.Send(ctx, mq.Message{Topic: "orders", Body: []byte(order[1]), Tag: order[0], Properties: properties}))
	}

	c, err := b.NewConsumer(mq.ConsumerOptions{Group: "vat", Topic: "orders",
		Tags: []string{"paid", "refunded"}, Where: "region IN ('de', 'fr') AND price > 2"})

	require.Equal(t, "fr", string(must(must(c, err).Receive(ctx)).Body))
}

func TestTakingEffectOnce(t *testing.T) {
	ctx, b := t.Context(), mqtest.New(t)
	mqtest.Seed(t, b, "orders", "tea")
	p := must(b.NewProducer(mq.ProducerOptions{}))
	d := must(must(b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"})).Receive(ctx))

	for _, want := range []error{nil, mq.ErrStale} {
		err := b.Update(ctx, func(tx *mq.Tx) error {
			return errors.Join(
				d.AckTx(tx),
				tx.Put("paid/"+d.ID, d.Body),
				p.SendTx(tx, mq.Message{Topic: "receipts", Body: d.Body}),
			)
		})
		require.ErrorIs(t, err, want)
	}
	require.Len(t, mqtest.Sent(t, b, "receipts"), 1)
}

func TestSendingWithAnotherDatabase(t *testing.T) {
	ctx, b := t.Context(), mqtest.New(t)
	m, orders := mq.Message{Topic: "orders", Body: []byte("tea")}, make(chan string, 1)
	insertOrder := func(_ context.Context, id string) error {
		orders <- id
		return os.ErrDeadlineExceeded // The row is stored, but the answer is lost.
	}
	orderExists := func(_ context.Context, id string) (bool, error) { return <-orders == id, nil }

	p, err := b.NewProducer(mq.ProducerOptions{Group: "checkout",
		Check: func(ctx context.Context, half mq.Record) (bool, error) { return orderExists(ctx, half.ID) }})
	require.NoError(t, err)
	_, err = p.SendInTransaction(ctx, m, func(ctx context.Context, half mq.Record) (bool, error) {
		return true, insertOrder(ctx, half.ID)
	})

	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Empty(t, mqtest.Sent(t, b, "orders"))
	mqtest.Advance(t, b, time.Minute)
	require.Len(t, mqtest.Sent(t, b, "orders"), 1)
}

func TestCheckingHealthAndBackingUp(t *testing.T) {
	ctx, b := t.Context(), mqtest.New(t)
	mqtest.Seed(t, b, "orders", "tea")
	must(b.NewConsumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
	require.NoError(t, b.Pause(ctx, "billing"))
	var reported []mq.ConcernKind
	report := func(kind mq.ConcernKind, _ bool, _, _ string) { reported = append(reported, kind) }

	stats, err := b.Stats(ctx)
	require.NoError(t, err)
	for _, c := range stats.Concerns { // empty while all is well
		report(c.Kind, c.Urgent, c.Summary, c.Advice)
	}
	require.Equal(t, []mq.ConcernKind{mq.ConcernPaused}, reported)

	file := must(os.Create(filepath.Join(t.TempDir(), "copy.db")))
	err = errors.Join(b.Backup(ctx, file), file.Sync(), file.Close())
	require.NoError(t, err)
	restored := must(mq.Open(file.Name(), mq.Options{ReadOnly: true}))
	defer restored.Close()
	require.Len(t, mqtest.Sent(t, restored, "orders"), 1)
}

func TestBufferingReadingsThroughADayOffline(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		ctx, backOnline := t.Context(), time.Now().Add(24*time.Hour)
		var taken, uploaded []string
		upload := func(_ context.Context, batch []*mq.Delivery) error {
			if time.Now().Before(backOnline) {
				return errors.New("network is unreachable")
			}
			for _, d := range batch {
				uploaded = append(uploaded, string(d.Body))
			}
			return nil
		}

		b, err := mq.Open("buffer.db", mq.Options{MaxBytes: 256 << 20, DropOldest: true, Retention: -1})
		require.NoError(t, err)
		defer b.Close()

		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "upload", Topic: "readings",
			BatchWait: time.Second, Timeout: time.Minute, Jitter: 0.2})
		require.NoError(t, err)
		uploader := func(ctx context.Context, batch []*mq.Delivery) error {
			if err := upload(ctx, batch); err != nil {
				return mq.Outage(err) // Try again later, for as long as it takes.
			}
			return nil
		}
		go c.ConsumeBatch(ctx, 500, uploader) //nolint:errcheck // It returns when the broker is closed.

		p, err := b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		for hour := range 24 {
			reading := fmt.Append(nil, "reading ", hour)
			_, err = p.Send(ctx, mq.Message{Topic: "readings", Body: reading})
			require.NoError(t, err)
			taken = append(taken, string(reading))
			time.Sleep(time.Hour)
		}

		mqtest.WaitIdle(t, b, "upload", 5*time.Minute)
		require.Equal(t, taken, uploaded)
	})
}

func TestThePageOnEndsHasEveryEnd(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/ends.md")))
	for _, count := range reflect.VisibleFields(reflect.TypeFor[mq.EndStats]()) {
		assert.Contains(t, page, "`"+count.Name+"`")
	}
	states := regexp.MustCompile(`State = "(.*?)"`).FindAllStringSubmatch(string(must(os.ReadFile("../../status.go"))), -1)
	require.NotEmpty(t, states)
	for _, state := range states {
		if mq.State(state[1]).Ended() {
			assert.Contains(t, page, "`"+state[1]+"`")
		}
	}
}
