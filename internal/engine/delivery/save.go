package delivery

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// savedSubscription is what the commit under way stores of a subscription.
type savedSubscription struct {
	sub     *subscription
	row     store.Subscription
	changes group.Changes
	entries entries
	before  store.Cursors // those stored before
}

// Save adds to a commit what consumers have done up to this moment, and
// returns the topics of which a group may have finished more, or less.
func (g *Groups) Save(b *commit.Batch) (moved topics.Set) {
	tx := g.log.In(b)
	g.PlaceCursors(b)
	g.locked(func() {
		g.change.beginSaveLocked()
		for _, s := range g.unsaved {
			s.unsaved = false
			observeLocked(s, b.Now.Millis())
			moved.Add(s.topic())
			moved.Add(s.sources[store.FromRetries])
			if !s.purged {
				g.saving = append(g.saving, savedSubscription{s, s.rowLocked(), s.state.Changes(), s.ledger.changes(), s.savedCursors})
				s.savedCursors = s.Cursors
			}
		}
		g.unsaved, g.ration = nil, ration{}
		g.growth.beginSave()
	})
	var notes []note
	for _, saved := range g.saving {
		s := saved.sub
		notes = append(notes, saved.entries.notes...)
		s.saveStretches(b, saved.entries.stretches)
		g.saveRows(tx, s, saved.changes)
		g.change.edit(s, &saved.row)
		b.PutSubscription(saved.row)
		if !saved.row.Retired {
			tx.FollowCursor(s.topic(), s.id, saved.row.Cursors[store.FromTopic])
		}
	}
	for _, s := range g.change.additions() {
		b.PutSubscription(s.rowLocked()) // Nobody else has it yet.
		s.saveStretches(b, s.ledger.changes().stretches)
		tx.FollowCursor(s.topic(), s.id, s.Cursors[store.FromTopic])
		moved.Add(s.topic())
		moved.Add(g.log.Named(s.retryTopic()))
	}
	if g.change != nil {
		notes = append(notes, g.change.notes...)
	}
	g.saveNotes(b, notes)
	g.stageDrops(tx)
	g.saveWithdrawals(b)
	return moved
}

func (g *Groups) saveRows(tx *topics.Tx, s *subscription, changes group.Changes) {
	for _, row := range changes.Rows {
		row.Cause = g.errorText(tx.Batch, row.Cause)
		t := s.sources[row.Source]
		if grown := tx.PutRow(s.id, row); grown != 0 {
			tx.FollowRow(t, s.id, row.Offset, grown)
		}
		if row.Status != group.Leased && t != nil && t.State().HasExpiries() {
			wakeExpiry(tx.Batch, row.Offset)
		}
	}
	for key, tail := range changes.Tails {
		tx.PutTail(s.id, key, tail)
	}
}

// firstKnown returns the offset before which no message of a topic is kept or remembered.
// A store that is short of room gives up remains early, and their stretches with them.
func (g *Groups) firstKnown(b *commit.Batch, topic *topics.Topic) int64 {
	const ample = 1 << 20
	t := g.log.RuleOf(topic)
	first := t.FirstRemembered(b.Head.Time)
	if g.answerRoom.Text < ample {
		first = max(first, store.FirstRemains(b.Snapshot))
	}
	first = min(first, t.Swept)
	for _, h := range t.Holders() {
		first = min(first, b.Next(store.RowsOf(h.ID), t.Born))
	}
	return first
}

// saveNotes writes each message's row once, however many groups have ended it.
func (g *Groups) saveNotes(b *commit.Batch, notes []note) {
	slices.SortStableFunc(notes, func(a, b note) int { return cmp.Compare(a.offset, b.offset) })
	for len(notes) > 0 {
		row := store.NotesAt(b.Snapshot, notes[0].offset)
		for ; len(notes) > 0 && notes[0].offset == row.Offset; notes = notes[1:] {
			n := notes[0].Note
			n.Cause = g.errorText(b, n.Cause)
			row.Add(n)
		}
		row.Put(b.Batch)
	}
}

// errorText returns as much of an error's text as the commit has room to store.
func (g *Groups) errorText(b *commit.Batch, text string) string {
	extra := store.RowsFill * int64(len(text)-space.ReservedText)
	if extra <= 0 {
		return text
	}
	if extra <= g.answerRoom.Text && !b.DiskTakes(extra) {
		g.answerRoom.Text = 0
	}
	if extra > g.answerRoom.Text {
		return strings.ToValidUTF8(text[:space.ReservedText], "")
	}
	g.answerRoom.Text -= extra
	return text
}

