// Package mqtest gives a test a broker of its own: the real engine, without
// syncs, removed when the test ends. Its functions work alike for the Broker's
// own producers and consumers and for RocketMQ clients.
//
//   - Set up with [New], [Seed], [StrictTopics], [Serve] and [ClientTLS].
//   - Move the clock with [Advance], and see what is not due yet with [Waiting].
//   - Cause faults with [FailSends], [FailRequests] and [StopServing].
//   - Wait with [WaitIdle], [WaitSent] and [WaitDeliveries].
//   - Check with [Sent], [Jobs], [Deliveries] and [NoDeadLetters].
//
// Everything but serving, which opens a socket, works inside testing/synctest.
package mqtest

import (
	"cmp"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
	"github.com/mq/mq/remoting"
)

// century is how far a test may move the clock, and so how long consumed messages are kept for Sent.
const century = 100 * 365 * 24 * time.Hour

// New opens an empty broker that is closed and deleted with the test. It takes
// at most one Options, and sets UnsafeNoSync. Unless they have a Retention,
// consumed messages are kept for a century, or until MaxBytes needs their room.
func New(t testing.TB, opts ...mq.Options) *mq.Broker {
	t.Helper()
	if len(opts) > 1 {
		t.Fatalf("mqtest.New: got %d Options, and takes at most one", len(opts))
	}
	var o mq.Options
	if len(opts) == 1 {
		o = opts[0]
	}
	s := &state{ownIntercept: o.Intercept}
	o.UnsafeNoSync, o.Intercept, o.Retention = true, s.intercept, cmp.Or(o.Retention, century)
	b, err := mq.Open(filepath.Join(t.TempDir(), "mq.db"), o)
	if err != nil {
		t.Fatalf("mqtest.New: %v", err)
	}
	testhook.Of(b).Observe(s.history.observeNative)
	states.Store(b, s)
	t.Cleanup(func() {
		states.Delete(b)
		if err := b.Close(); err != nil {
			t.Errorf("mqtest: closing the broker: %v", err)
		}
	})
	return b
}

// states maps each open *mq.Broker from New to its *state.
var states sync.Map

// state is what this package keeps for one broker.
type state struct {
	ownIntercept func(mq.Record) error // It is the one in the caller's Options.
	sendRules    list[func(mq.Record) error]
	requestRules list[func(remoting.Request) remoting.Fault]
	servers      list[*server]
	history      history
	strict       atomic.Pointer[mq.Broker] // It is the broker, once its topics are strict.
}

// stateOf returns a broker's state. For a broker that is not from New, it
// returns an empty one that is not kept.
func stateOf(b *mq.Broker) *state {
	if found, ok := states.Load(b); ok {
		return found.(*state)
	}
	return &state{}
}

// requireState is stateOf for a function that needs a broker from New.
func requireState(t testing.TB, function string, b *mq.Broker) *state {
	t.Helper()
	found, ok := states.Load(b)
	if !ok {
		t.Fatalf("mqtest.%s: the broker is not from mqtest.New", function)
	}
	return found.(*state)
}

// check fails the test if one of this package's functions has met an error.
func check(t testing.TB, function string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("mqtest.%s: %v", function, err)
	}
}
