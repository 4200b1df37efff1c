package topics

import (
	"cmp"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// A checkpoint writes the indexes when this much waits in memory. That bounds
// what Open must replay after a crash.
const (
	CheckpointBytes = 16 << 20
	checkpointKeys  = 128 << 10
)

// Tx is what one commit does to the log.
type Tx struct {
	*commit.Batch
	log *Log

	head     head // apart from its store.Head, for which the Batch's stands
	staged   map[*Topic]*staged
	last     *staged // the one asked for last
	created  map[string]*Topic
	damage   []int64
	departed []int64

	mustIndex  bool
	keyEntries int   // how many it has added
	firstAged  int64 // the wall time at which a maximum age first applies to what it adds
	datedAhead int64 // a store time that is still to come lies before this log offset, unless that is 0
}

// staged is a topic as a commit will leave it.
type staged struct {
	State
	topic    *Topic
	rowStale bool // more than its index entries and its Tally has changed
	gone     bool // its row is deleted
	removed  bool // messages have left it out of turn
}

// In returns the Tx of a batch.
func (l *Log) In(b *commit.Batch) *Tx {
	if l.tx == nil || l.tx.Batch != b {
		l.tx = &Tx{Batch: b, log: l, head: l.head, firstAged: clock.Never}
	}
	return l.tx
}

func (tx *Tx) stage(t *Topic) *staged {
	if tx.last != nil && tx.last.topic == t {
		return tx.last
	}
	s := tx.staged[t]
	if s == nil {
		s = &staged{State: *t.State(), topic: t}
		s.QueueEnds = slices.Clone(s.QueueEnds)
		if tx.staged == nil {
			tx.staged = map[*Topic]*staged{}
		}
		tx.staged[t] = s
	}
	tx.last = s
	return s
}

// edit is stage for a change to the topic's own row.
func (tx *Tx) edit(t *Topic) *staged {
	s := tx.stage(t)
	s.rowStale = true
	return s
}

// State returns a topic as the commit has it so far. It must not be changed.
func (tx *Tx) State(t *Topic) *State {
	if s := tx.staged[t]; s != nil {
		return &s.State
	}
	return t.State()
}

func (tx *Tx) rule(t *Topic) Rule { return Rule{tx.State(t), tx.log.holders[t.name]} }

// View reads a topic as the commit has it so far, but without the records that it adds.
func (tx *Tx) View(t *Topic) *View {
	v := tx.log.ViewOf(t, tx.Snapshot)
	if s := tx.staged[t]; s != nil {
		state := s.State
		state.End, state.latest, state.bytes = v.End, v.latest, v.bytes
		state.QueueEnds = store.Padded(v.QueueEnds, len(s.QueueEnds))
		v.State = &state
	}
	v.arrivals = arrivalTimesOf(&tx.Head, tx.head.arrivals)
	return v
}

// Topic returns a topic, which this commit may have created, or nil.
func (tx *Tx) Topic(name string) *Topic {
	if t := tx.log.byName[name]; t != nil {
		return t
	}
	return tx.created[name]
}

// ByID is Topic for an id.
func (tx *Tx) ByID(id int64) *Topic {
	if t := tx.log.byID[id]; t != nil {
		return t
	}
	for _, t := range tx.created {
		if t.id == id {
			return t
		}
	}
	return nil
}

// Queues returns how many queues a topic has, or would have if it were created.
func (tx *Tx) Queues(name string) int {
	if t := tx.Topic(name); t != nil {
		return len(tx.State(t).QueueEnds)
	} else if record.HasOneQueue(name) {
		return 1
	}
	return tx.log.defaultQueues
}

// Ensure returns a topic, which it creates if need be. With 0 queues, that has the default.
func (tx *Tx) Ensure(name string, queues int) *Topic {
	if t := tx.Topic(name); t != nil {
		return t
	}
	start := tx.log.head.End // This disowns the records of a deleted namesake.
	row := store.Topic{
		ID: tx.NewID(), Name: name, Born: start, Floor: start, Swept: start,
		Latest: store.Block{From: start, Before: make([]int64, cmp.Or(queues, tx.Queues(name)))},
	}
	t := newTopic(row, store.TopicCounts{})
	if tx.created == nil {
		tx.created = map[string]*Topic{}
	}
	tx.created[name] = t
	tx.stage(t)
	tx.PutTopic(row)
	return t
}

// Configure creates a topic, or sets the options of one that exists. With 0 for
// either, it has the default or keeps its own. A negative maxAge is none.
func (tx *Tx) Configure(name string, queues int, maxAge time.Duration) error {
	if has := tx.Queues(name); tx.Topic(name) != nil && queues != 0 && queues < has {
		return errs.New(errs.Invalid, "Queues is %d, but topic %q already has %d", queues, name, has)
	}
	s := tx.edit(tx.Ensure(name, queues))
	if queues > len(s.QueueEnds) {
		s.QueueEnds = store.Padded(s.QueueEnds, queues)
		tx.PutTopic(s.row()) // The batch must show what this adds.
	}
	s.MaxAge = max(cmp.Or(maxAge, s.MaxAge), 0)
	if maxAge > 0 {
		tx.firstAged = 0
	}
	return nil
}

// Delete takes a topic away, in a commit that appends nothing. It stays stored until
// the sweeper has found its records by its index.
func (tx *Tx) Delete(t *Topic) {
	tx.RaiseFloor(t, NoOffset)
	tx.edit(t).Deleted = true
	tx.Head.Orphans = tx.Head.Orphans || tx.State(t).Tally.Delayed > 0 || tx.Head.OpenHalves > 0
	tx.MustIndex()
}

// RaiseFloor takes the records before an offset out of a topic. None that this commit adds is among them.
func (tx *Tx) RaiseFloor(t *Topic, offset int64) {
	offset = min(offset, t.State().End)
	if offset <= tx.State(t).Floor {
		return
	}
	s := tx.edit(t)
	tx.noteDeparture(t, s.Floor)
	s.Floor, tx.Progress = offset, true
	for len(s.Finishes) > 0 && s.Finishes[0].Offset <= offset {
		s.Finishes = s.Finishes[1:]
	}
}

// SetFinishes takes over a topic's Finishes.
func (tx *Tx) SetFinishes(t *Topic, finishes []store.Finish) { tx.edit(t).Finishes = finishes }

// NoteLostGroup sets what State.HasLostGroup reports.
func (tx *Tx) NoteLostGroup(t *Topic) { tx.edit(t).lostGroup = true }

// SetDropped sets a topic's count of dropped messages.
func (tx *Tx) SetDropped(t *Topic, dropped int64) { tx.edit(t).Dropped = dropped }

// CountExpired counts a message that has expired unfinished.
func (tx *Tx) CountExpired(t *Topic) { tx.stage(t).Tally.Expired++ }

// SetSwept says how far a topic's garbage has been deleted.
func (tx *Tx) SetSwept(t *Topic, offset int64) { tx.edit(t).Swept = offset }

// SweepLimit returns how far a topic may be swept now.
func (tx *Tx) SweepLimit(t *Topic) int64 {
	s := tx.State(t)
	limit := min(t.State().Floor, s.latest.From)
	if s.HasRemovals() && !s.Deleted { // Its removed messages must be counted before they are forgotten.
		limit = min(limit, s.Tally.CountedTo)
	}
	return limit
}

// Recheck has the sweeper look again at a record that has died after its turn.
func (tx *Tx) Recheck(offset int64) {
	if key, ok := tx.ChunkKeyAt(offset); ok {
		tx.Add(store.ChunksToRecheck, key)
	}
}

// SetAside is Log.SetAside.
func (tx *Tx) SetAside(offset int64) error { return tx.log.SetAside(offset) }

// FirstAged returns the wall time at which a maximum age first applies to what the commit has done.
func (tx *Tx) FirstAged() int64 { return tx.firstAged }

// Change is what a commit does to one topic.
type Change struct {
	*Topic
	Created, Grew, Removed bool
}

// Changes yields the topics that the commit has touched. It must come before Publish.
func (tx *Tx) Changes(yield func(Change) bool) {
	for t, s := range tx.staged {
		if !yield(Change{t, tx.created[t.name] == t, s.End != t.State().End, s.removed}) {
			return
		}
	}
}

// Growth returns the size of the index entries that the commit adds, and the number of
// deliveries that its messages will need.
func (tx *Tx) Growth() (indexBytes, deliveries int64) {
	for t, s := range tx.staged {
		before, groups := t.State(), int64(len(tx.log.holders[t.name]))
		if groups == 0 && s.ExpectsGroup() {
			groups = 1
		}
		deliveries += groups * max(s.entryCount()+s.Tally.Delayed-before.entryCount()-before.Tally.Delayed, 0)
	}
	return max(tx.head.unindexedBytes()-tx.log.head.unindexedBytes(), 0), deliveries
}

// MustIndex has IndexIfDue make a checkpoint, however little waits for one.
func (tx *Tx) MustIndex() { tx.mustIndex = true }

// IndexIfDue makes a checkpoint if enough waits for one. No more than limit bytes of the log may.
func (tx *Tx) IndexIfDue(limit int64) {
	switch waiting := tx.Head.End - tx.Head.Indexed; {
	case tx.Purpose == commit.Opening || waiting == 0:
	case tx.mustIndex, waiting >= min(CheckpointBytes, limit), len(tx.head.keys) >= checkpointKeys,
		tx.Purpose == commit.Reclaiming && tx.hasUnindexedGarbage(): // Only what is indexed can be swept.
		tx.Checkpoint()
	}
}

func (tx *Tx) hasUnindexedGarbage() bool {
	for t := range tx.log.unswept {
		if s := t.State(); s.Floor > s.latest.From {
			return true
		}
	}
	return tx.Next(store.ChunksToRecheck, tx.Head.Indexed) != NoOffset
}

// Checkpoint writes the index entries that wait in memory.
func (tx *Tx) Checkpoint() {
	for t := range tx.log.unindexed {
		tx.stage(t)
	}
	for _, s := range tx.staged {
		if len(s.latest.Entries) > 0 {
			tx.PutBlocks(s.ID, s.latest, len(s.QueueEnds))
			s.latest = store.Block{From: s.End, Count: s.entryCount(), Bytes: s.bytes, Before: slices.Clone(s.QueueEnds)}
			s.Tally.IndexedBytes, s.rowStale = s.bytes, true
		}
	}
	tx.writeKeyRun()
	tx.Head.Indexed, tx.head.keys, tx.head.records = tx.Head.End, nil, 0
	tx.Fold()
	tx.ForceCommit()
}

// Save adds to the batch the topics that have changed. Nothing may change one after it.
func (tx *Tx) Save() {
	tx.saveArrival()
	tx.damage = tx.log.takeDamage()
	for _, offset := range tx.damage {
		tx.Add(store.Damaged, offset)
	}
	for t, s := range tx.staged {
		if s.Tally != t.State().Tally && !s.Deleted {
			tx.PutCounts(s.ID, s.Tally)
		}
		s.gone = s.Deleted && s.Swept >= s.Floor && tx.DeleteNames(s.ID)
		if s.gone {
			tx.DeleteTopic(s.ID)
		} else if s.rowStale {
			tx.PutTopic(s.row())
		}
	}
}

// Publish shows what a batch has staged if it was stored, and drops it otherwise.
func (l *Log) Publish(b *commit.Batch, stored bool) {
	tx := l.In(b)
	l.tx = nil
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, offset := range tx.damage {
		l.damaged[offset], l.unsavedDamage = !stored, l.unsavedDamage || !stored
	}
	if !stored {
		return
	}
	tx.head.Head = tx.Head
	l.keysAdded += tx.keyEntries
	l.head, l.used = tx.head, l.store.Used()
	for name, t := range tx.created {
		l.byName[name], l.byID[t.id] = t, t
	}
	for t, s := range tx.staged {
		t.state.Store(&s.State)
		t.arrival.Wake()
		l.track(t)
		if s.gone {
			delete(l.unswept, t)
		}
		if s.Deleted && l.byID[t.id] != nil {
			delete(l.byName, t.name)
			delete(l.byID, t.id)
			l.deletions++
		}
	}
}