// Publish follows every batch. It has the log publish under the same hold of the mutex, so that
// no reader sees one without the other, and then asks how much room is left for answers.
func (g *Groups) Publish(b *commit.Batch, err error, room func() space.Answers) {
	stored, tx := err == nil, g.log.In(b)
	var changes []topics.Change
	if stored {
		changes = slices.AppendSeq(make([]topics.Change, 0, 4), tx.Changes)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.log.Publish(b, stored)
	clear(g.repeated)
	g.growth.publish()
	for _, c := range changes {
		if c.Created {
			g.attachRetriesLocked(c.Topic)
		}
		if c.Grew {
			for r := range g.subscriptionsOf(c.Topic) {
				r.wakeLocked()
			}
		}
	}
	for _, saved := range g.saving {
		if !stored {
			saved.sub.savedCursors = saved.before
		}
		saved.sub.savedLocked(stored)
	}
	clear(g.saving)
	g.saving = g.saving[:0]
	g.change.publishLocked(stored)
	g.watches.publishLocked(tx.Departed(), g.change != nil)
	g.change = nil
	g.publishWithdrawalsLocked(stored)
	if stored {
		clear(g.drops.unsaved)
	} else if errors.Is(err, errs.Full) {
		g.diskFullAt = b.Now.Millis()
	}
	if !stored && len(g.unsaved) > 0 { // The batch may have been dropped before it saved them.
		g.queue.CommitWithin(commit.SaveDelay)
	}
	g.setAnswerRoomLocked(room())
}

// setAnswerRoomLocked follows every commit, also those that make room, because each lets the groups take more messages.
func (g *Groups) setAnswerRoomLocked(room space.Answers) {
	switch was := g.answerRoom.Level; {
	case room.Level < was:
		g.wakeMembersLocked()
	case room.Level > was && room.Level == space.Exhausted:
		g.queue.CommitWithin(0) // That commit first frees what it can.
	}
	g.answerRoom = room
}

// PlaceCursors moves cursors to follow the queue offsets that have been set.
func (g *Groups) PlaceCursors(b *commit.Batch) {
	type move struct {
		sub     *subscription
		offsets []int64
		cursor  int64
	}
	var moves []move
	g.locked(func() {
		for _, s := range g.unsaved {
			if s.offsetsMoved && !s.retired {
				moves = append(moves, move{sub: s, offsets: slices.Clone(s.Offsets)})
			}
		}
	})
	if len(moves) == 0 {
		return
	}
	for i, m := range moves {
		moves[i].cursor = g.log.In(b).View(m.sub.topic()).LowestOf(m.offsets)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range moves {
		// Offsets that have only advanced meanwhile leave the cursor behind, which is safe.
		if len(m.sub.Offsets) == len(m.offsets) && !isBehindAnywhere(m.sub.Offsets, m.offsets) {
			m.sub.offsetsMoved = !slices.Equal(m.sub.Offsets, m.offsets)
			m.sub.moveCursorLocked(store.FromTopic, m.cursor)
		}
	}
}

func isBehindAnywhere(offsets, others []int64) bool {
	for queue, offset := range offsets {
		if offset < others[queue] {
			return true
		}
	}
	return false
}

// Finished returns the offset in a topic that every group has passed, in memory and in
// what the commit under way leaves stored, or 0 if the topic waits for its first group. It is for the writer.
func (g *Groups) Finished(t *topics.Topic, s *topics.State) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	offset := int64(clock.Never)
	for _, r := range g.readers[t] {
		offset = min(offset, r.Cursors[r.source], r.savedCursors[r.source])
	}
	for _, added := range g.change.additions() {
		if added.topic() == t {
			offset = min(offset, added.Cursors[store.FromTopic])
		} else if added.retryTopic() == t.Name() {
			offset = min(offset, added.Cursors[store.FromRetries])
		}
	}
	if offset == clock.Never && !s.IsTrace() {
		return 0
	}
	return min(offset, s.End)
}

// Owed returns how many deliveries groups have yet to get, and how many of those are of
// delays. It reads an index block for each group that is behind. It is for the writer.
func (g *Groups) Owed(s *store.Snapshot) (all, ofDelays int64) {
	for t := range g.log.All() {
		v, toGet := g.log.ViewOf(t, s), int64(0)
		for _, r := range g.readers[t] {
			toGet += v.CountFrom(r.savedCursors[r.source])
			if r.source == store.FromTopic {
				toGet -= v.RemovedFrom(r.id, r.savedCursors[r.source])
			}
		}
		ready, delayed := owedOf(v, int64(len(g.readers[t])), toGet)
		all, ofDelays = all+ready+delayed, ofDelays+delayed
	}
	return all, ofDelays
}

// owedOf returns the deliveries to come of a topic's messages and of its delays, if its groups have yet to get so many.
func owedOf(v *topics.View, groups, toGet int64) (ready, delayed int64) {
	if groups == 0 && v.ExpectsGroup() {
		groups, toGet = 1, v.CountFrom(v.Floor)+v.Tally.Extra
	}
	return max(toGet, 0), groups * v.Tally.Delayed
}

// HasManyRows reports whether some group has begun more than a few of a topic's messages. It is for the writer.
func (g *Groups) HasManyRows(t *topics.Topic) bool {
	const few = 256
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.readers[t], func(r reader) bool { return r.state.Len() > few })
}
