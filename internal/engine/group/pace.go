package group

import (
	"cmp"
	"math/rand/v2"
	"time"
)

const (
	// The pause before each probe of an outage doubles from the first to the longest.
	firstProbePause, longestProbePause = time.Second, time.Minute
	// A message that found the store full waits at least and at most this long.
	shortestRoomWait, longestRoomWait = time.Second, time.Minute
	// Its member rests this long, so that a backlog does not become a hot loop.
	roomRest = 50 * time.Millisecond
)

// pace holds a Member or a key back after failures that are not a message's fault. An ack
// resets it. The zero value holds nothing back.
type pace struct {
	resumeAt   int64
	probePause time.Duration // It is positive during an outage.
	probe      *slot         // It is the one lease that the member has taken during the outage.
	since      int64         // The outage began then.
	cause      string        // It is the latest error of the outage.
}

// ResumeAt returns the time before which the member must take nothing. That is
// Never while a probe is out.
func (m *Member) ResumeAt() int64 { return m.pace.nextProbe() }

func (p *pace) nextProbe() int64 {
	if p.probe != nil {
		return Never
	}
	return p.resumeAt
}

// InOutage reports whether the member has met an outage, and acked nothing since.
func (m *Member) InOutage() bool { return m.pace.probePause > 0 }

// Hold describes an outage. Next is the time of the next probe, or Never while one is out.
type Hold struct {
	Since, Next int64
	Cause       string
}

// Outage describes the one that the member is in.
func (m *Member) Outage() Hold { return m.pace.hold() }

func (p *pace) hold() Hold { return Hold{p.since, p.nextProbe(), p.cause} }

// noteOutage counts only the first failure and those of probes, since the other
// leases that fail were taken before the outage was known.
func (p *pace) noteOutage(failed *slot, now time.Time) {
	p.since, p.cause = cmp.Or(p.since, now.UnixMilli()), failed.Cause
	if p.probePause == 0 || failed == p.probe {
		p.probePause = min(max(2*p.probePause, firstProbePause), longestProbePause)
		p.resumeAt = After(now, failed.holder.jittered(p.probePause))
	}
}

// noteNoRoom returns how long a message that found the store full is to wait.
// The wait grows with the number that wait already, so that those leave half of the
// member's turns to later messages, whose acks may be what makes room.
func (m *Member) noteNoRoom(waiting int, now time.Time) time.Duration {
	m.pace.resumeAt = max(m.pace.resumeAt, After(now, roomRest))
	return min(max(2*roomRest*time.Duration(waiting), shortestRoomWait), longestRoomWait)
}

// backoff returns the wait after a failed attempt.
func (m *Member) backoff(attempt int) time.Duration {
	return m.jittered(m.Backoff[min(attempt, len(m.Backoff))-1])
}

// jittered lengthens a wait by a random part of the member's Jitter.
func (m *Member) jittered(wait time.Duration) time.Duration {
	if m.Jitter == 0 {
		return wait
	}
	longer := wait + time.Duration(rand.Float64()*m.Jitter*float64(wait))
	return max(longer, wait) // The sum may overflow.
}
