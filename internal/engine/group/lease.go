package group

import "time"

// Member is one consumer: its policy, and what it holds of all the States that it takes from.
type Member struct {
	Timeout     time.Duration
	MaxAttempts int // A negative number means no limit.
	Backoff     []time.Duration
	Jitter      float64
	// Rate is for the caller to wait for. Take spends it.
	Rate Meter
	// Late is by how much the member overslept its last wait for a rate: see Meter.Spend.
	Late time.Duration
	// MostWoken, unless it is 0, limits the retries whose rows Wake changes ahead of their deliveries.
	MostWoken int
	// MostRetries, unless it is 0, is how many retries a State may have before its keys get no first deliveries.
	MostRetries int

	Held, Bytes int
	left        bool
	pace        pace
}

func (m *Member) exhausted(attempts int) bool {
	return m.MaxAttempts >= 0 && attempts >= m.MaxAttempts
}

// Lease is the right to answer for one delivery of a message.
type Lease struct {
	Offset  int64
	Source  int
	Attempt int
	// StoreFirst asks that Changes be stored before the message is handed out.
	StoreFirst bool
	// Delivered says that the message has been leased before.
	Delivered bool
	// Returning says that it has taken the turn of the messages that failed or snoozed.
	Returning bool
	// MaxBatch is that of the message's Row.
	MaxBatch int

	state  *State
	slot   *slot
	serial int
}

// Failure is why an attempt failed, and what is to follow.
type Failure struct {
	Cause string
	Kind  FailureKind
	After time.Duration
	// Own says that the holder has named this message. Otherwise any message of its batch may be at fault.
	Own bool
}

// Spends reports whether the Failure counts as an attempt.
func (f Failure) Spends() bool { return f.Kind < Snooze }

// FailureKind says what follows a Failure.
type FailureKind uint8

// The first three kinds spend the attempt, and the others give it back.
const (
	Backoff    FailureKind = iota // The message waits for the member's backoff.
	RetryAfter                    // It waits for After.
	Permanent                     // It is given up.
	Snooze                        // It waits for After.
	NoRoom                        // It waits for at least After, and the member rests.
	Outage                        // It keeps its place, and the member probes, or its key does where keys take turns.
)

// End is how a lease has ended without its holder's answer.
type End struct {
	// Status is what the message has become. Done means that it was dropped.
	Status Status
	// Released says that the attempt was given back. If not, Cause says why it failed.
	Released bool
	Cause    string
	// Withdrawn says that the message was taken from its holder, and that the attempt has not merely failed.
	Withdrawn bool
	// Aborted says that the message is Done because it was aborted. Its lease goes on until it is answered, to no effect, or lapses.
	Aborted bool
}

// Watcher is told of an End, during the call that causes it.
type Watcher interface{ LeaseEnded(End) }

// LapseCause is the Cause of a lease that has run out.
const LapseCause = "not acknowledged in time"

// Fits reports whether the message whose turn it is may join a batch of some others.
func (s *State) Fits(others int) bool {
	m := s.next()
	return m == nil || m.fits(others)
}

func (m *slot) fits(others int) bool { return m.MaxBatch == 0 || others < m.MaxBatch }

func (m *slot) wasDelivered() bool { return m.Attempts > 0 || m.Released }

// Take makes l a lease on the message whose turn it is, and reports whether there is one. A renewed lease never lapses.
func (s *State) Take(l *Lease, to *Member, now time.Time, renewed bool) bool {
	m := s.next()
	if m == nil || s.Paused(now) {
		return false
	}
	if m == s.suspects.first() {
		s.isolate(m, After(now, to.Timeout))
	}
	s.returningWaits = m.Due != 0
	s.leaveTurnLine(m)
	to.Rate.spendOn(m.Offset, now, to.Late)
	if s.takesTurns(m) {
		s.rounds.serve(m, now, to.Late)
	}
	due := int64(Never)
	if !renewed {
		due = After(now, to.Timeout)
	}
	s.moveUntil(m, Leased, due)
	delivered := m.wasDelivered()
	m.Attempts++
	m.holder, m.leasedAt = to, now.UnixMilli()
	to.Held++
	if to.InOutage() {
		to.pace.probe = m
	}
	storeFirst := s.storeFirst > 0 || m.Crashes > 0
	s.storeFirst = max(s.storeFirst-1, 0)
	l.Offset, l.Source, l.Attempt, l.StoreFirst, l.Delivered = m.Offset, m.Source, m.Attempts, storeFirst, delivered
	l.Returning, l.MaxBatch = s.returningWaits, m.MaxBatch
	l.state, l.slot, l.serial = s, m, m.serial
	return true
}

