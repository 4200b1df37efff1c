package mqhttp_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

const dialToken = "a token for the tests"

var quiet = slog.New(slog.DiscardHandler)

// fault stands between a request and its handler. verb is the last part of the path.
type fault func(verb string, serve func(http.ResponseWriter), w http.ResponseWriter)

// served is a store behind a loopback server, which can restart and misbehave.
type served struct {
	t      testing.TB
	ctx    context.Context
	url    string
	path   string
	opts   mq.Options
	access mqhttp.Options
	server *httptest.Server
	fault  atomic.Pointer[fault]

	mu       sync.Mutex
	broker   *mq.Broker
	handler  http.Handler
	requests map[string]int
}

func serve(t testing.TB, opts mq.Options) *served {
	opts.UnsafeNoSync = true
	return serveWith(t, opts, mqhttp.Options{Token: dialToken, AllowChanges: true})
}

func serveWith(t testing.TB, opts mq.Options, access mqhttp.Options) *served {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	opts.Logger = quiet
	s := &served{t: t, ctx: ctx, path: filepath.Join(t.TempDir(), "q.db"), opts: opts, access: access, requests: map[string]int{}}
	s.open()
	s.server = httptest.NewServer(http.StripPrefix("/mq", s))
	s.url = s.server.URL + "/mq/"
	t.Cleanup(func() {
		cancel()
		require.NoError(t, s.b().Verify(context.Background()))
		require.NoError(t, s.b().Close())
		s.server.Close()
	})
	return s
}

func (s *served) open() {
	b, err := mq.Open(s.path, s.opts)
	require.NoError(s.t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broker, s.handler = b, mqhttp.Handler(b, s.access)
}

func (s *served) b() *mq.Broker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.broker
}

func (s *served) restart() {
	s.server.CloseClientConnections()
	require.NoError(s.t, s.b().Close())
	s.open()
}

func (s *served) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	verb := path.Base(r.URL.Path)
	s.mu.Lock()
	handler := s.handler
	s.requests[verb]++
	s.mu.Unlock()
	if f := s.fault.Load(); f != nil && *f != nil {
		(*f)(verb, func(w http.ResponseWriter) { handler.ServeHTTP(w, r) }, w)
	} else {
		handler.ServeHTTP(w, r)
	}
}

func (s *served) count(verb string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[verb]
}

func (s *served) misbehave(f fault) { s.fault.Store(&f) }

// loseReplies has the server do its work, and then break the connection, whenever lose says so.
func (s *served) loseReplies(lose func(verb string) bool) {
	s.misbehave(func(verb string, serve func(http.ResponseWriter), w http.ResponseWriter) {
		if !lose(verb) {
			serve(w)
			return
		}
		serve(httptest.NewRecorder())
		panic(http.ErrAbortHandler)
	})
}

// cutOff breaks every connection until the next misbehave.
func (s *served) cutOff() {
	s.misbehave(func(string, func(http.ResponseWriter), http.ResponseWriter) { panic(http.ErrAbortHandler) })
	s.server.CloseClientConnections()
}

func (s *served) dial(opts mqhttp.DialOptions) (*mqhttp.Client, *mq.Producer) {
	opts.Token, opts.Logger = dialToken, quiet
	c, err := mqhttp.Dial(s.ctx, s.url, opts)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = c.Close() })
	p, err := c.NewProducer(mq.ProducerOptions{Compression: mq.NoCompression})
	require.NoError(s.t, err)
	return c, p
}

func job(n int) mq.Message { return mq.Message{Topic: "t", Body: []byte(strconv.Itoa(n))} }

// fill stores jobs from 0 to n-1.
func (s *served) fill(n int) {
	p, err := s.b().NewProducer(mq.ProducerOptions{})
	require.NoError(s.t, err)
	for i := range n {
		require.NoError(s.t, p.SendOneway(s.ctx, job(i)))
	}
	require.NoError(s.t, p.Close())
}

// join adds a member to group g on topic t.
func (s *served) join(conn mq.Conn, opts mq.ConsumerOptions) *mq.Consumer {
	opts.Topic = "t"
	if !opts.Broadcast {
		opts.Group = "g"
	}
	c, err := conn.NewConsumer(opts)
	require.NoError(s.t, err)
	return c
}

func (s *served) receive(c *mq.Consumer) *mq.Delivery {
	s.t.Helper()
	d, err := c.Receive(s.ctx)
	require.NoError(s.t, err)
	return d
}

// stored returns all that topic t has, in order.
func (s *served) stored() (all []*mq.Delivery) {
	c := s.join(s.b(), mq.ConsumerOptions{Broadcast: true})
	defer c.Close()
	p, err := s.b().NewProducer(mq.ProducerOptions{})
	require.NoError(s.t, err)
	last, err := p.Send(s.ctx, job(-1))
	require.NoError(s.t, err)
	for d := s.receive(c); d.ID != last.ID; d = s.receive(c) {
		all = append(all, d)
	}
	return all
}

func await[T any](s *served, from <-chan T) (value T) {
	s.t.Helper()
	select {
	case value = <-from:
	case <-s.ctx.Done():
		require.FailNow(s.t, "nothing came in time")
	}
	return value
}
