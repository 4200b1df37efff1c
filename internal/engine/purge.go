package engine

import (
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/store"
)

// rowPurge is the chore that deletes retired subscriptions, a page of rows at a
// time, and hands their heirs the rows that are to start afresh. It goes oldest
// first, because an heir may itself have been retired.
type rowPurge struct{ delivery *delivery }

func (p *rowPurge) restore(*store.Snapshot) {}

func (p *rowPurge) dueLocked(clock.Instant) int64 { return dueIf(len(p.delivery.retired) > 0) }

func (p *rowPurge) run(c *commit) {
	if c.purpose == opening || c.purpose == closing {
		return
	}
	budget := maxChoreRows
	for _, s := range p.delivery.retired {
		budget -= p.purge(c, s, budget)
		c.reclaimed = true
		if budget <= 0 {
			return
		}
	}
}

// purge discards at most limit rows, and returns how many. With none left to
// discard or to store, it deletes the subscription.
func (p *rowPurge) purge(c *commit, s *subscription, limit int) int {
	var work unfinished
	p.delivery.locked(func() { work = s.unfinishedLocked() })
	var rows []group.Row
	for row := range work.rows(c.Snapshot, s.purgedTo) {
		if len(rows) == limit {
			break
		}
		rows = append(rows, row)
	}
	p.delivery.mu.Lock()
	defer p.delivery.mu.Unlock()
	for _, row := range rows {
		if s.heir != nil && s.handover.From[row.Source] <= row.Offset && row.Offset < s.handover.To[row.Source] {
			store.Check(s.heir.state.Admit(row.Offset, row.Source, row.Keys(), 0))
			s.heir.saveLocked()
		}
		s.state.Discard(row)
		s.purgedTo = row.Offset + 1
	}
	if s.heir != nil && len(rows) < limit {
		s.heir.inheriting = false
		s.heir.news.wake()
	}
	if s.state.Unsaved() > 0 {
		s.saveLocked()
	} else {
		s.purged = true
		c.DeleteSubscription(s.id)
	}
	return len(rows)
}

func (p *rowPurge) publishLocked(_ *commit, stored bool) {
	var purged map[int64]bool
	var topics topicSet
	p.delivery.retired = slices.DeleteFunc(p.delivery.retired, func(s *subscription) bool {
		if s.purged && !stored { // The file must learn that it is retired, even if the next commit does not purge.
			s.purged = false
			s.saveLocked()
		}
		if !s.purged {
			return false
		}
		if purged == nil {
			purged = map[int64]bool{}
		}
		purged[s.id] = true
		for _, tp := range s.sources {
			if tp != nil {
				topics.add(tp)
			}
		}
		return true
	})
	for tp := range topics {
		tp.holders = slices.DeleteFunc(slices.Clone(tp.holders), func(h holder) bool { return purged[h.id] })
	}
}
