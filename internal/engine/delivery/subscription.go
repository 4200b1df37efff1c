package delivery

import (
	"log/slog"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Receiving waits for the writer when this many changes are not stored, and
// hurries it at a sixteenth of that.
const maxUnsaved = 32 << 10

// subscription is one group's reading of one topic. A broadcast member has one to
// itself, with id 0, that is never stored. The mutex guards it.
type subscription struct {
	groups  *Groups
	id      int64
	group   string
	sources [store.Sources]*topics.Topic // The writer changes them. The retry topic may be nil.

	// These are written behind.
	store.Position
	state  *group.State
	paused bool
	ledger ledger

	attendance attendance

	savedCursors store.Cursors
	restingRows  int  // Groups.growth has seen so many that are not leased.
	unsaved      bool // It is in Groups.unsaved.
	changing     bool // The commit under way has a change to it.
	offsetsMoved bool // The cursor has yet to follow Offsets.

	// Its members agree on the filter and on order. Both are written behind, and stay when the last has left.
	members []*Member
	joins   int // It counts the members that it has ever had.
	filter  Filter
	ordered bool

	ahead      readAhead
	waiters    map[*Member]int // These want news of it. Each has it at an index of its topics.
	awaitsAcks bool            // A member waits for something that an ack or a commit can bring.
	lapse      *time.Timer
	lapseAt    int64

	retirement
	heldStill  bool // The commit under way moves its cursors, so its members may not.
	inheriting bool // It delivers nothing until its retired predecessor has handed over.
}

func (g *Groups) newSubscription(row store.Subscription, t *topics.Topic) *subscription {
	s := &subscription{
		groups: g, sources: [store.Sources]*topics.Topic{t}, id: row.ID, group: row.Group, Position: row.Position, savedCursors: row.Cursors, lapseAt: clock.Never,
		paused: row.Paused, ledger: ledger{Ledger: row.Ledger}, ordered: row.Ordered,
		retirement: retirement{retired: row.Retired, handover: row.Handover},
	}
	s.filter, s.ledger.countsOnly = filterOf(row.Selection), s.isBroadcast()
	if s.isBroadcast() {
		s.state = group.New(nil, &s.ledger, &g.gate)
	} else {
		s.state = group.New(storedRows{g.queue.Store(), s.id}, &s.ledger, &g.gate)
	}
	restoreUsage(s, row.Usage)
	return s
}

func (s *subscription) isBroadcast() bool { return s.id == 0 }

// keysTakeTurns reports whether its latest members have had limits by key. Those are not stored. The caller holds the mutex.
func (s *subscription) keysTakeTurns() bool { return s.state.Rounds() != nil }

func (s *subscription) topic() *topics.Topic { return s.sources[store.FromTopic] }

func (s *subscription) retryTopic() string { return record.RetryPrefix + s.group }

// rowLocked returns the subscription as it is to be stored with the next Changes.
func (s *subscription) rowLocked() store.Subscription {
	row := store.Subscription{
		ID: s.id, Group: s.group, Position: s.Position, Paused: s.paused, Ledger: s.ledger.Ledger, Retired: s.retired, Handover: s.handover,
		Waiting: s.state.Count(group.Waiting), Parked: s.state.Count(group.Parked),
		Selection: s.filter.selection(s.ordered), Usage: usageLocked(s),
	}
	row.Offsets = slices.Clone(s.Offsets)
	_, row.ReturningWaits = s.state.Returning()
	if tp := s.topic(); tp != nil {
		row.TopicID = tp.ID()
	}
	return row
}

func (s *subscription) restore(snapshot *store.Snapshot, stored store.Subscription, clean bool) {
	s.state.RestoreCold(stored.Waiting, stored.Parked, snapshot.FirstDue(s.id, 1))
	s.state.RestoreTurn(stored.ReturningWaits)
	if s.retired {
		s.state.Revoke()
		return
	}
	s.startAtFloorsLocked()
	if tp := s.topic(); s.Offsets != nil {
		tp.NotePulled(tp.State().End) // Its client may have outlived the last process.
	}
	for row := range snapshot.DueRows(s.id, 0, 0) {
		if row.Status == group.Waiting {
			break
		}
		if row.Status == group.Leased && clean { // An Update held it when the broker closed.
			row.Status, row.Attempts, row.Released = group.Ready, row.Attempts-1, true
		}
		s.state.Restore(row)
	}
	if !clean {
		s.state.Crashed()
	}
	store.Check(s.state.Resume())
	if s.state.Unsaved() > 0 || s.state.Count(group.GivenUp) > 0 {
		s.saveLocked()
	}
}

func (s *subscription) closeMembersLocked() {
	for len(s.members) > 0 {
		s.members[len(s.members)-1].closeLocked()
	}
}

// moveCursorLocked moves a cursor other than by reading. Unless that ends no message, it is for jumpLocked.
func (s *subscription) moveCursorLocked(source int, offset int64) {
	s.Cursors[source] = offset
	s.ahead.discard()
}

// holdStillLocked keeps the cursors where they are until the commit under way has ended. That must have an edit of the subscription.
func (s *subscription) holdStillLocked() {
	s.heldStill = true
	s.ahead.discard()
}

// passRemoved moves the reader's cursor forward to an offset, if it is behind. The messages in between have ended already.
func (r reader) passRemoved(offset int64) {
	r.groups.mu.Lock()
	defer r.groups.mu.Unlock()
	if r.Cursors[r.source] < offset {
		r.moveCursorLocked(r.source, offset)
	}
	r.changedLocked() // A row that stays must be stored, to keep its record.
}

// isAheadLocked reports whether the reader has yet to come to a message.
func (r reader) isAheadLocked(logOffset int64, queue int32, queueOffset int64) bool {
	if r.source == store.FromTopic && r.Offsets != nil {
		return int(queue) >= len(r.Offsets) || r.Offsets[queue] <= queueOffset
	}
	return r.Cursors[r.source] <= logOffset
}

// isFor reports whether a record of the reader's source is meant for it. A group's
// subscriptions share one retry topic.
func (r reader) isFor(rec record.Record) bool {
	return r.source == store.FromTopic || rec.Property(record.PropOrigin) == r.topic().Name()
}

func (s *subscription) unfinishedLocked() unfinished {
	return unfinished{id: s.id, unsaved: s.state.UnsavedRows()}
}

// endLocked ends messages without their holders' consent, and returns the offsets of those that were unfinished.
func (s *subscription) endLocked(offsets []int64, why group.Reason) (ended []int64, err error) {
	defer s.changedLocked()
	for _, offset := range offsets {
		unfinished, err := s.state.End(offset, why)
		if err != nil {
			return nil, err
		}
		if unfinished {
			ended = append(ended, offset)
		}
	}
	return ended, nil
}

func (s *subscription) addWaiterLocked(m *Member, topic int) {
	if s.waiters == nil {
		s.waiters = map[*Member]int{}
	}
	s.waiters[m] = topic
}

// wakeLocked wakes the members that wait for news of the subscription.
func (s *subscription) wakeLocked() {
	if len(s.waiters) > 0 {
		for m, topic := range s.waiters {
			m.turns.outdate(topic)
			m.news.Wake()
		}
		clear(s.waiters)
	}
}

func (s *subscription) markUnsavedLocked() {
	if !s.unsaved {
		s.unsaved, s.groups.unsaved = true, append(s.groups.unsaved, s)
	}
}

// changedLocked has the subscription stored soon, and wakes its members.
func (s *subscription) changedLocked() {
	s.wakeLocked()
	s.saveLocked()
}

// saveLocked has the subscription stored soon.
func (s *subscription) saveLocked() {
	g := s.groups
	g.passGateLocked()
	if s.isBroadcast() {
		s.logGivenUpLocked()
		return
	}
	if s.purged {
		return
	}
	if !s.unsaved {
		s.markUnsavedLocked()
		g.queue.CommitWithin(commit.SaveDelay)
	}
	if s.state.Count(group.GivenUp) > 0 && !s.retired {
		g.givenUp[s] = struct{}{}
		g.hasGivenUp.Store(true)
		g.queue.Poke()
	}
	g.growth.note(s)
	if s.state.Unsaved() >= maxUnsaved/16 || s.hasHadItsRationLocked() || g.growth.holdsBack(s) || s.state.HasWokenMost() {
		g.queue.CommitWithin(0)
	}
}

// logGivenUpLocked is what a broadcast has in place of dead letters.
func (s *subscription) logGivenUpLocked() {
	for s.state.FirstGivenUp() != group.None {
		claim := s.state.ClaimGivenUp()
		s.groups.queue.Log(slog.LevelWarn, "a broadcast consumer gives up on a message",
			slog.String("topic", s.topic().Name()), slog.Int64("offset", claim.Offset), slog.String("error", claim.Cause))
		_ = claim.Finish() // It has no store to fail.
	}
}

// savedLocked follows the commit that took the subscription's changes.
func (s *subscription) savedLocked(stored bool) {
	s.state.Saved(stored)
	s.ledger.saved(stored)
	if !stored || s.offsetsMoved {
		s.saveLocked()
	}
	if !stored {
		s.shedNotesLocked()
		return
	}
	s.watchLeasesLocked(true)
	s.wakeIfAwaitedLocked()
}

func (s *subscription) hasHadItsRationLocked() bool {
	g := s.groups
	return !s.isBroadcast() && g.ration.isUsedUp(s, g.answerRoom.AtOnce, g.attended)
}

// awaitsWriterLocked reports whether the subscription can begin no new message before the
// next commit. On a full disk, only acks can lessen what is unsaved, so nobody waits for a commit.
func (s *subscription) awaitsWriterLocked(now time.Time) bool {
	g := s.groups
	if s.isBroadcast() || now.UnixMilli()-g.diskFullAt <= 2*commit.FullPause.Milliseconds() {
		return false
	}
	return s.state.Unsaved() >= maxUnsaved || g.answerRoom.Level == space.Unreserved && s.awaitsRoomLocked()
}

// awaitsRoomLocked reports whether the subscription must begin no new message until
// the writer has seen its rows, or until some of those that wait are finished.
func (s *subscription) awaitsRoomLocked() bool {
	const fewUnsaved = 1024
	g := s.groups
	if g.answerRoom.Level == space.Reserved || s.isBroadcast() {
		return false
	}
	if s.state.Unsaved()*max(len(g.unsaved), 1) >= fewUnsaved {
		s.saveLocked()
		g.queue.CommitWithin(0)
		return true
	}
	// A subscription that waits only for dead letters gets more, since its acks may make room for them.
	// It gets only so many, which bounds the waiting letters of all subscriptions together.
	count := s.state.Count
	rows, isMoving := count(group.Waiting)+count(group.Parked), count(group.Waiting)+count(group.Ready)+count(group.Leased) > 0
	most := mostRetries(g.answerRoom.Level, g.attended)
	return most > 0 && (isMoving && rows >= most || rows+count(group.GivenUp) >= min(2*most, fewWaiting))
}

func (s *subscription) wakeIfAwaitedLocked() {
	if s.awaitsAcks || s.state.Count(group.Ready) > 0 {
		s.awaitsAcks = false
		s.wakeLocked()
	}
}

// watchLeasesLocked keeps a timer set for the first lease to lapse. Unless exact
// is set, it leaves alone a timer that is too early, which is cheaper than moving it.
func (s *subscription) watchLeasesLocked(exact bool) {
	at := s.state.NextLapse()
	if at == s.lapseAt || at > s.lapseAt && !exact {
		return
	}
	s.lapseAt = at
	switch {
	case at == clock.Never:
		s.lapse.Stop()
	case s.lapse == nil:
		s.lapse = time.AfterFunc(s.groups.clock.Until(at), func() { s.groups.locked(s.lapseLeasesLocked) })
	default:
		s.lapse.Reset(s.groups.clock.Until(at))
	}
}

// lapseLeasesLocked fails the leases that have run out, and sets the timer anew.
func (s *subscription) lapseLeasesLocked() {
	if s.lapse != nil {
		s.lapse.Stop()
	}
	s.lapseAt = clock.Never
	s.lapseDueLocked(s.groups.clock.Now().Steady())
	s.watchLeasesLocked(true)
}

func (s *subscription) lapseDueLocked(now time.Time) {
	if s.state.NextLapse() <= now.UnixMilli() {
		s.state.Lapse(now)
		s.changedLocked()
	}
}
