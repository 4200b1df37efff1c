package mq

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// DeadLetter is a message that a group gave up on. It is a record in the topic
// %DLQ%group, but its Topic is the one that it came from.
type DeadLetter struct {
	Record
	Attempts  int
	LastError string // the first 512 bytes of the text
}

// DeadLetters yields a group's dead letters, oldest first. They stay until they
// are discarded or redriven, or consumed from %DLQ%group and expire there.
func (b *Broker) DeadLetters(ctx context.Context, group string) iter.Seq2[DeadLetter, error] {
	return b.DeadLettersFrom(ctx, group, Earliest)
}

// DeadLettersFrom is DeadLetters from a position on. A position from At goes by when each message became a dead letter.
func (b *Broker) DeadLettersFrom(ctx context.Context, group string, from Position) iter.Seq2[DeadLetter, error] {
	return asDeadLetters(b.engine.DeadLetters(ctx, group, from.forEngine()))
}

// DeadLettersBefore yields the dead letters before a position, newest first.
func (b *Broker) DeadLettersBefore(ctx context.Context, group string, from Position) iter.Seq2[DeadLetter, error] {
	return asDeadLetters(b.engine.DeadLettersBefore(ctx, group, from.forEngine()))
}

func asDeadLetters(records iter.Seq2[record.Record, error]) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for stored, err := range records {
			var letter DeadLetter
			if err == nil {
				letter = deadLetterOf(rawOf(stored))
			}
			if !yield(letter, err) {
				return
			}
		}
	}
}

func deadLetterOf(r RawRecord) DeadLetter {
	letter := DeadLetter{Attempts: int(r.ReconsumeTimes), LastError: r.Property(record.PropLastError)}
	letter.Record = r.decodeOrKeepBody()
	if origin := r.Property(record.PropOrigin); origin != "" {
		letter.Topic = origin
	}
	return letter
}

// Redrive gives the dead letters that pick returns true for, or all if pick is
// nil, back to that group alone, with all their attempts. It returns how many.
//
// A letter that could not be delivered stays, as when it is past its ExpireAt. The others
// are redriven all the same, and an ErrInvalid then says how many stay, and why.
// After DeleteGroup, Redrive creates the group again, at the topic's end.
func (b *Broker) Redrive(ctx context.Context, group string, pick func(DeadLetter) bool) (int, error) {
	return b.removeDeadLetters(ctx, group, b.engine.DeadLetters(ctx, group, engine.Position{}), pick, true)
}

// Discard deletes the dead letters that pick returns true for, or all if pick
// is nil. It returns how many.
func (b *Broker) Discard(ctx context.Context, group string, pick func(DeadLetter) bool) (int, error) {
	return b.removeDeadLetters(ctx, group, b.engine.DeadLetters(ctx, group, engine.Position{}), pick, false)
}

// RedriveAt is Redrive of the letters that have these CommitLogOffsets. It reads
// no others, and passes over an offset at which the group has no letter.
func (b *Broker) RedriveAt(ctx context.Context, group string, logOffsets ...int64) (int, error) {
	return b.removeDeadLetters(ctx, group, b.deadLettersAt(ctx, group, logOffsets), nil, true)
}

// DiscardAt is to Discard as RedriveAt is to Redrive.
func (b *Broker) DiscardAt(ctx context.Context, group string, logOffsets ...int64) (int, error) {
	return b.removeDeadLetters(ctx, group, b.deadLettersAt(ctx, group, logOffsets), nil, false)
}

// deadLettersAt yields each letter once and in log order, so that a redrive keeps their order.
func (b *Broker) deadLettersAt(ctx context.Context, group string, logOffsets []int64) iter.Seq2[record.Record, error] {
	return b.engine.DeadLettersAt(ctx, group, slices.Compact(slices.Sorted(slices.Values(logOffsets))))
}

// removeDeadLetters redrives or deletes letters, in commits of bounded size.
func (b *Broker) removeDeadLetters(ctx context.Context, group string, letters iter.Seq2[record.Record, error], pick func(DeadLetter) bool, redrive bool) (total int, err error) {
	const maxLetters, maxBytes = 512, 1 << 20
	if b.opts.ReadOnly {
		return 0, errs.ReadOnly
	}
	var offsets []int64
	var size int
	var staying stayingLetters
	commit := func() error {
		n, err := b.engine.RemoveDeadLetters(ctx, group, offsets, redrive)
		total, offsets, size = total+n, nil, 0
		return err
	}
	for stored, err := range letters {
		if errors.Is(err, topics.ErrDamagedRecord) {
			continue
		} else if err != nil {
			return total, err
		} else if pick != nil && !pick(deadLetterOf(rawOf(stored))) {
			continue
		}
		if why := whyNotRedrive(group, stored, b.engine.Now()); redrive && why != "" {
			staying.add(why, stored.ID())
			continue
		}
		offsets, size = append(offsets, stored.LogOffset()), size+len(stored)
		if len(offsets) == maxLetters || size >= maxBytes {
			if err := commit(); err != nil {
				return total, err
			}
		}
	}
	if len(offsets) > 0 {
		err = commit()
	}
	return total, cmp.Or(err, staying.err())
}

// whyNotRedrive returns what keeps a letter from being delivered again, or "".
func whyNotRedrive(group string, letter record.Record, now time.Time) string {
	switch origin := letter.Property(record.PropOrigin); {
	case validateTopic(origin) != nil || record.IsRetryTopic(origin) || len(group) > record.MaxConsumerGroup:
		return "no topic to go back to" // The letter was written through Log.
	case letter.Expiry() <= now.UnixMilli():
		return "past its ExpireAt"
	}
	return ""
}

// stayingLetters counts the letters that a redrive leaves, by reason.
type stayingLetters []stayingFor

type stayingFor struct {
	why, firstID string
	count        int
}

func (s *stayingLetters) add(why, id string) {
	i := slices.IndexFunc(*s, func(other stayingFor) bool { return other.why == why })
	if i < 0 {
		i, *s = len(*s), append(*s, stayingFor{why: why, firstID: id})
	}
	(*s)[i].count++
}

func (s stayingLetters) err() (err error) {
	for _, letters := range s {
		err = errors.Join(err, errs.New(ErrInvalid, "not redriven, and still among the dead letters: %d, such as %.64q (%s)", letters.count, letters.firstID, letters.why))
	}
	return err
}
