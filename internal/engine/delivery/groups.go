// Package delivery owns the groups: their subscriptions, members, leases and queue offsets.
// A message passes these stages:
//
//  1. Fetch: a member reads records beyond the cursor, outside the mutex, and
//     keeps those that pass the filter in the read-ahead.
//  2. Admit: the cursor moves past one, and it becomes a row of the group.State.
//  3. Lease: the State gives the row whose turn it is to a member.
//  4. Answer: an ack deletes the row, and a failure has it wait or gives it up.
//  5. Save: the next commit stores the cursor with the rows that have changed.
//
// Every message before a cursor is finished or has a row, in memory and on disk
// alike, and none from the cursor on has a row. A message that is taken and acked
// between two commits never gets a stored row.
//
// Each end of a message goes through the subscription's ledger: see ledger.go.
//
// Cursors and rows are written behind: they change at once, and each commit stores them
// until one succeeds. Changes to groups themselves are staged: see change.go.
//
// One mutex guards it all, and no other package takes it. Its holder may read single rows
// and a page of due retries, but no record and no index. A method that takes a
// *commit.Batch is for the writer.
package delivery

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Groups is the groups of one store.
type Groups struct {
	log   *topics.Log
	queue *commit.Queue
	clock *clock.Clock

	// Each of these is a way in which messages end, or are asked about, with state of its own.
	deadLetters
	drops
	expiries
	purge
	repeats
	withdrawals
	statuses

	mu sync.Mutex
	// The writer changes these two under mu, and reads them without it.
	byName  map[string]map[string]*subscription // by group, and then by topic
	readers map[*topics.Topic][]reader

	broadcasts   map[*topics.Topic][]*subscription
	gate         group.Gate
	members      map[*Member]struct{}
	memberTopics int             // counts each member once for each of its topics
	attended     int             // the subscriptions that have members, and store rows
	unsaved      []*subscription // the next commit stores these
	watches      watches
	resumed      clock.Signal // a group is no longer paused

	answerRoom space.Answers
	ration     ration
	growth     growth
	diskFullAt int64 // when a commit last found the disk full
	failed     error
	closed     bool

	draining     bool
	handlers     int // running, or about to be
	transactions int // with a local function running, or about to be
	idle         clock.Signal

	// These belong to the writer.
	change  *change
	saving  []savedSubscription
	origins retryOrigins
}

// reader is a live subscription, and which of its sources a topic is.
type reader struct {
	*subscription
	source int
}

// Restore loads the subscriptions, and those of their rows that do not merely wait.
func Restore(q *commit.Queue, log *topics.Log, snapshot *store.Snapshot) *Groups {
	g := &Groups{
		log: log, queue: q, clock: q.Clock(), byName: map[string]map[string]*subscription{}, readers: map[*topics.Topic][]reader{},
		broadcasts: map[*topics.Topic][]*subscription{}, members: map[*Member]struct{}{},
	}
	g.deadLetters = deadLetters{groups: g, givenUp: map[*subscription]struct{}{}}
	g.drops, g.repeats = drops{groups: g, unsaved: map[*topics.Topic]drop{}, lately: map[string]health.Episode{}}, repeats{g, map[int64]bool{}}
	g.expiries, g.purge = expiries{groups: g}, purge{groups: g}
	g.statuses = statuses{g}
	g.withdrawals = withdrawals{groups: g}
	byID := map[int64]*subscription{}
	for row := range snapshot.Subscriptions() {
		t := log.ByID(row.TopicID)
		if t == nil && !row.Retired {
			store.Corrupt("group %q reads topic %d, which is missing", row.Group, row.TopicID)
		}
		s := g.newSubscription(row, t)
		byID[s.id] = s
		g.registerLocked(s)
		s.restore(snapshot, row, log.Head().Clean)
	}
	for _, s := range g.retired {
		s.heir = byID[s.handover.Heir]
		if s.heir != nil {
			s.heir.inheriting = true
		}
	}
	g.restoreWithdrawals(snapshot)
	log.SetGroups(g)
	return g
}

// NoGroup returns the error for a group that does not exist.
func NoGroup(name string) error { return errs.New(errs.NotFound, "there is no group %q", name) }

func noSubscription(groupName, topic string) error {
	return errs.New(errs.NotFound, "there is no group %q on topic %q", groupName, topic)
}

func (g *Groups) locked(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	fn()
}

// read runs capture under the mutex, and then fn without it, on views of that same moment.
// capture returns the names of the topics to view, or nil for all. fn must not take the mutex.
func (g *Groups) read(capture func() ([]string, error), fn func(*topics.Views)) error {
	var views *topics.Views
	var err error
	g.locked(func() {
		var names []string
		names, err = capture()
		switch {
		case g.closed:
			err = errs.Closed
		case err != nil:
		case names == nil:
			views, err = g.log.ViewAll()
		default:
			views, err = g.log.ViewSome(names...)
		}
	})
	if err != nil {
		return err
	}
	return views.Use(func(*store.Snapshot) { fn(views) })
}

