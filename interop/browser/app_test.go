package browser

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// prefix is where every test mounts the page.
const prefix = "/admin/my.queue"

// app is an application with a store, which serves the page on loopback.
type app struct {
	t        *testing.T
	path     string
	broker   *mq.Broker
	producer *mq.Producer
	server   *httptest.Server
	handler  http.Handler

	overviews atomic.Int64 // The page asks for one in each refresh.
	changes   atomic.Int64 // It counts the requests other than GET.
	// gateway, if set, answers in place of the API, as a proxy or a sign-in might.
	gateway atomic.Pointer[http.HandlerFunc]
}

func newApp(t *testing.T) *app {
	return newAppWith(t, mq.Options{}, mqhttp.Options{AllowChanges: true})
}

func newAppWith(t *testing.T, store mq.Options, web mqhttp.Options) *app {
	sharedBrowser(t)
	t.Parallel()
	store.UnsafeNoSync = true
	path := filepath.Join(t.TempDir(), "shop.db")
	b, err := mq.Open(path, store)
	require.NoError(t, err)
	p, err := b.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	a := &app{t: t, path: path, broker: b, producer: p}

	if web.Token == "" {
		web.Authorize = func(*http.Request) bool { return true }
	}
	a.handler = http.StripPrefix(prefix, mqhttp.Handler(b, web))
	a.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/api/overview") {
			a.overviews.Add(1)
		}
		if r.Method != http.MethodGet {
			a.changes.Add(1)
		}
		if gateway := a.gateway.Load(); gateway != nil {
			(*gateway)(w, r)
			return
		}
		a.handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		a.server.Close()
		if err := b.Close(); !errors.Is(err, mq.ErrFailed) {
			require.NoError(t, err)
		}
	})
	return a
}

func (a *app) send(m mq.Message) mq.SendResult {
	a.t.Helper()
	result, err := a.producer.Send(a.t.Context(), m)
	require.NoError(a.t, err)
	return result
}

// fill sends n messages, with the bodies "TOPIC 1" and so on.
func (a *app) fill(topic string, n int) {
	a.t.Helper()
	for i := range n {
		a.send(mq.Message{Topic: topic, Body: fmt.Appendf(nil, "%s %d", topic, i+1)})
	}
}

// join returns a consumer whose failures wait an hour for their retry.
func (a *app) join(group, topic string) *mq.Consumer {
	a.t.Helper()
	c, err := a.broker.NewConsumer(mq.ConsumerOptions{Group: group, Topic: topic, Backoff: []time.Duration{time.Hour}, AckTimeout: time.Hour})
	require.NoError(a.t, err)
	return c
}

func (a *app) receive(c *mq.Consumer) *mq.Delivery {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	defer cancel()
	d, err := c.Receive(ctx)
	require.NoError(a.t, err)
	return d
}

// answer acks the next n messages, or fails them if there is a cause.
func (a *app) answer(c *mq.Consumer, n int, cause error) {
	a.t.Helper()
	for range n {
		d := a.receive(c)
		if cause == nil {
			require.NoError(a.t, d.Ack())
		} else {
			require.NoError(a.t, d.Nack(cause))
		}
	}
	require.NoError(a.t, a.broker.Flush(a.t.Context()))
}

// withDeadLetters gives the group billing n dead letters from the topic orders.
func (a *app) withDeadLetters(n int) *mq.Consumer {
	c := a.join("billing", "orders")
	a.fill("orders", n)
	a.answer(c, n, mq.Permanent(errors.New("card declined")))
	return c
}

// deadBodies returns the bodies of the dead letters of the group billing.
func (a *app) deadBodies() []string {
	var bodies []string
	for _, letter := range collect(a.t, a.broker.DeadLetters(a.t.Context(), "billing")) {
		bodies = append(bodies, string(letter.Body))
	}
	return bodies
}

// group returns the counts of a store's only group.
func (a *app) group() mq.GroupStats {
	a.t.Helper()
	stats, err := a.broker.Stats(a.t.Context())
	require.NoError(a.t, err)
	require.Len(a.t, stats.Groups, 1)
	return stats.Groups[0]
}

func collect[T any](t *testing.T, items iter.Seq2[T, error]) []T {
	t.Helper()
	var all []T
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}
