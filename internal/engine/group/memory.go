package group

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
