package delivery

import (
	"slices"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Seek moves a group within a topic. What lies before the position is skipped, and what the topic
// has after it is delivered anew. Its commit only replaces the subscription, however many rows that has.
func (g *Groups) Seek(b *commit.Batch, groupName, topic string, to topics.Position) error {
	s, tx := g.byName[groupName][topic], g.log.In(b)
	if s == nil {
		return noSubscription(groupName, topic)
	}
	var from place
	g.locked(func() {
		s.holdStillLocked()
		from = s.placeLocked()
	})
	v := tx.View(s.topic())
	sources, at := [store.Sources]*topics.View{v}, v.PositionAt(to, b.Now.Wall)
	// No cursor would meet again a row below the floor, nor any row of a retry.
	rows := store.Handover{From: at.Cursors, To: store.Cursors{v.Floor}}
	if t := s.sources[store.FromRetries]; t != nil {
		retries := tx.View(t)
		sources[store.FromRetries] = retries
		rows.From[store.FromRetries], rows.To[store.FromRetries] = max(retries.OffsetOf(to), retries.Born), topics.NoOffset
	}
	at.Cursors[store.FromRetries] = max(from.Cursors[store.FromRetries], rows.From[store.FromRetries])
	_, skipped := from.countAhead(sources, rows.From, &g.origins)
	g.replace(b, s, at, rows, skipped)
	return nil
}

// replace retires a subscription that is held still, and has its members go on in a new one, its heir. That starts
// at a position, skipping some messages that the old one had yet to come to, and takes over some of its rows from Purge.
func (g *Groups) replace(b *commit.Batch, old *subscription, at store.Position, rows store.Handover, skipped int64) *subscription {
	heir := g.subscribe(b, old.group, old.topic(), at)
	rows.Heir = heir.id
	rows.To[store.FromRetries] = min(rows.To[store.FromRetries], heir.Cursors[store.FromRetries])
	g.locked(func() {
		at := heir.Position
		heir.filter, heir.ordered, heir.Position, heir.ledger.Ledger = old.filter, old.ordered, old.Position, old.ledger.Ledger
		heir.beginRoundLocked()
		for source, cursor := range at.Cursors {
			heir.jumpLocked(source, cursor, group.Skipped, 0)
		}
		heir.Position = at
	})
	now := b.Now.Millis()
	inherit := func() { // The old one's members go on answering.
		heir.attendance, heir.state.Activity = old.attendance, old.state.Activity
		heir.attendance.noteFreshStart(now)
		heir.ledger.Counts = old.ledger.Counts
		heir.ledger.Counts[group.Skipped] += skipped
	}
	g.stage().heirs[old] = inherit
	g.stageEdit(old, func(row *store.Subscription) { row.Retired, row.Handover = true, rows }, func() {
		inherit()
		heir.ledger.unsaved, old.ledger.unsaved = old.ledger.unsaved, entries{}
		heir.members, heir.inheriting = old.members, true
		heir.state.SetShares(old.state.Rounds().Shares())
		for _, m := range heir.members {
			m.subs[slices.Index(m.subs, old)] = heir
			m.turns.outdateAll()
		}
		old.members, old.heir, old.handover = nil, heir, rows
		old.retireLocked()
		heir.saveLocked()
	})
	return heir
}

// CountSeek returns what Seek would do now: how many finished messages the group
// would get again, and how many unfinished ones it would never get.
func (g *Groups) CountSeek(groupName, topic string, to topics.Position) (replayed, skipped int64, _ error) {
	var p place
	err := g.read(func() ([]string, error) {
		s := g.byName[groupName][topic]
		if s == nil {
			return nil, noSubscription(groupName, topic)
		}
		p = s.placeLocked()
		return []string{topic, s.retryTopic()}, nil
	}, func(views *topics.Views) { replayed, skipped = p.countSeek(views, to, &g.origins) })
	return replayed, skipped, err
}

func (p place) countSeek(views *topics.Views, to topics.Position, origins *retryOrigins) (replayed, skipped int64) {
	sources := p.sources(views)
	var target store.Cursors
	for source, v := range sources {
		if v != nil {
			target[source] = v.OffsetOf(to)
		}
	}
	replayed, skipped = p.countAhead(sources, target, origins)
	v := sources[store.FromTopic]
	for row := range p.work.rows(v.Snapshot, 0) {
		switch {
		case !row.Status.Unfinished():
		case row.Offset < target[row.Source]:
			skipped++
		case row.Source == store.FromTopic && row.Offset >= v.Floor:
			replayed-- // It lies ahead of the target, but has not been finished.
		}
	}
	return max(replayed, 0), skipped
}

// countAhead returns how many messages a move of the cursors to a target puts ahead of them, and how many behind.
func (p place) countAhead(sources [store.Sources]*topics.View, target store.Cursors, origins *retryOrigins) (replayed, skipped int64) {
	v := sources[store.FromTopic]
	if retries := sources[store.FromRetries]; retries != nil { // A seek never moves this cursor back.
		skipped, _ = origins.between(retries, p.topic, p.Cursors[store.FromRetries], target[store.FromRetries])
	}
	countAt := func(at store.Position) int64 {
		return (&place{Position: at, work: p.work}).aheadIn(v, store.FromTopic).count
	}
	// What lies ahead of both positions is neither replayed nor skipped.
	both := store.Position{Cursors: store.Cursors{max(p.Cursors[store.FromTopic], target[store.FromTopic])}}
	if p.Offsets != nil {
		both.Offsets = v.QueueOffsetsAt(target[store.FromTopic])
		for queue, offset := range p.Offsets {
			both.Offsets[queue] = max(both.Offsets[queue], offset)
		}
	}
	unaffected := countAt(both)
	return countAt(store.Position{Cursors: target}) - unaffected, skipped + countAt(p.Position) - unaffected
}

// ReadRetries reads the records of a topic, if it is a retry topic, which Seek and DeleteTopic would otherwise have the writer read.
func (g *Groups) ReadRetries(topic string) {
	if record.IsRetryTopic(topic) {
		_ = g.log.ReadTopic(topic, 0, func(_ *topics.Topic, v *topics.View) { g.origins.between(v, "", 0, v.End) }) // The writer meets any error itself.
	}
}
