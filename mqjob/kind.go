// Package mqjob has typed background jobs. Declare a [Kind] once, with the types of its arguments
// and its result, and the compiler checks each send, its handler and the wait for its result.
//
// A job is an ordinary message: its Tag is the kind's name, and its Body the arguments as JSON. So
// retries, delays, limits and dead letters are those of package mq, and any [mq.Conn] will do.
package mqjob

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"

	"github.com/mq/mq"
)

// Kind is a kind of job with arguments of type A and a result of type R, both of which travel as JSON.
type Kind[A, R any] struct {
	// Name tells the kind from all others, in 1 to 64 ASCII letters, digits and _ - . characters.
	// It is stored with each job, so it must outlast them.
	Name string
	// Topic is where the jobs go. Kinds may share one.
	Topic string
}

// None is the result of a kind that has none, which spares its jobs a wait for the disk.
type None struct{}

var kindName = regexp.MustCompile(`^[\w.-]{1,64}$`)

func validateName(name string) error {
	if !kindName.MatchString(name) {
		return fmt.Errorf("%w: the Name of a Kind is %.100q; it must be 1 to 64 ASCII letters, digits and _ - . characters", mq.ErrInvalid, name)
	}
	return nil
}

// On returns the kind with another Topic, such as an urgent one or, for Wait, one with its namespace.
func (k Kind[A, R]) On(topic string) Kind[A, R] { return Kind[A, R]{k.Name, topic} }

// Key returns a UniqueKey of this kind as it is stored, with the Name before it so that kinds share
// none. That is how to name a job by its key, to Wait and to the Broker's Status, Abort or Reschedule.
func (k Kind[A, R]) Key(key string) string {
	if key == "" {
		return ""
	}
	return k.Name + ":" + key
}

// Message returns a job as a message, for mqsql, a Periodic or any other way to send. It has the fields
// of with, such as a Delay, but its UniqueKey and DedupKey pass through Key. The kind sets Topic, Tag and Body.
func (k Kind[A, R]) Message(args A, with mq.Message) (mq.Message, error) {
	if err := validateName(k.Name); err != nil {
		return mq.Message{}, err
	} else if with.Topic != "" || with.Tag != "" || len(with.Body) > 0 {
		return mq.Message{}, fmt.Errorf("%w: the Topic, Tag and Body of a job come from its Kind", mq.ErrInvalid)
	}
	body, err := json.Marshal(args)
	if err != nil {
		return mq.Message{}, fmt.Errorf("%w: the arguments of a job of the kind %q: %w", mq.ErrInvalid, k.Name, err)
	}
	with.Topic, with.Tag, with.Body = k.Topic, k.Name, body
	with.UniqueKey, with.DedupKey = k.Key(with.UniqueKey), k.Key(with.DedupKey)
	return with, nil
}

// Args is the reverse of Message. It gives ErrInvalid for a message that is not a job of this kind.
func (k Kind[A, R]) Args(m mq.Message) (args A, _ error) {
	if m.Tag != k.Name {
		return args, k.errOtherKind(m.Tag)
	} else if err := json.Unmarshal(m.Body, &args); err != nil {
		return args, fmt.Errorf("%w: the arguments of a job of the kind %q: %w", mq.ErrInvalid, k.Name, err)
	}
	return args, nil
}

func (k Kind[A, R]) errOtherKind(tag string) error {
	return fmt.Errorf("%w: the job is of the kind %.100q, not %q", mq.ErrInvalid, tag, k.Name)
}

// Send sends the job that [Kind.Message] returns.
func (k Kind[A, R]) Send(ctx context.Context, p *mq.Producer, args A, with mq.Message) (mq.SendResult, error) {
	m, err := k.Message(args, with)
	if err != nil {
		return mq.SendResult{}, err
	}
	return p.Send(ctx, m)
}

// SendTx is Send as part of an Update.
func (k Kind[A, R]) SendTx(tx *mq.Tx, p *mq.Producer, args A, with mq.Message) error {
	m, err := k.Message(args, with)
	if err != nil {
		return err
	}
	return p.SendTx(tx, m)
}

// Waiter is a store that can wait for a message to end: a [mq.Broker], or a client of mqhttp.
type Waiter interface {
	Wait(ctx context.Context, group, topic, idOrUniqueKey string) (mq.Status, error)
}

// EndError reports a job that has ended without a result, as when it is dead or was aborted.
type EndError struct{ mq.Status }

func (e *EndError) Error() string {
	text := fmt.Sprintf("mqjob: job %s has no result, and is %s", e.ID, e.State)
	if e.LastError != "" {
		text += ": " + e.LastError
	}
	return text
}

// Wait blocks until a group has ended a job, and returns its result or an [*EndError]. The job is
// named by its ID or its [Kind.Key]. Other errors are as for [mq.Broker.Wait], and so are the names,
// which include any namespace.
func (k Kind[A, R]) Wait(ctx context.Context, store Waiter, group, idOrKey string) (result R, _ error) {
	status, err := store.Wait(ctx, group, k.Topic, idOrKey)
	if err != nil {
		return result, err
	}
	encoded, hasResult := k.resultIn(status.Saved)
	switch {
	case len(status.Body) > 0 && status.Tag != k.Name:
		return result, k.errOtherKind(status.Tag)
	case status.State == mq.StateAcked && k.hasNoResult():
		return result, nil
	case !hasResult || status.State != mq.StateAcked && status.State != mq.StateEnded:
		return result, &EndError{status}
	}
	if err := json.Unmarshal(encoded, &result); err != nil {
		return result, fmt.Errorf("%w: the result of job %s: %w", mq.ErrInvalid, status.ID, err)
	}
	return result, nil
}

func (k Kind[A, R]) hasNoResult() bool { return reflect.TypeFor[R]() == reflect.TypeFor[None]() }
