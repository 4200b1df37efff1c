package engine

import (
	"context"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
	"github.com/mq/mq/internal/ticks"
)

// ErrTickTaken says that a periodic message's history has changed since it was read.
var ErrTickTaken = errs.New(errs.Stale, "another call of SendEvery has dealt with this tick")

// Ticker serves one call of SendEvery.
type Ticker struct {
	engine *Engine
	name   string
	asleep *tickerSleep // nil while the call is at work; guarded by the engine's mutex
}

// tickerSleep is the wall times between which a Ticker has nothing to do.
type tickerSleep struct{ from, until time.Time }

func (s *tickerSleep) covers(now time.Time) bool {
	return s != nil && !now.Before(s.from) && now.Before(s.until)
}

// tickers is the open Tickers, for a test that waits for them. The engine's mutex guards it.
type tickers struct {
	open   []*Ticker
	rested signal // one has gone to sleep, or has been closed
}

// NewTicker returns a Ticker for the periodic message with a name. Close must follow.
func NewTicker(e *Engine, name string) *Ticker {
	t := &Ticker{engine: e, name: name}
	e.shared.locked(func() { e.tickers.open = append(e.tickers.open, t) })
	return t
}

// Close says that the call has ended.
func (t *Ticker) Close() {
	all := &t.engine.tickers
	t.engine.shared.locked(func() {
		all.open = slices.DeleteFunc(all.open, func(other *Ticker) bool { return other == t })
		all.rested.wake()
	})
}

// History reads what is stored under the name.
func (t *Ticker) History() (history ticks.History, err error) {
	err = t.engine.shared.read(captureNothing, func(s *store.Snapshot) { history = s.Ticks(t.name) })
	return history, err
}

// Save replaces the history, in one commit with a request's drafts. It gives
// ErrTickTaken, and stores nothing, unless the stored history is still old.
func (t *Ticker) Save(ctx context.Context, old, next ticks.History, r *Request) error {
	r.prepare = func(c *commit) error {
		if !slices.Equal(c.Ticks(t.name), old) {
			return ErrTickTaken
		}
		c.PutTicks(t.name, next)
		return nil
	}
	return t.engine.Append(ctx, r)
}

// Sleep returns when the wall clock has reached until or is set back before from, or when ctx ends.
func (t *Ticker) Sleep(ctx context.Context, from, until time.Time) error {
	e, sleep := t.engine, &tickerSleep{from, until}
	for {
		var now clock.Instant
		var jumped <-chan struct{}
		e.shared.locked(func() {
			now, jumped, t.asleep = e.shared.clock.Now(), e.delivery.timeJumped.wait(), nil
			if ctx.Err() == nil && sleep.covers(now.Wall) {
				t.asleep = sleep
				e.tickers.rested.wake()
			}
		})
		if t.asleep == nil {
			return ctx.Err()
		}
		_ = await(ctx, e.shared.clock, jumped, now.SteadyOf(clock.Ceil(until))) // The next round sees that ctx has ended.
	}
}

// awaitTicks returns once every Ticker has dealt with what is due by now.
func awaitTicks(ctx context.Context, e *Engine) error {
	now := e.Now()
	for {
		var busy bool
		var rested <-chan struct{}
		e.shared.locked(func() {
			busy = slices.ContainsFunc(e.tickers.open, func(t *Ticker) bool { return t.asleep == nil || !t.asleep.until.After(now) })
			rested = e.tickers.rested.wait()
		})
		if !busy {
			return nil
		}
		if err := await(ctx, e.shared.clock, rested, clock.Never); err != nil {
			return err
		}
	}
}
