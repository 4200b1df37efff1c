package mq

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// TopicOptions configure a topic.
type TopicOptions struct {
	// Queues is how many queues the topic has, at most 1024. With 0, a new topic
	// gets Options.Queues, and one that exists keeps its own.
	Queues int
	// MaxAge drops messages that are older than this, consumed or not, and Stats
	// counts those that were not. With 0, a new topic has no such limit, and one that
	// exists keeps its own. A negative value removes the limit.
	//
	// Age counts from the store time, or from the arrival of a record that is dated later. Messages
	// are dropped in log order, so an import that was old already goes with those before it.
	MaxAge time.Duration
}

func (o TopicOptions) validate(topic string) error {
	err := errors.Join(validateTopic(topic), option("Queues", &o.Queues, 0, maxQueues))
	if err == nil && record.IsRetryTopic(topic) && o.Queues > 1 {
		return errs.New(ErrInvalid, "Queues is %d, but a retry topic has 1", o.Queues)
	}
	return err
}

// CreateTopic creates a topic, or sets those options of one that exists that are not zero.
// A topic can gain queues, which moves OrderKeys to other queues, but cannot lose any.
// In a store that is past its MaxBytes, or on a full disk, it may give [ErrFull] and change nothing.
func (b *Broker) CreateTopic(ctx context.Context, name string, opts TopicOptions) error {
	if err := opts.validate(name); err != nil {
		return err
	}
	return b.engine.CreateTopic(ctx, name, opts.Queues, opts.MaxAge)
}

// TopicOptions returns a topic's options, or ErrNotFound. MaxAge is 0 if there is no limit.
func (b *Broker) TopicOptions(ctx context.Context, name string) (TopicOptions, error) {
	if err := ctx.Err(); err != nil {
		return TopicOptions{}, err
	}
	topic, err := b.engine.Log().Find(name, 0)
	if err != nil {
		return TopicOptions{}, err
	}
	state := topic.State()
	return TopicOptions{Queues: len(state.QueueEnds), MaxAge: state.MaxAge}, nil
}

// DeleteTopic deletes a topic with its messages, consumed or not, those still
// waiting for it, and its groups' positions, and closes its consumers.
// After an error other than ErrFailed, nothing has changed.
func (b *Broker) DeleteTopic(ctx context.Context, name string) error {
	return b.engine.DeleteTopic(ctx, name)
}

// DeleteGroup forgets a group's positions and retries in all topics, and closes
// its consumers. Its dead letters stay. After an error other than ErrFailed, nothing has changed.
func (b *Broker) DeleteGroup(ctx context.Context, group string) error {
	return b.engine.DeleteGroup(ctx, group)
}

// Seek moves a group within a topic: what lies before the position counts as
// skipped, and what the topic has after it is delivered anew, from attempt 1.
// Deliveries in flight become stale, and their handlers' contexts are cancelled.
// After an error other than ErrFailed, the group has not moved.
func (b *Broker) Seek(ctx context.Context, group, topic string, to Position) error {
	defer remote.HostOf(b).Notices.Wait()
	return b.engine.Seek(ctx, group, topic, to.forEngine())
}

// Pause stops a group's deliveries, on all its topics and to RocketMQ clients too, until
// Resume, even across a restart. No handler starts, but deliveries in flight can be answered.
// An unknown group gives ErrNotFound. After an error other than ErrFailed, nothing has changed.
func (b *Broker) Pause(ctx context.Context, group string) error {
	defer remote.HostOf(b).Notices.Wait()
	return b.engine.SetPaused(ctx, group, true)
}

// Resume undoes Pause.
func (b *Broker) Resume(ctx context.Context, group string) error {
	return b.engine.SetPaused(ctx, group, false)
}

// PendingState says what a pending message waits for.
type PendingState string

// The states of a pending message.
const (
	PendingReady     PendingState = "ready"      // It waits for a consumer to take it again.
	PendingInFlight  PendingState = "in-flight"  // It waits for its consumer's answer.
	PendingRetrying  PendingState = "retrying"   // It waits until Due.
	PendingBehindKey PendingState = "behind-key" // It waits for an earlier message with its OrderKey or UniqueKey.
)

// Pending is a message that a group has begun and not finished.
type Pending struct {
	Record
	State PendingState
	// Attempts counts the deliveries so far, including one that is in flight.
	Attempts int
	// LastError has the first 512 bytes of the text of the last failure.
	LastError string
	// Due is the time of the next attempt, and is zero unless State is PendingRetrying.
	Due time.Time
	// DeliveredAt is when the attempt began, and is zero unless State is PendingInFlight.
	DeliveredAt time.Time
}

