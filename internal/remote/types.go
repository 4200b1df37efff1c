package remote

import (
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// The types of sending.
type (
	Request = engine.Request
	Draft   = engine.Draft
	Result  = engine.Result
	Due     = engine.Due
	Once    = engine.Once
	Digest  = engine.Digest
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

// NewDraft returns a draft that takes over a record.
func NewDraft(r record.Record) Draft { return topics.NewDraft(r, string(r.Topic())) }

// DigestOf returns what stands for a key.
func DigestOf(key string) Digest { return engine.DigestOf(key) }

// DueAt is for a moment on the wall clock.
func DueAt(t time.Time) Due { return topics.DueAt(t) }

// delayOrigin stands for the moment at which a store gets a delay. It is far from both ends of a Due's range.
var delayOrigin = time.Unix(1<<32, 0)

// DueOnArrival is for a delay that the store is to start by its own clock.
func DueOnArrival(d time.Duration) Due { return topics.DueAfter(clock.Instant{Wall: delayOrigin}, d) }

// MillisOf returns the length of a DueOnArrival, or the Unix time of a DueAt. The other is 0.
func MillisOf(due Due) (delay, at int64) {
	t, isDelay := due.Time()
	if isDelay {
		return t.UnixMilli() - delayOrigin.UnixMilli(), 0
	}
	return 0, t.UnixMilli()
}

// Signal is a condition variable that can be selected on.
type Signal = clock.Signal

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
