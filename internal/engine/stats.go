package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// Stats is the engine's part of mq.Stats.
type Stats struct {
	FileBytes, UsedBytes, Halves, Damaged int64
	Room                                  RoomStats
	Topics                                []TopicStats
	Groups                                []GroupStats
}

// TopicStats is the twin of mq.TopicStats.
type TopicStats struct {
	Name                                       string
	Queues                                     int
	MaxAge                                     time.Duration
	Messages, Total, Delayed, Dropped, Expired int64
}

// GroupStats is the twin of mq.GroupStats.
type GroupStats struct {
	Group, Topic                             string
	Consumers                                int
	Ready, InFlight, Retrying, Dead, Dropped int64
	OldestAge                                time.Duration
	Expired                                  int64
	Paused                                   bool
}

// Stats returns the store's counts. It reads a few rows for each topic and group, whatever their backlogs.
func (e *Engine) Stats() (Stats, error) {
	count := &census{shared: e.shared, catalog: e.catalog}
	if err := e.shared.read(count.captureLocked, count.complete); err != nil {
		return Stats{}, err
	}
	stats := count.stats
	stats.FileBytes = e.shared.store.FileSize()
	slices.SortFunc(stats.Topics, func(a, b TopicStats) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(stats.Groups, func(a, b GroupStats) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic))
	})
	return stats, nil
}

// census copies what memory knows, and then adds what the indexes do.
type census struct {
	*shared
	catalog *catalog

	stats  Stats
	all    *storeView
	groups []groupCensus
	usage  usage
}

type groupCensus struct {
	GroupStats
	position store.Position
	work     unfinished
	begun    int64 // It has so many unfinished messages before its cursors.
	// These are State.OldestDue.
	oldest, dueSince int64
}

func (c *census) captureLocked() error {
	c.all = c.catalog.viewLocked()
	c.stats = Stats{UsedBytes: c.catalog.usedBytes, Halves: c.catalog.head.OpenHalves, Damaged: int64(len(c.catalog.damaged))}
	for name, tp := range c.catalog.topics {
		c.stats.Topics = append(c.stats.Topics, TopicStats{
			Name: name, Queues: len(tp.next), MaxAge: tp.maxAge, Total: sum(tp.next), Delayed: tp.counts.Delayed, Dropped: tp.dropped,
			Expired: tp.counts.Expired,
		})
	}
	for name, subscriptions := range c.catalog.groups {
		var dying int64 // These will be dead letters after the next commit.
		for _, s := range subscriptions {
			dying += int64(s.state.Count(group.GivenUp) + s.state.Count(group.Settled))
		}
		for topic, s := range subscriptions {
			count := func(status group.Status) int64 { return int64(s.state.Count(status)) }
			g := groupCensus{position: s.Position, work: s.unfinishedLocked(), begun: int64(s.state.Len())}
			g.oldest, g.dueSince = s.state.OldestDue()
			g.position.Offsets = slices.Clone(s.Offsets)
			g.GroupStats = GroupStats{
				Group: name, Topic: topic, Consumers: len(s.members), Ready: count(group.Ready) + count(group.Parked),
				InFlight: count(group.Leased), Retrying: count(group.Waiting), Dead: dying, Dropped: s.Dropped,
				Expired: s.expired, Paused: s.paused,
			}
			c.groups = append(c.groups, g)
		}
	}
	return nil
}

func (c *census) complete(s *store.Snapshot) {
	c.all.in(s)
	c.usage.backlogs = map[*topicView]backlog{}
	messages := map[string]int64{}
	for i := range c.stats.Topics {
		topic := &c.stats.Topics[i]
		v := c.all.topics[topic.Name]
		topic.Messages = v.messages()
		messages[topic.Name], v.lastBlock = topic.Messages, store.Block{}
	}
	now := c.clock.Now()
	for _, g := range c.groups {
		g.Dead += messages[record.DeadPrefix+g.Group]
		g.addBacklog(c.all, &c.usage)
		g.OldestAge = g.oldestAge(c.all.topics[g.Topic], now)
		c.stats.Groups = append(c.stats.Groups, g.GroupStats)
	}
	for name, v := range c.all.topics {
		c.usage.addTopic(v, messages[name])
		v.lastBlock = store.Block{}
	}
	c.stats.Room = c.usage.finish(s.StateSizes(), c.stats.UsedBytes)
	if !c.opts.hasQuota() {
		c.stats.Room.Reserved = 0
	}
}

// oldestAge returns how long work has been due: since it was stored, or since its planned wait ended.
func (g *groupCensus) oldestAge(v *topicView, now clock.Instant) time.Duration {
	if g.Retrying > 0 {
		switch first := g.work.firstWaiting(v.Snapshot); {
		case first.Due > now.Millis():
		case first.DueSince == 0:
			g.oldest = min(g.oldest, first.Offset)
		default:
			g.dueSince = min(g.dueSince, first.DueSince)
		}
	}
	age := max(now.Millis()-g.dueSince, 0)
	if g.oldest != noOffset {
		age = max(age, now.Wall.UnixMilli()-v.storedAt(v.Record(g.oldest)))
	}
	return time.Duration(age) * time.Millisecond
}

// addBacklog counts what lies beyond the cursors.
func (g *groupCensus) addBacklog(all *storeView, usage *usage) {
	behind, begun := int64(0), g.begun
	for source, v := range [store.Sources]*topicView{all.topics[g.Topic], all.topics[record.RetryPrefix+g.Group]} {
		if v == nil {
			continue
		}
		cursor := g.position.Cursors[source]
		if offsets := g.position.Offsets; source == store.FromTopic && offsets != nil {
			cursor = v.lowestOf(offsets)
			g.Ready += sum(v.next) - sum(v.atLeastFloor(offsets))
		} else {
			g.Ready += v.countFrom(cursor)
		}
		removed := g.removedAhead(v, source, cursor)
		g.Ready = max(g.Ready-removed, 0)
		kept, _ := v.afterRemoved(cursor)
		if first := v.first(kept); first < v.end {
			g.oldest = min(g.oldest, first)
		}
		behind += usage.addReader(v, cursor, begun, removed)
		begun = 0 // They all count for the group's own topic.
	}
	usage.addGroup(g.Group, g.Topic, behind)
}

// removedAhead returns how many of the messages that the group has yet to come to have been removed.
func (g *groupCensus) removedAhead(v *topicView, source int, cursor int64) int64 {
	if source == store.FromRetries {
		return v.countRemoved(max(cursor, v.floor), v.end)
	}
	removed := v.removedFrom(g.work.id, cursor)
	if removed > 0 && g.position.Offsets != nil {
		removed -= v.removedBehind(cursor, g.position.Offsets)
	}
	return removed
}

func sum(numbers []int64) (total int64) {
	for _, n := range numbers {
		total += n
	}
	return total
}
