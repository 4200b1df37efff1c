package delivery

import (
	"log/slog"
	"time"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/errs"
)

// Lease is the right to answer one delivery. A second answer, or one after the
// lease has ended, gives errs.Stale.
type Lease struct {
	// Watcher, unless it is nil, is told if the lease ends without an answer after HandOut.
	Watcher Watcher

	member *Member
	sub    *subscription
	topic  int
	lease  group.Lease
	expiry int64 // It is the message's ExpireAt, or clock.Never.
	saved  []byte
}

// These are the group's terms for how a lease ends.
type (
	Failure     = group.Failure
	FailureKind = group.FailureKind
	End         = group.End
	// Watcher runs under the mutex, and must not block.
	Watcher = group.Watcher
)

// These are the group's kinds of failure, and what an End may say.
const (
	Backoff    = group.Backoff
	RetryAfter = group.RetryAfter
	Permanent  = group.Permanent
	Snooze     = group.Snooze
	NoRoom     = group.NoRoom
	Outage     = group.Outage

	EndDropped = group.Done
	EndGivenUp = group.GivenUp
	LapseCause = group.LapseCause
)

var errStale = errs.New(errs.Stale, "it has been answered, or its lease has ended")

// Attempt numbers the delivery, from 1.
func (l *Lease) Attempt() int { return l.lease.Attempt }

// Repeated reports whether the message has been leased before.
func (l *Lease) Repeated() bool { return l.lease.Delivered }

// Topic returns the index of the message's topic in MemberOptions.Topics.
func (l *Lease) Topic() int { return l.topic }

// MaxBatch returns the size of the largest batch that the message may be part of, or 0 if there is no limit.
func (l *Lease) MaxBatch() int { return l.lease.MaxBatch }

// StoreFirst reports whether a Flush must come before the message is handed out,
// so that the next process knows of this attempt if it ends in a crash, or for catalog.repeats.
func (l *Lease) StoreFirst() bool { return l.lease.StoreFirst }

// Charge counts more bytes against the member's MaxInFlightBytes.
func (l *Lease) Charge(bytes int) { l.member.groups.locked(func() { l.lease.Charge(bytes) }) }

// recheckLocked reports whether the lease may still be handed out. If not, it needs no answer.
func (l *Lease) recheckLocked() bool {
	if !l.lease.Held() || l.endIfExpiredLocked() {
		return false
	}
	if l.sub.paused || l.lease.Aborted() {
		l.lease.Refund()
		_ = l.lease.Release() // It fails only if the lease has ended already.
		l.sub.changedLocked()
		return false
	}
	return true
}

// endIfExpiredLocked finishes a message whose time has passed before it was handed out.
func (l *Lease) endIfExpiredLocked() bool {
	if !l.member.groups.clock.HasPassed(l.expiry) {
		return false
	}
	if l.lease.Held() {
		l.member.groups.noteUnfinishedLocked(l.sub, l.lease.Offset)
	}
	l.lease.Refund()
	_ = l.lease.End(group.Expired) // It fails only if the lease has ended already.
	l.sub.changedLocked()
	return true
}

func (l *Lease) answerableLocked() error {
	if err := l.member.usableLocked(); err != nil {
		return err
	} else if !l.lease.Live() {
		return errStale
	}
	return nil
}

// wantedLocked is answerableLocked for a call that is of no use once the message has been aborted.
func (l *Lease) wantedLocked() error {
	err := l.answerableLocked()
	if err == nil && l.lease.Aborted() {
		return errs.Aborted
	}
	return err
}

// Ack finishes the message.
func (l *Lease) Ack() error {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if err := l.answerableLocked(); err != nil {
		return err
	} else if l.member.groups.deferAckLocked(l) {
		return nil
	}
	err := l.lease.Ack()
	l.sub.wakeIfAwaitedLocked()
	l.sub.saveLocked()
	return err
}

// Fail ends the attempt as the Failure's Kind says, and reports whether the message is given up.
func (l *Lease) Fail(f Failure) (givenUp bool, err error) {
	m := l.member
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	if err := l.answerableLocked(); err != nil {
		return false, err
	}
	wasInOutage := l.lease.InOutage(&m.policy)
	err = l.lease.Fail(f, m.groups.clock.Now().Steady())
	givenUp = l.lease.GivenUp()
	if !wasInOutage && l.lease.InOutage(&m.policy) {
		m.logOutageLocked(l.sub, f.Cause)
	}
	if f.Kind == Outage && !l.lease.Stored() {
		l.sub.wakeLocked() // The file already says that the message is to be delivered.
		m.groups.passGateLocked()
		return false, err
	}
	l.sub.changedLocked()
	return givenUp, err
}

// logOutageLocked tells of the start of an outage. Of those of keys it tells once a minute at most, since all keys may meet one.
func (m *Member) logOutageLocked(s *subscription, cause string) {
	text, now := "a consumer backs off during an outage", m.groups.clock.Now()
	if s.keysTakeTurns() {
		if now.Millis() < m.quietUntil {
			return
		}
		text, m.quietUntil = "a consumer holds back an OrderKey during an outage", now.After(time.Minute)
	}
	m.groups.queue.Log(slog.LevelWarn, text, slog.String("group", m.opts.Group), slog.String("error", cause))
}

// Release gives the message back with its attempt and its place.
func (l *Lease) Release() error {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if err := l.answerableLocked(); err != nil {
		return err
	}
	defer l.sub.changedLocked()
	return l.lease.Release()
}

// Extend makes the lease last at least this long from now.
func (l *Lease) Extend(by time.Duration) error {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if err := l.wantedLocked(); err != nil {
		return err
	}
	return l.lease.Extend(l.member.groups.clock.Now().After(by))
}

// Abandon is for a handler that has returned and could not answer. If an Update
// holds the lease and fails, or has just failed, so does the attempt.
func (l *Lease) Abandon() {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if l.member.usableLocked() == nil && l.lease.Abandon(l.member.groups.clock.Now().Steady()) {
		l.sub.changedLocked()
	}
}
