package reclaim

import (
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// A store.Finish takes in later finishes for one part in this many of the retention
// time, and a day at most. That bounds both their number and how late a message goes.
const finishGrain = 64

// Retention is the Job that applies the retention time and the topics' maximum ages.
type Retention struct {
	log    *topics.Log
	groups *delivery.Groups
	keep   time.Duration

	// These start at 0, so that the first commit looks at every topic.
	nextFinished int64 // the steady time at which the retention time next has an effect
	nextAged     int64 // the wall time at which a maximum age does
}

// NewRetention returns one. With a negative keep, a message goes when it is finished.
func NewRetention(log *topics.Log, groups *delivery.Groups, keep time.Duration) *Retention {
	return &Retention{log: log, groups: groups, keep: keep}
}

// Due implements commit.Job.
func (r *Retention) Due(now clock.Instant) int64 {
	if r.nextAged != clock.Never && now.Skew.Milliseconds() > r.log.Head().Skew {
		return 0 // Ages count from the commit that notes that the clock has been set back.
	}
	return min(r.nextFinished, now.SteadyOf(r.nextAged))
}

// Run implements commit.Job.
func (r *Retention) Run(b *commit.Batch) {
	if b.Purpose == commit.Closing || r.Due(b.Now) > b.Head.Time {
		return
	}
	r.groups.PlaceCursors(b)
	tx, finished, aged := r.log.In(b), int64(clock.Never), int64(clock.Never)
	for t := range r.log.All() {
		if b.Purpose == commit.Opening {
			r.noteFinished(tx, t)
		}
		finished = min(finished, r.dropFinished(tx, t))
		if t.State().MaxAge > 0 {
			aged = min(aged, r.dropAged(tx, t))
		}
	}
	// Each pass looks at every topic, so the more there are, the rarer it is.
	pause := 10 + int64(r.log.Len())/10
	r.nextFinished, r.nextAged = max(finished, b.Head.Time+pause), max(aged, b.Now.Wall.UnixMilli()+pause)
	b.OnPublish(func(stored bool) {
		if !stored {
			r.nextFinished, r.nextAged = 0, 0
		}
	})
}

// Save starts the retention time of what the commit finishes, in the topics whose groups have moved.
func (r *Retention) Save(b *commit.Batch, moved topics.Set) {
	tx := r.log.In(b)
	for change := range tx.Changes {
		if change.Grew && tx.State(change.Topic).IsTrace() {
			moved.Add(change.Topic)
		}
	}
	for t := range moved {
		if !tx.State(t).Deleted {
			r.noteFinished(tx, t)
		}
	}
	r.nextAged = min(r.nextAged, tx.FirstAged())
	if b.SetBack { // What was stored with the clock ahead now ages sooner.
		r.nextAged = 0
	}
}

func (r *Retention) noteFinished(tx *topics.Tx, t *topics.Topic) {
	s, now := tx.State(t), tx.Head.Time
	finished, noted, last := max(r.groups.Finished(t, s), s.Floor), s.Floor, len(s.Finishes)-1
	if r.keep < 0 {
		tx.RaiseFloor(t, finished)
		if finished == tx.State(t).Floor { // Otherwise some of it is new in this commit, and goes with the next.
			return
		}
		s = tx.State(t)
		noted, last = s.Floor, len(s.Finishes)-1
	}
	if last >= 0 {
		noted = s.Finishes[last].Offset
	}
	if finished == noted {
		return
	}
	finishes := slices.Clone(s.Finishes)
	switch {
	case finished < noted: // A group has come, or gone back.
		for i := range finishes {
			finishes[i].Offset = min(finishes[i].Offset, finished)
		}
	case last >= 0 && now-finishes[last].First <= min(r.keep/finishGrain, 24*time.Hour).Milliseconds():
		finishes[last].Offset, finishes[last].Last = finished, now
	default:
		finishes = append(finishes, store.Finish{Offset: finished, First: now, Last: now})
	}
	tx.SetFinishes(t, finishes)
	r.nextFinished = min(r.nextFinished, r.endOf(finishes[0]))
}

func (r *Retention) endOf(f store.Finish) int64 { return f.Last + max(r.keep.Milliseconds(), 0) }

// dropFinished raises a topic's floor past what has outlived the retention time, and returns when to do so again.
func (r *Retention) dropFinished(tx *topics.Tx, t *topics.Topic) int64 {
	for {
		s := tx.State(t)
		if len(s.Finishes) == 0 {
			return clock.Never
		}
		first := s.Finishes[0]
		if r.endOf(first) > tx.Head.Time {
			return r.endOf(first)
		}
		tx.SetFinishes(t, s.Finishes[1:])
		tx.RaiseFloor(t, min(first.Offset, r.groups.Finished(t, s)))
	}
}

// dropAged applies a topic's maximum age, and returns the wall time at which to
// do so again. Store times can be out of order, so it stops at the first young record.
func (r *Retention) dropAged(tx *topics.Tx, t *topics.Topic) int64 {
	v, now := tx.View(t), tx.Now.Wall.UnixMilli()
	before, next, seen := int64(0), int64(clock.Never), 0
	for offset := range v.Kept(0) {
		storedAt := v.StoredAt(v.Record(offset))
		if storedAt == clock.Never {
			continue // A damaged record has no age, and goes when a later one does.
		}
		if storedAt > now { // An older release has stored it, and has noted no arrival.
			storedAt = now
			tx.NoteDatedAhead()
		}
		next = storedAt + v.MaxAge.Milliseconds()
		// Open takes all in one step, or consumers would get what aged while the store was closed.
		if next > now || seen == delivery.MaxDropped && tx.Purpose != commit.Opening {
			break
		}
		before, next, seen = offset+1, clock.Never, seen+1
	}
	if before == 0 {
		return next
	}
	if _, more := r.groups.DropBefore(tx.Batch, t, before); more {
		return 0
	}
	return next
}
