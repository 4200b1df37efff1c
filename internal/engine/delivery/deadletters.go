package delivery

import (
	"context"
	"sync/atomic"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// deadLetters is the Job that moves the messages which groups have given up to their dead-letter topics.
type deadLetters struct {
	groups     *Groups
	givenUp    map[*subscription]struct{} // these have dead letters to write; guarded by the mutex
	hasGivenUp atomic.Bool                // len(givenUp) > 0, readable without the mutex
}

// DeadLetters returns that Job.
func (d *deadLetters) DeadLetters() commit.Job { return d }

func (d *deadLetters) Due(clock.Instant) int64 { return commit.DueIf(d.hasGivenUp.Load()) }

func (d *deadLetters) Run(b *commit.Batch) {
	if !d.hasGivenUp.Load() || b.Purpose != commit.Routine && b.Purpose != commit.Closing {
		return
	}
	var claims Claims
	b.OnPublish(func(stored bool) { claims.End(stored) })
	// A group whose letter finds no room must not hold up another, whose letter may free some.
	blocked := map[*subscription]bool{}
	for len(claims) < commit.JobRows && !b.IsBusy() {
		s, offset, spread := d.next(blocked)
		if s == nil {
			return
		}
		r, line := b.Record(offset), space.Freeing
		if finished, groups := s.progressOf(b, r); r != nil && finished < groups {
			line = space.Moving
		}
		saved := savedFor(s, b.Snapshot, offset)
		if !b.FitsSpread(line, len(r)+len(saved), spread) {
			blocked[s] = true
		} else if c, ok := d.claim(s, offset); ok {
			claims = append(claims, c)
			d.write(b, c, r, saved)
		}
	}
}

// next returns a subscription that has a message to give up, the offset of that, and how many subscriptions have one.
func (d *deadLetters) next(except map[*subscription]bool) (*subscription, int64, int) {
	d.groups.mu.Lock()
	defer d.groups.mu.Unlock()
	for s := range d.givenUp {
		if offset := s.state.FirstGivenUp(); offset == group.None {
			delete(d.givenUp, s)
		} else if !except[s] {
			return s, offset, len(d.givenUp)
		}
	}
	d.hasGivenUp.Store(len(d.givenUp) > 0)
	return nil, 0, 0
}

// claim reports false if another message has been given up ahead of the one at an offset meanwhile.
func (d *deadLetters) claim(s *subscription, offset int64) (claim, bool) {
	d.groups.mu.Lock()
	defer d.groups.mu.Unlock()
	if s.state.FirstGivenUp() != offset {
		return claim{}, false
	}
	defer s.markUnsavedLocked()
	return claim{s.state.ClaimGivenUp(), s}, true
}

func (d *deadLetters) write(b *commit.Batch, c claim, r record.Record, saved []byte) {
	if r == nil {
		_ = d.groups.log.SetAside(c.Offset) // Nobody is waiting for the error.
		return
	}
	letter := topics.SentBack(r, record.DeadPrefix+c.sub.group, c.sub.topic().Name(), c.Attempts, d.groups.errorText(b, c.Cause))
	d.groups.log.In(b).AppendCopy(&letter)
	moveSaved(c.sub, b, c.Offset, letter.Result.LogOffset, saved)
}

// dying returns how many messages have been given up, and are not dead letters yet.
func (d *deadLetters) dying() (n int) {
	d.groups.mu.Lock()
	defer d.groups.mu.Unlock()
	for _, subscriptions := range d.groups.byName {
		for _, s := range subscriptions {
			n += s.state.Count(group.GivenUp) + s.state.Count(group.Settled)
		}
	}
	return n
}

// AwaitDeadLetters returns once the messages that have been given up by now are dead letters, or cannot be made so.
func (d *deadLetters) AwaitDeadLetters(ctx context.Context) {
	for left := d.dying(); left > 0 && d.groups.queue.Flush(ctx) == nil; {
		now := d.dying()
		if now >= left {
			return
		}
		left = now
	}
}

// NoteDiscarded stages, for a commit to itself, that some of a group's dead letters are discarded.
func (d *deadLetters) NoteDiscarded(groupName string, letters []Discard) {
	g, counts := d.groups, map[*subscription]int64{}
	for _, letter := range letters {
		if s := g.byName[groupName][letter.Topic]; s != nil {
			counts[s]++
			c := g.stage()
			c.notes = append(c.notes, note{offset: letter.Offset, Note: store.Note{LedgerID: s.ledger.ID, Reason: group.Discarded}})
		}
	}
	for s, n := range counts {
		g.stageEdit(s, func(row *store.Subscription) { row.Ledger.Counts[group.Discarded] += n }, func() { s.ledger.Counts[group.Discarded] += n })
	}
}

// NoteRedriven stages, for a commit to itself, that a letter has become a retry. The note of its
// first copy no longer tells how the message ends, and that copy may outlast the retry.
func (d *deadLetters) NoteRedriven(b *commit.Batch, groupName string, letter record.Record, retryOffset int64) {
	first := DiscardOf(letter)
	if s := d.groups.byName[groupName][first.Topic]; s != nil {
		c := d.groups.stage()
		c.notes = append(c.notes, note{offset: first.Offset, Note: store.Note{LedgerID: s.ledger.ID, Reason: group.Unknown}})
		moveSaved(s, b, letter.LogOffset(), retryOffset, savedAt(s, letter.LogOffset()).Get(b.Snapshot).Bytes)
	}
}

// Discard is the message that a discarded letter was made from.
type Discard struct {
	Topic  string
	Offset int64
}

// DiscardOf returns that of a letter.
func DiscardOf(letter record.Record) Discard {
	offset, _ := record.OffsetIn(letter.Property(record.PropOriginID))
	return Discard{letter.Property(record.PropOrigin), offset}
}
