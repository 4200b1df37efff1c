package store

import (
	"iter"
	"slices"

	"github.com/mq/mq/internal/engine/group"
)

// Set is the rows of one kind and owner, seen as a set of log offsets.
type Set struct {
	kind byte
	id   int64 // It is group.None if the kind has no owners.
}

// These sets belong to the whole store.
var (
	// Waits is the delayed messages and open halves.
	Waits = Set{kindWait, group.None}
	// ChunksToRecheck is the keys of chunks with a record that died after the sweeper had passed.
	ChunksToRecheck = Set{kindRecheck, group.None}
	// ChunksWithGarbage is the keys of chunks that have dead records, but too few to be rewritten unless room is short.
	ChunksWithGarbage = Set{kindGarbage, group.None}
	// FiredCopies is the messages that a Fired leads to.
	FiredCopies = Set{kindFiredCopy, group.None}
	// Damaged is the records that have been set aside.
	Damaged = Set{kindDamaged, group.None}
)

// RowsOf is the messages for which a subscription has a row.
func RowsOf(subscriptionID int64) Set { return Set{kindRow, subscriptionID} }

// RemovedFrom is the messages that have left a topic out of turn: those that have
// expired or been withdrawn, and dead letters that have been discarded or redriven.
func RemovedFrom(topicID int64) Set { return Set{kindRemoved, topicID} }

// PutRemoved adds a message to RemovedFrom, at a steady time.
func (b *Batch) PutRemoved(topicID, offset, at int64) {
	b.put(tableState, RemovedFrom(topicID).key(offset), ints(at))
}

// RemovedAt returns the time that PutRemoved was given, or 0.
func (s *Snapshot) RemovedAt(topicID, offset int64) int64 {
	f := fields(s.get(tableState, RemovedFrom(topicID).key(offset)))
	return f.optional()
}

func (set Set) key(offset int64) []byte {
	if set.id == group.None {
		return stateKey(set.kind, offset)
	}
	return stateKey(set.kind, set.id, offset)
}

// Offsets yields a set from an offset on.
func (s *Snapshot) Offsets(set Set, from int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		start := set.key(from)
		for key := range s.scan(tableState, start, len(start)-8) {
			if !yield(int64(be.Uint64(key[len(start)-8:]))) {
				return
			}
		}
	}
}

// window is all the offsets that a set has from from on, up to the last of them.
// That is math.MaxInt64 if the set has no more.
type window struct {
	from    int64
	offsets []int64
	usedUp  bool // The last question was answered with the last offset.
}

// Next returns a set's first offset from one on, or math.MaxInt64. Sets are mostly
// asked in order, so it remembers what it has read, and reads more at a time while that lasts.
func (s *Snapshot) Next(set Set, from int64) int64 {
	const maxWindow = 256
	w := s.windows[set]
	if w == nil {
		w = &window{from: never}
		if s.windows == nil {
			s.windows = map[Set]*window{}
		}
		s.windows[set] = w
	}
	i, _ := slices.BinarySearch(w.offsets, from)
	if from < w.from || i == len(w.offsets) {
		size := 1
		if from >= w.from && w.usedUp {
			size = min(2*len(w.offsets), maxWindow)
		}
		w.from, w.offsets, i = from, w.offsets[:0], 0
		for offset := range s.Offsets(set, from) {
			w.offsets = append(w.offsets, offset)
			if len(w.offsets) == size {
				break
			}
		}
		if len(w.offsets) < size {
			w.offsets = append(w.offsets, never)
		}
	}
	w.usedUp = i == len(w.offsets)-1
	return w.offsets[i]
}

// Has reports whether a set has an offset. It suits a caller that asks in log order.
func (s *Snapshot) Has(set Set, offset int64) bool { return s.Next(set, offset) == offset }

// Contains is Has for a caller that asks in any order, or writes between its questions.
func (s *Snapshot) Contains(set Set, offset int64) bool {
	return s.get(tableState, set.key(offset)) != nil
}

// Add puts an offset into a set whose rows have no payload.
func (b *Batch) Add(set Set, offset int64) { b.putIfChanged(tableState, set.key(offset), nil) }

// Remove undoes Add.
func (b *Batch) Remove(set Set, offset int64) {
	if b.Contains(set, offset) {
		b.delete(tableState, set.key(offset))
	}
}

