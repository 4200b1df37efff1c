package engine

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
)

const (
	maxCommitBytes = 4 << 20
	// Each message with rows of its own may have bbolt rewrite another page.
	maxCommitRows = 1024
	// saveDelay is how long an ack waits for a commit to ride on.
	saveDelay = 80 * time.Millisecond
	// fullPause is how long the writer leaves its own work alone when the disk is full.
	fullPause = time.Second
)

// writer makes every change to the file. A commit has these stages:
//
//  1. Take: choose the requests that will share it, and make room for them.
//  2. Apply: run the chores that are due, and then the requests. Both change only
//     the commit value and written-behind state.
//  3. Save: add all written-behind state that has changed, and maintain the indexes.
//  4. Write: the store makes the batch durable, or fails.
//  5. Publish: under the mutex, staged state replaces the old, or is dropped.
//  6. End: each request learns its outcome.
//
// Whoever holds writeLock is the writer, and owns the fields below and those that
// other parts give to the writer. That is the goroutine in run, or for one commit
// a lone caller who finds it asleep. The writer alone changes the head and the
// topics, so it reads them without the mutex.
type writer struct {
	*shared
	inbox    *inbox
	catalog  *catalog
	delivery *delivery
	chores   *chores
	halves   *halfClaims
	room     *room
	sweeper  *sweeper

	writeLock      chan struct{} // It is held while it has a token.
	waiting, batch []*Request    // These have left the inbox, and are in the commit under way.
	crowded        bool          // The last commit with requests had several.
	asleepUntil    int64

	committed signal        // The mutex guards it. It wakes after each commit.
	stopped   chan struct{} // It is closed when run has ended.
	closeErr  error         // It is that of the closing commits.
}

func newWriter(sh *shared, inbox *inbox, catalog *catalog, delivery *delivery) *writer {
	w := &writer{
		shared: sh, inbox: inbox, catalog: catalog, delivery: delivery,
		chores: newChores(sh, catalog, delivery), halves: &halfClaims{busy: map[int64]bool{}, checkers: map[*Checker]struct{}{}},
		sweeper:   &sweeper{catalog: catalog},
		writeLock: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	w.room = &room{shared: sh, catalog: catalog, delivery: delivery, reclaim: w.reclaim, reserve: retryReserve{catalog: catalog}}
	return w
}

// start marks the file as open, so that any stop but Close shows as unclean.
func (w *writer) start() error {
	if w.opts.ReadOnly {
		w.writeLock <- struct{}{}
		w.inbox.refuse(errs.ReadOnly)
		close(w.stopped)
		return nil
	}
	var requests []*Request
	if w.store.Commits() == 0 { // It is new, or of format version 1, which has no names and counts no commits.
		requests = append(requests, &Request{apply: func(c *commit) error {
			nameDelays(c)
			return nil
		}})
	}
	_, err := w.commit(requests, opening)
	if err != nil {
		return err
	}
	w.room.keepSlack()
	w.room.regroup()
	go w.run()
	return nil
}

// stop commits what has been accepted, and returns when the writer has ended.
func (w *writer) stop() error {
	w.inbox.close()
	<-w.stopped
	return w.closeErr
}

// run commits what waits, all at once, until the inbox closes.
func (w *writer) run() {
	defer close(w.stopped)
	w.writeLock <- struct{}{}
	for {
		var closed bool
		w.waiting, closed = w.inbox.drain(w.waiting)
		switch {
		case len(w.waiting) > 0:
		case closed:
			w.closeErr = w.commitClosing()
			return
		case w.sleepUntilDuty():
			continue
		}
		start := time.Now()
		expected := w.commitNext()
		w.awaitSenders(expected, time.Since(start)/3)
	}
}

// sleepUntilDuty reports false, at once, if a commit is due already.
func (w *writer) sleepUntilDuty() bool {
	due := w.nextDuty()
	if due <= w.clock.Now().Millis() {
		return false
	}
	w.asleepUntil = due
	<-w.writeLock
	_ = await(context.Background(), w.clock, w.inbox.kick, due)
	w.writeLock <- struct{}{}
	return true
}

// nextDuty returns when the writer must commit although nobody asks.
func (w *writer) nextDuty() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed != nil {
		return clock.Never
	}
	return min(w.inbox.commitAt.Load(), max(w.chores.dueLocked(w.clock.Now()), w.room.choresPausedUntil))
}

