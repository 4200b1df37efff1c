package group

import (
	"cmp"
	"time"
)

// Ready messages wait in two queues, which take turns so that neither starves the other:
//
//   - inPlace has, in log order, those that are new and those that were given back.
//   - returning has, in the order of their return, those that failed or snoozed.
//
// A message that is due goes on Waiting while returning holds a page, which bounds memory.
const returningPage = 256

// Wake makes ready the messages whose wait has ended. It must come before Take.
func (s *State) Wake(policy *Member, now time.Time) error {
	s.giveUpSuspects(policy)
	if err := s.wakeStored(now.UnixMilli()); err != nil {
		return err
	}
	s.wakeUnsaved(now.UnixMilli())
	return nil
}

// wakeStored wakes the Waiting rows that have left memory, a page at a time.
func (s *State) wakeStored(now int64) error {
	for s.returning.Len() < returningPage && s.coldDue <= now {
		rows, err := s.store.Due(s.coldDue, s.coldOffset, returningPage+1)
		if err != nil {
			return err
		}
		s.coldDue = Never
		for i, row := range rows {
			if row.Due > now || i == returningPage {
				s.noteCold(row)
				break
			}
			if s.slots[row.Offset] == nil {
				s.bringBack(s.adopt(row))
			}
		}
	}
	return nil
}

// wakeUnsaved wakes the Waiting rows in memory, unless stored ones are due. Those go first, or
// a page of messages that return at once would never leave room for them.
func (s *State) wakeUnsaved(now int64) {
	for s.returning.Len() < returningPage && s.waiting.firstDue() <= now && s.coldDue > now {
		s.bringBack(s.waiting.first())
	}
}

// bringBack puts a message at the end of returning.
func (s *State) bringBack(m *slot) {
	s.returns++
	s.moveUntil(m, Ready, s.returns)
}

// giveBack ends a lease without spending its attempt or its turn.
func (s *State) giveBack(m *slot) {
	m.Attempts--
	m.Alone, m.Released = false, true
	s.returningWaits = true
	s.move(m, Ready)
}

// next returns the message whose turn it is, or nil.
func (s *State) next() *slot {
	first, second := &s.returning, &s.inPlace
	if s.returningWaits {
		first, second = second, first
	}
	return cmp.Or(s.suspects.first(), first.first(), second.first())
}

// WantsNew reports whether the turn would go to a new message, if one were admitted.
func (s *State) WantsNew() bool {
	return s.suspects.Len()+s.inPlace.Len() == 0 && (s.returningWaits || s.returning.Len() == 0)
}

// FirstInPlace returns the first ready message that is not returning, which is Done if there is none.
func (s *State) FirstInPlace() Row {
	if m := cmp.Or(s.suspects.first(), s.inPlace.first()); m != nil {
		return m.Row
	}
	return Row{}
}

// Returning reports whether a returning message is ready, and whether it must let another go first.
func (s *State) Returning() (ready, waits bool) { return s.returning.Len() > 0, s.returningWaits }

// RestoreTurn sets what Returning last reported, so that a program that takes one message in each run starves none.
func (s *State) RestoreTurn(returningWaits bool) { s.returningWaits = returningWaits }

// Follow passes the turn as if the lease were of this State. A member calls it
// for the topics that it reads in one log order, which are those without a weight.
func (s *State) Follow(l *Lease) { s.returningWaits = l.Returning }
