package mq

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Message is what a Producer sends. Topic and Body are required.
type Message struct {
	// Topic is where it goes. A topic is created on first use. Its name has at most
	// 127 ASCII letters, digits and _ - % |, counting any namespace.
	Topic string
	// Body must not be empty, and must fit MaxMessageSize.
	Body []byte
	// Tag is what ConsumerOptions.Tags selects by.
	Tag string
	// Keys are what Lookup finds it by. A key has no spaces.
	Keys []string
	// Properties are your own, and what ConsumerOptions.Where selects by.
	// With the tag and all keys they take at most 30,719 bytes. None of these may be blank or
	// have the byte 0x01 or 0x02, and a property cannot have the name of one of RocketMQ's.
	Properties map[string]string
	// Flag is your own.
	Flag int32
	// OrderKey keeps messages in order for an Ordered group, and in one queue. KeyConcurrency and KeyRate go by it too.
	OrderKey string
	// DedupKey makes a repeat on this topic, within DedupWindow, store nothing.
	DedupKey string
	// Delay holds the message back for this long, even if the clock is set back meanwhile.
	// Messages that are due together come in the order sent. If the clock steps forward, or the machine
	// wakes from a suspend, what is due comes within a minute; a step that undoes a step back shortens no wait.
	Delay time.Duration
	// DeliverAt holds it back until the clock shows this time. Set at most one of the two.
	DeliverAt time.Time
	// Queue is the queue to use, from 0. With nil, the broker chooses.
	Queue *int32
	// ExpireAt is the time from which the message is not delivered. It then leaves its
	// topic, and Stats counts it if it was unfinished. It must be after any delay.
	// A dead letter does not expire, and a RocketMQ broker ignores this.
	ExpireAt time.Time
	// UniqueKey makes a repeat on this topic a duplicate, which stores nothing, while the
	// newest message with the key still waits: for its time, a first run or a retry. Once a
	// group is running that message or has ended it, a repeat is stored. No group runs
	// two messages of one key at once.
	//
	// A group whose filter leaves the message out does not count. Abandon, Seek and MaxAge free the key without
	// waiting for its handler. A RocketMQ client keeps no keys apart, and its pull counts as a run, as does a
	// Broadcast read of a topic without a group. An imported or mirrored message is never a duplicate.
	UniqueKey string
	// Replace, with a UniqueKey, ends the message that waits under the key and stores this one, in one commit.
	// With a Delay, that is debounce. The new message has its own time, attempts and place at the end of
	// the topic. A group that is running the old one goes on with it, and gets the new one afterwards.
	Replace bool
}

// Record is a stored message (RocketMQ's MessageExt), body inflated. Its
// DedupKey, Delay, DeliverAt, Queue and Replace are zero, so that sending its Message on
// is safe. It keeps its ExpireAt and its UniqueKey.
type Record struct {
	Message
	ID                           string // UNIQ_KEY, or else the offset id
	QueueID                      int32
	QueueOffset, CommitLogOffset int64
	BornTime, StoreTime          time.Time
	BornHost, StoreHost          netip.AddrPort
	SysFlag                      int32 // as stored
	ReconsumeTimes               int32
	PreparedTransactionOffset    int64
	System                       map[string]string // the reserved properties that have no field above

	// BodyCompressed says that Body does not inflate, and so is as it was stored. No handler gets
	// such a message: it shows only to hooks, and in DeadLetters, Pending and Scheduled.
	BodyCompressed bool
}

// OffsetID returns RocketMQ's offset id of this stored copy: the store host and
// the commit log offset, in hexadecimal.
func (r Record) OffsetID() string { return record.OffsetID(r.StoreHost, r.CommitLogOffset) }

// Position is a place in a topic. The zero value is Earliest.
type Position struct {
	latest, timed bool
	time          time.Time
	offset        int64
}

var (
	// Earliest is before the oldest message that the topic still has.
	Earliest = Position{}
	// Latest is after the newest message.
	Latest = Position{latest: true}
)

