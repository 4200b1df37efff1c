package bridge

import (
	"context"
	"errors"
	"fmt"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// arrival is a message to store, and its place in the cluster's queue.
type arrival struct {
	entry mq.Entry
	place bookmark
}

// storeError is a failure of the store, which waiting does not cure.
type storeError struct{ error }

// store puts messages on disk in order, and then has the bookmark at place. If they
// do not go in together it halves them, until it is waiting for room for one, or
// has found the one at fault.
func (r *reader) store(ctx context.Context, arrivals []arrival, place bookmark) error {
	if half := len(arrivals) / 2; half > 0 {
		if r.commit(ctx, arrivals, place) == nil {
			return nil
		}
		if err := r.store(ctx, arrivals[:half], arrivals[half-1].place); err != nil {
			return err
		}
		return r.store(ctx, arrivals[half:], place)
	}
	err := r.commitOnceThereIsRoom(ctx, arrivals, place)
	if err == nil || ctx.Err() != nil {
		return err
	} else if len(arrivals) == 0 {
		return storeError{fmt.Errorf("bridge: writing the key %q: %w", r.bookmarkKey(), err)}
	}
	bad := arrivals[0]
	err = fmt.Errorf("bridge: storing message %.128q of topic %q (broker %q, queue %d, offset %d): %w",
		bad.entry.Property(record.PropID), r.queue.Topic, r.queue.Broker, r.queue.ID, bad.place.Offset, err)
	// The letters have the same body, so they go in only if the properties were at fault.
	if errors.Is(err, mq.ErrTooLarge) && r.commitOnceThereIsRoom(ctx, r.asDeadLetters(bad.entry, err), place) == nil {
		r.log.Error("bridge: dead-lettered a message whose properties the store cannot hold", "group", localPrefix+r.Group, "error", err)
		return nil
	}
	return storeError{err}
}

func (r *reader) commitOnceThereIsRoom(ctx context.Context, arrivals []arrival, place bookmark) error {
	for {
		err := r.commit(ctx, arrivals, place)
		if !errors.Is(err, mq.ErrFull) || ctx.Err() != nil {
			return err
		}
		r.full.Note(err)
		r.full.BackOff(ctx)
	}
}

// commit stores messages together with a bookmark.
func (r *reader) commit(ctx context.Context, arrivals []arrival, place bookmark) error {
	err := r.broker.Update(ctx, func(tx *mq.Tx) error {
		for _, a := range arrivals {
			if err := r.local.AppendTx(tx, a.entry); err != nil {
				return err
			}
		}
		return r.saveBookmark(tx, place)
	})
	if err == nil && len(arrivals) > 0 {
		r.full.Note(nil)
	}
	return err
}

// asDeadLetters keeps all of a message in two letters: one has its body, and the
// body of the other is its property block. A broker fills that block to the limit of
// the format, whereas the store needs the last KiB. The letters name no topic
// of origin, so Redrive leaves them alone.
func (l *link) asDeadLetters(e mq.Entry, cause error) []arrival {
	letter := func(part string, r mq.RawRecord) arrival {
		r.Topic, r.QueueID, r.Properties = record.DeadPrefix+localPrefix+l.Group, 0, ""
		r.SetProperty(record.PropID, fmt.Sprintf("%.256s", e.Property(record.PropID)))
		r.SetProperty(record.PropTag, part)
		r.SetProperty(record.PropLastError, fmt.Sprintf("%.512s", cause))
		return arrival{entry: mq.Entry{RawRecord: r}}
	}
	return []arrival{letter("body", e.RawRecord), letter("properties", mq.RawRecord{BornTimestamp: e.BornTimestamp, Body: []byte(e.Properties)})}
}
