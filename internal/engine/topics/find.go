package topics

import (
	"slices"
	"strings"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// Found is the latest copy of a message of some topic.
type Found struct {
	Offset int64
	ID     string
	// Record is the snapshot's own, and nil if it has been deleted or is damaged.
	Record record.Record
	// Outside says that it is a delay or a half, and Waits that it has not ended as such.
	Outside, Waits bool
	Wait           store.Wait
	// Kept says that it waits, or that its topic has it. Otherwise it is only remembered.
	Kept bool
}

// Find returns the message of a topic with an id, an offset id or a unique key, or the newest of
// several, if it is kept or still remembered at a steady time. It may miss one that a commit is moving at this moment.
// Unless origin is the topic itself, it wants a dead letter or a retry that has come from there.
func (v *Views) Find(topic, origin, name string, now int64) (Found, bool) {
	view := v.ByName[topic]
	if view == nil {
		return Found{}, false
	}
	f := finder{v, view.Rule, v.head.End, now}
	if origin != topic {
		return f.findCopy(origin, name)
	}
	return f.find(name)
}

// Find is Views.Find for the writer. It sees what the commit has done so far.
func (tx *Tx) Find(t *Topic, name string) (Found, bool) { return tx.finder(t).find(name) }

func (tx *Tx) finder(t *Topic) finder {
	tx.EndChunk()
	views := &Views{Snapshot: tx.Snapshot, head: tx.head}
	views.head.Head = tx.Head
	return finder{views, tx.rule(t), tx.Head.End, tx.Head.Time}
}

// finder searches one topic, in a log that ends at end.
type finder struct {
	*Views
	topic    Rule
	end, now int64
}

// find reads the key index only for an id that does not lead to its message by itself.
func (f finder) find(name string) (Found, bool) {
	if offset, isID := record.OffsetIn(name); isID {
		if found, ok := f.at(offset); ok && found.hasID(name) {
			return found, true
		} else if found, ok := f.firedFrom(offset, name); ok {
			return found, true
		}
	}
	if holder, ok := f.Named(f.topic.ID, store.UniqueName(name)); ok {
		return f.at(holder.LogOffset)
	}
	for _, offset := range slices.Backward(f.candidates(name)) {
		if found, ok := f.at(offset); ok && found.hasID(name) {
			return found, true
		}
	}
	return Found{}, false
}

// findCopy is find for a topic whose messages come from others. No name leads to those from their unique keys.
func (f finder) findCopy(origin, name string) (Found, bool) {
	isFromOrigin := func(m Found) bool { return m.Record == nil || m.Record.Property(record.PropOrigin) == origin }
	if found, ok := f.find(name); ok && isFromOrigin(found) {
		return found, true
	}
	for _, offset := range slices.Backward(f.candidates(name)) {
		found, ok := f.at(offset)
		if ok && found.Record != nil && isFromOrigin(found) && (found.hasID(name) || found.Record.Property(record.PropUniqueKey) == name) {
			return found, true
		}
	}
	return Found{}, false
}

// candidates returns, in log order, the offsets at which the indexes may have a message with an id.
func (f finder) candidates(id string) []int64 {
	offsets := f.KeyCandidates(keyEntryOf(f.topic.ID, []byte(id), 0), -1)
	if holder, ok := f.Named(f.topic.ID, store.IDName(id)); ok {
		offsets = append(offsets, holder.LogOffset)
		slices.Sort(offsets)
	}
	return offsets
}

// firedFrom returns the copy of a delay that had no id, and so was known by its offset id.
func (f finder) firedFrom(offset int64, offsetID string) (Found, bool) {
	fired, ok := f.FiredAt(offset)
	if !ok {
		return Found{}, false
	}
	found, ok := f.at(fired.Copy)
	return found, ok && found.Record != nil && strings.EqualFold(record.OffsetID(found.Record.StoreHost(), offset), offsetID)
}

func (m Found) hasID(id string) bool {
	return m.ID == id || m.Record != nil && strings.EqualFold(m.Record.OffsetID(), id)
}

// at returns the topic's message at an offset. A delay or a half that has gone on as a new record is none.
func (f finder) at(offset int64) (Found, bool) {
	if offset < f.topic.Born || offset >= f.end {
		return Found{}, false
	}
	found := Found{Offset: offset, Record: f.Record(offset)}
	if found.Record == nil {
		remains, ok := store.RemainsAt(f.Snapshot, offset)
		found.ID, found.Outside = remains.IDAt(offset), remains.Outside
		return found, ok && remains.TopicID == f.topic.ID && f.topic.Remembers(offset, f.now)
	}
	found.ID = found.Record.ID()
	switch topic := string(found.Record.Topic()); {
	case !record.IsWaitingTopic(topic):
		found.Kept = f.topic.Keeps(f.Snapshot, offset)
		return found, topic == f.topic.Name && (found.Kept || f.topic.Remembers(offset, f.now))
	case found.Record.Property(record.PropRealTopic) != f.topic.Name:
		return Found{}, false
	}
	found.Wait, found.Waits = f.WaitAt(offset)
	found.Outside, found.Kept = true, found.Waits
	return found, found.Waits || EndForAll(f.Snapshot, offset) != group.Unknown && f.topic.Remembers(offset, f.now)
}

// EndForAll returns how a message has ended for every group at once, or group.Unknown if it has not.
func EndForAll(s *store.Snapshot, offset int64) group.Reason {
	notes := store.NotesAt(s, offset)
	note, _ := notes.Of(store.Everyone)
	return note.Reason
}
