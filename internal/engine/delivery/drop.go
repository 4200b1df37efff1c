package delivery

import (
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// MaxDropped bounds one step of dropping, to keep memory flat and commits short.
const MaxDropped = 8192

// drop is a topic's floor and its count of dropped messages. Its groups have lost those messages
// at once, so each commit stages it again until one is stored.
type drop struct{ floor, dropped int64 }

func (g *Groups) stageDrop(tx *topics.Tx, t *topics.Topic) {
	if d, ok := g.drops[t]; ok {
		tx.RaiseFloor(t, d.floor)
		tx.SetDropped(t, d.dropped)
	}
}

// DropBefore takes the records before an offset out of a topic, finished or not, and counts those
// that were not. It returns how many rows it has deleted, and whether there may be more.
func (g *Groups) DropBefore(b *commit.Batch, t *topics.Topic, before int64) (rows int, more bool) {
	tx := g.log.In(b)
	g.stageDrop(tx, t)
	v := tx.View(t)
	before = min(before, v.End)
	slowest := before
	if len(g.readers[t]) == 0 && !v.IsTrace() {
		slowest = v.Floor
	}
	countFrom := func(from int64) int64 {
		return v.CountFrom(from) - v.CountFrom(before) - v.CountRemoved(max(from, v.Floor), before)
	}
	unfinished := map[int64]bool{}
	for _, r := range g.readers[t] {
		cursor, work := r.skipTo(before)
		var old []group.Row
		for row := range work.rows(b.Snapshot, 0) {
			if row.Offset >= before || rows+len(old) >= MaxDropped {
				break
			} else if row.Source == r.source {
				old = append(old, row)
			}
		}
		dropped := r.dropRows(old)
		for _, offset := range dropped {
			unfinished[offset] = true
		}
		count := int64(len(dropped))
		if cursor < before {
			slowest, count = min(slowest, cursor), count+countFrom(cursor)
		}
		rows += len(dropped)
		g.locked(func() {
			r.Dropped += count
			r.changedLocked()
			more = more || r.inheriting // A Seek has yet to hand it some of its rows.
		})
	}
	count := countFrom(slowest)
	for offset := range unfinished {
		if offset < max(slowest, v.Floor) {
			count++
		}
	}
	g.drops[t] = drop{max(before, v.Floor), v.Dropped + count}
	g.stageDrop(tx, t)
	return rows, more || rows >= MaxDropped
}

// dropRows finishes messages wherever they stand behind their keys, and returns their
// offsets. It leaves alone those that a commit is finishing. It is for the writer,
// which alone may take the mutex inside a snapshot.
func (s *subscription) dropRows(rows []group.Row) (dropped []int64) {
	const perLock = 256
	for page := range slices.Chunk(rows, perLock) {
		s.groups.locked(func() {
			finished, err := s.dropLocked(page)
			store.Check(err)
			dropped = append(dropped, finished...)
		})
	}
	return dropped
}

// ForgetMissing is for a salvage. It finishes the messages whose records are lost, and tells of each.
func (g *Groups) ForgetMissing(b *commit.Batch, lost func(groupName string, offset int64)) {
	for _, subscriptions := range g.byName {
		for _, s := range subscriptions { // Nothing else runs, so its own reads need no lock.
			var missing []group.Row
			for row := range s.unfinishedLocked().rows(b.Snapshot, 0) {
				if b.Record(row.Offset) == nil {
					lost(s.group, row.Offset)
					missing = append(missing, row)
				}
			}
			s.dropRows(missing)
			for queue := range s.Offsets {
				s.Offsets[queue] = min(s.Offsets[queue], g.log.In(b).State(s.topic()).QueueEnds[queue])
			}
			s.saveLocked()
		}
	}
}
