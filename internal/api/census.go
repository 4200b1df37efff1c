package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// Counting takes time in proportion to the topics and subscriptions. With many,
// a census is therefore shared for a while, also in proportion, so that it takes
// a bounded share of the application's time however many pages are open.
const (
	manyRows       = 500
	lifetimePerRow = 250 * time.Microsecond
)

// counter keeps the last census of a large store.
type counter struct {
	b       *mq.Broker
	changes atomic.Int64 // It counts the requests that may have changed something.

	mu   sync.Mutex
	last *census
}

// outdate sees to it that whoever has made a change is shown its effect.
func (c *counter) outdate() { c.changes.Add(1) }

func (c *counter) recent(ctx context.Context) (*census, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changes := c.changes.Load()
	if last := c.last; last != nil && last.changes == changes && time.Since(last.at) < last.lifetime() {
		return last, nil
	}
	at := time.Now()
	stats, err := c.b.Stats(ctx)
	if err != nil {
		return nil, err
	}
	c.last = censusOf(stats)
	c.last.at, c.last.changes = at, changes
	return c.last, nil
}

// census is mq.Stats, arranged for lists. It does not change once it is shared.
type census struct {
	at      time.Time
	changes int64

	stats       mq.Stats
	totals      Totals
	groups      []Group // They are sorted by name.
	byAttention []Group
	byTopic     map[string][]*mq.GroupStats // Each topic's are sorted by group.
	largest     []mq.TopicStats
}

// Totals are sums over all topics and groups.
type Totals struct {
	Topics   int   `json:"topics"`
	Groups   int   `json:"groups"`
	Messages int64 `json:"messages"`
	Delayed  int64 `json:"delayed"`
	Total    int64 `json:"total"`
	Work
}

// Work counts messages by how far groups have got with them.
type Work struct {
	Ready    int64 `json:"ready"`
	InFlight int64 `json:"inFlight"`
	Retrying int64 `json:"retrying"`
	Dead     int64 `json:"dead"`
	// These only grow, unless a group or a topic is deleted.
	Acked     int64 `json:"acked"`
	Failed    int64 `json:"failed"`
	Committed int64 `json:"committed"`
}

func (w *Work) add(other Work) {
	w.Ready += other.Ready
	w.InFlight += other.InFlight
	w.Retrying += other.Retrying
	w.Dead += other.Dead
	w.Acked += other.Acked
	w.Failed += other.Failed
	w.Committed += other.Committed
}

// Group is a group's counts over all its topics.
type Group struct {
	Name string `json:"name"`
	// Concerns are those of mq.Stats that name the group, and Attention is the kind of the first.
	Concerns  []mq.Concern   `json:"concerns,omitempty"`
	Attention mq.ConcernKind `json:"attention,omitempty"`
	Paused    bool           `json:"paused"`
	Topics    int            `json:"topics"`
	Consumers int            `json:"consumers"`
	Work
	Dropped   int64         `json:"dropped"`
	Expired   int64         `json:"expired"`
	OldestAge time.Duration `json:"oldestAge"`
	Ended     mq.EndStats   `json:"ended,omitzero"`

	subscriptions []*mq.GroupStats // They are sorted by topic.
}

func backlogOf(g mq.GroupStats) int64 { return g.Ready + g.InFlight + g.Retrying }

func censusOf(stats mq.Stats) *census {
	c := &census{stats: stats, groups: []Group{}, byTopic: map[string][]*mq.GroupStats{}, largest: []mq.TopicStats{}}
	for i := range stats.Groups {
		c.addSubscription(&stats.Groups[i])
	}
	subscribed := c.groups
	for _, t := range stats.Topics {
		c.addTopic(t)
		// The dead letters of a deleted group can still be listed and redriven.
		if name, ok := strings.CutPrefix(t.Name, record.DeadPrefix); ok && t.Messages > 0 {
			if _, known := findGroup(subscribed, name); !known {
				c.groups = append(c.groups, Group{Name: name, Work: Work{Dead: t.Messages}})
			}
		}
	}
	slices.SortFunc(c.groups, func(a, b Group) int { return cmp.Compare(a.Name, b.Name) })
	for _, g := range c.groups {
		c.totals.add(g.Work)
	}
	c.totals.Topics, c.totals.Groups = len(stats.Topics), len(c.groups)
	c.addConcerns()
	return c
}

