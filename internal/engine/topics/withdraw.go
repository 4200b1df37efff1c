package topics

import (
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// Withdraw ends a topic's message as group.Aborted or group.Replaced, and takes it out of the topic, or out of the
// schedule, for good. It reports false, having changed nothing, if that would end it for nobody. See Groups.Withdraw.
func (tx *Tx) Withdraw(t *Topic, offset int64, why group.Reason) bool {
	r := tx.Record(offset)
	w := store.Withdrawal{Offset: offset, TopicID: t.id, Reason: why, QueueOffset: NoOffset}
	if r != nil {
		w.QueueID, w.QueueOffset, w.Origin = r.QueueID(), r.QueueOffset(), r.Property(record.PropOrigin)
	}
	wait, waited := tx.WaitAt(offset)
	isOfTopic := r != nil && string(r.Topic()) == t.name || r == nil && tx.View(t).First(offset) == offset
	w.Waited, w.InTopic = waited, isOfTopic && tx.IsIn(t, offset)
	notes := store.NotesAt(tx.Snapshot, offset)
	if !tx.log.groups.Withdraw(t, w, r, &notes) {
		return false
	}
	size := int64(len(r)) + store.RecordOverhead
	tx.Releases(func(release *commit.Release) { release.Add(size, 1, 1) })
	if waited {
		ended, _ := tx.EndWait(wait)
		tx.NoteEnded(wait, &ended, why)
		return true
	}
	if !tx.State(t).withdrawing {
		tx.edit(t).withdrawing = true
	}
	if !tx.Contains(store.RemovedFrom(t.id), offset) { // Otherwise only a handler still had it.
		tx.takeOut(t, offset)
	}
	notes.Add(store.Note{LedgerID: store.Everyone, Reason: why})
	notes.Put(tx.Batch.Batch)
	return true
}

// AbortRetries aborts each copy of a topic's message that a retry topic has, or that waits to enter it, and reports whether there was one.
func (tx *Tx) AbortRetries(retries *Topic, origin, name string) (aborted bool) {
	newest, ok := tx.finder(retries).findCopy(origin, name)
	if !ok {
		return false
	}
	for _, offset := range append(tx.finder(retries).candidates(newest.ID), newest.Offset) {
		found, ok := tx.finder(retries).at(offset)
		if ok && found.Kept && found.ID == newest.ID && found.Record.Property(record.PropOrigin) == origin {
			aborted = tx.Withdraw(retries, offset, group.Aborted) || aborted
		}
	}
	return aborted
}

// replaceHolder withdraws the message that waits under a draft's unique key, and returns its id, or "".
func (tx *Tx) replaceHolder(t *Topic, d *Draft) string {
	if holder, ok := tx.holderOf(t, d); ok && tx.Withdraw(t, holder.LogOffset, group.Replaced) {
		return holder.ID
	}
	return ""
}

// IsWithdrawn reports whether a message has been aborted or replaced. Its record is kept while a handler has it, but no reader sees it.
func (s *State) IsWithdrawn(snapshot *store.Snapshot, offset int64) bool {
	return s != nil && s.withdrawing && s.IsRemoved(snapshot, offset) && EndForAll(snapshot, offset) != group.Unknown
}
