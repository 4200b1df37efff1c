package engine

import (
	"context"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/repair"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/testhook"
)

// These are the parts' types that package mq handles.
type (
	Draft    = topics.Draft
	Result   = topics.Result
	Due      = topics.Due
	Position = topics.Position
	Progress = repair.Progress
)

// Log returns the topics, for reading.
func (e *Engine) Log() *topics.Log { return e.log }

// Groups returns the groups.
func (e *Engine) Groups() *delivery.Groups { return e.groups }

// Halves returns the half messages.
func (e *Engine) Halves() *timers.Halves { return e.halves }

// Tickers returns what serves periodic messages.
func (e *Engine) Tickers() *timers.Tickers { return e.tickers }

// Queue returns the queue of commits.
func (e *Engine) Queue() *commit.Queue { return e.queue }

// Repair returns the long operations on the whole store.
func (e *Engine) Repair() repair.Parts {
	return repair.Parts{Queue: e.queue, Log: e.log, Groups: e.groups, Disk: e.room, ReadOnly: e.opts.ReadOnly}
}

// Path returns the absolute name of the store's file.
func (e *Engine) Path() string { return e.store.Path() }

// Now returns the time on the engine's wall clock.
func (e *Engine) Now() time.Time { return e.clock.Now().Wall }

// DueAfter is topics.DueAfter from now.
func (e *Engine) DueAfter(d time.Duration) Due { return topics.DueAfter(e.clock.Now(), d) }

// Err returns why the engine takes no writes, or nil if it does.
func (e *Engine) Err() error { return e.queue.Err() }

// Flush returns once all that has been accepted or answered so far is on disk.
func (e *Engine) Flush(ctx context.Context) error { return e.queue.Flush(ctx) }

// Controls returns the hooks for tests.
func (e *Engine) Controls() testhook.Engine { return controls{e} }

// controls implements testhook.Engine.
type controls struct{ *Engine }

func (c controls) SetDisk(disk testhook.Disk) error {
	return c.queue.DoAlone(context.Background(), func(*commit.Batch) error {
		c.store.SetHooks(disk)
		return nil
	})
}

func (c controls) AwaitChecks(ctx context.Context) error { return c.halves.AwaitChecks(ctx) }

func (c controls) AwaitTicks(ctx context.Context) error { return c.tickers.AwaitTicks(ctx) }

func (c controls) Ending(group, topic string, offset int64) (string, error) {
	why, ended, err := c.groups.Ending(group, topic, offset)
	if !ended {
		return "", err
	}
	return why.String(), nil
}

func (c controls) StepClock(d time.Duration) { c.clock.Step(d) }

func (c controls) Advance(d time.Duration) error {
	c.clock.Advance(d)
	c.groups.NoteTime()
	c.tickers.NoteTime()
	c.halves.Wake()
	return c.queue.CatchUp(context.Background())
}
