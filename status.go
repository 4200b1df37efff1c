package mq

import (
	"bytes"
	"context"
	"time"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
)

// State is where a message stands in a group.
type State string

// The states of a message that has not ended.
const (
	StateScheduled State = "scheduled"  // It waits until Due or, if that is zero, for its transaction to commit.
	StateReady     State = "ready"      // It waits for a consumer. So does any that the group has yet to read.
	StateBehindKey State = "behind-key" // It waits for an earlier message with its OrderKey or UniqueKey.
	StateInFlight  State = "in-flight"  // A consumer has it.
	StateRetrying  State = "retrying"   // It has failed or snoozed, and waits until Due.
)

// The ways in which a message ends. A Seek or a Redrive can give it to the group again.
const (
	StateAcked     State = "acked"     // A consumer acked it.
	StateDead      State = "dead"      // It became a dead letter.
	StateDiscarded State = "discarded" // Its dead letter was discarded.
	StateCancelled State = "cancelled" // It was cancelled while scheduled, or its transaction did not commit.
	StateReplaced  State = "replaced"  // A later message took its place.
	StateAborted   State = "aborted"   // It was aborted.
	StateExpired   State = "expired"   // It reached its ExpireAt.
	StateDropped   State = "dropped"   // MaxAge or DropOldest took it, or its record was damaged.
	StateFiltered  State = "filtered"  // The group's Tags or Where left it out.
	StateSkipped   State = "skipped"   // The group started beyond it, or a Seek passed it.
	// StateEnded says that the store cannot tell how, as when it ended before an upgrade or a Salvage, or under a RocketMQ client.
	StateEnded State = "ended"
)

func (s State) String() string { return string(s) }

// Ended reports whether the group is done with the message.
func (s State) Ended() bool {
	switch s {
	case "", StateScheduled, StateReady, StateBehindKey, StateInFlight, StateRetrying:
		return false
	default:
		return true
	}
}

// Status is what has become of a message in one group.
type Status struct {
	// Record may have only its ID and Topic once Retention has let go of the message.
	Record
	State State
	// Attempts counts the deliveries so far, including one in flight, and LastError has the first 512
	// bytes of the last failure's text. They stay when the message has ended, also by an ack.
	Attempts  int
	LastError string
	// Due is when a scheduled or retrying message is next delivered, and is otherwise zero.
	Due time.Time
	// Saved is the last value of [Delivery.Save], or nil.
	Saved []byte
}

// Status says what has become of a message in a group. The message is named by its ID, or by its UniqueKey,
// which means the newest with that key or, once that is forgotten, the group's last dead letter with it.
// With a Namespace, give the full names of the group and the topic.
//
// It follows the message through its delay, its dead letter and a Redrive. It answers from the moment
// the send returns for as long as the message is kept, and for ten minutes more, unless the store needs
// that room, or the message came with an ID of its own, as from a RocketMQ client, and has been deleted.
// After that it gives ErrNotFound. So does a group that does not read the topic, except that a
// topic which has never had a group keeps its messages ready for any.
func (b *Broker) Status(ctx context.Context, group, topic, idOrUniqueKey string) (Status, error) {
	return statusOf(b.engine.Groups().Status(ctx, group, topic, idOrUniqueKey))
}

// Wait returns a message's [Broker.Status] once it has ended for a group, whichever way, and that is on disk.
// It stays with the message that a UniqueKey names when it is called. It gives ErrNotFound as Status
// does, also if the group or the topic is deleted meanwhile, and ErrClosed if the Broker closes.
// In a read-only Broker nothing can end, so it gives ErrInvalid where it would wait.
func (b *Broker) Wait(ctx context.Context, group, topic, idOrUniqueKey string) (Status, error) {
	return statusOf(b.engine.Groups().Wait(ctx, group, topic, idOrUniqueKey))
}

func statusOf(s delivery.Status, err error) (Status, error) {
	if err != nil {
		return Status{}, err
	}
	status := Status{State: State(stateOf(s.Pending)), Attempts: s.Attempts, LastError: s.LastError, Due: s.Due, Saved: s.Saved}
	if s.Record != nil {
		status.Record = rawOf(s.Record).decodeOrKeepBody()
	}
	status.ID, status.Topic = s.ID, s.Topic
	if s.Scheduled {
		status.State = StateScheduled
	} else if s.Ended {
		status.State = State(s.End())
	}
	return status, nil
}

// MaxSaved is the size limit of [Delivery.Save].
const MaxSaved = 1 << 20

// Save keeps a copy of a value with the message, for this group, and returns when it is on disk. It replaces the
// last one, and an empty value deletes that. [Broker.Status] shows it, as progress or as the result, and the next
// attempt gets it as Saved, also after a Redrive. A Seek delivers the message without it. It goes when the message does.
//
// Save must come before the answer, or it gives ErrStale, and after an Abort it gives ErrAborted.
// A value above [MaxSaved] gives ErrTooLarge, and a Broadcast consumer, which has no group, gets ErrInvalid.
func (d *Delivery) Save(ctx context.Context, value []byte) error {
	if err := d.checkSave(value); err != nil {
		return err
	}
	return d.c.leaser.Save(ctx, &d.lease, bytes.Clone(value))
}

// SaveTx is Save as part of an Update, before or after an AckTx. If the lease ends before the commit, the whole Update fails with ErrStale.
func (d *Delivery) SaveTx(tx *Tx, value []byte) error {
	if err := d.checkSave(value); err != nil {
		return err
	} else if err := d.c.conn.needBroker("SaveTx"); err != nil {
		return err
	} else if err := tx.writableFor(d.c.conn.broker); err != nil {
		return err
	}
	return tx.engine.Save(&d.lease, bytes.Clone(value))
}

func (d *Delivery) checkSave(value []byte) error {
	if d.c == nil {
		return errNoConsumer
	} else if len(value) > MaxSaved {
		return errs.Oversize("the saved value", len(value), MaxSaved)
	}
	return nil
}
