package mqwatermill_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/mqwatermill"
)

// signallingPublisher says when the router has closed it.
type signallingPublisher struct {
	message.Publisher
	closed func()
}

func (p signallingPublisher) Close() error {
	defer p.closed()
	return p.Publisher.Close()
}

// The router's locks would stall a bubble, so this runs in real time.
func TestHandlersThatFinishWhileTheRouterStopsStayAcked(t *testing.T) {
	const handlers = 4
	for _, byContext := range []bool{false, true} {
		b, closed := mqtest.New(t), make(chan struct{})
		pub := signallingPublisher{
			newPublisher(t, b, mqwatermill.PublisherOptions{OrderKey: func(m *message.Message) string { return m.UUID }}),
			sync.OnceFunc(func() { close(closed) }),
		}
		router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		require.NoError(t, err)
		var started sync.WaitGroup
		started.Add(handlers)
		// The router closes the shared publisher as soon as the idle handler has stopped.
		router.AddHandler("idle", "nothing", newSubscriber(t, b, mq.ConsumerOptions{Group: "idle"}), "out", pub, message.PassthroughHandler)
		router.AddHandler("busy", "in", newSubscriber(t, b, mq.ConsumerOptions{Group: "busy", Concurrency: handlers}), "out", pub,
			func(msg *message.Message) ([]*message.Message, error) {
				started.Done()
				<-msg.Context().Done()
				<-closed
				return []*message.Message{text(msg.UUID)}, nil
			})
		require.NoError(t, pub.Publish("in", text("1"), text("2"), text("3"), text("4")))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			started.Wait()
			if byContext {
				cancel()
			} else {
				assert.NoError(t, router.Close())
			}
		}()
		require.NoError(t, router.Run(ctx))

		deliveries := mqtest.Deliveries(t, b, "busy")
		require.Len(t, deliveries, handlers)
		mqtest.WaitIdle(t, b, "busy", 0)
		assert.Len(t, mqtest.Sent(t, b, "out"), handlers)
	}
}

func TestCloseWaitsForAnAnswerUntilAckTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		require.NoError(t, r.pub.Publish("t", text("1"), text("2")))
		for _, c := range []struct {
			uuid              string
			ackTimeout, waits time.Duration
			answer            func(*message.Message) bool
		}{
			{"1", 0, 30 * time.Second, (*message.Message).Ack},
			{"1", time.Hour, 2 * time.Minute, (*message.Message).Nack},
			{"1", time.Hour, 2 * time.Minute, (*message.Message).Ack},
			{"2", time.Second, time.Second, (*message.Message).Ack},
		} {
			sub := newSubscriber(t, r.b, mq.ConsumerOptions{Group: "g", MaxAttempts: 1, AckTimeout: c.ackTimeout})
			msg := next(t, subscribe(t, sub, "t"))
			require.Equal(t, c.uuid, msg.UUID)
			time.Sleep(2 * time.Hour)
			start := time.Now()
			time.AfterFunc(2*time.Minute, func() { c.answer(msg) })
			require.NoError(t, sub.Close())
			assert.Equal(t, c.waits, time.Since(start))
		}
		mqtest.NoDeadLetters(t, r.b, "g")
	})
}
