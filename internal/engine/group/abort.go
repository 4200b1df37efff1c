package group

// A message that is aborted while it is leased ends at once, but its holder may still be at work.
// So it stays Leased and in its lines until the lease ends, in whatever way, and only then are its keys
// passed on. Meanwhile its row is Settled, which has the next process finish it.

// Abort ends a message as Aborted, and reports whether it was unfinished. Its holder is told, and may still answer, to no effect.
func (s *State) Abort(offset int64) (bool, error) {
	m, err := s.find(offset)
	if err != nil || m == nil || m.Status != Leased || m.isAborted() {
		return s.End(offset, Aborted)
	}
	m.Reason = Aborted
	s.touch(m)
	s.ledger.Ended(m.Offset, m.Source, Aborted)
	if watcher := m.takeWatcher(); watcher != nil {
		watcher.LeaseEnded(End{Status: Done, Withdrawn: true, Aborted: true})
	}
	return true, nil
}

// isAborted reports whether the Ledger has been told of the message's end, and only its keys are left.
func (r *Row) isAborted() bool { return r.Reason == Aborted }

// row returns the slot as it is stored and listed.
func (m *slot) row() Row {
	row := m.Row
	if row.Status == Leased && m.isAborted() {
		row.Status = Settled
	}
	return row
}

// finishAborted ends the lease of an aborted message. If its keys cannot be passed on, that is left to the next process.
func (s *State) finishAborted(m *slot) {
	if err := s.finish(m, Aborted); err != nil {
		s.move(m, Settled)
	}
}

// Aborted reports whether the message of a live lease has been aborted.
func (l *Lease) Aborted() bool { return l.Live() && l.slot.isAborted() }

// Aborted reports whether the message has been aborted since it was claimed.
func (c Claim) Aborted() bool { return c.slot.isAborted() }
