package engine

import (
	"iter"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/store"
)

// Position is a place in a topic. The zero value is before its oldest message.
type Position struct {
	Latest bool
	// With Timed, it is before the first message stored at or after Time.
	Timed bool
	Time  time.Time
	// With neither, it is before the first message at or after the log offset Offset.
	Offset int64
}

// topicView reads one topic as it was at one moment.
type topicView struct {
	*store.Snapshot
	keepRule
	contents
	arrivals
	lastBlock store.Block
}

// view copies the topic. The caller holds the mutex or is the writer, and must call in.
func (tp *topic) view() *topicView {
	return &topicView{keepRule: tp.keepRule, contents: tp.contents, arrivals: tp.head.arrivals()}
}

// in gives the view a snapshot that is at least as new as itself.
func (v *topicView) in(s *store.Snapshot) *topicView {
	v.Snapshot = s
	return v
}

// block returns the block that covers an offset from floor on.
func (v *topicView) block(offset int64) store.Block {
	if offset >= v.latest.From {
		return v.latest
	}
	if offset < v.lastBlock.From || offset >= v.lastBlock.End() {
		v.lastBlock = v.BlockAt(v.id, offset)
	}
	return v.lastBlock
}

// entries yields the index from an offset, or from floor, on.
func (v *topicView) entries(from int64) iter.Seq[store.Entry] {
	return func(yield func(store.Entry) bool) {
		for from = max(from, v.floor); from < v.end; {
			b := v.block(from)
			_, after := b.Split(from)
			for _, e := range after {
				if !yield(e) {
					return
				}
			}
			from = b.End()
		}
	}
}

// first returns the offset of the first entry from one on, or end.
func (v *topicView) first(from int64) int64 {
	for e := range v.entries(from) {
		return e.Offset
	}
	return v.end
}

// firstUnremoved returns the offset of the first entry from one up to a limit that has not
// been removed, or the limit. The record of a removed one may be gone.
func (v *topicView) firstUnremoved(from, limit int64) int64 {
	for e := range v.entries(from) {
		if e.Offset >= limit || !v.removed(v.Snapshot, e.Offset) {
			return min(e.Offset, limit)
		}
	}
	return limit
}

// rowsBelowFloor yields each offset, from one on, at which a holder has a row,
// and whether that holds a message of this topic: a subscription's rows are for two.
func (v *topicView) rowsBelowFloor(from int64) iter.Seq2[int64, bool] {
	return func(yield func(int64, bool) bool) {
		for from = max(from, v.born); from < v.floor; {
			next, by := int64(noOffset), holder{}
			for _, h := range v.holders {
				if offset := v.Next(store.RowsOf(h.id), from); offset < next {
					next, by = offset, h
				}
			}
			if next >= v.floor || !yield(next, v.Row(by.id, next).Source == by.source && !v.removed(v.Snapshot, next)) {
				return
			}
			from = next + 1
		}
	}
}

// held yields the messages below floor that a group keeps, from an offset on.
func (v *topicView) held(from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset, isHeld := range v.rowsBelowFloor(from) {
			if isHeld && !yield(offset) {
				return
			}
		}
	}
}

// kept yields the offsets of all the topic's messages from one on.
func (v *topicView) kept(from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset := range v.held(from) {
			if !yield(offset) {
				return
			}
		}
		for e := range v.entries(from) {
			if !v.removed(v.Snapshot, e.Offset) && !yield(e.Offset) {
				return
			}
		}
	}
}

// keptBefore yields the offsets of all the topic's messages before one, newest first.
func (v *topicView) keptBefore(end int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for end = min(end, v.end); end > v.floor; {
			b := v.block(end - 1)
			before, _ := b.Split(end)
			for _, e := range slices.Backward(before) {
				if e.Offset >= v.floor && !v.removed(v.Snapshot, e.Offset) && !yield(e.Offset) {
					return
				}
			}
			end = max(b.From, v.floor)
		}
		v.heldBackward(v.born, end, yield)
	}
}

// enterChunkOf reads the chunk that has an offset from its start, which it returns. A
// snapshot keeps a chunk only for later offsets, and would read it again for each earlier one.
func (v *topicView) enterChunkOf(offset int64) int64 {
	if chunk := v.ChunkAt(offset); chunk != nil {
		for first := range chunk.Records() {
			offset = min(max(first, 0), offset)
			break
		}
		v.ChunkAt(offset)
	}
	return offset
}

// heldBackward yields what held does from low up to high, newest first, and reports
// whether to go on. Rows can only be read forwards, so it halves a range that has many.
func (v *topicView) heldBackward(low, high int64, yield func(int64) bool) bool {
	const fewRows = 16
	var held []int64
	rows := 0
	for offset, isHeld := range v.rowsBelowFloor(low) {
		if offset >= high {
			break
		}
		if rows == fewRows {
			middle := low + (high-low)/2
			return v.heldBackward(middle, high, yield) && v.heldBackward(low, middle, yield)
		}
		rows++
		if isHeld {
			held = append(held, offset)
		}
	}
	for _, offset := range slices.Backward(held) {
		if !yield(offset) {
			return false
		}
	}
	return true
}

