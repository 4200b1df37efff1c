package group

import "math"

// A key's limits are one for all the States with its Shares. Where it has lanes in several, the first to
// ask would take all that the limits allow. So a caller that serves several States has those lanes share the
// key's turns by weight: each turn goes to the lane with the lowest pass, and raises that by 1/weight.

// Contest is the turn of a key that has limits, and lanes in several States.
type Contest struct{ share *share }

// ContestIn returns the turn that a State's Take would spend, if that is one.
func ContestIn(s *State) (_ Contest, ok bool) {
	m := s.next()
	if m == nil || s.rounds == nil || m != s.rounds.next() || m.Share == ShareOf(0) {
		return Contest{}, false
	}
	sh := s.rounds.shares.byKey[m.Share]
	return Contest{sh}, len(sh.lanes) > 1
}

// Pass returns that of the key's lane in a State, or infinity if it has none.
func (c Contest) Pass(s *State, weight float64) float64 {
	if l := c.share.laneIn(s.rounds); l != nil {
		return l.lastPass + 1/weight
	}
	return math.Inf(1)
}

// IsOpenTo is for a State in which the key has a lane. It reports whether that has yet to
// have its turn in the round, and could now add a message to a batch of some others.
func (c Contest) IsOpenTo(s *State, others int) bool {
	_, served := s.rounds.served[c.share.key]
	m := c.share.laneIn(s.rounds).inTurn()
	return !served && m != nil && s.next() == s.rounds.next() && m.fits(others)
}

// Award has the key's lane in a State go first there. A lane that has fallen behind gets this one turn for it, and no more.
func (c Contest) Award(s *State, weight float64) {
	l := c.share.laneIn(s.rounds)
	c.share.pass = max(c.share.pass, c.Pass(s, weight))
	l.lastPass = c.share.pass
	l.unlist()
	l.listAfter(&s.rounds.current.root)
}
