package delivery

import (
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
)

// These are for a member whose consumer is in another process, where either may outlive the other.

// Begin is HandOut for one of a batch that its receiver has already, so that it is too late to hold it back.
func (l *Lease) Begin(batch int, timed bool) {
	g := l.member.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if !l.lease.Held() {
		return
	}
	l.lease.HandOut(batch, l.Watcher)
	if timed {
		l.lease.Start(g.clock.Now().Steady())
		l.sub.watchLeasesLocked(false)
	}
}

// OnPause has tell called, under the mutex, whenever the member's group is paused.
func (m *Member) OnPause(tell func()) { m.groups.locked(func() { m.onPause = tell }) }

// Crash ends a lease whose holder has stopped, as group.Lease.Crash does.
func (l *Lease) Crash() {
	g := l.member.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.answerableLocked() == nil {
		_ = l.lease.Crash(g.clock.Now().Steady()) // It fails only if the lease has ended already.
		l.sub.changedLocked()
	}
}

// Place follows how far a broadcast has got, which the store does not keep.
type Place struct {
	member *Member
	fronts []group.Front // one for each topic; the mutex guards them
}

// NewPlace takes a member that is a broadcast.
func NewPlace(m *Member) *Place { return &Place{m, make([]group.Front, len(m.opts.Topics))} }

// Offset returns a log offset before which the member has finished every message. So does any that it has returned before.
func (p *Place) Offset() int64 {
	p.member.groups.mu.Lock()
	defer p.member.groups.mu.Unlock()
	read, unfinished := int64(0), int64(group.Never)
	for i, s := range p.member.subs {
		if s.NotBefore != 0 { // Its start is yet to come.
			return 0
		}
		cursor := s.Cursors[store.FromTopic]
		read, unfinished = max(read, cursor), min(unfinished, p.fronts[i].In(s.state))
		if s.hasBeyondCursor(store.FromTopic) {
			unfinished = min(unfinished, cursor)
		}
	}
	return min(read, unfinished)
}