// The due index has a part for each owner. Besides these, an owner is a
// subscription's id, or a number from 1<<62 on for a producer group's halves.
const (
	// WallDelays owns the messages that wait for a wall time.
	WallDelays = 0
	// SteadyDelays owns those that wait for a steady time.
	SteadyDelays = -1
	// Expiries owns the wall times at which messages expire.
	Expiries = -2
	// DedupKeys owns the steady times at which dedup keys were first sent.
	DedupKeys = -3
	// Forgetting owns the steady times at which Remains were stored.
	Forgetting = -4
)

// Timer is an entry of the due index.
type Timer struct {
	Owner, At, Offset int64
	// Data is the owner's.
	Data []int64
}

func (t Timer) key() []byte { return stateKey(kindDue, t.Owner, t.At, t.Offset) }

// PutTimer stores one.
func (b *Batch) PutTimer(t Timer) {
	b.put(tableState, t.key(), ints(t.Data...))
	if earliest, ok := b.earliest[t.Owner]; !ok || t.At < earliest {
		if b.earliest == nil {
			b.earliest = map[int64]int64{}
		}
		b.earliest[t.Owner] = t.At
	}
}

// EarliestTimers returns, by owner, the earliest time that PutTimer has been given.
func (b *Batch) EarliestTimers() map[int64]int64 { return b.earliest }

// DeleteTimer undoes PutTimer.
func (b *Batch) DeleteTimer(t Timer) { b.delete(tableState, t.key()) }

// TimerAt returns a timer, if there is one with this owner, time and offset.
func (s *Snapshot) TimerAt(owner, at, offset int64) (Timer, bool) {
	t := Timer{Owner: owner, At: at, Offset: offset}
	payload := s.get(tableState, t.key())
	t.Data = fields(payload).all()
	return t, payload != nil
}

// Timers yields an owner's, from a time on, soonest first.
func (s *Snapshot) Timers(owner, from int64) iter.Seq[Timer] {
	return func(yield func(Timer) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindDue, owner, from), 9) {
			if !yield(Timer{owner, stateNumber(key, 1), stateNumber(key, 2), fields(payload).all()}) {
				return
			}
		}
	}
}

// Wait is a delayed message or an open half: a record in the log that is not yet in its topic.
type Wait struct {
	Offset  int64
	Owner   int64
	Due     int64 // For a half, the interval to its next check counts from then.
	TopicID int64
	Checks  int
	Dedup   Digest // A half keeps it for when it is delivered.
	Size    int64  // It is that of the record, or 0 if format version 1 stored it.
}

// IsHalf tells a half from a delay.
func (w Wait) IsHalf() bool { return w.Owner > 0 }

// PutWait stores a new wait.
func (b *Batch) PutWait(w Wait) {
	b.put(tableState, Waits.key(w.Offset), ints(w.Owner, w.Due, w.TopicID, int64(w.Checks), w.Dedup[0], w.Dedup[1], w.Size))
	b.PutTimer(w.timer())
	if !w.IsHalf() {
		b.put(tableState, w.scheduledKey(), nil)
	}
}

func (w Wait) timer() Timer { return Timer{Owner: w.Owner, At: w.Due, Offset: w.Offset} }

// scheduledKey is a delay's place in the list of its topic.
func (w Wait) scheduledKey() []byte {
	return stateKey(kindScheduled, 2*w.TopicID-w.Owner, w.Due, w.Offset)
}

// Scheduled is Due for the delays of one topic.
func (s *Snapshot) Scheduled(topicID, owner, due, offset int64) iter.Seq2[int64, int64] {
	return s.timesAndOffsets(Wait{TopicID: topicID, Owner: owner, Due: due, Offset: offset}.scheduledKey())
}

// DeleteWait undoes PutWait.
func (b *Batch) DeleteWait(w Wait) {
	b.delete(tableState, Waits.key(w.Offset))
	b.DeleteTimer(w.timer())
	if !w.IsHalf() {
		b.delete(tableState, w.scheduledKey())
	}
}

func parseWait(offset int64, f fields) Wait {
	return Wait{
		Offset: offset, Owner: f.int(), Due: f.int(), TopicID: f.int(), Checks: int(f.int()), Dedup: Digest{f.int(), f.int()},
		Size: f.optional(),
	}
}

// WaitAt returns the wait of the record at an offset, if it has one.
func (s *Snapshot) WaitAt(offset int64) (Wait, bool) {
	if stored := s.get(tableState, Waits.key(offset)); stored != nil {
		return parseWait(offset, stored), true
	}
	return Wait{}, false
}

