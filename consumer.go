package mq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/record"
)

// ConsumerOptions configure a Consumer. Topic or Topics is required, and so is
// Group unless Broadcast is set.
type ConsumerOptions struct {
	// Group is the name under which the position is stored. Its consumers share the messages.
	Group string
	// Topic is the topic to read. It is created on first use.
	Topic string
	// Topics are up to 1024 topics to read instead of Topic. Their messages come in the
	// order in which they were stored, unless there are Weights. The other options apply
	// to all of them, but Ordered keeps each topic's keys apart.
	Topics []string
	// Weights has a number from 0 to 1,000,000 for each of Topics. While several topics
	// have work, they share the deliveries in that proportion. A topic with 0 is read only
	// when none with more has work, so {1, 0} gives the first topic strict priority.
	Weights []int
	// Namespace is put before the names of the group and the topics, as in RocketMQ.
	Namespace string

	// Tags selects the messages that have any of these, compared as text. With none, it selects all.
	Tags []string
	// Where selects by an SQL92 expression over the properties, with the tag as TAGS.
	Where string

	// KeepFilter is for a tool that joins a group which is not its own. The store remembers each
	// group's Tags, Where and Ordered, and with this NewConsumer gives [ErrOtherFilter] instead
	// of changing the filter, or of turning Ordered off.
	KeepFilter bool

	// Start is where a new group begins: Earliest, which is the default, Latest or At(t).
	Start Position

	// Ordered delivers one message of each OrderKey at a time, in the order sent.
	Ordered bool

	// Broadcast reads without a Group. The position is then private, is kept only in
	// memory, and keeps no message from expiring.
	Broadcast bool

	// Concurrency is how many handlers Consume or ConsumeBatch runs at once. The default is 1.
	Concurrency int

	// Timeout limits one call of a handler. At the limit its context is cancelled, and the attempt
	// fails unless the handler promptly returns an error that spends none, such as [Outage].
	// Promptly is within as long again, from 100 ms to a second. A handler that runs on after
	// that no longer counts against Concurrency, Shutdown does not wait for it, and it may
	// overlap its own retry and later messages of its keys. The default is no limit.
	Timeout time.Duration

	// Middleware wraps the Handler of Consume, the first outermost. It runs after the
	// Hooks' Before and within Timeout. ConsumeBatch refuses a consumer that has any.
	Middleware []func(Handler) Handler

	// Hooks observe each delivery and its outcome.
	Hooks []DeliveryHook

	// BatchWait is how long ReceiveBatch and ConsumeBatch wait for more after the first message. The default is 0.
	BatchWait time.Duration

	// AckTimeout is how long a delivery from Receive may go unanswered before it
	// counts as a failed attempt and is delivered again. The default is 60 seconds.
	AckTimeout time.Duration

	// MaxAttempts is how many deliveries a message gets before it becomes a dead
	// letter. The default is 17. A negative number means no limit.
	MaxAttempts int

	// Backoff is the wait after each failed attempt, and its last entry repeats.
	// The default goes from 10 seconds to 2 hours in 16 steps.
	Backoff []time.Duration
	// Jitter lengthens each Backoff, and each pause of an Outage, by a random part of
	// itself up to this fraction, which is from 0 to 1. The default is none.
	Jitter float64

	// MaxInFlight is the number of unanswered deliveries at which receiving waits. The default is 10,000.
	MaxInFlight int
	// MaxInFlightBytes is the size of their bodies at which it does. The default is 64 MiB.
	MaxInFlightBytes int

	// Trace records each delivery and its outcome in RMQ_SYS_TRACE_TOPIC. A record that
	// would have to wait, or that finds no room, is dropped and counted in Stats.TraceLost.
	Trace bool
	// TraceTopic is another topic for those records, and implies Trace.
	TraceTopic string
}

const (
	maxConcurrency = 1 << 16
	maxTopics      = 1024
	maxWeight      = 1_000_000
)

