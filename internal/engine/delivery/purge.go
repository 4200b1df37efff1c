package delivery

import (
	"cmp"
	"context"
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// retirement is the state of a subscription of which only rows are left.
type retirement struct {
	retired  bool
	handover store.Handover
	heir     *subscription
	purgedTo int64 // its rows before this offset have been discarded
	purged   bool  // a commit has deleted it, or is about to
}

// purge is the Job that deletes retired subscriptions, a page of rows at a time, and hands their
// heirs the rows that are to start afresh. It goes oldest first, because an heir may itself have been retired.
type purge struct {
	groups  *Groups
	retired []*subscription // oldest first; the writer changes it under the mutex, and reads it without
}

// Purge returns that Job.
func (p *purge) Purge() commit.Job { return p }

func (p *purge) Due(clock.Instant) int64 { return commit.DueIf(len(p.retired) > 0) }

func (p *purge) Run(b *commit.Batch) {
	if len(p.retired) == 0 || b.Purpose == commit.Opening || b.Purpose == commit.Closing {
		return
	}
	b.Progress = true
	b.OnPublish(p.publish)
	budget := commit.ChoreRows
	for _, s := range p.retired {
		budget -= p.step(b, s, budget)
		if budget <= 0 {
			return
		}
	}
}

// step discards at most limit rows, and returns how many. With none left to
// discard or to store, it deletes the subscription.
func (p *purge) step(b *commit.Batch, s *subscription, limit int) int {
	var work unfinished
	p.groups.locked(func() { work = s.unfinishedLocked() })
	var rows []group.Row
	for row := range work.rows(b.Snapshot, s.purgedTo) {
		if len(rows) == limit {
			break
		}
		rows = append(rows, row)
	}
	p.groups.mu.Lock()
	defer p.groups.mu.Unlock()
	for _, row := range rows {
		if s.heir != nil {
			s.handOverLocked(b.Snapshot, row)
		}
		s.state.Discard(row)
		s.purgedTo = row.Offset + 1
	}
	if s.heir != nil && len(rows) < limit {
		s.heir.inheriting = false
		s.heir.wakeLocked()
	}
	s.saveLocked() // Its topics may have finished more without it.
	deleted := len(rows)
	for source := 0; source < store.Sources && s.heir == nil; source++ {
		n, _ := s.stretches(source).Prune(b.Batch, topics.NoOffset, limit-deleted)
		deleted += n
	}
	if s.state.Unsaved() == 0 && deleted < limit {
		s.purged = true
		b.DeleteSubscription(s.id)
	}
	return deleted
}

// handOverLocked has a row's message skipped, or started afresh in the heir, or left for the heir's cursor to meet again.
func (s *subscription) handOverLocked(snapshot *store.Snapshot, row group.Row) {
	last := s.lastHeir()
	defer last.saveLocked()
	switch t := s.topic(); {
	case row.Reason == group.Aborted: // It has ended already.
	case row.Offset < s.handover.From[row.Source]:
		last.ledger.endedIn(s.heir.ledger.Number, &row, group.Skipped)
	case row.Offset < s.handover.To[row.Source]:
		store.Check(s.heir.state.Admit(row.Offset, row.Source, row.Keys(), 0))
		s.heir.saveLocked()
	case t != nil && !record.IsDeadTopic(t.Name()) && t.State().IsRemoved(snapshot, row.Offset): // It expired or was replaced in flight.
		last.ledger.endedIn(s.heir.ledger.Number, &row, cmp.Or(topics.EndForAll(snapshot, row.Offset), group.Expired))
	}
}

// lastHeir returns the subscription that has the ledger now.
func (s *subscription) lastHeir() *subscription {
	for s.heir != nil {
		s = s.heir
	}
	return s
}

func (p *purge) publish(stored bool) {
	p.groups.mu.Lock()
	defer p.groups.mu.Unlock()
	purged, names := map[int64]bool{}, map[string]bool{}
	for _, s := range p.retired {
		s.purged = s.purged && stored
		if !s.purged {
			continue
		}
		purged[s.id], names[s.retryTopic()] = true, true
		if t := s.topic(); t != nil {
			names[t.Name()] = true
		}
	}
	p.retired = slices.DeleteFunc(p.retired, func(s *subscription) bool { return s.purged })
	for name := range names {
		p.groups.log.Unhold(name, func(id int64) bool { return purged[id] })
	}
}

// AwaitPurge returns once the subscriptions that have been retired so far are gone. It gives up
// at any error, since their retirement is on disk and the Job finishes it if nobody waits.
func (p *purge) AwaitPurge(ctx context.Context) {
	var last *subscription
	p.groups.locked(func() {
		if n := len(p.retired); n > 0 {
			last = p.retired[n-1]
		}
	})
	for gone := last == nil; !gone && p.groups.queue.Flush(ctx) == nil; {
		p.groups.locked(func() { gone = !slices.Contains(p.retired, last) })
	}
}

// ancestorsLocked yields the retired subscriptions that have yet to hand rows to a reader, with
// the bounds of those. They are behind its cursor, and unfinished like its own.
func (r reader) ancestorsLocked(yield func(*subscription, rowRange) bool) {
	if !r.inheriting {
		return
	}
	heir, rows := r.subscription, rowRange{source: r.source, to: topics.NoOffset}
	for _, s := range slices.Backward(r.groups.retired) {
		if s.heir != heir {
			continue
		}
		heir, rows.from, rows.to = s, max(rows.from, s.handover.From[r.source]), min(rows.to, s.handover.To[r.source])
		if !yield(s, rows) {
			return
		}
	}
}

// inheritanceLocked returns those rows.
func (r reader) inheritanceLocked() (ranges []rowRange) {
	for s, rows := range r.ancestorsLocked {
		rows.work = s.unfinishedLocked()
		ranges = append(ranges, rows)
	}
	return ranges
}

// inheritsLocked reports whether one of those rows is for a log offset.
func (r reader) inheritsLocked(offset int64) bool {
	for s, rows := range r.ancestorsLocked {
		if offset >= rows.from && offset < rows.to {
			status, err := s.state.Status(offset)
			store.Check(err)
			if status.Unfinished() {
				return true
			}
		}
	}
	return false
}
