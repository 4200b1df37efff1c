package engine

import (
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// A name leads to the latest message of a topic that was given it: a unique key, or
// the id of a delay that does not lead to its record by itself. Nothing is written
// when a message is finished. Whether a key is free is worked out when it is sent again.

func uniqueName(key string) store.Digest { return DigestOf("key " + key) }
func idName(id string) store.Digest      { return DigestOf("id " + id) }

func (d *Draft) named(tp *topic) store.Named {
	return store.Named{
		TopicID: tp.id, LogOffset: d.Result.LogOffset, QueueID: d.Result.QueueID, QueueOffset: d.Result.QueueOffset,
		ExpireAt: record.Expiry(d.Indexed.ExpireAt), ID: d.ID(),
	}
}

// duplicateKeys returns the keys by which the draft can repeat another.
func (d *Draft) duplicateKeys() (keys []store.Digest) {
	if d.hasDedup() {
		keys = append(keys, d.Dedup)
	}
	if d.Unique {
		keys = append(keys, uniqueName(string(d.Indexed.UniqueKey)))
	}
	return keys
}

// repeated returns the earlier send of which a draft is a duplicate. It is for the writer.
func (c *catalog) repeated(s *store.Snapshot, recordAt func(int64) record.Record, tp *topic, d *Draft, now clock.Instant) (Result, bool) {
	if tp != nil && d.hasDedup() {
		first, ok := s.FirstSend(tp.id, d.Dedup)
		if ok && now.Millis()-first.At < c.opts.DedupWindow.Milliseconds() {
			return Result{first.QueueID, first.QueueOffset, first.LogOffset, true, first.ID}, true
		}
	}
	if tp != nil && d.Unique {
		holder, ok := s.Named(tp.id, uniqueName(string(d.Indexed.UniqueKey)))
		if ok && now.Wall.UnixMilli() < holder.ExpireAt && c.stillWaits(s, recordAt, tp, holder) {
			return Result{holder.QueueID, holder.QueueOffset, holder.LogOffset, true, holder.ID}, true
		}
	}
	return Result{}, false
}

// stillWaits reports whether every run of a message is yet to begin, so that it can stand for
// a repeat. Some group must wait for it, and none may be running it or have ended it.
// Nothing records which groups filtered a message out, so their filters are asked again.
func (c *catalog) stillWaits(s *store.Snapshot, recordAt func(int64) record.Record, tp *topic, m store.Named) bool {
	if s.Contains(store.Waits, m.LogOffset) {
		return true
	}
	inTopic := m.LogOffset >= tp.floor && !tp.removed(s, m.LogOffset)
	var groups standings
	c.locked(func() { groups, c.repeats[m.LogOffset] = tp.standingsLocked(m, inTopic), true })
	selects := func(f Filter) bool {
		if f.equal(Filter{}) {
			return true
		}
		r := recordAt(m.LogOffset)
		return r == nil || f.matches(r)
	}
	if groups.running || slices.ContainsFunc(groups.passed, selects) {
		return false
	}
	return groups.waiting || slices.ContainsFunc(groups.ahead, selects)
}

// standings is how a topic's groups stand to one message.
type standings struct {
	running, waiting bool     // some group has begun it, and has or has not got it in hand
	ahead, passed    []Filter // the filters of those that have yet to come to it, and of those that are done with it
}

// standingsLocked takes a topic without a group to wait for its first one.
func (tp *topic) standingsLocked(m store.Named, inTopic bool) (groups standings) {
	pulled := m.LogOffset < tp.pulledTo
	if len(tp.readers) == 0 {
		return standings{running: pulled, waiting: inTopic}
	}
	for _, r := range tp.readers {
		status, err := r.state.Status(m.LogOffset)
		store.Check(err)
		ahead := inTopic && r.isAheadLocked(m.LogOffset, m.QueueID, m.QueueOffset)
		switch {
		case status == group.Leased || status == group.GivenUp || status == group.Settled:
			groups.running = true
		case status != group.Done || r.inheriting && r.hasBegunLocked(m.LogOffset):
			groups.waiting = true
		case r.Offsets != nil:
			groups.running, groups.waiting = groups.running || pulled || !ahead, true
		case ahead:
			groups.ahead = append(groups.ahead, r.filter)
		default:
			groups.passed = append(groups.passed, r.filter)
		}
	}
	return groups
}

// hasBegunLocked reports whether the reader has an unfinished row for a message, or is to be handed one.
func (r reader) hasBegunLocked(offset int64) bool {
	isUnfinishedIn := func(s *subscription) bool {
		status, err := s.state.Status(offset)
		store.Check(err)
		return status.Unfinished()
	}
	heir := r.subscription
	if isUnfinishedIn(heir) {
		return true
	}
	for _, s := range slices.Backward(r.delivery.retired) {
		if s.heir != heir {
			continue
		} else if offset < s.handover.From[r.source] || offset >= s.handover.To[r.source] {
			return false
		} else if isUnfinishedIn(s) {
			return true
		}
		heir = s
	}
	return false
}

// takeUniqueKey has a message that has come from outside hold its unique key. One that
// was not checked for repeats, as in an import, leaves the key to a scheduled message.
func takeUniqueKey(c *commit, tp *topic, d *Draft) {
	if d.Result.Duplicate || d.Half || record.IsRetryTopic(tp.name) || record.IsDeadTopic(tp.name) {
		return
	}
	name := uniqueName(string(d.Indexed.UniqueKey))
	if !d.Unique {
		holder, ok := c.Named(tp.id, name)
		if ok && c.Contains(store.Waits, holder.LogOffset) {
			return
		}
	}
	c.added.notes++
	c.PutNamed(name, d.named(tp))
}

// nameByID has a delay's id lead to it, unless the id does so by itself.
func nameByID(c *commit, tp *topic, d *Draft) {
	if id := d.Indexed.ID; len(id) > 0 && !record.EndsIn(id, d.Result.LogOffset) {
		c.PutNamed(idName(string(id)), d.named(tp))
	}
}

// nameDelays works out the names of all delays from their records, for a store that has no names.
func nameDelays(c *commit) {
	for w := range c.WaitsFrom(0) {
		tp := c.catalog.topicsByID[w.TopicID]
		if w.IsHalf() || tp == nil {
			continue
		}
		r := c.Record(w.Offset)
		if r == nil {
			continue // It is set aside when it falls due.
		}
		d := NewDraft(r, tp.name)
		if len(d.Indexed.UniqueKey) == 0 && record.EndsIn(d.Indexed.ID, w.Offset) {
			continue
		}
		d.Result = Result{QueueID: r.Released().QueueID(), QueueOffset: r.QueueOffset(), LogOffset: w.Offset}
		nameByID(c, tp, &d)
		if len(d.Indexed.UniqueKey) > 0 {
			c.PutNamed(uniqueName(string(d.Indexed.UniqueKey)), d.named(tp))
		}
	}
}

// holdsName reports whether a name leads to a delay.
func holdsName(c *commit, w store.Wait, name store.Digest) bool {
	holder, ok := c.Named(w.TopicID, name)
	return ok && holder.LogOffset == w.Offset
}

func freeName(c *commit, w store.Wait, name store.Digest) {
	if holdsName(c, w, name) {
		c.DeleteNamed(w.TopicID, name)
	}
}

// passUniqueKey has a delay's key, if it holds one, follow it to its copy.
func passUniqueKey(c *commit, w store.Wait, copied *Draft) {
	if len(copied.Indexed.UniqueKey) == 0 {
		return
	}
	if name := uniqueName(string(copied.Indexed.UniqueKey)); holdsName(c, w, name) {
		c.PutNamed(name, copied.named(c.catalog.topicsByID[w.TopicID]))
	}
}

// pruneNotes deletes the next few names and expiries whose messages have gone, and returns how many.
func pruneNotes(c *commit, round *store.NoteRound, limit int) int {
	return c.PruneNotes(round, limit, c.now.Wall.UnixMilli(), func(topicID, offset int64) bool {
		tp := c.catalog.topicsByID[topicID]
		return tp != nil && (tp.keeps(c.Snapshot, offset) || c.Contains(store.Waits, offset))
	})
}