// addConcerns gives the groups theirs, and orders the groups by their first, or else by their oldest work.
func (c *census) addConcerns() {
	first := map[string]int{} // It counts back from the end of the list, so that a group without any comes last.
	for i, concern := range c.stats.Concerns {
		if at, found := search(c.groups, concern.Group, groupName); found {
			g := &c.groups[at]
			g.Concerns, g.Attention = append(g.Concerns, concern), cmp.Or(g.Attention, concern.Kind)
			first[g.Name] = min(first[g.Name], i-len(c.stats.Concerns))
		}
	}
	c.byAttention = slices.Clone(c.groups)
	slices.SortFunc(c.byAttention, func(a, b Group) int {
		return cmp.Or(cmp.Compare(first[a.Name], first[b.Name]), cmp.Compare(b.OldestAge, a.OldestAge), cmp.Compare(a.Name, b.Name))
	})
}

// addSubscription must be called in the order of the groups' names.
func (c *census) addSubscription(s *mq.GroupStats) {
	if len(c.groups) == 0 || c.groups[len(c.groups)-1].Name != s.Group {
		c.groups = append(c.groups, Group{Name: s.Group, Work: Work{Dead: s.Dead}})
	}
	g := &c.groups[len(c.groups)-1]
	g.add(Work{Ready: s.Ready, InFlight: s.InFlight, Retrying: s.Retrying, Acked: s.Ended.Acked, Failed: s.Failed, Committed: s.Committed})
	g.subscriptions = append(g.subscriptions, s)
	c.byTopic[s.Topic] = append(c.byTopic[s.Topic], s)
	g.Topics++
	g.Consumers += s.Consumers
	g.Dropped += s.Dropped
	g.Expired += s.Expired
	g.Ended = addEnds(g.Ended, s.Ended)
	g.Paused = g.Paused || s.Paused
	g.OldestAge = max(g.OldestAge, s.OldestAge)
}

func addEnds(a, b mq.EndStats) mq.EndStats {
	return mq.EndStats{
		Acked: a.Acked + b.Acked, Dead: a.Dead + b.Dead, Abandoned: a.Abandoned + b.Abandoned, Discarded: a.Discarded + b.Discarded,
		Expired: a.Expired + b.Expired, Dropped: a.Dropped + b.Dropped, Filtered: a.Filtered + b.Filtered,
		Skipped: a.Skipped + b.Skipped, Aborted: a.Aborted + b.Aborted, Replaced: a.Replaced + b.Replaced, Damaged: a.Damaged + b.Damaged,
	}
}

func (c *census) addTopic(t mq.TopicStats) {
	const largest = 5
	c.totals.Messages += t.Messages
	c.totals.Delayed += t.Delayed
	if !record.IsDeadTopic(t.Name) && !record.IsRetryTopic(t.Name) { // These hold copies of what has come in before.
		c.totals.Total += t.Total
	}
	place := len(c.largest)
	for place > 0 && c.largest[place-1].Messages < t.Messages {
		place--
	}
	if place < largest {
		c.largest = slices.Insert(c.largest[:min(len(c.largest), largest-1)], place, t)
	}
}

func (c *census) lifetime() time.Duration {
	if rows := len(c.stats.Topics) + len(c.stats.Groups); rows >= manyRows {
		return time.Duration(rows) * lifetimePerRow
	}
	return 0
}

func (c *census) topic(name string) (mq.TopicStats, bool) {
	return find(c.stats.Topics, name, topicName)
}

func findGroup(groups []Group, name string) (Group, bool) { return find(groups, name, groupName) }

func topicName(t mq.TopicStats) string { return t.Name }

func groupName(g Group) string { return g.Name }

// search returns where a name is, or would be, in a sorted list.
func search[T any](sorted []T, name string, nameOf func(T) string) (int, bool) {
	return slices.BinarySearchFunc(sorted, name, func(item T, name string) int { return cmp.Compare(nameOf(item), name) })
}

func find[T any](sorted []T, name string, nameOf func(T) string) (item T, found bool) {
	i, found := search(sorted, name, nameOf)
	if found {
		item = sorted[i]
	}
	return item, found
}
