package suite_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestOnlyAMessageThatFailsAloneBecomesADeadLetter(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"error":     func(context.Context) error { return errors.New("bad row") },
		"Permanent": func(context.Context) error { return mq.Permanent(nil) },
		"panic":     func(context.Context) error { panic("bad row") },
		"Timeout":   func(ctx context.Context) error { <-ctx.Done(); return nil },
	} {
		for _, maxAttempts := range []int{1, 3, 17} {
			t.Run(fmt.Sprint(name, maxAttempts), func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					r.sendMany(300, nil)
					calls, done := 0, 0
					for range 48 { // Each restart must keep what the group has learnt.
						ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
						c := r.worker(mq.ConsumerOptions{MaxAttempts: maxAttempts, Timeout: time.Minute, Backoff: []time.Duration{10 * time.Minute}})
						require.NoError(t, c.ConsumeBatch(ctx, 256, func(ctx context.Context, batch []*mq.Delivery) error {
							calls++
							assert.LessOrEqual(t, batch[0].Attempt, maxAttempts)
							if slices.ContainsFunc(batch, func(d *mq.Delivery) bool { return string(d.Body) == "77" }) {
								return fail(ctx)
							}
							done += len(batch)
							return nil
						}))
						cancel()
						r.reopen()
						if r.stats().Groups[0].Dead > 0 && done == 299 {
							break
						}
					}
					assert.Equal(t, []string{"77"}, r.bodies("%DLQ%g"))
					assert.Equal(t, 299, done)
					assert.Less(t, calls, 40, "the good rows stay in batches")
				})
			})
		}
	}
}

func TestOnlyAMessageThatLapsesAloneBecomesADeadLetter(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(8, nil)
		c := r.worker(mq.ConsumerOptions{MaxAttempts: 1})
		for done := 0; done < 7; {
			batch, err := c.ReceiveBatch(t.Context(), 8)
			require.NoError(t, err)
			if !slices.ContainsFunc(batch, func(d *mq.Delivery) bool { return string(d.Body) == "3" }) {
				for _, d := range batch {
					require.NoError(t, d.Ack())
				}
				done += len(batch)
			}
		}
		r.poll(c)
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"3"}, r.bodies("%DLQ%g"))
	})
}

func TestABatchThatIsNackedOneByOneLosesOnlyItsBadMessage(t *testing.T) {
	for _, maxAttempts := range []int{2, 3, 17} {
		t.Run(fmt.Sprint(maxAttempts), func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendMany(20, nil)
				c := r.worker(mq.ConsumerOptions{MaxAttempts: maxAttempts})
				ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
				defer cancel()
				badAttempts := 0
				for batch, err := c.ReceiveBatch(ctx, 20); err == nil; batch, err = c.ReceiveBatch(ctx, 20) {
					answer := (*mq.Delivery).Ack
					if slices.ContainsFunc(batch, func(d *mq.Delivery) bool { return string(d.Body) == "7" }) {
						badAttempts++
						answer = func(d *mq.Delivery) error { return d.Nack(errors.New("the INSERT failed")) }
					}
					for _, d := range batch {
						require.NoError(t, answer(d))
					}
				}
				assert.Equal(t, []string{"7"}, r.bodies("%DLQ%g"))
				assert.Equal(t, maxAttempts, badAttempts)
			})
		})
	}
}

func TestABatchOnItsLastAttemptStillWaitsForRetryAfter(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(8, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		calls := 0
		require.NoError(t, r.worker(mq.ConsumerOptions{MaxAttempts: 1}).ConsumeBatch(ctx, 8, func(context.Context, []*mq.Delivery) error {
			calls++
			return mq.RetryAfter(time.Hour, errors.New("too many requests"))
		}))
		assert.Equal(t, 1, calls)
	})
}
