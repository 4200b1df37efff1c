package topics

import (
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// AnyQueue, as a record's queue, lets the log choose.
const AnyQueue = -1

// Draft is a valid record on its way to the log. Its topic and queue say where it
// ends up, even if it must wait first. Appending fills in its offsets, and its
// store time if that is 0. It may be appended again if its batch is dropped.
type Draft struct {
	Record record.Record
	Topic  string
	// Indexed has those properties of Record. With NewID, its ID must point into Record.
	Indexed record.Indexed[[]byte]
	// Due, unless it is zero, holds the message back until then.
	Due   Due
	Dedup store.Digest
	// NewID says that the id is to end in the record's log offset.
	NewID bool
	// Half holds it back until it is resolved. Held says that its sender is about to do that.
	Half, Held bool
	// Unique makes it a duplicate while another message with Indexed.UniqueKey waits.
	Unique bool
	// Replace, with Unique, has it take the place of that message instead.
	Replace bool
	// Trace marks one of the broker's own trace records.
	Trace bool

	timed bool // its store time is that of a commit

	// Result is set once the draft has been appended, and Stored is then the record
	// that the log has: Record itself, or the copy that waits in its place.
	Result Result
	Stored record.Record
}

// Result says where a draft was stored.
type Result struct {
	QueueID                int32
	QueueOffset, LogOffset int64
	// Duplicate says that nothing was stored. The other fields are then the first send's.
	Duplicate bool
	// FirstID is the id of a duplicate, or one that a store in another process has chosen.
	FirstID string
	// Replaced is the id of the message whose place it has taken, or "".
	Replaced string
}

// NewDraft returns a draft that takes over a record.
func NewDraft(r record.Record, topic string) Draft {
	return Draft{Record: r, Topic: topic, Indexed: record.IndexedIn(r.Properties())}
}

// CopyOf drafts a copy of a stored record, for the topic that the copy names.
func CopyOf(r record.Record) Draft {
	r.SetStoreTime(0)
	return NewDraft(r, string(r.Topic()))
}

// SentBack drafts a copy of a record for a group's retry or dead-letter topic.
func SentBack(r record.Record, topic, origin string, attempts int, lastError string) Draft {
	properties := record.WithProperty(string(r.Properties()), record.PropLastError, lastError)
	properties = record.WithProperty(properties, record.PropID, r.ID())
	if r.Property(record.PropOriginID) == "" {
		properties = record.WithProperty(properties, record.PropOriginID, r.OffsetID())
	}
	copied := r.CopyTo(topic, record.WithProperty(properties, record.PropOrigin, origin))
	copied.SetQueueID(0)
	copied.SetReconsumeTimes(int32(attempts))
	return CopyOf(copied)
}

// ID returns the id of a draft that has been appended.
func (d *Draft) ID() string {
	switch {
	case d.Result.FirstID != "":
		return d.Result.FirstID
	case len(d.Indexed.ID) > 0:
		return string(d.Indexed.ID)
	}
	return d.Stored.OffsetID()
}

// IsTrace also covers the trace records of RocketMQ's clients.
func (d *Draft) IsTrace() bool { return d.Trace || d.Topic == record.TraceTopic }

// WithDestination returns the record's properties, with where it is going.
func (d *Draft) WithDestination() string {
	return record.WithDestination(string(d.Record.Properties()), d.Topic, d.Record.QueueID())
}

func (d *Draft) hasDedup() bool { return d.Dedup != store.Digest{} }

// SetDedupKey gives the draft a dedup key, or none if that is empty.
func (d *Draft) SetDedupKey(key string) { d.Dedup = store.DigestOf(key) }

// Due is when a delay ends. The zero value is no delay.
type Due struct {
	at     int64
	steady bool
}

// DueAt is for a moment on the wall clock.
func DueAt(t time.Time) Due { return Due{at: clock.Ceil(t)} }

// DueAfter is for a length of time, which no change of the wall clock makes longer.
func DueAfter(now clock.Instant, d time.Duration) Due { return Due{now.After(d), true} }

// IsZero reports whether there is no delay.
func (d Due) IsZero() bool { return d.at == 0 }

// Time returns when the delay ends, by the clock of whoever made it, and whether it is from DueAfter.
func (d Due) Time() (at time.Time, isDelay bool) { return time.UnixMilli(d.at), d.steady }

// Steady returns the steady time at which the delay ends.
func (d Due) Steady(now clock.Instant) int64 {
	if d.steady {
		return d.at
	}
	return now.SteadyOf(d.at)
}
