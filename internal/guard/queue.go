package guard

import (
	"context"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/mq/mq/internal/errs"
)

// maxBytes is the total Size at which a Queue is full.
const maxBytes = 16 << 20

// Callback is a call to the user's code that waits in a Queue.
type Callback interface {
	Call()
	// Size estimates the bytes of memory that the callback keeps in use.
	Size() int
}

// Queue calls callbacks one at a time and in order, on a goroutine that exists only while there are any.
type Queue[T Callback] struct {
	guard *Guard
	full  atomic.Bool // bytes >= maxBytes, readable without mu

	mu      sync.Mutex
	waiting []T
	bytes   int // the Size of waiting, and of the callbacks that the goroutine has taken and not finished
	running bool
	notFull chan struct{} // closed when the queue stops being full; nil if nobody waits for that
}

// NewQueue returns an empty Queue, whose callbacks run under a Guard.
func NewQueue[T Callback](g *Guard) *Queue[T] { return &Queue[T]{guard: g} }

// Add queues a callback. It never blocks, even if the queue is full: whoever causes callbacks calls WaitWhileFull first.
func (q *Queue[T]) Add(callback T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting, q.bytes = append(q.waiting, callback), q.bytes+callback.Size()
	if q.bytes >= maxBytes {
		q.full.Store(true)
	}
	if !q.running {
		q.running = true
		go callbackGoroutine(func() { q.drain(nil) })
	}
}

// drain calls some callbacks that have been taken already, and then the rest until none waits.
func (q *Queue[T]) drain(taken []T) {
	for finished := 0; ; finished = 0 {
		q.guard.Run("callback", func() error {
			for len(taken) > 0 && finished < maxBytes/16 {
				next := taken[0]
				clear(taken[:1])
				taken, finished = taken[1:], finished+next.Size()
				next.Call()
			}
			return nil
		}, func(_ error, exiting bool) {
			q.subtract(finished)
			if exiting {
				go callbackGoroutine(func() { q.drain(taken) })
			}
		})
		if len(taken) == 0 {
			taken = q.takeAll()
		}
		if len(taken) == 0 {
			return
		}
	}
}

func (q *Queue[T]) subtract(bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= bytes
	q.full.Store(q.bytes >= maxBytes)
	if q.notFull != nil && q.bytes < maxBytes {
		close(q.notFull)
		q.notFull = nil
	}
}

// takeAll returns the waiting callbacks. If there are none, the goroutine must end.
func (q *Queue[T]) takeAll() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.waiting
	q.waiting, q.running = nil, len(taken) > 0
	return taken
}

// whenNotFull returns nil if the queue is not full now.
func (q *Queue[T]) whenNotFull() <-chan struct{} {
	if !q.full.Load() {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes < maxBytes {
		return nil
	}
	if q.notFull == nil {
		q.notFull = make(chan struct{})
	}
	return q.notFull
}

// WaitWhileFull returns nil once the queue is not full, or errs.Closed if life ends first.
// Called from a callback of any Queue it returns at once, since it might be waiting for itself.
func (q *Queue[T]) WaitWhileFull(ctx, life context.Context) error {
	for notFull := q.whenNotFull(); notFull != nil && !isInCallback(); notFull = q.whenNotFull() {
		select {
		case <-notFull:
		case <-life.Done():
			return errs.Closed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// callbackGoroutine is the bottom frame of each goroutine that calls callbacks.
//
//go:noinline
func callbackGoroutine(run func()) { run() }

// isInCallback looks for callbackGoroutine on the caller's stack. SendAsync promises both that a
// stuck callback stops other senders and that a callback's own send never waits for callbacks. Those
// two calls can have the same arguments at the same moment, so only the goroutine tells them apart.
func isInCallback() bool {
	marker := reflect.ValueOf(callbackGoroutine).Pointer()
	var callers [64]uintptr
	for skip := 0; ; skip += len(callers) {
		n := runtime.Callers(skip, callers[:])
		for _, pc := range callers[:n] {
			if fn := runtime.FuncForPC(pc - 1); fn != nil && fn.Entry() == marker {
				return true
			}
		}
		if n < len(callers) {
			return false
		}
	}
}