// awaitSenders yields while the callers just released come back with their next
// sends. Otherwise they would split into two groups that take turns at the disk.
// If coming back takes a good part of a commit, that split is the faster way, so
// it gives up after a time.
func (w *writer) awaitSenders(expected int64, limit time.Duration) {
	const patience = 32
	start := time.Now()
	for seen, idle := int64(-1), 0; idle < patience; idle++ {
		length := w.inbox.length.Load()
		if length >= expected || length > 0 && time.Since(start) > limit {
			return
		} else if length > seen {
			seen, idle = length, 0
		}
		runtime.Gosched()
	}
}

// do runs a request and waits for its commit. ctx counts until the writer takes it.
func (w *writer) do(ctx context.Context, r *Request) error {
	first, err := w.inbox.put(ctx, r)
	if err != nil {
		return err
	}
	w.hurry(first)
	if cancelled := ctx.Done(); cancelled != nil {
		select {
		case <-r.done:
		case <-cancelled:
			if !r.taken.Swap(true) {
				return ctx.Err()
			}
		}
	}
	<-r.done
	return r.err
}

// hurry follows inbox.put. A lone caller who finds the writer asleep makes the
// commit itself, which saves waking one thread and then the other.
func (w *writer) hurry(first bool) {
	if first && !w.commitAsWriter() {
		w.inbox.poke()
	}
}

// commitAsWriter reports whether it has left the writer's goroutine nothing new to do.
func (w *writer) commitAsWriter() bool {
	select {
	case w.writeLock <- struct{}{}:
	default:
		return false
	}
	defer func() { <-w.writeLock }()
	if w.crowded {
		return false
	}
	w.waiting, _ = w.inbox.drain(w.waiting)
	if len(w.waiting) > 0 {
		w.commitNext()
	}
	return len(w.waiting) == 0 && w.nextDuty() >= w.asleepUntil
}

func (w *writer) flush(ctx context.Context) error { return w.do(ctx, &Request{}) }

// administer runs a change to topics or groups in a commit of its own.
func (w *writer) administer(ctx context.Context, apply func(*commit) error) error {
	return w.do(ctx, &Request{apply: apply, alone: true})
}

// betweenCommits runs fn on the writer, after a commit of all that waits.
func (w *writer) betweenCommits(ctx context.Context, fn func() error) error {
	return w.afterCommit(ctx, nil, fn)
}

// afterCommit runs apply in a commit, and if that succeeds runs fn before the next.
func (w *writer) afterCommit(ctx context.Context, apply func(*commit) error, fn func() error) error {
	r := &Request{apply: apply}
	r.ended = func() {
		if r.err == nil {
			r.err = store.Guard(fn)
		}
	}
	return w.do(ctx, r)
}

// commitNext makes one commit, and returns how many requests to expect for the next.
func (w *writer) commitNext() (expected int64) {
	w.room.makeForChores()
	taken := w.takeBatch()
	w.waiting = slices.Delete(w.waiting, 0, taken)
	_, err := w.commit(w.batch, routine)
	for _, r := range w.batch {
		if err != nil {
			r.err = err
		}
		w.room.reserve.bytes += r.reserve
		if r.alone {
			w.room.regroup()
		}
	}
	if len(w.batch) > 0 {
		w.crowded = len(w.batch) > 1
	}
	expected = w.inbox.length.Load()
	expected += int64(w.inbox.end(w.batch...))
	clear(w.batch)
	w.batch = w.batch[:0]
	return expected
}

// takeBatch fills batch, and returns how many of the waiting requests it has dealt with.
func (w *writer) takeBatch() (taken int) {
	var size, needed, rows, fitting int64
	for i, r := range w.waiting {
		need := w.room.need(r)
		if len(w.batch) > 0 {
			if size+r.size > maxCommitBytes || rows >= maxCommitRows || r.alone || w.batch[0].alone {
				return i
			}
			if r.rows > 0 && w.store.Rewritten(rows+r.rows) > w.store.Spare() {
				return i
			}
			// Asking for twice as much spares most requests the question.
			if needed+need > fitting && w.room.fits(2*(needed+need)) {
				fitting = 2 * (needed + need)
			}
			if need > 0 && needed+need > fitting && !w.room.fits(needed+need) &&
				(size+r.size > w.store.Spare() || !w.room.fitsOnCredit(r, size)) {
				return i
			}
		}
		if r.taken.Swap(true) {
			continue
		}
		if len(w.batch) == 0 && need > 0 {
			r.err = w.room.makeFor(r, need)
		}
		if r.err != nil {
			w.inbox.end(r)
			continue
		}
		w.batch, size, needed, rows = append(w.batch, r), size+r.size, needed+need, rows+r.rows
	}
	return len(w.waiting)
}

