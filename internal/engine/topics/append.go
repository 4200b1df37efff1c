package topics

import (
	"hash/fnv"
	"strconv"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Check returns why some drafts cannot be appended.
func (tx *Tx) Check(drafts []Draft) error {
	for i := range drafts {
		d := &drafts[i]
		if queue := d.Record.QueueID(); queue > 0 && int(queue) >= tx.Queues(d.Topic) {
			return errs.New(errs.Invalid, "queue is %d, but topic %q has %d queues", queue, d.Topic, tx.Queues(d.Topic))
		}
	}
	return nil
}

// AppendAll appends drafts that have come from outside and have passed Check, in order.
// With oneQueue, all follow the first to its queue.
func (tx *Tx) AppendAll(drafts []Draft, oneQueue bool) {
	var t *Topic
	var queue int32
	for i := range drafts {
		d := &drafts[i]
		if t == nil || t.name != d.Topic {
			t = tx.Ensure(d.Topic, 0)
		}
		if i == 0 || !oneQueue {
			queue = tx.queueFor(t, d)
		}
		d.Record.SetQueueID(queue)
		tx.appendDraft(t, d)
		if len(d.Indexed.UniqueKey) > 0 {
			tx.takeUniqueKey(t, d)
		}
	}
}

// queueFor hashes an order key as RocketMQ's Go client does.
func (tx *Tx) queueFor(t *Topic, d *Draft) int32 {
	if queue := d.Record.QueueID(); queue >= 0 {
		return queue
	}
	queues := len(tx.stage(t).QueueEnds)
	if key := d.Indexed.OrderKey; len(key) > 0 {
		return int32(fnv32(fnv32Start, key) % uint32(queues))
	}
	queue := t.nextQueue % queues
	t.nextQueue = queue + 1
	return int32(queue)
}

// AppendCopy appends a copy of a stored message, to the topic that it names.
func (tx *Tx) AppendCopy(d *Draft) { tx.appendDraft(tx.Ensure(d.Topic, 0), d) }

// appendDraft is the one way into the log.
func (tx *Tx) appendDraft(t *Topic, d *Draft) {
	if first, ok := tx.repeated(t, d); ok {
		d.Result = first
		return
	}
	var replaced string
	if d.Replace {
		replaced = tx.replaceHolder(t, d)
	}
	if d.NewID {
		record.PutOffset(d.Indexed.ID, tx.Head.End)
	}
	switch {
	case d.Half:
		tx.appendHalf(t, d)
	case !d.Due.IsZero() && tx.mustWait(d.Due):
		tx.appendDelayed(t, d)
	default:
		tx.appendReady(t, d)
	}
	d.Result.Replaced = replaced
	if d.hasDedup() && !d.Half { // A half may yet be rolled back.
		r := d.Result
		tx.PutFirstSend(t.id, d.Dedup, store.FirstSend{At: tx.Head.Time, QueueID: r.QueueID, QueueOffset: r.QueueOffset, LogOffset: r.LogOffset, ID: d.ID()})
	}
}

// mustWait also holds back a message whose time has come, behind those that are due no later.
func (tx *Tx) mustWait(due Due) bool {
	at := due.Steady(tx.Now)
	return at > tx.Head.Time || at >= tx.FirstDue(store.SteadyDelays, 0) || at >= tx.Now.SteadyOf(tx.FirstDue(store.WallDelays, 0))
}

func (tx *Tx) appendReady(t *Topic, d *Draft) {
	s, queue, now := tx.stage(t), d.Record.QueueID(), tx.Head.Time-tx.Head.Skew
	if isTrace := d.IsTrace(); isTrace != s.onlyTraces && (!isTrace || s.End <= s.Floor) {
		s.onlyTraces, s.rowStale = isTrace, true
	}
	tx.write(d, d.Record, s.QueueEnds[queue])
	offset, indexed := d.Result.LogOffset, d.Indexed
	s.add(store.Entry{Offset: offset, QueueOffset: d.Result.QueueOffset, Queue: queue, Size: int32(len(d.Record))})
	if d.NewID {
		indexed.ID = nil
	}
	tx.growKeys(AppendKeyEntries(tx.head.keys, t.id, offset, indexed))
	tx.planExpiry(s, offset, indexed.ExpireAt)
	if d.Record.StoreTime() > now {
		tx.datedAhead = tx.Head.End
	}
	if s.MaxAge > 0 {
		tx.firstAged = min(tx.firstAged, min(d.Record.StoreTime(), now)+s.MaxAge.Milliseconds()+1)
	}
}

// growKeys takes the entries that wait in memory, with some appended.
func (tx *Tx) growKeys(keys []store.KeyEntry) {
	tx.keyEntries += len(keys) - len(tx.head.keys)
	tx.head.keys = keys
}

// planExpiry has a message that enters its topic expire, if its property names a time.
// Dead letters stay until they are dealt with.
func (tx *Tx) planExpiry(s *staged, offset int64, property []byte) {
	at := record.Expiry(property)
	if at == clock.Never || record.IsDeadTopic(s.Name) {
		return
	}
	s.expiring, s.rowStale = true, s.rowStale || !s.expiring
	tx.PutTimer(store.ExpiryTimer(at, s.ID, offset, false))
}

func (tx *Tx) appendDelayed(t *Topic, d *Draft) {
	w, wall := store.Wait{Owner: store.WallDelays, Due: d.Due.at, TopicID: t.id}, d.Due.at
	if d.Due.steady {
		w.Owner, wall = store.SteadyDelays, d.Due.at-tx.Head.Skew
	}
	properties := record.WithProperty(d.WithDestination(), record.PropDeliverAt, strconv.FormatInt(wall, 10))
	tx.writeWaiting(d, d.Record.CopyTo(record.ScheduleTopic, properties), tx.Head.DelaysSent, w)
	tx.Head.DelaysSent++
	tx.stage(t).Tally.Delayed++
	tx.nameByID(t, d)
	tx.growKeys(appendDelayEntries(tx.head.keys, t.id, d.Result.LogOffset, d.Indexed))
}

// HalfOwner is a producer group's part of the due index, above all ids.
func HalfOwner(producerGroup string) int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(producerGroup))
	return int64(h.Sum64()>>2 | 1<<62)
}

