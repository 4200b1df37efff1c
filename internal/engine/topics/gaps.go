package topics

import (
	"slices"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// CloseUp follows the deletion of some of a topic's records that lie above its floor, and so were removed out of turn.
// It turns runs of such messages into gaps. Otherwise each would keep an entry and a row until the floor passed it.
func (tx *Tx) CloseUp(t *Topic, offsets []int64) {
	if record.IsRetryTopic(t.name) { // Its counts go by each message's origin, which a gap would lose.
		return
	}
	slices.Sort(offsets)
	done := tx.State(t).Floor
	for _, offset := range offsets {
		if offset >= done && offset < tx.State(t).latest.From {
			blocks, end := tx.blocksAround(t, offset)
			tx.closeUpBlocks(t, blocks)
			done = end
		}
	}
}

// blocksAround returns the stored block that has an offset, with the neighbours that a run
// may go on in, and where that block ends. An earlier call may have left one with a single entry.
func (tx *Tx) blocksAround(t *Topic, offset int64) (blocks []store.Block, end int64) {
	own := tx.BlockAt(t.id, offset)
	blocks = append(blocks, own)
	for len(blocks) < 3 && blocks[0].From > tx.State(t).Floor {
		blocks = slices.Insert(blocks, 0, tx.BlockAt(t.id, blocks[0].From-1))
	}
	if own.End() < tx.State(t).latest.From {
		blocks = append(blocks, tx.BlockAt(t.id, own.End()))
	}
	return blocks, own.End()
}

// numbered is an entry with its place among all that the index has ever had.
type numbered struct {
	offset, number int64
}

// closeUpBlocks rewrites some adjacent blocks without the entries that gaps can stand for.
func (tx *Tx) closeUpBlocks(t *Topic, blocks []store.Block) {
	gaps, gone := tx.findGaps(t, blocks)
	if len(gone) == 0 {
		return
	}
	end := blocks[len(blocks)-1].End()
	defer tx.keepRemovedAhead(t, blocks[0].From, end)()
	for _, offset := range gone {
		tx.Batch.Remove(store.RemovedFrom(t.id), offset)
	}
	for _, b := range blocks {
		tx.DeleteBlock(t.id, b)
	}
	from, queues := blocks[0].From, len(tx.State(t).QueueEnds)
	for _, b := range blocks {
		for piece := range b.Without(gone, queues) {
			piece.From, from = from, piece.End()
			tx.PutBlocks(t.id, piece, queues)
		}
	}
	for _, g := range gaps {
		tx.PutGap(t.id, g)
	}
}

// findGaps returns all the gaps that some adjacent blocks are to have before their entries, and the offsets of the entries that are to go.
func (tx *Tx) findGaps(t *Topic, blocks []store.Block) (gaps []store.Gap, gone []int64) {
	rule := Rule{tx.State(t), tx.log.holders[t.name]}
	shortest := int64(4 + len(rule.QueueEnds)/8) // A gap costs a row and the start of a block, which has a number for each queue.
	for g := range tx.Gaps(t.id, blocks[0].From) {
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
			if before.offset >= rule.Floor && e.Offset != last && rule.IsRemoved(tx.Snapshot, e.Offset) && !rule.HasRow(tx.Snapshot, e.Offset) && tx.Record(e.Offset) == nil {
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
func (tx *Tx) keepRemovedAhead(t *Topic, from, to int64) (correct func()) {
	counted := map[int64]int64{}
	for _, h := range tx.log.holders[t.name] {
		if ahead := tx.RemovedAhead(h.ID); h.Source == store.FromTopic && from <= ahead.From && ahead.From < to {
			counted[h.ID] = tx.View(t).CountRemoved(ahead.From, to)
		}
	}
	return func() {
		for id, before := range counted {
			ahead := tx.RemovedAhead(id)
			ahead.Count += tx.View(t).CountRemoved(ahead.From, to) - before
			tx.PutRemovedAhead(id, ahead)
		}
	}
}
