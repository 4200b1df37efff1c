package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// MemberOptions are those of mq.ConsumerOptions that delivery needs, validated and with their defaults filled in.
type MemberOptions struct {
	Group                          string
	Topics                         []string
	Weights                        []int // one for each topic, or none
	Filter                         Filter
	Start                          topics.Position
	Ordered, Broadcast, KeepFilter bool
	Rate, KeyRate                  float64
	KeyConcurrency                 int
	AckTimeout                     time.Duration
	MaxAttempts                    int
	Backoff                        []time.Duration
	Jitter                         float64
	MaxInFlight, MaxInFlightBytes  int
	// Closed is called when the member closes, for whatever reason. It must not block.
	Closed func()
}

func (o *MemberOptions) keyLimits() group.Limits {
	return group.Limits{Concurrency: o.KeyConcurrency, Rate: o.KeyRate}
}

// Member is one consumer's handle onto its group's subscriptions.
type Member struct {
	groups *Groups
	opts   MemberOptions

	// The mutex guards these.
	subs       []*subscription // one for each of opts.Topics, once it has joined
	turns      *turns          // nil with one topic
	policy     group.Member
	onTrial    bool // Take.Trial, for the step under way
	news       clock.Signal
	closed     bool
	onPause    func() // nil unless OnPause has set it
	quietUntil int64  // it logs no further outage of a key before this
}

