package mq

import "github.com/mq/mq/internal/errs"

// Errors of this package, other than a context's, the operating system's and
// your own, wrap one of these, one for each way a caller can react.
// Test for them with [errors.Is].
var (
	// ErrClosed reports use of a closed Broker, Producer, Consumer or Tx.
	ErrClosed = errs.Closed
	// ErrInvalid reports a name, option or message that can never be accepted.
	ErrInvalid = errs.Invalid
	// ErrOtherFilter is the ErrInvalid that [ConsumerOptions.KeepFilter] asks for.
	ErrOtherFilter = errs.OtherFilter
	// ErrTooLarge reports a value over a size limit, or one that even an empty store has no room for.
	ErrTooLarge = errs.TooLarge
	// ErrFull reports that MaxBytes or the disk leaves no room. No message or key
	// was stored, and the call can be repeated once there is room.
	ErrFull = errs.Full
	// ErrLocked reports that another Broker has the file open.
	ErrLocked = errs.Locked
	// ErrCorrupt reports damaged data, or a file that is not a store.
	ErrCorrupt = errs.Corrupt
	// ErrNotFound reports a missing key, topic, group or record.
	ErrNotFound = errs.NotFound
	// ErrStale reports a Delivery that has been answered or whose lease has ended.
	ErrStale = errs.Stale
	// ErrFailed reports a commit of unknown outcome, or a file that has been
	// deleted. The Broker refuses writes until it is reopened.
	ErrFailed = errs.Failed
)
