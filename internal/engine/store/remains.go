package store

import (
	"iter"
	"slices"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/record"
)

// Remains stand for deleted records while their messages are remembered. They tell that a
// topic had a message with some id at an offset, and that its notes and saved values are still stored.
//
// One stands for a run of adjacent records whose ids differ only in their offsets, so plain traffic leaves a few bytes for each chunk.
type Remains struct {
	From, To  int64 // The run's records lie between these log offsets.
	TopicID   int64
	ID        string   // that of the record at From
	ExpiredAt int64    // the wall time of its expiry if that had passed, or else 0
	Outside   bool     // it is a delay or a half that ended without entering its topic
	Names     []Digest // those that may lead to it
	Selected  []int64  // the ledgers that read it through a filter, which it passed
}

// IDAt returns the id of the run's record at an offset.
func (r Remains) IDAt(offset int64) string {
	if offset == r.From || len(r.ID) < record.IDDigits {
		return r.ID
	}
	id := []byte(r.ID)
	record.PutOffset(id, offset)
	return string(id)
}

// A row has runs that start within one aligned span of the log, so that a reader knows where to look.
const remainsSpan = 128 << 10

func spanOf(offset int64) int64 { return offset - offset%remainsSpan }

// RemainsList gathers Remains in log order. The zero value is empty.
type RemainsList []Remains

// Add takes the Remains of one record, but for their ID. It copies that and Selected, unless the record joins the last run.
func (l *RemainsList) Add(r Remains, id []byte) {
	if n := len(*l); n > 0 && r.isPlain() {
		last := &(*l)[n-1]
		isNext := last.To == r.From && last.TopicID == r.TopicID && spanOf(last.From) == spanOf(r.From)
		if isNext && last.isPlain() && continuesID(*last, id, r.From) && slices.Equal(last.Selected, r.Selected) {
			last.To = r.To
			return
		}
	}
	r.ID, r.Selected = string(id), slices.Clone(r.Selected)
	*l = append(*l, r)
}

func (r Remains) isPlain() bool { return r.ExpiredAt == 0 && !r.Outside && len(r.Names) == 0 }

// continuesID reports whether an id is what IDAt gives for a later offset.
func continuesID(r Remains, id []byte, offset int64) bool {
	return record.EndsIn(id, offset) && record.EndsIn([]byte(r.ID), r.From) && record.DifferInOffset(r.ID, id)
}

// Put stores the list. Each row gets a timer of the owner Forgetting, at a steady time.
func (l RemainsList) Put(b *Batch, now int64) {
	for len(l) > 0 {
		first, f := l[0].From, ints()
		for last := (Remains{To: first}); len(l) > 0 && spanOf(l[0].From) == spanOf(first) && len(f) < valuePieceSize-128; l = l[1:] {
			f, last = f.remains(l[0], last), l[0]
		}
		if key := stateKey(kindRemains, first); b.get(tableState, key) == nil { // The sweeper may have overtaken a Compact.
			b.put(tableState, key, f)
			b.PutTimer(Timer{Owner: Forgetting, At: now, Offset: first})
		}
	}
}

// remains writes a run after the last one, and leaves out an id that follows from that one's.
func (f fields) remains(r, last Remains) fields {
	id := r.ID
	if continuesID(last, []byte(id), r.From) {
		id = ""
	}
	f = f.ints(r.From-last.To, r.To-r.From, r.TopicID, r.ExpiredAt, int64(len(r.Names))<<1|bit(r.Outside)).text(id).list(r.Selected)
	for _, name := range r.Names {
		f = f.ints(name[:]...)
	}
	return f
}

func parseRemains(first int64, f fields) iter.Seq[Remains] {
	return func(yield func(Remains) bool) {
		for last := (Remains{To: first}); len(f) > 0; {
			r := Remains{From: last.To + f.int()}
			r.To, r.TopicID, r.ExpiredAt = r.From+f.int(), f.int(), f.int()
			names := f.int()
			r.ID, r.Selected, r.Outside = f.readText(), f.readList(), names&1 != 0
			if r.ID == "" {
				r.ID = last.IDAt(r.From)
			}
			for range names >> 1 {
				r.Names = append(r.Names, Digest{f.int(), f.int()})
			}
			if !yield(r) {
				return
			}
			last = r
		}
	}
}

// RemainsAt returns the run that covers an offset, if there is one.
func RemainsAt(s *Snapshot, offset int64) (Remains, bool) {
	for key, payload := range s.scan(tableState, stateKey(kindRemains, spanOf(offset)), 1) {
		first := stateNumber(key, 0)
		if first > offset {
			break
		}
		for r := range parseRemains(first, payload) {
			if r.From <= offset && offset < r.To && spanOf(r.From) == spanOf(offset) {
				return r, true
			}
		}
	}
	return Remains{}, false
}

// FirstRemains returns the lowest offset that has any, or math.MaxInt64.
func FirstRemains(s *Snapshot) int64 { return s.Next(Set{kindRemains, group.None}, 0) }

// HasRecord reports whether a chunk lists a record at an offset that has been folded, and is true of any later one. It copies nothing.
func HasRecord(s *Snapshot, offset int64) bool {
	if offset >= s.logEnd {
		return true
	} else if !s.cut.covers(offset) {
		s.cut.seek(s.bucket(tableLog), offset)
	}
	chunk := &s.cut
	if len(chunk.pieces) == 0 {
		return false
	} else if replaced := s.overlay.find(tableLog, numberKey(chunk.key)); replaced != nil {
		if replaced.value == nil {
			return false
		}
		chunk = &cutChunk{key: chunk.key, pieces: []piece{{value: replaced.value}}}
	}
	_, listed := chunk.entryFor(offset)
	return listed
}

// knows reports whether there is a record at an offset, or its Remains. A message's other rows go with the last of those.
func knows(b *Batch, offset int64) bool {
	if b.Record(offset) != nil {
		return true
	}
	_, ok := RemainsAt(b.Snapshot, offset)
	return ok
}

// Forget deletes the Remains that a timer of Forgetting is for, with their names, notes and saved values, and then the timer.
// It reports false if the batch has had no room for all that, and may then be called again.
func Forget(b *Batch, t Timer) bool {
	key, before := stateKey(kindRemains, t.Offset), b.Mark()
	for r := range parseRemains(t.Offset, b.get(tableState, key)) {
		if b.Mark() != before && !b.HasRoom() {
			return false
		}
		for _, name := range r.Names {
			FreeName(b, r.TopicID, name, r.From)
		}
		for _, set := range [...]Set{noted, withSaved} {
			for offset := b.Next(set, r.From); offset < r.To; offset = b.Next(set, offset+1) {
				DeleteAnnotations(b, offset)
			}
		}
	}
	b.delete(tableState, key)
	b.DeleteTimer(t)
	return true
}

// FreeName deletes a name if it leads to an offset.
func FreeName(b *Batch, topicID int64, name Digest, offset int64) {
	if holder, ok := b.Named(topicID, name); ok && holder.LogOffset == offset {
		b.DeleteNamed(topicID, name)
	}
}

// Departure says that messages from Offset on have lately left a topic, and are remembered Until a steady time.
type Departure struct{ Offset, Until int64 }

func (f fields) departures(list []Departure) fields {
	f = f.ints(int64(len(list)))
	for _, d := range list {
		f = f.ints(d.Offset, d.Until)
	}
	return f
}

func (f *fields) readDepartures() (list []Departure) {
	for range f.int() {
		list = append(list, Departure{f.int(), f.int()})
	}
	return list
}
