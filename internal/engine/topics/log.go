// Package topics owns the log: its head, its topics, their indexes, and the names of messages.
// Of subscriptions it knows only ids.
//
// All of it is staged. The writer changes copies through a [Tx], and those replace the
// originals when their commit has succeeded, so nobody sees a message before it is on disk.
// Readers get a [View] or a [Views], which pairs states that never change with a snapshot.
//
// A snapshot may be one commit newer than its states. So a commit deletes a record or
// an index block only if the states before it already say that it is dead.
package topics

import (
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// head is what a commit leaves of the log as a whole. Its slices are replaced or appended to, but never overwritten.
type head struct {
	store.Head
	runs     []store.KeyRun
	arrivals []store.Arrival
	keys     []store.KeyEntry // those of the log from Indexed on
	records  int64            // how many that part has
}

// unindexedBytes returns the stored size of the index entries that wait in memory.
func (h *head) unindexedBytes() int64 {
	return int64(len(h.keys))*store.KeyEntrySize + h.records*store.IndexEntrySize
}

// Groups is what appending must know of a topic's groups.
type Groups interface {
	// Await reports whether every run of a topic's message is yet to begin, so that it can stand for a repeat.
	Await(b *commit.Batch, t *Topic, m store.Named, inTopic bool) bool
	// Withdraw stages the end of a message for the groups that have not finished it. It has the message's notes
	// spare the others, and reports false if there is nobody to end it for. r is nil if the record cannot be read.
	Withdraw(t *Topic, m store.Withdrawal, r record.Record, notes *store.Notes) bool
}

// Log is the topics of one store.
type Log struct {
	queue         *commit.Queue
	store         *store.Store
	defaultQueues int
	dedupWindow   int64 // in milliseconds
	groups        Groups

	// The writer changes the next five under mu, and reads them without it.
	mu      sync.RWMutex
	head    head
	used    int64 // the store's bytes as of the last commit
	byName  map[string]*Topic
	byID    map[int64]*Topic
	holders map[string][]Holder // by the topic's name, since a retry topic may come later
	closed  bool
	damaged map[int64]bool // an offset is true until it is stored
	// unsavedDamage says that some offset in damaged is true.
	unsavedDamage bool

	// These belong to the writer.
	tx          *Tx
	unindexed   Set // those with index entries in memory
	uncounted   Set // those with CountedTo below Floor
	unswept     Set // those with Swept below Floor, and deleted ones that are still stored
	deletions   int
	delays      int64 // the sum of the topics' own
	keysAdded   int   // the key entries since MergeKeys last ran
	mergeCredit int   // how many entries writes have paid for merging
}

// Restore loads the topics, and rebuilds the index entries since the last checkpoint.
// A topic that is created by first use gets defaultQueues.
func Restore(q *commit.Queue, s *store.Snapshot, defaultQueues int, dedupWindow time.Duration) *Log {
	l := &Log{
		queue: q, store: q.Store(), defaultQueues: defaultQueues, dedupWindow: dedupWindow.Milliseconds(),
		head: head{Head: q.Store().Head(), runs: s.Runs(), arrivals: s.Arrivals()}, used: q.Store().Used(),
		byName: map[string]*Topic{}, byID: map[int64]*Topic{}, holders: map[string][]Holder{}, damaged: map[int64]bool{},
	}
	for row := range s.Topics() {
		t := newTopic(row, s.Counts(row.ID))
		if row.Deleted {
			l.unswept.Add(t)
		} else {
			l.byName[t.name], l.byID[t.id] = t, t
		}
	}
	for offset := range s.Offsets(store.Damaged, 0) {
		l.damaged[offset] = false
	}
	(&replay{log: l}).run(s)
	for _, t := range l.byName {
		l.track(t)
	}
	return l
}

// SetGroups must come before the first append.
func (l *Log) SetGroups(groups Groups) { l.groups = groups }

// track keeps the writer's sets true to a topic's state.
func (l *Log) track(t *Topic) {
	s := t.State()
	l.unindexed.include(t, len(s.latest.Entries) > 0)
	l.uncounted.include(t, !s.Deleted && s.Tally.CountedTo < s.Floor)
	l.unswept.include(t, s.Deleted || s.Swept < s.Floor)
	delays := s.Tally.Delayed
	if s.Deleted {
		delays = 0
	}
	l.delays, t.delays = l.delays+delays-t.delays, delays
}

// Delays returns how many messages wait for their time. It is for the writer.
func (l *Log) Delays() int64 { return l.delays }

// NoTopic returns the error for a topic that does not exist.
func NoTopic(name string) error { return errs.New(errs.NotFound, "there is no topic %q", name) }

// Find returns a topic, if it has a queue.
func (l *Log) Find(name string, queue int32) (*Topic, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.findLocked(name, queue)
}

func (l *Log) findLocked(name string, queue int32) (*Topic, error) {
	switch t := l.byName[name]; {
	case l.closed:
		return nil, errs.Closed
	case t == nil:
		return nil, NoTopic(name)
	case queue < 0 || int(queue) >= len(t.State().QueueEnds):
		return nil, errs.New(errs.NotFound, "topic %q has %d queues, so none is number %d", name, len(t.State().QueueEnds), queue)
	default:
		return t, nil
	}
}

// Used returns the bytes that the store had in use after its last commit.
func (l *Log) Used() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.used
}