// Join adds a member to a group, creating the group and the topics on first use.
// One that changes nothing stored needs no commit, and so no room.
func (g *Groups) Join(opts MemberOptions) (*Member, error) {
	m := &Member{
		groups: g, opts: opts,
		policy: group.Member{Timeout: opts.AckTimeout, MaxAttempts: opts.MaxAttempts, Backoff: opts.Backoff, Jitter: opts.Jitter, Rate: group.NewMeter(opts.Rate)},
	}
	if err := m.join(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Member) join() (err error) {
	g := m.groups
	switch refusal := g.queue.Err(); {
	case refusal == errs.ReadOnly && m.opts.Broadcast: //nolint:errorlint // It is that very error.
		return m.joinReadOnly()
	case refusal != nil:
		return refusal
	}
	var joined bool
	g.locked(func() {
		if subs := m.unchangedLocked(); subs != nil {
			joined, err = true, m.enterLocked(subs)
		}
	})
	if joined {
		return err
	}
	var entered error
	err = g.queue.DoAlone(context.Background(), func(b *commit.Batch) error { return m.stageJoin(b, &entered) })
	if err != nil {
		return err
	}
	return entered
}

// unchangedLocked returns the subscriptions to join, if they all exist as the member wants them.
func (m *Member) unchangedLocked() (subs []*subscription) {
	for _, name := range m.opts.Topics {
		s := m.groups.byName[m.opts.Group][name]
		if s == nil || s.changing || s.Offsets != nil || !m.agreesWith(s) || !m.agreesOnLimits(s) {
			return nil
		}
		subs = append(subs, s)
	}
	return subs
}

func (m *Member) agreesWith(s *subscription) bool {
	return s.filter.equal(m.opts.Filter) && s.ordered == m.opts.Ordered
}

func (m *Member) agreesOnLimits(s *subscription) bool {
	return len(s.members) == 0 || s.state.Rounds().Shares().Limits() == m.opts.keyLimits()
}

// sharesLocked returns the Shares that the group's topics with the member's limits have in common.
func (m *Member) sharesLocked() *group.Shares {
	for _, s := range m.groups.byName[m.opts.Group] {
		if shares := s.state.Rounds().Shares(); shares.Limits() == m.opts.keyLimits() {
			return shares
		}
	}
	return group.NewShares(m.opts.keyLimits())
}

func (m *Member) joinReadOnly() (err error) {
	g, subs := m.groups, make([]*subscription, len(m.opts.Topics))
	for i, name := range m.opts.Topics {
		err := g.log.ReadTopic(name, 0, func(t *topics.Topic, v *topics.View) {
			subs[i] = g.newSubscription(store.Subscription{Position: v.PositionAt(m.opts.Start, g.clock.Now().Wall)}, t)
		})
		if err != nil {
			return err
		}
	}
	g.locked(func() { err = m.enterLocked(subs) })
	return err
}

// stageJoin has entered set once the commit is stored.
func (m *Member) stageJoin(b *commit.Batch, entered *error) error {
	g, opts, tx := m.groups, &m.opts, m.groups.log.In(b)
	if err := m.reserveSubscriptions(); err != nil {
		return err
	}
	b.UpTo(space.Freeing) // A full store is drained by joining it.
	g.PlaceCursors(b)
	subs := make([]*subscription, len(opts.Topics))
	for i, name := range opts.Topics {
		subs[i] = g.byName[opts.Group][name]
		if subs[i] != nil {
			m.stageTakeOver(subs[i])
			continue
		}
		t := tx.Ensure(name, 0)
		start := tx.View(t).PositionAt(opts.Start, b.Now.Wall)
		if opts.Broadcast {
			subs[i] = g.newSubscription(store.Subscription{Position: start}, t)
		} else {
			subs[i] = g.subscribeAt(b, opts.Group, t, start)
			subs[i].filter, subs[i].ordered = opts.Filter, opts.Ordered
		}
	}
	c := g.stage()
	c.effects = append(c.effects, func() { *entered = m.enterLocked(subs) })
	return nil
}

// stageTakeOver has a subscription that exists read as the member wants.
func (m *Member) stageTakeOver(s *subscription) {
	m.groups.locked(func() {
		if s.Offsets != nil || !s.filter.equal(m.opts.Filter) {
			s.beginRoundLocked() // That changes no answer of Ending's, so it need not be staged.
		}
	})
	selection := m.opts.Filter.selection(m.opts.Ordered)
	m.groups.stageEdit(s, func(row *store.Subscription) { row.Selection, row.Offsets = selection, nil }, func() {})
}

// reserveSubscriptions checks that the member agrees with its group, and marks
// the subscriptions as changing in the same step, so that no other member comes in between.
func (m *Member) reserveSubscriptions() error {
	g, opts := m.groups, &m.opts
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.draining {
		return errs.Closed
	}
	for _, name := range opts.Topics {
		switch s := g.byName[opts.Group][name]; {
		case s == nil:
		case len(s.members) > 0 && !m.agreesWith(s):
			return errs.New(errs.Invalid, "group %q has a live member on topic %q with Tags %q, Where %q and Ordered %t; members must agree",
				s.group, name, s.filter.tags, s.filter.where, s.ordered)
		case !m.agreesOnLimits(s):
			limits := s.state.Rounds().Shares().Limits()
			return errs.New(errs.Invalid, "group %q has a live member on topic %q with KeyConcurrency %d and KeyRate %v; members must agree",
				s.group, name, limits.Concurrency, limits.Rate)
		case opts.KeepFilter && (!s.filter.equal(opts.Filter) || s.ordered && !opts.Ordered):
			return errs.New(errs.OtherFilter, "group %q reads topic %q with Tags %q, Where %q and Ordered %t, and would finish unseen what another filter leaves out",
				s.group, name, s.filter.tags, s.filter.where, s.ordered)
		}
	}
	for _, name := range opts.Topics {
		if s := g.byName[opts.Group][name]; s != nil {
			s.changing = true
		}
	}
	return nil
}

func (m *Member) enterLocked(subs []*subscription) error {
	g := m.groups
	for _, s := range subs {
		s.filter, s.ordered, s.Offsets, s.offsetsMoved = m.opts.Filter, m.opts.Ordered, nil, false
	}
	if g.draining {
		return errs.Closed
	}
	now, shares := g.clock.Now().Millis(), m.sharesLocked()
	for _, s := range subs {
		s.state.SetShares(shares)
		observeLocked(s, now)
		s.attendance.noteVisit(now, health.Grace)
		if s.isBroadcast() {
			g.broadcasts[s.topic()] = append(g.broadcasts[s.topic()], s)
		} else if len(s.members) == 0 {
			g.attended++
		}
		s.members = append(s.members, m)
		s.joins++
	}
	m.subs, g.members[m] = subs, struct{}{}
	m.turns = newTurns(m)
	g.memberTopics += len(subs)
	return nil
}

// Close releases the member's leases without spending an attempt. It may be called again.
func (m *Member) Close() { m.groups.locked(m.closeLocked) }

func (m *Member) closeLocked() {
	m.opts.Closed()
	if m.closed {
		return
	}
	m.closed = true
	m.news.Wake()
	delete(m.groups.members, m)
	m.groups.memberTopics -= len(m.subs)
	m.turns.leaveLocked()
	for _, s := range m.subs {
		m.leaveLocked(s)
	}
	if m.groups.answerRoom.Level == space.Exhausted { // The others' shares have grown.
		m.groups.wakeMembersLocked()
	}
}

func (m *Member) leaveLocked(s *subscription) {
	observeLocked(s, m.groups.clock.Now().Millis())
	s.state.Leave(&m.policy)
	s.members = slices.DeleteFunc(s.members, func(other *Member) bool { return other == m })
	if len(s.members) == 0 {
		s.ahead.discard()
	}
	if s.isBroadcast() {
		removeFrom(m.groups.broadcasts, s.topic(), func(other *subscription) bool { return other == s })
	} else if len(s.members) == 0 {
		m.groups.attended--
	}
	s.watchLeasesLocked(true)
	s.changedLocked()
}

// usableLocked returns why the member cannot go on, if it cannot.
func (m *Member) usableLocked() error {
	if m.closed {
		return errs.Closed
	}
	return m.groups.failed
}

// AddHandlers has Drain wait for n more handlers, or for fewer if n is negative.
func (m *Member) AddHandlers(n int) { m.groups.addBusy(&m.groups.handlers, n) }
