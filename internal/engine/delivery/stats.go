package delivery

import (
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// GroupStats is what mq.GroupStats is made from.
type GroupStats struct {
	Group, Topic                    string
	Consumers                       int
	Ready, InFlight, Retrying, Dead int64
	OldestAge                       time.Duration
	Paused                          bool
	Failed, Committed               int64
	Ended                           EndStats
}

// EndStats is the twin of mq.EndStats.
type EndStats struct{ Acked, Dead, Abandoned, Discarded, Expired, Dropped, Filtered, Skipped, Aborted, Replaced, Damaged int64 }

func (l *ledger) stats() EndStats {
	n := &l.Counts
	return EndStats{
		n[group.Acked], n[group.Dead], n[group.Abandoned], n[group.Discarded], n[group.Expired],
		n[group.Dropped], n[group.Filtered], n[group.Skipped], n[group.Aborted], n[group.Replaced], n[group.Damaged],
	}
}

// Census is all topics and groups at one moment.
type Census struct {
	*topics.Views
	Now    clock.Instant
	Groups []GroupStats
	// Facts go with Groups. They and Drops are for package health.
	Facts []health.Subscription
	Drops []health.Drop
	// Messages has each topic's count.
	Messages map[string]int64
	// Slowest is the one of Groups that has the most bytes to finish. It is zero if none is behind.
	Slowest GroupStats

	slowestBytes int64
	backlogs     map[*topics.View]backlog
}

// backlog is what groups have yet to finish of one topic.
type backlog struct {
	groups, toGet int64 // they have yet to get so many messages between them
	bytes         int64 // the one that is furthest behind has so many to finish
}

// Backlog returns the bytes of a topic that some group has yet to finish, and whether it has any group.
func (c *Census) Backlog(v *topics.View) (bytes int64, hasGroups bool) {
	b, hasGroups := c.backlogs[v]
	return b.bytes, hasGroups
}

// Owed is Groups.Owed for one topic.
func (c *Census) Owed(v *topics.View) int64 {
	ready, delayed := owedOf(v, c.backlogs[v].groups, c.backlogs[v].toGet)
	return ready + delayed
}

// place is how far a subscription had come at one moment.
type place struct {
	group, topic string
	store.Position
	work unfinished
}

func (s *subscription) placeLocked() place {
	p := place{s.group, s.topic().Name(), s.Position, s.unfinishedLocked()}
	p.Offsets = slices.Clone(s.Offsets)
	return p
}

// tally is what memory knows of a subscription, to which the indexes add the rest.
type tally struct {
	GroupStats
	place
	facts         health.Subscription
	oldest        group.Oldest
	begun         int64 // its unfinished messages before its cursors
	sharesRetries bool  // its group has other topics
}

// TakeCensus runs fn on a Census. It reads a few rows for each topic and group, whatever their backlogs.
func (g *Groups) TakeCensus(fn func(*Census)) error {
	var tallies []tally
	var dropped []health.Drop
	var now clock.Instant
	return g.read(func() ([]string, error) {
		now, dropped = g.clock.Now(), g.latelyLocked()
		v := newSurvey(now.Millis())
		for _, subscriptions := range g.byName {
			tallies = appendTalliesLocked(tallies, subscriptions, v)
		}
		return nil, nil
	}, func(all *topics.Views) {
		c := &Census{Views: all, Now: now, Drops: dropped, Messages: map[string]int64{}, backlogs: map[*topics.View]backlog{}}
		for name, v := range all.ByName {
			c.Messages[name], v.LastBlock = v.Messages(), store.Block{}
		}
		g.origins.forgetOthers(all)
		for _, t := range tallies {
			c.add(t, &g.origins)
		}
		fn(c)
	})
}

func appendTalliesLocked(tallies []tally, ofGroup map[string]*subscription, v survey) []tally {
	var dying int64 // These will be dead letters after the next commit.
	for _, s := range ofGroup {
		dying += int64(s.state.Count(group.GivenUp) + s.state.Count(group.Settled))
	}
	for topic, s := range ofGroup {
		count := func(status group.Status) int64 { return int64(s.state.Count(status)) }
		t := tally{place: s.placeLocked(), begun: int64(s.state.Len()), sharesRetries: len(ofGroup) > 1}
		t.oldest, t.facts = s.state.Oldest(), v.factsOf(s)
		t.GroupStats = GroupStats{
			Group: s.group, Topic: topic, Consumers: len(s.members), Ready: count(group.Ready) + count(group.Parked),
			InFlight: count(group.Leased), Retrying: count(group.Waiting), Dead: dying,
			Paused: s.paused, Failed: s.state.Activity.Failed, Committed: s.attendance.committed, Ended: s.ledger.stats(),
		}
		tallies = append(tallies, t)
	}
	return tallies
}

// add completes a tally with what lies beyond its cursors.
func (c *Census) add(t tally, origins *retryOrigins) {
	var behind int64
	for source, v := range t.sources(c.Views) {
		if v == nil {
			continue
		}
		a := t.aheadIn(v, source)
		bytes := v.BytesFrom(a.cursor)
		if t.begun != a.removed {
			bytes = max(bytes+v.AverageSize(t.begun-a.removed), 0)
		}
		t.begun = 0 // They all count for the group's own topic.
		b := c.backlogs[v]
		c.backlogs[v] = backlog{b.groups + 1, b.toGet + v.CountFrom(a.cursor) - a.removed, max(b.bytes, bytes)}
		if source == store.FromRetries && t.sharesRetries {
			a.count, a.first = origins.between(v, t.topic, a.cursor, v.End)
			bytes = v.AverageSize(a.count)
		}
		t.Ready, t.oldest.Ready.Offset, behind = t.Ready+a.count, min(t.oldest.Ready.Offset, a.first), behind+bytes
	}
	t.Dead += c.Messages[record.DeadPrefix+t.Group]
	t.addAges(c.ByName[t.topic], c.Now)
	t.facts.Backlog, t.facts.Retrying = t.Ready+t.InFlight+t.Retrying, t.Retrying
	c.Groups, c.Facts = append(c.Groups, t.GroupStats), append(c.Facts, t.facts)
	// Of equals, the first by name is the slowest.
	if slowest := &c.Slowest; behind > c.slowestBytes || behind > 0 && behind == c.slowestBytes && t.Group+" "+t.Topic < slowest.Group+" "+slowest.Topic {
		c.Slowest, c.slowestBytes = t.GroupStats, behind
	}
}

func (p *place) sources(all *topics.Views) [store.Sources]*topics.View {
	return [...]*topics.View{all.ByName[p.topic], all.ByName[record.RetryPrefix+p.group]}
}

// ahead is the messages of one source that a subscription has yet to come to.
type ahead struct {
	cursor, count int64
	first         int64 // the offset of the first, or topics.NoOffset
	removed       int64 // how many more have been removed from among them
}

func (p *place) aheadIn(v *topics.View, source int) ahead {
	a := ahead{cursor: p.Cursors[source], first: topics.NoOffset}
	switch {
	case source == store.FromRetries:
		a.count, a.removed = v.CountFrom(a.cursor), v.CountRemoved(max(a.cursor, v.Floor), v.End)
	case p.Offsets == nil:
		a.count, a.removed = v.CountFrom(a.cursor), v.RemovedFrom(p.work.id, a.cursor)
	default:
		a.cursor = v.LowestOf(p.Offsets)
		a.count, a.removed = v.Total()-topics.Sum(v.AtLeastFloor(p.Offsets)), v.RemovedFrom(p.work.id, a.cursor)
		if v.HasRemovals() {
			a.count = v.CountFrom(a.cursor) - v.KeptBehind(a.cursor, p.Offsets)
		}
	}
	a.count = max(a.count-a.removed, 0)
	kept, _ := v.AfterRemoved(a.cursor)
	if first := v.First(kept); first < v.End {
		a.first = first
	}
	return a
}

// addAges works out how long work has been due: since it was stored, or since its planned wait ended.
func (t *tally) addAges(v *topics.View, now clock.Instant) {
	if t.Retrying > 0 {
		if first := t.work.firstWaiting(v.Snapshot); first.Due <= now.Millis() {
			t.oldest.Ready.Include(&first)
		}
	}
	dueSince := func(d group.Due) int64 {
		if d.Offset == group.Never {
			return d.Since
		}
		return min(d.Since, now.SteadyOf(v.StoredAt(v.Record(d.Offset))))
	}
	waitingSince := dueSince(t.oldest.Ready)
	t.OldestAge = time.Duration(max(now.Millis()-min(waitingSince, dueSince(t.oldest.Leased)), 0)) * time.Millisecond
	if waitingSince != clock.Never {
		t.facts.WaitingSince = waitingSince
	}
	if t.oldest.HeardAt != group.Never {
		t.facts.SilentSince = t.oldest.HeardAt
	}
}