// NextReady returns when time alone next gives Take something to do, but for Shares.NextWake.
func (s *State) NextReady(now time.Time) int64 {
	if s.Paused(now) {
		return s.gate.until
	}
	if s.rounds != nil && !s.hasRoomForRetries() { // A lease or a commit makes room.
		return Never
	}
	return min(s.waiting.firstDue(), s.coldDue)
}

// NextLapse returns when the first lease runs out.
func (s *State) NextLapse() int64 { return s.leased.firstDue() }

// Lapse fails the leases that have run out. They have waited long enough, so
// their messages are ready again at once.
func (s *State) Lapse(now time.Time) {
	for s.leased.firstDue() <= now.UnixMilli() {
		s.fail(s.leased.first(), Failure{Cause: LapseCause, Kind: RetryAfter}, now)
	}
}

// Leave releases all that a member holds.
func (s *State) Leave(member *Member) {
	member.left = true
	if member.Held == 0 { // As after each HTTP receive. The search below is through all that others hold too.
		return
	}
	for _, m := range s.slots {
		if m.holder == member && !m.claimed {
			s.giveBack(m)
		}
	}
}

// Revoke ends every lease of a State that is being discarded.
func (s *State) Revoke() {
	s.revoked = true
	s.SetShares(nil)
	for _, m := range s.slots {
		if m.Status == Leased {
			s.giveBack(m)
		}
	}
}

// Live reports whether the lease can still be answered.
func (l *Lease) Live() bool { return l.slot != nil && l.slot.serial == l.serial && !l.slot.claimed }

// Held reports whether the lease is live, and its message has not been dropped.
func (l *Lease) Held() bool { return l.Live() && !l.slot.dropped }

// Charge adds to the bytes that the lease counts against its holder.
func (l *Lease) Charge(bytes int) {
	if l.Held() {
		l.slot.size += bytes
		l.slot.holder.Bytes += bytes
	}
}

// HandOut notes that a held lease goes to its receiver, in a batch of some size.
// w, which may be nil, is told if the lease ends without an answer.
func (l *Lease) HandOut(batch int, w Watcher) { l.slot.batch, l.slot.watcher = batch, w }

// answer uses up the lease. It reports whether the answer has a message to act on.
func (l *Lease) answer() (bool, error) {
	if !l.Live() {
		return false, ErrStale
	}
	if l.slot.dropped {
		l.slot.serial++
		return false, nil
	}
	l.slot.watcher = nil
	return true, nil
}

// Refund has a lease that will not be delivered count against no rate. Its end must follow.
func (l *Lease) Refund() {
	if !l.Held() {
		return
	}
	l.slot.holder.Rate.refund(l.Offset)
	if l.state.takesTurns(l.slot) {
		l.state.rounds.shares.of(l.slot.Share).meter.refund(l.Offset)
	}
}

// LacksShare reports whether the message was admitted before keys took turns. It then needs Reassign, in place of delivery.
func (l *Lease) LacksShare() bool { return l.state.rounds != nil && l.Held() && l.slot.Share == 0 }

// Reassign undoes a lease that LacksShare, and has its message wait for the turn of a share.
func (l *Lease) Reassign(share uint64) {
	m := l.slot
	l.Refund()
	m.Attempts, m.Alone = m.Attempts-1, false
	l.state.move(m, Parked)
	m.Share = share
	l.state.offer(m, l.Returning)
}

// Ack finishes the message as a success, which ends its holder's outage and its key's.
func (l *Lease) Ack() error {
	if l.Held() {
		l.state.noteSuccess(l.slot)
	}
	return l.End(Acked)
}

// End ends the message. For any reason but an ack it has turned out not to be for delivery, so the attempt does not count.
func (l *Lease) End(why Reason) error {
	held, err := l.answer()
	if !held {
		return err
	} else if why != Acked {
		l.slot.Attempts--
	}
	return l.state.finish(l.slot, why)
}

// Fail ends the attempt as the Failure's Kind says.
func (l *Lease) Fail(f Failure, now time.Time) error {
	held, err := l.answer()
	if held {
		l.state.fail(l.slot, f, now)
	}
	return err
}

// GivenUp reports whether the Fail just made has given the message up.
func (l *Lease) GivenUp() bool { return l.slot.Status == GivenUp }

// Stored reports whether the Store has, or is about to have, the message as leased.
func (l *Lease) Stored() bool { return l.slot.storedLease }

// Release gives the message back, with its attempt and its place.
func (l *Lease) Release() error {
	held, err := l.answer()
	if held {
		l.state.giveBack(l.slot)
	}
	return err
}

// Abandon says that the holder will not answer, and reports whether that has
// failed the attempt. If there is a Claim on the lease, its Abort does so instead.
func (l *Lease) Abandon(now time.Time) bool {
	if l.slot.serial == l.serial && l.slot.claimed {
		l.slot.abandoned = true
		return false
	}
	if !l.Held() {
		return false
	}
	l.state.fail(l.slot, abandonment, now)
	return true
}

