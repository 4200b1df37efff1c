package topics

import (
	"math"
	"slices"

	"github.com/mq/mq/internal/engine/store"
)

// A topic's messages are its index entries from Floor on, less the removed ones, plus those that
// rows hold below Floor. store.TopicCounts keeps that correction up to CountedTo, which
// follows Floor, so that counting scans only the short stretch between the two.
//
// A message that leaves its topic out of turn keeps its index entry, and gets a row in
// store.RemovedFrom until the sweeper has passed it or a store.Gap stands for both.
// Each subscription has a count of those
// beyond its cursor, for the same reason.

// Remove takes a message that is kept out of its topic.
func (tx *Tx) Remove(t *Topic, offset int64) {
	tx.takeOut(t, offset)
	tx.stage(t).removed = true
}

// takeOut is Remove without having cursors pass the message in this commit.
func (tx *Tx) takeOut(t *Topic, offset int64) {
	tx.PutRemoved(t.id, offset, tx.Head.Time)
	tx.stage(t).Tally.Extra--
	tx.departed = append(tx.departed, offset)
	tx.noteDeparture(t, offset)
	tx.Recheck(offset)
	for _, h := range tx.log.holders[t.name] {
		if h.Source != store.FromTopic {
			continue
		}
		if ahead := tx.RemovedAhead(h.ID); offset >= ahead.From {
			tx.PutRemovedAhead(h.ID, store.RemovedAhead{From: ahead.From, Count: ahead.Count + 1})
		}
	}
}

// FollowCursor moves a subscription's count of removed messages to its cursor. It must
// come before the sweeper forgets the rows in between, so it goes with storing the cursor.
func (tx *Tx) FollowCursor(t *Topic, subscriptionID, cursor int64) {
	if s := tx.State(t); s.HasRemovals() {
		from := max(cursor, s.Floor)
		tx.PutRemovedAhead(subscriptionID, store.RemovedAhead{From: from, Count: tx.View(t).RemovedFrom(subscriptionID, from)})
	}
}

// FollowRow follows the storing (+1) or the deleting (-1) of a subscription's row. t is nil if the row's topic has gone.
func (tx *Tx) FollowRow(t *Topic, subscriptionID, offset int64, change int) {
	if change < 0 && (t == nil || !tx.IsIn(t, offset)) {
		tx.Recheck(offset)
	}
	if t == nil {
		return
	}
	s := tx.State(t)
	if s.Deleted || offset < s.Born {
		return
	} else if change < 0 && (offset < s.Floor || s.IsRemoved(tx.Snapshot, offset)) {
		tx.noteDeparture(t, offset)
	}
	if offset >= s.Tally.CountedTo {
		return
	}
	heldByOther := func(h Holder) bool { return h.ID != subscriptionID && tx.Contains(store.RowsOf(h.ID), offset) }
	if !slices.ContainsFunc(tx.log.holders[t.name], heldByOther) && !s.IsRemoved(tx.Snapshot, offset) {
		tx.stage(t).Tally.Extra += int64(change)
	}
}

// CountHeld moves a topic's CountedTo towards its Floor, and returns how many of at most limit rows that took.
func (tx *Tx) CountHeld(t *Topic, limit int) (seen int) {
	v := tx.View(t)
	extra, to, seen := v.extraFrom(v.Tally.CountedTo, limit)
	tally := &tx.stage(t).Tally
	tally.Extra, tally.CountedTo, tx.Progress = tally.Extra+extra, to, true
	return seen
}

// extraFrom returns by how much Extra grows when CountedTo moves from an offset to
// Floor. It stops short of that once it has seen limit rows.
func (v *View) extraFrom(from int64, limit int) (extra, to int64, seen int) {
	to = v.Floor
	for offset, isHeld := range v.rowsBelowFloor(from) {
		if seen >= limit {
			to = offset
			break
		}
		seen += len(v.holders) // Each of them is asked for its next row.
		if isHeld {
			extra++
		}
	}
	return extra + v.CountRemoved(from, to), to, seen
}

