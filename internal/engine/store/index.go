package store

import (
	"iter"
	"slices"
)

const (
	blockEntries = 480
	// IndexEntrySize is about the stored size of an Entry.
	IndexEntrySize = 8
)

// Entry is one record in a topic's index.
type Entry struct {
	Offset, QueueOffset int64
	Queue               int32
	Size                int32 // It is that of the record, or 0 if format version 1 indexed it.
}

// Block is a topic's entries from a log offset on.
//
// It is stored under its topic's id and its last offset. From is the offset after
// the previous block's last, so that a missing block shows. An entry is stored as
// the step in log offset, the queue, how many queue offsets were skipped, and the
// size. A block of format version 1 has no sizes; any other starts with -1-Bytes.
type Block struct {
	From    int64
	Count   int64   // Count is the number of entries before From.
	Bytes   int64   // Bytes is the sum of their sizes.
	Before  []int64 // Before has each queue's next offset at From, and may lack queues that came later.
	Entries []Entry
}

// End returns the offset after the block's last.
func (b Block) End() int64 {
	if len(b.Entries) == 0 {
		return b.From
	}
	return b.Entries[len(b.Entries)-1].Offset + 1
}

// Split returns the entries before an offset, and the others.
func (b Block) Split(offset int64) (before, after []Entry) {
	i, _ := slices.BinarySearchFunc(b.Entries, offset, func(e Entry, offset int64) int { return int(min(max(e.Offset-offset, -1), 1)) })
	return b.Entries[:i], b.Entries[i:]
}

// Without yields the pieces that are left of the block when the entries at some sorted offsets go. Their From is for the caller to set.
func (b Block) Without(offsets []int64, queues int) iter.Seq[Block] {
	return func(yield func(Block) bool) {
		var piece Block
		count, bytes, next := b.Count, b.Bytes, Padded(b.Before, queues)
		for _, e := range b.Entries {
			switch _, goes := slices.BinarySearch(offsets, e.Offset); {
			case goes && len(piece.Entries) > 0 && !yield(piece):
				return
			case goes:
				piece = Block{}
			case len(piece.Entries) == 0:
				piece = Block{Count: count, Bytes: bytes, Before: slices.Clone(next), Entries: []Entry{e}}
			default:
				piece.Entries = append(piece.Entries, e)
			}
			count, bytes, next[e.Queue] = count+1, bytes+int64(e.Size), e.QueueOffset+1
		}
		if len(piece.Entries) > 0 {
			yield(piece)
		}
	}
}

// Padded returns a copy of offsets that is at least n long.
func Padded(offsets []int64, n int) []int64 {
	longer := make([]int64, max(n, len(offsets)))
	copy(longer, offsets)
	return longer
}

// PutBlocks stores a topic's latest entries, cut into blocks.
func (b *Batch) PutBlocks(topicID int64, latest Block, queues int) {
	next, from, count, bytes := Padded(latest.Before, queues), latest.From, latest.Count, latest.Bytes
	for entries := range slices.Chunk(latest.Entries, blockEntries) {
		f := make(fields, 0, 32+8*queues+7*len(entries)).ints(-1-bytes, from, count).list(next)
		count += int64(len(entries))
		for _, e := range entries {
			f = f.ints(e.Offset-from, int64(e.Queue), e.QueueOffset-next[e.Queue], int64(e.Size))
			bytes += int64(e.Size)
			from, next[e.Queue] = e.Offset+1, e.QueueOffset+1
		}
		b.put(tableIndex, numberKey(topicID, from-1), f)
	}
}

// BlockAt returns a copy of the stored block that covers an offset. There must be one.
func (s *Snapshot) BlockAt(topicID, offset int64) Block {
	for _, payload := range s.scan(tableIndex, numberKey(topicID, offset), 8) {
		if b := parseBlock(payload); b.From <= offset && offset < b.End() {
			return b
		}
		break
	}
	Corrupt("the index of topic %d has no block for log offset %d", topicID, offset)
	return Block{}
}

func parseBlock(f fields) Block {
	b := Block{From: f.int(), Entries: make([]Entry, 0, min(len(f)/3, blockEntries))}
	hasSizes := b.From < 0
	if hasSizes {
		b.Bytes, b.From = -1-b.From, f.int()
	}
	b.Count, b.Before = f.int(), f.readList()
	for from, next := b.From, slices.Clone(b.Before); len(f) > 0; {
		e := Entry{Offset: from + f.int(), Queue: int32(f.int())}
		e.QueueOffset = next[e.Queue] + f.int()
		if hasSizes {
			e.Size = int32(f.int())
		}
		from, next[e.Queue] = e.Offset+1, e.QueueOffset+1
		b.Entries = append(b.Entries, e)
	}
	return b
}

// DeleteBlock deletes a block that BlockAt returned, and any Gap before it.
func (b *Batch) DeleteBlock(topicID int64, block Block) {
	b.deleteGap(topicID, block.Entries[0].Offset)
	b.delete(tableIndex, numberKey(topicID, block.End()-1))
}

// Gap stands for a run of a topic's messages that were removed out of turn and whose records are gone, in place
// of their index entries and their rows in RemovedFrom. It lies between two blocks of the index, and the later
// block's counts include it. So for all counting, its messages are at the offset of the entry before it.
type Gap struct {
	After, Before int64 // the offsets of the entries on either side
	Count         int64
}

func gapsOf(topicID int64) Set { return Set{kindGap, topicID} }

// PutGap stores one.
func (b *Batch) PutGap(topicID int64, g Gap) {
	b.put(tableState, gapsOf(topicID).key(g.Before), ints(g.Before-g.After, g.Count))
}

// deleteGap deletes the one before an entry, if there is one.
func (b *Batch) deleteGap(topicID, before int64) {
	if b.Contains(gapsOf(topicID), before) {
		b.Remove(gapsOf(topicID), before)
	}
}

// Gaps yields those of a topic that end after an offset.
func (s *Snapshot) Gaps(topicID, offset int64) iter.Seq[Gap] {
	return func(yield func(Gap) bool) {
		for key, payload := range s.scan(tableState, gapsOf(topicID).key(offset+1), 9) {
			f, before := fields(payload), stateNumber(key, 1)
			if !yield(Gap{before - f.int(), before, f.int()}) {
				return
			}
		}
	}
}

// WasRemoved reports whether a topic's message is in RemovedFrom or in a Gap. It suits a caller that asks in log order.
func (s *Snapshot) WasRemoved(topicID, offset int64) bool {
	return s.Has(RemovedFrom(topicID), offset) || s.InGap(topicID, offset)
}

// InGap reports whether a Gap stands for a topic's message.
func (s *Snapshot) InGap(topicID, offset int64) bool {
	if s.Next(gapsOf(topicID), offset) != never {
		for g := range s.Gaps(topicID, offset) {
			return g.After < offset
		}
	}
	return false
}
