package suite_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
)

// exhaustRoom reopens the store with a limit below what it holds, so that groups with many retries get no first deliveries.
func (r *rig) exhaustRoom() {
	r.sendMany(1000, func(_ int, m *mq.Message) { m.Topic, m.Body = "other", bulkNoise[:2000] })
	r.opts.MaxBytes = 1 << 20
	r.reopen()
}

func TestAKeysRetryThatIsGivenBackReturnsInAFullStore(t *testing.T) {
	t.Parallel()
	for name, giveBack := range map[string]func(*rig, *mq.Consumer) error{
		"Release": func(r *rig, c *mq.Consumer) error { return r.receive(c).Release() },
		"Outage":  func(r *rig, c *mq.Consumer) error { return r.receive(c).Nack(mq.Outage(errors.New("down"))) },
		"Close": func(r *rig, c *mq.Consumer) error {
			r.receive(c)
			return c.Close()
		},
		"a trial": func(r *rig, c *mq.Consumer) error { return errorOnly(attach.HasReady(r.t.Context(), c)) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				opts := mq.ConsumerOptions{KeyConcurrency: 5, Backoff: []time.Duration{24 * time.Hour}}
				r.sendMany(301, func(n int, m *mq.Message) { m.OrderKey = strconv.Itoa(n) })
				r.answerAll(r.worker(opts), func(d *mq.Delivery) error {
					if d.OrderKey == "0" {
						return d.Nack(mq.RetryAfter(time.Minute, errors.New("soon")))
					}
					return d.Nack(errors.New("later"))
				})
				r.exhaustRoom()
				time.Sleep(2 * time.Minute)
				require.NoError(t, giveBack(r, r.worker(opts)))
				time.Sleep(time.Hour)
				require.Len(t, r.ackAll(r.worker(opts)), 1)
			})
		})
	}
}

func TestRetriesThatAreAbortedHoldBackNoKeyInAFullStore(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		opts := mq.ConsumerOptions{KeyConcurrency: 1, Backoff: []time.Duration{time.Hour}, AckTimeout: 100 * time.Hour}
		r.sendMany(300, func(n int, m *mq.Message) { m.OrderKey, m.UniqueKey = "busy", strconv.Itoa(n) })
		r.answerAll(r.worker(opts), func(d *mq.Delivery) error { return d.Nack(errors.New("later")) })
		r.sendMany(1, func(_ int, m *mq.Message) { m.OrderKey = "quiet" })
		r.exhaustRoom()
		time.Sleep(2 * time.Hour)
		c := r.worker(opts)
		require.Equal(t, "0", r.receive(c).UniqueKey)
		require.Empty(t, r.ackAll(c))
		for n := 2; n < 300; n++ {
			require.NoError(t, r.Abort(t.Context(), "t", strconv.Itoa(n)))
		}
		require.Len(t, r.ackAll(c), 1)
	})
}