// firstKept returns the offset of the first message from one on, or end and false.
func (v *topicView) firstKept(from int64) (int64, bool) {
	for offset := range v.kept(from) {
		return offset, true
	}
	return v.end, false
}

// queueOffsetsAt returns each queue's next offset at a log offset, or at floor.
func (v *topicView) queueOffsetsAt(offset int64) []int64 {
	offset = max(offset, v.floor)
	if offset >= v.end {
		return slices.Clone(v.next)
	}
	b := v.block(offset)
	offsets := store.Padded(b.Before, len(v.next))
	before, _ := b.Split(offset)
	for _, e := range before {
		offsets[e.Queue] = e.QueueOffset + 1
	}
	return offsets
}

// countFrom returns how many entries there are from an offset, or from floor, on.
func (v *topicView) countFrom(offset int64) int64 {
	offset = max(offset, v.floor)
	if offset >= v.end {
		return 0
	}
	b := v.block(offset)
	before, _ := b.Split(offset)
	return v.total() - b.Count - int64(len(before))
}

// logOffsetOf returns the log offset of a queue's first entry from a queue offset on, or end.
func (v *topicView) logOffsetOf(queue int32, queueOffset int64) int64 {
	found := v.end
	if queueOffset >= v.next[queue] {
		return found
	}
	// Readers mostly follow the writer, so the latest block is the first guess.
	for low, high, guess := v.floor, v.end, v.end-1; low < high; guess = low + (high-low)/2 {
		b := v.block(guess)
		_, after := b.Split(low)
		hit := slices.IndexFunc(after, func(e store.Entry) bool { return e.Queue == queue && e.QueueOffset >= queueOffset })
		if hit >= 0 {
			found = after[hit].Offset
		}
		switch {
		case hit >= 0 && after[hit].QueueOffset == queueOffset:
			return found
		case hit >= 0, int(queue) < len(b.Before) && b.Before[queue] > queueOffset:
			high = b.From
		default:
			low = b.End()
		}
	}
	return found
}

// atLeastFloor returns an offset for every queue, none below the floor.
func (v *topicView) atLeastFloor(queueOffsets []int64) []int64 {
	raised := v.queueOffsetsAt(v.floor)
	for queue, offset := range queueOffsets {
		raised[queue] = max(raised[queue], offset)
	}
	return raised
}

// lowestOf returns the log offset of the first entry that lies at or after its queue's offset.
func (v *topicView) lowestOf(queueOffsets []int64) int64 {
	lowest := v.end
	for queue, offset := range v.atLeastFloor(queueOffsets) {
		lowest = min(lowest, v.logOffsetOf(int32(queue), offset))
	}
	return lowest
}

// inQueue yields the log offsets of a queue's messages from a queue offset on.
func (v *topicView) inQueue(queue int32, from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if from < v.queueOffsetsAt(v.floor)[queue] {
			for offset := range v.held(0) {
				if r := v.Record(offset); r != nil && r.QueueID() == queue && r.QueueOffset() >= from && !yield(offset) {
					return
				}
			}
		}
		for start := v.logOffsetOf(queue, from); start < v.end; start = v.logOffsetOf(queue, from) {
			_, entries := v.block(start).Split(start)
			for _, e := range entries {
				if e.Queue != queue {
					continue
				}
				from = e.QueueOffset + 1
				if !v.removed(v.Snapshot, e.Offset) && !yield(e.Offset) {
					return
				}
			}
		}
	}
}

// queueOffsetAt returns the offset of a queue's first message from a log offset on, or its next offset.
func (v *topicView) queueOffsetAt(queue int32, from int64) int64 {
	for offset := range v.held(from) {
		if r := v.Record(offset); r != nil && r.QueueID() == queue {
			return r.QueueOffset()
		}
	}
	return v.queueOffsetsAt(from)[queue]
}

// offsetOf returns where a Position is. That may be below floor.
func (v *topicView) offsetOf(p Position) int64 {
	switch {
	case p.Latest:
		return v.end
	case !p.Timed:
		return min(max(p.Offset, 0), v.end)
	}
	since := p.Time.Truncate(time.Millisecond)
	low := v.floor
	for high := v.end; low < high; {
		middle := low + (high-low)/2
		if offset := v.firstUnremoved(middle, high); offset == high || v.isStoredSince(offset, since) {
			high = middle
		} else {
			low = offset + 1
		}
	}
	if low == v.floor {
		for offset := range v.held(0) {
			if v.isStoredSince(offset, since) {
				return offset
			}
		}
	}
	return low
}

// positionAt returns where a subscription that starts at a Position stands. For
// a time that is still to come, it skips messages until then.
func (v *topicView) positionAt(p Position, now time.Time) store.Position {
	position := store.Position{Cursors: store.Cursors{v.offsetOf(p)}}
	if p.Timed && p.Time.After(now) {
		position.NotBefore = clock.Ceil(p.Time.Truncate(time.Millisecond))
	}
	return position
}
