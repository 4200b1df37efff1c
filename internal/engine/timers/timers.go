// Package timers fires what falls due. All timers are entries of the store's one due index,
// under an owner, a time and a log offset, so they are as durable as the commit that sets them.
//
// A [Kind] says which owners are its own and what firing does. To add one, give it an
// unused negative owner, list it in [Kinds], and set its timers with Batch.PutTimer.
//
// The package also has what waits for a time and needs a caller: changes to scheduled
// messages, the checks of halves, and the tickers of periodic messages.
package timers

import (
	"cmp"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

// Owner is one part of the due index.
type Owner struct {
	ID int64
	// Wall says that its times are on the wall clock, and not the steady one.
	Wall bool
}

// Kind is one kind of timer. Its timers fire in the order of their times, and then of their offsets.
type Kind struct {
	Owners []Owner
	// After is how long after its time a timer falls due.
	After time.Duration
	// Pause is how long the kind then rests, once it has caught up, so that a stream of timers shares commits.
	Pause time.Duration
	// PerCommit is how many may fire in one commit. Zero means commit.JobRows.
	PerCommit int
	// Frees says that firing only frees room, so that it is also worth doing when room is wanted.
	Frees bool
	// Fire acts on a timer, and deletes or replaces it. It reports false, having changed nothing,
	// if the commit cannot take it.
	Fire func(*commit.Batch, store.Timer) bool
}

// Timers is the Job that fires all kinds.
type Timers struct {
	kinds []*kind
	first map[int64]int64 // for each owner, a time before which it has no timer
}

type kind struct {
	Kind
	restsUntil int64
}

// Restore returns the Job for some kinds, which fire in that order within a commit.
func Restore(s *store.Snapshot, kinds ...Kind) *Timers {
	t := &Timers{first: map[int64]int64{}}
	for _, k := range kinds {
		k.PerCommit = cmp.Or(k.PerCommit, commit.JobRows)
		t.kinds = append(t.kinds, &kind{Kind: k})
		for _, owner := range k.Owners {
			if _, taken := t.first[owner.ID]; taken {
				store.Check(errs.New(errs.Invalid, "two kinds of timer have the owner %d", owner.ID))
			}
			t.first[owner.ID] = s.FirstDue(owner.ID, 0)
		}
	}
	return t
}

// steady returns the steady time at which an owner's timer that is set to at falls due.
func (k *kind) steady(owner Owner, at int64, now clock.Instant) int64 {
	switch {
	case at == clock.Never:
		return clock.Never
	case owner.Wall:
		at = now.SteadyOf(at)
	}
	return at + k.After.Milliseconds()
}

func (t *Timers) dueOf(k *kind, now clock.Instant) int64 {
	due := int64(clock.Never)
	for _, owner := range k.Owners {
		due = min(due, k.steady(owner, t.first[owner.ID], now))
	}
	return due
}

// Due implements commit.Job.
func (t *Timers) Due(now clock.Instant) int64 {
	due := int64(clock.Never)
	for _, k := range t.kinds {
		due = min(due, max(t.dueOf(k, now), k.restsUntil))
	}
	return due
}

// Run implements commit.Job.
func (t *Timers) Run(b *commit.Batch) {
	for _, k := range t.kinds {
		routine := b.Purpose == commit.Routine && k.restsUntil <= b.Head.Time
		if (routine || b.Purpose == commit.Reclaiming && k.Frees) && t.dueOf(k, b.Now) <= b.Head.Time {
			t.fire(b, k)
		}
	}
}

// dueTimer is a timer with its steady time.
type dueTimer struct {
	store.Timer
	due int64
}

func (t *Timers) fire(b *commit.Batch, k *kind) {
	var found []dueTimer
	for _, owner := range k.Owners {
		limit := len(found) + k.PerCommit
		for timer := range b.Timers(owner.ID, t.first[owner.ID]) {
			due := k.steady(owner, timer.At, b.Now)
			if due > b.Head.Time || len(found) == limit {
				break
			}
			found = append(found, dueTimer{timer, due})
		}
	}
	slices.SortFunc(found, func(a, b dueTimer) int { return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.Offset, b.Offset)) })
	for i, timer := range found {
		if i == k.PerCommit || i > 0 && !b.CanGoOn() || !k.Fire(b, timer.Timer) {
			break
		}
		b.Progress = true
	}
	next := make([]int64, len(k.Owners))
	for i, owner := range k.Owners {
		next[i] = b.FirstDue(owner.ID, t.first[owner.ID])
	}
	b.OnPublish(func(stored bool) {
		if !stored {
			return
		}
		for i, owner := range k.Owners {
			t.first[owner.ID] = next[i]
		}
		t.NoteStored(b)
		if t.dueOf(k, b.Now) > b.Head.Time {
			k.restsUntil = b.Head.Time + k.Pause.Milliseconds()
		}
	})
}

// NoteStored must be called after each commit that succeeds, to learn of the timers that it has set.
func (t *Timers) NoteStored(b *commit.Batch) {
	for owner, at := range b.EarliestTimers() {
		if first, known := t.first[owner]; known {
			t.first[owner] = min(first, at)
		}
	}
}
