// Package outage paces and reports calls that keep failing.
package outage

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// MinPause is the shortest pause of BackOff.
	MinPause     = 50 * time.Millisecond
	maxPause     = 5 * time.Second
	warnInterval = time.Minute
)

// Throttle lets one warning through in each warnInterval.
type Throttle struct {
	mu   sync.Mutex
	last time.Time
}

// Allow reports whether a warning may be given now.
func (t *Throttle) Allow() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < warnInterval {
		return false
	}
	t.last = time.Now()
	return true
}

// Tracker follows whether one kind of call is failing, and logs that sparingly.
type Tracker struct {
	Log      *slog.Logger
	warnings Throttle

	mu     sync.Mutex
	since  time.Time // It is zero while calls succeed.
	warned bool      // The log knows of the present outage.
}

// Age returns how long calls have been failing.
func (o *Tracker) Age() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.since.IsZero() {
		return 0
	}
	return time.Since(o.since)
}

// Note records a call's outcome.
func (o *Tracker) Note(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if err != nil {
		if o.since.IsZero() {
			o.since = now
		}
		if o.warnings.Allow() {
			o.warned = true
			o.Log.Warn("bridge: held up, will keep trying", "error", err)
		}
		return
	}
	if o.warned {
		o.Log.Info("bridge: moving again", "after", now.Sub(o.since).Round(time.Millisecond))
	}
	o.since, o.warned = time.Time{}, false
}

// BackOff pauses for half the outage's age, so that pauses grow exponentially.
func (o *Tracker) BackOff(ctx context.Context) {
	Pause(ctx, min(max(o.Age()/2, MinPause), maxPause))
}

// Pause waits for some time, or until ctx ends.
func Pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
