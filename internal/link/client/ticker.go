package client

import (
	"context"
	"time"

	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
	"github.com/mq/mq/internal/ticks"
)

// ticker is a remote.Ticker that goes by this machine's clock.
type ticker struct {
	ctx   context.Context
	calls *caller
	name  string
}

// OpenTicker implements remote.Tickers.
func (c *Client) OpenTicker(ctx context.Context, name string) remote.Ticker {
	return ticker{ctx, c.caller, name}
}

func (t ticker) History() (ticks.History, error) {
	return retry[ticks.History](t.ctx, t.calls, link.Ticks, link.Lookup{Name: []byte(t.name)})
}

func (ticker) Sleep(ctx context.Context, from, until time.Time) error {
	const longestNap = time.Minute // A timer does not notice that the wall clock is set.
	for now := time.Now().Round(0); ctx.Err() == nil && !now.Before(from) && now.Before(until); now = time.Now().Round(0) {
		select {
		case <-time.After(min(until.Sub(now), longestNap)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (ticker) Close() {}
