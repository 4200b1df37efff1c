package ticks

import (
	"time"

	"github.com/mq/mq/internal/errs"
)

// Daily is the schedule of mq.Daily.
type Daily struct {
	Hour, Minute int
	Zone         *time.Location
}

// Validate says why there is no such time.
func (d Daily) Validate() error {
	if d.Zone == nil {
		return errs.New(errs.Invalid, "Daily's Location is nil")
	} else if d.Hour < 0 || d.Hour > 23 || d.Minute < 0 || d.Minute > 59 {
		return errs.New(errs.Invalid, "Daily's time is %02d:%02d; it must be from 00:00 to 23:59", d.Hour, d.Minute)
	}
	return nil
}

// Next returns the first tick after t, or the zero time if d is invalid.
func (d Daily) Next(t time.Time) time.Time {
	if d.Validate() != nil {
		return time.Time{}
	}
	year, month, day := t.In(d.Zone).Date()
	for ; ; day++ {
		tick, ok := d.tickAt(time.Date(year, month, day, d.Hour, d.Minute, 0, 0, time.UTC))
		if ok && tick.After(t) {
			return tick
		}
	}
}

// tickAt returns the tick for a reading of the zone's clocks, which is given as if in UTC.
// There is none if the zone skips the whole date. time.Date would not do: near a change
// of the zone's offset, it does not say which offset it takes.
func (d Daily) tickAt(reading time.Time) (time.Time, bool) {
	withOffsetAt := func(t time.Time) time.Time {
		_, offset := t.In(d.Zone).Zone()
		return reading.Add(-time.Duration(offset) * time.Second).In(d.Zone)
	}
	candidates := [...]time.Time{withOffsetAt(reading.AddDate(0, 0, -1)), withOffsetAt(reading.AddDate(0, 0, 1))}
	for _, whatMustMatch := range [...]string{time.DateTime, time.DateOnly} {
		for _, tick := range candidates {
			if tick.Format(whatMustMatch) == reading.Format(whatMustMatch) {
				return tick, true
			}
		}
	}
	return time.Time{}, false
}

// Every is the schedule of mq.Every.
type Every time.Duration

// Validate refuses an interval that is too short.
func (e Every) Validate() error {
	if time.Duration(e) < time.Millisecond {
		return errs.New(errs.Invalid, "the interval is %v, the minimum is 1ms", time.Duration(e))
	}
	return nil
}

// Next returns the first tick after t.
func (e Every) Next(t time.Time) time.Time {
	return t.UTC().Truncate(time.Duration(e)).Add(time.Duration(e))
}

// Latest returns the last tick up to now, given one that has come. It looks back
// from now over ever longer stretches, so that a long stop costs few calls of after.
// A schedule that counts from whatever time it is given must be walked instead.
func Latest(after func(time.Time) time.Time, tick, now time.Time) time.Time {
	follows := func(next, t time.Time) bool { return next.After(t) && !next.After(now) }
	second := after(tick)
	if !follows(second, tick) {
		return tick
	}
	hasFixedTicks := after(second.Add(-time.Nanosecond)).Equal(second)
	for back := time.Millisecond; hasFixedTicks && back > 0 && now.Add(-back).After(tick); back *= 2 {
		if found := after(now.Add(-back)); follows(found, tick) {
			tick = found
			break
		}
	}
	for next := after(tick); follows(next, tick); next = after(tick) {
		tick = next
	}
	return tick
}
