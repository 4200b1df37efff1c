// Package reclaim frees room. [Retention] and [Evict] raise topics' floors, which makes records
// dead, and the [Sweeper] deletes those. The other jobs clear up after deletions.
//
// Each works in steps of bounded size, and goes on from what is stored. None knows who is
// waiting for the room. All of it belongs to the writer.
package reclaim

import (
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/topics"
)

func isRunning(b *commit.Batch) bool {
	return b.Purpose == commit.Routine || b.Purpose == commit.Reclaiming
}

// orphans is the Job that deletes the delays and halves of deleted topics.
type orphans struct {
	log       *topics.Log
	from      int64 // no wait before this offset is an orphan
	deletions int   // Log.Deletions when it started from 0
}

// Orphans returns that Job.
func Orphans(log *topics.Log) commit.Job { return &orphans{log: log} }

func (o *orphans) Due(clock.Instant) int64 { return commit.DueIf(o.log.Head().Orphans) }

func (o *orphans) Run(b *commit.Batch) {
	if !b.Head.Orphans || !isRunning(b) {
		return
	}
	if deletions := o.log.Deletions(); deletions != o.deletions {
		o.from, o.deletions = 0, deletions
	}
	tx, next, seen := o.log.In(b), int64(0), 0
	b.Head.Orphans, b.Progress = false, true
	for w := range b.WaitsFrom(o.from) {
		if seen == commit.ChoreRows {
			b.Head.Orphans, next = true, w.Offset
			break
		}
		seen++
		if tx.ByID(w.TopicID) == nil {
			tx.DeleteWait(w)
		}
	}
	b.OnPublish(func(stored bool) {
		if stored {
			o.from = next
		}
	})
}

// Counter is the Job that keeps each topic's count of held messages up with its floor.
type Counter struct {
	log    *topics.Log
	groups *delivery.Groups
	hasRun bool
	behind bool // its last step has left rows to count
}

// NewCounter returns one.
func NewCounter(log *topics.Log, groups *delivery.Groups) *Counter {
	return &Counter{log: log, groups: groups}
}

// HasCaughtUp is false while a census may have very many rows to scan, as when Open has raised a floor far.
func (c *Counter) HasCaughtUp() bool { return len(c.log.Uncounted()) == 0 || c.hasRun && !c.behind }

// Due asks for a commit only if Stats might otherwise have many rows to scan.
func (c *Counter) Due(clock.Instant) int64 {
	const patience = time.Second
	if c.behind {
		return 0
	}
	for t := range c.log.Uncounted() {
		if t.State().HasRemovals() || c.groups.HasManyRows(t) {
			return c.log.Head().Time + patience.Milliseconds()
		}
	}
	return clock.Never
}

// Run counts some rows.
func (c *Counter) Run(b *commit.Batch) {
	if !isRunning(b) {
		return
	}
	budget := 2 * commit.ChoreRows
	for t := range c.log.Uncounted() {
		if budget > 0 {
			budget -= c.log.In(b).CountHeld(t, budget)
		}
	}
	c.hasRun, c.behind = true, budget <= 0
}

// Passer is the Job that moves cursors and floors past removed messages.
type Passer struct {
	log     *topics.Log
	groups  *delivery.Groups
	pending topics.Set // these may have removed messages directly before a cursor or the floor
}

// NewPasser returns one.
func NewPasser(log *topics.Log, groups *delivery.Groups) *Passer {
	return &Passer{log: log, groups: groups}
}

// Due implements commit.Job.
func (p *Passer) Due(clock.Instant) int64 { return commit.DueIf(len(p.pending) > 0) }

// Run implements commit.Job.
func (p *Passer) Run(*commit.Batch) {}

// Save passes what a commit has removed, and some of what earlier ones have. It must come before the groups are saved.
func (p *Passer) Save(b *commit.Batch) {
	for change := range p.log.In(b).Changes {
		if change.Removed {
			p.pending.Add(change.Topic)
		}
	}
	for t := range p.groups.Withdrawn {
		p.pending.Add(t)
	}
	if len(p.pending) == 0 {
		return
	}
	var passed []*topics.Topic
	for t := range p.pending {
		if p.log.In(b).State(t).Deleted || !p.groups.PassRemoved(b, t) {
			passed = append(passed, t)
		}
	}
	b.OnPublish(func(stored bool) {
		for _, t := range passed {
			if stored {
				delete(p.pending, t)
			}
		}
	})
}
