package topics

import (
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// replay rebuilds the index entries of the log since the last checkpoint. That
// part has no gaps, because nothing is deleted before it is indexed. Nobody reads the
// states yet, so it changes them in place.
type replay struct {
	log  *Log
	last *Topic // that of the last record
}

func (r *replay) run(s *store.Snapshot) {
	head := &r.log.head
	next := head.Indexed
	for chunk := range s.Chunks(next) {
		for stored, intact := range chunk.Contiguous(next) {
			if intact {
				r.addIntact(stored)
			} else {
				r.addDamaged(next, stored)
			}
			next += int64(len(stored))
			head.records++
		}
	}
	if next != head.End {
		store.Corrupt("the log ends at offset %d, not at %d", next, head.End)
	}
	for _, tp := range r.log.byName {
		state := tp.State()
		state.Floor = min(state.Floor, state.End) // Its last record may be damaged beyond recognition.
		state.Tally.CountedTo = min(state.Tally.CountedTo, state.Floor)
	}
}

// topicOf returns the topic that has yet to index a record, or nil.
func (r *replay) topicOf(rec record.Record, offset int64) *Topic {
	if name := rec.Topic(); r.last == nil || r.last.name != string(name) {
		r.last = r.log.byName[string(name)]
	}
	if r.last == nil || offset < r.last.State().End {
		return nil
	}
	return r.last
}

func (r *replay) addIntact(rec record.Record) {
	offset, head := rec.LogOffset(), &r.log.head
	if tp := r.topicOf(rec, offset); tp != nil {
		tp.State().add(store.Entry{Offset: offset, QueueOffset: rec.QueueOffset(), Queue: rec.QueueID(), Size: int32(len(rec))})
		head.keys = AppendKeyEntries(head.keys, tp.id, offset, record.IndexedIn(rec.Properties()))
	} else {
		head.keys = r.log.appendDelayKeys(head.keys, rec)
	}
}

// appendDelayKeys adds the key entries of a record, if it is a delay whose topic exists.
func (l *Log) appendDelayKeys(entries []store.KeyEntry, r record.Record) []store.KeyEntry {
	if string(r.Topic()) != record.ScheduleTopic {
		return entries
	} else if t := l.byName[string(TopicOf(r))]; t != nil {
		return appendDelayEntries(entries, t.id, r.LogOffset(), record.IndexedIn(r.Properties()))
	}
	return entries
}

// addDamaged indexes a damaged record under the topic that it seems to have, so
// that the topic's readers learn of the loss.
func (r *replay) addDamaged(offset int64, stored []byte) {
	_ = r.log.SetAside(offset)
	rec, err := record.Parse(stored)
	if err != nil {
		return
	}
	if tp := r.topicOf(rec, offset); tp != nil {
		queue := int32(uint32(rec.QueueID()) % uint32(len(tp.State().QueueEnds)))
		tp.State().add(store.Entry{Offset: offset, QueueOffset: tp.State().QueueEnds[queue], Queue: queue, Size: int32(len(stored))})
	}
}