// reclaim makes a commit that frees all it can, after running evict if that is
// set. It reports whether any room has come, or is nearer.
func (w *writer) reclaim(evict func(*commit)) (bool, error) {
	if evict == nil {
		return w.commit(nil, reclaiming)
	}
	return w.commitAlone(evict, reclaiming)
}

// commitAlone makes a commit of what fn does, without the chores.
func (w *writer) commitAlone(fn func(*commit), purpose purpose) (reclaimed bool, err error) {
	return w.commit([]*Request{{alone: true, apply: func(c *commit) error {
		fn(c)
		return nil
	}}}, purpose)
}

// commitClosing stores the closing state twice, because bbolt falls back to the
// commit before the last if one of its two meta pages is damaged.
func (w *writer) commitClosing() error {
	w.catalog.mustIndex = w.catalog.mustIndex || w.room.fits(0)
	_, err := w.commit(nil, closing)
	if err == nil {
		_, err = w.commit(nil, closing)
	}
	return err
}

// commit runs the stages from Apply to Publish. An error means that no request
// took effect, unless it is errs.Failed.
func (w *writer) commit(requests []*Request, purpose purpose) (reclaimed bool, err error) {
	if w.failed != nil {
		return false, w.failed
	}
	c, commits := newCommit(w.catalog, w.room, purpose, w.clock.Now()), w.store.Commits()
	err = w.store.Write(func(batch *store.Batch) store.Head {
		c.Batch = batch
		w.apply(c, requests)
		return w.save(c)
	})
	if err != nil && !errors.Is(err, errs.Full) && !errors.Is(err, errs.Corrupt) && !errors.Is(err, errs.Failed) {
		err = errs.New(errs.Failed, "reopen the store: %w", err)
	}
	w.locked(func() { w.publishLocked(c, err) })
	w.room.reserve.exact = w.room.reserve.exact && w.store.Commits() == commits
	return c.reclaimed, err
}

func (w *writer) apply(c *commit, requests []*Request) {
	var size int64
	for _, r := range requests {
		size += r.size
	}
	c.Expect(size)
	if len(requests) != 1 || !requests[0].alone {
		w.chores.run(c)
	}
	for _, r := range requests {
		r.err = w.catalog.check(r)
		if r.err == nil && r.prepare != nil {
			r.err = r.prepare(c)
		}
		if r.err == nil {
			appendAll(c, r.Drafts, r.OneQueue)
		}
		if r.err == nil && r.apply != nil {
			r.err = r.apply(c)
		}
	}
	c.EndChunk()
}

func (w *writer) save(c *commit) store.Head {
	if c.purpose != routine {
		c.Fold()
	}
	if c.purpose == opening || c.purpose == closing {
		c.ForceCommit()
	}
	w.delivery.save(c)
	if c.checkpointDue() {
		c.checkpoint()
	}
	w.sweeper.maintain(c)
	w.catalog.save(c)
	c.saveArrival()
	return c.storedHead()
}

func (w *writer) publishLocked(c *commit, err error) {
	stored := err == nil
	w.catalog.publishLocked(c, stored)
	w.delivery.publishLocked(c, stored)
	w.halves.publishLocked(c, stored)
	w.chores.publishLocked(c, stored)
	w.room.publishLocked()
	w.committed.wake()
	if !stored {
		w.failLocked(err)
	}
}

func (w *writer) failLocked(err error) {
	if errors.Is(err, errs.Full) {
		now := w.clock.Now()
		w.diskFullAt, w.room.choresPausedUntil = now.Millis(), now.After(fullPause)
		w.inbox.commitAt.Store(w.room.choresPausedUntil)
		return
	}
	w.opts.Log(slog.LevelError, "writes are refused until the store is reopened", slog.Any("error", err))
	w.failed = err
	w.inbox.refuse(err)
	w.delivery.wakeMembersLocked()
}