// Pending yields what a group has begun and not finished, from all its topics, in log
// order. Messages that the group has not reached yet are not among them. An unknown group gives ErrNotFound.
// Nothing of a RocketMQ client's is pending: its retries are Scheduled in %RETRY%group.
func (b *Broker) Pending(ctx context.Context, group string) iter.Seq2[Pending, error] {
	return b.PendingAfter(ctx, group, -1)
}

// PendingAfter resumes Pending after the message with this CommitLogOffset.
func (b *Broker) PendingAfter(ctx context.Context, group string, logOffset int64) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		for begun, err := range b.engine.Groups().Pending(ctx, group, logOffset) {
			var p Pending
			if err == nil {
				p = Pending{State: stateOf(begun), Attempts: begun.Attempts, LastError: begun.LastError, Due: begun.Due, DeliveredAt: begun.DeliveredAt}
				p.Record = rawOf(begun.Record).decodeOrKeepBody()
				p.Topic = begun.Topic
			}
			if !yield(p, err) {
				return
			}
		}
	}
}

func stateOf(p delivery.Pending) PendingState {
	switch {
	case p.InFlight:
		return PendingInFlight
	case p.Retrying:
		return PendingRetrying
	case p.BehindKey:
		return PendingBehindKey
	}
	return PendingReady
}

// RetryNow ends a pending message's backoff or snooze. It gives ErrNotFound if the group
// has no pending message with this ID, and ErrInvalid if that is in flight or behind its key.
//
// On a full disk it takes effect and returns nil, and is stored later, as an ack is.
func (b *Broker) RetryNow(ctx context.Context, group, id string) error {
	return b.engine.Groups().RetryNow(ctx, group, id)
}

// Abandon makes a pending message a dead letter now, with its last error, so that later messages
// with its OrderKey or UniqueKey go on. A delivery of it that is in flight becomes stale, and its handler's
// context is cancelled. It gives ErrNotFound if the group has no pending message with this ID.
//
// On a full disk it takes effect and returns nil, and is stored later, as an ack is.
func (b *Broker) Abandon(ctx context.Context, group, id string) error {
	defer remote.HostOf(b).Notices.Wait()
	return b.engine.Groups().Abandon(ctx, group, id)
}

// Messages yields what a topic has, in log order, from a position up to its
// present end. It needs no group and changes nothing. An unknown topic gives
// ErrNotFound. A damaged record gives ErrCorrupt, and the sequence goes on.
func (b *Broker) Messages(ctx context.Context, topic string, from Position) iter.Seq2[Record, error] {
	return decoded(b.engine.Log().Messages(ctx, topic, from.forEngine()))
}

// MessagesBefore is Messages backwards: it yields what lies before a position,
// newest first. From Latest, that is all of the topic.
func (b *Broker) MessagesBefore(ctx context.Context, topic string, from Position) iter.Seq2[Record, error] {
	return decoded(b.engine.Log().MessagesBefore(ctx, topic, from.forEngine()))
}

// Lookup yields the messages of a topic that have a key, a UniqueKey, an ID or an offset id, in log order and
// with no false hits. Scheduled ones are among them, with the offsets at which they wait. Errors are as for Messages.
func (b *Broker) Lookup(ctx context.Context, topic, keyOrID string) iter.Seq2[Record, error] {
	return b.LookupFrom(ctx, topic, keyOrID, Earliest)
}

// LookupFrom is Lookup from a position on.
func (b *Broker) LookupFrom(ctx context.Context, topic, keyOrID string, from Position) iter.Seq2[Record, error] {
	return decoded(b.engine.Log().Lookup(ctx, topic, keyOrID, from.forEngine()))
}

