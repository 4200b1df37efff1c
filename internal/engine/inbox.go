package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
)

// maxAsyncBytes bounds the memory of requests that nobody is waiting for.
const maxAsyncBytes = 16 << 20

// Request is one piece of work for the writer. All of it is committed, or none.
// The engine does not touch it once it has reported the outcome.
type Request struct {
	Drafts []Draft
	// OneQueue has all drafts follow the first to its queue.
	OneQueue bool
	// Listener gets the outcome of an asynchronous request.
	Listener Listener

	// check, if set, says why the request must fail. It changes nothing.
	check func() error
	// prepare, if set, runs before the drafts are appended. It returns an error only
	// if it has changed nothing.
	prepare func(*commit) error
	// apply, if set, runs after the drafts are appended. It returns an error only
	// if neither it nor they have changed anything.
	apply func(*commit) error
	// ended, if set, runs on the writer once err is known.
	ended func()
	// credit, if set, says what the request takes away. It changes nothing.
	credit func(*store.Snapshot) credit
	// frees, if set, reports whether prepare ends the holder of a unique key.
	frees func(holder Result) bool

	rows    int64 // About so many of its rows go to places of their own in the file.
	reserve int64 // It adds this to the retryReserve.
	size    int64 // It adds about so many bytes to the file. With 0 it goes through at the quota.
	alone   bool  // It changes topics or groups, so it gets a commit to itself.

	taken atomic.Bool // The writer sets it, or else a caller that gives up.
	err   error
	done  chan struct{} // It is closed at the end, and is nil if there is a Listener.
}

// Listener is told how a request has ended. It runs on the writer, and must not block.
type Listener interface{ Ended(error) }

func (r *Request) isTrace() bool { return len(r.Drafts) > 0 && r.Drafts[0].isTrace() }

// weight is the memory that an asynchronous request holds until it ends.
func (r *Request) weight() int64 { return r.size + 512*int64(len(r.Drafts)) }

// inbox is what the writer has been asked to do: requests, and a time by which to
// commit even without any.
type inbox struct {
	clock    *clock.Clock
	kick     chan struct{} // It has a token when the writer has something to look at.
	length   atomic.Int64  // It is that of requests.
	commitAt atomic.Int64  // It is a steady time, and is changed under the engine's mutex.

	mu         sync.Mutex // It guards the rest. Its holder takes no other lock.
	requests   []*Request
	asyncBytes int64
	room       signal
	err        error // It is why requests are refused.
	closed     bool
}

func newInbox(c *clock.Clock) *inbox {
	q := &inbox{clock: c, kick: make(chan struct{}, 1)}
	q.commitAt.Store(clock.Never)
	return q
}

func (q *inbox) poke() {
	select {
	case q.kick <- struct{}{}:
	default:
	}
}

// commitWithin has the writer start a commit by then.
func (q *inbox) commitWithin(d time.Duration) {
	if at := q.clock.Now().Steady().Add(d).UnixMilli(); at < q.commitAt.Load() {
		q.commitAt.Store(at)
		q.poke()
	}
}

// put queues a request that its caller will wait for, and does not wake the
// writer. It reports whether the inbox was empty.
func (q *inbox) put(ctx context.Context, r *Request) (first bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	r.done = make(chan struct{})
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return false, q.err
	}
	q.requests = append(q.requests, r)
	return q.length.Add(1) == 1, nil
}

// addAsync queues a request that has a Listener, once there is room.
func (q *inbox) addAsync(ctx context.Context, r *Request) error {
	for ctx.Err() == nil {
		room, err := q.offer(r)
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (q *inbox) tryAddAsync(r *Request) bool {
	room, err := q.offer(r)
	return room == nil && err == nil
}

// offer queues an asynchronous request, or returns what to wait for.
func (q *inbox) offer(r *Request) (room <-chan struct{}, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.err != nil:
		return nil, q.err
	case q.asyncBytes > 0 && q.asyncBytes+r.weight() > maxAsyncBytes:
		return q.room.wait(), nil
	}
	q.asyncBytes += r.weight()
	q.requests = append(q.requests, r)
	if q.length.Add(1) == 1 {
		q.poke()
	}
	return nil, nil
}

// drain moves the queued requests to the end of to. No more follow if closed is true.
func (q *inbox) drain(to []*Request) (_ []*Request, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	to = append(to, q.requests...)
	clear(q.requests)
	q.requests = q.requests[:0]
	q.length.Store(0)
	return to, q.closed
}

// end reports the outcomes of requests, and returns how many callers that wakes.
func (q *inbox) end(requests ...*Request) (woken int) {
	var freed int64
	for _, r := range requests {
		if errors.Is(r.err, errs.Full) {
			r.err = &ownFull{r.err, q}
		}
		if r.ended != nil {
			r.ended()
		}
		if r.done != nil {
			close(r.done)
			woken++
		} else {
			freed += r.weight()
			r.Listener.Ended(r.err)
		}
	}
	if freed > 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.asyncBytes -= freed
		q.room.wake()
	}
	return woken
}

func (q *inbox) refuse(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.err = err
		q.room.wake()
	}
}

func (q *inbox) refusal() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

func (q *inbox) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.err, q.closed = errs.Closed, true
	q.room.wake()
	q.poke()
}
