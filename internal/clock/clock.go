// Package clock gives a broker two times. Wall time is what the system says,
// and is for the moments that users name. Steady time is for the waits that the
// engine counts itself: it follows wall time, but goes on where it was when the
// system's clock is set back, so that no such wait outlasts its own length.
package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Never is the time, in milliseconds, of what does not happen.
const Never = math.MaxInt64

const (
	// A smaller difference between the wall and monotonic clocks is not taken for a step.
	minStep = time.Second
	// Timers miss a suspend and a forward step, so a sleeper looks at the clock this often.
	longestSleep = time.Minute
	// The time of testing/synctest has neither, and each needless look would slow its tests.
	longestFakeSleep = 365 * 24 * time.Hour
)

// Instant is one reading of a Clock.
type Instant struct {
	Wall time.Time
	// Skew is how far steady time is ahead of wall time.
	Skew time.Duration
}

// Steady returns the steady time.
func (i Instant) Steady() time.Time { return shifted(i.Wall, i.Skew) }

// shifted is t.Add(d). It is called for each message and d is mostly 0, so it skips that case.
func shifted(t time.Time, d time.Duration) time.Time {
	if d == 0 {
		return t
	}
	return t.Add(d)
}

// Millis returns the steady time in Unix milliseconds.
func (i Instant) Millis() int64 { return i.Wall.UnixMilli() + i.Skew.Milliseconds() }

// After returns the first steady millisecond that is not before d from now.
func (i Instant) After(d time.Duration) int64 { return Ceil(i.Steady().Add(d)) }

// SteadyOf converts a wall time in milliseconds, which may be Never.
func (i Instant) SteadyOf(wall int64) int64 {
	if wall == Never {
		return Never
	}
	return wall + i.Skew.Milliseconds()
}

// Ceil rounds a time up to Unix milliseconds. The result is positive, and far from overflowing.
func Ceil(t time.Time) int64 {
	const farthest = 1 << 52 // seconds
	switch {
	case t.Unix() > farthest:
		return farthest * 1000
	case t.Unix() < 1:
		return 1
	}
	return t.Add(time.Millisecond - 1).UnixMilli()
}

// Clock is safe for concurrent use.
type Clock struct {
	origin  time.Time
	mu      sync.Mutex // held to replace setting
	setting atomic.Pointer[setting]
}

type setting struct {
	skew  time.Duration
	drift time.Duration // The wall clock had gained this much on the monotonic one when skew was set.
	// Tests move the clock by these. Only stepped counts as drift.
	advanced, stepped time.Duration
	canStep           bool
}

// New returns a Clock that goes on from a store's last steady time and skew.
func New(last int64, skew time.Duration) *Clock {
	c := &Clock{origin: time.Now()}
	closedFor := c.origin.Add(skew).Sub(time.UnixMilli(last))
	skew = skewAfter(closedFor, skew)
	// Inside testing/synctest, a time has no monotonic reading for Round to strip.
	c.setting.Store(&setting{skew: skew.Round(time.Millisecond), canStep: c.origin != c.origin.Round(0)})
	return c
}

// Now reads the clock.
func (c *Clock) Now() Instant {
	s := c.setting.Load()
	system := time.Now()
	if (c.driftAt(system, s) - s.drift).Abs() >= minStep {
		s = c.change(func(s *setting) {
			system = time.Now()
			s.noteDrift(c.driftAt(system, s))
		})
	}
	return Instant{shifted(system.Round(0), s.advanced+s.stepped), s.skew}
}

func (c *Clock) driftAt(system time.Time, s *setting) time.Duration {
	return time.Duration(system.UnixNano()-c.origin.UnixNano()) - system.Sub(c.origin) + s.stepped
}

// noteDrift adjusts the skew if the wall clock has been stepped since the last call.
func (s *setting) noteDrift(drift time.Duration) {
	if step := drift - s.drift; step.Abs() >= minStep {
		s.skew, s.drift = skewAfter(step, s.skew).Round(time.Millisecond), drift
	}
}

// skewAfter returns the skew that follows a jump of the wall clock. A forward jump
// moves steady time too, since it may be a suspend or time spent closed. The
// exception is one of the skew's own length, which is taken to undo the step back.
func skewAfter(jump, skew time.Duration) time.Duration {
	switch {
	case jump <= -minStep:
		return skew - jump
	case jump > 0 && (jump-skew).Abs() < max(skew/100, minStep):
		return max(skew-jump, 0)
	}
	return skew
}

func (c *Clock) change(edit func(*setting)) *setting {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := *c.setting.Load()
	edit(&s)
	c.setting.Store(&s)
	return &s
}

// Until returns how long to sleep for a steady time in milliseconds. It cuts a
// long sleep short, so whoever wakes must read the clock again.
func (c *Clock) Until(ms int64) time.Duration {
	longest := longestFakeSleep
	if c.setting.Load().canStep {
		longest = longestSleep
	}
	now := c.Now().Steady()
	return time.UnixMilli(min(ms, now.Add(longest).UnixMilli())).Sub(now)
}

// Advance lets time pass at once. The caller wakes those who sleep.
func (c *Clock) Advance(d time.Duration) { c.change(func(s *setting) { s.advanced += d }) }

// Step moves the wall clock as if it had been set.
func (c *Clock) Step(d time.Duration) {
	c.change(func(s *setting) {
		s.stepped += d
		s.canStep = true
	})
}
