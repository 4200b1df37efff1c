package engine

import (
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

const (
	// retryRoom is what a group's answer may add to a message: its rows, in leaves
	// that are not full, or what a dead letter has more than its original.
	retryRoom = 192
	// So many bytes of the error's text are part of that.
	reservedErrorText = 32
	// So much of the reserve lies in what the file may have beyond MaxBytes, so that a small store loses no room to it.
	freeReserve = 256 << 10
)

// retryReserve is the room that MaxBytes keeps for answers, which are never
// refused: retryRoom for each message and each group that has yet to get it. It
// grows with each send, and falls only when it is counted again, which is left
// until something does not fit. It belongs to the writer.
type retryReserve struct {
	catalog  *catalog
	bytes    int64
	ofDelays int64 // This part of bytes was for delays at the last count.
	known    bool  // bytes is no less than a count would give.
	exact    bool  // Nothing has been stored since the last count.
}

// charged returns the part that counts against MaxBytes.
func (r *retryReserve) charged() int64 { return max(r.bytes-freeReserve, 0) }

// forDrafts returns what some drafts add to the reserve.
func (r *retryReserve) forDrafts(drafts []Draft) (size int64) {
	var topic string
	var groups int
	for i := range drafts {
		if drafts[i].Topic != topic {
			topic, groups = drafts[i].Topic, 1
			if tp := r.catalog.topics[topic]; tp != nil {
				groups = max(len(tp.readers), 1)
			}
		}
		size += retryRoom * int64(groups)
	}
	return size
}

// recount reads an index block for each group that is behind.
func (r *retryReserve) recount() {
	if r.exact || !r.catalog.opts.hasQuota() {
		return
	}
	var all, ofDelays int64
	err := r.catalog.store.Read(func(s *store.Snapshot) {
		for _, tp := range r.catalog.topics {
			v, b := tp.view().in(s), backlog{groups: int64(len(tp.readers))}
			for _, reader := range tp.readers {
				cursor := reader.savedCursors[reader.source]
				b.toGet += v.countFrom(cursor)
				if reader.source == store.FromTopic {
					b.toGet -= v.removedFrom(reader.id, cursor)
				}
			}
			ready, delayed := v.reserveFor(b)
			all, ofDelays = all+ready+delayed, ofDelays+delayed
		}
	})
	if err == nil { // The next commit meets any error again, and reports it.
		r.bytes, r.ofDelays, r.known, r.exact = all, ofDelays, true, true
	}
}

// reserveFor returns the reserve for a topic's messages and for its delays. A topic
// without a group expects one, unless it is for dead letters or trace records.
func (v *topicView) reserveFor(b backlog) (ready, delayed int64) {
	if b.groups == 0 && !record.IsDeadTopic(v.name) && !v.isTrace() {
		b = backlog{groups: 1, toGet: v.countFrom(v.floor) + v.counts.Extra}
	}
	return retryRoom * max(b.toGet, 0), retryRoom * b.groups * v.counts.Delayed
}

// rowRoom says whether MaxBytes has room for the rows of the messages that groups have yet to get.
type rowRoom int

const (
	rowsReserved   rowRoom = iota
	rowsUnreserved         // It may not have, as after a group has joined a full store.
	rowsExhausted          // It has room for no more.
)

// setRowRoomLocked is for the writer.
func (d *delivery) setRowRoomLocked(room rowRoom) {
	switch {
	case room < d.rowRoom:
		d.wakeMembersLocked()
	case room > d.rowRoom && room == rowsExhausted:
		d.inbox.commitWithin(0) // That commit first frees what it can.
	}
	d.rowRoom = room
}

// awaitsRoomLocked reports whether the subscription must begin no new message until
// the writer has seen its rows, or until some of those that wait are finished.
func (s *subscription) awaitsRoomLocked() bool {
	const fewUnsaved, fewWaiting = 1024, 256
	d := s.delivery
	if d.rowRoom == rowsReserved || s.isBroadcast() {
		return false
	}
	if s.state.Unsaved() >= fewUnsaved {
		s.saveLocked()
		d.inbox.commitWithin(0)
		return true
	}
	return d.rowRoom == rowsExhausted && s.state.Count(group.Waiting)+s.state.Count(group.Parked) >= fewWaiting
}
