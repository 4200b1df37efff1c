package suite_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The records that wait for a retry outlast their neighbours, and are joined into chunks that span those.
func TestKeysOfDeletedMessagesLeaveTheIndex(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	for _, retryEvery := range []int{2, 7, 50} {
		t.Run(fmt.Sprint("one retry in ", retryEvery), func(t *testing.T) {
			const quota = 2 << 20
			inBubble(t, mq.Options{MaxBytes: quota, Retention: -1}, func(t *testing.T, r *rig) {
				c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Minute}})
				for range 8 {
					sent := r.fillToTheBrim(func(n int) mq.Message {
						m := numbered("t", n, 1)
						m.Keys = numerals(40)
						return m
					})
					for n := range sent {
						if d := r.receive(c); n%retryEvery == 0 {
							require.NoError(t, d.Nack(errors.New("later")))
						} else {
							require.NoError(t, d.Ack())
						}
					}
				}
				time.Sleep(2 * time.Minute)
				r.ackAll(c)
				_, err := r.plainProducer().Send(t.Context(), numbered("t", 0, quota/4))
				require.NoError(t, err)
				r.ackAll(c)
				require.NoError(t, r.Compact(t.Context()))
				require.Less(t, r.stats().Room.Other, int64(128<<10))
			})
		})
	}
}
