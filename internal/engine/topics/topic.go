package topics

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// NoOffset is above every log offset.
const NoOffset = math.MaxInt64

// Topic is one topic for as long as it exists. A namesake of a deleted one is another Topic.
type Topic struct {
	id    int64
	name  string
	state atomic.Pointer[State]

	pulledTo  atomic.Int64
	nextQueue int          // for the next message without an order key; the writer's
	arrival   clock.Signal // guarded by Log.mu
	delays    int64        // its part of Log.delays
}

// ID is never given to another topic.
func (t *Topic) ID() int64 { return t.id }

// Name returns the topic's full name.
func (t *Topic) Name() string { return t.name }

// State returns the topic as of the last commit. It must not be changed.
func (t *Topic) State() *State { return t.state.Load() }

// NotePulled says that the records before an offset may be with a reader whose answers the store does not see.
func (t *Topic) NotePulled(to int64) {
	for old := t.pulledTo.Load(); old < to && !t.pulledTo.CompareAndSwap(old, to); {
		old = t.pulledTo.Load()
	}
}

// IsPulled reports whether NotePulled has covered an offset.
func (t *Topic) IsPulled(offset int64) bool { return offset < t.pulledTo.Load() }

// Set is a set of topics. The zero value is empty.
type Set map[*Topic]struct{}

// Add adds a topic, unless it is nil.
func (s *Set) Add(t *Topic) {
	if t == nil {
		return
	} else if *s == nil {
		*s = Set{}
	}
	(*s)[t] = struct{}{}
}

func (s *Set) include(t *Topic, wanted bool) {
	if wanted {
		s.Add(t)
	} else {
		delete(*s, t)
	}
}

// State is a topic as one commit has left it. A log offset stands for the topic's first
// record at or after it, and always
//
//	Born <= Swept <= Floor <= End
//
// Records from Floor on are in the topic. One below Floor is held only while a
// group has a row for it. Below Swept, the others have been deleted.
type State struct {
	ID                      int64
	Name                    string
	Born, Swept, Floor, End int64
	// QueueEnds has each queue's next offset.
	QueueEnds []int64
	MaxAge    time.Duration
	// Finishes say when the records from Floor on were finished.
	Finishes []store.Finish
	Dropped  int64
	Tally    store.TopicCounts
	Deleted  bool

	departures  []store.Departure // see remember.go
	lostGroup   bool              // one of its groups has been deleted
	expiring    bool              // it has had a message with an expiry
	withdrawing bool              // it has had one aborted or replaced
	onlyTraces  bool              // all its records from Floor on are trace records
	latest      store.Block       // the index entries since the last checkpoint, which are appended to but never overwritten
	bytes       int64             // the size of all the records that the index has ever had
}

func newTopic(row store.Topic, counts store.TopicCounts) *Topic {
	row.Latest.Bytes = counts.IndexedBytes
	t := &Topic{id: row.ID, name: row.Name}
	t.state.Store(&State{
		ID: row.ID, Name: row.Name, Born: row.Born, Swept: row.Swept, Floor: row.Floor, End: row.Latest.From,
		QueueEnds: slices.Clone(row.Latest.Before), MaxAge: row.MaxAge, Finishes: row.Finishes, Dropped: row.Dropped, Tally: counts,
		departures: row.Departures, lostGroup: row.LostGroup,
		Deleted: row.Deleted, expiring: row.Expiring, withdrawing: row.Withdrawing, onlyTraces: row.OnlyTraces, latest: row.Latest, bytes: counts.IndexedBytes,
	})
	return t
}

func (s *State) row() store.Topic {
	return store.Topic{
		ID: s.ID, Name: s.Name, Deleted: s.Deleted, Expiring: s.expiring, Withdrawing: s.withdrawing, OnlyTraces: s.onlyTraces, MaxAge: s.MaxAge,
		Born: s.Born, Floor: s.Floor, Swept: s.Swept, Dropped: s.Dropped, Finishes: s.Finishes, Departures: s.departures, LostGroup: s.lostGroup,
		Latest: store.Block{From: s.latest.From, Count: s.latest.Count, Before: store.Padded(s.latest.Before, len(s.QueueEnds))},
	}
}

// entryCount returns how many entries the index has ever had.
func (s *State) entryCount() int64 { return s.latest.Count + int64(len(s.latest.Entries)) }

func (s *State) add(e store.Entry) {
	s.latest.Entries = append(s.latest.Entries, e)
	s.QueueEnds[e.Queue], s.End = e.QueueOffset+1, e.Offset+1
	s.bytes += int64(e.Size)
}

// Total returns how many messages have ever entered the topic.
func (s *State) Total() int64 { return Sum(s.QueueEnds) }

// Sum adds up queue offsets.
func Sum(offsets []int64) (total int64) {
	for _, n := range offsets {
		total += n
	}
	return total
}

// IsTrace reports whether the topic is one of trace records. Unlike other messages
// they wait for no group to come, so without one they are history from the start.
func (s *State) IsTrace() bool { return s.onlyTraces || s.Name == record.TraceTopic }

// ExpectsGroup reports whether the topic, while it has no group, keeps room for one.
func (s *State) ExpectsGroup() bool { return !record.IsDeadTopic(s.Name) && !s.IsTrace() }

// HasLostGroup reports whether a group that read the topic has been deleted.
func (s *State) HasLostGroup() bool { return s.lostGroup }

// HasRemovals reports whether messages may have left the topic out of turn.
func (s *State) HasRemovals() bool { return s.expiring || s.withdrawing || record.IsDeadTopic(s.Name) }

// HasExpiries reports whether the topic has ever had a message with an expiry.
func (s *State) HasExpiries() bool { return s.expiring }

// ExpiryOf returns the wall time from which a record of the topic is not delivered, or clock.Never.
func (s *State) ExpiryOf(r record.Record) int64 {
	if !s.expiring {
		return clock.Never
	}
	return r.Expiry()
}

// IsRemoved reports whether a record has expired or been withdrawn, or is a dead letter that has been discarded or redriven.
func (s *State) IsRemoved(snapshot *store.Snapshot, offset int64) bool {
	return s.HasRemovals() && snapshot.WasRemoved(s.ID, offset)
}

// Holder is a subscription whose rows may keep a topic's records, and which of its sources the topic is.
type Holder struct {
	ID     int64
	Source int
}

// Rule is all it takes to tell which of a topic's records are kept. The zero value is that of no topic.
type Rule struct {
	*State
	holders []Holder
}

// Holders returns the subscriptions that read the topic, or have rows left of it. The caller must not change them.
func (r Rule) Holders() []Holder { return r.holders }

// HasRow reports whether some group has a stored row for a record.
func (r Rule) HasRow(s *store.Snapshot, offset int64) bool {
	return slices.ContainsFunc(r.holders, func(h Holder) bool { return s.Has(store.RowsOf(h.ID), offset) })
}

// Keeps reports whether a record of the topic is still wanted.
func (r Rule) Keeps(s *store.Snapshot, offset int64) bool {
	return r.State != nil && (offset >= r.Floor && !r.IsRemoved(s, offset) || r.HasRow(s, offset))
}

// IsKept is Rule.Keeps for a record of any topic, with the rule of that name.
func IsKept(s *store.Snapshot, topic string, rule Rule, offset int64) bool {
	if record.IsWaitingTopic(topic) {
		return s.Has(store.Waits, offset)
	}
	return rule.Keeps(s, offset)
}
