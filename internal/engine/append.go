package engine

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// AnyQueue, as a record's queue, lets the engine choose.
const AnyQueue = -1

// Draft is a valid record on its way to the log. Its topic and queue say where it
// ends up, even if it must wait first. The writer fills in its offsets, and its
// store time if that is 0.
type Draft struct {
	Record record.Record
	Topic  string
	// Indexed has those properties of Record. With NewID, its ID must point into Record.
	Indexed record.Indexed[[]byte]
	// NewID says that the id is to end in the record's log offset.
	NewID bool
	// Due, unless it is zero, holds the message back until then.
	Due Due
	// Half holds it back until it is resolved. With Held, no check takes it before Halves.Release.
	Half, Held bool
	Dedup      store.Digest
	// Unique makes it a duplicate while another message holds Indexed.UniqueKey.
	Unique bool
	// Trace marks one of the broker's own trace records.
	Trace bool

	// Result is set once the draft has been appended.
	Result Result
}

// Result says where a draft was stored.
type Result struct {
	QueueID                int32
	QueueOffset, LogOffset int64
	// Duplicate says that nothing was stored. The other fields are then the first send's.
	Duplicate bool
	FirstID   string
}

// NewDraft returns a draft that takes over a record.
func NewDraft(r record.Record, topic string) Draft {
	return Draft{Record: r, Topic: topic, Indexed: record.IndexedIn(r.Properties())}
}

// copyOf drafts a record that the engine has copied.
func copyOf(r record.Record) Draft {
	r.SetStoreTime(0)
	return NewDraft(r, string(r.Topic()))
}

// ID returns the id of a draft that has been appended.
func (d *Draft) ID() string {
	switch {
	case d.Result.Duplicate:
		return d.Result.FirstID
	case len(d.Indexed.ID) > 0:
		return string(d.Indexed.ID)
	}
	return d.Record.OffsetID()
}

// DigestOf returns what stands for a dedup key, which may be empty.
func DigestOf(key string) store.Digest {
	if key == "" {
		return store.Digest{}
	}
	sum := sha256.Sum256([]byte(key))
	return store.Digest{int64(binary.BigEndian.Uint64(sum[:])), int64(binary.BigEndian.Uint64(sum[8:])) | 1}
}

// Due is when a delay ends. The zero value is no delay.
type Due struct {
	at     int64
	steady bool
}

// DueAt is for a moment on the wall clock.
func DueAt(t time.Time) Due { return Due{at: clock.Ceil(t)} }

// IsZero reports whether there is no delay.
func (d Due) IsZero() bool { return d.at == 0 }

func (d Due) steadyAt(now clock.Instant) int64 {
	if d.steady {
		return d.at
	}
	return now.SteadyOf(d.at)
}

// isTrace also covers the trace records of RocketMQ's clients.
func (d *Draft) isTrace() bool { return d.Trace || d.Topic == record.TraceTopic }

func (d *Draft) hasDedup() bool { return d.Dedup != store.Digest{} }

// draftRowRoom is about what the rows for one purpose take, such as those of a dedup key, in leaves that are not full.
const draftRowRoom = 224

// places returns for how many purposes the draft needs rows, which may go anywhere among the others.
func (d *Draft) places() (n int64) {
	for _, needed := range [...]bool{!d.Due.IsZero() || d.Half, d.hasDedup(), len(d.Indexed.UniqueKey) > 0, len(d.Indexed.ExpireAt) > 0} {
		if needed {
			n++
		}
	}
	return n
}

// Footprint estimates what the draft adds to the file.
func (d *Draft) Footprint() int64 {
	size := int64(len(d.Record)) + messageOverhead
	if !d.NewID {
		size += store.KeyEntrySize
	}
	if keys := d.Indexed.Keys; len(keys) > 0 {
		size += store.KeyEntrySize * int64(1+bytes.Count(keys, []byte{' '}))
	}
	return size + draftRowRoom*d.places()
}

// appendAll appends drafts that catalog.check has passed, in order.
func appendAll(c *commit, drafts []Draft, oneQueue bool) {
	var tp *topic
	var queue int32
	for i := range drafts {
		d := &drafts[i]
		if tp == nil || tp.name != d.Topic {
			tp = c.topic(d.Topic)
		}
		if i == 0 || !oneQueue {
			queue = tp.queueFor(d)
		}
		d.Record.SetQueueID(queue)
		appendDraft(c, tp, d)
		if len(d.Indexed.UniqueKey) > 0 {
			takeUniqueKey(c, tp, d)
		}
	}
}

// appendCopy appends a record that the engine has copied, to the topic that it names.
func appendCopy(c *commit, d *Draft) { appendDraft(c, c.topic(d.Topic), d) }

// appendDraft is the one way into the log.
func appendDraft(c *commit, tp *topic, d *Draft) {
	if first, ok := c.catalog.repeated(c.Snapshot, c.recordSoFar, tp, d, c.now); ok {
		d.Result = first
		return
	}
	if d.NewID {
		record.PutOffset(d.Indexed.ID, c.head.End)
	}
	switch {
	case d.Half:
		appendHalf(c, tp, d)
	case !d.Due.IsZero() && mustWait(c, d.Due):
		appendDelayed(c, tp, d)
	default:
		appendReady(c, tp, d)
	}
	if d.hasDedup() && !d.Half { // A half may yet be rolled back.
		first := store.FirstSend{At: c.head.Time, QueueID: d.Result.QueueID, QueueOffset: d.Result.QueueOffset, LogOffset: d.Result.LogOffset, ID: d.ID()}
		c.PutFirstSend(tp.id, d.Dedup, first)
		c.added.dedupKeys++
	}
}

