// Package attach gives the servers of this module what they need of a broker
// beyond its public API.
package attach

import (
	"context"
	"io"
	"log/slog"
	"sync"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
)

// To describes a *mq.Broker. Package mq sets it.
var To func(broker io.Closer) Broker

// HasReady reports, without waiting, whether a *mq.Consumer could get a message now. Package mq sets it.
var HasReady func(ctx context.Context, consumer io.Closer) (bool, error)

// Broker is what a server may know of the broker that it serves.
type Broker struct {
	// Path is the absolute name of the file, with symbolic links resolved.
	Path     string
	ReadOnly bool
	MaxBytes int64 // It is 0 if there is no limit.
	Logger   *slog.Logger
	Closers  *Closers
	// CountSeek returns how many finished messages a Seek would replay, and how many unfinished ones it would skip.
	CountSeek func(group, topic string, to engine.Position) (replayed, skipped int64, err error)
}

// Closers are what a broker stops while it still has the file's lock. The zero value is empty.
type Closers struct {
	mu     sync.Mutex
	closed bool
	stops  []func()
}

// Start calls start, and has Run call the function that it returns, which must wait
// for no user code. After Run it gives errs.Closed, and starts nothing.
func (c *Closers) Start(start func() (stop func(), err error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errs.Closed
	}
	stop, err := start()
	if err == nil {
		c.stops = append(c.stops, stop)
	}
	return err
}

// Run calls stop for all that has been started. A second call waits for the first, and does nothing.
func (c *Closers) Run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, stop := range c.stops {
		stop()
	}
	c.closed, c.stops = true, nil
}
