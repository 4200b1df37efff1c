package mq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
)

// Delivery is one attempt at a message. It belongs to its receiver, who answers
// once: with Ack, AckTx, Nack or Release. A second answer, or one after the
// lease has ended, gives ErrStale.
type Delivery struct {
	Record
	// Attempt numbers the delivery, from 1.
	Attempt int
	// Saved is what earlier attempts last gave to [Delivery.Save], or nil.
	Saved []byte

	c      *Consumer
	lease  engine.Lease
	ctx    context.Context
	hooked *hookedDelivery
	call   *handlerCall // nil unless a handler gets the delivery
}

// leaseWatcher is a Delivery in the role of a delivery.Watcher, which keeps LeaseEnded out of the API.
type leaseWatcher Delivery

// LeaseEnded tells the hooks, and stops a handler whose message has been withdrawn.
// One whose message was only dropped may finish, since its work is still wanted.
func (w *leaseWatcher) LeaseEnded(end delivery.End) {
	w.hooked.leaseEnded(end)
	switch {
	case w.call == nil || !end.Withdrawn:
	case end.Aborted:
		w.call.interrupt(ErrAborted)
	case end.Status == delivery.EndDropped:
	case end.Status == delivery.EndGivenUp:
		w.call.interrupt(errAbandoned)
	case w.c.life.Err() != nil:
		w.call.interrupt(ErrClosed)
	default:
		w.call.interrupt(errTakenOff)
	}
}

// begin gives the delivery its context, and runs its Before hooks.
func (d *Delivery) begin(ctx context.Context) {
	d.ctx = ctx
	d.hooked.before(d)
}

// Context returns the values of the context with which the delivery was received,
// and those that its hooks have added. It is never cancelled. It is how the caller
// of Receive or a batch's handler gets at what a [DeliveryHook] has begun.
func (d *Delivery) Context() context.Context {
	if d.ctx == nil {
		return context.Background()
	}
	return context.WithoutCancel(d.ctx)
}

var errNoConsumer = errs.New(ErrInvalid, "the Delivery did not come from a Consumer")

// Ack finishes the message for this group. It does not wait for the disk: the
// ack is stored by the next commit, which starts within 100 ms. See [Broker.Flush].
//
// If DropOldest, MaxAge or Abort has taken the message meanwhile, Ack, Nack and Release
// succeed, and only end the lease.
func (d *Delivery) Ack() error {
	if d.c == nil {
		return errNoConsumer
	} else if err := d.c.leaser.Ack(&d.lease); err != nil {
		return err
	}
	d.hooked.answered(OutcomeAcked, nil)
	return nil
}

// Nack spends this attempt. The message returns after the Backoff, or goes to
// the dead letters with cause if no attempt is left. [RetryAfter], [Permanent],
// [Snooze] and [Outage] steer that.
//
// A message of a batch returns in a smaller one, and has its last attempt alone. It
// becomes a dead letter among others only by Permanent, or if MaxAttempts is 1.
//
// A cause that is this Broker's own ErrFull spends no attempt: the message returns
// after a second, or up to a minute if many are waiting.
func (d *Delivery) Nack(cause error) error {
	if d.c == nil {
		return errNoConsumer
	}
	return d.fail(verdict{err: cause, own: true})
}

// verdict is how an attempt has gone.
type verdict struct {
	err error
	// own says that err is about one delivery, and not about its whole batch.
	own bool
	// timedOut, if set, takes the place of any err but one that spends no attempt.
	timedOut error
}

// fail ends the attempt with an error, for Nack or for a handler.
func (d *Delivery) fail(v verdict) (err error) {
	// The error's methods are user code, and panic on a typed nil.
	var failure delivery.Failure
	d.c.conn.guard.Run("Nack's error", func() error {
		failure = d.c.failureOf(v.err)
		return nil
	}, func(unreadable error, _ bool) {
		cause, retried := v.err, OutcomeFailed
		if unreadable != nil {
			failure, cause = d.c.failureOf(unreadable), unreadable
		}
		if v.timedOut != nil && failure.Spends() {
			failure, cause, retried = d.c.failureOf(v.timedOut), v.timedOut, OutcomeTimedOut
		}
		failure.Own = v.own
		if failure.Spends() && d.call.isCancelled() {
			err = d.release(cause)
		} else {
			err = d.failAs(failure, cause, retried)
		}
	})
	return err
}

