package delivery

import (
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// A message ends for a group in one of two ways, and the ledger counts and records both:
//
//   - By itself, through ledger.Ended. That leaves a note, unless it was acked at its first attempt.
//   - Among others, when jumpLocked moves a cursor past them unread. That leaves one stretch for them all.
//
// What members read is a stretch too, which stays open while the cursor advances. A message in it that has
// no note was filtered if the stretch's filter rejects it, and else acked. So reading stores nothing more.
//
// When a cursor goes back, a new round begins. Its stretches take the place of
// the old ones, and the notes of earlier rounds do not count within them.

// ledger is how a subscription's messages have ended. It is written behind, with the cursors. The mutex guards it.
type ledger struct {
	store.Ledger
	countsOnly      bool // it is a broadcast's, and never stored
	unsaved, saving entries
	isSaving        bool // the commit under way stores it
	watches         *watches
	pruneAt         store.Cursors // the writer's: no stretch can go before the sweeper has come this far
}

// entries is what a ledger has recorded, oldest first.
type entries struct {
	notes     []note
	stretches []stretch
}

type note struct {
	offset int64
	source int
	store.Note
}

type stretch struct {
	source int
	store.Stretch
}

func (e entries) then(later entries) entries {
	return entries{slices.Concat(e.notes, later.notes), slices.Concat(e.stretches, later.stretches)}
}

// Ended implements group.Ledger.
func (l *ledger) Ended(row *group.Row, why group.Reason) { l.endedIn(l.Number, row, why) }

func (l *ledger) endedIn(round int64, row *group.Row, why group.Reason) {
	l.Counts[why]++
	if l.countsOnly {
		return
	}
	l.watches.wakeLocked(row.Offset)
	if why == group.Acked && row.Attempts <= 1 {
		return
	}
	n := store.Note{LedgerID: l.ID, Round: round, Reason: why, Attempts: row.Attempts}
	if why != group.Dead && why != group.Abandoned { // The dead letter has it.
		n.Cause = row.Cause
	}
	l.unsaved.notes = append(l.unsaved.notes, note{row.Offset, row.Source, n})
}

func (l *ledger) add(source int, s store.Stretch) {
	if s.From < s.To && !l.countsOnly {
		l.unsaved.stretches = append(l.unsaved.stretches, stretch{source, s})
	}
}

// changes returns what is to be stored. saved must follow before the next call.
func (l *ledger) changes() entries {
	l.saving, l.unsaved, l.isSaving = l.unsaved, entries{}, true
	return l.saving
}

func (l *ledger) saved(stored bool) {
	if !stored {
		l.unsaved, l.pruneAt = l.saving.then(l.unsaved), store.Cursors{}
	}
	l.saving, l.isSaving = entries{}, false
}

func (s *subscription) stretches(source int) store.Stretches {
	return store.Stretches{LedgerID: s.ledger.ID, Source: source}
}

// openStretchLocked returns what has been read of a source since its cursor last jumped. A client that keeps offsets tells no reasons.
func (s *subscription) openStretchLocked(source int) store.Stretch {
	open := store.Stretch{From: s.ledger.From[source], To: s.Cursors[source], Reason: group.Acked, Round: s.ledger.Round}
	switch {
	case source == store.FromRetries:
	case s.Offsets != nil:
		open.Reason = group.Unknown
	default:
		open.Selection = s.filter.selection(false)
	}
	return open
}

func (s *subscription) closeStretchLocked(source int) {
	s.ledger.add(source, s.openStretchLocked(source))
	s.ledger.From[source] = max(s.ledger.From[source], s.Cursors[source])
}

// beginRoundLocked must come before the filter changes, or the way in which the subscription is read.
func (s *subscription) beginRoundLocked() {
	for source := range store.Sources {
		s.closeStretchLocked(source)
	}
	s.ledger.Round = store.Round{Number: s.ledger.Number + 1, Since: s.groups.clock.Now().Millis()}
}

// jumpLocked puts a cursor anywhere. If that is ahead, it ends the messages in between, of which there are count.
func (s *subscription) jumpLocked(source int, to int64, why group.Reason, count int64) {
	l := &s.ledger
	if to == s.Cursors[source] {
		s.ahead.discard()
		return
	} else if to < s.Cursors[source] {
		s.beginRoundLocked()
	}
	s.closeStretchLocked(source)
	l.add(source, store.Stretch{From: l.From[source], To: to, Reason: why, Round: l.Round})
	l.Counts[why] += count
	l.From[source] = to
	s.moveCursorLocked(source, to)
	s.startAtFloorsLocked()
}

// startAtFloorsLocked keeps out of a stretch that is still empty what had left the topic before it.
func (s *subscription) startAtFloorsLocked() {
	for source, t := range s.sources {
		if from := &s.ledger.From[source]; t != nil && s.Cursors[source] <= *from {
			*from = max(*from, t.State().Floor)
		}
	}
}

// shedNotesLocked follows a commit that has failed. Notes must not pile up on a full disk until no answer
// fits beside them, so if there are many, one stretch of unknown ends takes the place of those before each cursor.
func (s *subscription) shedNotesLocked() {
	const few = 64
	l := &s.ledger
	if len(l.unsaved.notes) <= few {
		return
	}
	for source := range store.Sources {
		unknown := store.Stretch{From: topics.NoOffset, Reason: group.Unknown, Round: l.Round}
		l.unsaved.notes = slices.DeleteFunc(l.unsaved.notes, func(n note) bool {
			isPassed := n.source == source && n.offset < s.Cursors[source]
			if isPassed {
				unknown.From, unknown.To = min(unknown.From, n.offset), max(unknown.To, n.offset+1)
			}
			return isPassed
		})
		if unknown.From < unknown.To {
			s.closeStretchLocked(source)
			l.add(source, unknown)
		}
	}
}

// saveStretches stores new stretches, and deletes some of those whose messages are gone.
func (s *subscription) saveStretches(b *commit.Batch, added []stretch) {
	pruneAt := &s.ledger.pruneAt
	for _, a := range added {
		s.stretches(a.source).Put(b.Batch, a.Stretch)
		pruneAt[a.source] = 0
	}
	for source, t := range s.sources {
		if t != nil && pruneAt[source] <= t.State().Swept {
			upTo := s.groups.firstKnown(b, t)
			_, pruneAt[source] = s.stretches(source).Prune(b.Batch, upTo, commit.JobRows)
			if pruneAt[source] > upTo {
				pruneAt[source] = max(pruneAt[source], t.State().Swept+1)
			}
		}
	}
}