// WaitsFrom yields the waits from an offset on.
func (s *Snapshot) WaitsFrom(offset int64) iter.Seq[Wait] {
	return func(yield func(Wait) bool) {
		for key, payload := range s.scan(tableState, Waits.key(offset), 1) {
			if !yield(parseWait(stateNumber(key, 0), payload)) {
				return
			}
		}
	}
}

// Fired leads from the offset at which a delay waited to its copy in a topic.
type Fired struct{ Offset, Copy, TopicID int64 }

// PutFired stores one.
func (b *Batch) PutFired(f Fired) {
	b.put(tableState, stateKey(kindFired, f.Offset), ints(f.Copy, f.TopicID))
	b.put(tableState, FiredCopies.key(f.Copy), ints(f.Offset))
}

// DeleteFired undoes PutFired, for one of FiredCopies.
func (b *Batch) DeleteFired(copyOffset int64) {
	f := fields(b.get(tableState, FiredCopies.key(copyOffset)))
	b.delete(tableState, stateKey(kindFired, f.int()))
	b.delete(tableState, FiredCopies.key(copyOffset))
}

// FiredAt returns the one for an offset, if there is one.
func (s *Snapshot) FiredAt(offset int64) (Fired, bool) {
	if f := fields(s.get(tableState, stateKey(kindFired, offset))); f != nil {
		return Fired{offset, f.int(), f.int()}, true
	}
	return Fired{}, false
}

// Digest stands for a dedup key. The zero value is no key.
type Digest [2]int64

// LineKey returns what stands for the same key in a group's lines.
func (d Digest) LineKey() uint64 { return uint64(d[1]) }

// FirstSend is what the last send with a dedup key was told.
type FirstSend struct {
	At                     int64 // It is a steady time.
	QueueID                int32
	QueueOffset, LogOffset int64
	ID                     string
}

// FirstSend returns the last send to a topic with a dedup key, however long ago.
func (s *Snapshot) FirstSend(topicID int64, d Digest) (FirstSend, bool) {
	f := fields(s.get(tableState, stateKey(kindDedup, topicID, d[0], d[1])))
	if f == nil {
		return FirstSend{}, false
	}
	return FirstSend{f.int(), int32(f.int()), f.int(), f.int(), f.readText()}, true
}

func (f FirstSend) timer(topicID int64, d Digest) Timer {
	return Timer{Owner: DedupKeys, At: f.At, Offset: f.LogOffset, Data: []int64{topicID, d[0], d[1]}}
}

// PutFirstSend replaces what FirstSend returns, and its timer.
func (b *Batch) PutFirstSend(topicID int64, d Digest, first FirstSend) {
	if old, ok := b.FirstSend(topicID, d); ok {
		b.DeleteTimer(old.timer(topicID, d))
	}
	payload := ints(first.At, int64(first.QueueID), first.QueueOffset, first.LogOffset).text(first.ID)
	b.put(tableState, stateKey(kindDedup, topicID, d[0], d[1]), payload)
	b.PutTimer(first.timer(topicID, d))
}

// DeleteFirstSend deletes the one that a timer of DedupKeys is for.
func (b *Batch) DeleteFirstSend(t Timer) { b.delete(tableState, stateKey(kindDedup, t.Data...)) }

// foldedSizes returns the sizes as of the last fold, or false if the file has none.
func (s *Snapshot) foldedSizes() (rowSizes, bool) {
	sizes, f := rowSizes{}, fields(s.get(tableMeta, []byte(sizesKey)))
	found := f != nil
	for len(f) > 0 {
		kind := byte(f.int())
		sizes[kind] = f.int()
	}
	return sizes, found
}

// measureRows works out what foldedSizes returns, by reading every row.
func (s *Snapshot) measureRows() rowSizes {
	sizes := rowSizes{}
	for c := s.seek(tableState, nil); c.key != nil; c.land(c.Next()) {
		sizes.count(c.key, c.value, +1)
	}
	return sizes
}

// StateSizes looks up only the rows that are in the journal, which are few.
func (s *Snapshot) StateSizes() StateSizes {
	sizes, _ := s.foldedSizes()
	s.overlay.each(func(w *write) {
		if w.table == tableState {
			s.file.stateLeaves.checkBetween(w.key, w.key)
			sizes.count(w.key, s.bucket(tableState).Get(w.key), -1)
			sizes.count(w.key, w.value, +1)
		}
	})
	return sizes.byUse()
}
