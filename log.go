package mq

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/oneway"
	"github.com/mq/mq/internal/record"
)

// Log is offset-level access, for servers, importers and bridges; an
// application needs only Producer and Consumer. Topics are divided into queues,
// in which records are numbered from 0, and a record's log offset is its byte
// position in the commit log. An unknown topic, queue or record is ErrNotFound.
type Log struct {
	b         *Broker
	callbacks *guard.Queue[appendOutcome]
}

// Log returns a new handle for offset-level access.
func (b *Broker) Log() *Log {
	return &Log{b: b, callbacks: guard.NewQueue[appendOutcome](b.guard)}
}

// Entry is a record to append. Its Topic and QueueID are where it is to end up;
// a negative QueueID lets the broker choose. The broker sets the offsets, and
// StoreTimestamp and StoreHost if they are zero. It stores the body and the
// properties as they are, so DELAY has no effect and no UNIQ_KEY is added. A
// StoreTimestamp in the future is kept, but the record ages from when it is stored.
type Entry struct {
	RawRecord
	// DeliverAt holds the record back until then.
	DeliverAt time.Time
	// Half holds it back until Resolve. Its PGROUP property names who may Check it.
	Half bool
	// DedupKey is as for a Message.
	DedupKey string
}

func (l *Log) drafts(entries []Entry) ([]engine.Draft, error) {
	drafts := make([]engine.Draft, len(entries))
	for i := range entries {
		e := &entries[i]
		encoded, err := l.encode(e)
		if err != nil {
			return nil, err
		}
		d := topics.NewDraft(encoded, e.Topic)
		d.Half = e.Half
		d.SetDedupKey(e.DedupKey)
		if !e.DeliverAt.IsZero() {
			d.Due = topics.DueAt(e.DeliverAt)
		}
		drafts[i] = d
	}
	return drafts, nil
}

func (l *Log) encode(e *Entry) (record.Record, error) {
	r := e.RawRecord
	if err := validateTopic(r.Topic); err != nil {
		return nil, err
	}
	switch {
	case e.Half && (!e.DeliverAt.IsZero() || r.Property(record.PropProducer) == ""):
		return nil, errs.New(ErrInvalid, "a half needs the property %s, and cannot have a delay", record.PropProducer)
	case len(r.Body) > l.b.opts.MaxMessageSize:
		return nil, errs.Oversize("stored body", len(r.Body), l.b.opts.MaxMessageSize)
	case len(r.Properties) > maxRawProperties:
		return nil, errs.Oversize("property block", len(r.Properties), maxRawProperties)
	}
	r.V2 = false
	if !r.StoreHost.IsValid() {
		r.StoreHost = localStoreHost
	}
	encoded := r.appendTo(nil)
	return encoded, l.b.opts.validateStored(encoded)
}

// Append stores entries consecutively, all or none, and returns once they are on disk.
// With none, it waits for a commit as [Broker.Flush] does, but reports no lost one-way send.
func (l *Log) Append(ctx context.Context, entries ...Entry) ([]SendResult, error) {
	drafts, err := l.drafts(entries)
	if err == nil {
		err = l.b.engine.Append(ctx, &engine.Request{Drafts: drafts})
	}
	if err != nil {
		return nil, err
	}
	return resultsOf(drafts), nil
}

// AppendAsync is to Append as SendAsync is to Send. The calls on one Log are
// stored, and called back, in order. With a nil done, they are one-way sends.
func (l *Log) AppendAsync(ctx context.Context, entries []Entry, done func([]SendResult, error)) error {
	drafts, err := l.drafts(entries)
	if err == nil {
		err = l.callbacks.WaitWhileFull(ctx, l.b.life)
	}
	if err != nil {
		return err
	}
	return l.b.engine.AppendAsync(ctx, &engine.Request{Drafts: drafts, Listener: &appending{l, drafts, done}})
}

// appending is a call of AppendAsync that waits for its commit.
type appending struct {
	log    *Log
	drafts []engine.Draft
	done   func([]SendResult, error)
}

// Ended queues the callback. It runs on the writer.
func (a *appending) Ended(err error) {
	switch {
	case a.done != nil && err == nil:
		a.log.callbacks.Add(appendOutcome{a.done, resultsOf(a.drafts), nil})
	case a.done != nil:
		a.log.callbacks.Add(appendOutcome{a.done, nil, err})
	case err != nil && len(a.drafts) > 0:
		a.log.b.loseOneway(nil, oneway.Loss{Messages: int64(len(a.drafts)), Topic: a.drafts[0].Topic, Cause: err})
	}
}

type appendOutcome struct {
	done    func([]SendResult, error)
	results []SendResult
	err     error
}

func (o appendOutcome) Call() { o.done(o.results, o.err) }

func (o appendOutcome) Size() int {
	size := 96
	for _, result := range o.results {
		size += 48 + len(result.ID)
	}
	return size
}

// AppendTx appends entries as part of an Update.
func (l *Log) AppendTx(tx *Tx, entries ...Entry) error {
	if err := tx.writableFor(l.b); err != nil {
		return err
	}
	drafts, err := l.drafts(entries)
	if err == nil {
		_, err = tx.engine.Append(drafts...)
	}
	return err
}

// Resolve delivers or discards the open half at a log offset. If there is none,
// as after an earlier Resolve, it does nothing.
func (l *Log) Resolve(ctx context.Context, logOffset int64, commit bool) error {
	_, err := l.b.engine.Halves().Resolve(ctx, logOffset, commit)
	return err
}

// SendBack copies the record at a log offset to %RETRY%group after a delay, or
// to %DLQ%group if the delay is negative, with ReconsumeTimes one higher.
// A full store takes only a few copies whose originals it still has to keep, and then gives ErrFull.
func (l *Log) SendBack(ctx context.Context, group string, logOffset int64, delay time.Duration) error {
	return l.SendBackWith(ctx, group, logOffset, delay, nil)
}