var abandonment = Failure{Cause: "its Update failed after the handler had returned"}

// Start lets a lease that was taken as renewed lapse after its member's Timeout.
func (l *Lease) Start(now time.Time) {
	if l.Held() {
		l.state.moveUntil(l.slot, Leased, After(now, l.slot.holder.Timeout))
	}
}

// Extend makes the lease last at least until a time.
func (l *Lease) Extend(until int64) error {
	if !l.Live() {
		return ErrStale
	}
	if l.Held() {
		l.state.moveUntil(l.slot, Leased, max(l.slot.Due, until))
	}
	return nil
}

// fail ends a lease. A message is given up only if it has failed alone, or its holder has named it.
func (s *State) fail(m *slot, f Failure, now time.Time) {
	if m.isAborted() {
		s.finishAborted(m)
		return
	}
	policy, watcher := m.holder, m.takeWatcher()
	s.Activity.noteFailure(m, f, now)
	m.Crashes, m.Alone = 0, false // The process has outlived this attempt.
	if f.Kind != Snooze || f.Cause != "" {
		m.Cause = f.Cause
	}
	if f.Spends() {
		m.narrowBatch(f)
	}
	shared := !f.Own && m.batch > 1
	switch last := f.Kind == Permanent || f.Spends() && policy.exhausted(m.Attempts); {
	case last && !shared:
		s.move(m, GivenUp)
	case last:
		s.postponeUnspent(m, f.After, now)
	case f.Kind == Backoff:
		s.postpone(m, policy.backoff(m.Attempts), now)
	case f.Kind == RetryAfter:
		s.postpone(m, f.After, now)
	case f.Kind == Snooze:
		m.DueSince = now.UnixMilli()
		s.postponeUnspent(m, f.After, now)
	case f.Kind == NoRoom:
		s.postponeUnspent(m, max(f.After, policy.noteNoRoom(s.counts[Waiting], now)), now)
	case f.Kind == Outage:
		s.paceOf(m).noteOutage(m, now)
		s.giveBack(m)
	}
	if watcher != nil {
		watcher.LeaseEnded(End{Status: m.Status, Cause: f.Cause})
	}
}

// narrowBatch has a message that failed among others return in a batch of half the size, until
// the one at fault is alone. A holder may name each message of a batch for the fault of one,
// so a named message has its last attempt alone.
func (m *slot) narrowBatch(f Failure) {
	switch {
	case f.Own && m.holder.exhausted(m.Attempts+1):
		m.MaxBatch = 1
	case m.batch > 1:
		m.MaxBatch = (m.batch + 1) / 2
	}
}

// postpone has a leased message return after a wait, or at once.
func (s *State) postpone(m *slot, wait time.Duration, now time.Time) {
	if wait > 0 {
		m.DueSince = After(now, wait)
		s.moveUntil(m, Waiting, m.DueSince)
		return
	}
	s.moveUntil(m, Waiting, now.UnixMilli())
	s.wakeUnsaved(now.UnixMilli())
}

func (s *State) postponeUnspent(m *slot, wait time.Duration, now time.Time) {
	m.Attempts--
	m.Released = true
	s.postpone(m, wait, now)
}

// paceOf returns what an outage of a leased message holds back: its key if keys take turns, and otherwise its holder.
func (s *State) paceOf(m *slot) *pace {
	if !s.takesTurns(m) {
		return &m.holder.pace
	}
	sh := s.rounds.shares.of(m.Share)
	if sh.outage == nil {
		sh.outage = new(pace)
	}
	return sh.outage
}

func (s *State) noteSuccess(m *slot) {
	m.holder.pace = pace{}
	if s.takesTurns(m) {
		s.rounds.shares.of(m.Share).outage = nil
	}
}

// InOutage reports whether an outage holds back the message's key, or else a member.
func (l *Lease) InOutage(member *Member) bool {
	if !l.state.takesTurns(l.slot) {
		return member.InOutage()
	}
	sh := l.state.rounds.shares.byKey[l.slot.Share]
	return sh != nil && sh.outage != nil
}

func (s *State) endLease(m *slot, to Status) {
	watcher := m.takeWatcher()
	if watcher != nil {
		end := End{Status: to, Released: to == Ready, Withdrawn: true}
		if to == GivenUp {
			end.Cause = m.Cause
		}
		watcher.LeaseEnded(end)
	}
	if m.holder.pace.probe == m {
		m.holder.pace.probe = nil
	}
	m.holder.Held--
	m.holder.Bytes -= m.size
	m.holder, m.size, m.batch = nil, 0, 0
	m.serial++
	s.gate.vacate(m)
}

func (m *slot) takeWatcher() Watcher {
	watcher := m.watcher
	m.watcher = nil
	return watcher
}
