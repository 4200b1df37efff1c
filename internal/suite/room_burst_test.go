package suite_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Messages that wait behind their key are rows, and so many of them must be stored before more are read.
func TestABatchWaitsForTheCommitOfABacklogBehindOneKey(t *testing.T) {
	t.Parallel()
	const size, apart = 100, 200
	for name, opts := range map[string]mq.ConsumerOptions{"ordered": {Ordered: true}, "key concurrency": {KeyConcurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				opts.Group, opts.Topic, opts.BatchWait = "g", "t", time.Hour
				c, p := r.consumer(opts), r.plainProducer()
				for n := range size * apart {
					m := numbered("t", n, 1)
					m.OrderKey = "hot"
					if n%apart == apart-1 {
						m.OrderKey = strconv.Itoa(n)
					}
					require.NoError(t, p.SendOneway(t.Context(), m))
				}
				require.NoError(t, r.Flush(t.Context()))
				r.slowCommits()
				ds, err := c.ReceiveBatch(t.Context(), size)
				require.NoError(t, err)
				assert.Len(t, ds, size)
			})
		})
	}
}

func TestAGroupThatFailsNowAndThenDoesNotWaitWithOneThatAlwaysFails(t *testing.T) {
	t.Parallel()
	const messages = 30_000
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		topics := numerals(300)
		opts := mq.ConsumerOptions{Group: "failing", Topics: topics, Backoff: []time.Duration{time.Hour}}
		failing := r.consumer(opts)
		opts.Group = "healthy"
		healthy, p := r.consumer(opts), r.plainProducer()
		for n := range messages {
			require.NoError(t, p.SendOneway(t.Context(), numbered(topics[n%len(topics)], n, 1)))
		}
		require.NoError(t, r.Flush(t.Context()))
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(50 * time.Millisecond)
			return commit()
		}))

		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			for d, err := failing.Receive(ctx); err == nil; d, err = failing.Receive(ctx) {
				assert.NoError(t, d.Nack(errors.New("always")))
			}
		})
		for n := range 100 {
			time.Sleep(time.Millisecond)
			start := time.Now()
			d := r.receive(healthy)
			require.Zero(t, time.Since(start), "the wait for message %d", n)
			if n%10 == 0 {
				require.NoError(t, d.Nack(errors.New("now and then")))
			} else {
				require.NoError(t, d.Ack())
			}
		}
	})
}
