package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Appender is all that a Producer needs of a store. Engine is one. Validation,
// compression, encoding and hooks are done by the time that it gets a Request.
type Appender interface {
	// Append stores a request's drafts, all or none, sets their Results, and returns once they are durable.
	Append(context.Context, *Request) error
	// AppendAsync accepts a request, waiting while too many are unfinished. Unless it returns
	// an error, it tells the request's Listener the outcome, in the order of acceptance.
	AppendAsync(context.Context, *Request) error
	// TryAppendAsync is AppendAsync that returns false instead of waiting.
	TryAppendAsync(*Request) bool
	// AwaitAccepted returns once each accepted request has ended.
	AwaitAccepted() error
	// Now returns the time on the store's wall clock.
	Now() time.Time
	// DueAfter returns the end of a delay that starts now.
	DueAfter(time.Duration) Due
}

// Leaser is all that a Consumer needs of a store: one membership of a group. Engine.Join
// returns one. Decoding, batching, hooks, middleware and Timeout are the Consumer's work.
//
// Ack, Fail and Release each end a lease. They and Extend give errs.Stale for a lease that has ended.
type Leaser interface {
	// Next waits for a message, and fills in its lease. The Record is nil if take says to stop waiting.
	Next(ctx context.Context, take delivery.Take, lease *Lease) (Leased, error)
	// After returns the deadline, for a Take, that is some time from now.
	After(time.Duration) delivery.Deadline
	// Charge counts the bytes that a body has gained by inflating against MaxInFlightBytes.
	Charge(lease *Lease, bytes int)
	// HandOut is the last step before user code gets a batch. It sets to nil each lease that has ended
	// meanwhile. With timed, the others lapse after AckTimeout from now. On an error it has released all.
	HandOut(ctx context.Context, batch []*Lease, timed bool) error

	Ack(*Lease) error
	// Fail reports whether the message has become a dead letter.
	Fail(*Lease, delivery.Failure) (givenUp bool, err error)
	Release(*Lease) error
	Extend(lease *Lease, by time.Duration) error
	// Save takes over a value to keep with a lease's message, and returns once it is durable. An empty one deletes the last.
	Save(ctx context.Context, lease *Lease, value []byte) error
	// HandlerReturned follows a handler whose result got errs.Stale. If an Update
	// has the lease and fails, or has just failed, so does the attempt.
	HandlerReturned(*Lease)
	// IsOwnFull reports whether an error says that this store, and not another, is full.
	IsOwnFull(error) bool

	// AddHandlers has Shutdown wait for n more handlers, or for fewer if n is negative.
	AddHandlers(n int)
	// Close releases all leases, and calls MemberOptions.Closed. It may be called again.
	Close()
}

// Leased is a message as Leaser.Next returns it.
type Leased struct {
	Record   record.Record // the caller's own copy
	Topic    int           // index in MemberOptions.Topics
	Attempt  int           // from 1
	MaxBatch int           // size of the largest batch that it may be part of; 0 for no limit
	Saved    []byte        // what earlier attempts have saved, or nil
	// Repeated says that the message has been leased before, even if that spent no attempt.
	Repeated bool
	// NeedsHandOut is false if a lease that is timed already, and has no Watcher, can do without HandOut.
	NeedsHandOut bool
}

// Lease names one delivery to the Leaser that made it. It is a struct, and not an interface,
// so that it can lie inside its Delivery and cost no allocation. A copy names the same delivery.
type Lease struct {
	// Receipt is for a Leaser that keeps its leases elsewhere.
	Receipt string

	local delivery.Lease
}

// Watch, called before HandOut, says whom to tell if the lease then ends without an answer.
func (l *Lease) Watch(w delivery.Watcher) { l.local.Watcher = w }

// Watcher returns the argument of Watch, or nil.
func (l *Lease) Watcher() delivery.Watcher { return l.local.Watcher }

// Begin is delivery.Lease.Begin, for a lease of an Engine's.
func (l *Lease) Begin(batch int, timed bool) { l.local.Begin(batch, timed) }

// Crash is delivery.Lease.Crash, for a lease of an Engine's.
func (l *Lease) Crash() { l.local.Crash() }

// MemberOf takes a Leaser of an Engine's.
func MemberOf(l Leaser) *delivery.Member { return l.(*member).Member }

// AwaitAccepted is Flush, except that it waits for a Close that has begun instead of failing.
func (e *Engine) AwaitAccepted() error {
	err := e.queue.Flush(context.Background())
	if errors.Is(err, errs.Closed) {
		<-e.queue.Stopped()
		return nil
	}
	return err
}

// Join adds a member to a group, creating the group and the topics on first use.
func (e *Engine) Join(opts delivery.MemberOptions) (Leaser, error) {
	m, err := e.groups.Join(opts)
	if err != nil {
		return nil, err
	}
	return &member{m, e}, nil
}

// member is the engine's Leaser.
type member struct {
	*delivery.Member
	engine *Engine
}

func (m *member) Next(ctx context.Context, take delivery.Take, lease *Lease) (Leased, error) {
	l := &lease.local
	stored, err := m.Member.Next(ctx, take, l)
	if stored == nil {
		return Leased{}, err
	}
	return Leased{Record: stored, Topic: l.Topic(), Attempt: l.Attempt(), MaxBatch: l.MaxBatch(), Saved: l.Saved(), Repeated: l.Repeated(), NeedsHandOut: l.StoreFirst()}, nil
}

func (m *member) HandOut(ctx context.Context, batch []*Lease, timed bool) error {
	locals := make([]*delivery.Lease, 0, 8)
	for _, l := range batch {
		locals = append(locals, &l.local)
	}
	if err := m.storeFirst(ctx, locals); err != nil {
		return err
	}
	m.Member.HandOut(locals, timed)
	for i, l := range locals {
		if l == nil {
			batch[i] = nil
		}
	}
	return nil
}

// storeFirst waits for the disk if any lease must be stored before user code sees it. If that fails, it releases all.
func (m *member) storeFirst(ctx context.Context, batch []*delivery.Lease) error {
	if !slices.ContainsFunc(batch, (*delivery.Lease).StoreFirst) {
		return nil
	}
	err := m.engine.queue.FlushUnlessCancelled(ctx)
	if err == nil || errors.Is(err, errs.Full) { // Consumers must go on, since only they can empty a full disk.
		return nil
	}
	for _, l := range batch {
		_ = l.Release() // It fails only if the lease has ended already.
	}
	return err
}

func (m *member) Save(ctx context.Context, l *Lease, value []byte) error {
	saving, err := l.local.Saving(value)
	if err != nil {
		return err
	}
	return m.engine.queue.Do(ctx, func(b *commit.Batch) error {
		savings := delivery.Savings{saving}
		if err := savings.Check(); err != nil {
			return err
		}
		savings.Put(b)
		return nil
	})
}

func (m *member) Charge(l *Lease, bytes int)                      { l.local.Charge(bytes) }
func (m *member) Ack(l *Lease) error                              { return l.local.Ack() }
func (m *member) Fail(l *Lease, f delivery.Failure) (bool, error) { return l.local.Fail(f) }
func (m *member) Release(l *Lease) error                          { return l.local.Release() }
func (m *member) Extend(l *Lease, by time.Duration) error         { return l.local.Extend(by) }
func (m *member) HandlerReturned(l *Lease)                        { l.local.Abandon() }
func (m *member) IsOwnFull(err error) bool                        { return m.engine.queue.IsOwnFull(err) }
