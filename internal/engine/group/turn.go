package group

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Ready messages wait in two queues, which take turns so that neither starves the other:
//
//   - inPlace has, in log order, those that are new and those that were given back.
//   - returning has, in the order of their return, those that failed or snoozed.
//
// A message that is due goes on Waiting while returning holds a page, which bounds memory.
const returningPage = 256

// readyQueues is those two queues, for a whole State or for one key's lane.
type readyQueues struct {
	inPlace, returning queue
	returningWaits     bool // inPlace has the next turn
}

func newReadyQueues() readyQueues { return readyQueues{returning: queue{byDue: true}} }

func (q *readyQueues) queueFor(m *slot) *queue {
	if m.Due != 0 {
		return &q.returning
	}
	return &q.inPlace
}

// first returns the message whose turn it is, or nil.
func (q *readyQueues) first() *slot {
	if q.returningWaits {
		return cmp.Or(q.inPlace.first(), q.returning.first())
	}
	return cmp.Or(q.returning.first(), q.inPlace.first())
}

// Rounds returns nil unless keys take turns.
func (s *State) Rounds() *Rounds { return s.rounds }

// SetShares has keys take turns within some Shares, or with nil has messages go in log order.
func (s *State) SetShares(shares *Shares) {
	if shares == s.rounds.Shares() {
		return
	}
	var active []*slot
	for _, m := range s.slots {
		if m.Share != 0 && (m.Status == Ready || m.Status == Leased) {
			active = append(active, m)
		}
	}
	slices.SortFunc(active, byOffset)
	for _, m := range active {
		s.dequeue(m)
		s.rounds.noteMove(m, m.Status, Parked)
	}
	s.rounds = newRounds(shares, s.gate)
	for _, m := range active {
		s.enqueue(m)
		s.rounds.noteMove(m, Parked, m.Status)
	}
}

// takesTurns reports whether a message goes by its key's turns and limits.
func (s *State) takesTurns(m *slot) bool { return s.rounds != nil && m.Share != 0 }

// Wake makes ready the messages whose wait has ended. It must come before Take.
func (s *State) Wake(policy *Member, now time.Time) error {
	s.mostWoken = cmp.Or(policy.MostWoken, math.MaxInt)
	s.giveUpSuspects(policy)
	if s.rounds != nil {
		s.rounds.shares.wake(now)
		s.rounds.bar.mostRetries = policy.MostRetries
	}
	if err := s.wakeStored(now.UnixMilli()); err != nil {
		return err
	}
	s.wakeUnsaved(now.UnixMilli())
	if s.rounds != nil {
		s.rounds.moveBar(s.counts[Waiting])
	}
	return nil
}

// wakeStored wakes the Waiting rows that have left memory, a page at a time.
func (s *State) wakeStored(now int64) error {
	page := min(returningPage, s.mostWoken)
	for s.coldDue <= now && s.hasRoomForRetries() {
		rows, err := s.store.Due(s.coldDue, s.coldOffset, page+1)
		if err != nil {
			return err
		}
		s.coldDue = Never
		for i, row := range rows {
			if row.Due > now || i == page {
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
	for s.waiting.firstDue() <= now && s.coldDue > now && s.hasRoomForRetries() {
		s.bringBack(s.waiting.first())
	}
}

func (s *State) hasRoomForRetries() bool {
	return s.returning.Len() < min(returningPage, s.mostWoken) && (s.rounds == nil || s.rounds.hasRoomForRetries(s.mostWoken))
}

// bringBack puts a message at the end of those that return.
func (s *State) bringBack(m *slot) {
	s.offer(m, true)
	if s.takesTurns(m) && s.store != nil && (m.Status == Parked || !s.rounds.shares.allows(m.Share)) {
		s.rounds.parkedRetries++
	}
}

// NeedsCommit reports whether the State has work that only a commit moves on: dead letters, or retries that have gone to wait for their keys.
func (s *State) NeedsCommit() bool {
	return s.counts[GivenUp] > 0 || s.rounds != nil && s.rounds.parkedRetries > 0
}

// HasWokenMost reports whether Member.MostWoken keeps further retries waiting until the next commit.
func (s *State) HasWokenMost() bool { return s.rounds != nil && s.rounds.parkedRetries >= s.mostWoken }

// giveBack ends a lease without spending its attempt or its turn.
func (s *State) giveBack(m *slot) {
	if m.isAborted() {
		s.finishAborted(m)
		return
	}
	m.Attempts--
	m.Alone, m.Released = false, true
	s.returningWaits = true
	if s.takesTurns(m) && m.Crashes < suspectAfter {
		s.rounds.laneOf(m.Share).returningWaits = true
	}
	s.move(m, Ready)
}

// next returns the message whose turn it is, or nil.
func (s *State) next() *slot {
	suspect := s.suspects.first()
	if s.rounds == nil {
		return cmp.Or(suspect, s.first())
	}
	if suspect != nil && !s.rounds.shares.allows(suspect.Share) {
		suspect = nil
	}
	return cmp.Or(suspect, s.first(), s.rounds.next())
}

// HasReady reports whether Take has a message to lease, in this round or the next.
func (s *State) HasReady() bool {
	return s.next() != nil || s.rounds != nil && s.rounds.following.first() != nil
}

// WantsNew reports whether the turn would go to a new message, if one were admitted.
func (s *State) WantsNew() bool {
	if s.rounds != nil {
		return s.next() == nil
	}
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
