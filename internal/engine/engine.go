// Package engine holds what the goroutines of one broker share. Package mq hands
// it encoded records and gets them back; it runs no code of the user's.
//
// Each part owns its state, and uses only those above it in this list:
//
//   - shared: the options, the store, the clock and the mutex.
//   - inbox: the requests that wait for the writer.
//   - catalog: topics, groups and the head of the log.
//   - delivery: subscriptions, their members and their leases.
//   - chores: work that falls due by itself, each a type of its own.
//   - room: what fits within MaxBytes and the disk. It frees room through commits of the writer's.
//   - writer: the one place where the file changes.
//
// Engine wires them together, and the other exported types are handles onto them.
//
// Memory and the file agree in one of three ways, and each field says which:
//
//   - A staged field changes only when the commit that stores it has succeeded.
//     Messages are staged, so no consumer sees one before it is on disk.
//   - A written-behind field changes at once, and is stored again by each commit
//     until one succeeds. Topics, cursors and acks are written behind.
//   - A claimed message is frozen, and then finished or put back with its commit.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
	"github.com/mq/mq/internal/testhook"
)

// Options are those of mq.Options that the engine needs, with their defaults filled in.
type Options struct {
	Queues      int
	Retention   time.Duration
	MaxBytes    int64
	DropOldest  bool
	Shrink      bool
	DedupWindow time.Duration
	ReadOnly    bool
	NoSync      bool
	// Log must not block, since it is called on the writer and under the mutex.
	Log func(level slog.Level, message string, attrs ...slog.Attr)
}

func (o *Options) hasQuota() bool { return o.MaxBytes != math.MaxInt64 }

// shared is what every part uses.
type shared struct {
	opts  Options
	store *store.Store
	clock *clock.Clock

	// mu guards the fields below, the catalog, and all of delivery. Its holder may
	// read single rows and one page of due retries, but no record and no index.
	mu         sync.Mutex
	closed     bool
	failed     error // Only the writer sets it, and for good.
	diskFullAt int64 // The writer sets it to when a commit last found the disk full.
}

func (s *shared) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

// read runs capture under the mutex, and then fn without it, on a snapshot that
// has all that memory promised at that moment. fn must not take the mutex.
func (s *shared) read(capture func() error, fn func(*store.Snapshot)) error {
	snapshot, err := s.snapshot(capture)
	if err != nil {
		return err
	}
	return snapshot.Use(fn)
}

func (s *shared) snapshot(capture func() error) (*store.Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errs.Closed
	}
	if err := capture(); err != nil {
		return nil, err
	}
	return s.store.Snapshot()
}

func captureNothing() error { return nil }

// Engine is an open store at work.
type Engine struct {
	shared   *shared
	catalog  *catalog
	delivery *delivery
	writer   *writer
	values   *values
	tickers  tickers
	shrinker *shrinker // It is nil unless the file is to shrink by itself.

	closeOnce sync.Once
	closeErr  error
}

// Open opens the store at path, creating it if there is none.
func Open(path string, opts Options) (*Engine, error) {
	s, err := store.Open(path, store.Options{ReadOnly: opts.ReadOnly, NoSync: opts.NoSync, MaxBytes: opts.MaxBytes})
	if err != nil {
		return nil, err
	}
	e, err := restore(s, opts)
	if err == nil {
		err = e.writer.start()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if opts.Shrink && !opts.ReadOnly {
		e.shrinker = startShrinker(e)
	}
	return e, nil
}

// restore builds an engine's memory from a store. Its writer has not started.
func restore(s *store.Store, opts Options) (*Engine, error) {
	head := s.Head()
	sh := &shared{opts: opts, store: s, clock: clock.New(head.Time, time.Duration(head.Skew)*time.Millisecond)}
	inbox := newInbox(sh.clock)
	catalog := newCatalog(sh, inbox)
	delivery := newDelivery(sh, catalog, inbox)
	writer := newWriter(sh, inbox, catalog, delivery)
	err := s.Read(func(snapshot *store.Snapshot) {
		catalog.restore(snapshot)
		delivery.restore(snapshot)
		writer.chores.restore(snapshot)
	})
	return &Engine{shared: sh, catalog: catalog, delivery: delivery, writer: writer, values: newValues()}, err
}

// Now returns the time on the engine's wall clock.
func (e *Engine) Now() time.Time { return e.shared.clock.Now().Wall }

// DueAfter is for a length of time, which no change of the wall clock makes longer.
func (e *Engine) DueAfter(d time.Duration) Due { return Due{e.shared.clock.Now().After(d), true} }

// Reader returns the handle for reading without a group.
func (e *Engine) Reader() Reader { return Reader{e.catalog} }

// Offsets returns the handle for groups that go by queue offsets.
func (e *Engine) Offsets() Offsets { return Offsets{e.catalog, e.delivery, e.writer} }

// Schedule returns the handle for delayed messages.
func (e *Engine) Schedule() Schedule { return Schedule{e.catalog, e.writer} }

// Work returns the handle for what groups have begun.
func (e *Engine) Work() Work { return Work{e, e.catalog, e.delivery} }

// Halves returns the handle for half messages.
func (e *Engine) Halves() Halves {
	return Halves{e.shared, e.catalog, e.delivery, e.writer, e.writer.halves}
}

// Err returns why the engine takes no writes, or nil if it does.
func (e *Engine) Err() error { return e.writer.inbox.refusal() }

// Stopped is closed when the last commit has been made.
func (e *Engine) Stopped() <-chan struct{} { return e.writer.stopped }

// Append stores a request's drafts, and returns once they are on disk. ctx counts
// until the writer takes the request.
func (e *Engine) Append(ctx context.Context, r *Request) error {
	if err := e.writer.room.measure(r); err != nil {
		return err
	}
	return e.writer.do(ctx, r)
}

// AppendAsync queues a request that has a Listener, waiting while too many others are queued.
func (e *Engine) AppendAsync(ctx context.Context, r *Request) error {
	if err := e.writer.room.measure(r); err != nil {
		return err
	}
	return e.writer.inbox.addAsync(ctx, r)
}

// TryAppendAsync is AppendAsync that gives up instead of waiting.
func (e *Engine) TryAppendAsync(r *Request) bool {
	return e.writer.room.measure(r) == nil && e.writer.inbox.tryAddAsync(r)
}

// Flush returns once all that has been accepted or answered so far is on disk.
func (e *Engine) Flush(ctx context.Context) error { return e.writer.flush(ctx) }

// FlushUnlessCancelled is Flush that returns as soon as ctx ends, even while its commit is under way.
func (e *Engine) FlushUnlessCancelled(ctx context.Context) error {
	r := &Request{}
	_, err := e.writer.inbox.put(context.Background(), r)
	if err != nil {
		return err
	}
	e.writer.inbox.poke()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Drain stops deliveries, and waits for the handlers and transactions that are running.
func (e *Engine) Drain(ctx context.Context) error { return e.delivery.drain(ctx) }

// Close stores all that was accepted, and releases the file. It may be called again.
func (e *Engine) Close() error {
	if e.shrinker != nil {
		e.shrinker.cancel()
	}
	e.shared.locked(func() {
		e.shared.closed = true
		e.delivery.closeLocked()
		e.catalog.wakeWaitersLocked()
	})
	if e.shrinker != nil {
		<-e.shrinker.stopped
	}
	err := e.writer.stop()
	e.closeOnce.Do(func() { e.closeErr = errors.Join(err, e.shared.store.Close()) })
	return e.closeErr
}

// Controls returns the hooks for tests.
func (e *Engine) Controls() testhook.Engine { return controls{e} }
