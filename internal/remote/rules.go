package remote

import "github.com/mq/mq/internal/engine/group"

// The rules for leases, retries and keys, for a Store whose server has none of its own.
type (
	State      = group.State
	StateLease = group.Lease
	Policy     = group.Member
	Row        = group.Row
	Keys       = group.Keys
	Reason     = group.Reason
)

// What those rules say of a message.
const (
	Done    = group.Done
	Waiting = group.Waiting
	GivenUp = group.GivenUp

	Skipped   = group.Skipped
	OrderLine = group.OrderLine
	Never     = group.Never
)

// NewState returns a State that lives in memory, and counts nothing.
func NewState() *State { return group.New(nil, noLedger{}, new(group.Gate)) }

// PolicyOf returns a member's own rules.
func PolicyOf(opts *MemberOptions) Policy {
	return Policy{Timeout: opts.AckTimeout, MaxAttempts: opts.MaxAttempts, Backoff: opts.Backoff, Jitter: opts.Jitter, Rate: group.NewMeter(opts.Rate)}
}

type noLedger struct{}

func (noLedger) Ended(*group.Row, Reason) {}
