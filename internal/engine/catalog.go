package engine

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// head is the staged state of the log as a whole. A copy stays valid, as its
// slices are replaced or appended to but never overwritten.
type head struct {
	store.Head
	runs  []store.KeyRun
	noted []store.Arrival // See arrivals.

	// Open works these out.
	keys                           []store.KeyEntry // They are those of the log from Indexed on.
	records                        int64            // That part has this many.
	nextWallDelay, nextSteadyDelay int64
	nextExpiry                     int64 // It is a wall time.
}

// add notes a record at the end of the log.
func (h *head) add(r record.Record) {
	h.End = r.LogOffset() + int64(len(r))
	h.Largest = max(h.Largest, int64(len(r)))
	h.records++
}

// nextDelay returns the steady time at which the first delay ends.
func (h *head) nextDelay(now clock.Instant) int64 {
	return min(now.SteadyOf(h.nextWallDelay), h.nextSteadyDelay)
}

// catalog knows the topics, and which groups read them.
type catalog struct {
	*shared
	inbox *inbox

	// The writer changes these under the mutex.
	head       head  // It is staged.
	usedBytes  int64 // It is as of the last commit.
	topics     map[string]*topic
	topicsByID map[int64]*topic
	groups     map[string]map[string]*subscription // They are by group, and then by topic.

	// Any holder of the mutex may change this. An offset is true until it is stored.
	damaged       map[int64]bool
	unsavedDamage bool

	// repeats has the log offsets of the messages that stand for a repeat in the commit under way.
	// Such a message is not handed out before that commit ends, since it must see the commit's keys.
	repeats map[int64]bool

	// These belong to the writer.
	nextID       int64
	mustIndex    bool     // The next commit is to be a checkpoint.
	changed      topicSet // These are not stored as they are.
	unindexed    topicSet // These have index entries in memory.
	uncounted    topicSet // These may have CountedTo below their floor.
	unswept      topicSet // These may have swept below their floor.
	readersMoved topicSet // The groups of these may have finished more, or less.
}

func newCatalog(sh *shared, inbox *inbox) *catalog {
	return &catalog{
		shared: sh, inbox: inbox, topics: map[string]*topic{}, topicsByID: map[int64]*topic{},
		groups: map[string]map[string]*subscription{}, damaged: map[int64]bool{}, repeats: map[int64]bool{},
	}
}

// usedNow is for the writer. It adds to the store's bytes the index entries that wait in memory.
func (c *catalog) usedNow() int64 {
	return c.store.Used() + int64(len(c.head.keys))*store.KeyEntrySize + c.head.records*store.IndexEntrySize
}

func noTopic(name string) error { return errs.New(errs.NotFound, "there is no topic %q", name) }
func noGroup(name string) error { return errs.New(errs.NotFound, "there is no group %q", name) }

func (c *catalog) newID() int64 {
	c.nextID++
	return c.nextID - 1
}

// queueLocked returns a topic, if it has a queue.
func (c *catalog) queueLocked(topic string, queue int32) (*topic, error) {
	switch tp := c.topics[topic]; {
	case c.closed:
		return nil, errs.Closed
	case tp == nil:
		return nil, noTopic(topic)
	case queue < 0 || int(queue) >= len(tp.next):
		return nil, errs.New(errs.NotFound, "topic %q has %d queues, so none is number %d", topic, len(tp.next), queue)
	default:
		return tp, nil
	}
}

// queuesFor returns how many queues a topic has, or would have if it were created.
func (c *catalog) queuesFor(name string) int {
	if tp := c.topics[name]; tp != nil {
		return len(tp.next)
	} else if record.HasOneQueue(name) {
		return 1
	}
	return c.opts.Queues
}

// ruleFor returns a topic's keepRule, or nil if there is no such topic.
func (c *catalog) ruleFor(name string) *keepRule {
	if tp := c.topics[name]; tp != nil {
		return &tp.keepRule
	}
	return nil
}

// check returns why a request cannot be stored, whatever room there is.
func (c *catalog) check(r *Request) error {
	for i := range r.Drafts {
		d := &r.Drafts[i]
		if queue := d.Record.QueueID(); queue > 0 && int(queue) >= c.queuesFor(d.Topic) {
			return errs.New(errs.Invalid, "queue is %d, but topic %q has %d queues", queue, d.Topic, c.queuesFor(d.Topic))
		}
	}
	if r.check != nil {
		return r.check()
	}
	return nil
}

// createTopic adds a topic, which is written behind. Starting at the log's end
// disowns the records of a deleted namesake.
func (c *catalog) createTopic(name string, queues int) *topic {
	start := c.head.End
	tp := &topic{
		keepRule: keepRule{id: c.newID(), name: name, born: start, floor: start},
		contents: contents{latest: store.Block{From: start}, next: make([]int64, queues), end: start, swept: start},
		head:     &c.head,
	}
	c.changed.add(tp)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.topics[name], c.topicsByID[tp.id] = tp, tp
	if record.IsRetryTopic(name) {
		for _, s := range c.groups[name[len(record.RetryPrefix):]] {
			tp.addReader(s, store.FromRetries)
		}
	}
	return tp
}

