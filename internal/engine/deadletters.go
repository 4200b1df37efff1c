package engine

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// DeadLetters yields the records of a group's dead-letter topic, as topics.Log.Messages does.
func (e *Engine) DeadLetters(ctx context.Context, groupName string, from Position) iter.Seq2[record.Record, error] {
	return e.deadLetters(ctx, groupName, e.log.Messages(ctx, record.DeadPrefix+groupName, from))
}

// DeadLettersBefore yields them as topics.Log.MessagesBefore does.
func (e *Engine) DeadLettersBefore(ctx context.Context, groupName string, from Position) iter.Seq2[record.Record, error] {
	return e.deadLetters(ctx, groupName, e.log.MessagesBefore(ctx, record.DeadPrefix+groupName, from))
}

// DeadLettersAt yields those of a group's dead letters that lie at some log offsets.
func (e *Engine) DeadLettersAt(ctx context.Context, groupName string, offsets []int64) iter.Seq2[record.Record, error] {
	return e.deadLetters(ctx, groupName, func(yield func(record.Record, error) bool) {
		for _, offset := range offsets {
			r, err := e.log.At(offset)
			if errors.Is(err, errs.NotFound) || err == nil && string(r.Topic()) != record.DeadPrefix+groupName {
				continue
			}
			if !yield(r, err) {
				return
			}
		}
	})
}

// deadLetters yields a listing of a group's dead-letter topic, which need not exist yet.
func (e *Engine) deadLetters(ctx context.Context, groupName string, listing iter.Seq2[record.Record, error]) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		if _, err := e.log.Find(record.DeadPrefix+groupName, 0); errors.Is(err, errs.NotFound) && !e.groups.Has(groupName) {
			yield(nil, delivery.NoGroup(groupName))
			return
		}
		e.groups.AwaitDeadLetters(ctx)
		for r, err := range listing {
			if errors.Is(err, errs.NotFound) || !yield(r, err) {
				return
			}
		}
	}
}

// RemoveDeadLetters takes the letters at some log offsets out of a group's dead
// letters, and returns how many were there. With redrive, the commit that takes a
// letter gives it back to the group; each must then name a legal origin.
func (e *Engine) RemoveDeadLetters(ctx context.Context, groupName string, offsets []int64, redrive bool) (removed int, err error) {
	for len(offsets) > 0 {
		var n, seen int
		err := e.queue.DoAlone(ctx, func(b *commit.Batch) error {
			n, seen = e.removeLetters(b, groupName, offsets, redrive)
			return nil
		})
		if err != nil {
			return removed, err
		}
		removed, offsets = removed+n, offsets[seen:]
	}
	return removed, nil
}

// removeLetters is one commit of RemoveDeadLetters. It returns how many letters it
// has removed, and how many of the offsets it has dealt with.
func (e *Engine) removeLetters(b *commit.Batch, groupName string, offsets []int64, redrive bool) (removed, seen int) {
	t, tx := e.log.Named(record.DeadPrefix+groupName), e.log.In(b)
	if t == nil {
		return 0, len(offsets)
	}
	b.UpTo(space.Freeing)
	rule := e.log.RuleOf(t)
	var discards []delivery.Discard
	const rowsOfLetter = 32 << 10 // the pages that one letter's rows may rewrite
	for ; seen < len(offsets) && (removed == 0 || b.HasRoomFor(rowsOfLetter)); seen++ {
		offset := offsets[seen]
		r := b.Record(offset)
		if r == nil || offset < rule.Born || rule.IsRemoved(b.Snapshot, offset) || !rule.Keeps(b.Snapshot, offset) {
			continue
		}
		if redrive {
			if size := len(r) + rowsOfLetter; removed > 0 && (!b.HasRoomFor(int64(size)) || !b.Fits(space.Freeing, size)) {
				break // A full store has room for the copy of only one.
			}
			origin := r.Property(record.PropOrigin)
			e.groups.EnsureSubscription(b, groupName, origin) // It keeps the retry until that is read.
			retry := topics.SentBack(r, record.RetryPrefix+groupName, origin, 0, "")
			r = bytes.Clone(r) // Appending may reuse its memory.
			tx.AppendCopy(&retry)
			e.groups.NoteRedriven(b, groupName, r, retry.Result.LogOffset)
		} else {
			discards = append(discards, delivery.DiscardOf(r))
			tx.NoteForAll(offset, group.Discarded)
		}
		tx.Remove(t, offset)
		removed++
	}
	e.groups.NoteDiscarded(groupName, discards)
	e.groups.Refetch(t)
	b.OnPublish(func(bool) { e.groups.Refetch(t) })
	return removed, seen
}

// SendBack copies a delivered record to a group's retry topic after a delay, or to
// its dead letters if the delay is negative. Its original stays until the group's offset
// has passed it, so a first copy stops at the second line. A retry, which no other group keeps, may go on.
func (e *Engine) SendBack(ctx context.Context, groupName string, r record.Record, delay time.Duration) error {
	origin, topic, line := string(r.Topic()), record.RetryPrefix+groupName, space.Moving
	if origin == topic {
		origin, line = r.Property(record.PropOrigin), space.Freeing
	}
	if delay < 0 {
		topic = record.DeadPrefix + groupName
	}
	drafts := []Draft{topics.SentBack(r, topic, origin, int(r.ReconsumeTimes())+1, r.Property(record.PropLastError))}
	if delay > 0 {
		drafts[0].Due = e.DueAfter(delay)
	}
	return e.queue.Do(ctx, func(b *commit.Batch) error {
		b.UpTo(line)
		b.Releases(func(release *commit.Release) { release.Add(int64(len(r)), 1, 2) }) // The offset is the other half of the answer.
		e.log.In(b).AppendAll(drafts, false)
		return nil
	})
}
