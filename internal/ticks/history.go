// Package ticks has the rules of periodic messages: schedules, and the History of which
// stretches of time have been dealt with.
//
// The last tick alone would not do. If a wrong clock had put it in the future, nothing
// would be sent until then, and if it were forgotten, ticks would be sent twice.
// The package has no clock, disk or lock. A History's times are Unix nanoseconds.
package ticks

import (
	"math"
	"slices"
	"time"
)

const (
	// Never is the Due of a schedule that has ended. Times that are too late for an int64 become it too.
	Never = math.MaxInt64
	// MaxRuns bounds the length of a History.
	MaxRuns = 8
	// longestSilence is how far ahead of the clock a Run may end and still hold ticks back.
	longestSilence = 7 * 24 * time.Hour
)

// Nanos is t.UnixNano without overflow.
func Nanos(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

// Run is a stretch of time whose ticks have all been dealt with. An empty one,
// whose First is after its Last, says only that no tick up to Last is owed.
type Run struct {
	First, Last int64
	Due         int64 // the tick that was expected after Last, or 0 if that is not known
}

func (r Run) isEmpty() bool { return r.First > r.Last }

// History is the Runs of one periodic message, sorted by Last.
type History []Run

// Place is a History and the Run from which the next tick follows. Its methods return changed copies.
type Place struct {
	History History
	current int
}

// Find returns the place of a clock that shows now: the latest Run that has begun, or else a new one.
func (h History) Find(now int64) Place {
	p := Place{slices.Clone(h), -1}
	for i := range p.History {
		r := &p.History[i]
		if r.Last-int64(longestSilence) > now {
			r.First = r.Last + 1
		}
		// An empty Run holds back no tick that comes on time, only those that were missed before it.
		endsMissed := r.Last <= now && (p.current < 0 || p.History[p.current].Due < r.Last)
		if r.isEmpty() && endsMissed || !r.isEmpty() && r.First <= now {
			p.current = i
		}
	}
	if p.current < 0 {
		return p.begin(Run{First: now + 1, Last: now})
	}
	return p
}

// Run returns the current Run.
func (p Place) Run() Run { return p.History[p.current] }

// Expect notes the tick that is to follow.
func (p Place) Expect(due int64) Place {
	p.History = slices.Clone(p.History)
	p.History[p.current].Due = due
	return p
}

// Extend says that all ticks up to a time have been dealt with.
func (p Place) Extend(last int64) Place {
	p.History = slices.Clone(p.History)
	p.History[p.current].Last = last
	return p.dropOvertaken()
}

// Done says that a tick has been dealt with. Any between the expected one and it stay unsent.
func (p Place) Done(tick int64) Place {
	if tick == p.Run().Due {
		return p.Extend(tick)
	}
	return p.begin(Run{First: tick, Last: tick})
}

// begin inserts a Run after the current one, and keeps to MaxRuns by joining the oldest two others.
func (p Place) begin(r Run) Place {
	p.current++
	p.History = slices.Insert(slices.Clone(p.History), p.current, r)
	p = p.dropOvertaken()
	if len(p.History) <= MaxRuns {
		return p
	}
	older := 0
	if p.current <= 1 {
		older = p.current + 1
	} else {
		p.current--
	}
	p.History[older+1].First = p.History[older].First
	p.History = slices.Delete(p.History, older, older+1)
	return p
}

// dropOvertaken deletes, in place, the later Runs that the current one has reached the end of.
func (p Place) dropOvertaken() Place {
	for next := p.current + 1; next < len(p.History) && p.History[next].Last <= p.Run().Last; {
		p.History = slices.Delete(p.History, next, next+1)
	}
	return p
}
