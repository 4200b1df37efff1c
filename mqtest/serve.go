package mqtest

import (
	"bytes"
	"cmp"
	"errors"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
	"github.com/mq/mq/remoting"
)

// Serve serves b on a loopback port until the test ends, and returns the
// address to give a RocketMQ client as its name server. It serves plain and TLS
// clients alike; see [ClientTLS]. Inside a synctest bubble it fails the test.
func Serve(t testing.TB, b *mq.Broker) (addr string) {
	t.Helper()
	return ServeWith(t, b, remoting.Options{})
}

// ServeWith is [Serve] with options, such as credentials or RequireTLS. Their Now is
// replaced by the broker's clock, and a nil TLS by one with this package's certificate.
func ServeWith(t testing.TB, b *mq.Broker, opts remoting.Options) (addr string) {
	t.Helper()
	check(t, "Serve", refuseBubble())
	return serveAt(t, b, "", opts)
}

// inBubble reports whether the caller is in a synctest bubble, which the first line of a stack trace names.
func inBubble() bool {
	header, _, _ := bytes.Cut(debug.Stack(), []byte("\n"))
	return bytes.Contains(header, []byte("synctest"))
}

func refuseBubble() error {
	if !inBubble() {
		return nil
	}
	return errors.New("a socket stops the clock of a synctest bubble, so the test would hang; serve outside the bubble, and move time with mqtest.Advance")
}

func serveAt(t testing.TB, b *mq.Broker, addr string, own remoting.Options) string {
	t.Helper()
	s, opts := stateOf(b), own
	opts.Now, opts.TLS = testhook.Of(b).Now, cmp.Or(own.TLS, serverTLS())
	opts.Inject = func(r remoting.Request) remoting.Fault { return s.inject(r, own.Inject) }
	opts.Observe = func(e remoting.Event) {
		s.history.observeWire(e)
		if own.Observe != nil {
			own.Observe(e)
		}
	}
	srv := &server{broker: b, opts: opts, addr: addr}
	check(t, "Serve", srv.start())
	remove := s.servers.add(srv)
	t.Cleanup(func() {
		remove()
		if err := srv.end(); err != nil {
			t.Errorf("mqtest: closing the server: %v", err)
		}
	})
	return srv.addr
}

// StopServing closes the broker's servers with their connections, as in an
// outage, and leaves the broker open. Calling restart serves it again at the same
// addresses. The broker must come from [New].
func StopServing(t testing.TB, b *mq.Broker) (restart func()) {
	t.Helper()
	servers := requireState(t, "StopServing", b).servers.all()
	if len(servers) == 0 {
		t.Fatalf("mqtest.StopServing: the broker is not served by mqtest")
	}
	for _, srv := range servers {
		check(t, "StopServing", srv.stop())
	}
	return func() {
		t.Helper()
		for _, srv := range servers {
			check(t, "StopServing", srv.start())
		}
	}
}

// server is a remoting.Server that can be started again.
type server struct {
	broker *mq.Broker
	opts   remoting.Options

	mu      sync.Mutex
	addr    string           // It does not change after the first start.
	running *remoting.Server // It is nil while the server is stopped.
	ended   bool             // The test is over, so the server stays stopped.
}

func (s *server) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil || s.ended {
		return nil
	}
	running, err := remoting.Listen(s.broker, s.addr, s.opts)
	if err == nil {
		s.running, s.addr = running, running.Addr()
	}
	return err
}

func (s *server) stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.running
	if running == nil {
		return nil
	}
	s.running = nil
	return running.Close()
}

func (s *server) filterConflict(group string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return nil
	}
	return s.running.FilterConflict(group)
}

func (s *server) end() error {
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	return s.stop()
}