// deleteTopicLocked takes away a topic that has no readers. It stays stored until
// the sweeper has found its records by its index.
func (c *catalog) deleteTopicLocked(tp *topic) {
	c.raiseFloorLocked(tp, tp.end)
	c.unlistLocked(tp)
	c.changed.add(tp)
	c.mustIndex = true
}

func (c *catalog) unlistLocked(tp *topic) {
	delete(c.topics, tp.name)
	delete(c.topicsByID, tp.id)
	tp.deleted = true
	tp.arrival.wake()
}

// raiseFloorLocked takes the records before an offset out of a topic.
func (c *catalog) raiseFloorLocked(tp *topic, offset int64) {
	offset = min(offset, tp.end)
	if offset <= tp.floor {
		return
	}
	tp.floor = offset
	tp.finishes = slices.DeleteFunc(tp.finishes, func(f store.Finish) bool { return f.Offset <= offset })
	c.changed.add(tp)
	c.uncounted.add(tp)
	c.unswept.add(tp)
}

func (c *catalog) wakeWaitersLocked() {
	for _, tp := range c.topics {
		tp.arrival.wake()
	}
}

// ErrDamagedRecord is wrapped by the error for one damaged record, after which reading can go on.
var ErrDamagedRecord = errs.New(errs.Corrupt, "damaged record")

// setAsideLocked counts and reports a damaged record, once.
func (c *catalog) setAsideLocked(offset int64) {
	if _, known := c.damaged[offset]; known {
		return
	}
	c.damaged[offset], c.unsavedDamage = true, true
	c.opts.Log(slog.LevelError, "a damaged record is set aside", slog.String("path", c.store.Path()), slog.Int64("offset", offset))
	c.inbox.commitWithin(saveDelay)
}

// setAside is setAsideLocked for a reader that also needs the error.
func (c *catalog) setAside(offset int64) error {
	c.locked(func() { c.setAsideLocked(offset) })
	return fmt.Errorf("%w at log offset %d", ErrDamagedRecord, offset)
}

// takeDamageLocked returns the damaged records that have yet to be stored.
func (c *catalog) takeDamageLocked() (offsets []int64) {
	if c.unsavedDamage {
		for offset, unsaved := range c.damaged {
			if unsaved {
				offsets = append(offsets, offset)
			}
		}
	}
	c.unsavedDamage = false
	return offsets
}

// save adds the topics that have changed to a commit.
func (c *catalog) save(commit *commit) {
	for _, offset := range commit.savedDamage {
		commit.Add(store.Damaged, offset)
	}
	for tp, staged := range commit.staged {
		if staged.counts != tp.counts && !tp.deleted {
			commit.PutCounts(tp.id, staged.counts)
		}
	}
	for tp := range c.changed {
		if staged := commit.contentsOf(tp); tp.deleted && staged.swept >= tp.floor {
			commit.DeleteTopic(tp.id)
		} else {
			commit.PutTopic(tp.row(staged))
		}
	}
}

// publishLocked makes a commit's records visible, or takes back the topics that it created for them.
func (c *catalog) publishLocked(commit *commit, stored bool) {
	for _, offset := range commit.savedDamage {
		c.damaged[offset], c.unsavedDamage = !stored, c.unsavedDamage || !stored
	}
	if !stored {
		c.forgetUnusedLocked(commit.created)
		return
	}
	c.head, c.usedBytes, c.changed = commit.head, c.store.Used(), nil
	for tp, staged := range commit.staged {
		grew := staged.end != tp.end
		tp.contents = *staged
		if grew {
			tp.wake()
		}
		if grew && tp.isTrace() {
			c.readersMoved.add(tp)
		}
	}
	if c.head.Indexed == c.head.End {
		c.unindexed, c.mustIndex = nil, false
	}
}

func (c *catalog) forgetUnusedLocked(topics []*topic) {
	for _, tp := range topics {
		if len(tp.readers) == 0 && len(tp.broadcasts) == 0 {
			c.unlistLocked(tp)
			delete(c.changed, tp)
			delete(c.unindexed, tp)
		}
	}
}

// restore loads the topics, and rebuilds the index entries since the last checkpoint.
func (c *catalog) restore(s *store.Snapshot) {
	c.head = head{Head: c.store.Head(), runs: s.Runs(), noted: s.Arrivals()}
	c.nextID, c.usedBytes = c.head.NextID, c.store.Used()
	for row := range s.Topics() {
		tp := topicOf(row, s.Counts(row.ID), &c.head)
		c.unswept.add(tp)
		if !tp.deleted {
			c.topics[tp.name], c.topicsByID[tp.id] = tp, tp
			c.uncounted.add(tp)
			c.readersMoved.add(tp)
		}
	}
	for offset := range s.Offsets(store.Damaged, 0) {
		c.damaged[offset] = false
	}
	(&replay{catalog: c}).run(s)
}
