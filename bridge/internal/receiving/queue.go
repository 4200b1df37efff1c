package receiving

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
)

const (
	// A lock is renewed at renewInterval, and relied on for half of its lease.
	renewInterval, lockTrust = 10 * time.Second, cluster.LockLease / 2
	// These bound the wait before asking again for a lock that another member has.
	firstLockPause, longestLockPause = 50 * time.Millisecond, time.Second
	// A broker that has started again knows no locks. Their owners get rejoinGrace to take them again.
	rejoinGrace = 2 * time.Second
	// saveInterval is the least time between two saves of a queue.
	saveInterval = 50 * time.Millisecond
	// firstHandover is how long a queue that is to go to another member first waits for its leases.
	firstHandover = 2 * time.Second
)

// queue is one of a member's queues, from when it is assigned until it has been handed over.
type queue struct {
	member *Member
	topic  int
	source cluster.Queue
	outage outage.Tracker
	wake   chan struct{}
	// tried ends after the first attempt to lock and read the queue.
	tried     context.Context
	noteTried context.CancelFunc
	// unsaved is the error of the last save. It may be read once run has returned.
	unsaved error

	// Member.mu guards these, and only run's goroutine changes any but wanted.
	wanted       bool
	held         *holding        // nil until the queue is locked and its state is read
	link         context.Context // the connection on which the lock was granted
	trustedUntil time.Time
	handover     handover
}

// handover stops new leases until those that are out have ended. If some outlast its patience, the member
// serves the queue until they end, so that they hold back no others, and then tries for twice as long.
type handover struct {
	until      time.Time // zero unless leases are stopped
	patience   time.Duration
	stragglers int64 // the highest receipt among the leases that have outlasted it
}

func newQueue(m *Member, topic int, source cluster.Queue) *queue {
	q := &queue{member: m, topic: topic, source: source, wanted: true, wake: make(chan struct{}, 1), link: m.open}
	q.outage.Log = m.log.With("topic", source.Topic, "broker", source.Broker, "queue", source.ID)
	q.tried, q.noteTried = context.WithCancel(m.open)
	return q
}

// changed has run look at the queue again.
func (q *queue) changed() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// isServingLocked reports whether the queue's messages may be leased.
func (q *queue) isServingLocked(now time.Time) bool {
	return q.held != nil && q.handover.until.IsZero() && (q.member.opts.Broadcast || q.link.Err() == nil && now.Before(q.trustedUntil))
}

