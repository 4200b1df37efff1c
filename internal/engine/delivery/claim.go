package delivery

import (
	"log/slog"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// claim is a message that is frozen until a commit's outcome is known.
type claim struct {
	group.Claim
	sub *subscription
}

// Claims is the messages that one operation finishes together with its other writes. The zero value is none.
type Claims []claim

// Add freezes a lease until End.
func (cs *Claims) Add(l *Lease) error {
	l.member.groups.mu.Lock()
	defer l.member.groups.mu.Unlock()
	if err := l.wantedLocked(); err != nil {
		return err
	}
	*cs = append(*cs, claim{l.lease.Claim(), l.sub})
	return nil
}

func (cs Claims) each(fn func(claim)) {
	if len(cs) == 0 {
		return
	}
	cs[0].sub.groups.locked(func() {
		for _, c := range cs {
			fn(c)
		}
	})
}

// Check returns errs.Aborted if one of the messages has been aborted since it was added. It is for the writer.
func (cs Claims) Check() (err error) {
	cs.each(func(c claim) {
		if c.Aborted() || c.sub.groups.staged[c.Offset].ends(c.sub) {
			err = errs.Aborted
		}
	})
	return err
}

// Settle has a batch store the messages as finished.
func (cs Claims) Settle(b *commit.Batch) {
	if len(cs) == 0 {
		return
	}
	cs.each(func(c claim) {
		c.Settle(true)
		c.sub.markUnsavedLocked()
	})
	b.OnPublish(func(stored bool) {
		if !stored { // The batch may have been dropped, and other commits may come before the next try.
			cs.each(func(c claim) { c.Settle(false) })
		}
	})
	b.Releases(func(release *commit.Release) {
		for _, c := range cs {
			r := b.Record(c.Offset)
			finished, groups := c.sub.progressOf(b, r)
			if finished == 0 {
				continue
			}
			release.Add(c.sub.groups.log.In(b).Footprint(r), finished, groups)
			if finished < groups && c.Offset-c.sub.firstNeeded(b, r) < space.OldestBytes {
				release.Oldest()
			}
		}
	})
}

// End finishes the messages if their commit was stored, and otherwise puts them back.
func (cs Claims) End(stored bool) {
	cs.each(func(c claim) {
		if stored {
			c.finishLocked()
			return
		}
		c.Abort(c.sub.groups.clock.Now().Steady())
		c.sub.watchLeasesLocked(false)
		c.sub.changedLocked()
	})
}

func (c claim) finishLocked() {
	if err := c.Finish(); err != nil {
		c.sub.groups.queue.Log(slog.LevelError, "a key cannot move on", slog.String("group", c.sub.group), slog.Any("error", err))
	}
	c.sub.changedLocked()
}

// progressOf returns how many groups a message has, and how many of them are done with it
// once the subscription is. That is none if finishing it can free no room, because it is gone already.
func (s *subscription) progressOf(b *commit.Batch, r record.Record) (finished, groups int) {
	g := s.groups
	if r == nil || !g.log.RuleFor(string(r.Topic())).Keeps(b.Snapshot, r.LogOffset()) {
		return 0, 1
	}
	offset, readers := r.LogOffset(), g.readers[g.log.Named(string(r.Topic()))]
	for _, other := range readers {
		if other.subscription == s || other.savedCursors[other.source] > offset && !b.Contains(store.RowsOf(other.id), offset) {
			finished++
		}
	}
	return finished, len(readers)
}

// firstNeeded returns the log offset of the first message in a record's topic that some group has not finished.
func (s *subscription) firstNeeded(b *commit.Batch, r record.Record) int64 {
	g := s.groups
	t := g.log.Named(string(r.Topic()))
	v, first := g.log.In(b).View(t), r.LogOffset()
	for _, other := range g.readers[t] {
		first = min(first, v.First(other.savedCursors[other.source]), b.Next(store.RowsOf(other.id), 0))
	}
	return first
}
