package delivery

import (
	"maps"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// MaxDropped bounds one step of dropping, to keep memory flat and commits short.
const MaxDropped = 8192

// drops ends the messages that a topic gives up. It belongs to the writer.
type drops struct {
	groups *Groups
	// The groups have lost these messages at once, so each commit stages them again until one is stored.
	unsaved map[*topics.Topic]drop
	// lately has, by topic, what Stats reports of the latest drops. The mutex guards it.
	lately   map[string]health.Episode
	prunedAt int64 // when those that had ended last left it
}

// drop is a topic's floor and its count of dropped messages.
type drop struct{ floor, dropped int64 }

func (d *drops) stageIn(tx *topics.Tx, t *topics.Topic) {
	if unsaved, ok := d.unsaved[t]; ok {
		tx.RaiseFloor(t, unsaved.floor)
		tx.SetDropped(t, unsaved.dropped)
	}
}

func (d *drops) stageDrops(tx *topics.Tx) {
	for t := range d.unsaved {
		d.stageIn(tx, t)
	}
}

// DropBefore takes the records before an offset out of a topic, finished or not, and counts those
// that were not. It returns how many rows it has deleted, and whether there may be more.
func (d *drops) DropBefore(b *commit.Batch, t *topics.Topic, before int64) (rows int, more bool) {
	g, tx := d.groups, d.groups.log.In(b)
	d.stageIn(tx, t)
	v := tx.View(t)
	before = min(before, v.End)
	slowest := before
	if len(g.readers[t]) == 0 && !v.IsTrace() {
		slowest = v.Floor
	}
	unfinished := map[int64]bool{}
	var positions []store.Position
	for _, r := range g.readers[t] {
		at, work := r.dropAhead(before)
		cursor := at.Cursors[store.FromTopic]
		positions = append(positions, at)
		var old []int64
		for row := range work.rows(b.Snapshot, 0) {
			if row.Offset >= before || rows+len(old) >= MaxDropped {
				break
			} else if row.Source == r.source {
				old = append(old, row.Offset)
			}
		}
		dropped := r.endRows(old, group.Dropped)
		for _, offset := range dropped {
			unfinished[offset] = true
		}
		count := v.CountBetween(cursor, before) - countPassed(v, cursor, before, []store.Position{at}, nil)
		if r.source == store.FromRetries { // The group's other topics count their own.
			count, _ = g.origins.between(v, r.topic().Name(), cursor, before)
		}
		slowest, rows = min(slowest, cursor), rows+len(dropped)
		g.locked(func() {
			r.ledger.Counts[group.Dropped] += count
			r.changedLocked()
			more = more || r.inheriting // A Seek has yet to hand it some of its rows.
		})
	}
	count := v.CountBetween(slowest, before) - countPassed(v, slowest, before, positions, unfinished)
	for offset := range unfinished {
		if offset < max(slowest, v.Floor) {
			count++
		}
	}
	if count > 0 {
		d.noteDropped(t.Name(), b.Now.Millis(), count)
	}
	d.unsaved[t] = drop{max(before, v.Floor), v.Dropped + count}
	d.stageIn(tx, t)
	return rows, more || rows >= MaxDropped
}

func (d *drops) noteDropped(topic string, now, count int64) {
	d.groups.mu.Lock()
	defer d.groups.mu.Unlock()
	if now-d.prunedAt > time.Minute.Milliseconds() {
		maps.DeleteFunc(d.lately, func(_ string, e health.Episode) bool { return !e.GoesOn(now) })
		d.prunedAt = now
	}
	episode := d.lately[topic]
	episode.Add(now, count)
	d.lately[topic] = episode
}

// latelyLocked returns the latest drops of the topics that still exist.
func (d *drops) latelyLocked() (all []health.Drop) {
	for topic, episode := range d.lately {
		if t, err := d.groups.log.Find(topic, 0); err == nil {
			all = append(all, health.Drop{Episode: episode, Topic: topic, HasGroups: len(d.groups.readers[t]) > 0})
		}
	}
	return all
}

// countPassed returns how many messages from the lowest cursor of some positions up to an offset lie behind
// them all, and are not unfinished. There can be such only if one keeps an offset for each queue.
func countPassed(v *topics.View, from, to int64, positions []store.Position, unfinished map[int64]bool) (n int64) {
	if !slices.ContainsFunc(positions, func(at store.Position) bool { return at.Offsets != nil }) {
		return 0
	}
	for e := range v.Entries(from) {
		isAheadOf := func(at store.Position) bool {
			if at.Offsets == nil {
				return at.Cursors[store.FromTopic] <= e.Offset
			}
			return int(e.Queue) >= len(at.Offsets) || at.Offsets[e.Queue] <= e.QueueOffset
		}
		if e.Offset >= to {
			break
		} else if !slices.ContainsFunc(positions, isAheadOf) && !unfinished[e.Offset] && !v.Removed(e.Offset) {
			n++
		}
	}
	return n
}

// dropAhead moves the reader's cursor forward to an offset, if it is behind. It returns where the reader was, as if its source
// were its topic, and the work that it has begun. Counting what lay in between reads the index, so that is left to the caller.
func (r reader) dropAhead(offset int64) (at store.Position, work unfinished) {
	r.groups.mu.Lock()
	defer r.groups.mu.Unlock()
	at.Cursors[store.FromTopic] = r.Cursors[r.source]
	if r.source == store.FromTopic {
		at.Offsets = slices.Clone(r.Offsets)
	}
	if r.Cursors[r.source] < offset {
		r.jumpLocked(r.source, offset, group.Dropped, 0)
	}
	r.changedLocked() // A row that stays must be stored, to keep its record.
	return at, r.unfinishedLocked()
}

// endRows ends messages wherever they stand behind their keys, and returns their
// offsets. It leaves alone those that a commit is finishing. It is for the writer,
// which alone may take the mutex inside a snapshot.
func (s *subscription) endRows(offsets []int64, why group.Reason) (ended []int64) {
	const perLock = 256
	for page := range slices.Chunk(offsets, perLock) {
		s.groups.locked(func() {
			finished, err := s.endLocked(page, why)
			store.Check(err)
			ended = append(ended, finished...)
		})
	}
	return ended
}

// ForgetMissing is for a salvage. It finishes the messages whose records are lost, and tells of each.
func (d *drops) ForgetMissing(b *commit.Batch, lost func(groupName string, offset int64)) {
	g := d.groups
	for _, subscriptions := range g.byName {
		for _, s := range subscriptions { // Nothing else runs, so its own reads need no lock.
			var missing []int64
			for row := range s.unfinishedLocked().rows(b.Snapshot, 0) {
				if b.Record(row.Offset) == nil {
					lost(s.group, row.Offset)
					missing = append(missing, row.Offset)
				}
			}
			s.endRows(missing, group.Damaged)
			for queue := range s.Offsets {
				s.Offsets[queue] = min(s.Offsets[queue], g.log.In(b).State(s.topic()).QueueEnds[queue])
			}
			s.saveLocked()
		}
	}
}
