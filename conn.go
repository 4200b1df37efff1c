package mq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/oneway"
	"github.com/mq/mq/internal/remote"
	"github.com/mq/mq/internal/testhook"
)

// Conn is what a program needs to send and consume, wherever the store is. A [*Broker] is one, and so
// are the results of mqhttp.Dial and bridge.Dial. Its methods are documented on Broker.
//
// An option, a field of a Message or a call that a Conn cannot honour gives [errors.ErrUnsupported],
// at once and by name. Only a Broker has Update.
type Conn interface {
	NewProducer(ProducerOptions) (*Producer, error)
	NewConsumer(ConsumerOptions) (*Consumer, error)
	Shutdown(context.Context) error
	Close() error
}

var _ Conn = (*Broker)(nil)

// conn is what the producers and consumers of one store share. They send and receive through
// appender and join alone, so the same code serves a store that is not in this process.
type conn struct {
	appender engine.Appender
	join     func(delivery.MemberOptions) (engine.Leaser, error)
	// broker is nil unless the store is in this process, which Update needs.
	broker *Broker
	// openTicker is nil if the store has no periodic messages.
	openTicker func(ctx context.Context, name string) remote.Ticker
	tickers    runningTickers
	// transactor is nil if the store has no transactions.
	transactor engine.Transactor

	opts     Options
	lacks    remote.Refusals[Message]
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

// shutDown is Shutdown, given how to wait for handlers and how to close.
func (c *conn) shutDown(ctx context.Context, drain func(context.Context) error, closeAll func() error) error {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		defer time.AfterFunc(left-min(left/5, 3*time.Second), c.stopHandlers).Stop()
	}
	if err := drain(ctx); err != nil {
		return errors.Join(err, closeAll())
	}
	return closeAll()
}

// remoteDoor is how package remote reaches connector. The alias keeps the embedded field unexported.
type remoteDoor = remote.Door[Conn, connector]

// connector implements remote.Connector.
type connector struct{}

func (connector) Connect(store remote.Store, about remote.Options) (Conn, error) {
	opts := Options{MaxMessageSize: about.MaxMessageSize, Logger: about.Logger}
	if err := opts.fill(); err != nil {
		return nil, err
	}
	c := newConn(store, store.Join, opts, guard.New(opts.Logger))
	c.transactor, _ = store.(engine.Transactor)
	if c.transactor == nil {
		about.Lacks = slices.Concat(about.Lacks, []string{"ProducerOptions.Check", "ProducerOptions.CheckInterval", "ProducerOptions.MaxChecks"})
	}
	if tickers, ok := store.(remote.Tickers); ok {
		c.openTicker = tickers.OpenTicker
	}
	c.lacks = remote.RefusalsOf[Message](about)
	return &remoteConn{c, store, remote.RefusalsOf[ProducerOptions](about), remote.RefusalsOf[ConsumerOptions](about)}, nil
}

// remoteConn is a Conn whose store is not in this process.
type remoteConn struct {
	conn          *conn
	store         remote.Store
	producerLacks remote.Refusals[ProducerOptions]
	consumerLacks remote.Refusals[ConsumerOptions]
}

func (r *remoteConn) NewProducer(opts ProducerOptions) (*Producer, error) {
	if err := r.producerLacks.Check(&opts); err != nil {
		return nil, err
	}
	return newProducer(r.conn, opts)
}

func (r *remoteConn) NewConsumer(opts ConsumerOptions) (*Consumer, error) {
	if err := r.consumerLacks.Check(&opts); err != nil {
		return nil, err
	}
	return newConsumer(r.conn, opts)
}

func (r *remoteConn) Shutdown(ctx context.Context) error {
	return r.conn.shutDown(ctx, r.store.Drain, r.Close)
}

func (r *remoteConn) Close() error {
	r.conn.cancel()
	err := r.store.Close()
	return errors.Join(err, r.conn.oneway.ReportAll())
}
