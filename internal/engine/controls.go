package engine

import (
	"context"
	"time"

	"github.com/mq/mq/internal/testhook"
)

// controls implements testhook.Engine.
type controls struct{ engine *Engine }

func (c controls) Now() time.Time { return c.engine.Now() }

func (c controls) SetDisk(disk testhook.Disk) error {
	return c.engine.writer.administer(context.Background(), func(*commit) error {
		c.engine.shared.store.SetHooks(disk)
		return nil
	})
}

func (c controls) AwaitChecks(ctx context.Context) error { return c.engine.Halves().awaitChecks(ctx) }

func (c controls) AwaitTicks(ctx context.Context) error { return awaitTicks(ctx, c.engine) }

func (c controls) StepClock(d time.Duration) { c.engine.shared.clock.Step(d) }

func (c controls) Advance(d time.Duration) error {
	e := c.engine
	e.shared.clock.Advance(d)
	e.shared.locked(func() {
		e.delivery.noteTimeLocked()
		e.writer.halves.news.wake()
	})
	defer e.writer.inbox.poke() // The writer's timer is for the old time.
	for more := true; more; {
		err := e.writer.betweenCommits(context.Background(), func() error {
			more = e.writer.nextDuty() <= e.shared.clock.Now().Millis()
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
