package delivery

import (
	"math"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/ranking"
)

// turns decides which of a member's several topics it takes from next. Topics with a weight share
// the deliveries in that proportion. The others come after those: in log order among themselves,
// taking turns with returning messages, or one after another if keys take turns.
//
// A step looks only at the topics that have had news, those whose time has come, and the one that
// it chooses. So a topic's rank may be earlier than is true, but never later.
type turns struct {
	member *Member
	topics []topicTurn

	weighted  ranking.Ranking[float64] // by topicTurn.pass
	inPlace   ranking.Ranking[int64]   // by the log offset of the next work
	returning ranking.Ranking[int64]   // by topicTurn.lastReturn
	due       ranking.Ranking[int64]   // by when time alone may bring work

	outdated    []int
	allOutdated bool

	steps, served  int64   // They count the member's steps and deliveries.
	pass           float64 // that of the last turn of a topic with a weight
	returningWaits bool    // inPlace has the next turn
	// blocked, unless it is nil, has the turn and cannot deliver yet. No other may pass it.
	blocked *subscription
}

type topicTurn struct {
	weight, taken float64 // taken counts its turns, with those that it has let pass while it was idle.
	lastReturn    int64   // turns.served as of its last returning message
	followed      int64   // turns.served when its State was last told whose turn it is
	rankedIn      int64   // the last step that has ranked it
	outdated      bool
}

// pass spreads a topic's turns evenly, so that it has weight of them from one whole number to the next.
func (t *topicTurn) pass() float64 { return (t.taken + 0.5) / t.weight }

// newTurns returns nil for a member with one topic.
func newTurns(m *Member) *turns {
	n := len(m.subs)
	if n == 1 {
		return nil
	}
	t := &turns{
		member: m, topics: make([]topicTurn, n), allOutdated: true,
		weighted: ranking.New[float64](n), inPlace: ranking.New[int64](n), returning: ranking.New[int64](n), due: ranking.New[int64](n),
	}
	for i, weight := range m.opts.Weights {
		t.topics[i].weight = float64(weight)
	}
	for i, s := range m.subs {
		_, waits := s.state.Returning()
		t.returningWaits = t.returningWaits || waits && t.topics[i].weight == 0
	}
	return t
}

// outdate has the next step rank a topic again. t may be nil.
func (t *turns) outdate(topic int) {
	if t != nil && !t.topics[topic].outdated {
		t.topics[topic].outdated, t.outdated = true, append(t.outdated, topic)
	}
}

// outdateAll is outdate for every topic.
func (t *turns) outdateAll() {
	if t != nil {
		t.allOutdated = true
	}
}

// takeLocked is Member.takeLocked on the topic whose turn it is, and on the next if that has nothing.
func (t *turns) takeLocked(now time.Time, take Take, next *step) error {
	m := t.member
	t.steps, t.blocked = t.steps+1, nil
	if err := t.rankOutdatedLocked(now); err != nil {
		return err
	}
	for i, upTo := t.choose(); i >= 0; i, upTo = t.choose() {
		if t.topics[i].rankedIn != t.steps {
			if err := t.rankLocked(i, now); err != nil {
				return err
			}
			continue
		}
		err := m.takeLocked(i, upTo, now, take, next)
		if next.leased {
			t.noteServed(i, next.lease.topic, next.lease.lease.Returning)
		}
		if err != nil || next.isDecided() {
			t.outdate(i)
			return err
		}
		s := m.subs[i]
		offset := s.nextOffsetLocked()
		if m.isHeldBackLocked(s, now) || s.awaitsWriterLocked(now) || s.ahead.fetching && offset <= upTo {
			t.blocked = s
			return nil
		}
		t.unrank(i)
		if offset > upTo && offset != topics.NoOffset { // What came before was parked behind its keys.
			t.inPlace.Set(i, offset)
		}
	}
	return nil
}

func (t *turns) rankOutdatedLocked(now time.Time) error {
	if t.allOutdated || t.member.subs[0].keysTakeTurns() { // A key's limit is one for all topics, so news of any is news of all.
		for i := range t.topics {
			t.outdate(i)
		}
		t.allOutdated = false
	}
	for i, at := t.due.First(); i >= 0 && at <= now.UnixMilli(); i, at = t.due.First() {
		t.due.Remove(i)
		t.outdate(i)
	}
	for len(t.outdated) > 0 {
		i := t.outdated[len(t.outdated)-1]
		if err := t.rankLocked(i, now); err != nil {
			return err
		}
		// Ranking outdates no other topic, so this one is still the last.
		t.topics[i].outdated, t.outdated = false, t.outdated[:len(t.outdated)-1]
	}
	return nil
}

