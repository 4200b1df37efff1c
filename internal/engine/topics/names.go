package topics

import (
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// A name leads to the latest message of a topic that was given it: a unique key, or
// the id of a delay that does not lead to its record by itself. Nothing is written
// when a message is finished. Whether a key is free is worked out when it is sent
// again, and the row goes when the message is forgotten.

func (d *Draft) named(topicID int64) store.Named {
	return store.Named{
		TopicID: topicID, LogOffset: d.Result.LogOffset, QueueID: d.Result.QueueID, QueueOffset: d.Result.QueueOffset,
		ExpireAt: record.Expiry(d.Indexed.ExpireAt), ID: d.ID(),
	}
}

// repeated returns the earlier send of which a draft is a duplicate.
func (tx *Tx) repeated(t *Topic, d *Draft) (Result, bool) {
	if d.hasDedup() {
		first, ok := tx.FirstSend(t.id, d.Dedup)
		if ok && tx.Head.Time-first.At < tx.log.dedupWindow {
			return Result{QueueID: first.QueueID, QueueOffset: first.QueueOffset, LogOffset: first.LogOffset, Duplicate: true, FirstID: first.ID}, true
		}
	}
	if d.Unique && !d.Replace {
		if holder, ok := tx.holderOf(t, d); ok && tx.stillWaits(t, holder) {
			return Result{QueueID: holder.QueueID, QueueOffset: holder.QueueOffset, LogOffset: holder.LogOffset, Duplicate: true, FirstID: holder.ID}, true
		}
	}
	return Result{}, false
}

// holderOf returns the latest message with a draft's unique key, unless that has expired.
func (tx *Tx) holderOf(t *Topic, d *Draft) (store.Named, bool) {
	holder, ok := tx.Named(t.id, store.UniqueName(string(d.Indexed.UniqueKey)))
	return holder, ok && tx.Now.Wall.UnixMilli() < holder.ExpireAt
}

// stillWaits is false for a damaged message, which will never run and so cannot stand for a repeat.
func (tx *Tx) stillWaits(t *Topic, m store.Named) bool {
	if tx.log.isSetAside(m.LogOffset) {
		return false
	}
	return tx.Contains(store.Waits, m.LogOffset) || tx.log.groups.Await(tx.Batch, t, m, tx.IsIn(t, m.LogOffset))
}

// IsIn reports whether a record of a topic is there for a group that has yet to come to it.
func (tx *Tx) IsIn(t *Topic, offset int64) bool {
	s := tx.State(t)
	return offset >= s.Floor && !s.IsRemoved(tx.Snapshot, offset)
}

// takeUniqueKey has a message that has come from outside hold its unique key. One that
// was not checked for repeats, as in an import, leaves the key to a scheduled message.
func (tx *Tx) takeUniqueKey(t *Topic, d *Draft) {
	if d.Result.Duplicate || d.Half || record.IsRetryTopic(t.name) || record.IsDeadTopic(t.name) {
		return
	}
	name := store.UniqueName(string(d.Indexed.UniqueKey))
	if !d.Unique {
		holder, ok := tx.Named(t.id, name)
		if ok && tx.Contains(store.Waits, holder.LogOffset) {
			return
		}
	}
	tx.PutNamed(name, d.named(t.id))
}

// nameByID has a delay's id lead to it, unless the id does so by itself.
func (tx *Tx) nameByID(t *Topic, d *Draft) {
	if id := d.Indexed.ID; len(id) > 0 && !record.EndsIn(id, d.Result.LogOffset) {
		tx.PutNamed(store.IDName(string(id)), d.named(t.id))
	}
}

func (tx *Tx) leadsTo(topicID int64, name store.Digest, offset int64) bool {
	holder, ok := tx.Named(topicID, name)
	return ok && holder.LogOffset == offset
}

func (tx *Tx) freeName(topicID int64, name store.Digest, offset int64) {
	store.FreeName(tx.Batch.Batch, topicID, name, offset)
}

// PassUniqueKey has the key of a delay that has ended, if it holds one, follow it to
// its draft. If the draft has not been appended, the key is free.
func (tx *Tx) PassUniqueKey(w store.Wait, d *Draft) {
	if len(d.Indexed.UniqueKey) == 0 {
		return
	}
	name := store.UniqueName(string(d.Indexed.UniqueKey))
	if d.Stored == nil {
		tx.freeName(w.TopicID, name, w.Offset)
	} else if tx.leadsTo(w.TopicID, name, w.Offset) {
		tx.PutNamed(name, d.named(w.TopicID))
	}
}

// MayHaveRows reports whether Bury may have more to do for a record than Rule.AddRemains does.
func MayHaveRows(s *store.Snapshot, topic *State, r record.Record, now int64) bool {
	indexed, offset := record.IndexedIn(r.Properties()), r.LogOffset()
	if len(indexed.UniqueKey) > 0 || len(indexed.ExpireAt) > 0 || s.Has(store.FiredCopies, offset) || store.HasAnnotations(s, offset) {
		return true
	}
	return topic.Remembers(offset, now) && isCopy(indexed.ID, offset)
}

// ForgetRecord deletes the rows that go with a dead record: its names, timers, notes and saved values.
func (tx *Tx) ForgetRecord(r record.Record) {
	indexed, offset := record.IndexedIn(r.Properties()), r.LogOffset()
	isAnnotated := store.HasAnnotations(tx.Snapshot, offset)
	if t := tx.log.byName[string(TopicOf(r))]; t != nil {
		if len(indexed.UniqueKey) > 0 {
			tx.freeName(t.id, store.UniqueName(string(indexed.UniqueKey)), offset)
		}
		if isAnnotated && !record.EndsIn(indexed.ID, offset) || isCopy(indexed.ID, offset) {
			tx.freeName(t.id, store.IDName(string(indexed.ID)), offset)
		}
	}
	tx.forgetTimers(offset, indexed)
	if isAnnotated {
		store.DeleteAnnotations(tx.Batch.Batch, offset)
	}
}

// forgetTimers deletes a dead record's expiry, and the way to it from its delay. An expiry that is due is
// left to fire, since a member may have ended the message, and only firing has the topic count it.
func (tx *Tx) forgetTimers(offset int64, indexed record.Indexed[[]byte]) {
	if at := record.Expiry(indexed.ExpireAt); at != clock.Never {
		for _, at := range [...]int64{at, clock.Never} {
			if timer, ok := tx.TimerAt(store.Expiries, at, offset); ok && at > tx.Now.Wall.UnixMilli() {
				tx.DeleteTimer(timer)
			}
		}
	}
	if tx.Has(store.FiredCopies, offset) {
		tx.DeleteFired(offset)
	}
}

// Footprint returns the bytes that go when a message of a topic does: its record, its index entries and its rows.
func (tx *Tx) Footprint(r record.Record) int64 {
	rows := -tx.GrowthIf(func() { tx.ForgetRecord(r) })
	return IndexedSize(r) + rows
}

// IndexedSize returns the bytes of a record with its index entries.
func IndexedSize(r record.Record) int64 {
	return int64(len(r)) + MessageOverhead + KeyEntriesOf(r)*store.KeyEntrySize
}
