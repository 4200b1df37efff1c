package bridge_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/internal/conformance"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

const (
	topic = "orders"
	// Longer than any of the client's timers, so that only a lasting stall fails a test.
	patience = 90 * time.Second

	heldUp, movingAgain = "held up", "moving again"
)

var topics = []string{topic}

// The race detector may report a race inside the client, between its Shutdown and a rebalance.
func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	conformance.Main(dialQuietly)
	if os.Getenv(workerVariable) != "" {
		fmt.Fprintln(os.Stderr, work(os.Args[1], os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	if role := os.Getenv(roleVariable); role != "" {
		fmt.Fprintln(os.Stderr, play(role, os.Args[1], os.Args[2]))
		os.Exit(1)
	}
	_ = flag.Set("test.parallel", "32") // The tests mostly wait.
	os.Exit(m.Run())
}

// newCluster returns a served broker that has the topic.
func newCluster(t testing.TB, opts ...mq.Options) (*mq.Broker, []string) {
	cluster := withTopic(t, mqtest.New(t, opts...))
	return cluster, []string{mqtest.Serve(t, cluster)}
}

// serveAt serves a broker at an address that an earlier server has given up, or at a new one.
func serveAt(t testing.TB, b *mq.Broker, addr string) *remoting.Server {
	s, err := remoting.Listen(b, addr, remoting.Options{CheckInterval: time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func withTopic(t testing.TB, b *mq.Broker) *mq.Broker {
	require.NoError(t, b.CreateTopic(t.Context(), topic, mq.TopicOptions{}))
	return b
}

// copyOf opens a backup of a store.
func copyOf(t testing.TB, b *mq.Broker) *mq.Broker {
	var backup bytes.Buffer
	require.NoError(t, b.Backup(t.Context(), &backup))
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, backup.Bytes(), 0o600))
	return open(t, path, mq.Options{})
}

// running is a bridge.Run under way, and its log.
type running struct {
	cancel context.CancelFunc
	result func() error // It waits for Run to return.

	mu  sync.Mutex
	log strings.Builder
}

func start(t testing.TB, b *mq.Broker, opts bridge.Options) *running {
	ctx, cancel := context.WithCancel(context.Background())
	returned := make(chan error, 1)
	r := &running{cancel: cancel, result: sync.OnceValue(func() error {
		select {
		case err := <-returned:
			return err
		case <-time.After(patience):
			t.Error("Run has not returned")
			return nil
		}
	})}
	opts.Logger = slog.New(slog.NewTextHandler(r, nil))
	go func() { returned <- bridge.Run(ctx, b, opts) }()
	t.Cleanup(func() {
		if err := r.stop(); t.Failed() {
			t.Logf("bridge %s returned %v, and logged:\n%s", opts.Group, err, r.logged())
		}
	})
	return r
}

func (r *running) stop() error {
	r.cancel()
	return r.result()
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *running) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *running) awaitLog(t testing.TB, text string, times int) {
	t.Helper()
	await(t, "the log to say "+text, func() bool { return strings.Count(r.logged(), text) >= times })
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

func send(t testing.TB, b *mq.Broker, messages ...mq.Message) {
	t.Helper()
	p, err := b.NewProducer(mq.ProducerOptions{MaxMessageSize: 32 << 20})
	require.NoError(t, err)
	for _, m := range messages {
		require.NoError(t, p.SendAsync(t.Context(), m, func(_ mq.SendResult, err error) { assert.NoError(t, err) }))
	}
	require.NoError(t, p.Close())
}

func text(body string) mq.Message { return mq.Message{Topic: topic, Body: []byte(body)} }

// numbered returns the messages from..to-1 of a series spread over seven keys.
func numbered(series string, from, to int) (messages []mq.Message) {
	for i := from; i < to; i++ {
		m := text(strconv.Itoa(i))
		m.OrderKey = series + strconv.Itoa(i%7)
		messages = append(messages, m)
	}
	return messages
}

func byKey(messages []mq.Message) map[string][]string {
	bodies := map[string][]string{}
	for _, m := range messages {
		bodies[m.OrderKey] = append(bodies[m.OrderKey], string(m.Body))
	}
	return bodies
}

func held(t testing.TB, b *mq.Broker) (messages []mq.Message) {
	for _, r := range mqtest.Sent(t, b, topic) {
		messages = append(messages, r.Message)
	}
	return messages
}

// firstCopies is held without the repeats that a retried send leaves in a cluster.
func firstCopies(t testing.TB, b *mq.Broker) (messages []mq.Message) {
	seen := map[string]bool{}
	for _, r := range mqtest.Sent(t, b, topic) {
		if !seen[r.ID] {
			seen[r.ID], messages = true, append(messages, r.Message)
		}
	}
	return messages
}

func stats(t testing.TB, b *mq.Broker) mq.Stats {
	s, err := b.Stats(context.Background())
	require.NoError(t, err)
	return s
}

// total returns how many messages have ever entered the topic.
func total(t testing.TB, b *mq.Broker) int {
	for _, s := range stats(t, b).Topics {
		if s.Name == topic {
			return int(s.Total)
		}
	}
	return 0
}

func awaitTotal(t testing.TB, b *mq.Broker, n int) {
	t.Helper()
	await(t, fmt.Sprint(n, " messages"), func() bool { return total(t, b) >= n })
}

// backlog returns how many of the topic's messages a group has not finished, or -1 without such a group.
func backlog(t testing.TB, b *mq.Broker, group string) int {
	for _, g := range stats(t, b).Groups {
		if g.Group == group && g.Topic == topic {
			return int(g.Ready + g.InFlight + g.Retrying)
		}
	}
	return -1
}

func awaitIdle(t testing.TB, b *mq.Broker, group string) {
	t.Helper()
	await(t, group+" to finish", func() bool { return backlog(t, b, group) == 0 })
}

func deadLetters(t testing.TB, b *mq.Broker, group string) (letters []mq.DeadLetter) {
	for letter, err := range b.DeadLetters(t.Context(), group) {
		require.NoError(t, err)
		letters = append(letters, letter)
	}
	return letters
}
