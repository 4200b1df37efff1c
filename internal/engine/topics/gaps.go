package topics

import (
	"slices"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// CloseUp follows the deletion of some of a topic's records that lie above its floor, and so were removed out of turn.
// It turns runs of such messages into gaps. Otherwise each would keep an entry and a row until the floor passed it.
func CloseUp(tx *Tx, t *Topic, offsets []int64) {
	if record.IsRetryTopic(t.name) { // Its counts go by each message's origin, which a gap would lose.
		return
	}
	slices.Sort(offsets)
	done, index := tx.State(t).Floor, storedIndex{tx, t}
	for _, offset := range offsets {
		if offset >= done && offset < tx.State(t).latest.From {
			blocks, end := index.blocksAround(offset)
			index.closeUp(blocks)
			done = end
		}
	}
}

// storedIndex is the blocks of one topic, as a commit has them.
type storedIndex struct {
	*Tx
	topic *Topic
}

// blocksAround returns the stored block that has an offset, with the neighbours that a run
// may go on in, and where that block ends. An earlier call may have left one with a single entry.
func (x storedIndex) blocksAround(offset int64) (blocks []store.Block, end int64) {
	own := x.BlockAt(x.topic.id, offset)
	blocks = append(blocks, own)
	for len(blocks) < 3 && blocks[0].From > x.State(x.topic).Floor {
		blocks = slices.Insert(blocks, 0, x.BlockAt(x.topic.id, blocks[0].From-1))
	}
	if own.End() < x.State(x.topic).latest.From {
		blocks = append(blocks, x.BlockAt(x.topic.id, own.End()))
	}
	return blocks, own.End()
}

// numbered is an entry with its place among all that the index has ever had.
type numbered struct {
	offset, number int64
}

// closeUp rewrites some adjacent blocks without the entries that gaps can stand for.
func (x storedIndex) closeUp(blocks []store.Block) {
	gaps, gone := x.findGaps(blocks)
	if len(gone) == 0 {
		return
	}
	end := blocks[len(blocks)-1].End()
	defer x.keepRemovedAhead(blocks[0].From, end)()
	for _, offset := range gone {
		x.Batch.Remove(store.RemovedFrom(x.topic.id), offset)
	}
	for _, b := range blocks {
		x.DeleteBlock(x.topic.id, b)
	}
	from, queues := blocks[0].From, len(x.State(x.topic).QueueEnds)
	for _, b := range blocks {
		for piece := range b.Without(gone, queues) {
			piece.From, from = from, piece.End()
			x.PutBlocks(x.topic.id, piece, queues)
		}
	}
	for _, g := range gaps {
		x.PutGap(x.topic.id, g)
	}
}

// findGaps returns all the gaps that some adjacent blocks are to have before their entries, and the offsets of the entries that are to go.
func (x storedIndex) findGaps(blocks []store.Block) (gaps []store.Gap, gone []int64) {
	rule := x.rule(x.topic)
	shortest := int64(4 + len(rule.QueueEnds)/8) // A gap costs a row and the start of a block, which has a number for each queue.
	for g := range x.Gaps(x.topic.id, blocks[0].From) {
		if g.Before == blocks[0].Entries[0].Offset {
			gaps = append(gaps, g)
		}
		break
	}
	last := blocks[len(blocks)-1].End() - 1
	before, run := numbered{offset: -1}, []int64(nil)
	for _, b := range blocks {
		for i, e := range b.Entries {
			this := numbered{e.Offset, b.Count + int64(i)}
			// The floor must not be inside a gap, so the entry before one lies above it.
			if before.offset >= rule.Floor && e.Offset != last && rule.IsRemoved(x.Snapshot, e.Offset) && !rule.HasRow(x.Snapshot, e.Offset) && x.Record(e.Offset) == nil {
				run = append(run, e.Offset)
				continue
			}
			if count := this.number - before.number - 1; before.offset >= 0 && (count >= shortest || count > int64(len(run))) {
				gaps, gone = append(gaps, store.Gap{After: before.offset, Before: e.Offset, Count: count}), append(gone, run...)
			}
			before, run = this, run[:0]
		}
	}
	return gaps, gone
}

// keepRemovedAhead notes the subscriptions whose count of removed messages starts between two offsets.
// The function that it returns corrects those counts, once messages there have moved into gaps.
func (x storedIndex) keepRemovedAhead(from, to int64) (correct func()) {
	counted := map[int64]int64{}
	for _, h := range x.log.holders[x.topic.name] {
		if ahead := x.RemovedAhead(h.ID); h.Source == store.FromTopic && from <= ahead.From && ahead.From < to {
			counted[h.ID] = x.View(x.topic).CountRemoved(ahead.From, to)
		}
	}
	return func() {
		for id, before := range counted {
			ahead := x.RemovedAhead(id)
			ahead.Count += x.View(x.topic).CountRemoved(ahead.From, to) - before
			x.PutRemovedAhead(id, ahead)
		}
	}
}
