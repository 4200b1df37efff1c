package delivery

import (
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// A message with an expiry is ended by whoever gets there first: its timer, or a member that
// would deliver it. Either counts it for a group in the same step, under the mutex, in which it
// ends it for that group. A handler that has the message may finish. The timer is then set to
// clock.Never, and the next change to one of the message's rows sets it going again.

// expiryCounts keeps a message from being counted twice, or not at all, between the
// moment at which it expires and the commit that removes it. It has the offset of each
// that some group had not finished, with the subscriptions that have counted it while
// it was beyond their cursors.
type expiryCounts map[int64][]int64

// note adds a message, and any subscription that has counted it beyond its cursor.
func (counts *expiryCounts) note(offset int64, aheadOf ...int64) {
	if *counts == nil {
		*counts = expiryCounts{}
	}
	(*counts)[offset] = append((*counts)[offset], aheadOf...)
}

func (counts *expiryCounts) forget(offset int64) {
	delete(*counts, offset)
	if len(*counts) == 0 {
		*counts = nil // A map keeps the memory of its largest size.
	}
}

// expiries ends the messages whose time has passed.
type expiries struct {
	groups *Groups
	counts expiryCounts // guarded by the mutex
}

// noteUnfinishedLocked has the topic count a message that expires before a group has finished it.
func (e *expiries) noteUnfinishedLocked(s *subscription, offset int64) {
	if !s.isBroadcast() {
		e.counts.note(offset)
	}
}

// expireAheadLocked ends a message that has no row, unless its timer has done so.
func (e *expiries) expireAheadLocked(r reader, offset int64) {
	if !slices.Contains(e.counts[offset], r.id) {
		e.noteUnfinishedLocked(r.subscription, offset)
		r.ledger.Ended(&group.Row{Offset: offset, Source: r.source}, group.Expired)
		r.saveLocked()
	}
}

// Expire ends a message for each group, unless it is in flight there. It reports whether some
// group had yet to finish it, and whether one may still do so. r may be nil.
func (e *expiries) Expire(b *commit.Batch, t *topics.Topic, offset int64, r record.Record, inTopic bool) (unfinished, inFlight bool) {
	g, notes := e.groups, store.NotesAt(b.Snapshot, offset) // They tell who had counted it before the store was opened.
	g.mu.Lock()
	defer g.mu.Unlock()
	fetched := len(g.broadcasts[t]) > 0
	for reader := range g.subscriptionsOf(t) {
		status, err := reader.state.Status(offset)
		store.Check(err)
		switch {
		case status.Unfinished() && status != group.Leased:
			_, err := reader.endLocked([]int64{offset}, group.Expired)
			store.Check(err)
			e.noteUnfinishedLocked(reader.subscription, offset)
		case reader.isBroadcast():
		case status != group.Done:
			reader.saveLocked() // Its row must be stored, to keep its record.
			inFlight = inFlight || status == group.Leased
		case inTopic && r != nil && reader.isAheadLocked(offset, r.QueueID(), r.QueueOffset()) && reader.isFor(r):
			if n, _ := notes.Of(reader.ledger.ID); n.Reason == group.Expired && n.Round == reader.ledger.Number {
				e.counts.note(offset, reader.id)
			} else if !slices.Contains(e.counts[offset], reader.id) { // A commit that failed may have counted it.
				e.expireAheadLocked(reader, offset)
				e.counts.note(offset, reader.id)
			}
			fetched = true
		default:
			inFlight = inFlight || reader.inheriting // A Seek may have yet to hand it the row.
		}
	}
	if inTopic && len(g.readers[t]) == 0 {
		e.counts.note(offset)
	}
	_, unfinished = e.counts[offset]
	b.OnPublish(func(stored bool) {
		if !stored {
			return
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		e.counts.forget(offset)
		if fetched {
			e.refetchLocked(t)
		}
	})
	return unfinished || notes.Any(group.Expired), inFlight
}

// wakeExpiry sets going a timer that waits for a message's row to change.
func wakeExpiry(b *commit.Batch, offset int64) {
	if timer, ok := b.TimerAt(store.Expiries, clock.Never, offset); ok {
		b.DeleteTimer(timer)
		timer.At = b.Now.Wall.UnixMilli()
		b.PutTimer(timer)
	}
}

// Refetch sees to it that no reader of a topic delivers what it has fetched
// before a removal, and that what has been delivered gets its row.
func (e *expiries) Refetch(t *topics.Topic) { e.groups.locked(func() { e.refetchLocked(t) }) }

func (e *expiries) refetchLocked(t *topics.Topic) {
	for r := range e.groups.subscriptionsOf(t) {
		r.ahead.discard()
		r.changedLocked()
	}
}

// PassRemoved moves a topic's cursors and its floor past the removed messages that lie directly
// before them, so that their rows go although nobody reads the topic. It reports whether there may be more.
func (e *expiries) PassRemoved(b *commit.Batch, t *topics.Topic) (more bool) {
	g, tx := e.groups, e.groups.log.In(b)
	v := tx.View(t)
	limit := g.firstWithdrawing(t) // Cursors move at once, and that withdrawal may yet fail.
	floor, more := v.AfterRemoved(v.Floor)
	floor = min(floor, limit)
	for _, r := range g.readers[t] {
		var cursor int64
		g.locked(func() { cursor = r.Cursors[r.source] })
		end, unfinished := v.AfterRemoved(max(cursor, floor))
		end = min(end, limit)
		if end > max(cursor, v.Floor) || floor > v.Floor {
			r.passRemoved(end)
		}
		more = more || unfinished
	}
	tx.RaiseFloor(t, floor)
	return more
}
