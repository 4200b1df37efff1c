// Package attach gives the servers of this module what they need of a broker
// beyond its public API.
//
// Package mq embeds a Port in Broker, a ProducerPort in Producer and a ConsumerPort in Consumer.
// A port's only method is unexported, so embedding adds nothing to mq's API, yet this package
// can call the method on a *mq.Broker without importing mq, and the compiler checks the argument.
package attach

import (
	"context"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/mq/mq/internal/errs"
)

// Port holds the description of the broker that embeds it.
type Port struct{ broker Broker }

// NewPort returns the Port for a broker to embed.
func NewPort(about Broker) Port { return Port{about} }

func (p *Port) about() Broker { return p.broker }

// To describes a *mq.Broker.
func To(broker interface{ about() Broker }) Broker { return broker.about() }

// ProducerPort holds what tools may ask of the producer that embeds it. M is mq.Message, and R is mq.SendResult.
type ProducerPort[M, R any] struct{ sendMixed Sender[M, R] }

// Sender does the work of SendMixed.
type Sender[M, R any] func(context.Context, []M) ([]R, error)

// NewProducerPort returns the ProducerPort for a producer to embed.
func NewProducerPort[M, R any](sendMixed Sender[M, R]) ProducerPort[M, R] {
	return ProducerPort[M, R]{sendMixed}
}

func (p *ProducerPort[M, R]) sender() Sender[M, R] { return p.sendMixed } //nolint:unused // SendMixed calls it through a generic interface.

// SendMixed has a *mq.Producer store any mix of messages, all or none, as SendTx does where there is an Update.
func SendMixed[M, R any](ctx context.Context, producer interface{ sender() Sender[M, R] }, messages []M) ([]R, error) {
	return producer.sender()(ctx, messages)
}

// ConsumerPort holds what servers may ask of the consumer that embeds it.
type ConsumerPort struct{ hasReady Probe }

// Probe answers HasReady.
type Probe func(context.Context) (ready bool, err error)

// NewConsumerPort returns the ConsumerPort for a consumer to embed.
func NewConsumerPort(hasReady Probe) ConsumerPort { return ConsumerPort{hasReady} }

func (p *ConsumerPort) probe() Probe { return p.hasReady }

// HasReady reports, without waiting, whether a *mq.Consumer could get a message now.
func HasReady(ctx context.Context, consumer interface{ probe() Probe }) (bool, error) {
	return consumer.probe()(ctx)
}

// Broker is what a server may know of the broker that it serves. Options have their defaults filled in.
type Broker struct {
	// Path is the absolute name of the file, with symbolic links resolved.
	Path                   string
	ReadOnly, UnsafeNoSync bool
	MaxBytes               int64 // 0 if there is no limit
	MaxMessageSize         int
	Retention              time.Duration
	Logger                 *slog.Logger
	Closers                *Closers
	// CountSeek returns how many finished messages a Seek would replay, and how many unfinished ones it would skip.
	CountSeek func(group, topic string, to Position) (replayed, skipped int64, err error)
	// DueAt returns when the message at a log offset is due, if it is scheduled.
	DueAt func(logOffset int64) (time.Time, bool)
	// RetryAt is RetryNow for those of a group's messages at some log offsets that await a retry. It returns how many did.
	RetryAt func(ctx context.Context, group string, offsets iter.Seq[int64]) (int, error)
}

// Position is mq.Latest, mq.At(Time) if Timed is set, or else mq.Earliest.
type Position struct {
	Latest, Timed bool
	Time          time.Time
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
