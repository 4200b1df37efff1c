package topics

import (
	"slices"
	"time"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// A message is remembered for a while after it has left its topic, so that its sender can still learn
// how it ended. Nothing is written for that but the topic's departures, until the sweeper deletes its
// record. The sweeper then leaves store.Remains, and the message's names, notes and saved values go with those.

// RememberFor is that while. Departures within one rememberGrain share an entry, which adds up to that much.
const (
	RememberFor   = 10 * time.Minute
	rememberGrain = time.Minute
)

// Remembers reports whether a message that has left the topic may have done so lately, as of a steady time.
func (s *State) Remembers(offset, now int64) bool {
	return s != nil && !s.Deleted && offset >= s.Born && offset >= s.FirstRemembered(now)
}

// FirstRemembered returns the offset from which Remembers is true, or NoOffset.
func (s *State) FirstRemembered(now int64) int64 {
	for _, d := range s.departures {
		if now < d.Until {
			return d.Offset
		}
	}
	return NoOffset
}

// noteDeparture has a topic remember its messages from an offset on. Both the offsets and the times of its departures rise.
func (tx *Tx) noteDeparture(t *Topic, offset int64) {
	now, grain := tx.Head.Time, rememberGrain.Milliseconds()
	next, list := store.Departure{Offset: offset, Until: now - now%grain + grain + RememberFor.Milliseconds()}, tx.State(t).departures
	if n := len(list); n > 0 && list[n-1].Until >= next.Until && list[n-1].Offset <= offset {
		return
	}
	isNeedless := func(d store.Departure) bool { return d.Until <= now || d.Offset >= offset }
	tx.edit(t).departures = append(slices.DeleteFunc(slices.Clone(list), isNeedless), next)
}

// NoteEnded follows EndWait, in place of PassUniqueKey, for a message that will never enter its topic.
// Its unique key is free, but that and its id lead to it while it is remembered.
func (tx *Tx) NoteEnded(w store.Wait, d *Draft, why group.Reason) {
	t := tx.ByID(w.TopicID)
	if t == nil || d.Record == nil {
		return
	}
	tx.NoteForAll(w.Offset, why)
	tx.noteDeparture(t, w.Offset)
	ended := store.Named{TopicID: t.id, LogOffset: w.Offset} // It counts as expired, so it stands for no repeat.
	if name := store.UniqueName(string(d.Indexed.UniqueKey)); tx.leadsTo(t.id, name, w.Offset) {
		tx.PutNamed(name, ended)
	}
	if id := d.Indexed.ID; len(id) > 0 && !record.EndsIn(id, w.Offset) {
		nameUnlessLater(tx.Batch.Batch, store.IDName(string(id)), ended)
	}
}

// NoteForAll stores what EndForAll returns.
func (tx *Tx) NoteForAll(offset int64, why group.Reason) {
	tx.Record(offset) // This commit may have appended it, and the store sees only chunks that have ended.
	notes := store.NotesAt(tx.Snapshot, offset)
	notes.Add(store.Note{LedgerID: store.Everyone, Reason: why})
	notes.Put(tx.Batch.Batch)
}

func nameUnlessLater(b *store.Batch, name store.Digest, m store.Named) {
	if holder, ok := b.Named(m.TopicID, name); !ok || holder.LogOffset < m.LogOffset {
		b.PutNamed(name, m)
	}
}

// Departed returns the offsets of the messages that the commit takes out of their topics or their waits.
func (tx *Tx) Departed() []int64 { return tx.departed }

// isCopy reports whether a record has the id that the store gave to an earlier one, as a delay has when it has fired.
func isCopy(id []byte, offset int64) bool {
	if record.EndsIn(id, offset) {
		return false
	}
	first, ok := record.OffsetIn(string(id))
	return ok && first < offset
}

// TopicOf returns the name of the topic that a record is in, or waits for.
func TopicOf(r record.Record) []byte {
	if topic := r.Topic(); !record.IsWaitingTopic(string(topic)) {
		return topic
	}
	return record.Property(r.Properties(), record.PropRealTopic)
}

// Selector tells what store.Remains keep of the groups' filters.
type Selector interface {
	// Selected is valid until the next call.
	Selected(Rule, record.Record) []int64
}

// AddRemains adds to a list those of a dead record that has no rows, if its topic remembers it. It suits a caller that asks in log order.
func (rule Rule) AddRemains(list *store.RemainsList, r record.Record, filters Selector, now int64) {
	if rule.Remembers(r.LogOffset(), now) && !record.IsWaitingTopic(string(r.Topic())) {
		if id := idOf(r, record.Property(r.Properties(), record.PropID)); record.EndsIn(id, r.LogOffset()) {
			list.Add(rule.remainsOf(r, filters), id)
		}
	}
}

func (rule Rule) remainsOf(r record.Record, filters Selector) store.Remains {
	return store.Remains{From: r.LogOffset(), To: r.LogOffset() + int64(len(r)), TopicID: rule.ID, Selected: filters.Selected(rule, r)}
}

func idOf(r record.Record, property []byte) []byte {
	if len(property) == 0 {
		return []byte(r.OffsetID())
	}
	return property
}

// Bury is what the sweeper does for each record that it deletes, in log order. It is ForgetRecord unless the
// message is remembered. Then only its timers go, and the list gets its remains, for the sweeper to store.
func (tx *Tx) Bury(r record.Record, list *store.RemainsList, filters Selector) {
	t, offset := tx.log.byName[string(TopicOf(r))], r.LogOffset()
	if t == nil || !tx.State(t).Remembers(offset, tx.Head.Time) {
		tx.ForgetRecord(r)
		return
	}
	indexed := record.IndexedIn(r.Properties())
	tx.forgetTimers(offset, indexed)
	remains, id, isAnnotated := tx.log.RuleOf(t).remainsOf(r, filters), idOf(r, indexed.ID), store.HasAnnotations(tx.Snapshot, offset)
	remains.Outside = record.IsWaitingTopic(string(r.Topic()))
	if remains.Outside && !isAnnotated { // It has gone on as a new record.
		return
	}
	if len(indexed.UniqueKey) > 0 {
		remains.Names = append(remains.Names, store.UniqueName(string(indexed.UniqueKey)))
	}
	if at := record.Expiry(indexed.ExpireAt); at <= tx.Now.Wall.UnixMilli() {
		remains.ExpiredAt = at
	}
	switch {
	case record.EndsIn(id, offset):
	case isAnnotated || len(remains.Names) > 0 || isCopy(id, offset): // The key index is about to lose its id.
		name := store.IDName(string(id))
		nameUnlessLater(tx.Batch.Batch, name, store.Named{TopicID: t.id, LogOffset: offset})
		remains.Names = append(remains.Names, name)
	default: // It came with an id of its own, and a name for each such message would slow all sweeping.
		return
	}
	list.Add(remains, id)
}
