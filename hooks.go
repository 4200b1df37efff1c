package mq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

// SendHook observes every send of a Producer, whatever the mode. Hooks run in
// the order given, and either function may be nil.
type SendHook struct {
	// Before gets a copy of the message, whose Properties are not nil. It may
	// change any field, but not the bytes of Body. It may return a context for
	// the later hooks and for After, or an error that forbids the send.
	Before func(ctx context.Context, m *Message) (context.Context, error)
	// After gets the outcome, once, unless an earlier hook forbade the send.
	After func(ctx context.Context, m Message, result SendResult, err error)
}

// hookedSend carries one message from its Before hooks to its After hooks. It is nil if there are none.
type hookedSend struct {
	ctx     context.Context
	message Message
	hooks   []SendHook // those that have been reached, and so get After
}

// halfKey marks the context of a half message's hooks.
type halfKey struct{}

// newHookedSend copies a message for its hooks. Body is copied only if After runs when the call has returned.
func newHookedSend(ctx context.Context, m Message, mode sendMode) *hookedSend {
	m.Keys, m.Properties = slices.Clone(m.Keys), maps.Clone(m.Properties)
	if m.Properties == nil {
		m.Properties = map[string]string{}
	}
	if m.Queue != nil {
		queue := *m.Queue
		m.Queue = &queue
	}
	if !mode.waits && len(m.Body) <= record.MaxBody {
		m.Body = bytes.Clone(m.Body)
	}
	if mode.half {
		ctx = context.WithValue(ctx, halfKey{}, true)
	}
	return &hookedSend{ctx: ctx, message: m}
}

