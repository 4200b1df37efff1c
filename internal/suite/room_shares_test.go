package suite_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestTopicsThatAreReadShareTheRoomForRetries(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const messages, many = 300, 255
	worker := mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}}
	for name, test := range map[string]struct {
		others      mq.ConsumerOptions
		count, want int
	}{
		"other topics":  {mq.ConsumerOptions{Group: "other", Topics: numerals(many)}, 1, 8},
		"other workers": {worker, many, 256},
		"broadcasts":    {mq.ConsumerOptions{Broadcast: true, Topic: "t"}, many, 256},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: 8 << 20}, func(t *testing.T, r *rig) {
				r.consumer(worker)
				r.consumer(test.others)
				r.sendNumbered("t", 0, messages, 10_000)
				r.opts.MaxBytes = 1 << 20
				r.reopen()
				var other *mq.Consumer
				for range test.count {
					other = r.consumer(test.others)
				}
				c, retries := r.consumer(worker), 0
				go func() {
					for d, err := c.Receive(t.Context()); err == nil && d.Nack(errors.New("later")) == nil; d, err = c.Receive(t.Context()) {
						retries++
					}
				}()
				settle := func() int {
					time.Sleep(time.Minute)
					synctest.Wait()
					return retries
				}
				require.Equal(t, test.want, settle())
				require.NoError(t, other.Close())
				require.Equal(t, 256, settle(), "a consumer that was held back goes on")
			})
		})
	}
}