// At is before the first message stored at or after t. A message whose store time is
// in the future counts as stored when it arrived. If an import has left store times out of order, At is
// one of the places where they pass t. A group that starts at a future time skips what is stored until then.
func At(t time.Time) Position { return Position{timed: true, time: t} }

// After is just after a record, even one that is gone, so that a listing can go
// on where it stopped. Only the record's CommitLogOffset counts.
func After(r Record) Position { return Position{offset: min(r.CommitLogOffset, math.MaxInt64-1) + 1} }

func (p Position) forEngine() engine.Position {
	return engine.Position{Latest: p.latest, Timed: p.timed, Time: p.time, Offset: p.offset}
}

var delayLevels = []time.Duration{
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 3 * time.Minute, 4 * time.Minute, 5 * time.Minute,
	6 * time.Minute, 7 * time.Minute, 8 * time.Minute, 9 * time.Minute, 10 * time.Minute,
	20 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
}

// DelayLevel returns the delay of one of RocketMQ's 18 levels, from 1 s to 2 h.
// As there, a level above 18 means 18, and one below 1 no delay.
func DelayLevel(level int) time.Duration {
	if level < 1 {
		return 0
	}
	return delayLevels[min(level, len(delayLevels))-1]
}

// encoder turns one producer's messages into records. It is the reverse of Decode.
type encoder struct {
	opts       *ProducerOptions
	idProperty string // encoded, with zeros where the store puts the log offset
}

func newEncoder(opts *ProducerOptions, idPrefix string) encoder {
	return encoder{opts, string(record.AppendProperty(nil, record.PropID, idPrefix+"0000000000000000"))}
}

// usualProperties is the size of an id, a tag and a key, which the buffer is grown for in advance.
const usualProperties = 128

// appendMessage appends a valid message to dst as a record of d.Topic, and points d.Record and d.Indexed into it.
func (e *encoder) appendMessage(dst []byte, m *Message, mode sendMode, d *engine.Draft) ([]byte, error) {
	r := RawRecord{
		QueueID: topics.AnyQueue, Flag: m.Flag, BornTimestamp: mode.born.UnixMilli(),
		BornHost: localBornHost, StoreHost: localStoreHost, Body: m.Body, Topic: d.Topic,
	}
	if m.Queue != nil {
		r.QueueID = *m.Queue
	}
	if len(m.Body) >= e.opts.CompressOver {
		r.Body, r.SysFlag = deflate(m.Body, e.opts.Compression, e.opts.CompressionLevel)
	}
	start := len(dst)
	buffer := r.appendUpToProperties(dst, usualProperties)
	blockStart := len(buffer)
	buffer = append(buffer, e.idProperty...)
	idEnd := len(buffer)
	buffer = record.AppendProperty(buffer, record.PropTag, m.Tag)
	keys := strings.Join(m.Keys, " ")
	buffer = record.AppendProperty(buffer, record.PropKeys, keys)
	keysEnd := len(buffer)
	buffer = record.AppendProperty(buffer, record.PropOrderKey, m.OrderKey)
	orderKeyEnd := len(buffer)
	buffer = record.AppendProperty(buffer, record.PropUniqueKey, m.UniqueKey)
	uniqueKeyEnd := len(buffer)
	expiry := expiryProperty(m.ExpireAt)
	buffer = record.AppendProperty(buffer, record.PropExpireAt, expiry)
	expiryEnd := len(buffer)
	buffer = appendSorted(buffer, m.Properties)
	if size := len(buffer) - idEnd; size > maxUserProperties {
		return nil, errs.Oversize("the property block, with tag and keys,", size, maxUserProperties)
	}
	buffer = record.AppendProperty(buffer, record.PropNamespace, e.opts.Namespace)
	if mode.half {
		buffer = record.AppendProperty(buffer, record.PropHalf, "true")
		buffer = record.AppendProperty(buffer, record.PropProducer, e.opts.Group)
	}
	buffer = finishRecord(buffer, start, len(buffer)-blockStart)
	d.Record = slices.Clip(buffer[start:])
	// Parsing the block again would take a third of the time that encoding does.
	value := func(size, pairEnd int) []byte { return buffer[pairEnd-1-size : pairEnd-1] }
	d.Indexed.ID, d.Indexed.Keys, d.Indexed.OrderKey = value(record.IDDigits, idEnd), value(len(keys), keysEnd), value(len(m.OrderKey), orderKeyEnd)
	d.Indexed.UniqueKey, d.Indexed.ExpireAt = value(len(m.UniqueKey), uniqueKeyEnd), value(len(expiry), expiryEnd)
	if m.OrderKey == "" && len(m.Properties) > 0 {
		d.Indexed.OrderKey = []byte(m.Properties[record.PropOrderKeyV5])
	}
	return buffer, nil
}

