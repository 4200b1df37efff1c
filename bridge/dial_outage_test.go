package bridge_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func TestDialShutsDownByItsDeadlineThoughTheClusterIsSilent(t *testing.T) {
	t.Parallel()
	const accepted = 100 // Each is a request of its own, which would wait for its answer.
	g := newGate(t, mqtest.New(t))
	s := siteAt(t, g.addr)
	conn := s.dial()
	s.send(conn, s.message("x"))
	d := s.receive(s.consumer(conn, mq.ConsumerOptions{}))
	g.state.Store(silent)
	require.NoError(t, d.Ack())
	p, outcomes := must(conn.NewProducer(mq.ProducerOptions{})), make(chan error, accepted)
	for range accepted {
		m := s.keyed("k", "x")
		m.Delay = time.Hour
		require.NoError(t, p.SendAsync(s.ctx, m, func(_ mq.SendResult, err error) { outcomes <- err }))
	}

	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	shutDown := make(chan error, 1)
	go func() { shutDown <- conn.Shutdown(ended) }()
	await(t, "Shutdown", func() bool { return len(shutDown) == 1 && len(outcomes) == accepted })
	assert.ErrorIs(t, <-shutDown, mq.ErrFailed, "the ack may not have arrived")
	assert.Error(t, <-outcomes)
	for range accepted - 1 {
		err := <-outcomes
		assert.ErrorIs(t, err, mq.ErrClosed)
		assert.NotErrorIs(t, err, mq.ErrFailed, "it was never sent")
	}
}

// A broker whose machine fails loses what it has not flushed, and gives those offsets to new messages.
func TestDialReadsTheMessagesAtOffsetsThatABrokerUsesAgain(t *testing.T) {
	t.Parallel()
	for name, later := range map[string][]string{"fewer": {"a"}, "more": {"a", "b", "c"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := withTopic(t, mqtest.New(t))
			store := func(bodies ...string) {
				for _, body := range bodies {
					send(t, cluster, mq.Message{Topic: topic, Body: []byte(body), Queue: new(int32)})
				}
			}
			server := serveAt(t, cluster, "127.0.0.1:0")
			s := siteAt(t, server.Addr())
			conn, opts := s.dial(), mq.ConsumerOptions{Topic: topic, AckTimeout: time.Hour}
			c := s.consumer(conn, opts)
			store("unanswered", "flushed")
			flushed := copyOf(t, cluster)
			store("lost", "lost")
			s.receive(c)
			assert.Equal(t, []string{"flushed", "lost", "lost"}, s.bodies(c, 3))

			require.NoError(t, server.Close())
			time.Sleep(time.Millisecond) // Store times go by milliseconds.
			cluster = flushed
			store(later...)
			serveAt(t, cluster, s.address)
			assert.Equal(t, later, s.bodies(c, len(later)))

			require.NoError(t, c.Close())
			store("last")
			assert.Equal(t, []string{"unanswered", "last"}, s.bodies(s.consumer(conn, opts), 2))
		})
	}
}
