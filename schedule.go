package mq

import (
	"context"
	"iter"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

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

// Cancel deletes a scheduled message, and its UniqueKey can be used again. It gives ErrNotFound if
// there is none, as when it has entered its topic already. If Cancel returns nil, the message is never delivered.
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
