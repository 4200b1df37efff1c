package reclaim

import (
	"container/heap"
	"math"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

const (
	minSweep = 256 << 10 // Less is not worth rewriting pages for.
	// Finding the row that holds a record takes as long as reading so many bytes.
	lookupEffort = 1024
	// Step is how much a commit frees when room is wanted now.
	Step = 2 << 20
)

// Sweeper deletes dead records, with their rows and index entries. It frees just ahead of need,
// because bbolt rewrites its list of free pages with every commit, and a long list makes each one slow.
//
// It goes over the log in rounds, for all topics at once, so that a round judges a
// chunk once however many topics share it.
type Sweeper struct {
	log   *topics.Log
	store *store.Store
	round round
	// hurried lifts the limit on what a fold may read, until no garbage is left.
	hurried bool
	// missed is the size of the folds in line that could not sweep, because they came during another.
	missed int64
}

// NewSweeper returns one.
func NewSweeper(log *topics.Log, s *store.Store) *Sweeper { return &Sweeper{log: log, store: s} }

// Hurry says that the sweeper has fallen behind. Each fold then frees what the next ones need, whatever that takes.
func (s *Sweeper) Hurry() { s.hurried = true }

// IsHurried reports whether it has yet to come to the end of the garbage since Hurry.
func (s *Sweeper) IsHurried() bool { return s.hurried }

// round is what is left of the garbage that the log had at one moment.
type round struct {
	recheckFrom, recheckTo int64
	limits                 map[*topics.Topic]int64 // Each is to be swept up to this offset.
}

// Sweep spends a part of a commit on freeing room, if the commit is folded anyway.
// It picks what goes, and the fold, which is mostly in the background, rewrites the pages.
// It must come after the groups' rows have been saved.
func (s *Sweeper) Sweep(b *commit.Batch) {
	wanted := int64(Step)
	if b.Purpose == commit.Routine && b.Folds() {
		b.Head.LargestFold = max(b.Head.LargestFold, b.Unfolded())
		if b.IsBesideFold() {
			s.missed += b.Unfolded()
			return
		}
		wanted = s.toFree(b)
	} else if b.Purpose != commit.Reclaiming {
		return
	}
	tx := s.log.In(b)
	if wanted >= minSweep {
		step := &sweep{Batch: b, tx: tx, log: s.log, round: &s.round, wanted: wanted, effort: 2 * wanted, removed: map[*topics.Topic][]int64{}}
		step.filters = delivery.NewPastFilters(b.Snapshot)
		if s.hurried && b.Purpose == commit.Routine { // Whoever asks for a Reclaiming commit can ask for another.
			step.effort = math.MaxInt64
		}
		b.OnPublish(func(stored bool) {
			if !stored { // The round may have gone by this batch's checkpoint.
				s.round = round{}
			}
		})
		finished := step.run()
		s.hurried = s.hurried && !finished
	}
	tx.MergeKeys()
}

// toFree returns how much a fold should free. The next few of its size should find their
// pages free, and so should the largest. If that grew the file instead, the small
// ones would fill the new room with garbage, and it would grow the file again.
func (s *Sweeper) toFree(b *commit.Batch) int64 {
	forNextFew := store.MinFree + 4*(b.Unfolded()+s.missed)
	s.missed = 0
	largest := min(s.store.MostWritten(), b.Head.LargestFold+s.store.RowPages()) // Rows that have gone need no pages.
	target := max(forNextFew, store.MinFree+3*largest)
	return min(target-s.store.Free(), forNextFew)
}

// sweep is one commit's part of a round.
type sweep struct {
	*commit.Batch
	tx      *topics.Tx
	log     *topics.Log
	round   *round
	filters *delivery.PastFilters
	wanted  int64 // It ends when it has freed so many more bytes,
	effort  int64 // or has read so many.
	worked  bool
	rewrote bool // Only that takes room, since deleting a chunk writes next to nothing.
	dead    []topics.DeadKeys
	removed map[*topics.Topic][]int64 // the offsets of the records that it has deleted from above their topics' floors
}

// goesOn reports whether the sweep may take another step. It may always take one.
func (s *sweep) goesOn() bool {
	return !s.worked || s.wanted > 0 && s.effort > 0 && (!s.rewrote || s.HasRoom())
}

func (s *sweep) spend(effort int) { s.effort, s.worked = s.effort-int64(effort), true }

// run reports whether it has left no garbage that is worth freeing.
func (s *sweep) run() (finished bool) {
	if s.finishRound() {
		s.beginRound()
		finished = s.finishRound()
	}
	if !s.worked && s.Purpose == commit.Reclaiming {
		s.squeeze()
	}
	s.Progress = s.Progress || s.worked
	s.tx.NoteDeadKeys(s.dead)
	for t, offsets := range s.removed {
		topics.CloseUp(s.tx, t, offsets)
	}
	return finished
}

func (s *sweep) beginRound() {
	*s.round = round{recheckTo: s.Head.Indexed, limits: map[*topics.Topic]int64{}}
	for t := range s.log.Unswept() {
		s.round.limits[t] = s.tx.SweepLimit(t)
		if state := t.State(); state.Deleted && state.Swept >= state.Floor { // Only its names are left, which saving it deletes.
			s.tx.SetSwept(t, state.Swept)
			s.Progress = true
		}
	}
}

// finishRound reports whether it has come to the end.
func (s *sweep) finishRound() bool { return s.recheckChunks() && s.sweepTopics() }

func (s *sweep) recheckChunks() (finished bool) {
	for key := range s.Offsets(store.ChunksToRecheck, s.round.recheckFrom) {
		if key >= s.round.recheckTo {
			break
		} else if !s.goesOn() {
			return false
		}
		if _, done := s.visit(key, deadShare); !done {
			return false
		}
		s.Remove(store.ChunksToRecheck, key)
		s.round.recheckFrom = key + 1
	}
	s.round.recheckTo = 0
	return true
}

// squeeze rewrites the chunks that rounds have found too little garbage in.
func (s *sweep) squeeze() {
	for key := range s.Offsets(store.ChunksWithGarbage, 0) {
		if !s.goesOn() {
			return
		}
		if _, done := s.visit(key, leastDeadShare); !done {
			return
		}
		s.Remove(store.ChunksWithGarbage, key)
	}
}

// topicSweep is a topic's way through the stored part of its index.
type topicSweep struct {
	*topics.Topic
	at, limit int64
	block     store.Block
	entries   []store.Entry // They are those of block from at on.
}

// topicSweeps is a heap, with the topic that is furthest back on top.
type topicSweeps []*topicSweep

func (h topicSweeps) Len() int           { return len(h) }
func (h topicSweeps) Less(i, j int) bool { return h[i].at < h[j].at }
func (h topicSweeps) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *topicSweeps) Push(t any)        { *h = append(*h, t.(*topicSweep)) }