func (o *ConsumerOptions) fill() error {
	ns := record.Namespace(o.Namespace)
	o.Group = ns.Wrap(o.Group)
	topicsErr := o.fillTopics(ns)
	if o.MaxAttempts == 0 {
		o.MaxAttempts = 17
	}
	if o.readsOwnDead() {
		o.MaxAttempts = -1
	}
	o.Backoff, o.Middleware = slices.Clone(o.Backoff), slices.Clone(o.Middleware)
	if len(o.Backoff) == 0 {
		o.Backoff = delayLevels[2:]
	}
	var err error
	switch {
	case o.Broadcast && o.Group != "":
		err = errs.New(ErrInvalid, "a Broadcast consumer has no Group")
	case !(o.Jitter >= 0 && o.Jitter <= 1): // This form also refuses NaN.
		err = errs.New(ErrInvalid, "Jitter is %v; it must be from 0 to 1", o.Jitter)
	case slices.ContainsFunc(o.Middleware, func(wrap func(Handler) Handler) bool { return wrap == nil }):
		err = errs.New(ErrInvalid, "Middleware has a nil function")
	case slices.Min(o.Backoff) < 0:
		err = errs.New(ErrInvalid, "Backoff has %v; it must not be negative", slices.Min(o.Backoff))
	case !o.Broadcast:
		err = validateGroup(o.Group, record.MaxConsumerGroup)
	}
	return errors.Join(err, validateNamespace(o.Namespace), topicsErr,
		option("Concurrency", &o.Concurrency, 1, maxConcurrency),
		option("Timeout", &o.Timeout, 0, math.MaxInt64),
		option("BatchWait", &o.BatchWait, 0, math.MaxInt64),
		option("AckTimeout", &o.AckTimeout, time.Minute, math.MaxInt64),
		option("MaxInFlight", &o.MaxInFlight, max(10_000, o.Concurrency), math.MaxInt),
		option("MaxInFlightBytes", &o.MaxInFlightBytes, 64<<20, math.MaxInt),
	)
}

// fillTopics leaves the full names of all the topics in Topics.
func (o *ConsumerOptions) fillTopics(ns record.Namespace) error {
	switch {
	case o.Topic != "" && len(o.Topics) > 0:
		return errs.New(ErrInvalid, "Topic and Topics are both set")
	case len(o.Topics) > maxTopics:
		return errs.New(ErrInvalid, "Topics has %d names, the limit is %d", len(o.Topics), maxTopics)
	case len(o.Weights) == 0:
	case len(o.Weights) != len(o.Topics):
		return errs.New(ErrInvalid, "Weights has %d numbers for %d Topics; it needs one for each", len(o.Weights), len(o.Topics))
	case slices.Min(o.Weights) < 0 || slices.Max(o.Weights) > maxWeight:
		return errs.New(ErrInvalid, "Weights go from %d to %d; each must be from 0 to %d", slices.Min(o.Weights), slices.Max(o.Weights), maxWeight)
	case slices.Max(o.Weights) == 0:
		return errs.New(ErrInvalid, "Weights are all 0; leave them out to read the Topics in the order stored")
	}
	o.Topics = slices.Clone(o.Topics)
	if len(o.Topics) == 0 {
		o.Topics = []string{o.Topic}
	}
	for i := range o.Topics {
		topic := ns.Wrap(o.Topics[i])
		o.Topics[i] = topic
		switch {
		case record.IsRetryTopic(topic):
			return errs.New(ErrInvalid, "topic %q is reserved: a group gets its retries with its own topic", topic)
		case slices.Contains(o.Topics[:i], topic):
			return errs.New(ErrInvalid, "Topics has %q twice", topic)
		case len(o.Topics) > 1 && topic == record.DeadPrefix+o.Group:
			return errs.New(ErrInvalid, "Topics has the group's own dead letters, %q; those need a consumer to themselves", topic)
		}
		if err := validateTopic(topic); err != nil {
			return err
		}
	}
	return nil
}

// readsOwnDead reports whether the group reads its own dead letters, which cannot become dead letters again.
func (o *ConsumerOptions) readsOwnDead() bool {
	return slices.Contains(o.Topics, record.DeadPrefix+o.Group)
}

// Consumer is one member of a group. Members share the group's messages.
type Consumer struct {
	consumerPort

	conn   *conn
	leaser engine.Leaser
	opts   ConsumerOptions
	topics []string // opts.Topics without the namespace
	// unanswered runs the After hooks of deliveries that have ended without an answer.
	unanswered *guard.Queue[*hookedDelivery]
	// life ends when the consumer is closed, and handlers' contexts end with it.
	life context.Context
}

