package remote

import (
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/topics"
)

// The types of sending.
type (
	Request = engine.Request
	Draft   = engine.Draft
	Result  = engine.Result
	Due     = engine.Due
)

// The types of transactions, which a Store has if it is also a Transactor.
type (
	Transactor = engine.Transactor
	Checker    = engine.Checker
	DueHalf    = engine.DueHalf
)

// The types of receiving.
type (
	MemberOptions = delivery.MemberOptions
	Position      = engine.Position
	Leaser        = engine.Leaser
	Lease         = engine.Lease
	Leased        = engine.Leased
	Take          = delivery.Take
	Deadline      = delivery.Deadline
	Failure       = delivery.Failure
	FailureKind   = delivery.FailureKind
	End           = delivery.End
	Watcher       = delivery.Watcher
)

// The kinds of Failure, and what an End may say.
const (
	Backoff    = delivery.Backoff
	RetryAfter = delivery.RetryAfter
	Permanent  = delivery.Permanent
	Snooze     = delivery.Snooze
	NoRoom     = delivery.NoRoom
	Outage     = delivery.Outage

	EndDropped = delivery.EndDropped
	EndGivenUp = delivery.EndGivenUp
	EndReady   = group.Ready
	EndWaiting = group.Waiting
	LapseCause = delivery.LapseCause
)

// AnyQueue, as a record's queue, lets the store choose.
const AnyQueue = topics.AnyQueue

// LocalClock is embedded in a Store and its Leasers, and has them tell the time by this machine's clock.
type LocalClock struct{}

// Now implements Store.
func (LocalClock) Now() time.Time { return time.Now() }

// DueAfter implements Store. Due.Time gives the time back.
func (LocalClock) DueAfter(d time.Duration) Due {
	return topics.DueAfter(clock.Instant{Wall: time.Now()}, d)
}

// After implements Leaser.
func (LocalClock) After(d time.Duration) Deadline { return Deadline(clock.Ceil(time.Now().Add(d))) }

// Until returns the time that is left until a Deadline of After's. It is negative if that has passed.
func (LocalClock) Until(d Deadline) time.Duration { return time.Until(time.UnixMilli(int64(d))) }
