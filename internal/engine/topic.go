package engine

import (
	"math"
	"slices"
	"time"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// noOffset is above every log offset.
const noOffset = math.MaxInt64

// topic is one topic in memory. A log offset stands for its first record at or
// after that offset. For every topic,
//
//	swept <= floor <= end
//
// Records from floor on are in the topic. One below floor is held only while a
// group has a row for it. Below swept, the others have been deleted.
type topic struct {
	keepRule       // It is written behind.
	contents       // They are staged.
	head     *head // the catalog's

	// These are written behind.
	maxAge   time.Duration
	finishes []store.Finish // They say when the records from floor on were finished.
	dropped  int64
	deleted  bool

	turn       int   // The writer gives this queue the next message without an order key.
	pulledTo   int64 // Records before this offset may be with a reader whose answers the engine does not see.
	readers    []reader
	broadcasts []*subscription
	arrival    signal
}

// topicSet is a set of topics. The zero value is empty.
type topicSet map[*topic]struct{}

func (s *topicSet) add(tp *topic) {
	if *s == nil {
		*s = topicSet{}
	}
	(*s)[tp] = struct{}{}
}

// reader is a live subscription, and which of its sources a topic is.
type reader struct {
	*subscription
	source int
}

// holder is a subscription, live or retired, whose rows may hold a topic's records.
type holder struct {
	id     int64
	source int
}

// keepRule is all it takes to tell which of a topic's records are kept.
type keepRule struct {
	id         int64
	name       string
	born       int64 // The log ended here when the topic was created.
	floor      int64
	expiring   bool     // It has had a message with an expiry.
	onlyTraces bool     // All its records from floor on are trace records.
	holders    []holder // A copy stays valid, as it is never overwritten.
}

// contents is a topic's index and counts. A copy stays valid, as its slices are
// replaced or appended to but never overwritten.
type contents struct {
	latest store.Block // It has the entries since the last checkpoint.
	next   []int64     // It has each queue's next offset.
	end    int64       // It is just after the last record's log offset.
	bytes  int64       // It is the size of all the records that the index has ever had.
	swept  int64
	counts store.TopicCounts
}

// total returns how many entries the topic has ever had.
func (c *contents) total() int64 { return c.latest.Count + int64(len(c.latest.Entries)) }

func (c *contents) add(e store.Entry) {
	c.latest.Entries = append(c.latest.Entries, e)
	c.next[e.Queue], c.end = e.QueueOffset+1, e.Offset+1
	c.bytes += int64(e.Size)
}

func topicOf(row store.Topic, counts store.TopicCounts, head *head) *topic {
	row.Latest.Bytes = counts.IndexedBytes
	return &topic{
		keepRule: keepRule{id: row.ID, name: row.Name, born: row.Born, floor: row.Floor, expiring: row.Expiring, onlyTraces: row.OnlyTraces},
		contents: contents{
			latest: row.Latest, next: slices.Clone(row.Latest.Before), end: row.Latest.From,
			bytes: counts.IndexedBytes, swept: row.Swept, counts: counts,
		},
		head: head, maxAge: row.MaxAge, finishes: row.Finishes, dropped: row.Dropped, deleted: row.Deleted,
	}
}

// row returns the topic as it is to be stored with some contents.
func (tp *topic) row(c *contents) store.Topic {
	return store.Topic{
		ID: tp.id, Name: tp.name, Deleted: tp.deleted, Expiring: tp.expiring, MaxAge: tp.maxAge, Born: tp.born, Floor: tp.floor, Swept: c.swept,
		OnlyTraces: tp.onlyTraces, Dropped: tp.dropped, Finishes: tp.finishes,
		Latest: store.Block{From: c.latest.From, Count: c.latest.Count, Before: store.Padded(c.latest.Before, len(c.next))},
	}
}

// queueFor returns a draft's queue. It hashes an order key as RocketMQ's Go client does.
func (tp *topic) queueFor(d *Draft) int32 {
	if queue := d.Record.QueueID(); queue >= 0 {
		return queue
	}
	if key := d.Indexed.OrderKey; len(key) > 0 {
		return int32(fnv32(fnv32Start, key) % uint32(len(tp.next)))
	}
	queue := tp.turn % len(tp.next)
	tp.turn = queue + 1
	return int32(queue)
}

func (tp *topic) addReader(s *subscription, source int) {
	s.sources[source] = tp
	tp.holders = append(tp.holders, holder{s.id, source})
	if !s.retired {
		tp.readers = append(tp.readers, reader{s, source})
	}
}

// finished returns the offset that every group has passed, in memory and on disk.
func (tp *topic) finished() int64 {
	if len(tp.readers) == 0 && !tp.isTrace() {
		return tp.floor
	}
	offset := tp.end
	for _, r := range tp.readers {
		offset = min(offset, r.Cursors[r.source], r.savedCursors[r.source])
	}
	return max(offset, tp.floor)
}

// wake tells all who wait for the topic that it has more.
func (tp *topic) wake() {
	tp.arrival.wake()
	for _, r := range tp.readers {
		r.news.wake()
	}
	for _, s := range tp.broadcasts {
		s.news.wake()
	}
}

// isTrace reports whether the topic is one of trace records. Unlike other messages
// they wait for no group to come, so without one they are history from the start.
func (k *keepRule) isTrace() bool { return k.onlyTraces || k.name == record.TraceTopic }

// hasRemovals reports whether messages may have left the topic out of turn.
func (k *keepRule) hasRemovals() bool { return k.expiring || record.IsDeadTopic(k.name) }

// removed reports whether a record has expired, or is a dead letter that has been discarded or redriven.
func (k *keepRule) removed(s *store.Snapshot, offset int64) bool {
	return k.hasRemovals() && s.Has(store.RemovedFrom(k.id), offset)
}

func (k *keepRule) hasRow(s *store.Snapshot, offset int64) bool {
	return slices.ContainsFunc(k.holders, func(h holder) bool { return s.Has(store.RowsOf(h.id), offset) })
}

// keeps reports whether a record of the topic is still wanted.
func (k *keepRule) keeps(s *store.Snapshot, offset int64) bool {
	return offset >= k.floor && !k.removed(s, offset) || k.hasRow(s, offset)
}

// isKept is keeps for a record of any topic. rule is nil if there is no such topic.
func isKept(s *store.Snapshot, topic string, rule *keepRule, offset int64) bool {
	if record.IsWaitingTopic(topic) {
		return s.Has(store.Waits, offset)
	}
	return rule != nil && rule.keeps(s, offset)
}
