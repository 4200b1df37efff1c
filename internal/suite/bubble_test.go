package suite_test

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// inBubble runs a test in fake time, on a store without syncs.
func inBubble(t *testing.T, opts mq.Options, test func(*testing.T, *rig)) {
	t.Helper()
	opts.UnsafeNoSync = true
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts)) })
}

// pendingReceive is a Receive on a goroutine of its own.
type pendingReceive struct {
	*mq.Delivery
	err  error
	done chan struct{}
}

func startReceive(ctx context.Context, c *mq.Consumer) *pendingReceive {
	p := &pendingReceive{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.Delivery, p.err = c.Receive(ctx)
	}()
	return p
}

// returned reports whether the Receive ends without time passing.
func (p *pendingReceive) returned() bool {
	synctest.Wait()
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// poll returns what a consumer gets without time passing, or nil.
func (r *rig) poll(c *mq.Consumer) *mq.Delivery {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	p := startReceive(ctx, c)
	if p.returned() {
		require.NoError(r.t, p.err)
		return p.Delivery
	}
	cancel()
	<-p.done
	require.ErrorIs(r.t, p.err, context.Canceled)
	return nil
}

// ackReady acks all that a consumer gets without time passing, and returns the bodies.
func (r *rig) ackReady(c *mq.Consumer) (bodies []string) {
	r.t.Helper()
	for d := r.poll(c); d != nil; d = r.poll(c) {
		bodies = append(bodies, string(d.Body))
		require.NoError(r.t, d.Ack())
	}
	return bodies
}

// expect returns the delivery that must be ready now.
func (r *rig) expect(c *mq.Consumer, body string, attempt int) *mq.Delivery {
	r.t.Helper()
	d := r.poll(c)
	require.NotNil(r.t, d, "%q is not delivered", body)
	require.Equal(r.t, body, string(d.Body))
	require.Equal(r.t, attempt, d.Attempt, "attempt at %q", body)
	return d
}

// fileImage returns the file as a kill just after a Flush would leave it.
func (r *rig) fileImage() []byte {
	r.t.Helper()
	require.NoError(r.t, r.Flush(r.t.Context()))
	synctest.Wait()
	image, err := os.ReadFile(r.path)
	require.NoError(r.t, err)
	return image
}

// worker joins the group "g" on the topic "t", which most tests use.
func (r *rig) worker(opts mq.ConsumerOptions) *mq.Consumer {
	r.t.Helper()
	opts.Group, opts.Topic = cmp.Or(opts.Group, "g"), cmp.Or(opts.Topic, "t")
	return r.consumer(opts)
}

// startConsume runs Consume on a goroutine until it is at rest.
func startConsume(ctx context.Context, c *mq.Consumer, h mq.Handler) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.Consume(ctx, h) }()
	synctest.Wait()
	return done
}

// numerals returns "0", "1" and so on.
func numerals(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

// sendMany sends n numbered messages to "t", or wherever shape puts them, in few commits.
func (r *rig) sendMany(n int, shape func(int, *mq.Message)) {
	r.t.Helper()
	require.NoError(r.t, r.offerMany(n, shape))
}

// offerMany is sendMany for messages that may be lost. It returns what Flush says.
func (r *rig) offerMany(n int, shape func(int, *mq.Message)) error {
	r.t.Helper()
	for i := range n {
		m := mq.Message{Topic: "t", Body: []byte(strconv.Itoa(i))}
		if shape != nil {
			shape(i, &m)
		}
		if err := r.p.SendOneway(context.Background(), m); err != nil {
			require.NoError(r.t, err)
		}
	}
	return r.Flush(context.Background())
}

func textsOf(records []mq.Record) (bodies []string) {
	for _, record := range records {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

// loggedText is a log that a test can read while the broker writes to it.
type loggedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *loggedText) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *loggedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *loggedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func firstErrorOf[T any](seq iter.Seq2[T, error]) error {
	for _, err := range seq {
		if err != nil {
			return err
		}
	}
	return nil
}
