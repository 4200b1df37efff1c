package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/timetext"
)

// MaxWait limits a long poll.
const MaxWait = 5 * time.Minute

// Receiving is a request for messages. Those of its fields that mq.ConsumerOptions has mean the same.
type Receiving struct {
	OneGroup
	Topic          string                     `json:"topic"`
	Max            int                        `json:"max,omitempty"`
	Wait           timetext.Duration          `json:"wait,omitempty"`
	AckTimeout     timetext.Duration          `json:"ackTimeout,omitempty"`
	From           timetext.Position          `json:"from,omitzero"`
	Tags           bounded[string]            `json:"tags,omitempty"`
	Where          string                     `json:"where,omitempty"`
	Ordered        bool                       `json:"ordered,omitempty"`
	KeyConcurrency int                        `json:"keyConcurrency,omitempty"`
	KeyRate        float64                    `json:"keyRate,omitempty"`
	MaxAttempts    int                        `json:"maxAttempts,omitempty"`
	Backoff        bounded[timetext.Duration] `json:"backoff,omitempty"`
	// ChangeFilter insists on a filter other than the one that the group has.
	ChangeFilter bool `json:"changeFilter,omitempty"`
}

// Received is the answer to a Receiving.
type Received struct {
	Items []Message    `json:"items"`
	batch *leasedBatch // nil if there are no items
}

func (in Receiving) lease() time.Duration { return cmp.Or(time.Duration(in.AckTimeout), time.Minute) }

func (in Receiving) options() mq.ConsumerOptions {
	opts := mq.ConsumerOptions{
		Group: in.Group, Topic: in.Topic, Tags: in.Tags, Where: in.Where, Start: in.From.Or(mq.Earliest), Ordered: in.Ordered,
		KeyConcurrency: in.KeyConcurrency, KeyRate: in.KeyRate,
		AckTimeout: in.lease(), MaxAttempts: in.MaxAttempts, MaxInFlightBytes: pageBytes, KeepFilter: !in.ChangeFilter,
	}
	for _, d := range in.Backoff {
		opts.Backoff = append(opts.Backoff, time.Duration(d))
	}
	return opts
}

// receive joins the group for one batch. The consumer stays until all of that is answered or has lapsed.
func (s *Service) receive(ctx context.Context, in Receiving) (Received, error) {
	switch wait := time.Duration(in.Wait); {
	case in.Topic == "":
		return Received{}, invalid(`receiving needs a "topic"`)
	case in.Max < 0 || in.Max > MaxItems:
		return Received{}, invalid("max is %d; it must be from 1 to %d", in.Max, MaxItems)
	case wait < 0 || wait > MaxWait:
		return Received{}, invalid("wait is %v; it must be from 0 to %v", wait, MaxWait)
	}
	if err := s.receipts.checkRoom(); err != nil {
		return Received{}, err
	}
	consumer, err := s.b.NewConsumer(in.options())
	if errors.Is(err, mq.ErrOtherFilter) {
		return Received{}, fmt.Errorf(`%w; give the same filter, use another group, or insist with "changeFilter": true (in mqctl, --change-filter)`, err)
	} else if err != nil {
		return Received{}, err
	}
	deliveries, err := s.await(ctx, consumer, in)
	err = cmp.Or(err, ctx.Err()) // What a client that has gone cannot get is released.
	if err != nil || len(deliveries) == 0 {
		return Received{Items: []Message{}}, errors.Join(err, consumer.Close())
	}
	items := make([]Message, len(deliveries))
	for i, d := range deliveries {
		items[i] = MessageOf(d.Record)
		items[i].Attempt, items[i].SavedValue = d.Attempt, savedValueOf(d.Saved)
		d.Record, d.Saved = mq.Record{}, nil // An answer needs none of it.
	}
	batch, receipts := s.receipts.issue(consumer, deliveries, in.lease())
	for i, receipt := range receipts {
		items[i].Receipt = receipt
	}
	return Received{items, batch}, nil
}

func (s *Service) await(ctx context.Context, consumer *mq.Consumer, in Receiving) ([]*mq.Delivery, error) {
	commit := func(ctx context.Context) error { // Flush would use up the report of the application's lost one-way sends.
		_, err := s.b.Log().Append(ctx)
		return err
	}
	return Await(ctx, consumer, time.Duration(in.Wait), commit, func(ctx context.Context) ([]*mq.Delivery, error) {
		return s.receiveInTurn(ctx, consumer, in)
	})
}

