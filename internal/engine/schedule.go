package engine

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// Schedule lists and changes the messages that wait for their time.
type Schedule struct {
	catalog *catalog
	writer  *writer
}

// Scheduled is a delay, as it will be in its topic but with the offsets at which it waits.
type Scheduled struct {
	Record record.Record
	Due    time.Time
}

// List yields a topic's delays in the order in which they end, from after a wall
// time and log offset on. Errors are as for Reader.Messages.
func (s Schedule) List(ctx context.Context, topic string, afterDue time.Time, afterOffset int64) iter.Seq2[Scheduled, error] {
	return func(yield func(Scheduled, error) bool) {
		from := dueDelay{clock.Ceil(afterDue), max(afterOffset, -1) + 1}
		var listed []dueDelay
		reader := Reader{s.catalog}
		reader.yieldPages(ctx, func(r record.Record, err error) bool {
			var item Scheduled
			if len(listed) > 0 {
				item.Due, listed = time.UnixMilli(listed[0].at), listed[1:]
			}
			if err == nil {
				item.Record = r.Released()
			}
			return yield(item, err)
		}, func(p *page) error {
			skew := s.catalog.clock.Now().Skew.Milliseconds()
			return reader.readTopic(topic, func(v *topicView) {
				found := firstScheduled(v, from, skew)
				for _, delay := range found {
					listed, from = append(listed, delay), dueDelay{delay.at, delay.offset + 1}
					if !p.add(v.Record(delay.offset), delay.offset) {
						return
					}
				}
				p.more = len(found) == listingPage
			})
		})
	}
}

// listingPage is how many entries a listing that merges several indexes takes from each at a time.
const listingPage = 128

// firstScheduled returns a page of a topic's delays from one on, with their wall times.
func firstScheduled(v *topicView, from dueDelay, skew int64) (found []dueDelay) {
	for owner, toWall := range map[int64]int64{store.WallDelays: 0, store.SteadyDelays: -skew} {
		limit := len(found) + listingPage
		for at, offset := range v.Scheduled(v.id, owner, max(from.at-toWall, 0), from.offset) {
			if len(found) == limit {
				break
			}
			found = append(found, dueDelay{at + toWall, offset})
		}
	}
	slices.SortFunc(found, dueDelay.compare)
	return found[:min(len(found), listingPage)]
}

// Change cancels a scheduled message, or moves it if due is not zero. name is its
// id, its offset id or its unique key. Like an ack, it goes through at the quota.
func (s Schedule) Change(ctx context.Context, topic, name string, due Due) error {
	changes := scheduleChanges{list: []scheduleChange{{topic: topic, name: name, due: due}}}
	return s.writer.do(ctx, &Request{prepare: changes.apply})
}

// scheduleChange cancels one scheduled message, or moves it if due is not zero.
type scheduleChange struct {
	topic, name string
	due         Due
	// found is what the name led to when an Update asked for the change, and is
	// nil outside one. Several messages may share an id, but not an offset.
	found *scheduled
}

// scheduled is a delay that has been found by name.
type scheduled struct {
	store.Wait
	id string
}

func notScheduled(topic, name string) error {
	return errs.New(errs.NotFound, "topic %q has no scheduled message with the ID or UniqueKey %.64q", topic, name)
}

// findIn is find for a commit, whose earlier requests may have sent the message.
func (change scheduleChange) findIn(c *commit) (scheduled, error) {
	return change.find(c.catalog, c.Snapshot, func(offset int64) record.Record {
		if offset >= c.catalog.head.End {
			c.EndChunk()
		}
		return c.Record(offset)
	})
}

// find returns the message to change, if the change is possible. It is for the writer.
func (change scheduleChange) find(catalog *catalog, s *store.Snapshot, recordAt func(int64) record.Record) (scheduled, error) {
	tp := catalog.topics[change.topic]
	if tp == nil {
		return scheduled{}, noTopic(change.topic)
	}
	for _, offset := range change.candidates(s, tp) {
		w, ok := s.WaitAt(offset)
		if !ok || w.IsHalf() || w.TopicID != tp.id {
			continue
		}
		r := recordAt(offset)
		if r == nil {
			return scheduled{}, catalog.setAside(offset)
		}
		if !change.isFor(r) {
			continue
		}
		if expiry := r.Expiry(); expiry != clock.Never && change.due.at >= expiry {
			return scheduled{}, errs.New(errs.Invalid, "the new time is not before the message's ExpireAt, %v", time.UnixMilli(expiry))
		}
		return scheduled{w, r.ID()}, nil
	}
	return scheduled{}, notScheduled(change.topic, change.name)
}

