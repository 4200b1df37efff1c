package delivery

import (
	"iter"
	"maps"
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// change is what one commit does to groups themselves. It is staged: the commit stores the
// subscriptions as the change will leave them, and memory follows only if that succeeds.
// So a call that fails has changed nothing. Its operation needs a commit to itself.
// A nil change is none.
type change struct {
	groups  *Groups
	added   []*subscription
	edits   map[*subscription]func(*store.Subscription)
	heirs   map[*subscription]func() // for each subscription that is replaced, what brings its heir up to date
	notes   []note
	effects []func() // these run under the mutex, in order, once the added are registered
}

// IsChanging reports whether the commit under way changes groups themselves. It is for the writer.
func (g *Groups) IsChanging() bool { return g.change != nil }

func (g *Groups) stage() *change {
	if g.change == nil {
		g.change = &change{groups: g, edits: map[*subscription]func(*store.Subscription){}, heirs: map[*subscription]func(){}}
	}
	return g.change
}

// stageEdit has a subscription's row edited, and has effect do the same to memory. Until
// then the subscription is marked, so that nothing else changes who reads it and how.
func (g *Groups) stageEdit(s *subscription, edit func(*store.Subscription), effect func()) {
	c := g.stage()
	c.edits[s], c.effects = edit, append(c.effects, effect)
	g.locked(func() { s.changing = true })
}

func (c *change) additions() []*subscription {
	if c == nil {
		return nil
	}
	return c.added
}

// beginSaveLocked runs in the step that takes what the commit stores of each subscription.
func (c *change) beginSaveLocked() {
	if c == nil {
		return
	}
	for s := range c.edits {
		s.markUnsavedLocked()
	}
	for _, inherit := range c.heirs {
		inherit()
	}
}

func (c *change) edit(s *subscription, row *store.Subscription) {
	if c != nil && c.edits[s] != nil {
		c.edits[s](row)
	}
}

func (c *change) publishLocked(stored bool) {
	if c == nil {
		return
	}
	for s := range c.edits {
		if s.heldStill {
			s.wakeLocked()
		}
		s.changing, s.heldStill = false, false
	}
	if !stored {
		return
	}
	for _, s := range c.added {
		s.ledger.saved(true)
		c.groups.registerLocked(s)
	}
	for _, effect := range c.effects {
		effect()
	}
	c.groups.forgetRetiredLocked(maps.Keys(c.edits))
}

// subscribe stages a new subscription.
func (g *Groups) subscribe(b *commit.Batch, groupName string, t *topics.Topic, at store.Position) *subscription {
	at.Cursors[store.FromRetries] = max(at.Cursors[store.FromRetries], t.State().Born) // Earlier retries came from a deleted namesake.
	row := store.Subscription{ID: b.NewID(), Group: groupName, Position: at}
	g.locked(func() { row.Paused = g.isPausedLocked(groupName) })
	row.Ledger = store.Ledger{ID: row.ID, Round: store.Round{Since: b.Head.Time}, From: at.Cursors}
	s, c := g.newSubscription(row, t), g.stage()
	s.sources[store.FromRetries] = g.log.Named(s.retryTopic())
	s.startAtFloorsLocked() // Nobody else has it yet.
	c.added = append(c.added, s)
	return s
}

// subscribeAt stages a group's first subscription to a topic. It skips the messages before its start.
func (g *Groups) subscribeAt(b *commit.Batch, groupName string, t *topics.Topic, start store.Position) *subscription {
	v, cursor := g.log.In(b).View(t), start.Cursors[store.FromTopic]
	start.Cursors[store.FromTopic] = min(cursor, v.Floor)
	s := g.subscribe(b, groupName, t, start)
	s.jumpLocked(store.FromTopic, cursor, group.Skipped, v.CountBetween(v.Floor, cursor)) // Nobody else has it yet.
	return s
}

// EnsureSubscription has a group read a topic from its end on, unless it reads it already.
func (g *Groups) EnsureSubscription(b *commit.Batch, groupName, topic string) {
	isIt := func(s *subscription) bool { return s.group == groupName && s.topic().Name() == topic }
	if g.byName[groupName][topic] == nil && !slices.ContainsFunc(g.change.additions(), isIt) {
		t := g.log.In(b).Ensure(topic, 0)
		g.subscribeAt(b, groupName, t, store.Position{Cursors: store.Cursors{t.State().End}})
	}
}

// retire stages the end of a subscription, which closes its members. Its rows are left to Purge.
func (g *Groups) retire(s *subscription) {
	g.stageEdit(s, func(row *store.Subscription) { row.Retired = true }, s.retireLocked)
}

func (s *subscription) retireLocked() {
	g := s.groups
	s.closeMembersLocked()
	s.state.Revoke()
	s.retired, s.ledger.unsaved = true, entries{} // An heir has taken them.
	s.watchLeasesLocked(true)
	s.wakeLocked()
	g.passGateLocked()
	delete(g.givenUp, s)
	g.retired = append(g.retired, s)
	if ofGroup := g.byName[s.group]; ofGroup[s.topic().Name()] == s {
		delete(ofGroup, s.topic().Name())
		if len(ofGroup) == 0 {
			delete(g.byName, s.group)
		}
	}
	g.resumed.Wake()
}

// forgetRetiredLocked goes through each topic's readers once, however many of them have retired.
func (g *Groups) forgetRetiredLocked(edited iter.Seq[*subscription]) {
	var sources topics.Set
	for s := range edited {
		sources.Add(s.topic())
		sources.Add(s.sources[store.FromRetries])
	}
	for t := range sources {
		removeFrom(g.readers, t, func(r reader) bool { return r.retired || r.sources[r.source] != t })
	}
}

// DeleteGroup deletes a group's subscriptions and its retry topic.
func (g *Groups) DeleteGroup(b *commit.Batch, groupName string) error {
	if len(g.byName[groupName]) == 0 {
		return NoGroup(groupName)
	}
	var retries *topics.Topic
	for _, s := range g.byName[groupName] {
		g.retire(s)
		g.log.In(b).NoteLostGroup(s.topic())
		retries = s.sources[store.FromRetries]
	}
	if retries != nil {
		g.log.In(b).Delete(retries)
	}
	return nil
}

// DeleteTopic deletes a topic with its subscriptions. A group whose retry topic it is stays.
func (g *Groups) DeleteTopic(b *commit.Batch, name string) error {
	t := g.log.Named(name)
	if t == nil {
		return topics.NoTopic(name)
	}
	for _, r := range g.readers[t] {
		if r.source == store.FromTopic {
			g.retire(r.subscription)
		} else {
			g.detachRetries(b, r.subscription, t.State().End)
		}
	}
	c := g.stage()
	c.effects = append(c.effects, func() {
		for _, s := range slices.Clone(g.broadcasts[t]) {
			s.closeMembersLocked()
		}
		delete(g.readers, t)
	})
	g.log.In(b).Delete(t)
	return nil
}

// detachRetries finishes the messages that came from a subscription's deleted retry topic, and no others.
func (g *Groups) detachRetries(b *commit.Batch, s *subscription, end int64) {
	var work unfinished
	var cursor int64
	g.locked(func() {
		s.holdStillLocked()
		cursor, work = s.Cursors[store.FromRetries], s.unfinishedLocked()
	})
	ahead, _ := g.origins.between(g.log.In(b).View(s.sources[store.FromRetries]), s.topic().Name(), cursor, end)
	var retries []int64
	for row := range work.rows(b.Snapshot, 0) {
		if row.Source == store.FromRetries {
			retries = append(retries, row.Offset)
		}
	}
	edit := func(row *store.Subscription) {
		row.Cursors[store.FromRetries] = end
		row.Ledger.Counts[group.Skipped] += ahead
	}
	g.stageEdit(s, edit, func() {
		s.jumpLocked(store.FromRetries, end, group.Skipped, ahead)
		s.sources[store.FromRetries] = nil
		_, _ = s.endLocked(retries, group.Skipped) // A member that comes to a row that is left finds no record, and finishes it.
	})
}

// SetPaused stops or resumes a group's deliveries. It is for an operation of the writer's.
func (g *Groups) SetPaused(groupName string, paused bool) error {
	if len(g.byName[groupName]) == 0 {
		return NoGroup(groupName)
	}
	for _, s := range g.byName[groupName] {
		g.stageEdit(s, func(row *store.Subscription) { row.Paused = paused }, func() {
			s.paused = paused
			s.attendance.noteFreshStart(g.clock.Now().Millis())
			s.wakeLocked()
			g.resumed.Wake()
			for _, m := range s.members {
				if paused && m.onPause != nil {
					m.onPause()
				}
			}
		})
	}
	return nil
}
