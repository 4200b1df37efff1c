package delivery

import (
	"cmp"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/store"
)

// attendance is when a subscription has had consumers, with the meanings of health.Subscription. The mutex guards it.
type attendance struct {
	openedAt, startedAt, seenAt int64
	committed                   int64 // the messages that offsets have passed
}

// restoreUsage sets up a subscription that nobody else has yet.
func restoreUsage(s *subscription, stored store.Usage) {
	now := s.groups.clock.Now().Millis()
	s.attendance = attendance{openedAt: now, seenAt: min(cmp.Or(stored.SeenBy, now), now), committed: stored.Committed}
	s.state.Activity.Failed, s.state.Activity.InARow = stored.Failed, stored.FailedInARow
	s.state.Activity.Usual = stored.UsualSeconds * time.Second.Milliseconds()
}

// usageLocked rounds its time up to the hour, so that a consumer which only comes and goes seldom causes a commit.
func usageLocked(s *subscription) store.Usage {
	hour := time.Hour.Milliseconds()
	return store.Usage{
		Failed: s.state.Activity.Failed, FailedInARow: s.state.Activity.InARow, Committed: s.attendance.committed,
		SeenBy: (s.attendance.seenAt + hour - 1) / hour * hour, UsualSeconds: s.state.Activity.Usual / time.Second.Milliseconds(),
	}
}

// noteVisit follows the joining of a member, or a call by a client that keeps offsets.
// One that returns within the grace has not been away.
func (a *attendance) noteVisit(now int64, grace time.Duration) {
	if a.startedAt == 0 || now-a.seenAt > grace.Milliseconds() {
		a.startedAt = now
	}
	a.seenAt = now
}

// noteFreshStart gives the consumers time to catch up after a pause or a seek.
func (a *attendance) noteFreshStart(now int64) {
	if a.startedAt != 0 {
		a.startedAt = now
	}
}

// observeLocked gives a time to what a subscription's members have done since the last call. Each commit of it does so.
func observeLocked(s *subscription, now int64) {
	s.state.Activity.Observe(now)
	if len(s.members) > 0 {
		s.attendance.seenAt = now
	}
}

// progress is how a member gets on with all its topics, since one of them may rightly wait for another.
type progress struct{ at, usual int64 }

// survey gathers the facts for package health at one moment, under the mutex.
type survey struct {
	now     int64
	members map[*Member]progress
	shares  map[*group.Shares]bool // those whose outages a subscription has reported
}

func newSurvey(now int64) survey {
	return survey{now, map[*Member]progress{}, map[*group.Shares]bool{}}
}

func (v survey) progressOf(m *Member) progress {
	p, ok := v.members[m]
	if !ok {
		for _, s := range m.subs {
			observeLocked(s, v.now)
			p = progress{max(p.at, s.state.Activity.ProgressAt), max(p.usual, s.state.Activity.Usual)}
		}
		v.members[m] = p
	}
	return p
}

// factsOf leaves out what only the indexes know.
func (v survey) factsOf(s *subscription) health.Subscription {
	observeLocked(s, v.now)
	a := &s.state.Activity
	f := health.Subscription{
		Group: s.group, Topic: s.topic().Name(), Paused: s.paused, HasConsumer: len(s.members) > 0, ByOffsets: s.Offsets != nil,
		SeenAt: s.attendance.seenAt, OpenedAt: s.attendance.openedAt, StartedAt: s.attendance.startedAt, ProgressAt: a.ProgressAt,
		Failures: health.Episode{First: a.FirstFailure, Last: a.LastFailure, Count: a.InARow}, LastError: a.LastError,
	}
	for _, m := range s.members {
		p := v.progressOf(m)
		f.ProgressAt, f.Usual = max(f.ProgressAt, p.at), max(f.Usual, time.Duration(p.usual)*time.Millisecond)
		if m.policy.InOutage() {
			v.addHold(&f.Outage, m.policy.Outage())
		}
	}
	if s.ordered {
		f.Blocked = int64(s.state.Count(group.Parked))
	}
	f.Limited, f.HeldUntil = ratesOf(s)
	if shares := s.state.Rounds().Shares(); s.state.Len() > 0 && !v.shares[shares] {
		v.shares[shares] = true
		for outage := range shares.Outages() {
			v.addHold(&f.KeyOutage, outage)
		}
	}
	return f
}

// ratesOf reports whether every member has a rate, and when the first of them may next have a delivery.
func ratesOf(s *subscription) (isLimited bool, heldUntil int64) {
	if len(s.members) == 0 {
		return false, 0
	}
	isLimited, next := true, int64(group.Never)
	for _, m := range s.members {
		isLimited, next = isLimited && (m.opts.Rate > 0 || m.opts.KeyRate > 0), min(next, m.policy.Rate.Next())
	}
	if wake := s.state.Rounds().Shares().NextWake(); wake != group.Never {
		next = max(next, wake)
	}
	return isLimited, next / int64(time.Millisecond)
}

// addHold keeps the earliest start, and the next try of any with its error.
func (v survey) addHold(all *health.Hold, one group.Hold) {
	next := max(one.Next, v.now)
	if one.Next == clock.Never {
		next = 0
	}
	if all.Count == 0 || next < all.Next {
		all.Next, all.Error = next, one.Cause
	}
	all.Count, all.Since = all.Count+1, min(cmp.Or(all.Since, one.Since), one.Since)
}
