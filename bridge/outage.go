package bridge

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	minPause, maxPause = 50 * time.Millisecond, 5 * time.Second
	warnInterval       = time.Minute
)

// throttle lets one warning through in each warnInterval.
type throttle struct {
	mu   sync.Mutex
	last time.Time
}

func (t *throttle) allow() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < warnInterval {
		return false
	}
	t.last = time.Now()
	return true
}

// outage follows whether one kind of call is failing, and logs that sparingly.
type outage struct {
	log      *slog.Logger
	warnings throttle

	mu     sync.Mutex
	since  time.Time // It is zero while calls succeed.
	warned bool      // The log knows of the present outage.
}

// age returns how long calls have been failing.
func (o *outage) age() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.since.IsZero() {
		return 0
	}
	return time.Since(o.since)
}

// note records a call's outcome.
func (o *outage) note(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if err != nil {
		if o.since.IsZero() {
			o.since = now
		}
		if o.warnings.allow() {
			o.warned = true
			o.log.Warn("bridge: held up, will keep trying", "error", err)
		}
		return
	}
	if o.warned {
		o.log.Info("bridge: moving again", "after", now.Sub(o.since).Round(time.Millisecond))
	}
	o.since, o.warned = time.Time{}, false
}

// backOff pauses for half the outage's age, so that pauses grow exponentially.
func (o *outage) backOff(ctx context.Context) {
	pause(ctx, min(max(o.age()/2, minPause), maxPause))
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