// SendBackWith is SendBack that also sets some properties of the copy, as SetProperty
// does. It ignores RETRY_TOPIC, which is the broker's to set.
func (l *Log) SendBackWith(ctx context.Context, group string, logOffset int64, delay time.Duration, properties map[string]string) error {
	if err := validateGroup(group, record.MaxConsumerGroup); err != nil {
		return err
	}
	stored, err := l.b.engine.Log().At(logOffset)
	if err != nil {
		return err
	}
	topic, block := string(stored.Topic()), string(stored.Properties())
	if record.IsWaitingTopic(topic) {
		return errs.New(ErrInvalid, "the record at log offset %d has not been delivered", logOffset)
	}
	// The engine's own properties may have taken the block past the limit already, which is no reason to refuse.
	limit := max(maxRawProperties, len(block))
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if name != record.PropOrigin { // It says which of the group's topics the copy belongs to.
			block = record.WithProperty(block, name, properties[name])
		}
	}
	if len(block) > limit {
		return errs.Oversize("property block", len(block), limit)
	}
	return l.b.engine.SendBack(ctx, group, stored.CopyTo(topic, block), delay)
}

// Queues returns how many queues a topic has.
func (l *Log) Queues(topic string) (int, error) {
	opts, err := l.b.TopicOptions(context.Background(), topic)
	return opts.Queues, err
}

// EnsureTopic returns how many queues a topic has. If there is no such topic, it
// creates one with this many, or for 0 with the default. Unlike CreateTopic, it
// changes nothing in a topic that exists.
func (l *Log) EnsureTopic(ctx context.Context, topic string, queues int) (int, error) {
	if err := (TopicOptions{Queues: queues}).validate(topic); err != nil {
		return 0, err
	}
	return l.b.engine.EnsureTopic(ctx, topic, queues)
}

// Bounds returns the offset of a queue's first record, and the offset that its next will get.
func (l *Log) Bounds(topic string, queue int32) (first, next int64, err error) {
	return l.b.engine.Log().Bounds(topic, queue)
}

// OffsetAt returns the offset of a queue's first record stored at or after t, or its next offset.
func (l *Log) OffsetAt(topic string, queue int32, t time.Time) (offset int64, err error) {
	return l.b.engine.Log().QueueOffsetAt(topic, queue, At(t).forEngine())
}

// Read returns a queue's records from an offset on: at most max, and no more
// once they pass 256 KiB. It skips those that are gone, expired or damaged, so go
// by their QueueOffset. None means that the queue has no more.
func (l *Log) Read(topic string, queue int32, offset int64, max int) (records []RawRecord, err error) {
	stored, err := l.b.engine.Log().Queue(topic, queue, offset, max)
	for _, r := range stored {
		records = append(records, rawOf(r))
	}
	return records, err
}

// Wait returns once a queue's next offset is above offset.
func (l *Log) Wait(ctx context.Context, topic string, queue int32, offset int64) error {
	return l.b.engine.Log().Wait(ctx, topic, queue, offset)
}

// WaitResumed returns once a group is not paused, and at once if it is not, even if
// ctx has ended. A server calls it before it gives a group messages.
func (l *Log) WaitResumed(ctx context.Context, group string) error {
	return l.b.engine.Groups().AwaitResumed(ctx, group)
}

// ReadAt returns the record at a log offset. An open half is in the topic
// RMQ_SYS_TRANS_HALF_TOPIC, and a waiting delay in SCHEDULE_TOPIC_XXXX with its
// time in TIMER_DELIVER_MS; both have REAL_TOPIC and REAL_QID.
func (l *Log) ReadAt(logOffset int64) (r RawRecord, err error) {
	stored, err := l.b.engine.Log().At(logOffset)
	return rawOf(stored), err
}

// ReadCurrent is ReadAt, except that it follows a delayed Entry that has fired: the
// log offset that Append returned gives the copy in its topic, while that is kept.
func (l *Log) ReadCurrent(logOffset int64) (RawRecord, error) {
	stored, err := l.b.engine.Log().Current(logOffset)
	return rawOf(stored), err
}

// Scan yields every record that is kept, as ReadAt would return it, from a log
// offset up to the present end. Errors are as for [Broker.Messages].
func (l *Log) Scan(ctx context.Context, from int64) iter.Seq2[RawRecord, error] {
	return func(yield func(RawRecord, error) bool) {
		for stored, err := range l.b.engine.Log().Scan(ctx, from) {
			if !yield(rawOf(stored), err) {
				return
			}
		}
	}
}

// Offset returns the lowest offset in a queue that a group has not finished, or
// ErrNotFound if it has none there.
func (l *Log) Offset(groupName, topic string, queue int32) (int64, error) {
	return l.b.engine.Groups().Offset(groupName, topic, queue)
}

// Commit sets a group's offset in a queue, forwards or backwards. Like an Ack, it does
// not wait for the disk. A negative offset only creates the group on the
// topic, so that nothing is deleted before it has been read.
//
// A group's offset in its own retry topic is kept with its other topics, and is
// ignored if it has none. While the group has a Consumer on the topic, Commit
// gives ErrInvalid.
func (l *Log) Commit(groupName, topic string, queue int32, offset int64) error {
	offsets := l.b.engine.Groups()
	isNew, err := offsets.NeedsSubscription(groupName, topic, queue)
	if isNew {
		err = validateGroup(groupName, maxGroup)
	}
	if isNew && err == nil {
		err = offsets.Subscribe(groupName, topic)
	}
	if err != nil {
		return err
	}
	return offsets.SetOffset(groupName, topic, queue, offset)
}
