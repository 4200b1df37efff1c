// Package commit is the one path by which a store changes. It knows nothing of topics or groups.
//
// Callers queue operations, and one writer at a time makes a commit of all that wait:
//
//  1. Apply: the jobs that are due, and then the operations, write to a [Batch].
//  2. Admit: [Room] weighs what the batch adds. If that crosses its line, the batch is
//     dropped, room is made, and the operations are applied again or refused.
//  3. Save: the [Parts] add what they have changed.
//  4. Sync: the store makes the batch durable, or fails.
//  5. Publish: the Parts learn which. Only then may what they have staged show.
//  6. Done: each operation learns its outcome.
//
// So any batch may be dropped, and whatever writes to one must be able to do so again.
//
// The writer is a role: it belongs to the Queue's own goroutine, or for one
// commit to a lone caller who finds that asleep.
package commit

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

const (
	// SaveDelay is how long an ack waits for a commit to ride on.
	SaveDelay = 80 * time.Millisecond
	// FullPause is how long the writer leaves its own work alone when that has found no room.
	FullPause = time.Second
)

// Op is one piece of work. All of it is committed, or none. Both methods run on the writer.
type Op interface {
	// Apply returns an error only if it has changed nothing. It runs again if its batch is dropped.
	Apply(*Batch) error
	// Done gets the outcome, and returns it or an error of its own.
	Done(error) error
}

// Func is an Op with nothing to do at its end.
type Func func(*Batch) error

// Apply calls the function, unless it is nil.
func (f Func) Apply(b *Batch) error {
	if f == nil {
		return nil
	}
	return f(b)
}

// Done returns the outcome as it is.
func (Func) Done(err error) error { return err }

// Job is work that falls due by itself. Both methods run on the writer.
type Job interface {
	// Due returns the steady time at which it needs a commit, which may be clock.Never.
	Due(now clock.Instant) int64
	// Run does some of what is due. It is called for most commits, and must be cheap when nothing is.
	Run(*Batch)
}

// DueIf returns the time of a Job that either has work now or has none.
func DueIf(hasWork bool) int64 {
	if hasWork {
		return 0
	}
	return clock.Never
}

// Parts is the state in memory that commits store.
type Parts interface {
	// Save adds to a batch what has changed.
	Save(*Batch)
	// Publish follows every batch. err is nil if it has been stored.
	Publish(b *Batch, err error)
	// Failed says that no commit will follow.
	Failed(error)
}

// Room decides what fits.
type Room interface {
	// Measure returns what a batch adds so far.
	Measure(*Batch) space.Cost
	// Fits reports whether there is room now.
	Fits(Need) bool
	// IsPastQuota reports whether it is MaxBytes that has none.
	IsPastQuota(Need) bool
	// IsPastDisk reports whether it is the disk.
	IsPastDisk(Need) bool
	// Make frees room, through commits of its own, or returns why it cannot.
	Make(Need) error
	// Relieve comes before each commit. It frees room if work that is never refused, such as answers, has taken too much.
	Relieve()
}

// Log reports an event. It must not block, since it is called on the writer and under mutexes.
type Log func(level slog.Level, message string, attrs ...slog.Attr)

// Queue takes operations from any goroutine.
type Queue struct {
	store *store.Store
	clock *clock.Clock
	log   Log
	inbox inbox

	released released

	commitAt atomic.Int64  // the steady time by which a commit must start
	stopped  chan struct{} // closed when the last commit has been made
	closeErr error         // that of the closing commits

	writer
}

// New returns a Queue that makes no commit before Connect.
func New(s *store.Store, c *clock.Clock, log Log) *Queue {
	q := &Queue{store: s, clock: c, log: log, stopped: make(chan struct{})}
	q.inbox.kick, q.role, q.head, q.groupLimit = make(chan struct{}, 1), make(chan struct{}, 1), s.Head(), maxGroup
	q.released.none = make(chan struct{}, 1)
	q.commitAt.Store(clock.Never)
	return q
}

// Connect gives the Queue its parts, its room and more jobs. Jobs run in the order in which they were given.
func (q *Queue) Connect(parts Parts, room Room, jobs ...Job) {
	q.parts, q.room = parts, room
	for _, job := range jobs {
		q.jobs = append(q.jobs, &scheduledJob{Job: job})
	}
}

// Start marks the file as open, so that any stop but Close shows as unclean, and
// starts the writer, which first calls ready. On a full disk the mark waits, so that the store can be drained.
func (q *Queue) Start(ready func()) error {
	if _, _, err := q.commit(Opening, true, nil); err != nil && !errors.Is(err, errs.Full) {
		return err
	}
	ready()
	go q.run()
	return nil
}

// StartReadOnly has the Queue refuse every operation.
func (q *Queue) StartReadOnly() {
	q.role <- struct{}{}
	q.inbox.refuse(errs.ReadOnly)
	close(q.stopped)
}

// Close commits what has been accepted, and returns when the writer has ended. It may be called again.
func (q *Queue) Close() error {
	q.inbox.close()
	<-q.stopped
	return q.closeErr
}

