package link

import (
	"errors"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/remote"
)

// ErrNoSession says that a session has lapsed, or that the server has restarted.
var ErrNoSession = errs.New(errs.Stale, "the server does not know the consumer any more")

// identities are the errors that errors.Is still finds at the other end. Their places are part of the protocol.
var identities = []error{
	errs.Closed, errs.Invalid, errs.TooLarge, errs.Full, errs.Locked, errs.Corrupt, errs.NotFound, errs.Stale, errs.Failed,
	errs.ReadOnly, errs.OtherFilter, errs.Aborted, errors.ErrUnsupported, remote.ErrTickTaken, ErrNoSession,
}

// Error is an error as it travels.
type Error struct {
	Text  string
	Kinds uint64 // a bit for each of identities that it wraps
}

// ErrorOf returns nil for nil.
func ErrorOf(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	for i, identity := range identities {
		if errors.Is(err, identity) {
			e.Kinds |= 1 << i
		}
	}
	return e
}

func (e *Error) Error() string { return e.Text }

func (e *Error) Unwrap() (wrapped []error) {
	for i, identity := range identities {
		if e.Kinds&(1<<i) != 0 {
			wrapped = append(wrapped, identity)
		}
	}
	return wrapped
}
