package suite_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestShutdownLetsAHandlerSaveItsPlace(t *testing.T) {
	for name, end := range map[string]func(context.Context, *mq.Delivery) error{
		"error":     func(ctx context.Context, _ *mq.Delivery) error { return ctx.Err() },
		"Permanent": func(ctx context.Context, _ *mq.Delivery) error { return mq.Permanent(ctx.Err()) },
		"Nack":      func(ctx context.Context, d *mq.Delivery) error { return d.Nack(ctx.Err()) },
	} {
		for _, c := range []struct{ timeout, deadline, cancelled time.Duration }{
			{0, 30 * time.Second, 27 * time.Second}, {time.Hour, 5 * time.Second, 4 * time.Second},
		} {
			t.Run(fmt.Sprint(name, c.deadline), func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					r.sendText("t", "export")
					start := time.Now()
					startConsume(t.Context(), r.worker(mq.ConsumerOptions{MaxAttempts: 1, Timeout: c.timeout}), func(ctx context.Context, d *mq.Delivery) error {
						<-ctx.Done()
						assert.Equal(t, c.cancelled, time.Since(start))
						assert.ErrorIs(t, context.Cause(ctx), mq.ErrClosed)
						assert.NoError(t, errorOnly(r.p.Send(context.WithoutCancel(ctx), mq.Message{Topic: "places", Body: []byte("row 5000")})))
						return end(ctx, d)
					})
					ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
					defer cancel()
					require.NoError(t, r.Shutdown(ctx))
					r.open()
					assert.Equal(t, []string{"row 5000"}, r.bodies("places"))
					r.expect(r.worker(mq.ConsumerOptions{}), "export", 1)
				})
			})
		}
	}
}

func TestTakingAMessageAwayCancelsItsHandlerAlone(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Hour} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			abandoned := r.send(mq.Message{Topic: "t", Body: []byte("abandoned")})
			r.sendText("t", "beside", "next")
			var causes notes[string]
			startConsume(t.Context(), r.worker(mq.ConsumerOptions{Concurrency: 2, Timeout: timeout}), func(ctx context.Context, d *mq.Delivery) error {
				<-ctx.Done()
				if errors.Is(context.Cause(ctx), mq.ErrStale) {
					causes.add(string(d.Body))
				}
				return ctx.Err()
			})
			require.NoError(t, r.Abandon(t.Context(), "g", abandoned.ID))
			synctest.Wait()
			assert.Equal(t, []string{"abandoned"}, causes.take())
			require.NoError(t, r.Seek(t.Context(), "g", "t", mq.Latest))
			synctest.Wait()
			assert.ElementsMatch(t, []string{"beside", "next"}, causes.take())
		})
	}
}

func TestAbandonCostsTheRestOfABatchNoAttempt(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		abandoned := r.send(mq.Message{Topic: "t", Body: []byte("abandoned")})
		r.sendText("t", "other")
		var attempts notes[int]
		c := r.worker(mq.ConsumerOptions{})
		go c.ConsumeBatch(t.Context(), 2, func(ctx context.Context, batch []*mq.Delivery) error { //nolint:errcheck // It ends with the test.
			attempts.add(batch[len(batch)-1].Attempt)
			if len(batch) == 2 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		synctest.Wait()
		require.NoError(t, r.Abandon(t.Context(), "g", abandoned.ID))
		assert.Equal(t, []int{1, 1}, attempts.take())
		assert.Equal(t, mq.GroupStats{Group: "g", Topic: "t", Consumers: 1, Dead: 1}, r.work()[0])
	})
}

func TestWhatAHandlerReturnsJustAfterItsTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		after  time.Duration
		result error
		want   mq.Outcome
	}{
		"Outage":      {0, mq.Outage(context.DeadlineExceeded), mq.OutcomeOutage},
		"slow Outage": {timeoutGrace - time.Millisecond, mq.Outage(nil), mq.OutcomeOutage},
		"late Outage": {timeoutGrace + time.Millisecond, mq.Outage(nil), mq.OutcomeTimedOut},
		"Snooze":      {0, mq.Snooze(time.Hour), mq.OutcomeSnoozed},
		"nil":         {0, nil, mq.OutcomeTimedOut},
		"Permanent":   {0, mq.Permanent(nil), mq.OutcomeTimedOut},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "x")
				var ended notes[ending]
				ctx, stop := context.WithCancel(t.Context())
				done := startConsume(ctx, r.worker(mq.ConsumerOptions{Timeout: time.Minute, Hooks: endingsHook(&ended)}), func(ctx context.Context, _ *mq.Delivery) error {
					<-ctx.Done()
					time.Sleep(c.after)
					return c.result
				})
				stop()
				require.NoError(t, <-done)
				time.Sleep(time.Second)
				assert.Equal(t, c.want, ended.take()[0].outcome)
				assert.Equal(t, c.want == mq.OutcomeTimedOut, collect(t, r.Pending(t.Context(), "g"))[0].Attempts == 1)
			})
		})
	}
}
