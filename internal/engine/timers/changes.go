package timers

import (
	"fmt"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Change cancels one scheduled message, or moves it if Due is not zero.
type Change struct {
	// Name is the message's id, its offset id or its unique key.
	Topic, Name string
	Due         topics.Due

	// found is the message that Find has tied the change to, if it has been called.
	found *delay
}

// delay is a scheduled message that has been found by name.
type delay struct {
	store.Wait
	id string
}

func (c *Change) notScheduled() error {
	return errs.New(errs.NotFound, "topic %q has no scheduled message with the ID or UniqueKey %.64q", c.Topic, c.Name)
}

// Find ties the change to the message that it names now, if the change is possible.
func (c *Change) Find(tx *topics.Tx) error {
	c.found = nil
	found, err := c.find(tx)
	if err == nil {
		c.found = &found
	}
	return err
}

func (c *Change) find(tx *topics.Tx) (delay, error) {
	t := tx.Topic(c.Topic)
	if t == nil {
		return delay{}, topics.NoTopic(c.Topic)
	}
	for _, offset := range c.candidates(tx, t) {
		w, ok := tx.WaitAt(offset)
		if !ok || w.IsHalf() || w.TopicID != t.ID() {
			continue
		}
		r := tx.Record(offset)
		if r == nil {
			return delay{}, tx.SetAside(offset)
		}
		if !c.isFor(r) {
			continue
		}
		if expiry := r.Expiry(); expiry != clock.Never && !c.Due.IsZero() && c.Due.Steady(tx.Now) >= tx.Now.SteadyOf(expiry) {
			return delay{}, errs.New(errs.Invalid, "the new time is not before the message's ExpireAt, %v", time.UnixMilli(expiry))
		}
		return delay{w, r.ID()}, nil
	}
	if found, ok := tx.Find(t, c.Name); ok && found.Kept && !found.Waits {
		return delay{}, fmt.Errorf("%w: it has entered its topic, where only Abort can end it", c.notScheduled())
	}
	return delay{}, c.notScheduled()
}

// isFor reports whether the change names a record. A message that has been
// moved since it was found is a new record with the same id.
func (c *Change) isFor(r record.Record) bool {
	if c.found != nil && r.ID() != c.found.id {
		return false
	}
	return r.ID() == c.Name || r.OffsetID() == c.Name || r.Property(record.PropUniqueKey) == c.Name
}

// candidates returns the log offsets that the name may lead to, the likeliest first.
func (c *Change) candidates(tx *topics.Tx, t *topics.Topic) (offsets []int64) {
	if c.found != nil {
		offsets = append(offsets, c.found.Offset)
	}
	if offset, ok := record.OffsetIn(c.Name); ok {
		offsets = append(offsets, offset)
	}
	for _, name := range []store.Digest{store.IDName(c.Name), store.UniqueName(c.Name)} {
		if named, ok := tx.Named(t.ID(), name); ok {
			offsets = append(offsets, named.LogOffset)
		}
	}
	return offsets
}

// Changes is the changes of one operation, at most one for each message. The zero value is none.
type Changes struct {
	list    []Change
	indexOf map[int64]int // by the log offset at which the message was found
}

// One returns a single change, whose message need not have been found.
func One(c Change) *Changes { return &Changes{list: []Change{c}} }

// Add takes a change whose message has been found. It replaces an earlier move of that message.
func (cs *Changes) Add(c Change) error {
	i, known := cs.indexOf[c.found.Offset]
	switch {
	case known && cs.list[i].Due.IsZero():
		return c.notScheduled()
	case known:
		cs.list[i] = c
		return nil
	case cs.indexOf == nil:
		cs.indexOf = map[int64]int{}
	}
	cs.indexOf[c.found.Offset], cs.list = len(cs.list), append(cs.list, c)
	return nil
}

// Len returns the number of changes.
func (cs *Changes) Len() int { return len(cs.list) }

// Apply makes all the changes, or none. Add tells messages apart by their offsets, so two changes are
// for one message if another call has moved it in between. Apply then fails with errs.NotFound.
func (cs *Changes) Apply(tx *topics.Tx) error {
	if len(cs.list) == 0 {
		return nil
	}
	found, taken := make([]delay, len(cs.list)), map[int64]bool{}
	for i := range cs.list {
		d, err := cs.list[i].find(tx)
		if err != nil {
			return err
		} else if taken[d.Offset] {
			return cs.list[i].notScheduled()
		}
		found[i], taken[d.Offset] = d, true
	}
	for i, d := range found {
		size := int64(len(tx.Record(d.Offset))) + store.RecordOverhead
		tx.Releases(func(release *commit.Release) { release.Add(size, 1, 1) })
		move(tx, d, cs.list[i].Due)
	}
	return nil
}

// move ends a delay. Unless due is zero, the message waits again as a new record, because a record states its time.
func move(tx *topics.Tx, d delay, due topics.Due) {
	moved, _ := tx.EndWait(d.Wait)
	if due.IsZero() {
		tx.NoteEnded(d.Wait, &moved, group.Cancelled)
		return
	}
	if len(moved.Indexed.ID) == 0 { // Its id was its offset id, and must stay.
		properties := record.WithProperty(string(moved.Record.Properties()), record.PropID, d.id)
		moved = topics.CopyOf(moved.Record.CopyTo(moved.Topic, properties))
	}
	moved.Due = due
	tx.AppendCopy(&moved)
	tx.PassUniqueKey(d.Wait, &moved)
}
