package group

import (
	"cmp"
	"slices"

	"github.com/mq/mq/internal/errs"
)

// Changes is what must be stored, in one commit with the caller's cursor.
type Changes struct {
	Rows  []Row            // A Done row is to be deleted.
	Tails map[uint64]int64 // Tails has the last row of each key, or None to delete it.
}

// Unsaved returns how many changes are not yet known to be stored.
func (s *State) Unsaved() int {
	return len(s.dirty) + len(s.saving) + len(s.tails) + len(s.savingTails)
}

// UnsavedRows returns, by offset, the rows that the Store may lack or have wrong.
func (s *State) UnsavedRows() []Row {
	rows := make([]Row, 0, len(s.dirty)+len(s.saving))
	for _, m := range s.dirty {
		rows = append(rows, m.row())
	}
	for _, m := range s.saving {
		if m.dirtyAt == None {
			rows = append(rows, m.row())
		}
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Compare(a.Offset, b.Offset) })
	return rows
}

// Changes returns what has changed. Saved must follow before the next call.
func (s *State) Changes() Changes {
	s.saving, s.dirty = s.dirty, nil
	s.savingTails, s.tails = s.tails, nil
	rows := make([]Row, len(s.saving))
	for i, m := range s.saving {
		m.dirtyAt, m.stored, m.storedLease = None, true, m.Status == Leased
		rows[i] = m.row()
		if m.settling {
			rows[i].Status, rows[i].Reason = Settled, Acked
		}
	}
	return Changes{rows, s.savingTails}
}

// Saved reports whether the last Changes were stored. If not, they are handed
// out again.
func (s *State) Saved(ok bool) {
	for _, m := range s.saving {
		if !ok {
			s.touch(m)
		} else if m.dirtyAt == None {
			s.evict(m)
		}
	}
	for key, tail := range s.savingTails {
		if _, newer := s.tails[key]; !ok && !newer {
			s.setTail(key, tail)
		}
	}
	s.saving, s.savingTails = nil, nil
	if s.rounds != nil {
		s.rounds.parkedRetries = 0
	}
}

// RestoreCold tells a new State of the stored rows that only wait: how many there
// are, and when the first retry is due.
func (s *State) RestoreCold(waiting, parked int, firstDue int64) {
	s.counts[Waiting], s.counts[Parked] = waiting, parked
	s.coldDue = firstDue
}

// Restore adds any other stored row to a new State. Resume must follow the last one.
func (s *State) Restore(row Row) {
	if row.Status == Leased {
		row.Status = Done
		row.Crashes++
		s.move(s.adopt(row), Ready)
		return
	}
	if row.Status == Ready && row.DueSince != 0 { // It was returning. Its place there is not stored.
		row.Due, s.returns = row.DueSince, max(s.returns, row.DueSince)
	}
	s.counts[row.Status]++
	s.adopt(row)
}

// Resume completes the restored rows that their last commit had settled.
func (s *State) Resume() error {
	for _, m := range s.slots {
		if m.Status == Settled {
			if err := s.finish(m, m.Reason); err != nil {
				return err
			}
		}
	}
	return nil
}

// evict forgets a stored slot that nothing in memory needs.
func (s *State) evict(m *slot) {
	switch m.Status {
	case Waiting:
		s.waiting.remove(m)
		s.noteCold(m.Row)
		fallthrough
	case Parked, Done:
		delete(s.slots, m.Offset)
	}
}

func (s *State) noteCold(row Row) {
	if row.Due < s.coldDue || row.Due == s.coldDue && row.Offset < s.coldOffset {
		s.coldDue, s.coldOffset = row.Due, row.Offset
	}
}

// find returns the slot of an unfinished message, or nil.
func (s *State) find(offset int64) (*slot, error) {
	if m := s.slots[offset]; m != nil {
		if m.Status == Done {
			return nil, nil
		}
		return m, nil
	}
	row, err := s.store.Row(offset)
	if err != nil || row.Status == Done {
		return nil, err
	}
	return s.adopt(row), nil
}

// load is find for a message that another row leads to.
func (s *State) load(offset int64) (*slot, error) {
	m, err := s.find(offset)
	if m == nil && err == nil {
		err = errs.New(errs.Corrupt, "a group has no row for log offset %d", offset)
	}
	return m, err
}

func (s *State) adopt(row Row) *slot {
	m := &slot{Row: row, stored: true, dirtyAt: None}
	s.slots[row.Offset] = m
	s.enqueue(m)
	return m
}

func (s *State) touch(m *slot) {
	if m.dirtyAt == None {
		m.dirtyAt = len(s.dirty)
		s.dirty = append(s.dirty, m)
	}
}

func (s *State) untouch(m *slot) {
	end := len(s.dirty) - 1
	last := s.dirty[end]
	s.dirty[m.dirtyAt], last.dirtyAt = last, m.dirtyAt
	s.dirty[end], s.dirty, m.dirtyAt = nil, s.dirty[:end], None
}
