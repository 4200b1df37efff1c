package group

import (
	"maps"
	"slices"
)

// These are for a caller that has no Store, and keeps in its own way what must outlast the State.

// Row returns the row of a message that is in memory.
func (s *State) Row(offset int64) Row { return s.slots[offset].Row }

// Readmit is Admit for a message that has had attempts elsewhere. If it is first with its keys,
// it waits until the row's Due.
func (s *State) Readmit(row Row, keys Keys) error {
	if err := s.Admit(row.Offset, row.Source, keys, row.Attempts); err != nil {
		return err
	}
	m := s.slots[row.Offset]
	m.MaxBatch, m.Cause = row.MaxBatch, row.Cause
	if m.Status == Ready && row.Due != 0 {
		m.DueSince = row.Due
		s.moveUntil(m, Waiting, row.Due)
	}
	return nil
}

// Peek returns the offset of the message that Take would lease, or None.
func (s *State) Peek() int64 {
	if m := s.next(); m != nil {
		return m.Offset
	}
	return None
}

// Front follows the first unfinished message of one State. The zero value is ready for use.
type Front struct {
	offsets []int64 // in order; any message that has been admitted since comes after them all
}

// In returns that message's offset, or Never.
func (o *Front) In(s *State) int64 {
	for len(o.offsets) > 0 && s.slots[o.offsets[0]] == nil {
		o.offsets = o.offsets[1:]
	}
	if len(o.offsets) == 0 {
		o.offsets = slices.Sorted(maps.Keys(s.slots))
	}
	if len(o.offsets) == 0 {
		return Never
	}
	return o.offsets[0]
}
