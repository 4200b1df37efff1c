package engine

import (
	"context"
	"time"

	"github.com/mq/mq/internal/clock"
)

// Tick stores a request's drafts, if it has any, and notes that a periodic message
// has been dealt with up to a time. It stores nothing if that was so already.
// It returns the time up to which it now has been.
func (s Schedule) Tick(ctx context.Context, name string, tick time.Time, r *Request) (time.Time, error) {
	last := tick.UnixNano()
	r.prepare = func(c *commit) error {
		stored, ok := c.LastTick(name)
		if ok && (stored >= last || len(r.Drafts) == 0) {
			last, r.Drafts = stored, nil
		} else {
			c.PutLastTick(name, last)
		}
		return nil
	}
	err := s.writer.room.measure(r)
	if err == nil {
		err = s.writer.do(ctx, r)
	}
	return time.Unix(0, last), err
}

// SleepUntil returns when the engine's wall clock shows a time, or ctx has ended.
func (s Schedule) SleepUntil(ctx context.Context, t time.Time) error {
	for {
		var jumped <-chan struct{}
		s.catalog.locked(func() { jumped = s.writer.delivery.timeJumped.wait() })
		now := s.catalog.clock.Now()
		if !now.Wall.Before(t) {
			return ctx.Err()
		}
		if err := await(ctx, s.catalog.clock, jumped, now.SteadyOf(clock.Ceil(t))); err != nil {
			return err
		}
	}
}