func (h *topicSweeps) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// sweepTopics moves each topic's swept towards its limit, in log order.
func (s *sweep) sweepTopics() (finished bool) {
	var sweeps topicSweeps
	for tp, limit := range s.round.limits {
		if swept := s.tx.State(tp).Swept; swept < limit {
			sweeps = append(sweeps, &topicSweep{Topic: tp, at: swept, limit: limit})
		} else {
			delete(s.round.limits, tp)
		}
	}
	heap.Init(&sweeps)
	for visited := int64(-1); len(sweeps) > 0; {
		t := sweeps[0]
		switch {
		case len(t.entries) > 0 && t.at <= visited:
			s.passEntries(t, visited)
		case !s.goesOn():
			return false
		case len(t.entries) > 0:
			var done bool
			visited, done = s.visit(t.at, deadShare)
			if !done {
				return false
			}
		default:
			s.spend(1024)
			t.block = s.BlockAt(t.ID(), t.at)
			_, t.entries = t.block.Split(t.at)
			s.passEntries(t, visited)
		}
		if t.at < t.limit {
			heap.Fix(&sweeps, 0)
		} else {
			heap.Pop(&sweeps)
		}
	}
	return true
}

// passEntries moves a topic past its entries up to an offset, whose chunks have been judged.
func (s *sweep) passEntries(t *topicSweep, visited int64) {
	rule := s.log.RuleOf(t.Topic)
	for ; len(t.entries) > 0 && t.entries[0].Offset <= min(visited, t.limit-1); t.entries = t.entries[1:] {
		if offset := t.entries[0].Offset; rule.HasRemovals() && !rule.HasRow(s.Snapshot, offset) {
			s.Remove(store.RemovedFrom(t.ID()), offset)
		}
	}
	if len(t.entries) > 0 {
		t.at = min(t.entries[0].Offset, t.limit)
	} else {
		t.at = t.block.End()
		s.DeleteBlock(t.ID(), t.block)
	}
	s.tx.SetSwept(t.Topic, t.at)
}

// visit deletes or rewrites the chunk of an offset if one part in share of it is dead, and returns the
// last offset that it has thereby dealt with. done is false if the commit has had no room to finish.
func (s *sweep) visit(offset int64, share int) (upTo int64, done bool) {
	s.spend(256)
	chunk := s.ChunkAt(offset)
	if chunk == nil {
		return max(offset, s.Head.Indexed-1), true
	} else if chunk.Count() == 0 {
		return offset, true
	}
	if first := chunk.First(); first > offset || chunk.Key >= s.Head.Indexed {
		return max(offset, min(first, s.Head.Indexed)-1), true // The offset's own chunk is gone.
	}
	key := chunk.Key
	v := judge(s.Snapshot, chunk, s.log.RuleFor)
	s.spend(v.size + v.held*lookupEffort)
	s.forgetRemoved(v.dead)
	switch {
	case v.isWorthRewriting(share):
		if !s.bury(v.dead) {
			return 0, false
		}
		s.dead = s.tx.AppendDeadKeys(s.dead, v.dead)
		s.ReplaceChunk(key, v.survivors)
		s.Remove(store.ChunksWithGarbage, key)
		s.wanted, s.rewrote = s.wanted-int64(v.deadBytes), s.rewrote || len(v.survivors) > 0
	case v.isWorthRewriting(leastDeadShare):
		s.Add(store.ChunksWithGarbage, key)
	}
	return key, true
}

// bury deals with the rows that go with some dead records, and reports whether it had room for all.
// They lie anywhere among the others, so each may have a page rewritten.
func (s *sweep) bury(dead []record.Record) bool {
	var remains store.RemainsList
	for _, r := range dead {
		before := s.Mark()
		s.tx.Bury(r, &remains, s.filters)
		if s.Mark() != before {
			s.rewrote = true
			if !s.HasRoom() {
				return false
			}
		}
	}
	remains.Put(s.Batch.Batch, s.Head.Time)
	return true
}

// forgetRemoved is for the removed messages that a row held while their topics were swept, and for those above their floors.
func (s *sweep) forgetRemoved(dead []record.Record) {
	var t *topics.Topic
	for _, r := range dead {
		if t == nil || t.Name() != string(r.Topic()) {
			t = s.log.Named(string(r.Topic()))
		}
		switch offset := r.LogOffset(); {
		case t == nil || !t.State().HasRemovals():
		case offset < t.State().Swept:
			s.Remove(store.RemovedFrom(t.ID()), offset)
		case offset >= t.State().Floor:
			s.removed[t] = append(s.removed[t], offset)
		}
	}
}