// Close makes all later reads fail, and ends those that wait.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, t := range l.byName {
		t.arrival.Wake()
	}
}

// The methods from here to ErrDamagedRecord are for the writer, and go by the last commit.

// Named returns a topic, or nil.
func (l *Log) Named(name string) *Topic { return l.byName[name] }

// ByID returns a topic, or nil if it has been deleted.
func (l *Log) ByID(id int64) *Topic { return l.byID[id] }

// All yields the topics.
func (l *Log) All() iter.Seq[*Topic] { return maps.Values(l.byName) }

// Len returns how many there are.
func (l *Log) Len() int { return len(l.byName) }

// Deletions returns how many have been deleted since Restore.
func (l *Log) Deletions() int { return l.deletions }

// Head returns the head.
func (l *Log) Head() *store.Head { return &l.head.Head }

// UsedNow returns the store's bytes, with the index entries that wait in memory.
func (l *Log) UsedNow() int64 { return l.store.Used() + l.head.unindexedBytes() }

// Remeasure follows a change to the file that was no commit.
func (l *Log) Remeasure() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used = l.store.Used()
}

// RuleFor returns the Rule of a name.
func (l *Log) RuleFor(name string) Rule {
	if t := l.byName[name]; t != nil {
		return l.RuleOf(t)
	}
	return Rule{}
}

// RuleOf returns the Rule of a topic, which may have been deleted.
func (l *Log) RuleOf(t *Topic) Rule { return Rule{t.State(), l.holders[t.name]} }

// ViewOf reads a topic in a snapshot of the writer's.
func (l *Log) ViewOf(t *Topic, s *store.Snapshot) *View {
	return &View{Snapshot: s, Rule: l.RuleOf(t), arrivals: l.head.arrivalTimes()}
}

// Unswept returns the topics that have garbage, deleted ones included.
func (l *Log) Unswept() Set { return l.unswept }

// Uncounted returns the topics for which Tx.CountHeld has work.
func (l *Log) Uncounted() Set { return l.uncounted }

// Hold has a subscription's rows keep the records of the topic with a name, now or later.
func (l *Log) Hold(name string, h Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holders[name] = append(l.holders[name], h)
}

// Unhold undoes Hold for some subscriptions.
func (l *Log) Unhold(name string, gone func(id int64) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holders[name] = slices.DeleteFunc(slices.Clone(l.holders[name]), func(h Holder) bool { return gone(h.ID) })
	if len(l.holders[name]) == 0 {
		delete(l.holders, name)
	}
}

// ErrDamagedRecord is wrapped by the error for one damaged record, after which reading can go on.
var ErrDamagedRecord = errs.New(errs.Corrupt, "damaged record")

