package topics

import (
	"iter"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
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

// View reads one topic as it was at one moment. It is for one goroutine.
type View struct {
	*store.Snapshot
	Rule
	// LastBlock is the block of the index that was read last. A reader may hand it to its next View, or let go of it.
	LastBlock store.Block

	arrivals arrivalTimes
}

// Removed is State.IsRemoved.
func (v *View) Removed(offset int64) bool { return v.IsRemoved(v.Snapshot, offset) }

// block returns the block that covers an offset from Floor on.
func (v *View) block(offset int64) store.Block {
	if offset >= v.latest.From {
		return v.latest
	}
	if offset < v.LastBlock.From || offset >= v.LastBlock.End() {
		v.LastBlock = v.BlockAt(v.ID, offset)
	}
	return v.LastBlock
}

// Entries yields the index from an offset, or from Floor, on.
func (v *View) Entries(from int64) iter.Seq[store.Entry] {
	return func(yield func(store.Entry) bool) {
		for from = max(from, v.Floor); from < v.End; {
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

// First returns the offset of the first entry from one on, or End.
func (v *View) First(from int64) int64 {
	for e := range v.Entries(from) {
		return e.Offset
	}
	return v.End
}

// firstUnremoved returns the offset of the first entry from one up to a limit that has not
// been removed, or the limit. The record of a removed one may be gone.
func (v *View) firstUnremoved(from, limit int64) int64 {
	for e := range v.Entries(from) {
		if e.Offset >= limit || !v.Removed(e.Offset) {
			return min(e.Offset, limit)
		}
	}
	return limit
}

// rowsBelowFloor yields each offset, from one on, at which a holder has a row,
// and whether that holds a message of this topic: a subscription's rows are for two.
func (v *View) rowsBelowFloor(from int64) iter.Seq2[int64, bool] {
	return func(yield func(int64, bool) bool) {
		for from = max(from, v.Born); from < v.Floor; {
			next, by := int64(NoOffset), Holder{}
			for _, h := range v.holders {
				if offset := v.Next(store.RowsOf(h.ID), from); offset < next {
					next, by = offset, h
				}
			}
			if next >= v.Floor || !yield(next, v.Row(by.ID, next).Source == by.Source && !v.Removed(next)) {
				return
			}
			from = next + 1
		}
	}
}

// Held yields the messages below Floor that a group keeps, from an offset on.
func (v *View) Held(from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset, isHeld := range v.rowsBelowFloor(from) {
			if isHeld && !yield(offset) {
				return
			}
		}
	}
}

// Kept yields the offsets of all the topic's messages from one on.
func (v *View) Kept(from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for offset := range v.Held(from) {
			if !yield(offset) {
				return
			}
		}
		for e := range v.Entries(from) {
			if !v.Removed(e.Offset) && !yield(e.Offset) {
				return
			}
		}
	}
}

// keptBefore yields the offsets of all the topic's messages before one, newest first.
func (v *View) keptBefore(end int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for end = min(end, v.End); end > v.Floor; {
			b := v.block(end - 1)
			before, _ := b.Split(end)
			for _, e := range slices.Backward(before) {
				if e.Offset >= v.Floor && !v.Removed(e.Offset) && !yield(e.Offset) {
					return
				}
			}
			end = max(b.From, v.Floor)
		}
		v.heldBackward(v.Born, end, yield)
	}
}

// enterChunkOf reads the chunk that has an offset from its start, which it returns. A
// snapshot keeps a chunk only for later offsets, and would read it again for each earlier one.
func (v *View) enterChunkOf(offset int64) int64 {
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
func (v *View) heldBackward(low, high int64, yield func(int64) bool) bool {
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

// FirstKept returns the offset of the first message from one on, or End and false.
func (v *View) FirstKept(from int64) (int64, bool) {
	for offset := range v.Kept(from) {
		return offset, true
	}
	return v.End, false
}

// QueueOffsetsAt returns each queue's next offset at a log offset, or at Floor.
func (v *View) QueueOffsetsAt(offset int64) []int64 {
	offset = max(offset, v.Floor)
	if offset >= v.End {
		return slices.Clone(v.QueueEnds)
	}
	b := v.block(offset)
	offsets := store.Padded(b.Before, len(v.QueueEnds))
	before, _ := b.Split(offset)
	for _, e := range before {
		offsets[e.Queue] = e.QueueOffset + 1
	}
	return offsets
}

// LogOffsetOf returns the log offset of a queue's first entry from a queue offset on, or End.
func (v *View) LogOffsetOf(queue int32, queueOffset int64) int64 {
	for queueOffset < v.QueueEnds[queue] {
		b := v.firstBlockPast(queue, queueOffset)
		if e, ok := v.firstIn(b, queue, queueOffset); ok {
			return e.Offset
		} else if int(queue) >= len(b.Before) || b.Before[queue] <= queueOffset {
			break
		}
		queueOffset = b.Before[queue] // Those in between are in a gap, or below Floor.
	}
	return v.End
}

// firstBlockPast returns the first block by whose end a queue has passed an offset, or the zero value.
func (v *View) firstBlockPast(queue int32, queueOffset int64) (found store.Block) {
	// Readers mostly follow the writer, so the latest block is the first guess.
	for low, high, guess := v.Floor, v.End, v.End-1; low < high; guess = low + (high-low)/2 {
		b := v.block(guess)
		switch e, ok := v.firstIn(b, queue, queueOffset); {
		case ok && e.QueueOffset == queueOffset:
			return b
		case ok, int(queue) < len(b.Before) && b.Before[queue] > queueOffset:
			found, high = b, b.From
		default:
			low = b.End()
		}
	}
	return found
}

func (v *View) firstIn(b store.Block, queue int32, queueOffset int64) (store.Entry, bool) {
	_, entries := b.Split(v.Floor)
	i := slices.IndexFunc(entries, func(e store.Entry) bool { return e.Queue == queue && e.QueueOffset >= queueOffset })
	if i < 0 {
		return store.Entry{}, false
	}
	return entries[i], true
}

// AtLeastFloor returns an offset for every queue, none below the floor.
func (v *View) AtLeastFloor(queueOffsets []int64) []int64 {
	raised := v.QueueOffsetsAt(v.Floor)
	for queue, offset := range queueOffsets {
		raised[queue] = max(raised[queue], offset)
	}
	return raised
}

// LowestOf returns the log offset of the first entry that lies at or after its queue's offset.
func (v *View) LowestOf(queueOffsets []int64) int64 {
	lowest := v.End
	for queue, offset := range v.AtLeastFloor(queueOffsets) {
		lowest = min(lowest, v.LogOffsetOf(int32(queue), offset))
	}
	return lowest
}

// inQueue yields the log offsets of a queue's messages from a queue offset on.
func (v *View) inQueue(queue int32, from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if from < v.QueueOffsetsAt(v.Floor)[queue] {
			for offset := range v.Held(0) {
				if r := v.Record(offset); r != nil && r.QueueID() == queue && r.QueueOffset() >= from && !yield(offset) {
					return
				}
			}
		}
		for start := v.LogOffsetOf(queue, from); start < v.End; start = v.LogOffsetOf(queue, from) {
			_, entries := v.block(start).Split(start)
			for _, e := range entries {
				if e.Queue != queue {
					continue
				}
				from = e.QueueOffset + 1
				if !v.Removed(e.Offset) && !yield(e.Offset) {
					return
				}
			}
		}
	}
}

// queueOffsetAt returns the offset of a queue's first message from a log offset on, or its next offset.
func (v *View) queueOffsetAt(queue int32, from int64) int64 {
	for offset := range v.Held(from) {
		if r := v.Record(offset); r != nil && r.QueueID() == queue {
			return r.QueueOffset()
		}
	}
	return v.QueueOffsetsAt(from)[queue]
}

// OffsetOf returns where a Position is. That may be below Floor.
func (v *View) OffsetOf(p Position) int64 {
	switch {
	case p.Latest:
		return v.End
	case !p.Timed:
		return min(max(p.Offset, 0), v.End)
	}
	since := p.Time.Truncate(time.Millisecond)
	low := v.Floor
	for high := v.End; low < high; {
		middle := low + (high-low)/2
		if offset := v.firstUnremoved(middle, high); offset == high || v.isStoredSince(offset, since) {
			high = middle
		} else {
			low = offset + 1
		}
	}
	if low == v.Floor {
		for offset := range v.Held(0) {
			if v.isStoredSince(offset, since) {
				return offset
			}
		}
	}
	return low
}

// PositionAt returns where a subscription that starts at a Position stands. For
// a time that is still to come, it skips messages until then.
func (v *View) PositionAt(p Position, now time.Time) store.Position {
	position := store.Position{Cursors: store.Cursors{v.OffsetOf(p)}}
	if p.Timed && p.Time.After(now) {
		position.NotBefore = clock.Ceil(p.Time.Truncate(time.Millisecond))
	}
	return position
}
