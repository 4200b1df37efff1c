package engine

import (
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/store"
)

// A store.Finish takes in later finishes for one part in this many of Retention,
// and a day at most. That bounds both their number and how late a message expires.
const finishGrain = 64

// retention is the chore that applies Retention and the topics' maximum ages.
type retention struct {
	*shared
	catalog  *catalog
	delivery *delivery

	nextExpiry int64 // It is the steady time at which Retention next has an effect.
	nextAged   int64 // It is the wall time at which a maximum age does.
}

// restore has the first commit look at every topic.
func (r *retention) restore(*store.Snapshot) {
	if !r.opts.ReadOnly { // A reader does not know the writer's Retention.
		r.noteFinishesLocked(r.clock.Now().Millis())
	}
	r.nextExpiry, r.nextAged = 0, 0
}

func (r *retention) dueLocked(now clock.Instant) int64 {
	if r.nextAged != clock.Never && now.Skew.Milliseconds() > r.catalog.head.Skew {
		return 0 // Ages count from the commit that notes that the clock has been set back.
	}
	return min(r.nextExpiry, now.SteadyOf(r.nextAged))
}

func (r *retention) publishLocked(c *commit, _ bool) {
	r.nextAged = min(r.nextAged, c.firstAged)
	if c.head.Skew > c.skewBefore { // What was stored with the clock ahead now ages sooner.
		r.nextAged = 0
	}
	if len(r.catalog.readersMoved) > 0 {
		r.noteFinishesLocked(r.clock.Now().Millis())
	}
}

// noteFinishesLocked starts the retention time of what every group has finished.
func (r *retention) noteFinishesLocked(now int64) {
	for tp := range r.catalog.readersMoved {
		switch {
		case tp.deleted:
		case r.opts.Retention < 0:
			r.catalog.raiseFloorLocked(tp, tp.finished())
		default:
			r.noteFinishLocked(tp, now)
		}
	}
	r.catalog.readersMoved = nil
}

func (r *retention) noteFinishLocked(tp *topic, now int64) {
	finished, noted, last := tp.finished(), tp.floor, len(tp.finishes)-1
	if last >= 0 {
		noted = tp.finishes[last].Offset
	}
	switch {
	case finished == noted:
		return
	case finished < noted: // A group has come, or gone back.
		for i := range tp.finishes {
			tp.finishes[i].Offset = min(tp.finishes[i].Offset, finished)
		}
	case last >= 0 && now-tp.finishes[last].First <= min(r.opts.Retention/finishGrain, 24*time.Hour).Milliseconds():
		tp.finishes[last].Offset, tp.finishes[last].Last = finished, now
	default:
		tp.finishes = append(tp.finishes, store.Finish{Offset: finished, First: now, Last: now})
	}
	r.catalog.changed.add(tp)
	r.nextExpiry = min(r.nextExpiry, r.expiryOf(tp.finishes[0]))
}

func (r *retention) expiryOf(f store.Finish) int64 {
	return f.Last + max(r.opts.Retention.Milliseconds(), 0)
}

func (r *retention) run(c *commit) {
	if c.purpose == closing || r.dueLocked(c.now) > c.head.Time {
		return
	}
	r.delivery.placeCursors(c)
	expiry, aged := r.expire(c.head.Time), int64(clock.Never)
	for _, tp := range r.catalog.topics {
		if tp.maxAge > 0 {
			aged = min(aged, r.dropAged(c, tp))
		}
	}
	// Each pass looks at every topic, so the more there are, the rarer it is.
	pause := 10 + int64(len(r.catalog.topics))/10
	r.nextExpiry, r.nextAged = max(expiry, c.head.Time+pause), max(aged, c.now.Wall.UnixMilli()+pause)
}

// expire raises the floors past what has outlived Retention, and returns when to do so again.
func (r *retention) expire(now int64) int64 {
	next := int64(clock.Never)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tp := range r.catalog.topics {
		for len(tp.finishes) > 0 && r.expiryOf(tp.finishes[0]) <= now {
			offset := tp.finishes[0].Offset
			tp.finishes = tp.finishes[1:]
			r.catalog.raiseFloorLocked(tp, min(offset, tp.finished()))
		}
		if len(tp.finishes) > 0 {
			next = min(next, r.expiryOf(tp.finishes[0]))
		}
	}
	return next
}

// dropAged applies a topic's maximum age, and returns the wall time at which to
// do so again. Store times can be out of order, so it stops at the first young record.
func (r *retention) dropAged(c *commit, tp *topic) int64 {
	before, next, seen := int64(0), int64(clock.Never), 0
	arrivals, now := c.head.arrivals(), c.now.Wall.UnixMilli()
	for offset := range c.view(tp).kept(0) {
		storedAt := arrivals.storedAt(c.Record(offset))
		if storedAt == clock.Never {
			continue // A damaged record has no age, and goes when a later one does.
		}
		if storedAt > now { // An older release has stored it, and has noted no arrival.
			storedAt, c.datedAhead = now, c.head.End
		}
		next = storedAt + tp.maxAge.Milliseconds()
		// Open takes all in one step, or consumers would get what aged while the store was closed.
		if next > now || seen == maxDropped && c.purpose != opening {
			break
		}
		before, next, seen = offset+1, clock.Never, seen+1
	}
	if before == 0 {
		return next
	}
	// A group in the middle of a Seek has yet to be handed some of its rows.
	if dropBefore(c, tp, before) >= maxDropped || slices.ContainsFunc(tp.readers, func(r reader) bool { return r.inheriting }) {
		return 0
	}
	return next
}
