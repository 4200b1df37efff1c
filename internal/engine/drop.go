package engine

import (
	"slices"

	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/store"
)

// maxDropped bounds one step of dropping, to keep memory flat and commits short.
const maxDropped = 8192

// dropBefore takes the records before an offset out of a topic, finished or not,
// and counts those that were not. It returns how many rows it deleted.
func dropBefore(c *commit, tp *topic, before int64) (rows int) {
	v, slowest := c.view(tp), before
	if len(tp.readers) == 0 && !tp.isTrace() {
		slowest = tp.floor
	}
	countFrom := func(from int64) int64 {
		return v.countFrom(from) - v.countFrom(before) - v.countRemoved(max(from, v.floor), before)
	}
	unfinished := map[int64]bool{}
	for _, r := range tp.readers {
		cursor, work := r.skipTo(before)
		var old []group.Row
		for row := range work.rows(c.Snapshot, 0) {
			if row.Offset >= before || rows+len(old) >= maxDropped {
				break
			} else if row.Source == r.source {
				old = append(old, row)
			}
		}
		dropped := dropRows(r.subscription, old)
		for _, offset := range dropped {
			unfinished[offset] = true
		}
		count := int64(len(dropped))
		if cursor < before {
			slowest, count = min(slowest, cursor), count+countFrom(cursor)
		}
		rows += len(dropped)
		r.countDropped(count)
	}
	count := countFrom(slowest)
	for offset := range unfinished {
		if offset < max(slowest, tp.floor) {
			count++
		}
	}
	c.catalog.mu.Lock()
	defer c.catalog.mu.Unlock()
	tp.dropped += count
	c.catalog.changed.add(tp)
	c.catalog.raiseFloorLocked(tp, before)
	return rows
}

// dropRows finishes messages wherever they stand behind their keys, and returns their
// offsets. It leaves alone those that a commit is finishing. It is for the writer,
// which alone may take the mutex inside a snapshot.
func dropRows(s *subscription, rows []group.Row) (dropped []int64) {
	const perLock = 256
	for page := range slices.Chunk(rows, perLock) {
		s.delivery.locked(func() {
			finished, err := s.dropLocked(page)
			store.Check(err)
			dropped = append(dropped, finished...)
		})
	}
	return dropped
}