// run locks the queue, keeps the cluster up to date with it, and gives it up.
func (q *queue) run() {
	m := q.member
	defer q.noteTried()
	for lockPause := firstLockPause; !q.isOver(); {
		locked, err := q.ensureLock()
		q.noteTried()
		if locked {
			err = q.held.save(m.life, false)
		}
		if m.open.Err() == nil {
			q.outage.Note(err)
		}
		switch {
		case err != nil:
			outage.Pause(m.open, retryInterval)
		case !locked:
			outage.Pause(m.open, lockPause)
			lockPause = min(lockPause*3/2, longestLockPause)
		default:
			lockPause = firstLockPause
			outage.Pause(m.open, saveInterval)
			q.awaitWork()
		}
	}
	if q.held != nil {
		q.held.stopPulling()
		q.unsaved = q.held.save(m.life, true)
		q.drop()
	}
	if !m.opts.Broadcast && !q.trustedUntil.IsZero() {
		_ = m.client.Unlock(m.life, q.source, m.self.number) // If this fails, the lock runs out.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &m.topics[q.topic]
	t.queues = slices.DeleteFunc(t.queues, func(other *queue) bool { return other == q })
	m.news.Wake()
	if q.wanted { // It was assigned again while it was being given up.
		m.client.NoteChange()
	}
}

func (q *queue) awaitWork() {
	m := q.member
	m.mu.Lock()
	wait := renewInterval
	if !q.handover.until.IsZero() || q.held.hasUnsavedLocked() {
		wait = saveInterval
	}
	m.mu.Unlock()
	select {
	case <-q.wake:
	case <-q.link.Done():
	case <-m.open.Done():
	case <-time.After(wait):
	}
}

// isOver moves a handover on, and reports whether the queue is to be given up now.
func (q *queue) isOver() bool {
	m, h, now := q.member, &q.handover, time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	wasStopped := !h.until.IsZero()
	switch {
	case m.open.Err() != nil:
		return true
	case q.wanted:
		*h = handover{}
	case q.held == nil || q.held.leased == 0:
		h.until = now
		return true
	case wasStopped && now.After(h.until):
		h.until, h.stragglers = time.Time{}, m.receipts
	case !wasStopped && !m.hasLeaseLocked(q.held, h.stragglers):
		h.patience = max(2*h.patience, firstHandover)
		h.until = now.Add(h.patience)
	}
	if wasStopped && h.until.IsZero() {
		m.news.Wake()
	}
	return false
}

// ensureLock takes or renews the lock if that is due, and reports whether the member holds the queue.
func (q *queue) ensureLock() (bool, error) {
	m := q.member
	if m.opts.Broadcast || q.held != nil && q.link.Err() == nil && time.Until(q.trustedUntil) > lockTrust-renewInterval {
		err := q.ensureHeld()
		return err == nil, err
	}
	asked := time.Now()
	link, granted, err := q.lock(m.life)
	if err != nil {
		return false, fmt.Errorf("locking the queue: %w", err)
	} else if !granted {
		q.drop()
		return false, nil
	}
	m.mu.Lock()
	if q.held != nil && link != q.link {
		q.held.saved = unknownProgress // A broker that was killed has lost its latest offsets.
	}
	q.link, q.trustedUntil = link, asked.Add(lockTrust)
	m.news.Wake()
	m.mu.Unlock()
	err = q.ensureHeld()
	return err == nil, err
}

// lock asks for the lock. It first ends that of an owner who has left the group, which would last for a minute.
func (q *queue) lock(ctx context.Context) (link context.Context, granted bool, err error) {
	m := q.member
	link, redialled, err := m.client.Link(ctx, q.source.Addr)
	if err != nil {
		return nil, false, err
	}
	owner, ownerErr := m.client.Mark(ctx, q.source, cluster.Owner)
	members, joinErr := m.joinAt(ctx, q.source.Addr)
	if err := errors.Join(ownerErr, joinErr); err != nil {
		return nil, false, err
	}
	if owner != 0 && owner != m.self.number {
		q.drop()
		isOwner := func(id string) bool {
			member, _ := parseIdentity(id)
			return member.number == owner
		}
		if time.Since(redialled) < rejoinGrace {
			return link, false, nil
		} else if !slices.ContainsFunc(members, isOwner) {
			err = m.client.Unlock(ctx, q.source, owner)
		}
	}
	if err == nil {
		granted, err = m.client.Lock(ctx, q.source, m.self.number)
	}
	if granted && owner != m.self.number {
		err = m.client.SetMark(ctx, q.source, cluster.Owner, m.self.number)
	}
	return link, granted, err
}

// ensureHeld reads the queue's state from the cluster, unless the member has it.
func (q *queue) ensureHeld() error {
	if q.held != nil {
		return nil
	}
	m, h := q.member, newHolding(q)
	if err := h.restore(m.life); err != nil {
		return fmt.Errorf("reading the group's place: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	q.held = h
	h.startPulling()
	return nil
}

// drop forgets the queue's state, and takes away its leases, since another member has had it or is to have it.
func (q *queue) drop() {
	if q.held == nil {
		return
	}
	q.held.stopPulling()
	m := q.member
	m.mu.Lock()
	defer m.mu.Unlock()
	q.held.state.Revoke()
	q.held.lapses.Stop()
	q.held = nil
	m.news.Wake()
}
