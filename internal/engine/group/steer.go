package group

import "time"

// Look returns a message's row, in memory or stored. That is Done if it has none, or has been aborted.
func (s *State) Look(offset int64) (Row, error) {
	if m := s.slots[offset]; m != nil && m.isAborted() {
		return Row{}, nil
	} else if m != nil {
		return m.Row, nil
	} else if s.store == nil {
		return Row{}, nil
	}
	return s.store.Row(offset)
}

// Status returns what a message is waiting for. It is Done if the message has no
// row, and Settled if a commit that is being written finishes it.
func (s *State) Status(offset int64) (Status, error) {
	if m := s.slots[offset]; m != nil && m.settling {
		return Settled, nil
	}
	row, err := s.Look(offset)
	return row.Status, err
}

// Unfinished reports whether a message with this status may yet be delivered or acked.
func (s Status) Unfinished() bool { return s != Done && s != GivenUp && s != Settled }

// RetryNow ends the wait of a message that is Waiting, and does nothing to any other.
func (s *State) RetryNow(offset int64, now time.Time) error {
	status, err := s.Status(offset)
	if err != nil || status != Waiting {
		return err
	}
	m, err := s.load(offset)
	if err != nil {
		return err
	}
	m.DueSince = min(m.DueSince, now.UnixMilli())
	if s.returning.Len() < returningPage {
		s.bringBack(m)
	} else { // It is due, and can leave memory until its turn.
		s.moveUntil(m, Waiting, min(m.Due, now.UnixMilli()))
	}
	return nil
}

// GiveUp sends an unfinished message on its way to the dead letters, and ends any
// lease on it. It reports false for one that a commit has claimed.
func (s *State) GiveUp(offset int64) (bool, error) {
	m, err := s.find(offset)
	if err != nil || m == nil || m.claimed {
		return false, err
	}
	if m.Status == Parked { // Any other keeps its keys until its dead letter is stored.
		if err := s.leaveLines(m); err != nil {
			return false, err
		}
	}
	s.leaveTurnLine(m)
	if m.Cause == "" {
		m.Cause = "abandoned"
	}
	m.Reason = Abandoned
	s.move(m, GivenUp)
	return true, nil
}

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
	s.ledger.Ended(&m.Row, Aborted)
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