// failAs ends the lease and tells the hooks. retried is their Outcome if an attempt is spent and another follows.
func (d *Delivery) failAs(failure delivery.Failure, cause error, retried Outcome) error {
	givenUp, err := d.c.leaser.Fail(&d.lease, failure)
	switch {
	case err != nil:
	case givenUp:
		d.hooked.answered(OutcomeDeadLettered, cause)
	case failure.Kind == delivery.Outage:
		d.hooked.answered(OutcomeOutage, cause)
	case !failure.Spends():
		d.hooked.answered(OutcomeSnoozed, cause)
	default:
		d.hooked.answered(retried, cause)
	}
	return err
}

// Release gives the message back: no attempt is spent and it keeps its place.
func (d *Delivery) Release() error {
	if d.c == nil {
		return errNoConsumer
	}
	return d.release(nil)
}

func (d *Delivery) release(cause error) error {
	if err := d.c.leaser.Release(&d.lease); err != nil {
		return err
	}
	d.hooked.answered(OutcomeReleased, cause)
	return nil
}

// Extend makes the lease last at least this long from now. It gives ErrAborted if the
// message has been aborted, which is how a caller of Receive learns of that.
func (d *Delivery) Extend(by time.Duration) error {
	if by <= 0 {
		return errs.New(ErrInvalid, "the extension is %v; it must be positive", by)
	} else if d.c == nil {
		return errNoConsumer
	}
	return d.c.leaser.Extend(&d.lease, by)
}

// steeredError is a failure that says what is to follow it.
type steeredError struct {
	cause error
	kind  delivery.FailureKind
	after time.Duration
}

func (e *steeredError) Unwrap() error { return e.cause }

func (e *steeredError) Error() string {
	switch {
	case e.cause != nil:
		return e.cause.Error()
	case e.kind == delivery.Permanent:
		return "permanent failure"
	case e.kind == delivery.Outage:
		return "outage"
	case e.kind == delivery.Snooze:
		return fmt.Sprintf("snoozed for %v", e.after)
	}
	return fmt.Sprintf("retry after %v", e.after)
}

// RetryAfter marks err, for a Handler or Nack, so that the next attempt comes
// after d instead of the Backoff. It is honoured when wrapped.
func RetryAfter(d time.Duration, err error) error { return &steeredError{err, delivery.RetryAfter, d} }

// Permanent marks err, for a Handler or Nack, so that the message is
// dead-lettered at once. It is honoured when wrapped.
func Permanent(err error) error { return &steeredError{err, delivery.Permanent, 0} }

// Snooze returns an error, for a Handler or Nack, that brings the message back to
// this group after d without spending an attempt. The message keeps its ID, and its place
// ahead of the others with its UniqueKey or, in an Ordered group, its OrderKey.
//
// It is honoured when wrapped. Wrap it with a reason, and [Broker.Status] and [Broker.Pending] show that as the LastError.
func Snooze(d time.Duration) error { return &steeredError{nil, delivery.Snooze, d} }

// Outage marks err, for a Handler or Nack, as a fault downstream that any message
// would meet. The message keeps its attempt and its place, and the Consumer backs off:
// it hands out one message at a time, after a pause that doubles from a second to a
// minute with each further Outage, until one is acked. It is honoured when wrapped.
//
// With KeyConcurrency or KeyRate, all of this applies to the message's OrderKey, and other keys go on.
//
// A message that gets Outage while others would succeed holds them all back, so
// return a plain error for a failure that may be the message's own.
func Outage(err error) error { return &steeredError{err, delivery.Outage, 0} }

// failureOf says what is to follow an error. Of several steeredErrors in its chain, the outermost counts.
func (c *Consumer) failureOf(cause error) delivery.Failure {
	if cause == nil {
		return delivery.Failure{}
	}
	text := cause.Error()
	f := delivery.Failure{Cause: strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxLastError)], ""))}
	var steered *steeredError
	if errors.As(cause, &steered) {
		f.Kind, f.After = steered.kind, steered.after
	}
	switch {
	case f.Kind == delivery.Snooze && text == steered.Error(): // It gives no reason, so the last error stays.
		f.Cause = ""
	case f.Kind == delivery.Permanent && c.opts.readsOwnDead():
		f.Kind = delivery.Backoff
	case (f.Kind == delivery.Backoff || f.Kind == delivery.RetryAfter) && c.leaser.IsOwnFull(cause):
		f.Kind = delivery.NoRoom
	}
	return f
}
