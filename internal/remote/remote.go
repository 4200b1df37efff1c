// Package remote is the one door to a store in another process. A client implements [Store],
// and [Connect] puts mq's own Producer and Consumer on top of it, so validation, compression,
// hooks, middleware and timeouts are the same everywhere. The client imports nothing of the
// engine: the types that cross the door have their names here.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/mq/mq/internal/engine"
)

// Store is all that a Conn needs of a store. Its methods are called from many goroutines.
//
// The ID in a draft's record is unique to the Conn but for its last 16 digits, which are
// zeros. The Store fills those in, and gives the ID in Result.FirstID unless they are the log offset.
type Store interface {
	engine.Appender
	// Join adds a member to a group. The options are valid, and have their defaults filled in.
	Join(MemberOptions) (Leaser, error)
	// Drain has Join and every Leaser's Next give errs.Closed, and waits for the handlers that
	// AddHandlers has counted, or for ctx. Appends and answers go on working.
	Drain(context.Context) error
	// Close closes every Leaser, and returns once each accepted request and answer has ended. It may be called again.
	Close() error
}

// Options describe a Store.
type Options struct {
	// Name is what the errors of [Unsupported] call the store, such as "a RocketMQ cluster".
	Name string
	// Lacks lists the fields that the store cannot honour, such as "Message.DedupKey",
	// "ProducerOptions.Trace" or "ConsumerOptions.Weights". One that is not zero is refused,
	// a Message's after the hooks have run. Connect panics for a field that does not exist.
	Lacks []string
	// MaxMessageSize and Logger are as in mq.Options.
	MaxMessageSize int
	Logger         *slog.Logger
}

// ErrUnreachable reports a call that has changed nothing, because it could not reach the store.
var ErrUnreachable = errors.New("mq: unreachable")

// Unsupported returns the error for an option or a call that a store cannot honour.
func Unsupported(feature, store string) error {
	return fmt.Errorf("mq: %s is not available with %s: %w", feature, store, errors.ErrUnsupported)
}

// Connect returns an mq.Conn over a Store. It is called as
//
//	conn, err := remote.Connect(new(mq.Broker), store, opts)
//
// The Broker is only a way to reach package mq's code through its [Door].
func Connect[Conn any](door interface {
	connect(Store, Options) (Conn, error)
}, s Store, opts Options) (Conn, error) {
	return door.connect(s, opts)
}

// Connector is a type without state whose method builds an mq.Conn.
type Connector[Conn any] interface {
	Connect(Store, Options) (Conn, error)
}

// Door is embedded in mq.Broker. Its methods are unexported, so it adds nothing to mq's API,
// and it holds mq's Connector as a type, so its zero value serves Connect.
type Door[Conn any, C Connector[Conn]] struct{ host *Host }

func (Door[Conn, C]) connect(s Store, opts Options) (Conn, error) {
	var connector C
	return connector.Connect(s, opts)
}
