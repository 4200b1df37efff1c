package remote

import (
	"context"
	"time"

	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/ticks"
)

// Tickers is a Store that has periodic messages. Its Append honours Request.With.
type Tickers interface {
	// OpenTicker serves one call of SendEvery, which ends with ctx.
	OpenTicker(ctx context.Context, name string) Ticker
}

// Ticker has the methods of timers.Ticker.
type Ticker interface {
	History() (ticks.History, error)
	Sleep(ctx context.Context, from, until time.Time) error
	Close()
}

// TickChange is the type of Request.With.
type TickChange = timers.TickChange

// ErrTickTaken refuses a TickChange.
var ErrTickTaken = timers.ErrTickTaken