func decoded(records iter.Seq2[record.Record, error]) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for stored, err := range records {
			var r Record
			if err == nil {
				err = decodeStored(stored, &r)
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

// Scheduled is a message that waits for its Delay or DeliverAt. Its offsets are those
// of the waiting copy.
type Scheduled struct {
	Record
	Due time.Time
}

// Scheduled yields the messages that wait to enter a topic, soonest first. Errors are as for Messages.
func (b *Broker) Scheduled(ctx context.Context, topic string) iter.Seq2[Scheduled, error] {
	return b.ScheduledAfter(ctx, topic, time.Time{}, -1)
}

// ScheduledAfter resumes Scheduled after the message with this Due and CommitLogOffset.
func (b *Broker) ScheduledAfter(ctx context.Context, topic string, due time.Time, logOffset int64) iter.Seq2[Scheduled, error] {
	return func(yield func(Scheduled, error) bool) {
		for waiting, err := range b.engine.Scheduled(ctx, topic, due, logOffset) {
			var s Scheduled
			if err == nil {
				s = Scheduled{rawOf(waiting.Record).decodeOrKeepBody(), waiting.Due}
			}
			if !yield(s, err) {
				return
			}
		}
	}
}

// Abort ends a message for every group that has not finished it, whether it is scheduled, ready, behind a key,
// retrying, running, redriven or an open half. It makes no dead letter, and takes the message out of its topic, so
// that no later group or Seek gets it. A UniqueKey names the newest message with that key.
// Abort gives ErrNotFound if every group has ended the message, and it works on a full store.
//
// A running handler's context is cancelled with the cause [ErrAborted]. Its answer then changes nothing, and an Update with its
// AckTx fails. The next message with its OrderKey or UniqueKey waits until it has returned, or until its lease has ended.
// A reader of [Log] that has the message already is not told.
func (b *Broker) Abort(ctx context.Context, topic, idOrUniqueKey string) error {
	defer remote.HostOf(b).Notices.Wait()
	return b.engine.Abort(ctx, topic, idOrUniqueKey)
}

// Cancel deletes a scheduled message, and its UniqueKey can be used again. It gives ErrNotFound if
// there is none, as when it has entered its topic already, where [Broker.Abort] can end it. If Cancel returns nil, the message is never delivered.
//
// If several scheduled messages share an ID, the ID names only the latest. Name the others by their [Record.OffsetID].
func (b *Broker) Cancel(ctx context.Context, topic, idOrUniqueKey string) error {
	return b.engine.Change(ctx, topic, idOrUniqueKey, engine.Due{})
}

// Reschedule gives a scheduled message another time, and it keeps its ID. With a time
// that has passed, it enters its topic now. It gives ErrNotFound as Cancel does, and ErrInvalid
// for the zero time or one that is not before the message's ExpireAt.
func (b *Broker) Reschedule(ctx context.Context, topic, idOrUniqueKey string, at time.Time) error {
	if at.IsZero() {
		return errNoTime
	}
	return b.engine.Change(ctx, topic, idOrUniqueKey, topics.DueAt(at))
}

var errNoTime = errs.New(ErrInvalid, "the new time is zero")

// Cancel is [Broker.Cancel] as part of an Update. It finds what was scheduled before the
// Update, and takes effect before the Update's sends, which may use the UniqueKey again.
//
// Its error may be ignored. If it returns nil and the message then enters its topic before the
// commit, the whole Update fails with ErrNotFound.
func (tx *Tx) Cancel(topic, idOrUniqueKey string) error {
	if err := tx.writableFor(tx.b); err != nil {
		return err
	}
	return tx.engine.Change(topic, idOrUniqueKey, engine.Due{})
}

// Reschedule is [Broker.Reschedule] as part of an Update, by the rules of [Tx.Cancel].
func (tx *Tx) Reschedule(topic, idOrUniqueKey string, at time.Time) error {
	if err := tx.writableFor(tx.b); err != nil {
		return err
	} else if at.IsZero() {
		return errNoTime
	}
	return tx.engine.Change(topic, idOrUniqueKey, topics.DueAt(at))
}

// Periodics lists, by name, the periodic messages that [Producer.SendEvery] has ever been called for on this store.
func (b *Broker) Periodics(ctx context.Context) ([]PeriodicStatus, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stored, err := b.engine.Tickers().Stored()
	if err != nil {
		return nil, err
	}
	list := make([]PeriodicStatus, len(stored))
	for i, s := range stored {
		list[i] = PeriodicStatus{Name: s.Name, Last: s.Last, Next: s.Next, Running: b.tickers.find(s.Name) != nil}
	}
	return list, nil
}

// SendNow sends a periodic message once more, with the present time as its tick, and leaves its
// schedule as it is. The message goes through the Producer of its SendEvery, whose hooks get
// the values of that call's context. SendNow gives ErrNotFound unless such a call is running.
func (b *Broker) SendNow(ctx context.Context, name string) (SendResult, error) {
	if err := ctx.Err(); err != nil {
		return SendResult{}, err
	} else if err := b.Err(); err != nil {
		return SendResult{}, err
	}
	t := b.tickers.find(name)
	if t == nil {
		return SendResult{}, errNotRunning(name)
	}
	return t.sendNow(ctx)
}
