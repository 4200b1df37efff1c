package engine

import (
	"context"
	"slices"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/store"
)

// MemberOptions are those of mq.ConsumerOptions that the engine needs, validated
// and with their defaults filled in.
type MemberOptions struct {
	Group                          string
	Topics                         []string
	Weights                        []int // There is one for each topic, or none.
	Filter                         Filter
	Start                          Position
	Ordered, Broadcast, KeepFilter bool
	AckTimeout                     time.Duration
	MaxAttempts                    int
	Backoff                        []time.Duration
	Jitter                         float64
	MaxInFlight, MaxInFlightBytes  int
	// Closed is called when the member closes, for whatever reason. It must not block.
	Closed func()
}

// Member is one consumer's handle onto its group's subscriptions.
type Member struct {
	delivery *delivery
	opts     MemberOptions

	// The engine's mutex guards these.
	subs   []*subscription // There is one for each of opts.Topics, once it has joined.
	turns  turns
	policy group.Member
	closed bool
}

// Join adds a member to a group, creating the group and the topics on first use.
func (e *Engine) Join(opts MemberOptions) (*Member, error) {
	m := &Member{
		delivery: e.delivery, opts: opts, turns: newTurns(len(opts.Topics), opts.Weights),
		policy: group.Member{Timeout: opts.AckTimeout, MaxAttempts: opts.MaxAttempts, Backoff: opts.Backoff, Jitter: opts.Jitter},
	}
	var err error
	if e.shared.opts.ReadOnly && opts.Broadcast {
		err = m.joinReadOnly(e)
	} else {
		err = e.reconfigure(context.Background(), m.joinIn)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// entrance is a topic that a member joins, and where a new subscription to it starts.
type entrance struct {
	topic *topic
	start store.Position
}

func (m *Member) joinReadOnly(e *Engine) error {
	entrances := make([]entrance, len(m.opts.Topics))
	for i, name := range m.opts.Topics {
		if err := e.Reader().readTopic(name, func(v *topicView) { entrances[i].start = v.positionAt(m.opts.Start, e.Now()) }); err != nil {
			return err
		}
		entrances[i].topic = e.catalog.topics[name] // No writer changes the catalog.
	}
	return m.join(entrances)
}

func (m *Member) joinIn(c *commit) error {
	d, opts := m.delivery, &m.opts
	if err := m.checkAgreement(); err != nil {
		return err
	}
	d.placeCursors(c)
	entrances := make([]entrance, len(opts.Topics))
	for i, name := range opts.Topics {
		entrances[i].topic = c.topic(name)
		if opts.Broadcast || d.catalog.groups[opts.Group][name] == nil {
			entrances[i].start = c.view(entrances[i].topic).positionAt(opts.Start, c.now.Wall)
		}
	}
	return m.join(entrances)
}

// checkAgreement is for the writer, which alone adds members to groups.
func (m *Member) checkAgreement() error {
	d, opts := m.delivery, &m.opts
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range opts.Topics {
		s := d.catalog.groups[opts.Group][name]
		switch {
		case s == nil:
		case len(s.members) > 0 && (!s.filter.equal(opts.Filter) || s.ordered != opts.Ordered):
			return errs.New(errs.Invalid, "group %q has a live member on topic %q with Tags %q, Where %q and Ordered %t; members must agree",
				s.group, name, s.filter.tags, s.filter.where, s.ordered)
		case opts.KeepFilter && (!s.filter.equal(opts.Filter) || s.ordered && !opts.Ordered):
			return errs.New(errs.OtherFilter, "group %q reads topic %q with Tags %q, Where %q and Ordered %t, and would finish unseen what another filter leaves out",
				s.group, name, s.filter.tags, s.filter.where, s.ordered)
		}
	}
	return nil
}

func (m *Member) join(entrances []entrance) error {
	d, opts := m.delivery, &m.opts
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.draining {
		return errs.Closed
	}
	for _, at := range entrances {
		tp := at.topic
		s := d.catalog.groups[opts.Group][tp.name]
		switch {
		case opts.Broadcast:
			s = newSubscription(d, store.Subscription{Position: at.start})
			s.sources[store.FromTopic], tp.broadcasts = tp, append(tp.broadcasts, s)
		case s == nil:
			s = d.subscribeLocked(opts.Group, tp, at.start)
		case s.Offsets != nil:
			s.Offsets, s.offsetsMoved = nil, false
			s.changedLocked()
		case !s.filter.equal(opts.Filter) || s.ordered != opts.Ordered:
			s.changedLocked()
		}
		s.members, s.filter, s.ordered = append(s.members, m), opts.Filter, opts.Ordered
		s.joins++
		m.subs = append(m.subs, s)
	}
	d.members[m] = struct{}{}
	d.readers += len(m.subs)
	return nil
}

// Close releases the member's leases without spending an attempt. It may be called again.
func (m *Member) Close() { m.delivery.locked(m.closeLocked) }

func (m *Member) closeLocked() {
	m.opts.Closed()
	if m.closed {
		return
	}
	m.closed = true
	delete(m.delivery.members, m)
	m.delivery.readers -= len(m.subs)
	for _, s := range m.subs {
		m.leaveLocked(s)
	}
}

func (m *Member) leaveLocked(s *subscription) {
	s.state.Leave(&m.policy)
	s.members = slices.DeleteFunc(s.members, func(other *Member) bool { return other == m })
	if len(s.members) == 0 {
		s.ahead.discard()
	}
	if s.isBroadcast() {
		s.topic().broadcasts = slices.DeleteFunc(s.topic().broadcasts, func(other *subscription) bool { return other == s })
	}
	s.watchLeasesLocked(true)
	s.changedLocked()
}

// usableLocked returns why the member cannot go on, if it cannot.
func (m *Member) usableLocked() error {
	if m.closed {
		return errs.Closed
	}
	return m.delivery.failed
}

// AddHandlers has Drain wait for n more handlers, or for fewer if n is negative.
func (m *Member) AddHandlers(n int) { m.delivery.addHandlers(n) }