// NewConsumer joins a group, creating the group and its topics on first use. A
// new group's position is on disk when it returns. It gives ErrInvalid if the
// group has a live member with another filter or another Ordered. After an error
// other than ErrFailed, no group or topic has been created or changed.
func (b *Broker) NewConsumer(opts ConsumerOptions) (*Consumer, error) {
	return newConsumer(b.conn, opts)
}

func newConsumer(to *conn, opts ConsumerOptions) (*Consumer, error) {
	if err := opts.fill(); err != nil {
		return nil, err
	}
	for _, tag := range opts.Tags {
		if err := validateText("tag", tag); err != nil {
			return nil, err
		}
	}
	filter, err := delivery.NewFilter(opts.Tags, opts.Where)
	if err != nil {
		return nil, err
	}
	namespace := record.Namespace(opts.Namespace)
	tracer, err := newTracer(to, opts.Trace, opts.TraceTopic, namespace.Strip(opts.Group))
	if err != nil {
		return nil, err
	}
	opts.Hooks = tracer.withDeliveryHook(opts.Hooks, namespace)
	if observe := to.observer.Load(); observe != nil {
		opts.Hooks = slices.Insert(opts.Hooks, 0, observerHook(*observe, opts.Group))
	}
	life, cancel := context.WithCancel(context.Background())
	leaser, err := to.join(delivery.MemberOptions{
		Group: opts.Group, Topics: opts.Topics, Weights: opts.Weights, Filter: filter, Start: opts.Start.forEngine(), Ordered: opts.Ordered,
		Broadcast: opts.Broadcast, KeepFilter: opts.KeepFilter, AckTimeout: opts.AckTimeout, MaxAttempts: opts.MaxAttempts, Backoff: opts.Backoff, Jitter: opts.Jitter,
		MaxInFlight: opts.MaxInFlight, MaxInFlightBytes: opts.MaxInFlightBytes, Closed: cancel,
	})
	if err != nil {
		return nil, err
	}
	c := &Consumer{conn: to, leaser: leaser, opts: opts, life: life, unanswered: guard.NewQueue[*hookedDelivery](to.guard)}
	c.consumerPort = attach.NewConsumerPort(c.hasReady)
	for _, topic := range opts.Topics {
		c.topics = append(c.topics, namespace.Strip(topic))
	}
	return c, nil
}

// Close cancels the consumer's handlers and releases its unanswered deliveries
// without spending an attempt. The group and its position stay.
func (c *Consumer) Close() error {
	c.leaser.Close()
	return nil
}

// hasReady reports, without waiting, whether Receive could get a message now.
func (c *Consumer) hasReady(ctx context.Context) (bool, error) {
	var lease engine.Lease
	leased, err := c.leaser.Next(ctx, delivery.Take{ForBatch: true, NoTimeout: true}, &lease)
	if leased.Record != nil {
		_ = c.leaser.Release(&lease) // It fails only if the lease has ended already.
	}
	return leased.Record != nil, err
}

// Receive waits for the next message. Answer the Delivery within AckTimeout, or
// it is delivered again.
func (c *Consumer) Receive(ctx context.Context) (*Delivery, error) {
	for {
		d, leased, err := c.next(ctx, delivery.Take{})
		if err != nil {
			return nil, err
		}
		if d.hooked != nil || leased.NeedsHandOut { // Otherwise handOut has nothing to do.
			batch, err := c.handOut(ctx, []*Delivery{d}, nil)
			if err != nil {
				return nil, err
			} else if len(batch) == 0 {
				continue
			}
		}
		d.begin(ctx)
		return d, nil
	}
}

// ReceiveBatch waits for a message, and returns it with up to max-1 more that are ready
// by BatchWait later. A batch that cannot grow returns at once. A message that expires
// during the wait, or that Abandon, Seek or Pause takes away, is left out.
//
// Messages that get a Nack or pass their AckTimeout in a batch return in smaller ones,
// as for [Consumer.ConsumeBatch].
func (c *Consumer) ReceiveBatch(ctx context.Context, max int) (batch []*Delivery, err error) {
	err = validateBatchSize(max)
	for err == nil && len(batch) == 0 {
		batch, err = c.gather(ctx, batch, max)
		if err == nil {
			batch, err = c.handOut(ctx, batch, nil)
		}
	}
	for _, d := range batch {
		d.begin(ctx)
	}
	return batch, err
}

