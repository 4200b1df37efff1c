// Package group holds the rules by which a consumer group works through a
// topic: leases, retries, turns, keys and crash loops.
//
// A State has no clock, disk, lock or goroutine. Its caller admits messages in
// log order, reports events with the current time, and stores Changes. Every
// admitted message that is not finished has a Row. Rows that only wait (for a
// retry, or behind their key) leave memory once they are stored and come back
// through the Store, so memory follows the work in hand and not the backlog.
package group

import (
	"errors"
	"math"
	"time"
)

// ErrStale reports a lease that has ended.
var ErrStale = errors.New("the lease has ended")

// Status says what a Row is waiting for. The values are part of the file format.
type Status uint8

// The statuses of a Row.
const (
	Done    Status = iota // It is finished, and its row is to be deleted.
	Ready                 // It waits for a member to take it.
	Leased                // It waits for its holder's answer.
	Waiting               // It waits for Due.
	Parked                // It waits for an earlier message with one of its keys.
	GivenUp               // It waits to be moved to the dead letters.
	Settled               // The commit that stored the row finished it, but its key has yet to be passed on.
	statuses
)

// None stands for no offset, and Never for no time.
const (
	None  = -1
	Never = math.MaxInt64
)

// Row is the stored state of one unfinished message. Times are Unix milliseconds.
type Row struct {
	Offset   int64
	Source   int // Source says which of the caller's topics holds the message.
	Status   Status
	Attempts int
	Crashes  int   // Crashes counts the unclean stops in a row that found it leased.
	Alone    bool  // Alone says that its latest lease ran alone.
	Due      int64 // Due is when Waiting ends or a lease lapses. For a Ready row it numbers its return, or is 0.
	DueSince int64 // DueSince is when its last planned wait ends or ended, or 0 if it has had none.
	Lines    [lineKinds]Link
	Share    uint64 // Share stands for its OrderKey where keys take turns: see ShareOf. It is 0 if it was admitted where they do not.
	MaxBatch int    // MaxBatch, unless it is 0, is the largest batch that it may be part of.
	Released bool   // Released says that a lease on it was given back, which left no attempt to show for it.
	Cause    string // Cause is why its last attempt failed.
	Reason   Reason // Reason, if it is GivenUp, Settled or aborted, is how it is ending.
}

// Store reads back what Changes handed out, as of the last Saved or later.
type Store interface {
	// Row returns a row, which is Done if there is none.
	Row(offset int64) (Row, error)
	// Due returns at most max Waiting rows from (due, offset) on, in that order.
	Due(due, offset int64, max int) ([]Row, error)
	// Tail returns the last row with a key, or None.
	Tail(key uint64) (int64, error)
}

// slot is a Row in memory.
type slot struct {
	Row
	holder      *Member
	watcher     Watcher // It is told if the lease ends without its holder's answer.
	serial      int     // It counts leases, so that an old one cannot act on a new one.
	size        int     // This many bytes are charged to holder.
	batch       int     // It was handed out in a batch of this size, or 0 if alone.
	leasedAt    int64   // Its latest lease began then.
	savedAt     int64   // A holder last saved its progress then.
	claimed     bool    // A commit under way is to finish it.
	settling    bool    // That commit is being written.
	abandoned   bool    // Its holder will not answer if that commit fails.
	dropped     bool    // It was dropped while leased, and that lease may still be answered.
	stored      bool    // The store may have a row for it.
	storedLease bool    // That row says Leased.
	heapAt      int
	dirtyAt     int // It is the index in State.dirty, or None.
}

// State is one group's unfinished messages of one topic.
type State struct {
	Activity Activity

	store  Store
	ledger Ledger
	gate   *Gate
	slots  map[int64]*slot
	spare  *slot         // Admit uses this finished slot again.
	counts [statuses]int // They count all rows, in memory or not.

	readyQueues               // of the messages that are in no lane
	suspects, givenUp queue   // These are ordered by offset.
	leased, waiting   queue   // These are ordered by Due.
	rounds            *Rounds // nil unless keys take turns

	returns   int64 // the number of messages that have joined returning
	mostWoken int   // Member.MostWoken as of the last Wake, or math.MaxInt

	// No Waiting row outside memory sorts before this.
	coldDue, coldOffset int64
	// storeFirst counts down the leases that must be stored before they are used.
	storeFirst int
	revoked    bool

	dirty, saving      []*slot
	tails, savingTails map[uint64]int64
}

