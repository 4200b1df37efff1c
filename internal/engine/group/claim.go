package group

import (
	"cmp"
	"time"
)

// A Claim reserves a message for a commit that finishes it together with other
// writes: an Update's ack, or a dead letter. Nothing else can happen to the
// message until the commit's outcome is known.
type Claim struct {
	Row
	state *State
	slot  *slot
}

// Claim freezes a live lease.
func (l *Lease) Claim() Claim {
	c := l.state.claim(l.slot)
	if !l.slot.dropped {
		l.state.moveUntil(l.slot, Leased, Never)
	}
	return c
}

// Current reports whether the lease is live, or would be but for a Claim.
func (l *Lease) Current() bool { return l.slot != nil && l.slot.serial == l.serial }

// FirstGivenUp returns the offset of the oldest message that is to be dead-lettered, or None.
func (s *State) FirstGivenUp() int64 {
	if m := s.givenUp.first(); m != nil {
		return m.Offset
	}
	return None
}

// ClaimGivenUp claims that message, which must exist.
func (s *State) ClaimGivenUp() Claim {
	m := s.givenUp.first()
	m.Reason = cmp.Or(m.Reason, Dead)
	c := s.claim(m)
	s.move(m, Settled)
	return c
}

func (s *State) claim(m *slot) Claim {
	m.claimed = true
	return Claim{m.Row, s, m}
}

// void reports whether the message has been taken from the group meanwhile.
func (c Claim) void() bool { return c.state.revoked || c.slot.dropped }

// Settle says whether the next Changes are to record the message as finished.
func (c Claim) Settle(finished bool) {
	if !c.void() {
		c.slot.settling = finished
		c.state.touch(c.slot)
	}
}

// Finish ends the message, now that those Changes are stored.
func (c Claim) Finish() error {
	c.slot.claimed, c.slot.settling = false, false
	if c.void() {
		c.slot.serial++
		return nil
	}
	if c.slot.holder != nil {
		c.slot.watcher = nil
		c.state.noteSuccess(c.slot)
	}
	return c.state.finish(c.slot, cmp.Or(c.Reason, Acked))
}

// Abort puts the message back as it was. If its holder has gone meanwhile, the lease ends.
func (c Claim) Abort(now time.Time) {
	m := c.slot
	abandoned := m.abandoned
	m.claimed, m.settling, m.abandoned = false, false, false
	switch {
	case c.void():
	case c.Status == GivenUp:
		c.state.move(m, GivenUp)
	case m.holder.left:
		c.state.giveBack(m)
	case abandoned:
		c.state.fail(m, abandonment, now)
	default:
		c.state.moveUntil(m, Leased, c.Due)
	}
}