// Await calls receive, and returns no messages once none has come in time and the store confirms that none is ready:
// on a busy machine, or behind a filter, silence proves nothing. Before it asks, commit moves due delays into their topics.
func Await(ctx context.Context, consumer *mq.Consumer, wait time.Duration, commit func(context.Context) error,
	receive func(context.Context) ([]*mq.Delivery, error),
) ([]*mq.Delivery, error) {
	const glance = 10 * time.Millisecond
	for wait = max(wait, glance); ; wait = 25 * glance {
		waiting, cancel := context.WithTimeout(ctx, wait)
		batch, err := receive(waiting)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return batch, err
		}
		if err := commit(ctx); err != nil && !errors.Is(err, mq.ErrFull) {
			return nil, err
		}
		if ready, err := attach.HasReady(ctx, consumer); !ready {
			return nil, err
		}
	}
}

func (s *Service) receiveInTurn(ctx context.Context, consumer *mq.Consumer, in Receiving) ([]*mq.Delivery, error) {
	done, err := s.turns.take(ctx, turnKey{in.Group, in.Topic})
	if err != nil {
		return nil, err
	}
	defer done()
	return consumer.ReceiveBatch(ctx, max(in.Max, 1))
}

// Answers is a request to answer deliveries.
type Answers struct {
	Answers bounded[Reply] `json:"answers"`
}

// Reply answers one delivery.
type Reply struct {
	Receipt string             `json:"receipt"`
	Action  Action             `json:"action"`
	Error   string             `json:"error,omitempty"`
	Delay   *timetext.Duration `json:"delay,omitempty"`
	SavedValue
}

// Action is what a Reply does.
type Action string

// These are the actions.
const (
	Ack     Action = "ack"
	Nack    Action = "nack"
	GiveUp  Action = "abandon"
	Snooze  Action = "snooze"
	Release Action = "release"
	Extend  Action = "extend"
	Save    Action = "save"
)

// Answered lists the receipts that were no longer good.
type Answered struct {
	Stale []string `json:"stale"`
}

func (r Reply) validate() error {
	needsDelay, takesError := r.Action == Snooze || r.Action == Extend, r.Action == Nack || r.Action == GiveUp
	switch {
	case !needsDelay && !takesError && r.Action != Ack && r.Action != Release && r.Action != Save:
		return invalid("an action is ack, nack, abandon, snooze, release, extend or save, not %.30q", r.Action)
	case r.Receipt == "":
		return invalid(`an answer needs a "receipt"`)
	case needsDelay && (r.Delay == nil || *r.Delay <= 0):
		return invalid(`%s needs a "delay" above 0`, r.Action)
	case r.Delay != nil && !needsDelay && r.Action != Nack:
		return invalid(`%s takes no "delay"`, r.Action)
	case r.Delay != nil && *r.Delay < 0:
		return invalid(`"delay" must not be negative`)
	case r.Error != "" && !takesError:
		return invalid(`%s takes no "error"`, r.Action)
	case (r.SavedBytes() != nil) != (r.Action == Save):
		return invalid(`save needs "saved" or "savedBase64", and no other action takes those`)
	}
	return r.SavedValue.validate()
}

func (r Reply) apply(d *mq.Delivery) error {
	cause := errors.New(cmp.Or(r.Error, "no cause was given"))
	switch {
	case r.Action == Ack:
		return d.Ack()
	case r.Action == Release:
		return d.Release()
	case r.Action == Extend:
		return d.Extend(time.Duration(*r.Delay))
	case r.Action == Snooze:
		return d.Nack(mq.Snooze(time.Duration(*r.Delay)))
	case r.Action == GiveUp:
		return d.Nack(mq.Permanent(cause))
	case r.Delay != nil:
		return d.Nack(mq.RetryAfter(time.Duration(*r.Delay), cause))
	}
	return d.Nack(cause)
}

func (s *Service) answer(ctx context.Context, in Answers) (Answered, error) {
	if len(in.Answers) == 0 {
		return Answered{}, invalid(`there is nothing to answer; give {"answers": [{"receipt": "...", "action": "ack"}]}`)
	}
	for i, reply := range in.Answers {
		if err := reply.validate(); err != nil {
			return Answered{}, errorAt(i, err)
		}
	}
	result := Answered{Stale: []string{}}
	for i, reply := range in.Answers {
		err := s.receipts.answer(ctx, reply)
		// A consumer is closed when its group or topic is deleted, which ends its leases.
		if errors.Is(err, mq.ErrStale) || errors.Is(err, mq.ErrClosed) {
			result.Stale = append(result.Stale, echoed(reply.Receipt))
		} else if err != nil {
			return Answered{}, errorAt(i, err)
		}
	}
	return result, nil
}
