package timers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/ticks"
)

// ErrTickTaken says that a periodic message's history has changed since it was read.
var ErrTickTaken = errs.New(errs.Stale, "another call of SendEvery has dealt with this tick")

// Tickers is the periodic messages of a store. It knows the open tickers for a test that moves its clock and waits for them.
type Tickers struct {
	log   *topics.Log
	clock *clock.Clock

	mu     sync.Mutex // Its holder takes no other lock.
	open   []*Ticker
	jumped clock.Signal // the clock has been moved
	rested clock.Signal // a Ticker has gone to sleep, or has been closed
}

// NewTickers returns the Tickers of a store.
func NewTickers(log *topics.Log, c *clock.Clock) *Tickers { return &Tickers{log: log, clock: c} }

func (all *Tickers) locked(fn func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	fn()
}

// NoteTime wakes the sleeping tickers after a jump of the clock, which their timers do not notice.
func (all *Tickers) NoteTime() { all.locked(all.jumped.Wake) }

// AwaitTicks returns once every Ticker has dealt with what is due by now.
func (all *Tickers) AwaitTicks(ctx context.Context) error {
	now := all.clock.Now().Wall
	for {
		var busy bool
		var rested <-chan struct{}
		all.locked(func() {
			busy = slices.ContainsFunc(all.open, func(t *Ticker) bool { return !t.asleepUntil.After(now) })
			rested = all.rested.Wait()
		})
		if !busy {
			return nil
		}
		if err := all.clock.Await(ctx, rested, clock.Never); err != nil {
			return err
		}
	}
}

// Ticks is what is stored of a periodic message. A time that is not known is zero.
type Ticks struct {
	Name       string
	Last, Next time.Time
}

// Stored returns the Ticks of every name, in order.
func (all *Tickers) Stored() (list []Ticks, err error) {
	timeOf := func(tick int64) time.Time {
		if tick == 0 || tick == ticks.Never {
			return time.Time{}
		}
		return time.Unix(0, tick)
	}
	now := ticks.Nanos(all.clock.Now().Wall)
	err = all.log.Read(func(s *store.Snapshot) {
		for name := range s.TickNames() {
			list = append(list, Ticks{name, timeOf(s.LastTick(name)), timeOf(s.Ticks(name).Find(now).Run().Due)})
		}
	})
	return list, err
}

// Ticker serves one call of SendEvery.
type Ticker struct {
	all         *Tickers
	name        string
	asleepUntil time.Time // zero while the call is at work; guarded by all.mu
}

// Open returns a Ticker for the periodic message with a name. Close must follow.
func (all *Tickers) Open(name string) *Ticker {
	t := &Ticker{all: all, name: name}
	all.locked(func() { all.open = append(all.open, t) })
	return t
}

// Close says that the call has ended.
func (t *Ticker) Close() {
	t.all.locked(func() {
		t.all.open = slices.DeleteFunc(t.all.open, func(other *Ticker) bool { return other == t })
		t.all.rested.Wake()
	})
}

// History reads what is stored under the name.
func (t *Ticker) History() (history ticks.History, err error) {
	err = t.all.log.Read(func(s *store.Snapshot) { history = s.Ticks(t.name) })
	return history, err
}

// TickChange stores Next as the history of a periodic message and, unless it is zero, Sent as its last tick in Unix nanoseconds.
type TickChange struct {
	Name      string
	Old, Next ticks.History
	Sent      int64
}

// Apply fails with ErrTickTaken if the stored history differs from Old. For nil it does nothing.
func (c *TickChange) Apply(b *commit.Batch) error {
	if c == nil {
		return nil
	} else if !slices.Equal(b.Ticks(c.Name), c.Old) {
		return ErrTickTaken
	}
	b.PutTicks(c.Name, c.Next)
	if c.Sent != 0 {
		b.PutLastTick(c.Name, c.Sent)
	}
	return nil
}

// Sleep returns when the wall clock has reached until or is set back before from, or when ctx ends.
func (t *Ticker) Sleep(ctx context.Context, from, until time.Time) error {
	for all := t.all; ; {
		var now clock.Instant
		var jumped <-chan struct{}
		all.locked(func() {
			now, t.asleepUntil = all.clock.Now(), time.Time{}
			if ctx.Err() == nil && !now.Wall.Before(from) && now.Wall.Before(until) {
				jumped, t.asleepUntil = all.jumped.Wait(), until
				all.rested.Wake()
			}
		})
		if jumped == nil {
			return ctx.Err()
		}
		_ = all.clock.Await(ctx, jumped, now.SteadyOf(clock.Ceil(until))) // The next round sees that ctx has ended.
	}
}
