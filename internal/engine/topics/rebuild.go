package topics

import (
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// These methods let a salvage fill an empty log with records that have their offsets already.

// EmptyQueues has a topic's queues start at their first adopted records.
func (tx *Tx) EmptyQueues(t *Topic) {
	s := tx.edit(t)
	s.QueueEnds, s.latest.Before = make([]int64, len(s.QueueEnds)), nil
}

// EnsureQueue returns the topic that a record names, with at least its queue.
func (tx *Tx) EnsureQueue(r record.Record) *Topic {
	t := tx.Ensure(string(r.Topic()), 0)
	if int(r.QueueID()) >= len(tx.State(t).QueueEnds) {
		s := tx.edit(t)
		s.QueueEnds = store.Padded(s.QueueEnds, int(r.QueueID())+1)
	}
	return t
}

// Adopt appends a record as it is, and indexes it. With plan, it also plans its expiry.
func (tx *Tx) Adopt(r record.Record, plan bool) {
	if record.IsWaitingTopic(string(r.Topic())) {
		tx.extend(r)
		tx.head.keys = tx.log.appendDelayKeys(tx.head.keys, r)
		return
	}
	s, offset, queue := tx.stage(tx.EnsureQueue(r)), r.LogOffset(), r.QueueID()
	tx.extend(r)
	if offset >= s.Floor {
		if s.QueueEnds[queue] == 0 { // The queue starts here.
			s.latest.Before = store.Padded(s.latest.Before, len(s.QueueEnds))
			s.latest.Before[queue] = r.QueueOffset()
		}
		s.add(store.Entry{Offset: offset, QueueOffset: r.QueueOffset(), Queue: queue, Size: int32(len(r))})
	}
	indexed := record.IndexedIn(r.Properties())
	tx.head.keys = AppendKeyEntries(tx.head.keys, s.ID, offset, indexed)
	if plan {
		tx.planExpiry(s, offset, indexed.ExpireAt)
	}
}

// Settle follows the last checkpoint. It sees to it that no queue offset below those
// given is used again, and restores the topic's count of expired messages.
func (tx *Tx) Settle(t *Topic, queueEnds []int64, expired int64) {
	s := tx.edit(t)
	for queue, end := range queueEnds {
		s.QueueEnds[queue] = max(s.QueueEnds[queue], end)
	}
	s.latest.Before, s.Tally.Expired = store.Padded(s.QueueEnds, 0), expired
	tx.Head.End = max(tx.Head.End, s.Floor)
	tx.Head.Indexed = tx.Head.End
}
