package delivery

import (
	"cmp"
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Ending returns whether the message at a log offset has ended for a group, and how. The message is one of the topic's,
// or a retry of one. Once it is forgotten, the reason may be group.Unknown.
func (t statuses) Ending(groupName, topic string, offset int64) (why group.Reason, ended bool, _ error) {
	var in inquiry
	g, found := t.groups, false
	err := g.read(func() (_ []string, err error) {
		s := g.byName[groupName][topic]
		if s == nil {
			return nil, noSubscription(groupName, topic)
		}
		in, err = s.inquireLocked(offset)
		return []string{topic, s.retryTopic()}, err
	}, func(views *topics.Views) {
		r := views.Record(offset)
		for source, v := range in.sources(views) {
			if v != nil && in.isIn(v, source, r) {
				end := in.answer(v, source, subjectAt(v, offset, r))
				why, ended, found = end.Reason, end.ended, true
				return
			}
		}
	})
	if err == nil && !found {
		err = errs.New(errs.NotFound, "topic %q has no message at log offset %d", topic, offset)
	}
	return why, ended, err
}

// inquiry is what memory knows of one message and one subscription.
type inquiry struct {
	place
	offset                   int64
	ledgerID, subscriptionID int64
	row                      group.Row // It is Done if there is none.
	unsaved                  entries   // The open stretches come last.
	from                     store.Cursors
	round                    store.Round
}

func (s *subscription) inquireLocked(offset int64) (inquiry, error) {
	l := &s.ledger
	in := inquiry{
		place: place{group: s.group, topic: s.topic().Name(), Position: s.Position}, offset: offset,
		ledgerID: l.ID, subscriptionID: s.id, unsaved: l.saving.then(l.unsaved), from: l.From, round: l.Round,
	}
	in.Offsets = slices.Clone(s.Offsets)
	for source := range store.Sources {
		in.unsaved.stretches = append(in.unsaved.stretches, stretch{source, s.openStretchLocked(source)})
	}
	// A row of a subscription that it has replaced has yet to be handed over or skipped.
	for _, holder := range append(slices.Clone(s.groups.retired), s) {
		if holder.lastHeir() != s {
			continue
		}
		row, err := holder.state.Look(offset)
		if err != nil {
			return in, err
		} else if row.Status != group.Done && holder == s {
			in.row = row
		} else if row.Status != group.Done {
			in.row.Status = group.Ready
		}
	}
	return in, nil
}

// isIn reports whether the message is from a source. Without its record, it counts as the topic's if it may have been.
func (in *inquiry) isIn(v *topics.View, source int, r record.Record) bool {
	if in.offset < v.Born || in.offset >= v.End {
		return false
	} else if r == nil {
		return source == store.FromTopic && (in.offset < v.Floor || v.First(in.offset) == in.offset)
	}
	return string(r.Topic()) == v.Name && (source == store.FromTopic || r.Property(record.PropOrigin) == in.topic)
}

// subject is what is left of the message that an inquiry is about.
type subject struct {
	record    record.Record // nil if it has been deleted
	hasNotes  bool          // any notes that it has had are still stored
	expiry    int64         // the wall time at which it may have expired, or clock.Never
	selected  []int64       // without the record, the ledgers whose filters it passed
	wasSpared bool          // its abort or replacement has not ended it for the group
}

// subjectAt takes the record from the caller, if that has a copy.
func subjectAt(v *topics.View, offset int64, r record.Record) subject {
	isInTopic := r != nil && offset >= v.Floor && !v.Removed(offset)
	m := subject{record: r, hasNotes: isInTopic || v.Record(offset) != nil, expiry: clock.Never}
	if !m.hasNotes {
		var remains store.Remains
		remains, m.hasNotes = store.RemainsAt(v.Snapshot, offset)
		m.expiry, m.selected = cmp.Or(remains.ExpiredAt, clock.Never), remains.Selected
	}
	if r != nil {
		m.expiry = r.Expiry()
	}
	return m
}

// ending is whether a message has ended, how, and in which round.
type ending struct {
	ended bool
	store.Note
}

func (in *inquiry) answer(v *topics.View, source int, m subject) ending {
	if in.row.Status != group.Done {
		return ending{}
	}
	s, passed := in.stretch(v.Snapshot, source)
	if ahead := in.isAhead(source, m.record) && in.offset >= v.Floor; ahead && !v.Removed(in.offset) {
		return ending{}
	} else if ahead {
		s, passed = store.Stretch{Round: in.round}, false
	}
	notes := in.notes(v.Snapshot)
	if n, ok := notes.Of(in.ledgerID); ok && n.Round >= s.Number {
		return ending{true, n}
	}
	forAll, hasEndedForAll := notes.Of(store.Everyone)
	m.wasSpared = notes.Spares(in.ledgerID, s.Number)
	if hasEndedForAll && !m.wasSpared && !record.IsDeadTopic(v.Name) {
		return ending{true, store.Note{Reason: forAll.Reason, Round: s.Number}}
	}
	end := ending{true, store.Note{Reason: in.reasonWithoutNote(v, m, s, passed), Round: s.Number}}
	if end.Reason == group.Acked {
		end.Attempts = 1
	}
	return end
}

// reasonWithoutNote is for a message that has ended, and lies in a stretch if it has been passed.
func (in *inquiry) reasonWithoutNote(v *topics.View, m subject, s store.Stretch, passed bool) group.Reason {
	removedAt := int64(clock.Never)
	switch {
	case m.wasSpared:
	case v.HasRemovals() && v.Contains(store.RemovedFrom(v.ID), in.offset):
		removedAt = v.RemovedAt(v.ID, in.offset)
	case in.offset < v.Swept && v.HasRemovals(), v.Removed(in.offset): // The sweeper forgets removals.
		removedAt = m.expiry
		if record.IsDeadTopic(v.Name) || !m.hasNotes {
			removedAt = 0
		}
	}
	switch filter := filterOf(s.Selection); {
	case removedAt == 0, removedAt != clock.Never && record.IsDeadTopic(v.Name):
		return group.Unknown
	case removedAt <= s.Since: // An expiry leaves a note for each group that it takes a message from, but only for the round under way.
		return group.Expired
	case !passed:
		return group.Unknown
	case s.Reason != group.Acked:
		return s.Reason
	case !m.hasNotes:
		return group.Unknown
	case m.record != nil && !filter.matches(m.record), m.record == nil && !filter.equal(Filter{}) && !slices.Contains(m.selected, in.ledgerID):
		return group.Filtered
	}
	return group.Acked
}

func (in *inquiry) isAhead(source int, r record.Record) bool {
	if source == store.FromTopic && in.Offsets != nil && r != nil {
		return int(r.QueueID()) >= len(in.Offsets) || in.Offsets[r.QueueID()] <= r.QueueOffset()
	}
	return in.Cursors[source] <= in.offset
}

// stretch returns the latest one that covers the message.
func (in *inquiry) stretch(snapshot *store.Snapshot, source int) (store.Stretch, bool) {
	for _, s := range slices.Backward(in.unsaved.stretches) {
		if s.source == source && s.From <= in.offset && in.offset < s.To {
			return s.Stretch, true
		}
	}
	s, ok := store.Stretches{LedgerID: in.ledgerID, Source: source}.At(snapshot, in.offset)
	if !ok || in.offset >= in.from[source] { // From there on, what is stored is of earlier rounds.
		return store.Stretch{}, false
	}
	return s, true
}

func (in *inquiry) notes(snapshot *store.Snapshot) store.Notes {
	notes := store.NotesAt(snapshot, in.offset)
	for _, n := range in.unsaved.notes {
		if n.offset == in.offset {
			notes.Add(n.Note)
		}
	}
	return notes
}
