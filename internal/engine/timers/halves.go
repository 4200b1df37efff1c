package timers

import (
	"context"
	"strconv"
	"sync"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Halves resolves half messages, and finds those that are due for a check.
type Halves struct {
	queue *commit.Queue
	log   *topics.Log
	clock *clock.Clock

	mu       sync.Mutex     // Its holder takes no other lock.
	busy     map[int64]bool // the halves that user code is deciding: true for a check, and false for their sender
	checkers map[*Checker]struct{}
	news     clock.Signal // a half has been added or released, or a checker has closed
}

// NewHalves returns the Halves of a store. A half is a message that is stored, but hidden until its transaction is resolved.
func NewHalves(q *commit.Queue, log *topics.Log) *Halves {
	return &Halves{queue: q, log: log, clock: q.Clock(), busy: map[int64]bool{}, checkers: map[*Checker]struct{}{}}
}

func (h *Halves) locked(fn func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fn()
}

// Wake has the checkers look again.
func (h *Halves) Wake() { h.locked(h.news.Wake) }

// NoteAppended must be called for each half that a batch appends. If the half is Held, no check takes it before Release.
func (h *Halves) NoteAppended(b *commit.Batch, d *topics.Draft) {
	offset, held := d.Result.LogOffset, d.Held
	if held {
		h.locked(func() { h.busy[offset] = false })
	}
	b.OnPublish(func(stored bool) {
		if stored {
			h.Wake()
		} else if held {
			h.Release(offset)
		}
	})
}

// Release lets checks take a half that was Held, or that Checker.Next returned.
func (h *Halves) Release(offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.busy, offset)
	h.news.Wake()
}

// ifOpen runs apply on the writer, if the half at an offset is still open, and reports whether it was.
func (h *Halves) ifOpen(ctx context.Context, offset int64, apply func(*topics.Tx, store.Wait)) (open bool, err error) {
	err = h.queue.Do(ctx, func(b *commit.Batch) error {
		w, ok := b.WaitAt(offset)
		open = ok && w.IsHalf() && offset < h.log.Head().End
		if open {
			b.UpTo(space.Freeing)
			apply(h.log.In(b), w)
		}
		return nil
	})
	return open && err == nil, err
}

// Resolve delivers or discards a half, if it is still open. It returns the draft that it has delivered, or nil.
func (h *Halves) Resolve(ctx context.Context, offset int64, deliver bool) (*topics.Draft, error) {
	var d topics.Draft
	var ok bool
	open, err := h.ifOpen(ctx, offset, func(tx *topics.Tx, w store.Wait) {
		d, ok = tx.EndWait(w)
		if ok && deliver {
			d.Record.SetSysFlag(d.Record.SysFlag() | record.FlagCommitted)
			d.Record.SetPreparedOffset(offset)
			d.Dedup = w.Dedup
			tx.AppendCopy(&d)
		}
		if d.Stored == nil {
			tx.NoteEnded(w, &d, group.Cancelled)
		}
	})
	if !open || !ok || !deliver {
		return nil, err
	}
	return &d, nil
}

// abandon moves a half that some checks have not resolved to record.AbandonedTopic.
func abandon(tx *topics.Tx, w store.Wait, checks int) {
	d, ok := tx.EndWait(w)
	if !ok {
		return
	}
	tx.NoteEnded(w, &d, group.Cancelled)
	properties := record.WithProperty(d.WithDestination(), record.PropChecks, strconv.Itoa(checks))
	abandoned := topics.CopyOf(d.Record.CopyTo(record.AbandonedTopic, properties))
	abandoned.Record.SetQueueID(0)
	tx.AppendCopy(&abandoned)
}
