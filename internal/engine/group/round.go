package group

import (
	"slices"
	"time"
)

// In a State that has Shares, keys take turns. A key's ready messages form its lane, and a round
// gives each lane that the Shares allow one turn. The rest of a key's backlog stands in its turn
// lines, outside memory. A key that has had its turn gets no other until the log has been read
// as far as it then reached, since a key that has had none may lie anywhere in it.
const (
	// maxKeys bounds the lanes of a State, and the keys of a round.
	maxKeys = 250_000
	// A map of no more keys is worth keeping when it is empty.
	fewKeys = 64
	// Keys that have had their turn wait only so long for reading that finds no other. The wait doubles from the
	// first to the longest until reading catches up, so that few turns pass before a key behind a long backlog is found.
	firstPatience, longestPatience = time.Second, 8 * time.Second
	// While reading finds ever more keys, one turn in so many lets retries go ahead of their round.
	retryEvery = 16
	// So many retries may go to wait for their keys between two commits.
	maxParkedRetries = 4096
)

// Rounds says which key of one State has the next turn. It is nil where keys do not take turns.
type Rounds struct {
	shares *Shares
	gate   *Gate

	current, following *laneList // the allowed lanes that have yet to have their turn, and those that have had it
	served             map[uint64]struct{}
	// Once End finds a lane in following, the round ends at this log offset, or at this time. Until then they are 0.
	end, endsAt int64
	patience    time.Duration

	lanes          int // all of the State's, allowed or not
	returningLanes int // those in a list that have a returning message
	parkedRetries  int // since the last commit
	bar            bar
}

func newRounds(shares *Shares, gate *Gate) *Rounds {
	if shares == nil {
		return nil
	}
	return &Rounds{
		shares: shares, gate: gate, current: newLaneList(), following: newLaneList(),
		served: map[uint64]struct{}{}, patience: firstPatience, bar: bar{lanes: newLaneList()},
	}
}

// Shares returns what SetShares was last given.
func (r *Rounds) Shares() *Shares {
	if r == nil {
		return nil
	}
	return r.shares
}

// lane is the ready messages of one key in one State.
type lane struct {
	readyQueues
	rounds         *Rounds
	key            uint64
	previous, next *lane // nil unless it is in a list
	hasReturning   bool  // it counts in returningLanes
	hasRetry       bool  // it counts in bar.retryLanes
	isBarred       bool
	lastPass       float64 // share.pass as of its start, or of the last Contest that it won
}

func (l *lane) isEmpty() bool { return l.inPlace.Len()+l.returning.Len() == 0 }

// laneList is a ring of lanes through a blank one.
type laneList struct{ root lane }

func newLaneList() *laneList {
	list := new(laneList)
	list.root.previous, list.root.next = &list.root, &list.root
	return list
}

func (list *laneList) first() *lane {
	if list.root.next == &list.root {
		return nil
	}
	return list.root.next
}

func (list *laneList) all() (lanes []*lane) {
	for l := list.root.next; l != &list.root; l = l.next {
		lanes = append(lanes, l)
	}
	return lanes
}

func (list *laneList) add(l *lane) { l.listAfter(list.root.previous) }

func (l *lane) listAfter(previous *lane) {
	l.previous, l.next = previous, previous.next
	l.previous.next, l.next.previous = l, l
}

func (l *lane) unlist() {
	if l.next != nil {
		l.previous.next, l.next.previous = l.next, l.previous
		l.previous, l.next = nil, nil
	}
}

// noteMove tells a message's share of a change of status.
func (r *Rounds) noteMove(m *slot, from, to Status) {
	if r == nil || m.Share == 0 || from != Ready && from != Leased && to != Ready && to != Leased {
		return
	}
	sh := r.shares.of(m.Share)
	switch {
	case from != Leased && to == Leased:
		sh.leased++
	case from == Leased && to != Leased:
		sh.leased--
		if sh.outage != nil && sh.outage.probe == m {
			sh.outage.probe = nil
		}
		if slices.ContainsFunc(sh.lanes, func(l *lane) bool { return l.rounds != r }) {
			r.gate.opened = true // The members of another State may be waiting for the key.
		}
	}
	r.shares.review(sh)
}