// isFor reports whether the change names a record. A message that has been
// moved since it was found is a new record with the same id.
func (change scheduleChange) isFor(r record.Record) bool {
	if change.found != nil && r.ID() != change.found.id {
		return false
	}
	return r.ID() == change.name || r.OffsetID() == change.name || r.Property(record.PropUniqueKey) == change.name
}

// candidates returns the log offsets that the name may lead to, the likeliest first.
func (change scheduleChange) candidates(s *store.Snapshot, tp *topic) (offsets []int64) {
	if change.found != nil {
		offsets = append(offsets, change.found.Offset)
	}
	if offset, ok := record.OffsetIn(change.name); ok {
		offsets = append(offsets, offset)
	}
	for _, name := range []store.Digest{idName(change.name), uniqueName(change.name)} {
		if named, ok := s.Named(tp.id, name); ok {
			offsets = append(offsets, named.LogOffset)
		}
	}
	return offsets
}

// scheduleChanges is the changes of one request, at most one for each message.
type scheduleChanges struct {
	list    []scheduleChange
	indexOf map[int64]int // by the log offset at which the message was found
}

// add takes a change whose message has been found. It replaces an earlier move of that message.
func (cs *scheduleChanges) add(change scheduleChange) error {
	offset := change.found.Offset
	i, known := cs.indexOf[offset]
	switch {
	case known && cs.list[i].due.IsZero():
		return notScheduled(change.topic, change.name)
	case known:
		cs.list[i] = change
		return nil
	case cs.indexOf == nil:
		cs.indexOf = map[int64]int{}
	}
	cs.indexOf[offset], cs.list = len(cs.list), append(cs.list, change)
	return nil
}

// cancels reports whether one of the changes cancels the message at a log offset.
func (cs *scheduleChanges) cancels(offset int64) bool {
	i, known := cs.indexOf[offset]
	return known && cs.list[i].due.IsZero()
}

// findAll returns each change's message. Two changes lead to one message only if
// another call has moved it between them, and then the second finds nothing.
func (cs *scheduleChanges) findAll(find func(scheduleChange) (scheduled, error)) ([]scheduled, error) {
	found, taken := make([]scheduled, len(cs.list)), map[int64]bool{}
	for i, change := range cs.list {
		delay, err := find(change)
		if err != nil {
			return nil, err
		} else if taken[delay.Offset] {
			return nil, notScheduled(change.topic, change.name)
		}
		found[i], taken[delay.Offset] = delay, true
	}
	return found, nil
}

// check returns why the changes cannot be made to what is stored.
func (cs *scheduleChanges) check(catalog *catalog) (err error) {
	if len(cs.list) == 0 {
		return nil
	}
	readErr := catalog.store.Read(func(s *store.Snapshot) {
		_, err = cs.findAll(func(change scheduleChange) (scheduled, error) { return change.find(catalog, s, s.Record) })
	})
	return cmp.Or(readErr, err)
}

// freedBytes returns the footprint of the messages that the changes cancel.
func (cs *scheduleChanges) freedBytes(catalog *catalog, s *store.Snapshot) (size int64) {
	for _, change := range cs.list {
		if !change.due.IsZero() {
			continue
		}
		if delay, err := change.find(catalog, s, s.Record); err == nil {
			d := NewDraft(s.Record(delay.Offset), change.topic)
			d.Due = Due{at: delay.Due}
			size += d.Footprint()
		}
	}
	return size
}

// apply makes all the changes, or none.
func (cs *scheduleChanges) apply(c *commit) error {
	if len(cs.list) == 0 {
		return nil
	}
	found, err := cs.findAll(func(change scheduleChange) (scheduled, error) { return change.findIn(c) })
	if err != nil {
		return err
	}
	for i, change := range cs.list {
		w := found[i].Wait
		if change.due.IsZero() {
			freeName(c, w, idName(found[i].id))
			freeName(c, w, uniqueName(c.Record(w.Offset).Property(record.PropUniqueKey)))
			deleteWait(c, w)
		} else {
			move(c, found[i], change.due)
		}
	}
	findNextDelays(c)
	return nil
}

// move has a delay wait as a new record, because a record states its time.
func move(c *commit, delay scheduled, due Due) {
	moved, ok := endWait(c, delay.Wait)
	if !ok {
		return
	}
	if len(moved.Indexed.ID) == 0 { // Its id was its offset id, and must stay.
		properties := record.WithProperty(string(moved.Record.Properties()), record.PropID, delay.id)
		moved = copyOf(moved.Record.CopyTo(moved.Topic, properties))
	}
	moved.Due = due
	appendCopy(c, &moved)
	passUniqueKey(c, delay.Wait, &moved)
}
