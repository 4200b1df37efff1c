package timers

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// longestCheckWait is as far as unanswered checks lengthen the wait for the next.
const longestCheckWait = time.Hour

// Checker finds the halves of one producer group that are due for a check, which is an interval after their Wait.Due.
type Checker struct {
	halves    *Halves
	owner     int64
	interval  time.Duration
	maxChecks int // 0 for no limit
}

// NewChecker returns a Checker that abandons a half after maxChecks unanswered checks, or with 0 never. Close must follow.
func (h *Halves) NewChecker(producerGroup string, interval time.Duration, maxChecks int) *Checker {
	c := &Checker{h, topics.HalfOwner(producerGroup), interval, maxChecks}
	h.locked(func() { h.checkers[c] = struct{}{} })
	return c
}

// Close says that Next will not be called again.
func (c *Checker) Close() {
	c.halves.mu.Lock()
	defer c.halves.mu.Unlock()
	delete(c.halves.checkers, c)
	c.halves.news.Wake()
}

// DueHalf is a half that is claimed for a check.
type DueHalf struct {
	Offset int64
	Record record.Record // a copy, or nil if the record is damaged
	Check  int           // the number of this check, from 1
}

// Next waits until a half is due, and claims it. Halves.Release must follow.
func (c *Checker) Next(ctx context.Context) (DueHalf, error) {
	for ctx.Err() == nil {
		next, err := c.oldest()
		if err != nil {
			return DueHalf{}, err
		}
		if next.due > c.halves.clock.Now().Millis() {
			_ = c.halves.clock.Await(ctx, next.news, next.due) // The loop sees that ctx has ended.
			continue
		}
		half, claimed, err := c.claim(next)
		if claimed || err != nil {
			return half, err
		}
	}
	return DueHalf{}, ctx.Err()
}

// CountUnknown notes a check that gave no answer.
func (c *Checker) CountUnknown(ctx context.Context, offset int64) error {
	_, err := c.halves.ifOpen(ctx, offset, func(tx *topics.Tx, w store.Wait) {
		checks := w.Checks + 1
		if c.maxChecks > 0 && checks >= c.maxChecks {
			abandon(tx, w, checks)
			return
		}
		tx.Batch.DeleteWait(w)
		w.Checks, w.Due = checks, tx.Head.Time+c.backoff(checks).Milliseconds()
		tx.PutWait(w)
	})
	return err
}

// backoff returns how much longer than the interval a half waits after some unanswered checks.
func (c *Checker) backoff(checks int) time.Duration {
	if c.maxChecks > 0 || c.interval >= longestCheckWait {
		return 0
	}
	intervals := min(time.Duration(checks), longestCheckWait/c.interval) // This keeps the product from overflowing.
	return min(intervals*c.interval, longestCheckWait-c.interval)
}

// candidate is the unclaimed half that is due first. since is its Wait.Due, and news is closed when another may come first.
type candidate struct {
	offset, since int64
	due           int64 // clock.Never if there is no such half
	checking      bool  // some check, of any group, is under way
	news          <-chan struct{}
}

func (c *Checker) oldest() (candidate, error) {
	h, found := c.halves, candidate{due: clock.Never}
	var busy map[int64]bool
	h.locked(func() { busy, found.news = maps.Clone(h.busy), h.news.Wait() })
	views, err := h.log.ViewSome() // A half that is held since is found here, and then cannot be claimed.
	if err != nil {
		return found, err
	}
	err = views.Use(func(s *store.Snapshot) {
		for since, offset := range s.Due(c.owner, 0, 0) {
			if _, taken := busy[offset]; !taken && offset < views.Head().End {
				found.offset, found.since, found.due = offset, since, clock.Ceil(time.UnixMilli(since).Add(c.interval))
				return
			}
		}
	})
	found.checking = slices.Contains(slices.Collect(maps.Values(busy)), true)
	return found, err
}

// claim takes a half, unless another check has taken, resolved or counted it meanwhile.
func (c *Checker) claim(next candidate) (half DueHalf, claimed bool, err error) {
	h := c.halves
	var marked bool
	h.locked(func() {
		if _, taken := h.busy[next.offset]; !taken {
			h.busy[next.offset], marked = true, true
		}
	})
	err = h.log.Read(func(s *store.Snapshot) {
		if w, ok := s.WaitAt(next.offset); ok && marked && w.Due == next.since {
			half, claimed = DueHalf{next.offset, bytes.Clone(s.Record(next.offset)), w.Checks + 1}, true
		}
	})
	if marked && !claimed {
		h.Release(next.offset)
	}
	return half, claimed, err
}

// AwaitChecks returns once each checker has been seen with nothing due and no check under way.
func (h *Halves) AwaitChecks(ctx context.Context) error {
	var checkers []*Checker
	h.locked(func() { checkers = slices.Collect(maps.Keys(h.checkers)) })
	now := h.clock.Now().Millis()
	for len(checkers) > 0 {
		next, err := checkers[0].oldest()
		var open bool
		h.locked(func() { _, open = h.checkers[checkers[0]] })
		if err == nil && open && (next.checking || next.due <= now) {
			err = h.clock.Await(ctx, next.news, clock.Never)
		} else {
			checkers = checkers[1:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}
