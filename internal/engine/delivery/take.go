package delivery

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Take says how to take a message.
type Take struct {
	// NoTimeout gives a lease that does not lapse, until HandOut has it do so.
	NoTimeout bool
	// ForBatch is for a message that would join others. Next then gives up at
	// Until, or as soon as nothing more can come before those are answered.
	ForBatch bool
	Others   int // the size of that batch so far
	Room     int // how many more it could take, for a Leaser that fetches several at once
	Until    Deadline
	// Trial is for a lease that only shows that a message is ready, and is released. It spends no rate.
	Trial bool
}

// Deadline is a steady time. The zero value has passed.
type Deadline int64

// After returns the Deadline that is some time from now.
func (m *Member) After(d time.Duration) Deadline { return Deadline(m.groups.clock.Now().After(d)) }

// Next leases a message, and returns a copy of its record. That is nil if Next has given up.
// It fills in the caller's Lease, because copying one up the calls costs a tenth of a receive.
func (m *Member) Next(ctx context.Context, take Take, lease *Lease) (record.Record, error) {
	var awaited int64
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		next := step{lease: lease, awaited: awaited}
		awaited = 0
		err := m.nextStep(take, &next)
		switch {
		case err != nil:
		case next.record != nil:
			return next.record, nil
		case next.leased:
			next.record, err = m.load(lease)
			if next.record != nil {
				return next.record, nil
			}
		case next.again:
		case next.fetch != nil:
			err = next.fetch.run()
		case next.news != nil:
			awaited, err = next.rateAt, m.groups.clock.AwaitEither(ctx, next.news, next.until, next.rateAt)
		default:
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// step is what a member is to do next, outside the mutex: deliver a lease, whose
// record it may have to load; run a fetch; wait; choose again; or, with none of these, give up.
type step struct {
	leased    bool
	lease     *Lease
	record    record.Record
	fetch     *fetch
	news      <-chan struct{}
	until     int64
	rateAt    int64 // the wait also ends when a rate allows a delivery, in Unix nanoseconds
	awaited   int64 // the rateAt of the wait before this step, or 0
	endsBatch bool  // the message whose turn it is may not join so many others
	again     bool  // a topic's new messages were not ready, so the turn may be another topic's
}

func (s *step) isDecided() bool {
	return s.leased || s.fetch != nil || s.news != nil || s.endsBatch || s.again
}

func (m *Member) nextStep(take Take, next *step) error {
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	if err := m.usableLocked(); err != nil {
		return err
	} else if m.groups.draining {
		return errs.Closed
	}
	now := m.groups.clock.Now().Steady()
	m.onTrial = take.Trial
	m.policy.MostWoken, m.policy.MostRetries = retryLimitsLocked(m.subs[0])
	if next.awaited != 0 {
		m.policy.Late = time.Duration(max(now.UnixNano()-next.awaited, 0))
	}
	if err := m.takeInTurnLocked(now, take, next); err != nil || next.isDecided() {
		return err
	}
	late := int64(take.Until) <= now.UnixMilli()
	if take.ForBatch && !m.canGrowLocked(now, late) {
		return nil
	}
	m.planWaitLocked(now, next)
	if !late {
		next.until = min(next.until, int64(take.Until))
		m.subs[0].state.Activity.Expect(int64(take.Until) - now.UnixMilli()) // The batch so far is in flight meanwhile.
	}
	return nil
}

// canGrowLocked reports whether a batch may yet get a message. If it is late, only a fetch under way can bring one.
func (m *Member) canGrowLocked(now time.Time, late bool) bool {
	canGrow := func(s *subscription) bool {
		return s != nil && !m.isAtLimitLocked(s, now) && !s.state.Paused(now) && (!late || s.ahead.fetching && !m.awaitsGrowthLocked(s))
	}
	if m.turns != nil && late {
		return canGrow(m.turns.blocked)
	}
	return slices.ContainsFunc(m.subs, canGrow)
}

// planWaitLocked follows a step that has found nothing to take.
func (m *Member) planWaitLocked(now time.Time, next *step) {
	s := m.subs[0]
	next.news, next.until, next.rateAt = m.news.Wait(), clock.Never, clock.Never
	if m.turns != nil {
		next.until = m.turns.nextWorkLocked(now)
		if rateAt := s.state.Rounds().Shares().NextWake(); rateAt > now.UnixNano() {
			next.rateAt = rateAt
		}
		s = cmp.Or(m.turns.blocked, s)
	} else {
		s.addWaiterLocked(m, 0)
		if m.isHeldBackLocked(s, now) {
			s.awaitsAcks = true
		} else if !s.inheriting && !s.heldStill {
			next.until, next.rateAt = s.state.NextReady(now), s.state.Rounds().Shares().NextWake()
		}
		s.awaitsAcks = s.awaitsAcks || s.state.NeedsCommit()
	}
	if m.awaitsCommitLocked(s, now) { // A commit that finds the disk full brings no news.
		s.awaitsAcks, next.until = true, min(next.until, group.After(now, commit.FullPause))
	}
	if resumeAt := m.policy.ResumeAt(); resumeAt > now.UnixMilli() {
		next.until = resumeAt
	}
}

// isHeldBackLocked reports whether the member must take nothing of a subscription for now.
func (m *Member) isHeldBackLocked(s *subscription, now time.Time) bool {
	return m.isAtLimitLocked(s, now) || m.awaitsGrowthLocked(s)
}

// isAtLimitLocked reports those reasons for which a batch ends, although it has time left.
func (m *Member) isAtLimitLocked(s *subscription, now time.Time) bool {
	if s.paused || m.policy.Held >= m.opts.MaxInFlight || m.policy.Bytes >= m.opts.MaxInFlightBytes || m.policy.ResumeAt() > now.UnixMilli() {
		return true
	}
	return s.state.Unsaved() >= maxUnsaved && s.awaitsWriterLocked(now) || m.awaitsRationLocked(s)
}

func (m *Member) awaitsCommitLocked(s *subscription, now time.Time) bool {
	return s.awaitsWriterLocked(now) || m.awaitsRationLocked(s) || m.awaitsGrowthLocked(s)
}

// awaitsRationLocked is false for a trial, which would take the wait to mean that nothing is ready.
func (m *Member) awaitsRationLocked(s *subscription) bool {
	return !m.onTrial && s.hasHadItsRationLocked()
}

// awaitsGrowthLocked is false for a trial too.
func (m *Member) awaitsGrowthLocked(s *subscription) bool {
	return !m.onTrial && m.groups.growth.holdsBack(s)
}

func (m *Member) takeInTurnLocked(now time.Time, take Take, next *step) error {
	if m.turns != nil {
		return m.turns.takeLocked(now, take, next)
	}
	m.subs[0].lapseDueLocked(now)
	return m.takeLocked(0, topics.NoOffset, now, take, next)
}

// takeLocked leases the message of a topic whose turn it is, or else finds a fetch to run.
// It admits no record beyond a log offset.
func (m *Member) takeLocked(topic int, upTo int64, now time.Time, take Take, next *step) error {
	s := m.subs[topic]
	if s.inheriting || s.heldStill {
		return nil
	}
	if m.isHeldBackLocked(s, now) {
		if s.state.Unsaved() > 0 && !m.policy.InOutage() || m.awaitsCommitLocked(s, now) {
			s.saveLocked()
		}
		return nil
	}
	if err := s.state.Wake(&m.policy, now); err != nil {
		return err
	}
	if s.state.NeedsCommit() {
		s.saveLocked()
	}
	if s.state.Paused(now) {
		return nil
	}
	cursors := s.Cursors
	admitted, err := s.admitWantedLocked(upTo, now, take, next)
	next.again = next.fetch == nil && upTo != topics.NoOffset && s.Cursors != cursors && s.state.WantsNew()
	if err != nil || next.isDecided() {
		return err
	}
	switch rateAt := m.policy.Rate.Next(); {
	case !s.state.Fits(take.Others):
		next.endsBatch = true
	case rateAt == 0 || rateAt <= now.UnixNano() || !s.state.HasReady():
		m.leaseLocked(m.turns.settleContestLocked(topic, now, take), admitted, now, take, next)
	case take.ForBatch && rateAt/int64(time.Millisecond) >= int64(take.Until):
		next.endsBatch = true
	default: // No news of a subscription can shorten this wait.
		next.news, next.until, next.rateAt = m.news.Wait(), clock.Never, rateAt
	}
	return nil
}

// admitWantedLocked admits fetched records, up to a log offset, while the turn is for a new
// message and none is ready. It returns the last one, or else finds a fetch to run.
func (s *subscription) admitWantedLocked(upTo int64, now time.Time, take Take, next *step) (admitted record.Record, err error) {
	for s.state.WantsNew() {
		if admitted != nil { // It was parked, or had expired. A plain lease needs no commit of its own.
			s.saveLocked()
		}
		isFull := s.state.Unsaved() >= maxUnsaved || s.awaitsRoomLocked() || s.state.Rounds().IsCrowded() // The first is for a broadcast, whose memory is full.
		if s.keysTakeTurns() && s.endRoundLocked(now, take.Trial || isFull && !s.awaitsWriterLocked(now)) {
			break
		}
		if isFull {
			s.awaitsAcks = true
			break
		}
		if upTo != topics.NoOffset && s.nextOffsetLocked() > upTo {
			break
		}
		admitted, err = s.admitLocked()
		if admitted == nil && err == nil {
			next.fetch, err = s.nextFetchLocked()
		}
		if admitted == nil {
			break
		}
	}
	return admitted, err
}

// endRoundLocked begins the keys' next round if that is due, or if atOnce is set. It reports whether a message then has the turn.
func (s *subscription) endRoundLocked(now time.Time, atOnce bool) bool {
	unread := s.nextOffsetLocked()
	if atOnce {
		unread = topics.NoOffset
	}
	return s.state.Rounds().End(unread, s.topic().State().End, now)
}

// leaseLocked leases the message whose turn it is, if there is one. That may be the record just admitted.
func (m *Member) leaseLocked(topic int, admitted record.Record, now time.Time, take Take, next *step) {
	s, l := m.subs[topic], next.lease
	next.leased = s.state.Take(&l.lease, &m.policy, now, take.NoTimeout)
	if !next.leased {
		return
	}
	if room := &m.groups.answerRoom; take.Trial {
		l.lease.Refund()
	} else if room.AtOnce > 0 && (l.lease.Delivered || room.Crowded) && !s.isBroadcast() {
		m.groups.ration.note(s)
	}
	l.lease.StoreFirst = l.lease.StoreFirst || m.groups.repeated[l.lease.Offset]
	if l.StoreFirst() {
		s.saveLocked()
	}
	s.watchLeasesLocked(false)
	l.member, l.sub, l.topic, l.saved = m, s, topic, nil
	if admitted != nil && admitted.LogOffset() == l.lease.Offset && l.lease.Source == store.FromTopic { // A retry may bring a saved value.
		next.record, l.expiry = admitted, s.sources[l.lease.Source].State().ExpiryOf(admitted)
		l.lease.Charge(len(admitted.Body()))
	}
}

// load reads the record of a lease that has waited as a row. It returns nil if
// the message is not to be delivered, and has then finished it or put it behind its key.
func (m *Member) load(l *Lease) (record.Record, error) {
	var r record.Record
	err := m.groups.log.Read(func(s *store.Snapshot) {
		r, l.saved = bytes.Clone(s.Record(l.lease.Offset)), savedFor(l.sub, s, l.lease.Offset)
	})
	if err != nil {
		_ = l.Release()
		return nil, err
	}
	// A message that only waited behind its key was admitted under whatever filter the group had then.
	wanted := r != nil && (l.lease.Delivered || l.lease.Source != store.FromTopic || m.opts.Filter.matches(r))
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	tp := l.sub.sources[l.lease.Source]
	l.expiry = clock.Never
	if wanted && tp != nil {
		l.expiry = tp.State().ExpiryOf(r)
	}
	if l.endIfExpiredLocked() {
		return nil, nil
	} else if wanted && l.lease.LacksShare() {
		l.lease.Reassign(shareOf(r))
		l.sub.changedLocked()
		return nil, nil
	} else if wanted {
		l.lease.Charge(len(r.Body()))
		return r, nil
	}
	why := group.Filtered
	if r == nil { // It may have expired under a broadcast, been dropped, or had its topic deleted.
		why = group.Skipped
	}
	if r == nil && l.lease.Held() && !l.sub.isBroadcast() && tp != nil && l.lease.Offset >= tp.State().Born {
		why = group.Damaged
		_ = m.groups.log.SetAside(l.lease.Offset) // Nobody is waiting for the error.
	}
	l.lease.Refund()
	_ = l.lease.End(why) // It fails only if the lease has ended already.
	l.sub.changedLocked()
	return nil, nil
}

// HandOut is the last step before a receiver gets a batch. It sets to nil each lease whose
// message has expired or been taken away since it was leased, or whose group has been paused.
// With timed, the others lapse after AckTimeout from now.
func (m *Member) HandOut(batch []*Lease, timed bool) {
	m.groups.mu.Lock()
	defer m.groups.mu.Unlock()
	size := len(batch)
	for i, l := range batch {
		if !l.recheckLocked() {
			batch[i], size = nil, size-1
		}
	}
	for _, l := range batch {
		if l == nil {
			continue
		}
		l.lease.HandOut(size, l.Watcher)
		if timed {
			l.lease.Start(m.groups.clock.Now().Steady())
			l.sub.watchLeasesLocked(false)
		}
	}
}
