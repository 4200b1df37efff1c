package engine

import (
	"context"
	"iter"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
)

// Request is drafts that are stored together, all or none. It may be used again once Append has
// returned nil or its Listener has been told. After an error from Append it may still be queued.
type Request struct {
	Drafts []Draft
	// OneQueue has all drafts follow the first to its queue.
	OneQueue bool
	// Listener gets the outcome of an asynchronous request.
	Listener Listener
	// With, if set, is applied first in the same commit. If it fails, no draft is stored.
	With *timers.TickChange

	engine *Engine
	queued commit.Request
}

// Listener is told how a request has ended. It runs on the writer, and must not block.
type Listener interface{ Ended(error) }

// Append stores a request's drafts, and returns once they are on disk. ctx counts
// until the writer takes the request.
func (e *Engine) Append(ctx context.Context, r *Request) error {
	if err := e.prepare(r); err != nil {
		return err
	}
	return e.queue.Submit(ctx, &r.queued)
}

// AppendAsync queues a request that has a Listener, waiting while too many others are queued.
func (e *Engine) AppendAsync(ctx context.Context, r *Request) error {
	if err := e.prepare(r); err != nil {
		return err
	}
	return e.queue.SubmitAsync(ctx, &r.queued)
}

// TryAppendAsync is AppendAsync that gives up instead of waiting.
func (e *Engine) TryAppendAsync(r *Request) bool {
	return e.prepare(r) == nil && e.queue.TrySubmitAsync(&r.queued)
}

func (e *Engine) prepare(r *Request) error {
	r.engine, r.queued = e, commit.Request{Op: (*appending)(r), Bytes: sizeOf(r.Drafts)}
	return e.room.checkSize(r.queued.Bytes)
}

func sizeOf(drafts []Draft) (size int64) {
	for i := range drafts {
		size += int64(len(drafts[i].Record)) + topics.MessageOverhead
	}
	return size
}

// appending is a Request in the role of a commit.Op.
type appending Request

func (r *appending) Apply(b *commit.Batch) error {
	if len(r.Drafts) == 0 { // Only With writes, as when a periodic message skips a tick on a full store.
		b.UpTo(space.Freeing)
	} else if r.Drafts[0].IsTrace() {
		b.Optional()
	}
	return r.engine.apply(r.engine.log.In(b), (*Request)(r))
}

// apply returns an error only if it has changed nothing.
func (e *Engine) apply(tx *topics.Tx, r *Request) error {
	if err := tx.Check(r.Drafts); err != nil {
		return err
	} else if err := r.With.Apply(tx.Batch); err != nil {
		return err
	}
	e.appendAll(tx, r.Drafts, r.OneQueue)
	return nil
}

func (r *appending) Done(err error) error {
	if err != nil && len(r.Drafts) > 0 && !r.Drafts[0].IsTrace() {
		r.engine.room.noteFailure(err, r.queued.Bytes)
	}
	if r.Listener != nil {
		r.Listener.Ended(err)
	}
	return err
}

func (e *Engine) appendAll(tx *topics.Tx, drafts []Draft, oneQueue bool) {
	tx.AppendAll(drafts, oneQueue)
	if allReplaced(drafts) {
		tx.UpTo(space.Moving)
	}
	for i := range drafts {
		if d := &drafts[i]; d.Half && !d.Result.Duplicate {
			e.halves.NoteAppended(tx.Batch, d)
		}
	}
}

// Scheduled yields a topic's delays, as timers.List does.
func (e *Engine) Scheduled(ctx context.Context, topic string, afterDue time.Time, afterOffset int64) iter.Seq2[timers.Scheduled, error] {
	return timers.List(ctx, e.log, e.clock, topic, afterDue, afterOffset)
}

// Change cancels a scheduled message, or moves it if due is not zero. name is its id, its offset id or its unique key.
func (e *Engine) Change(ctx context.Context, topic, name string, due Due) error {
	change := timers.One(timers.Change{Topic: topic, Name: name, Due: due})
	return e.queue.Do(ctx, func(b *commit.Batch) error {
		b.UpTo(space.Freeing)
		return change.Apply(e.log.In(b))
	})
}
