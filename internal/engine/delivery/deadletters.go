package delivery

import (
	"context"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// deadLetters is the Job that moves the messages which groups have given up to their dead-letter topics.
type deadLetters struct{ *Groups }

// DeadLetters returns that Job.
func (g *Groups) DeadLetters() commit.Job { return deadLetters{g} }

func (d deadLetters) Due(clock.Instant) int64 { return commit.DueIf(d.hasGivenUp.Load()) }

func (d deadLetters) Run(b *commit.Batch) {
	if !d.hasGivenUp.Load() || b.Purpose != commit.Routine && b.Purpose != commit.Closing {
		return
	}
	var claims Claims
	b.OnPublish(func(stored bool) { claims.End(stored) })
	// A group whose letter finds no room must not hold up another, whose letter may free some.
	blocked := map[*subscription]bool{}
	for len(claims) < commit.JobRows && !b.IsBusy() {
		s, offset := d.next(blocked)
		if s == nil {
			return
		}
		r, line := b.Record(offset), space.Freeing
		if finished, groups := d.progressOf(b, s, r); r != nil && finished < groups {
			line = space.Moving
		}
		if !b.Fits(line, len(r)) {
			blocked[s] = true
		} else if c, ok := d.claim(s, offset); ok {
			claims = append(claims, c)
			d.write(b, c, r)
		}
	}
}

// next returns a subscription that has a message to give up, and the offset of that.
func (d deadLetters) next(except map[*subscription]bool) (*subscription, int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s := range d.givenUp {
		if offset := s.state.FirstGivenUp(); offset == group.None {
			delete(d.givenUp, s)
		} else if !except[s] {
			return s, offset
		}
	}
	d.hasGivenUp.Store(len(d.givenUp) > 0)
	return nil, 0
}

// claim reports false if another message has been given up ahead of the one at an offset meanwhile.
func (d deadLetters) claim(s *subscription, offset int64) (claim, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.state.FirstGivenUp() != offset {
		return claim{}, false
	}
	defer s.markUnsavedLocked()
	return claim{s.state.ClaimGivenUp(), s}, true
}

func (d deadLetters) write(b *commit.Batch, c claim, r record.Record) {
	if r == nil {
		_ = d.log.SetAside(c.Offset) // Nobody is waiting for the error.
		return
	}
	letter := topics.SentBack(r, record.DeadPrefix+c.sub.group, c.sub.topic().Name(), c.Attempts, d.errorText(c.Cause))
	d.log.In(b).AppendCopy(&letter)
}

// dying returns how many messages have been given up, and are not dead letters yet.
func (g *Groups) dying() (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, subscriptions := range g.byName {
		for _, s := range subscriptions {
			n += s.state.Count(group.GivenUp) + s.state.Count(group.Settled)
		}
	}
	return n
}

// AwaitDeadLetters returns once the messages that have been given up by now are dead letters, or cannot be made so.
func (g *Groups) AwaitDeadLetters(ctx context.Context) {
	for left := g.dying(); left > 0 && g.queue.Flush(ctx) == nil; {
		now := g.dying()
		if now >= left {
			return
		}
		left = now
	}
}