// expiryProperty rounds down, so that no delivery comes after the time. It is empty for no expiry.
func expiryProperty(t time.Time) string {
	const farthest = 1 << 50 // seconds
	if t.IsZero() || t.Unix() > farthest {
		return ""
	} else if t.Unix() < 0 {
		return "0"
	}
	return strconv.FormatInt(t.UnixMilli(), 10)
}

func appendSorted(block []byte, properties map[string]string) []byte {
	if len(properties) > 0 { // Sorting none would still allocate.
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			block = record.AppendProperty(block, name, properties[name])
		}
	}
	return block
}

// Decode inflates the body and sorts the properties into their fields. The
// Record shares an uncompressed body with r.
func (r RawRecord) Decode() (Record, error) {
	var decoded Record
	err := r.decodeInto(&decoded)
	return decoded, err
}

// decodeOrKeepBody is Decode for listings, which must show every message: a body that does not inflate stays as stored.
func (r RawRecord) decodeOrKeepBody() (decoded Record) {
	if r.decodeInto(&decoded) != nil {
		r.SysFlag &^= record.FlagCompressed
		_ = r.decodeInto(&decoded)
		decoded.SysFlag |= record.FlagCompressed
		decoded.BodyCompressed = true
	}
	return decoded
}

// decodeStored is Decode for a record from the engine.
func decodeStored(stored record.Record, to *Record) error {
	var r RawRecord
	r.read(stored)
	return r.decodeInto(to)
}

func (r *RawRecord) decodeInto(to *Record) error {
	body, err := inflate(r.Body, r.SysFlag)
	if err != nil {
		return err
	}
	to.Topic, to.Body, to.Flag = r.Topic, body, r.Flag
	to.QueueID, to.QueueOffset, to.CommitLogOffset = r.QueueID, r.QueueOffset, r.CommitLogOffset
	to.BornTime, to.StoreTime = time.UnixMilli(r.BornTimestamp), time.UnixMilli(r.StoreTimestamp)
	to.BornHost, to.StoreHost = r.BornHost, r.StoreHost
	to.SysFlag, to.ReconsumeTimes, to.PreparedTransactionOffset = r.SysFlag, r.ReconsumeTimes, r.PreparedTransactionOffset
	for name, value := range record.Pairs(r.Properties) {
		switch {
		case name == record.PropID:
			to.ID = value
		case name == record.PropTag:
			to.Tag = value
		case name == record.PropKeys:
			to.Keys = splitKeys(value)
		case name == record.PropOrderKey:
			to.OrderKey = value
		case name == record.PropUniqueKey:
			to.UniqueKey = value
		case name == record.PropExpireAt && record.Expiry(value) != math.MaxInt64:
			to.ExpireAt = time.UnixMilli(record.Expiry(value))
		case record.IsSystemProperty(name):
			to.System = with(to.System, name, value)
		default:
			to.Properties = with(to.Properties, name, value)
		}
	}
	if to.OrderKey == "" {
		to.OrderKey = to.Properties[record.PropOrderKeyV5]
	}
	if to.ID == "" {
		to.ID = to.OffsetID()
	}
	return nil
}

func splitKeys(joined string) []string {
	if strings.IndexByte(joined, ' ') < 0 {
		return []string{joined}
	}
	return slices.DeleteFunc(strings.Split(joined, " "), func(key string) bool { return key == "" })
}

func with(m map[string]string, name, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[name] = value
	return m
}
