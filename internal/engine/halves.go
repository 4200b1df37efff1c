package engine

import (
	"context"
	"strconv"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// halfOwner is a producer group's part of the due index, above all ids.
func halfOwner(group string) int64 { return int64(hash64([]byte(group))>>2 | 1<<62) }

// halfClaims says which open halves user code is deciding. The engine's mutex guards it.
type halfClaims struct {
	busy     map[int64]bool // An offset is true if a check has it, and false if its sender has.
	checkers map[*Checker]struct{}
	news     signal // It wakes when a half is added or released, or a checker closes.
}

func (h *halfClaims) publishLocked(c *commit, stored bool) {
	if !stored || !c.addedHalves {
		return
	}
	for _, offset := range c.heldHalves {
		h.busy[offset] = false
	}
	h.news.wake()
}

// Halves resolves half messages, and finds those that are due for a check.
type Halves struct {
	*shared
	catalog  *catalog
	delivery *delivery
	writer   *writer
	claims   *halfClaims
}

// Begin has Drain wait for End. It comes before a sender stores a half that it will resolve itself.
func (h Halves) Begin() error { return h.delivery.beginTransaction() }

// End follows a successful Begin.
func (h Halves) End() { h.delivery.endTransaction() }

// Release lets checks take a half that was Held, or that Checker.Next returned.
func (h Halves) Release(offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.claims.busy, offset)
	h.claims.news.wake()
}

// ifOpen runs apply on the writer if the half at an offset is still open.
func (h Halves) ifOpen(ctx context.Context, offset int64, apply func(*commit, store.Wait)) error {
	return h.writer.do(ctx, &Request{apply: func(c *commit) error {
		if w, ok := c.WaitAt(offset); ok && w.IsHalf() && offset < h.catalog.head.End {
			apply(c, w)
		}
		return nil
	}})
}

// Resolve delivers or discards a half, if it is still open. It returns the draft that it has delivered, or nil.
func (h Halves) Resolve(ctx context.Context, offset int64, deliver bool) (*Draft, error) {
	var delivered *Draft
	err := h.ifOpen(ctx, offset, func(c *commit, w store.Wait) {
		d, ok := endWait(c, w)
		if ok && deliver {
			d.Record.SetSysFlag(d.Record.SysFlag() | record.FlagCommitted)
			d.Record.SetPreparedOffset(offset)
			d.Dedup = w.Dedup
			appendCopy(c, &d)
			delivered = &d
		}
	})
	if err != nil {
		return nil, err
	}
	return delivered, nil
}

// abandonHalf moves a half that some checks have not resolved to record.AbandonedTopic.
func abandonHalf(c *commit, w store.Wait, checks int) {
	d, ok := endWait(c, w)
	if !ok {
		return
	}
	properties := record.WithProperty(withDestination(&d), record.PropChecks, strconv.Itoa(checks))
	abandoned := copyOf(d.Record.CopyTo(record.AbandonedTopic, properties))
	abandoned.Record.SetQueueID(0)
	appendCopy(c, &abandoned)
}
