package commit

import (
	"sync"
	"sync/atomic"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
)

// maxAsyncBytes bounds the memory of requests that nobody is waiting for.
const maxAsyncBytes = 16 << 20

// Request is an Op on its way through a Queue. An asynchronous one may be used again from its Done on.
// One whose caller has given up stays queued until the writer comes to it, so it must not be used again.
type Request struct {
	Op Op
	// Bytes is about how much it adds.
	Bytes int64
	// Alone asks for a commit that has no job and no other operation.
	Alone bool

	first   bool        // it found the inbox empty, so its caller must wake the writer or commit
	claimed atomic.Bool // set by whoever comes first: the writer to apply it, or its caller to give up
	taken   bool        // the writer has claimed it
	awaited atomic.Bool // its caller is in Await, and so is sure to call released.resume
	counted bool        // it is among the released
	err     error
	done    chan struct{} // closed at the end; nil if it is asynchronous
}

// weight is the memory that an asynchronous request holds until it ends.
func (r *Request) weight() int64 { return r.Bytes + 512 }

// take reports false if the caller has given up.
func (r *Request) take() bool {
	r.taken = r.taken || !r.claimed.Swap(true)
	return r.taken
}

// inbox is the requests that the writer has yet to see.
type inbox struct {
	kick   chan struct{} // has a token when the writer has something to look at
	queued atomic.Int64  // len(requests), readable without mu

	mu         sync.Mutex // Its holder takes no other lock.
	requests   []*Request
	asyncBytes int64
	drained    clock.Signal // asyncBytes has fallen
	err        error        // why requests are refused
	closed     bool
}

func (in *inbox) poke() {
	select {
	case in.kick <- struct{}{}:
	default:
	}
}

// put queues a request that its caller will wait for, and does not wake the writer.
func (in *inbox) put(r *Request) error {
	r.done = make(chan struct{})
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err != nil {
		return in.err
	}
	in.requests, r.first = append(in.requests, r), in.queued.Add(1) == 1
	return nil
}

// offer queues an asynchronous request, or returns what to wait for.
func (in *inbox) offer(r *Request) (drained <-chan struct{}, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.err != nil:
		return nil, in.err
	case in.asyncBytes > 0 && in.asyncBytes+r.weight() > maxAsyncBytes:
		return in.drained.Wait(), nil
	}
	in.asyncBytes += r.weight()
	in.requests = append(in.requests, r)
	if in.queued.Add(1) == 1 {
		in.poke()
	}
	return nil, nil
}

// drain moves the queued requests to the end of to. No more follow if closed is true.
func (in *inbox) drain(to []*Request) (_ []*Request, closed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	to = append(to, in.requests...)
	clear(in.requests)
	in.requests = in.requests[:0]
	in.queued.Store(0)
	return to, in.closed
}

// free gives back the memory of asynchronous requests that have ended.
func (in *inbox) free(bytes int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.asyncBytes -= bytes
	in.drained.Wake()
}

func (in *inbox) refuse(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closed {
		in.err = err
		in.drained.Wake()
	}
}

func (in *inbox) refusal() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.err
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.err, in.closed = errs.Closed, true
	in.drained.Wake()
	in.poke()
}