// New returns a State without rows. States of one process share a Gate. A
// State with a nil Store lives in memory only: Changes is not for it.
func New(store Store, ledger Ledger, gate *Gate) *State {
	return &State{
		store: store, ledger: ledger, gate: gate, coldDue: Never, mostWoken: math.MaxInt,
		slots:       map[int64]*slot{},
		readyQueues: newReadyQueues(), leased: queue{byDue: true}, waiting: queue{byDue: true},
	}
}

// After returns the first millisecond that is not before now plus d.
func After(now time.Time, d time.Duration) int64 {
	return now.Add(d).Add(time.Millisecond - 1).UnixMilli()
}

// Count returns how many rows have a status.
func (s *State) Count(status Status) int { return s.counts[status] }

// Len returns how many messages are unfinished.
func (s *State) Len() (n int) {
	for _, count := range s.counts[Ready:] {
		n += count
	}
	return n
}

// Admit adds the next message of the log, behind any unfinished one with one of its keys.
func (s *State) Admit(offset int64, source int, keys Keys, attempts int) error {
	m := s.spare
	s.spare = nil
	if m == nil {
		m = new(slot)
	}
	*m = slot{Row: Row{Offset: offset, Source: source, Attempts: attempts, Share: keys[TurnLine]}, serial: m.serial, dirtyAt: None}
	keys[TurnLine] = 0
	if err := s.joinLines(&m.Row, keys); err != nil {
		return err
	}
	s.slots[offset] = m
	s.offer(m, false)
	return nil
}

// End ends a message without its holder's consent, and reports whether it was
// unfinished. The holder may still answer, to no effect. End leaves alone a
// message that a commit is finishing.
func (s *State) End(offset int64, why Reason) (bool, error) {
	m, err := s.find(offset)
	if err != nil || m == nil || m.claimed || m.isAborted() {
		return false, err
	}
	serial := m.serial
	m.dropped = m.Status == Leased
	err = s.finish(m, why)
	if m.dropped {
		m.serial = serial
	}
	return true, err
}

// Discard deletes a row of a revoked State, and passes no key on.
func (s *State) Discard(row Row) {
	m := s.slots[row.Offset]
	if m == nil {
		if row.Status == Leased { // Its holder was in an earlier process.
			row.Status = Ready
		}
		m = s.adopt(row)
	}
	for _, link := range m.Lines {
		if link.Key != 0 && link.Next == None {
			s.setTail(link.Key, None)
		}
	}
	s.move(m, Done)
}

// finish is the one place where a message ends. It passes the keys on, and tells the Ledger.
func (s *State) finish(m *slot, why Reason) error {
	if err := s.leaveLines(m); err != nil {
		return err
	}
	if why == Acked {
		s.Activity.noteAck(m)
	}
	s.move(m, Done)
	if !m.isAborted() {
		s.ledger.Ended(&m.Row, why)
	}
	if !m.stored {
		s.untouch(m)
		delete(s.slots, m.Offset)
		if !m.dropped {
			s.spare = m
		}
	}
	return nil
}

// move is the one place where a status changes.
func (s *State) move(m *slot, to Status) {
	s.moveUntil(m, to, 0)
}

func (s *State) moveUntil(m *slot, to Status, due int64) {
	from := m.Status
	s.dequeue(m)
	if m.Status == Leased && to != Leased {
		s.endLease(m, to)
	}
	s.counts[m.Status]--
	s.counts[to]++
	m.Status, m.Due = to, due
	s.enqueue(m)
	s.touch(m)
	if s.rounds != nil {
		s.rounds.noteMove(m, from, to)
	}
}

func (s *State) dequeue(m *slot) {
	if q := s.queueOf(m); q != nil {
		q.remove(m)
	}
}

func (s *State) enqueue(m *slot) {
	if q := s.queueOf(m); q != nil {
		q.add(m)
	}
}

func (s *State) queueOf(m *slot) *queue {
	switch {
	case m.Status == Ready && m.Crashes >= suspectAfter:
		return &s.suspects
	case m.Status == Ready && s.takesTurns(m):
		return s.rounds.laneOf(m.Share).queueFor(m)
	case m.Status == Ready:
		return s.queueFor(m)
	case m.Status == Leased && m.Due != Never:
		return &s.leased
	case m.Status == Waiting:
		return &s.waiting
	case m.Status == GivenUp:
		return &s.givenUp
	}
	return nil
}