// Messages returns how many the topic has.
func (v *View) Messages() int64 {
	extra, _, _ := v.extraFrom(v.Tally.CountedTo, 1<<30)
	return v.CountFrom(v.Floor) + v.Tally.Extra + extra
}

// CountFrom returns how many entries there are from an offset, or from Floor, on.
func (v *View) CountFrom(offset int64) int64 {
	offset = max(offset, v.Floor)
	if offset >= v.End {
		return 0
	}
	b := v.block(offset)
	before, _ := b.Split(offset)
	return v.entryCount() - b.Count - int64(len(before))
}

// CountBetween returns how many messages there are from one offset, or from Floor, up to another.
func (v *View) CountBetween(from, to int64) int64 {
	if from >= to {
		return 0
	}
	return v.CountFrom(from) - v.CountFrom(to) - v.CountRemoved(max(from, v.Floor), to)
}

// RemovedFrom returns how many messages have been removed from a subscription's cursor on.
func (v *View) RemovedFrom(subscriptionID, cursor int64) int64 {
	if !v.HasRemovals() {
		return 0
	}
	ahead, from := v.RemovedAhead(subscriptionID), max(cursor, v.Floor)
	return ahead.Count + v.CountRemoved(from, ahead.From) - v.CountRemoved(ahead.From, from)
}

// KeptBehind returns how many of the messages from a cursor on lie before their queues' offsets.
func (v *View) KeptBehind(cursor int64, queueOffsets []int64) (n int64) {
	queueOffsets = v.AtLeastFloor(queueOffsets)
	end, atCursor := cursor, v.QueueOffsetsAt(cursor)
	for queue, offset := range queueOffsets {
		if offset > atCursor[queue] {
			end = max(end, v.LogOffsetOf(int32(queue), offset-1))
		}
	}
	for e := range v.Entries(cursor) {
		if e.Offset > end {
			break
		} else if e.QueueOffset < queueOffsets[e.Queue] && !v.Removed(e.Offset) {
			n++
		}
	}
	return n
}

// CountRemoved returns how many messages have been removed from one offset up to another.
func (v *View) CountRemoved(from, to int64) (n int64) {
	if !v.HasRemovals() || from >= to {
		return 0
	}
	for offset := range v.Offsets(store.RemovedFrom(v.ID), from) {
		if offset >= to {
			break
		}
		n++
	}
	for g := range v.Gaps(v.ID, from) {
		if g.After >= to {
			break
		} else if g.After >= from {
			n += g.Count
		}
	}
	return n
}

// AfterRemoved returns where the run of removed messages that starts at an offset
// ends, and whether it has stopped short of that. With no such run it returns from.
func (v *View) AfterRemoved(from int64) (end int64, more bool) {
	const atOnce = 8192
	seen := 0
	for e := range v.Entries(from) {
		if seen == atOnce || !v.Removed(e.Offset) {
			break
		}
		from, seen = e.Offset+1, seen+1
	}
	return from, seen == atOnce
}

// MessageOverhead is what a chunk and a topic's index add to a record.
const MessageOverhead = store.RecordOverhead + store.IndexEntrySize

// BytesFrom returns the stored size of the entries from an offset, or from Floor, on.
func (v *View) BytesFrom(offset int64) int64 {
	offset = max(offset, v.Floor)
	count := v.CountFrom(offset)
	if count == 0 {
		return 0
	}
	b := v.block(offset)
	before, after := b.Split(offset)
	if len(after) > 0 && after[0].Size == 0 { // Format version 1 has no sizes, so one record stands for all.
		return count * int64(len(v.Record(after[0].Offset))+MessageOverhead)
	}
	size := v.bytes - b.Bytes
	for _, e := range before {
		size -= int64(e.Size)
	}
	return size + count*MessageOverhead
}

// AverageSize returns the stored size of n average messages: of those from Floor on, if there are any.
// It rounds only the sum, since callers subtract that of very many removed ones.
func (v *View) AverageSize(n int64) int64 {
	if count := v.CountFrom(v.Floor); count > 0 {
		return int64(math.Round(float64(n) * float64(v.BytesFrom(v.Floor)) / float64(count)))
	}
	return n * (v.bytes/max(v.entryCount(), 1) + MessageOverhead)
}
