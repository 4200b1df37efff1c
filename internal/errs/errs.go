// Package errs holds the errors that every layer wraps. Package mq exports and
// documents them.
package errs

import (
	"errors"
	"fmt"
)

// The kinds of error, one for each way a caller can react.
//
//nolint:staticcheck // The name of the package says that they are errors.
var (
	Closed   = errors.New("mq: closed")
	Invalid  = errors.New("mq: invalid")
	TooLarge = errors.New("mq: too large")
	Full     = errors.New("mq: full")
	Locked   = errors.New("mq: locked")
	Corrupt  = errors.New("mq: corrupt")
	NotFound = errors.New("mq: not found")
	Stale    = errors.New("mq: stale delivery")
	Failed   = errors.New("mq: failed")
)

// ReadOnly refuses a write to a store that was opened for reading.
var ReadOnly = New(Invalid, "the broker is read-only")

// OtherFilter refuses a consumer that must not change its group's filter.
var OtherFilter = New(Invalid, "another filter")

// Aborted tells the holder of a lease that its message has been aborted.
var Aborted = New(Stale, "its message was aborted")

// New returns an error that wraps kind and gives the cause.
func New(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))
}

// Oversize returns the error for a field that has more bytes than its limit.
func Oversize(field string, size, limit int) error {
	return New(TooLarge, "%s is %d bytes, the limit is %d", field, size, limit)
}
