package suite_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestPeriodicsGivesTheLastAndNextTicks(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		start := time.Now()
		expect := func(last, next time.Duration, running bool) {
			t.Helper()
			synctest.Wait()
			want := mq.PeriodicStatus{Name: "tick", Next: start.Add(next).Round(0), Running: running}
			if last > 0 {
				want.Last = start.Add(last).Round(0)
			}
			list, err := r.Periodics(t.Context())
			require.NoError(t, err)
			require.Equal(t, []mq.PeriodicStatus{want}, list)
		}
		time.Sleep(time.Minute)
		stop := tickSender(r, start, mq.Periodic{Schedule: mq.Every(time.Hour)})
		expect(0, time.Hour, true)
		time.Sleep(2 * time.Hour)
		expect(2*time.Hour, 3*time.Hour, true)
		require.NoError(t, stop())

		time.Sleep(30 * time.Minute)
		require.NoError(t, r.Compact(t.Context()))
		r.reopen()
		expect(2*time.Hour, 3*time.Hour, false)
		stop = tickSender(r, start, mq.Periodic{Schedule: mq.Every(10 * time.Minute)})
		expect(2*time.Hour, 160*time.Minute, true) // The new schedule's earlier ticks were never sent.
		require.NoError(t, stop())
		time.Sleep(time.Hour)
		expect(2*time.Hour, 160*time.Minute, false)
	})
}

func TestASkippedTickIsNotTheLast(t *testing.T) {
	inBubble(t, mq.Options{Intercept: func(mq.Record) error { return mq.ErrInvalid }}, func(t *testing.T, r *rig) {
		stop := tickSender(r, time.Now(), mq.Periodic{Schedule: mq.Every(time.Hour)})
		time.Sleep(90 * time.Minute)
		_, err := r.SendNow(t.Context(), "tick")
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.NoError(t, stop())
		list, err := r.Periodics(t.Context())
		require.NoError(t, err)
		assert.Zero(t, list[0].Last)
		assert.Equal(t, 30*time.Minute, time.Until(list[0].Next))
	})
}

func TestSendNowLeavesTheScheduleAlone(t *testing.T) {
	type tenantKey struct{}
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		p := r.producer(mq.ProducerOptions{Namespace: "ns", Hooks: []mq.SendHook{{Before: func(ctx context.Context, _ *mq.Message) (context.Context, error) {
			_, isTick := mq.TickFrom(ctx)
			assert.True(t, isTick)
			assert.Equal(t, "acme", ctx.Value(tenantKey{}))
			return ctx, nil
		}}}})
		ctx, stop := context.WithCancel(context.WithValue(t.Context(), tenantKey{}, "acme"))
		stopped, inMessage := make(chan error), false
		go func() {
			stopped <- p.SendEvery(ctx, mq.Periodic{Name: "report", Schedule: mq.Daily(3, 0, time.FixedZone("east", 2*3600)), Message: func(tick time.Time) mq.Message {
				assert.False(t, inMessage, "calls of Message overlap")
				inMessage = true
				time.Sleep(2 * time.Minute)
				inMessage = false
				return textMessage(tick.Format("15:04 MST"))
			}})
		}()
		time.Sleep(59 * time.Minute) // The tick comes while Message is at work for SendNow.
		_, err := r.SendNow(t.Context(), "report")
		require.ErrorIs(t, err, mq.ErrNotFound)
		sent, err := r.SendNow(t.Context(), "ns%report")
		require.NoError(t, err)
		assert.Equal(t, sent.ID, collect(t, r.Messages(t.Context(), "ns%t", mq.Earliest))[0].ID)

		synctest.Wait()
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = r.SendNow(impatient, "ns%report")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.Sleep(time.Hour)
		stop()
		require.NoError(t, <-stopped)
		_, err = r.SendNow(t.Context(), "ns%report")
		require.ErrorIs(t, err, mq.ErrNotFound)
		assert.Equal(t, []string{"02:59 east", "03:00 east"}, r.bodies("ns%t"))
	})
}

// byHand is a periodic message whose next tick is beyond the end of any test.
func byHand(message func(time.Time) mq.Message) mq.Periodic {
	return mq.Periodic{Name: "by-hand", Schedule: mq.Every(modelForever), Message: message}
}

// sendByHand sends a message with SendNow, in a bubble.
func (r *rig) sendByHand(ctx context.Context, p *mq.Producer, m mq.Message) (mq.SendResult, error) {
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- p.SendEvery(running, byHand(func(time.Time) mq.Message { return m })) }()
	synctest.Wait()
	result, err := r.SendNow(ctx, "by-hand")
	stop()
	require.NoError(r.t, <-stopped)
	return result, err
}