func (s *hookedSend) before(hooks []SendHook) error {
	for i, hook := range hooks {
		s.hooks = hooks[:i+1]
		if hook.Before == nil {
			continue
		}
		ctx, err := hook.Before(s.ctx, &s.message)
		if ctx != nil {
			s.ctx = ctx
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *hookedSend) after(result SendResult, err error) {
	if s == nil {
		return
	}
	// The calls are deferred, so that each comes even if an earlier one panics.
	for _, hook := range slices.Backward(s.hooks) {
		if hook.After != nil {
			defer hook.After(s.ctx, s.message, result, err)
		}
	}
}

// Size estimates the memory that the copy uses.
func (s *hookedSend) Size() int {
	if s == nil {
		return 0
	}
	m := &s.message
	size := 512 + len(m.Body) + len(m.Tag) + len(m.OrderKey) + len(m.DedupKey)
	for _, key := range m.Keys {
		size += 16 + len(key)
	}
	for name, value := range m.Properties {
		size += 64 + len(name) + len(value)
	}
	return size
}

// DeliveryHook observes every delivery of a Consumer, however it is received.
// Hooks run in the order given, and either function may be nil. A panic in one is
// logged, and changes nothing about the delivery.
type DeliveryHook struct {
	// Before runs on the receiver's goroutine before it gets the Delivery. It may
	// return a context, derived from ctx, for the later hooks, for the Handler, for
	// [Delivery.Context] and for After.
	Before func(ctx context.Context, d *Delivery) context.Context
	// After gets the outcome, once for each Before, with a copy of the Delivery as it
	// was handed out and a context that is never cancelled. It runs inside the call that
	// answers, or at the end of the Update of an AckTx. For a delivery that ends without
	// an answer, it runs soon after on another goroutine, which Close does not wait for.
	After func(ctx context.Context, d *Delivery, outcome Outcome, err error)
}

// Outcome is how a delivery has ended. Its text is fit for a log or a metric's label.
type Outcome string

// These are the outcomes, and the errors that [DeliveryHook] gets with them.
const (
	// OutcomeAcked follows Ack, a stored AckTx, or a handler's nil. It has no error.
	OutcomeAcked Outcome = "acked"
	// OutcomeFailed has spent an attempt, and a retry follows. The error is Nack's or the handler's.
	// If a whole batch fails on a message's last attempt, that attempt is not spent.
	OutcomeFailed Outcome = "failed"
	// OutcomeTimedOut is OutcomeFailed by AckTimeout or Timeout. The error wraps context.DeadlineExceeded.
	OutcomeTimedOut Outcome = "timed_out"
	// OutcomeDeadLettered replaces OutcomeFailed or OutcomeTimedOut when the message is given up, and has
	// its error. It also ends a delivery whose message [Broker.Abandon] gives up.
	OutcomeDeadLettered Outcome = "dead_lettered"
	// OutcomeSnoozed follows a [Snooze] or the broker's own ErrFull, which is then the error.
	OutcomeSnoozed Outcome = "snoozed"
	// OutcomeOutage follows an [Outage], which is the error.
	OutcomeOutage Outcome = "outage"
	// OutcomeReleased has given the message back unspent. After Release it has no error.
	// If the consumer was closed, or its group moved by Seek, the error wraps ErrStale.
	// If a handler has failed after the broker cancelled its context, the error is the handler's.
	OutcomeReleased Outcome = "released"
	// OutcomeDropped says that the message was taken from the group before the answer,
	// as by DropOldest or MaxAge. The error wraps ErrStale.
	OutcomeDropped Outcome = "dropped"
	// OutcomeAborted says that [Broker.Abort] has ended the message before the answer. The error is ErrAborted.
	OutcomeAborted Outcome = "aborted"
)

var (
	errLapsed    = fmt.Errorf("%s: %w", delivery.LapseCause, context.DeadlineExceeded)
	errTakenOff  = errs.New(ErrStale, "its consumer was closed, or its group was moved")
	errAbandoned = errs.New(ErrStale, "its message was made a dead letter by Abandon")
	errDropped   = errs.New(ErrStale, "its message was dropped")
)

// hookedDelivery carries one delivery from its Before hooks to its After hooks. It is nil if there are none.
type hookedDelivery struct {
	consumer *Consumer
	hooks    []DeliveryHook // those that have been reached, and so get After

	// stored and observed serve a testhook.Observer. stored is nil after Before.
	stored   record.Record
	observed func(testhook.Answer, error)

	ctx      context.Context
	delivery Delivery
	outcome  Outcome
	err      error
	byAnswer bool // the receiver's answer ended the lease

	ended atomic.Bool
	// finished counts two events, which come in either order: Before has returned, and the lease has ended. The second runs After.
	finished atomic.Int32
}

// before runs the Before hooks, and leaves their context in the Delivery.
func (h *hookedDelivery) before(d *Delivery) {
	if h == nil {
		return
	}
	defer func() { // A hook may call runtime.Goexit.
		h.ctx, h.delivery, h.stored = d.Context(), *d, nil
		h.delivery.Keys, h.delivery.Properties, h.delivery.System = slices.Clone(d.Keys), maps.Clone(d.Properties), maps.Clone(d.System)
		if h.finished.Add(1) == 2 {
			h.Call()
		}
	}()
	for i, hook := range h.consumer.opts.Hooks {
		h.hooks = h.consumer.opts.Hooks[:i+1]
		if hook.Before == nil {
			continue
		}
		_ = h.consumer.conn.guard.Catch("hook", func() error {
			if ctx := hook.Before(d.ctx, d); ctx != nil {
				d.ctx = ctx
			}
			return nil
		})
	}
}

// end notes the first outcome, and reports whether its caller must run After.
func (h *hookedDelivery) end(outcome Outcome, err error, byAnswer bool) bool {
	if h == nil || h.ended.Swap(true) {
		return false
	}
	h.outcome, h.err, h.byAnswer = outcome, err, byAnswer
	return h.finished.Add(1) == 2
}

// answered runs After for an answer that has been accepted.
func (h *hookedDelivery) answered(outcome Outcome, err error) {
	if h.end(outcome, err, true) {
		h.Call()
	}
}

// leaseEnded runs under the Leaser's mutex, so it leaves After to another goroutine.
func (h *hookedDelivery) leaseEnded(end delivery.End) {
	if h == nil {
		return
	}
	outcome, err := OutcomeFailed, errors.New(end.Cause)
	switch {
	case end.Aborted:
		outcome, err = OutcomeAborted, ErrAborted
	case end.Status == delivery.EndDropped:
		outcome, err = OutcomeDropped, errDropped
	case end.Released:
		outcome, err = OutcomeReleased, errTakenOff
	case end.Cause == delivery.LapseCause:
		outcome, err = OutcomeTimedOut, errLapsed
	}
	if end.Status == delivery.EndGivenUp {
		outcome = OutcomeDeadLettered
	}
	if h.end(outcome, err, false) {
		h.consumer.unanswered.Add(h)
	}
}

// Call runs the After hooks. They are deferred, so that each comes even after a runtime.Goexit.
func (h *hookedDelivery) Call() {
	for _, hook := range slices.Backward(h.hooks) {
		if hook.After != nil {
			defer h.callAfter(hook)
		}
	}
}

func (h *hookedDelivery) callAfter(hook DeliveryHook) {
	_ = h.consumer.conn.guard.Catch("hook", func() error {
		hook.After(h.ctx, &h.delivery, h.outcome, h.err)
		return nil
	})
}

func (h *hookedDelivery) Size() int { return 1024 + len(h.delivery.Body) }

// observerHook shows a group's deliveries to a test's observer. It must be the first hook.
func observerHook(observe testhook.Observer, group string) DeliveryHook {
	return DeliveryHook{
		Before: func(ctx context.Context, d *Delivery) context.Context {
			d.hooked.observed = observe(group, d.Attempt, bytes.Clone(d.hooked.stored))
			return ctx
		},
		After: func(_ context.Context, d *Delivery, outcome Outcome, err error) {
			switch {
			case !d.hooked.byAnswer:
				d.hooked.observed(testhook.Unanswered, nil)
			case outcome == OutcomeAcked:
				d.hooked.observed(testhook.Acked, nil)
			case outcome == OutcomeReleased || outcome == OutcomeSnoozed || outcome == OutcomeOutage:
				d.hooked.observed(testhook.Released, err)
			default:
				d.hooked.observed(testhook.Nacked, err)
			}
		},
	}
}
