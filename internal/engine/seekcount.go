package engine

import (
	"slices"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// CountSeek returns what Seek would do now: how many finished messages the group
// would get again, and how many unfinished ones it would never get.
func (e *Engine) CountSeek(groupName, topic string, to Position) (replayed, skipped int64, _ error) {
	var g groupCensus
	var all *storeView
	err := e.shared.read(func() error {
		s := e.catalog.groups[groupName][topic]
		if s == nil {
			return errs.New(errs.NotFound, "there is no group %q on topic %q", groupName, topic)
		}
		g = groupCensus{GroupStats: GroupStats{Group: groupName, Topic: topic}, position: s.Position, work: s.unfinishedLocked()}
		g.position.Offsets = slices.Clone(s.Offsets)
		all = e.catalog.viewLocked()
		return nil
	}, func(s *store.Snapshot) {
		all.in(s)
		replayed, skipped = g.countSeek(all, to)
	})
	return replayed, skipped, err
}

func (g groupCensus) countSeek(all *storeView, to Position) (replayed, skipped int64) {
	v, retries := all.topics[g.Topic], all.topics[record.RetryPrefix+g.Group]
	target := store.Cursors{v.offsetOf(to)}
	if retries != nil {
		target[store.FromRetries] = retries.offsetOf(to)
	}
	// A seek never moves the cursor of the retries back.
	retryCursor := max(g.position.Cursors[store.FromRetries], target[store.FromRetries])
	after := store.Position{Cursors: store.Cursors{target[store.FromTopic], retryCursor}}
	// What lies ahead of both positions is neither replayed nor skipped.
	both := store.Position{Cursors: store.Cursors{max(g.position.Cursors[store.FromTopic], target[store.FromTopic]), retryCursor}}
	if g.position.Offsets != nil {
		both.Offsets = v.queueOffsetsAt(target[store.FromTopic])
		for queue, offset := range g.position.Offsets {
			both.Offsets[queue] = max(both.Offsets[queue], offset)
		}
	}
	unaffected := g.aheadOf(all, both)
	replayed, skipped = g.aheadOf(all, after)-unaffected, g.aheadOf(all, g.position)-unaffected
	for row := range g.work.rows(all.Snapshot, 0) {
		switch {
		case !row.Status.Unfinished():
		case row.Offset < target[row.Source]:
			skipped++
		case row.Source == store.FromTopic && row.Offset >= v.floor:
			replayed-- // It lies ahead of the target, but has not been finished.
		}
	}
	return max(replayed, 0), skipped
}

// aheadOf returns how many messages the group would have yet to come to, if it stood at a position.
func (g groupCensus) aheadOf(all *storeView, at store.Position) int64 {
	g.position = at
	g.addBacklog(all, &usage{backlogs: map[*topicView]backlog{}})
	return g.Ready
}
