package store

import (
	"bytes"
	"iter"

	"github.com/mq/mq/internal/ticks"
)

// A note is a row about one message that may outlive it: a name or an expiry. Its
// payload starts with the message's topic and log offset, so that PruneNotes can tell.

// Named is the latest message that was given a name, such as a unique key.
type Named struct {
	TopicID                int64
	LogOffset, QueueOffset int64
	QueueID                int32
	ExpireAt               int64
	ID                     string
}

// Named returns the latest message with a name in a topic, which may be gone.
func (s *Snapshot) Named(topicID int64, name Digest) (Named, bool) {
	f := fields(s.get(tableState, stateKey(kindName, topicID, name[0], name[1])))
	if f == nil {
		return Named{}, false
	}
	return parseNamed(f), true
}

func parseNamed(f fields) Named {
	return Named{f.int(), f.int(), f.int(), int32(f.int()), f.int(), f.readText()}
}

// PutNamed replaces what Named returns.
func (b *Batch) PutNamed(name Digest, n Named) {
	payload := ints(n.TopicID, n.LogOffset, n.QueueOffset, int64(n.QueueID), n.ExpireAt).text(n.ID)
	b.put(tableState, stateKey(kindName, n.TopicID, name[0], name[1]), payload)
}

// DeleteNamed undoes PutNamed.
func (b *Batch) DeleteNamed(topicID int64, name Digest) {
	b.delete(tableState, stateKey(kindName, topicID, name[0], name[1]))
}

// Expiry says when a message is to be taken out of its topic.
type Expiry struct {
	At              int64 // It is a wall time.
	TopicID, Offset int64
	Counted         bool // An earlier look has counted the message as expired.
}

// PutExpiry stores one.
func (b *Batch) PutExpiry(e Expiry) {
	b.put(tableState, stateKey(kindExpiry, e.At, e.Offset), ints(e.TopicID, e.Offset, bit(e.Counted)))
}

// DeleteExpiry undoes PutExpiry.
func (b *Batch) DeleteExpiry(e Expiry) { b.delete(tableState, stateKey(kindExpiry, e.At, e.Offset)) }

// Expiries yields them from a time on, soonest first.
func (s *Snapshot) Expiries(from int64) iter.Seq[Expiry] {
	return func(yield func(Expiry) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindExpiry, from), 1) {
			if f := fields(payload); !yield(Expiry{stateNumber(key, 0), f.int(), f.int(), f.bool()}) {
				return
			}
		}
	}
}

// FirstExpiry returns the first time, from one on, at which a message expires, or math.MaxInt64.
func (s *Snapshot) FirstExpiry(from int64) int64 {
	for e := range s.Expiries(from) {
		return e.At
	}
	return never
}

// NoteRound is a place in an endless round of all notes. The zero value is its start.
type NoteRound struct{ from [2][]byte }

// PruneNotes looks at the next few notes of each kind, deletes those whose message
// is not wanted, and returns how many. It passes over the expiries that are due by a
// wall time, which have yet to be counted.
func (b *Batch) PruneNotes(round *NoteRound, limit int, now int64, wanted func(topicID, offset int64) bool) (deleted int) {
	for i, kind := range [...]byte{kindName, kindExpiry} {
		from, seen := round.from[i], 0
		if from == nil {
			from = []byte{kind}
		}
		if notDue := stateKey(kindExpiry, now+1); kind == kindExpiry && bytes.Compare(from, notDue) < 0 {
			from = notDue
		}
		round.from[i] = nil
		for key, payload := range b.scan(tableState, from, 1) {
			if seen == limit || deleted > 0 && !b.HasRoom() {
				round.from[i] = bytes.Clone(key)
				break
			}
			seen++
			if f := fields(payload); !wanted(f.int(), f.int()) {
				b.delete(tableState, bytes.Clone(key))
				deleted++
			}
		}
	}
	return deleted
}

func tickKey(name string) []byte { return append([]byte{kindTick}, name...) }

// Ticks returns the history of a periodic message, which is empty for a new name.
func (s *Snapshot) Ticks(name string) (history ticks.History) {
	for f := fields(s.get(tableState, tickKey(name))); len(f) > 0; {
		history = append(history, ticks.Run{Last: f.int(), Due: f.optional(), First: f.optional()})
	}
	return history
}

// PutTicks stores what Ticks returns.
func (b *Batch) PutTicks(name string, history ticks.History) {
	var payload fields
	for _, run := range history {
		payload = payload.ints(run.Last, run.Due, run.First)
	}
	b.put(tableState, tickKey(name), payload)
}
