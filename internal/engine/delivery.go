package engine

import (
	"context"
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// delivery owns the subscriptions and their members. A message passes these stages:
//
//  1. Fetch: a member reads records beyond the cursor, outside the mutex, and
//     keeps those that pass the filter in the read-ahead.
//  2. Admit: the cursor moves past one, and it becomes a row of the group.State.
//  3. Lease: the State gives the oldest ready row to a member.
//  4. Answer: an ack deletes the row, and a failure has it wait or gives it up.
//  5. Save: the next commit stores the cursor with the rows that have changed.
//
// Every message before a cursor is finished or has a row, in memory and on disk
// alike, and none from the cursor on has a row. A message that is taken and acked
// between two commits never gets a stored row.
//
// The engine's mutex guards all of it.
type delivery struct {
	*shared
	catalog *catalog
	inbox   *inbox

	gate    group.Gate
	members map[*Member]struct{}
	readers int                        // It counts each member once for each of its topics.
	unsaved []*subscription            // The next commit stores these.
	givenUp map[*subscription]struct{} // These have dead letters to write.
	retired []*subscription            // The writer changes it. These are to be purged, oldest first.

	expiryCounts expiryCounts
	resumed      signal // It wakes when a group is no longer paused.
	timeJumped   signal
	rowRoom      rowRoom // The writer changes it.

	draining     bool
	handlers     int // These are running, or about to be.
	transactions int // These have a local function running, or about to be.
	idle         signal
}

func newDelivery(sh *shared, catalog *catalog, inbox *inbox) *delivery {
	return &delivery{
		shared: sh, catalog: catalog, inbox: inbox, members: map[*Member]struct{}{}, givenUp: map[*subscription]struct{}{},
	}
}

// subscribeLocked creates a subscription. It is for the writer.
func (d *delivery) subscribeLocked(groupName string, tp *topic, at store.Position) *subscription {
	at.Cursors[store.FromRetries] = max(at.Cursors[store.FromRetries], tp.born) // Earlier retries came from a deleted namesake.
	s := newSubscription(d, store.Subscription{ID: d.catalog.newID(), Group: groupName, Position: at, Paused: d.isPausedLocked(groupName)})
	d.register(s, tp)
	s.changedLocked()
	return s
}

// register makes a subscription known to its topics. A retired one may have lost its own.
func (d *delivery) register(s *subscription, tp *topic) {
	if tp != nil {
		tp.addReader(s, store.FromTopic)
	}
	if retries := d.catalog.topics[record.RetryPrefix+s.group]; retries != nil {
		retries.addReader(s, store.FromRetries)
	}
	if s.retired {
		d.retired = append(d.retired, s)
		return
	}
	if d.catalog.groups[s.group] == nil {
		d.catalog.groups[s.group] = map[string]*subscription{}
	}
	d.catalog.groups[s.group][tp.name] = s
}

// retireLocked ends subscriptions and closes their members. Their rows are left to rowPurge.
func (d *delivery) retireLocked(subscriptions ...*subscription) {
	var topics topicSet
	for _, s := range subscriptions {
		s.closeMembersLocked()
		s.state.Revoke()
		s.retired = true
		s.watchLeasesLocked(true)
		s.changedLocked()
		delete(d.givenUp, s)
		d.retired = append(d.retired, s)
		delete(d.catalog.groups[s.group], s.topic().name)
		if len(d.catalog.groups[s.group]) == 0 {
			delete(d.catalog.groups, s.group)
		}
		for _, tp := range s.sources {
			if tp != nil {
				topics.add(tp)
			}
		}
	}
	d.resumed.wake()
	for tp := range topics {
		tp.readers = slices.DeleteFunc(tp.readers, func(r reader) bool { return r.retired })
		d.catalog.readersMoved.add(tp)
	}
}

// replaceLocked retires a subscription, and has its members go on in a new one,
// which starts at a position and takes over some of the old one's rows.
func (d *delivery) replaceLocked(old *subscription, at store.Position, rows store.Handover) {
	members := old.members
	old.members = nil
	d.retireLocked(old)
	heir := d.subscribeLocked(old.group, old.topic(), at)
	heir.savedCursors, heir.inheriting = old.savedCursors, true
	heir.paused, heir.expired = old.paused, old.expired
	heir.members, heir.filter, heir.ordered = members, old.filter, old.ordered
	for _, m := range members {
		m.subs[slices.Index(m.subs, old)] = heir
	}
	rows.Heir = heir.id
	old.heir, old.handover = heir, rows
}

// isPausedLocked goes by any of a group's subscriptions, since they agree.
func (d *delivery) isPausedLocked(groupName string) bool {
	for _, s := range d.catalog.groups[groupName] {
		return s.paused
	}
	return false
}

func (d *delivery) wakeMembersLocked() {
	for m := range d.members {
		for _, s := range m.subs {
			s.news.wake()
		}
	}
}

// passGateLocked wakes the members if a suspect has finished running alone.
func (d *delivery) passGateLocked() {
	if d.gate.Opened() {
		d.wakeMembersLocked()
	}
}

// noteTimeLocked follows a jump of the clock, which no timer has seen.
func (d *delivery) noteTimeLocked() {
	d.timeJumped.wake()
	for m := range d.members {
		for _, s := range m.subs {
			s.lapseLeasesLocked()
			s.news.wake()
		}
	}
}

// placeCursors moves cursors to follow the queue offsets that have been set.
func (d *delivery) placeCursors(c *commit) {
	type move struct {
		sub     *subscription
		offsets []int64
		cursor  int64
	}
	var moves []move
	d.locked(func() {
		for _, s := range d.unsaved {
			if s.offsetsMoved && !s.retired {
				moves = append(moves, move{sub: s, offsets: slices.Clone(s.Offsets)})
			}
		}
	})
	if len(moves) == 0 {
		return
	}
	for i, m := range moves {
		moves[i].cursor = c.view(m.sub.topic()).lowestOf(m.offsets)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range moves {
		// Offsets that have only advanced meanwhile leave the cursor behind, which is safe.
		if len(m.sub.Offsets) == len(m.offsets) && !isBehindAnywhere(m.sub.Offsets, m.offsets) {
			m.sub.offsetsMoved = !slices.Equal(m.sub.Offsets, m.offsets)
			m.sub.moveCursorLocked(store.FromTopic, m.cursor)
		}
	}
}

func isBehindAnywhere(offsets, others []int64) bool {
	for queue, offset := range offsets {
		if offset < others[queue] {
			return true
		}
	}
	return false
}

// savedSubscription is what one commit stores of a subscription.
type savedSubscription struct {
	sub     *subscription
	row     store.Subscription
	changes group.Changes
}

// save adds to a commit what consumers have done up to this moment.
func (d *delivery) save(c *commit) {
	d.placeCursors(c)
	d.locked(func() {
		for _, s := range d.unsaved {
			s.unsaved = false
			if !s.purged {
				c.saved = append(c.saved, savedSubscription{s, s.rowLocked(), s.state.Changes()})
			}
		}
		d.unsaved = nil
		c.savedDamage = d.catalog.takeDamageLocked()
		d.inbox.commitAt.Store(clock.Never)
	})
	for _, saved := range c.saved {
		for _, row := range saved.changes.Rows {
			row.Cause = c.room.errorText(c, row.Cause)
			grown := c.PutRow(saved.row.ID, row)
			if grown != 0 {
				countRow(c, saved.sub, row, grown)
			}
		}
		for key, tail := range saved.changes.Tails {
			c.PutTail(saved.row.ID, key, tail)
		}
		c.PutSubscription(saved.row)
		followCursor(c, saved.sub, saved.row.Cursors[store.FromTopic])
	}
}

func (d *delivery) publishLocked(c *commit, stored bool) {
	clear(d.catalog.repeats)
	for _, saved := range c.saved {
		saved.sub.savedLocked(saved.row.Cursors, stored)
	}
}

// restore loads the subscriptions, and those of their rows that do not merely wait.
func (d *delivery) restore(snapshot *store.Snapshot) {
	byID := map[int64]*subscription{}
	for row := range snapshot.Subscriptions() {
		tp := d.catalog.topicsByID[row.TopicID]
		if tp == nil && !row.Retired {
			store.Corrupt("group %q reads topic %d, which is missing", row.Group, row.TopicID)
		}
		s := newSubscription(d, row)
		byID[s.id] = s
		d.register(s, tp)
		s.restore(snapshot, row, d.catalog.head.Clean)
	}
	for _, s := range d.retired {
		s.heir = byID[s.handover.Heir]
		if s.heir != nil {
			s.heir.inheriting = true
		}
	}
}

// drain stops deliveries, and waits until no handler or transaction is running.
func (d *delivery) drain(ctx context.Context) error {
	for {
		var idle <-chan struct{}
		d.locked(func() {
			d.draining = true
			d.wakeMembersLocked()
			if d.handlers+d.transactions > 0 && !d.closed {
				idle = d.idle.wait()
			}
		})
		if idle == nil {
			return nil
		}
		select {
		case <-idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *delivery) addHandlers(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handlers += n
	d.wakeIfIdleLocked()
}

// beginTransaction has drain wait for endTransaction. While draining, only a
// handler can still have reason to begin one.
func (d *delivery) beginTransaction() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.draining && d.handlers == 0 {
		return errs.Closed
	}
	d.transactions++
	return nil
}

func (d *delivery) endTransaction() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.transactions--
	d.wakeIfIdleLocked()
}

func (d *delivery) wakeIfIdleLocked() {
	if d.handlers+d.transactions == 0 {
		d.idle.wake()
	}
}

func (d *delivery) closeLocked() {
	d.draining = true
	for m := range d.members {
		m.closeLocked()
	}
	d.idle.wake()
	d.resumed.wake()
}
