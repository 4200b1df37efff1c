package mqtest

import (
	"cmp"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/remoting"
)

// shared is the one address that the tests of a process take turns at.
var shared struct {
	holder atomic.Pointer[string] // It is the name of the test whose turn it is.

	turn     sync.Mutex // A test holds it until it ends, and owns the fields below.
	addr     string
	reserved net.Listener // It keeps the port from other programs between tests.
}

// ServeShared is [ServeWith] at an address that is the same for all tests of a
// package. It is for clients that keep a connection for the whole process, as the
// Go client does for tracing. Each test serves its own broker there, so it finds
// nothing of the test before. Parallel tests wait for their turn, so a test must
// not pause during its own: call t.Parallel first, and start no parallel subtests.
// Shut a test's clients down before it ends, or they will reach the next test's broker.
func ServeShared(t testing.TB, b *mq.Broker, opts remoting.Options) (addr string) {
	t.Helper()
	check(t, "ServeShared", refuseBubble())
	name := t.Name()
	if holder := shared.holder.Load(); holder != nil && strings.HasPrefix(name+"/", *holder+"/") {
		t.Fatalf("mqtest.ServeShared: %s has the shared address until it ends, so this call would wait forever", *holder)
	}
	shared.turn.Lock()
	shared.holder.Store(&name)
	t.Cleanup(func() {
		// If the port cannot be reserved, the next test to serve there reports why.
		shared.reserved, _ = net.Listen("tcp", cmp.Or(shared.addr, "127.0.0.1:0"))
		shared.holder.Store(nil)
		shared.turn.Unlock()
	})
	if shared.reserved != nil {
		check(t, "ServeShared", shared.reserved.Close())
	}
	shared.addr = serveAt(t, b, shared.addr, opts)
	return shared.addr
}
