package clock

import (
	"context"
	"time"
)

// Signal is a condition variable that can be selected on. Its owner's mutex guards it.
type Signal struct{ ch chan struct{} }

// Wait returns a channel that the next Wake closes.
func (s *Signal) Wait() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Wake releases all who wait.
func (s *Signal) Wake() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Await waits for news, or for a steady time that may be Never. It may
// return early, so its caller must look again.
func (c *Clock) Await(ctx context.Context, news <-chan struct{}, until int64) error {
	return c.AwaitEither(ctx, news, until, Never)
}

// AwaitEither is Await that also ends at a steady time in Unix nanoseconds, which may be Never.
func (c *Clock) AwaitEither(ctx context.Context, news <-chan struct{}, until, nanos int64) error {
	var due <-chan time.Time
	if until != Never || nanos != Never {
		sleep := c.Until(until)
		if nanos != Never {
			sleep = min(sleep, time.Duration(nanos-c.Now().Steady().UnixNano()))
		}
		timer := time.NewTimer(sleep)
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-news:
	case <-due:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// HasPassed reports whether a wall time in milliseconds, which may be Never, has come.
func (c *Clock) HasPassed(wall int64) bool { return wall != Never && wall <= c.Now().Wall.UnixMilli() }
