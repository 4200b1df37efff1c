package suite_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// Jitter brings retries back in no order, so each answer changes another page of rows.
func TestScatteredRetriesKeepTheFileWithinItsQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	quota := int64(scaled(4, 16)) << 20
	for name, test := range map[string]struct{ topics, groups, keyConcurrency int }{
		"one topic": {1, 1, 0}, "many topics": {20, 2, 0}, "behind their keys": {3, 1, 30},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: quota, Retention: -1}, func(t *testing.T, r *rig) {
				var consumers []*mq.Consumer
				for _, group := range numerals(test.groups) {
					consumers = append(consumers, r.consumer(mq.ConsumerOptions{
						Group: group, Topics: numerals(test.topics), KeyConcurrency: test.keyConcurrency,
						Backoff: []time.Duration{time.Minute}, Jitter: 0.5,
					}))
				}
				unacked := test.groups * r.fillUntilFull(60, func(n int) mq.Message {
					topic := strconv.Itoa(n % test.topics)
					return mq.Message{Topic: topic, OrderKey: topic, Body: []byte("x")}
				})
				for round := 0; unacked > 0; round++ {
					require.Less(t, round, 20, "the store does not drain")
					for _, c := range consumers {
						r.answerAll(c, func(d *mq.Delivery) error {
							if d.Attempt < 3 {
								return d.Nack(errors.New("the bank is down, so try again later"))
							}
							unacked--
							return d.Ack()
						})
					}
					time.Sleep(2 * time.Minute)
					require.LessOrEqual(t, r.sizeOnDisk(), quota+quotaOverhead(quota), "in round %d", round)
				}
			})
		})
	}
}

func TestAStoreThatIsFullOfOtherRowsGivesWholeBatches(t *testing.T) {
	t.Parallel()
	inBubble(t, mq.Options{MaxBytes: 2 << 20}, func(t *testing.T, r *rig) {
		const size = 500
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		sent := r.fillUntilFull(size, func(n int) mq.Message {
			return mq.Message{Topic: "t", DedupKey: strconv.Itoa(n), UniqueKey: strconv.Itoa(n), Body: []byte("x")}
		})
		for range sent / size {
			batch, err := c.ReceiveBatch(t.Context(), size)
			require.NoError(t, err)
			require.Len(t, batch, size)
			for _, d := range batch {
				require.NoError(t, d.Ack())
			}
		}
	})
}
