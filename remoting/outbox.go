package remoting

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/mq/mq/internal/rocketmq/frame"
)

const outboxRoom = 1 << 20

// outbox gathers a connection's frames, so that posting one never waits for
// the network and many go out in one write. Whoever is about to cause more
// output awaits room first.
type outbox struct {
	budget    *budget      // It counts the unwritten bytes of all connections.
	unwritten atomic.Int64 // It counts those of this one, pending or being written.
	written   event
	wake      chan struct{}

	mu      sync.Mutex
	pending *[]byte // It is nil, or comes from buffers.
	closed  bool
}

// buffers are shared, so that an idle connection holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func newOutbox(b *budget) *outbox { return &outbox{budget: b, wake: make(chan struct{}, 1)} }

// post queues cmd, or drops it once the outbox is closed.
func (o *outbox) post(cmd *frame.Command) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil
	}
	if o.pending == nil {
		o.pending = buffers.Get().(*[]byte)
	}
	longer, err := cmd.Append(*o.pending)
	size := int64(len(longer) - len(*o.pending))
	o.unwritten.Add(size)
	o.budget.used.Add(size)
	*o.pending = longer
	o.signal()
	return err
}

// close makes writeTo return once it has written what was posted.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.signal()
}

func (o *outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// hasRoom tells whether little is unwritten, or nothing while the budget is full.
func (o *outbox) hasRoom() bool {
	n := o.unwritten.Load()
	return n == 0 || n < outboxRoom && !o.budget.full()
}

func (o *outbox) awaitRoom(ctx context.Context) error {
	for !o.hasRoom() {
		written := o.written.next()
		if o.hasRoom() {
			break
		}
		select {
		case <-written:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// take returns the pending bytes, which the caller must pass to discard.
func (o *outbox) take() (pending *[]byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	pending, o.pending = o.pending, nil
	return pending, o.closed
}

func (o *outbox) discard(taken *[]byte) {
	if taken == nil {
		return
	}
	o.unwritten.Add(-int64(len(*taken)))
	o.budget.give(int64(len(*taken)))
	o.written.fire()
	if cap(*taken) <= outboxRoom {
		*taken = (*taken)[:0]
		buffers.Put(taken)
	}
}

// writeTo writes frames until the outbox is closed or a write fails.
func (o *outbox) writeTo(write func([]byte) error) (err error) {
	for last := false; !last; {
		<-o.wake
		var taken *[]byte
		taken, last = o.take()
		if taken != nil && err == nil {
			err = write(*taken)
		}
		o.discard(taken)
		if err != nil {
			o.close()
		}
	}
	return err
}
