package suite_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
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
						Backoff: []time.Duration{time.Hour}, Jitter: 0.5,
					}))
				}
				acked := 0
				ackThirdAttempts := func() {
					for _, c := range consumers {
						r.answerAll(c, func(d *mq.Delivery) error {
							if d.Attempt < 3 {
								return d.Nack(errors.New("the bank is down, so try again later"))
							}
							acked++
							return d.Ack()
						})
					}
				}
				sent := r.fillUntilFull(60, func(n int) mq.Message {
					topic := strconv.Itoa(n % test.topics)
					return mq.Message{Topic: topic, OrderKey: topic, Body: []byte("x")}
				})
				for round := 0; acked < sent*test.groups; round++ {
					require.Less(t, round, 20, "the store does not drain")
					ackThirdAttempts()
					time.Sleep(2 * time.Hour)
					require.LessOrEqual(t, r.sizeOnDisk(), quota+quotaOverhead(quota), "in round %d", round)
				}
			})
		})
	}
}

// A message that waits for its key's turn has no reserve for a retry.
func TestABacklogBehindKeysThatFailsKeepsTheFileWithinItsQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	quota, count := int64(scaled(8, 16))<<20, scaled(15_000, 30_000)
	for name, test := range map[string]struct {
		keys, topics, concurrency, attempts int
		rate                                float64
		backoff                             time.Duration
	}{
		"one key":         {keys: 1, topics: 1, concurrency: 30, backoff: time.Minute, attempts: 2},
		"short waits":     {keys: 3, topics: 1, rate: 100, backoff: time.Millisecond, attempts: 8},
		"many keys":       {keys: count / 3, topics: 1, rate: 0.01, backoff: time.Second, attempts: 3},
		"keys in several": {keys: 7, topics: 20, concurrency: 2, backoff: time.Minute, attempts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{MaxBytes: quota, Retention: -1}, func(t *testing.T, r *rig) {
				opts := mq.ConsumerOptions{
					Group: "g", Topics: numerals(test.topics), KeyConcurrency: test.concurrency, KeyRate: test.rate,
					Backoff: []time.Duration{test.backoff}, Jitter: 0.5, AckTimeout: time.Hour, MaxInFlight: count,
				}
				c := r.consumer(opts)
				r.sendMany(count, func(n int, m *mq.Message) {
					m.Topic, m.OrderKey = strconv.Itoa(n%test.topics), strconv.Itoa(n%test.keys)
				})
				receiveWithin := func(d time.Duration) ([]*mq.Delivery, error) {
					ctx, cancel := context.WithTimeout(t.Context(), d)
					defer cancel()
					return c.ReceiveBatch(ctx, 256)
				}
				for err := error(nil); err == nil; { // The keys stay at their limits, so the whole backlog is read.
					_, err = receiveWithin(5 * time.Millisecond)
				}
				require.NoError(t, c.Close())
				r.reopen()
				r.fillWithOthers()

				c = r.consumer(opts)
				for acked := 0; acked < count; {
					batch, err := receiveWithin(time.Hour)
					require.NoError(t, err, "after %d acks", acked)
					for _, d := range batch {
						if d.Attempt < test.attempts {
							require.NoError(t, d.Nack(errors.New("the bank is down, so try again later")))
						} else {
							require.NoError(t, d.Ack())
							acked++
						}
					}
				}
				r.requireWithinQuota()
			})
		})
	}
}

func TestRetriesThatAwaitTheirKeysRateKeepTheFileWithinItsQuota(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: int64(scaled(4, 32)) << 20}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyRate: 1e-4, Backoff: []time.Duration{time.Hour}, Jitter: 0.5})
		sent := r.fillUntilFull(60, func(n int) mq.Message {
			return mq.Message{Topic: "t", OrderKey: strconv.Itoa(n), Body: []byte("x")}
		})
		for round, acked := 0, 0; acked < sent; round++ { // Retries fall due a round before their keys may have them.
			require.Less(t, round, 20, "the store does not drain")
			r.answerAll(c, func(d *mq.Delivery) error {
				if d.Attempt == 1 {
					return d.Nack(errors.New("the bank is down, so try again later"))
				}
				acked++
				return d.Ack()
			})
			r.requireWithinQuota()
			time.Sleep(2 * time.Hour)
		}
	})
}

func TestARetryAwaitsNoOtherKeysRetriesInAFullStore(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{KeyConcurrency: 1, AckTimeout: 10 * time.Hour, Backoff: []time.Duration{time.Hour}})
		fail := func(count int, key string) {
			r.sendMany(count, func(_ int, m *mq.Message) { m.OrderKey = key })
			r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New("later")) })
		}
		fail(5000, "busy")
		fail(1, "quiet")
		r.fillWithOthers()
		time.Sleep(2 * time.Hour)
		start := time.Now()
		require.Equal(t, []string{"busy", "quiet"}, []string{r.receive(c).OrderKey, r.receive(c).OrderKey})
		require.Less(t, time.Since(start), time.Second)
	})
}

func TestRetriesInAFullStoreHideNoReadyMessage(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	inBubble(t, mq.Options{MaxBytes: 4 << 20}, func(t *testing.T, r *rig) {
		failing := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
		healthy := r.consumer(mq.ConsumerOptions{Group: "healthy", Topic: "other"})
		r.sendMany(6000, nil)
		r.answerAll(failing, func(d *mq.Delivery) error { return d.Nack(errors.New("later")) })
		r.fillWithOthers()
		time.Sleep(2 * time.Hour)
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(10 * time.Millisecond)
			return commit()
		}))
		takeReady := func(c *mq.Consumer) int {
			batch, err := api.Await(t.Context(), c, 0, func(context.Context) error { return nil },
				func(ctx context.Context) ([]*mq.Delivery, error) { return c.ReceiveBatch(ctx, 1000) })
			require.NoError(t, err)
			for _, d := range batch {
				require.NoError(t, d.Release())
			}
			return len(batch)
		}
		for range 20 {
			require.Less(t, takeReady(failing), 1000, "a commit would have no room for so many")
			require.Positive(t, takeReady(failing))
			require.Positive(t, takeReady(healthy))
		}
	})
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
