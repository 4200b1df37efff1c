package store

import (
	"iter"

	"github.com/mq/mq/internal/engine/group"
)

// A subscription's rows are in the due index under its id: a Waiting row at its
// time, a Parked one not at all, and any other at time 0. Open reads only those last.

// dueTime returns a row's time in the due index, or group.None.
func dueTime(row group.Row) int64 {
	switch row.Status {
	case group.Done, group.Parked:
		return group.None
	case group.Waiting:
		return max(row.Due, 1)
	}
	return 0
}

// PutRow stores a subscription's row, or deletes it if it is Done. It returns by
// how many the stored rows grow.
func (b *Batch) PutRow(id int64, row group.Row) (grown int) {
	old := b.Row(id, row.Offset)
	if was, is := dueTime(old), dueTime(row); was != is {
		if was != group.None {
			b.delete(tableState, stateKey(kindDue, id, was, row.Offset))
		}
		if is != group.None {
			b.put(tableState, stateKey(kindDue, id, is, row.Offset), nil)
		}
	}
	if row.Status != group.Waiting {
		row.Due = 0 // A lease does not outlive its process.
	}
	key := stateKey(kindRow, id, row.Offset)
	switch {
	case row == old, row.Status == group.Done && old.Status == group.Done:
		return 0
	case row.Status == group.Done:
		b.delete(tableState, key)
		return -1
	}
	order, unique := row.Lines[group.OrderLine], row.Lines[group.UniqueLine]
	f := ints(int64(row.Source), int64(row.Status), int64(row.Attempts), int64(row.Crashes), bit(row.Alone), row.Due, int64(order.Key), order.Next)
	f = f.text(row.Cause).ints(bit(row.Released)|int64(row.Reason)<<1, order.Previous, row.DueSince-row.Due, int64(row.MaxBatch))
	if unique.Key != 0 || row.Share != 0 {
		f = f.ints(int64(unique.Key), unique.Next, unique.Previous)
	}
	if row.Share != 0 {
		f = f.ints(int64(row.Share))
	}
	if turn := row.Lines[group.TurnLine]; turn.Key != 0 { // Differences take fewer bytes.
		f = f.ints(int64(turn.Key-row.Share), turn.Next, turn.Previous)
	}
	b.put(tableState, key, f)
	return int(bit(old.Status == group.Done))
}

func parseRow(offset int64, f fields) group.Row {
	row := group.Row{
		Offset: offset, Source: int(f.int()), Status: group.Status(f.int()), Attempts: int(f.int()), Crashes: int(f.int()),
		Alone: f.bool(), Due: f.int(),
	}
	order := group.Link{Key: uint64(f.int()), Next: f.int()}
	row.Cause = f.readText()
	flags := f.optional()
	row.Released, row.Reason, order.Previous = flags&1 != 0, reasonOf(flags>>1), f.optional()
	row.DueSince, row.MaxBatch = row.Due+f.optional(), int(f.optional())
	if row.Status != group.Parked {
		order.Previous = group.None // Older formats have 0 here.
	}
	if order.Key != 0 {
		row.Lines[group.OrderLine] = order
	}
	row.Lines[group.UniqueLine] = group.Link{Key: uint64(f.optional()), Next: f.optional(), Previous: f.optional()}
	row.Share = uint64(f.optional())
	if len(f) > 0 {
		row.Lines[group.TurnLine] = group.Link{Key: row.Share + uint64(f.int()), Next: f.int(), Previous: f.int()}
	}
	return row
}

// Row returns a subscription's row, which is Done if there is none.
func (s *Snapshot) Row(id, offset int64) group.Row {
	if stored := s.get(tableState, stateKey(kindRow, id, offset)); stored != nil {
		return parseRow(offset, stored)
	}
	return group.Row{Offset: offset}
}

// Rows yields a subscription's rows from an offset on.
func (s *Snapshot) Rows(id, from int64) iter.Seq[group.Row] {
	return func(yield func(group.Row) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindRow, id, from), 9) {
			if !yield(parseRow(stateNumber(key, 1), payload)) {
				return
			}
		}
	}
}

// DueRows yields a subscription's rows in the order of the due index, from a time and offset on.
func (s *Snapshot) DueRows(id, due, offset int64) iter.Seq[group.Row] {
	return func(yield func(group.Row) bool) {
		for _, offset := range s.Due(id, due, offset) {
			row := s.Row(id, offset)
			if row.Status == group.Done {
				Corrupt("subscription %d has no row for log offset %d", id, offset)
			}
			if !yield(row) {
				return
			}
		}
	}
}

// Due yields the time and log offset of all that an owner waits for, soonest
// first, from a time and offset on.
func (s *Snapshot) Due(owner, due, offset int64) iter.Seq2[int64, int64] {
	return s.timesAndOffsets(stateKey(kindDue, owner, due, offset))
}

// timesAndOffsets yields the last two numbers of the keys that share their kind and first number with from.
func (s *Snapshot) timesAndOffsets(from []byte) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for key := range s.scan(tableState, from, 9) {
			if !yield(stateNumber(key, 1), stateNumber(key, 2)) {
				return
			}
		}
	}
}

// FirstDue returns the first time, from one on, that an owner waits for, or math.MaxInt64.
func (s *Snapshot) FirstDue(owner, from int64) int64 {
	for due := range s.Due(owner, from, 0) {
		return due
	}
	return never
}

// Tail returns a subscription's last row with an order key, or group.None.
func (s *Snapshot) Tail(id int64, key uint64) int64 {
	if f := fields(s.get(tableState, stateKey(kindTail, id, int64(key)))); f != nil {
		return f.int()
	}
	return group.None
}

// PutTail stores what Tail returns.
func (b *Batch) PutTail(id int64, key uint64, tail int64) {
	name := stateKey(kindTail, id, int64(key))
	if tail != group.None {
		b.putIfChanged(tableState, name, ints(tail))
	} else if b.get(tableState, name) != nil {
		b.delete(tableState, name)
	}
}