func (tx *Tx) appendHalf(t *Topic, d *Draft) {
	immunity, _ := strconv.ParseUint(d.Record.Property(record.PropImmunity), 10, 31)
	w := store.Wait{Owner: HalfOwner(d.Record.Property(record.PropProducer)), Due: tx.Head.Time + 1000*int64(immunity), TopicID: t.id, Dedup: d.Dedup}
	half := d.Record.CopyTo(record.HalfTopic, d.WithDestination())
	half.SetSysFlag(half.SysFlag() &^ record.MaskTransaction)
	tx.writeWaiting(d, half, tx.Head.HalvesSent, w)
	tx.Head.HalvesSent++
	tx.Head.OpenHalves++
}

// writeWaiting stores the copy that waits in a draft's place.
func (tx *Tx) writeWaiting(d *Draft, waiting record.Record, queueOffset int64, w store.Wait) {
	waiting.SetQueueID(0)
	w.Offset, w.Size = tx.Head.End, int64(len(waiting))
	tx.write(d, waiting, queueOffset)
	tx.PutWait(w)
}

// write stamps a draft's record, or its copy, and puts it at the end of the log.
func (tx *Tx) write(d *Draft, r record.Record, queueOffset int64) {
	r.SetOffsets(queueOffset, tx.Head.End)
	d.timed = d.timed || r.StoreTime() == 0
	if d.timed {
		r.SetStoreTime(tx.Head.Time - tx.Head.Skew)
	}
	d.Stored, d.Result = r, Result{QueueID: d.Record.QueueID(), QueueOffset: queueOffset, LogOffset: tx.Head.End}
	tx.extend(r)
}

func (tx *Tx) extend(r record.Record) {
	tx.Append(r)
	tx.Head.End, tx.Head.Largest = r.LogOffset()+int64(len(r)), max(tx.Head.Largest, int64(len(r)))
	tx.head.records++
}

// DeleteWait ends a delay or a half, and returns its topic, or nil if that has been deleted.
// A unique key stays with it, for PassUniqueKey or NoteEnded.
func (tx *Tx) DeleteWait(w store.Wait) *Topic {
	tx.Batch.DeleteWait(w)
	tx.Recheck(w.Offset)
	tx.departed = append(tx.departed, w.Offset)
	t := tx.ByID(w.TopicID)
	if w.IsHalf() {
		tx.Head.OpenHalves--
	} else if t != nil {
		tx.stage(t).Tally.Delayed--
	}
	return t
}

// EndWait ends a wait, and drafts the message for its topic. It reports false if
// the topic has been deleted or the record is damaged.
func (tx *Tx) EndWait(w store.Wait) (Draft, bool) {
	r := tx.Record(w.Offset)
	var d Draft
	if r != nil {
		d = CopyOf(r.Released())
	}
	if tx.DeleteWait(w) == nil {
		return Draft{}, false
	} else if r == nil {
		_ = tx.log.SetAside(w.Offset) // Nobody is waiting for the error.
		return Draft{}, false
	}
	if id := d.Indexed.ID; len(id) > 0 && !record.EndsIn(id, w.Offset) {
		tx.freeName(w.TopicID, store.IDName(string(id)), w.Offset)
	}
	return d, true
}
