package delivery

import (
	"slices"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Ending returns whether the message at a log offset has ended for a group, and how. The message is one of the topic's,
// or a retry of one. Once its record has been deleted, the reason may be group.Unknown.
func (g *Groups) Ending(groupName, topic string, offset int64) (why group.Reason, ended bool, _ error) {
	var in inquiry
	found := false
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
				why, ended = in.answer(v, source, r)
				found = true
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
	offset   int64
	ledgerID int64
	hasRow   bool
	unsaved  entries // The open stretches come last.
	from     store.Cursors
	round    store.Round
}

func (s *subscription) inquireLocked(offset int64) (inquiry, error) {
	l := &s.ledger
	in := inquiry{
		place: place{group: s.group, topic: s.topic().Name(), Position: s.Position}, offset: offset,
		ledgerID: l.ID, unsaved: l.saving.then(l.unsaved), from: l.From, round: l.Round,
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
		status, err := holder.state.Status(offset)
		if err != nil {
			return in, err
		}
		in.hasRow = in.hasRow || status != group.Done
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

func (in *inquiry) answer(v *topics.View, source int, r record.Record) (why group.Reason, ended bool) {
	if in.hasRow {
		return group.Unknown, false
	}
	s, passed := in.stretch(v.Snapshot, source)
	if ahead := in.isAhead(source, r) && in.offset >= v.Floor; ahead && !v.Removed(in.offset) {
		return group.Unknown, false
	} else if ahead {
		s, passed = store.Stretch{Round: in.round}, false
	}
	if n, ok := in.note(v.Snapshot); ok && n.Round >= s.Number {
		return n.Reason, true
	}
	if v.Removed(in.offset) || in.offset < v.Swept && v.HasRemovals() { // The sweeper forgets removals.
		// Only an expiry leaves a note for each group that it takes a message from, and then only for the round under way.
		switch at := v.RemovedAt(v.ID, in.offset); {
		case record.IsDeadTopic(v.Name) || at == 0:
			return group.Unknown, true
		case at <= s.Since:
			return group.Expired, true
		}
	}
	switch {
	case !passed, r == nil && s.Reason == group.Acked: // Its note would have gone with its record.
		return group.Unknown, true
	case s.Reason == group.Acked && !filterOf(s.Selection).matches(r):
		return group.Filtered, true
	}
	return s.Reason, true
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

func (in *inquiry) note(snapshot *store.Snapshot) (store.Note, bool) {
	notes := store.NotesAt(snapshot, in.offset)
	for _, n := range in.unsaved.notes {
		if n.offset == in.offset {
			notes.Add(n.Note)
		}
	}
	return notes.Of(in.ledgerID)
}
