package store

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/mq/mq/internal/engine/group"
)

// Ledger is the part of a subscription's row that tells how its messages have ended. Stretches and Notes have the rest.
type Ledger struct {
	// ID owns those rows. It stays the same when a Seek replaces the subscription.
	ID int64
	Round
	// From is where the open stretch of each source starts, which ends at the cursor.
	From Cursors
	// Counts has the number of ends by reason.
	Counts [group.Reasons]int64
}

// LedgerOf returns the subscription that now has the ledger of another: that itself, or its last heir. There is none if it has been deleted.
func LedgerOf(s *Snapshot, subscriptionID int64) (Subscription, bool) {
	for {
		payload := s.get(tableState, stateKey(kindSubscription, subscriptionID))
		if payload == nil {
			return Subscription{}, false
		}
		row := parseSubscription(subscriptionID, payload)
		if !row.Retired {
			return row, true
		}
		subscriptionID = row.Heir
	}
}

// Round is one pass of a group over its topic. The next begins when a cursor goes back or the filter changes.
type Round struct {
	Number int64
	Since  int64 // the steady time at which it began
}

// Stretch says how the messages from one log offset up to another have ended, except those with a Note.
// With group.Acked, it says that members read them all through a filter.
type Stretch struct {
	From, To int64
	Reason   group.Reason
	Round
	Selection
}

// Stretches is those of one ledger and source. They do not overlap, and each is stored under its To.
type Stretches struct {
	LedgerID int64
	Source   int
}

func (l Stretches) key(to int64) []byte {
	return stateKey(kindStretch, l.LedgerID, int64(l.Source), to)
}

// after yields those that end after an offset.
func (l Stretches) after(s *Snapshot, offset int64) iter.Seq[Stretch] {
	return func(yield func(Stretch) bool) {
		for key, payload := range s.scan(tableState, l.key(offset+1), 17) {
			f := fields(payload)
			if !yield(Stretch{f.int(), stateNumber(key, 2), f.readReason(), Round{f.int(), f.int()}, f.readSelection()}) {
				return
			}
		}
	}
}

func (l Stretches) put(b *Batch, s Stretch) {
	b.put(tableState, l.key(s.To), ints(s.From, int64(s.Reason), s.Number, s.Since).selection(s.Selection))
}

// At returns the one that covers an offset. If there is none, it returns the next, or else the zero value.
func (l Stretches) At(s *Snapshot, offset int64) (Stretch, bool) {
	for stretch := range l.after(s, offset) {
		return stretch, stretch.From <= offset
	}
	return Stretch{}, false
}

// Put stores one in place of what it covers. It joins a neighbour that says the same.
func (l Stretches) Put(b *Batch, s Stretch) {
	var touched []Stretch
	for old := range l.after(b.Snapshot, s.From-1) {
		if old.From > s.To {
			break
		}
		touched = append(touched, old)
	}
	for _, old := range touched {
		if old.Reason == s.Reason && old.Round == s.Round { // One round has one filter.
			s.From, s.To = min(s.From, old.From), max(s.To, old.To)
		}
		before, after := old, old
		before.To, after.From = s.From, s.To
		b.delete(tableState, l.key(old.To))
		for _, rest := range [...]Stretch{before, after} {
			if rest.From < rest.To {
				l.put(b, rest)
			}
		}
	}
	l.put(b, s)
}

// Prune deletes at most limit of those that end by an offset. It returns how
// many it has deleted, and where the first of the others ends, or math.MaxInt64.
func (l Stretches) Prune(b *Batch, upTo int64, limit int) (deleted int, next int64) {
	for s := range l.after(b.Snapshot, 0) {
		if s.To > upTo || deleted == limit {
			return deleted, s.To
		}
		b.delete(tableState, l.key(s.To))
		deleted++
	}
	return deleted, never
}

// Note says how one message has ended for one group, in one round.
type Note struct {
	LedgerID, Round int64
	Reason          group.Reason
	Attempts        int
	Cause           string // of the last failure
}

// Everyone, as the LedgerID of a Note, says that the message has ended for all groups at once.
const Everyone = 0

// Notes is those of the message at a log offset, by LedgerID. All groups share one row, which goes with the record or its Remains.
type Notes struct {
	Offset int64
	notes  []Note
}

// NotesAt returns a copy of them.
func NotesAt(s *Snapshot, offset int64) Notes {
	n := Notes{Offset: offset}
	for f := fields(s.get(tableState, noted.key(offset))); len(f) > 0; {
		n.notes = append(n.notes, Note{f.int(), f.int(), f.readReason(), int(f.int()), f.readText()})
	}
	return n
}

func (n *Notes) find(ledgerID int64) (int, bool) {
	return slices.BinarySearchFunc(n.notes, ledgerID, func(note Note, id int64) int { return cmp.Compare(note.LedgerID, id) })
}

// Of returns a group's note, if it has one.
func (n *Notes) Of(ledgerID int64) (Note, bool) {
	if i, ok := n.find(ledgerID); ok {
		return n.notes[i], true
	}
	return Note{}, false
}

// Any reports whether the message has ended for a reason in some group.
func (n *Notes) Any(why group.Reason) bool {
	return slices.ContainsFunc(n.notes, func(note Note) bool { return note.Reason == why })
}

// Add replaces a group's note, unless that is of a later round. A group's note of group.Discarded or
// group.Unknown says that the message's dead letter has been discarded or redriven, and only amends one of its death.
func (n *Notes) Add(note Note) {
	switch i, found := n.find(note.LedgerID); {
	case note.LedgerID != Everyone && (note.Reason == group.Discarded || note.Reason == group.Unknown):
		if found && slices.Contains([]group.Reason{group.Dead, group.Abandoned, group.Unknown}, n.notes[i].Reason) {
			n.notes[i].Reason = note.Reason
		}
	case !found:
		n.notes = slices.Insert(n.notes, i, note)
	case note.Round >= n.notes[i].Round:
		n.notes[i] = note
	}
}

// Put stores them, unless the message is forgotten, since nothing would delete them then.
func (n *Notes) Put(b *Batch) {
	if len(n.notes) == 0 || !knows(b, n.Offset) {
		return
	}
	f := ints()
	for _, note := range n.notes {
		if len(f)+len(note.Cause) > valuePieceSize { // Many groups' texts would make a row of many pages.
			note.Cause = ""
		}
		f = f.ints(note.LedgerID, note.Round, int64(note.Reason), int64(note.Attempts)).text(note.Cause)
	}
	b.put(tableState, noted.key(n.Offset), f)
}

// These sets are the messages that have Notes, and those that have a Saved value.
var noted, withSaved = Set{kindNotes, group.None}, Set{kindSaved, group.None}

// HasAnnotations reports whether a record has Notes or Saved values. It suits a caller that asks in log order.
func HasAnnotations(s *Snapshot, offset int64) bool {
	return s.Has(noted, offset) || s.Has(withSaved, offset)
}

// DeleteAnnotations deletes them.
func DeleteAnnotations(b *Batch, offset int64) {
	if !HasAnnotations(b.Snapshot, offset) {
		return
	}
	b.Remove(noted, offset)
	for key := range b.scan(tableState, withSaved.key(offset), 9) {
		b.delete(tableState, bytes.Clone(key))
	}
}

func (f *fields) readReason() group.Reason { return reasonOf(f.int()) }

func reasonOf(n int64) group.Reason {
	if n < 0 || n >= int64(group.Reasons) {
		Corrupt("a message has ended for reason %d, which there is not", n)
	}
	return group.Reason(n)
}
