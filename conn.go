package mq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/oneway"
	"github.com/mq/mq/internal/testhook"
)

// conn is what the producers and consumers of one store share. They send and receive through
// appender and join alone, so the same code serves a store that is not in this process.
type conn struct {
	appender engine.Appender
	join     func(delivery.MemberOptions) (engine.Leaser, error)
	// broker is nil unless the store is in this process, which Update, transactions and periodic messages need.
	broker *Broker

	opts     Options
	guard    *guard.Guard
	idPrefix string // the random half of message ids

	// life ends when the store is closed, and that of each producer with it.
	life   context.Context
	cancel context.CancelFunc
	// handlersLife ends when the deadline of Shutdown is near.
	handlersLife context.Context
	stopHandlers context.CancelFunc

	oneway    oneway.Losses[*Producer]
	traceLost atomic.Int64
	observer  atomic.Pointer[testhook.Observer]
}

// newConn takes options that have their defaults filled in.
func newConn(appender engine.Appender, join func(delivery.MemberOptions) (engine.Leaser, error), opts Options, g *guard.Guard) *conn {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	c := &conn{appender: appender, join: join, opts: opts, guard: g, idPrefix: fmt.Sprintf("%X", random)}
	c.life, c.cancel = context.WithCancel(context.Background())
	c.handlersLife, c.stopHandlers = context.WithCancel(context.Background())
	return c
}

// needBroker refuses a feature that works only on a store in this process, if this is not one.
func (c *conn) needBroker(feature string) error {
	if c.broker == nil {
		return fmt.Errorf("mq: %s needs a Broker in this process: %w", feature, errors.ErrUnsupported)
	}
	return nil
}

// loseOneway logs and counts messages that had no callback and were not stored. from is nil for those of a Log.
func (c *conn) loseOneway(from *Producer, loss oneway.Loss) {
	c.guard.Log(slog.LevelError, "a one-way send failed", slog.String("topic", loss.Topic), slog.Any("error", loss.Cause))
	c.oneway.Add(from, loss)
}
