package group

import "time"

// A message that kills its process never gets to report a failure. So after an
// unclean stop, leases are stored before use for a stretch; a message found
// leased at suspectAfter stops in a row then runs alone; and only a stop
// during a lease that ran alone can send it to the dead letters.
const (
	storeFirstLeases = 256
	suspectAfter     = 2
)

// Gate lets one suspect at a time run, among all the States that share it.
type Gate struct {
	state  *State
	holder *slot
	until  int64 // A stuck suspect holds the gate no longer than this.
	opened bool
}

// Opened reports whether, since the last call, the gate has been vacated or one State has freed a key that another waits for.
func (g *Gate) Opened() bool {
	opened := g.opened
	g.opened = false
	return opened
}

func (g *Gate) vacate(m *slot) {
	if g.holder == m {
		*g = Gate{opened: true}
	}
}

// Crashed tells the State that the process did not stop cleanly last time.
func (s *State) Crashed() { s.storeFirst = storeFirstLeases }

// Paused reports whether Take must wait for a suspect that is running alone.
func (s *State) Paused(now time.Time) bool {
	g := s.gate
	return g.holder != nil && now.UnixMilli() < g.until && (g.state == s || s.suspects.Len() > 0)
}

func (s *State) isolate(m *slot, until int64) {
	m.Alone = true
	*s.gate = Gate{state: s, holder: m, until: until}
	s.storeFirst = storeFirstLeases + 1 // The leases that follow store this one's outcome.
}

// giveUpSuspects gives up the suspects that have used up their attempts alone.
func (s *State) giveUpSuspects(policy *Member) {
	for m := s.suspects.first(); m != nil && m.Alone && policy.exhausted(m.Attempts); m = s.suspects.first() {
		m.Cause = "the process stopped while handling it"
		s.leaveTurnLine(m)
		s.move(m, GivenUp)
	}
}

// Crash fails a lease whose holder, in another process, has stopped. Any of its messages may be
// at fault, so one that has no attempt left is not given up before it has had that attempt again, alone.
func (l *Lease) Crash(now time.Time) error {
	if m := l.slot; l.Held() && !m.Alone && m.holder.exhausted(m.Attempts) {
		m.Crashes, m.Cause = suspectAfter, LapseCause
		return l.Release()
	}
	return l.Fail(Failure{Cause: LapseCause, Kind: RetryAfter}, now)
}