// SetAside counts and reports a damaged record, once, and returns the error for it.
func (l *Log) SetAside(offset int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.damaged[offset]; !known {
		l.damaged[offset], l.unsavedDamage = true, true
		l.queue.Log(slog.LevelError, "a damaged record is set aside", slog.String("path", l.store.Path()), slog.Int64("offset", offset))
		l.queue.CommitWithin(commit.SaveDelay)
	}
	return fmt.Errorf("%w at log offset %d", ErrDamagedRecord, offset)
}

func (l *Log) isSetAside(offset int64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, known := l.damaged[offset]
	return known
}

// takeDamage returns the damaged records that have yet to be stored.
func (l *Log) takeDamage() (offsets []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unsavedDamage {
		for offset, unsaved := range l.damaged {
			if unsaved {
				offsets = append(offsets, offset)
			}
		}
	}
	l.unsavedDamage = false
	return offsets
}

// Views is some topics at one moment. Its maker must call Use at once, and take no lock until that returns.
type Views struct {
	*store.Snapshot
	// ByName has the topics that were asked for and exist.
	ByName map[string]*View
	// Used is the store's bytes, and Damaged the number of records that have been set aside.
	Used, Damaged int64

	head head
}

// Head returns the head of that moment.
func (v *Views) Head() *store.Head { return &v.head.Head }

// RuleFor returns the Rule of a name.
func (v *Views) RuleFor(name string) Rule {
	if topic := v.ByName[name]; topic != nil {
		return topic.Rule
	}
	return Rule{}
}

// Keeps reports whether a record of any topic that was asked for is there to be read.
func (v *Views) Keeps(r record.Record) bool {
	topic := string(r.Topic())
	rule := v.RuleFor(topic)
	return IsKept(v.Snapshot, topic, rule, r.LogOffset()) && !rule.IsWithdrawn(v.Snapshot, r.LogOffset())
}

// ViewAll returns all topics.
func (l *Log) ViewAll() (*Views, error) { return l.views(maps.Keys(l.byName)) }

// ViewSome returns those of some topics that exist.
func (l *Log) ViewSome(names ...string) (*Views, error) { return l.views(slices.Values(names)) }

func (l *Log) views(names iter.Seq[string]) (*Views, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	s, err := l.snapshotLocked()
	if err != nil {
		return nil, err
	}
	v := &Views{Snapshot: s, ByName: map[string]*View{}, Used: l.used, Damaged: int64(len(l.damaged)), head: l.head}
	for name := range names {
		if t := l.byName[name]; t != nil {
			v.ByName[name] = l.ViewOf(t, s)
		}
	}
	return v, nil
}

// View returns one topic, on the terms of Views.
func (l *Log) View(t *Topic) (*View, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if t.State().Deleted && !l.closed { // Its index may be gone.
		return nil, NoTopic(t.name)
	}
	s, err := l.snapshotLocked()
	if err != nil {
		return nil, err
	}
	return l.ViewOf(t, s), nil
}

func (l *Log) snapshotLocked() (*store.Snapshot, error) {
	if l.closed {
		return nil, errs.Closed
	}
	return l.store.Snapshot()
}

// Snapshot returns the store alone, on the terms of Views.
func (l *Log) Snapshot() (*store.Snapshot, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.snapshotLocked()
}

// Read runs fn on a Snapshot.
func (l *Log) Read(fn func(*store.Snapshot)) error {
	s, err := l.Snapshot()
	if err != nil {
		return err
	}
	return s.Use(fn)
}

// ReadAll runs fn on ViewAll.
func (l *Log) ReadAll(fn func(*Views)) error {
	all, err := l.ViewAll()
	if err != nil {
		return err
	}
	return all.Use(func(*store.Snapshot) { fn(all) })
}

// ReadTopic runs fn on the View of a topic that has a queue.
func (l *Log) ReadTopic(name string, queue int32, fn func(*Topic, *View)) error {
	t, err := l.Find(name, queue)
	if err != nil {
		return err
	}
	v, err := l.View(t)
	if err != nil {
		return err
	}
	return v.Use(func(*store.Snapshot) { fn(t, v) })
}
