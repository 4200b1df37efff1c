package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Real goroutines and real time: senders, members that come and go, retries and
// readers all at once. Each message must be counted once, in its key's order.
func TestEverythingAtOnceCountsEachMessageOnceInOrder(t *testing.T) {
	t.Parallel()
	const senders = 8
	each := scaled(40, 600)
	r := newRig(t, mq.Options{UnsafeNoSync: true, Retention: -1})
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	repeat := func(step func() error) {
		background.Go(func() {
			for ctx.Err() == nil {
				if err := step(); ctx.Err() == nil && !assert.NoError(t, err) {
					stop()
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	// member consumes for a moment, and is closed under its handlers.
	member := func(opts mq.ConsumerOptions, h mq.Handler) func() error {
		opts.Topic, opts.Concurrency, opts.Backoff = "t", 3, []time.Duration{time.Millisecond}
		require.NoError(t, r.consumer(opts).Close())
		return func() error {
			c, err := r.NewConsumer(opts)
			if err != nil {
				return err
			}
			time.AfterFunc(rand.N(100*time.Millisecond), func() { _ = c.Close() })
			if err := c.Consume(ctx, h); !errors.Is(err, mq.ErrClosed) {
				return err
			}
			return nil
		}
	}
	// settle acks a message by passing it on, unless it chooses to fail.
	settle := func(ctx context.Context, d *mq.Delivery, also func(*mq.Tx) error) error {
		switch rand.N(10) {
		case 0:
			return assert.AnError
		case 1:
			return d.Release()
		}
		return r.Update(ctx, func(tx *mq.Tx) error {
			if err := d.AckTx(tx); err != nil {
				return err
			} else if rand.N(10) == 0 {
				return assert.AnError
			}
			return errors.Join(also(tx), r.p.SendTx(tx, mq.Message{Topic: "done", Body: d.Body}))
		})
	}
	for range 2 {
		repeat(member(mq.ConsumerOptions{Group: "ordered", Ordered: true, MaxAttempts: -1}, func(ctx context.Context, d *mq.Delivery) error {
			return settle(ctx, d, func(tx *mq.Tx) error {
				last, _ := tx.Get(d.OrderKey)
				count, _ := strconv.Atoi(string(last))
				assert.EqualValues(t, count, d.Flag, d.OrderKey)
				return addToKey(tx, d.OrderKey, 1)
			})
		}))
		repeat(member(mq.ConsumerOptions{Group: "fragile", MaxAttempts: 1}, func(ctx context.Context, d *mq.Delivery) error {
			return settle(ctx, d, func(tx *mq.Tx) error { return addToKey(tx, "once/"+string(d.Body), 1) })
		}))
	}
	repeat(member(mq.ConsumerOptions{Broadcast: true}, func(context.Context, *mq.Delivery) error { return nil }))
	repeat(func() error { _, err := r.Redrive(ctx, "fragile", nil); return err })
	repeat(func() error { time.Sleep(50 * time.Millisecond); return r.Compact(ctx) })
	repeat(func() error {
		_, err := r.Stats(ctx)
		return errors.Join(err, firstErrorOf(r.Messages(ctx, "t", mq.Earliest)), firstErrorOf(r.Lookup(ctx, "t", "key0")))
	})
	repeat(func() error {
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		c, err := r.NewConsumer(mq.ConsumerOptions{Group: "passing", Topic: "t", Ordered: true})
		if err == nil {
			_, err = c.ReceiveBatch(brief, 20)
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return errors.Join(r.Seek(ctx, "passing", "t", mq.Earliest), r.DeleteGroup(ctx, "passing"))
	})

	for sender := range senders {
		background.Go(func() {
			key := fmt.Sprint("key", sender)
			for i := 0; i < each && ctx.Err() == nil; i++ {
				_, err := r.p.Send(ctx, mq.Message{Topic: "t", Body: fmt.Append(nil, key, "-", i), Flag: int32(i), OrderKey: key, Keys: []string{key}})
				assert.NoError(t, err)
			}
		})
	}
	done := r.consumer(mq.ConsumerOptions{Topic: "done", Broadcast: true})
	for i := range 2 * senders * each {
		d, err := done.Receive(ctx)
		if err != nil {
			t.Fatalf("%v after %d messages: %+v", err, i, r.stats())
		}
		require.NoError(t, d.Ack())
	}
	stop()
	background.Wait()

	r.reopen()
	require.NoError(t, r.View(t.Context(), func(tx *mq.Tx) error {
		counts := scanned(t, tx, "once/")
		assert.Len(t, counts, senders*each)
		for _, count := range counts {
			require.Equal(t, "=1", count[len(count)-2:], count)
		}
		return nil
	}))
	for _, g := range r.work() {
		if g.Group != "passing" {
			assert.Equal(t, mq.GroupStats{Group: g.Group, Topic: "t"}, g)
		}
	}
}
