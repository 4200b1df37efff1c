package mq

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/record"
)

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
// group has a live member with another filter, Ordered, KeyConcurrency or KeyRate. After an
// error other than ErrFailed, no group or topic has been created or changed.
func (b *Broker) NewConsumer(opts ConsumerOptions) (*Consumer, error) {
	return newConsumer(b.conn, opts)
}

func newConsumer(to *conn, opts ConsumerOptions) (*Consumer, error) {
	filter, err := opts.fillWithFilter()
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
	leaser, err := to.join(opts.forEngine(filter, cancel))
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
	leased, err := c.leaser.Next(ctx, delivery.Take{ForBatch: true, NoTimeout: true, Trial: true}, &lease)
	if leased.Record != nil {
		_ = c.leaser.Release(&lease) // It fails only if the lease has ended already.
	}
	return leased.Record != nil, err
}

// Receive waits for the next message. Answer the Delivery within AckTimeout, or
// it is delivered again.
//
// Recover from a panic and Nack, as Consume does. One that runs a deferred Close
// spends no attempt, so its message would come back for ever.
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
		take.Others, take.Room = len(batch), max-len(batch)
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
		d.Attempt, d.Saved = leased.Attempt, leased.Saved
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