// mustWait also holds back a message whose time has come, behind those that are due no later.
func mustWait(c *commit, due Due) bool {
	at := due.steadyAt(c.now)
	return at > c.head.Time || at >= c.head.nextDelay(c.now)
}

func appendReady(c *commit, tp *topic, d *Draft) {
	queue := d.Record.QueueID()
	noteTrace(c, tp, d.isTrace())
	write(c, d, c.stage(tp).next[queue])
	c.index(tp, store.Entry{Offset: d.Result.LogOffset, QueueOffset: d.Result.QueueOffset, Queue: queue, Size: int32(len(d.Record))})
	indexed := d.Indexed
	if d.NewID {
		indexed.ID = nil
	}
	before := len(c.head.keys)
	c.head.keys = appendKeyEntries(c.head.keys, tp.id, d.Result.LogOffset, indexed)
	c.added.keyEntries += len(c.head.keys) - before
	planExpiry(c, tp, d.Result.LogOffset, indexed.ExpireAt)
	now := c.now.Wall.UnixMilli()
	if d.Record.StoreTime() > now {
		c.datedAhead = c.head.End
	}
	if tp.maxAge > 0 {
		c.firstAged = min(c.firstAged, min(d.Record.StoreTime(), now)+tp.maxAge.Milliseconds()+1)
	}
}

// noteTrace keeps a topic's onlyTraces true to a record that is about to enter it.
// If the commit fails, the topic keeps more than it must, and never less.
func noteTrace(c *commit, tp *topic, isTrace bool) {
	if isTrace == tp.onlyTraces || isTrace && c.stage(tp).end > tp.floor {
		return
	}
	c.catalog.locked(func() { tp.onlyTraces = isTrace })
	c.catalog.changed.add(tp)
}

func appendDelayed(c *commit, tp *topic, d *Draft) {
	w := store.Wait{Offset: c.head.End, Owner: store.WallDelays, Due: d.Due.at, TopicID: tp.id}
	wall, next := d.Due.at, &c.head.nextWallDelay
	if d.Due.steady {
		w.Owner, wall, next = store.SteadyDelays, d.Due.at-c.head.Skew, &c.head.nextSteadyDelay
	}
	*next = min(*next, w.Due)
	c.stage(tp).counts.Delayed++
	properties := record.WithProperty(withDestination(d), record.PropDeliverAt, strconv.FormatInt(wall, 10))
	writeWaiting(c, d, d.Record.CopyTo(record.ScheduleTopic, properties), c.head.DelaysSent, w)
	c.head.DelaysSent++
	nameByID(c, tp, d)
}

func appendHalf(c *commit, tp *topic, d *Draft) {
	immunity, _ := strconv.ParseUint(d.Record.Property(record.PropImmunity), 10, 31)
	w := store.Wait{
		Offset: c.head.End, Owner: halfOwner(d.Record.Property(record.PropProducer)),
		Due: c.head.Time + 1000*int64(immunity), TopicID: tp.id, Dedup: d.Dedup,
	}
	half := d.Record.CopyTo(record.HalfTopic, withDestination(d))
	half.SetSysFlag(half.SysFlag() &^ record.MaskTransaction)
	writeWaiting(c, d, half, c.head.HalvesSent, w)
	c.head.HalvesSent++
	c.head.OpenHalves++
	c.addedHalves = true
	if d.Held {
		c.heldHalves = append(c.heldHalves, w.Offset)
	}
}

func withDestination(d *Draft) string {
	return record.WithDestination(string(d.Record.Properties()), d.Topic, d.Record.QueueID())
}

// writeWaiting stores the copy that waits in a draft's place, and leaves it in the draft.
func writeWaiting(c *commit, d *Draft, waiting record.Record, queueOffset int64, w store.Wait) {
	queue := d.Record.QueueID()
	d.Record = waiting
	waiting.SetQueueID(0)
	write(c, d, queueOffset)
	d.Result.QueueID, w.Size = queue, int64(len(waiting))
	c.PutWait(w)
}

// write stamps a draft and copies it to the end of the log.
func write(c *commit, d *Draft, queueOffset int64) {
	r := d.Record
	r.SetOffsets(queueOffset, c.head.End)
	if r.StoreTime() == 0 {
		r.SetStoreTime(c.head.Time - c.head.Skew)
	}
	d.Result = Result{QueueID: r.QueueID(), QueueOffset: queueOffset, LogOffset: c.head.End}
	c.Append(r)
	c.head.add(r)
}

// sentBack drafts a copy of a record for a group's retry or dead-letter topic.
func sentBack(r record.Record, topic, origin string, attempts int, lastError string) Draft {
	properties := record.WithProperty(string(r.Properties()), record.PropLastError, lastError)
	properties = record.WithProperty(properties, record.PropID, r.ID())
	if r.Property(record.PropOriginID) == "" {
		properties = record.WithProperty(properties, record.PropOriginID, r.OffsetID())
	}
	copied := r.CopyTo(topic, record.WithProperty(properties, record.PropOrigin, origin))
	copied.SetQueueID(0)
	copied.SetReconsumeTimes(int32(attempts))
	return copyOf(copied)
}