func validateBatchSize(max int) error {
	if max < 1 {
		return errs.New(ErrInvalid, "max is %d; it must be at least 1", max)
	}
	return nil
}

// gather waits for a delivery, and appends it to an empty slice with those that follow within
// BatchWait. Their leases cannot lapse before handOut, so that the wait does not use up AckTimeout.
func (c *Consumer) gather(ctx context.Context, batch []*Delivery, max int) ([]*Delivery, error) {
	take := delivery.Take{NoTimeout: true}
	d, leased, err := c.next(ctx, take)
	if err != nil {
		return nil, err
	}
	batch, take.ForBatch = slices.Grow(batch, min(max, 1024)), true
	if c.opts.BatchWait > 0 {
		take.Until = c.leaser.After(c.opts.BatchWait)
	}
	for d != nil {
		batch, max = append(batch, d), min(max, cmp.Or(leased.MaxBatch, max))
		if len(batch) >= max {
			break
		}
		take.Others = len(batch)
		d, leased, _ = c.next(ctx, take) // An error ends the batch, and will come again from the next call.
	}
	return batch, nil
}

// leaseLists has the slices that handOut passes to the Leaser, each of which would otherwise be an allocation.
var leaseLists sync.Pool

// handOut returns the deliveries of a batch whose leases have not ended while it was gathered.
// call is the handler's call that gets them. If it is nil, their AckTimeout starts now.
func (c *Consumer) handOut(ctx context.Context, batch []*Delivery, call *handlerCall) ([]*Delivery, error) {
	list := pooled(&leaseLists, func() *[]*engine.Lease { return new([]*engine.Lease) })
	leases := slices.Grow((*list)[:0], len(batch))
	defer func() {
		clear(leases)
		*list = leases
		leaseLists.Put(list)
	}()
	for _, d := range batch {
		d.call = call
		d.lease.Watch((*leaseWatcher)(d))
		leases = append(leases, &d.lease)
	}
	if err := c.leaser.HandOut(ctx, leases, call == nil); err != nil {
		return nil, err
	}
	for i, lease := range leases {
		if lease == nil {
			batch[i] = nil
		}
	}
	return slices.DeleteFunc(batch, func(d *Delivery) bool { return d == nil }), nil
}

// next leases a message and decodes it. The Delivery is nil if take says to stop waiting.
func (c *Consumer) next(ctx context.Context, take delivery.Take) (*Delivery, engine.Leased, error) {
	for {
		if err := c.unanswered.WaitWhileFull(ctx, c.life); err != nil {
			return nil, engine.Leased{}, err
		}
		d := &Delivery{c: c}
		leased, err := c.leaser.Next(ctx, take, &d.lease)
		stored := leased.Record
		if stored == nil {
			return nil, leased, err
		}
		d.Attempt = leased.Attempt
		if len(c.opts.Hooks) > 0 {
			d.hooked = &hookedDelivery{consumer: c, stored: stored}
		}
		if err := decodeStored(stored, &d.Record); err != nil {
			c.giveUpUndecodable(ctx, d, leased, err)
			continue
		}
		d.Topic = c.topics[leased.Topic]
		if d.SysFlag&record.FlagCompressed != 0 {
			c.leaser.Charge(&d.lease, len(d.Body)-len(stored.Body()))
		}
		return d, leased, nil
	}
}

// giveUpUndecodable makes a dead letter of a record that came through Log with a body
// that does not inflate. Only hooks see it, with the body as it is stored.
func (c *Consumer) giveUpUndecodable(ctx context.Context, d *Delivery, leased engine.Leased, cause error) {
	d.Record = rawOf(leased.Record).decodeOrKeepBody()
	d.Topic = c.topics[leased.Topic]
	if live, _ := c.handOut(ctx, []*Delivery{d}, nil); len(live) > 0 { // An error here will come again from the next call.
		defer d.Nack(Permanent(cause)) //nolint:errcheck // It fails only if the lease has ended.
		d.begin(ctx)
	}
}
