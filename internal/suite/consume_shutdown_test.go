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

func TestCancellingConsumeWaitsForHandlersWhoseContextsStayLive(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		type key struct{}
		r.sendText("t", "running", "next")
		c, start := r.worker(mq.ConsumerOptions{}), time.Now()
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "kept"))
		done := startConsume(ctx, c, func(ctx context.Context, _ *mq.Delivery) error {
			time.Sleep(time.Hour)
			assert.Equal(t, "kept", ctx.Value(key{}))
			return ctx.Err()
		})
		cancel()
		require.NoError(t, <-done)
		assert.Equal(t, time.Hour, time.Since(start))
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"next"}, r.ackReady(c))
	})
}

func TestShutdownWaitsForHandlersWhoseSendsAndAcksStillWork(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "running", "next")
		start := time.Now()
		done := startConsume(t.Context(), r.worker(mq.ConsumerOptions{}), func(ctx context.Context, d *mq.Delivery) error {
			time.Sleep(time.Hour)
			_, err := r.p.Send(ctx, mq.Message{Topic: "out", Body: d.Body})
			return err
		})
		require.NoError(t, r.Shutdown(t.Context()))
		assert.Equal(t, time.Hour, time.Since(start))
		assert.ErrorIs(t, <-done, mq.ErrClosed)
		r.open()
		assert.Equal(t, []string{"running"}, r.bodies("out"))
		r.expect(r.worker(mq.ConsumerOptions{}), "next", 1)
	})
}

func TestStoppingUnderAHandlerCancelsItAndSpendsNoAttempt(t *testing.T) {
	for name, stop := range map[string]func(*testing.T, *rig, *mq.Consumer){
		"Consumer.Close": func(t *testing.T, _ *rig, c *mq.Consumer) { require.NoError(t, c.Close()) },
		"Broker.Close":   func(t *testing.T, r *rig, _ *mq.Consumer) { require.NoError(t, r.Close()) },
		"Shutdown's deadline": func(t *testing.T, r *rig, _ *mq.Consumer) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.ErrorIs(t, r.Shutdown(ctx), context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.sendText("t", "a")
				c, proceed := r.worker(mq.ConsumerOptions{MaxAttempts: 1}), make(chan struct{})
				done := startConsume(t.Context(), c, func(ctx context.Context, _ *mq.Delivery) error {
					<-ctx.Done()
					<-proceed
					return ctx.Err()
				})
				require.NoError(t, r.Flush(t.Context()))
				stop(t, r, c)
				close(proceed)
				assert.ErrorIs(t, <-done, mq.ErrClosed)
				r.reopen()
				r.expect(r.worker(mq.ConsumerOptions{}), "a", 1)
			})
		})
	}
}

func TestClosingAMemberHandsItsDeliveriesToAnother(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a")
		leaving := r.worker(mq.ConsumerOptions{})
		held := r.receive(leaving)
		own, other := startReceive(t.Context(), leaving), startReceive(t.Context(), r.worker(mq.ConsumerOptions{}))
		require.False(t, other.returned())
		require.NoError(t, leaving.Close())
		require.True(t, own.returned() && other.returned())
		assert.ErrorIs(t, own.err, mq.ErrClosed)
		assert.ErrorIs(t, held.Ack(), mq.ErrClosed)
		assert.Equal(t, 1, other.Attempt)
		assert.NoError(t, leaving.Close())
	})
}

func TestShuttingDownAnIdleBrokerIsImmediateAndFinal(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		ctx, start := t.Context(), time.Now()
		r.send(mq.Message{Topic: "t", Body: []byte("later"), Delay: time.Hour})
		c := r.worker(mq.ConsumerOptions{Concurrency: 8})
		done := startConsume(ctx, c, func(context.Context, *mq.Delivery) error { return nil })
		require.NoError(t, r.Shutdown(ctx))
		require.NoError(t, r.Shutdown(ctx))
		assert.Zero(t, time.Since(start))

		nothing := func(*mq.Tx) error { return nil }
		errs := []error{<-done, r.Flush(ctx), r.Update(ctx, nothing), r.View(ctx, nothing), r.Seek(ctx, "g", "t", mq.Latest), r.DeleteGroup(ctx, "g")}
		note := func(_ any, err error) { errs = append(errs, err) }
		note(c.Receive(ctx))
		note(r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"}))
		note(r.Stats(ctx))
		note(r.Redrive(ctx, "g", nil))
		note(nil, firstErrorOf(r.Messages(ctx, "t", mq.Earliest)))
		note(nil, firstErrorOf(r.Lookup(ctx, "t", "key")))
		note(nil, firstErrorOf(r.DeadLetters(ctx, "g")))
		for i, err := range errs {
			assert.ErrorIs(t, err, mq.ErrClosed, "call %d", i)
		}
	})
}

func TestCloseAndOtherSendsWaitForALoneSendersOwnCommit(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Second)
			return commit()
		}))
		sent := make(chan error, 2)
		for _, body := range []string{"alone", "behind"} {
			synctest.Wait()
			go func() { sent <- errorOnly(r.p.Send(t.Context(), textMessage(body))) }()
		}
		synctest.Wait()
		r.reopen()
		require.NoError(t, <-sent)
		require.NoError(t, <-sent)
		require.Equal(t, []string{"alone", "behind"}, r.bodies("t"))
	})
}