// Stopped is closed when the last commit has been made.
func (q *Queue) Stopped() <-chan struct{} { return q.stopped }

// Err returns why operations are refused, or nil if they are not.
func (q *Queue) Err() error { return q.inbox.refusal() }

// Store returns the store, for reading.
func (q *Queue) Store() *store.Store { return q.store }

// Clock returns the clock that commits go by.
func (q *Queue) Clock() *clock.Clock { return q.clock }

// Log reports an event without blocking.
func (q *Queue) Log(level slog.Level, message string, attrs ...slog.Attr) {
	q.log(level, message, attrs...)
}

// CommitWithin has the writer start a commit by then, even if nobody asks.
func (q *Queue) CommitWithin(d time.Duration) {
	at := q.clock.Now().Steady().Add(d).UnixMilli()
	for old := q.commitAt.Load(); at < old; old = q.commitAt.Load() {
		if q.commitAt.CompareAndSwap(old, at) {
			q.Poke()
		}
	}
}

// Poke has the writer ask its jobs again when they are due.
func (q *Queue) Poke() { q.inbox.poke() }

// Submit queues a request and waits for its commit. ctx counts until the writer takes it.
func (q *Queue) Submit(ctx context.Context, r *Request) error {
	if err := q.Put(ctx, r); err != nil {
		return err
	}
	return q.Await(ctx, r)
}

// Put is the half of Submit that fixes the request's place among the others. Await must follow nil.
func (q *Queue) Put(ctx context.Context, r *Request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return q.inbox.put(r)
}

// Await waits for a request that Put has queued. A lone caller who finds the writer asleep makes the
// commit itself, which saves waking one thread and then the other.
func (q *Queue) Await(ctx context.Context, r *Request) error {
	if r.first && !q.commitInline() {
		q.Poke()
	}
	r.awaited.Store(true)
	if cancelled := ctx.Done(); cancelled != nil {
		select {
		case <-r.done:
		case <-cancelled:
			if !r.claimed.Swap(true) {
				return ctx.Err()
			}
		}
	}
	q.released.resume(r)
	return r.err
}

// SubmitAsync queues a request whose outcome only its Op gets. It waits while too many others are queued.
func (q *Queue) SubmitAsync(ctx context.Context, r *Request) error {
	for ctx.Err() == nil {
		drained, err := q.inbox.offer(r)
		if drained == nil {
			return err
		}
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// TrySubmitAsync is SubmitAsync that gives up instead of waiting.
func (q *Queue) TrySubmitAsync(r *Request) bool {
	drained, err := q.inbox.offer(r)
	return drained == nil && err == nil
}

// Do is Submit for a function.
func (q *Queue) Do(ctx context.Context, apply Func) error { return q.Submit(ctx, &Request{Op: apply}) }

// DoAlone is Do in a commit that has no job and no other operation.
func (q *Queue) DoAlone(ctx context.Context, apply Func) error {
	return q.Submit(ctx, &Request{Op: apply, Alone: true})
}

// Flush returns once all that has been accepted or answered so far is on disk.
func (q *Queue) Flush(ctx context.Context) error { return q.Do(ctx, nil) }

// FlushUnlessCancelled is Flush that returns as soon as ctx ends, even while its commit is under way.
func (q *Queue) FlushUnlessCancelled(ctx context.Context) error {
	r := &Request{Op: Func(nil)}
	if err := q.inbox.put(r); err != nil {
		return err
	}
	q.Poke()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// DoThen is Do, after which next runs on the writer, before the following commit. It gets the outcome, and returns the call's.
func (q *Queue) DoThen(ctx context.Context, apply Func, next func(error) error) error {
	return q.Submit(ctx, &Request{Op: followed{apply, next}})
}

// Between runs fn on the writer, once a commit of all that waits has succeeded.
func (q *Queue) Between(ctx context.Context, fn func() error) error {
	return q.DoThen(ctx, nil, IfStored(fn))
}

// IfStored adapts fn to DoThen, so that it runs only after a commit that has succeeded.
func IfStored(fn func() error) func(error) error {
	return func(err error) error {
		if err != nil {
			return err
		}
		return store.Guard(fn)
	}
}

type followed struct {
	Func
	next func(error) error
}

func (f followed) Done(err error) error { return f.next(err) }

// CatchUp is called after a jump of the clock, and returns when all that has become due is done.
func (q *Queue) CatchUp(ctx context.Context) (err error) {
	defer q.Poke() // The writer's timer is for the old time.
	for more := true; more && err == nil; {
		err = q.Between(ctx, func() error {
			more = q.nextDuty() <= q.clock.Now().Millis()
			return nil
		})
	}
	return err
}

// ownFull is an errs.Full that says which Queue's request it has ended.
type ownFull struct {
	error
	queue *Queue
}

func (e *ownFull) Unwrap() error { return e.error }

// IsOwnFull reports whether err says that this store, and not another, had no room.
func (q *Queue) IsOwnFull(err error) bool {
	var full *ownFull
	return errors.As(err, &full) && full.queue == q
}
