package delivery

import (
	"cmp"
	"iter"
	"slices"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// storedRows is a subscription's group.Store. It is used under the mutex.
type storedRows struct {
	store *store.Store
	id    int64
}

func (r storedRows) Row(offset int64) (row group.Row, err error) {
	err = r.store.Read(func(s *store.Snapshot) { row = s.Row(r.id, offset) })
	return row, err
}

func (r storedRows) Due(due, offset int64, max int) (rows []group.Row, err error) {
	err = r.store.Read(func(s *store.Snapshot) {
		for row := range s.DueRows(r.id, due, offset) {
			rows = append(rows, row)
			if len(rows) == max {
				break
			}
		}
	})
	return rows, err
}

func (r storedRows) Tail(key uint64) (tail int64, err error) {
	err = r.store.Read(func(s *store.Snapshot) { tail = s.Tail(r.id, key) })
	return tail, err
}

// unfinished is the messages that a subscription had begun and not finished at
// one moment. It copies only what was not stored, so it can be read outside the mutex.
type unfinished struct {
	id      int64
	unsaved []group.Row
}

// rows yields them in log order from an offset on. The snapshot is of that moment, or is the writer's batch.
func (u unfinished) rows(s *store.Snapshot, from int64) iter.Seq[group.Row] {
	return func(yield func(group.Row) bool) {
		unsaved := u.unsaved
		// yieldUpTo yields the unsaved rows up to an offset, and reports whether it had that one.
		yieldUpTo := func(offset int64) (replaced, more bool) {
			for ; len(unsaved) > 0 && unsaved[0].Offset <= offset; unsaved = unsaved[1:] {
				row := unsaved[0]
				if row.Offset >= from && row.Status != group.Done && !yield(row) {
					return false, false
				}
				replaced = row.Offset == offset
			}
			return replaced, true
		}
		for stored := range s.Rows(u.id, from) {
			replaced, more := yieldUpTo(stored.Offset)
			if !more || !replaced && !yield(stored) {
				return
			}
		}
		yieldUpTo(topics.NoOffset)
	}
}

// firstWaiting returns the Waiting row that is due first. If there is none, its Due is group.Never.
func (u unfinished) firstWaiting(s *store.Snapshot) group.Row {
	first := group.Row{Due: group.Never}
	for stored := range s.DueRows(u.id, 1, 0) {
		_, replaced := slices.BinarySearchFunc(u.unsaved, stored.Offset, func(r group.Row, offset int64) int { return cmp.Compare(r.Offset, offset) })
		if !replaced {
			first = stored
			break
		}
	}
	for _, row := range u.unsaved {
		if row.Status == group.Waiting && row.Due < first.Due {
			first = row
		}
	}
	return first
}