// rankLocked brings a topic up to date, and asks for its news.
func (t *turns) rankLocked(topic int, now time.Time) error {
	m, s, turn := t.member, t.member.subs[topic], &t.topics[topic]
	s.lapseDueLocked(now)
	if err := s.state.Wake(&m.policy, now); err != nil {
		return err
	}
	if s.state.NeedsCommit() {
		s.saveLocked()
	}
	t.followLocked(topic)
	t.watchLocked(topic, now)
	turn.rankedIn = t.steps

	offset := s.nextOffsetLocked()
	if first := s.state.FirstInPlace(); first.Status != group.Done {
		offset = first.Offset
		if first.Source == store.FromRetries { // It goes first, since older messages may wait behind it.
			offset = 0
		}
	}
	returns, _ := s.state.Returning()
	if s.keysTakeTurns() {
		returns, offset = s.state.HasReady() || offset != topics.NoOffset, topics.NoOffset
	}
	switch {
	case turn.weight == 0:
		rankIf(returns, &t.returning, topic, turn.lastReturn)
		rankIf(offset != topics.NoOffset, &t.inPlace, topic, offset)
	case returns || offset != topics.NoOffset:
		if turn.pass() < t.pass {
			turn.taken = math.Ceil(t.pass*turn.weight - 0.5)
		}
		t.weighted.Set(topic, turn.pass())
	default:
		t.weighted.Remove(topic)
	}
	return nil
}

// watchLocked sees to it that whatever gives a topic work outdates it.
func (t *turns) watchLocked(topic int, now time.Time) {
	s := t.member.subs[topic]
	s.addWaiterLocked(t.member, topic)
	s.awaitsAcks = true
	due := s.state.NextLapse()
	if ready := s.state.NextReady(now); ready > now.UnixMilli() { // Otherwise they wait for others to be taken.
		due = min(due, ready)
	}
	rankIf(due != clock.Never, &t.due, topic, due)
}

func rankIf(wanted bool, r *ranking.Ranking[int64], topic int, key int64) {
	if wanted {
		r.Set(topic, key)
	} else {
		r.Remove(topic)
	}
}

func (t *turns) unrank(topic int) {
	t.weighted.Remove(topic)
	t.inPlace.Remove(topic)
	t.returning.Remove(topic)
}

// choose returns the topic whose turn it is, or -1 if none has work. Its turn
// lasts up to a log offset, which may be topics.NoOffset.
func (t *turns) choose() (chosen int, upTo int64) {
	if chosen, _ = t.weighted.First(); chosen >= 0 {
		return chosen, topics.NoOffset
	}
	t.pass = math.Ceil(t.pass) // All of them are idle, so they will start level.
	chosen, _ = t.inPlace.First()
	upTo = topics.NoOffset
	switch returning, _ := t.returning.First(); {
	case returning < 0:
	case chosen < 0 || !t.returningWaits:
		chosen = returning
	default: // The turn is for a new message only.
		upTo--
	}
	return chosen, t.inPlace.LowestBeside(chosen, upTo)
}

// settleContestLocked returns the topic to lease from in a topic's turn. That is another
// if it waits for the same key and has had less of it, by weight. t may be nil.
func (t *turns) settleContestLocked(chosen int, now time.Time, take Take) int {
	if t == nil {
		return chosen
	}
	m := t.member
	contest, ok := group.ContestIn(m.subs[chosen].state)
	if !ok {
		return chosen
	}
	weight := func(topic int) float64 { return max(t.topics[topic].weight, 1) }
	pass := func(topic int) float64 { return contest.Pass(m.subs[topic].state, weight(topic)) }
	winner := chosen
	for i, s := range m.subs {
		isPeer := (t.topics[i].weight == 0) == (t.topics[chosen].weight == 0)
		if !isPeer || pass(i) >= pass(winner) || s.inheriting || s.heldStill || m.isHeldBackLocked(s, now) || s.state.Paused(now) {
			continue
		}
		s.endRoundLocked(now, false)
		if contest.IsOpenTo(s.state, take.Others) {
			winner = i
		}
	}
	contest.Award(m.subs[winner].state, weight(winner))
	return winner
}

// noteServed counts a delivery from a topic, in the turn of the one that was chosen.
func (t *turns) noteServed(chosen, topic int, returning bool) {
	turn := &t.topics[topic]
	if turn.weight != 0 {
		t.pass, turn.taken = t.topics[chosen].pass(), turn.taken+1
		return
	}
	t.served++
	turn.followed, t.returningWaits = t.served, returning
	if returning || t.member.subs[topic].keysTakeTurns() {
		turn.lastReturn = t.served
	}
}

// followLocked passes a topic's own turn, as if the last delivery had been from it. Those without a weight are one log.
func (t *turns) followLocked(topic int) {
	if turn := &t.topics[topic]; turn.weight == 0 && turn.followed != t.served {
		turn.followed = t.served
		t.member.subs[topic].state.RestoreTurn(t.returningWaits)
	}
}

// leaveLocked leaves the turn with the topics, which store it. t may be nil.
func (t *turns) leaveLocked() {
	if t != nil {
		for i := range t.topics {
			t.followLocked(i)
		}
	}
}

// nextWorkLocked returns when time alone may bring work, after a step that has found none.
func (t *turns) nextWorkLocked(now time.Time) int64 {
	for _, topic := range t.outdated { // The step itself has brought news of these.
		t.watchLocked(topic, now)
	}
	if t.allOutdated {
		return now.UnixMilli()
	} else if first, at := t.due.First(); first >= 0 {
		return at
	}
	return clock.Never
}