// IsCrowded reports whether so many keys wait in memory, or so many retries in a full store, that no further message is to be admitted.
func (r *Rounds) IsCrowded() bool { return r != nil && (r.lanes >= maxKeys || r.bar.isDown) }

// End begins the next round if that is due, and reports whether it has done so and a message
// then has the turn. unread is the log offset of the next message to admit, or Never if there is none or it cannot be had.
func (r *Rounds) End(unread, logEnd int64, now time.Time) bool {
	awaited := r.following.first() != nil
	if awaited && r.end == 0 {
		r.end = max(logEnd, 1)
	}
	if r.current.first() != nil {
		return false
	} else if awaited && r.endsAt == 0 {
		r.endsAt = After(now, r.patience)
	}
	switch {
	case unread == Never || r.end != 0 && unread >= r.end: // The lane that awaited this may be at its key's limit again.
		r.patience = firstPatience
	case awaited && now.UnixMilli() >= r.endsAt:
		r.patience = min(2*r.patience, longestPatience)
	case len(r.served) < maxKeys:
		return false
	}
	r.current, r.following, r.end, r.endsAt = r.following, r.current, 0, 0
	if len(r.served) > fewKeys {
		r.served = map[uint64]struct{}{}
	}
	clear(r.served)
	return awaited
}

// laneOf returns a key's lane, which it creates if need be.
func (r *Rounds) laneOf(key uint64) *lane {
	sh := r.shares.of(key)
	if l := sh.laneIn(r); l != nil {
		return l
	}
	l := &lane{readyQueues: newReadyQueues(), rounds: r, key: key, lastPass: sh.pass}
	sh.lanes = append(sh.lanes, l)
	r.lanes++
	return l
}

// place has a lane wait for a turn if it is allowed one. It is the last call for an empty lane.
func (r *Rounds) place(l *lane, allowed bool) {
	if l.hasReturning {
		r.returningLanes--
	}
	l.hasReturning = allowed && l.returning.Len() > 0
	if l.hasReturning {
		r.returningLanes++
	}
	if l.isEmpty() {
		r.lanes--
	}
	isBarred := r.bar.noteLane(l)
	switch _, served := r.served[l.key]; {
	case !allowed || l.isEmpty():
		l.unlist()
	case l.next != nil:
	case isBarred:
		r.bar.lanes.add(l)
	case served:
		r.following.add(l)
	default:
		r.current.add(l)
	}
}

// next returns the message whose turn it is, or nil.
func (r *Rounds) next() *slot {
	if l := r.current.first(); l != nil {
		return l.inTurn()
	}
	return nil
}

// serve spends a key's turn and its rate on a message that is about to be leased.
func (r *Rounds) serve(m *slot, now time.Time, late time.Duration) {
	l, sh := r.laneOf(m.Share), r.shares.of(m.Share)
	l.unlist()
	l.returningWaits = m.Due != 0
	sh.meter.spendOn(m.Offset, now, late)
	if sh.outage != nil {
		sh.outage.probe = m
	}
	keys := len(r.served)
	r.served[m.Share], r.endsAt = struct{}{}, 0
	isRetriesTurn := len(r.served) > keys && len(r.served)%retryEvery == 0 && r.returningLanes > 0
	if early := r.following.first(); isRetriesTurn && early != nil && r.current.first() == nil {
		early.unlist()
		r.current.add(early)
	}
}

// hasRoomForRetries reports whether memory can take more of the messages whose wait has ended.
func (r *Rounds) hasRoomForRetries(most int) bool {
	return r.returningLanes < min(returningPage, most) && r.lanes < maxKeys && r.parkedRetries < min(maxParkedRetries, most) && r.bar.hasRoomForLanes()
}