// registerLocked makes a stored subscription known. A retired one may have lost its topic.
func (g *Groups) registerLocked(s *subscription) {
	s.sources[store.FromRetries], s.ledger.watches = g.log.Named(s.retryTopic()), &g.watches
	g.log.Hold(s.retryTopic(), topics.Holder{ID: s.id, Source: store.FromRetries})
	if t := s.topic(); t != nil {
		g.log.Hold(t.Name(), topics.Holder{ID: s.id, Source: store.FromTopic})
	}
	if s.retired {
		g.retired = append(g.retired, s)
		return
	}
	for source, t := range s.sources {
		if t != nil {
			g.readers[t] = append(g.readers[t], reader{s, source})
		}
	}
	if g.byName[s.group] == nil {
		g.byName[s.group] = map[string]*subscription{}
	}
	g.byName[s.group][s.topic().Name()] = s
}

// attachRetriesLocked follows the creation of a topic, which may be a group's retry topic.
func (g *Groups) attachRetriesLocked(t *topics.Topic) {
	if !record.IsRetryTopic(t.Name()) {
		return
	}
	for _, s := range g.byName[t.Name()[len(record.RetryPrefix):]] {
		s.sources[store.FromRetries], g.readers[t] = t, append(g.readers[t], reader{s, store.FromRetries})
	}
}

// subscriptionsOf yields all that read a topic, broadcasts included. The caller holds the mutex.
func (g *Groups) subscriptionsOf(t *topics.Topic) iter.Seq[reader] {
	return func(yield func(reader) bool) {
		for _, r := range g.readers[t] {
			if !yield(r) {
				return
			}
		}
		for _, s := range g.broadcasts[t] {
			if !yield(reader{s, store.FromTopic}) {
				return
			}
		}
	}
}

// Has reports whether a group exists.
func (g *Groups) Has(groupName string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byName[groupName] != nil
}

// isPausedLocked goes by any of a group's subscriptions, since they agree.
func (g *Groups) isPausedLocked(groupName string) bool {
	for _, s := range g.byName[groupName] {
		return s.paused
	}
	return false
}

// AwaitResumed returns once a group is not paused. If it is not now, ctx does not count.
func (g *Groups) AwaitResumed(ctx context.Context, groupName string) error {
	return g.awaitWhile(ctx, &g.resumed, func() bool { return g.isPausedLocked(groupName) })
}

// awaitWhile waits while a condition holds under the mutex, and the Groups are open.
func (g *Groups) awaitWhile(ctx context.Context, news *clock.Signal, holds func() bool) error {
	for {
		var changed <-chan struct{}
		g.locked(func() {
			if holds() && !g.closed {
				changed = news.Wait()
			}
		})
		if changed == nil {
			return nil
		} else if err := g.clock.Await(ctx, changed, clock.Never); err != nil {
			return err
		}
	}
}

func (g *Groups) wakeMembersLocked() {
	for m := range g.members {
		m.turns.outdateAll()
		m.news.Wake()
	}
}

// passGateLocked wakes the members if a suspect has finished running alone.
func (g *Groups) passGateLocked() {
	if g.gate.Opened() {
		g.wakeMembersLocked()
	}
}

// NoteTime follows a jump of the clock, which no timer has seen.
func (g *Groups) NoteTime() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for m := range g.members {
		for _, s := range m.subs {
			s.lapseLeasesLocked()
		}
	}
	g.wakeMembersLocked()
}

// Failed ends all receiving and answering with an error.
func (g *Groups) Failed(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failed = err
	g.watches.wakeAllLocked()
	g.wakeMembersLocked()
}

// Drain stops deliveries, and waits until no handler or transaction is running.
func (g *Groups) Drain(ctx context.Context) error {
	g.locked(func() {
		g.draining = true
		g.wakeMembersLocked()
	})
	return g.awaitWhile(ctx, &g.idle, func() bool { return g.handlers+g.transactions > 0 })
}

// BeginTransaction has Drain wait for EndTransaction. While draining, only a
// handler can still have reason to begin one.
func (g *Groups) BeginTransaction() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.draining && g.handlers == 0 {
		return errs.Closed
	}
	g.transactions++
	return nil
}

// EndTransaction follows a successful BeginTransaction.
func (g *Groups) EndTransaction() { g.addBusy(&g.transactions, -1) }

func (g *Groups) addBusy(count *int, n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*count += n
	if g.handlers+g.transactions == 0 {
		g.idle.Wake()
	}
}

// Close closes all members. Commits may follow, to store what they have done.
func (g *Groups) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.draining, g.closed = true, true
	for m := range g.members {
		m.closeLocked()
	}
	g.idle.Wake()
	g.resumed.Wake()
	g.watches.wakeAllLocked()
}

// removeFrom deletes some items from the list under a key, and the key with the last of them.
func removeFrom[T reader | *subscription](lists map[*topics.Topic][]T, t *topics.Topic, gone func(T) bool) {
	lists[t] = slices.DeleteFunc(lists[t], gone)
	if len(lists[t]) == 0 {
		delete(lists, t)
	}
}
