package group

// bar keeps first deliveries out of the rounds. A message that waits for its key's turn has no room reserved
// for its retry, so a full store must hold it back, as it keeps other messages from being admitted.
type bar struct {
	mostRetries int // Member.MostRetries as of the last Wake
	isDown      bool
	lanes       *laneList // the allowed lanes that it keeps out

	retryLanes int // those that have a retry, allowed or not
	// dueRetries counts those in the keys' lines. It misses those that joined one before the Rounds began.
	dueRetries int
}

// noteLane follows every change to a lane, and reports whether that is now barred.
func (b *bar) noteLane(l *lane) bool {
	if l.hasRetry {
		b.retryLanes--
	}
	l.hasRetry = l.returning.Len() > 0
	if l.hasRetry {
		b.retryLanes++
	}
	if isBarred := b.isDown && l.inTurn() == nil; isBarred != l.isBarred {
		l.isBarred = isBarred
		l.unlist()
	}
	return l.isBarred
}

// hasRoomForLanes is false if no further retry may wake, since one takes more room in a lane than while it is Waiting.
func (b *bar) hasRoomForLanes() bool { return b.mostRetries == 0 || b.retryLanes < b.mostRetries }

// moveBar lowers the bar once there are the most retries, of which some are Waiting. It raises
// the bar only when half of them have ended, since each change visits every lane.
func (r *Rounds) moveBar(waiting int) {
	b, most := &r.bar, r.bar.mostRetries
	retries := waiting + max(b.dueRetries, b.retryLanes)
	isDown := most > 0 && (retries >= most || b.isDown && retries > most/2)
	if isDown == b.isDown {
		return
	}
	b.isDown = isDown
	for _, list := range []*laneList{b.lanes, r.current, r.following} {
		for _, l := range list.all() {
			r.place(l, true)
		}
	}
}

// inTurn returns the message that a lane gives in its turn, or nil if it has none that may pass the bar.
func (l *lane) inTurn() *slot {
	if m := l.first(); m == nil || !l.rounds.bar.isDown || m.wasDelivered() {
		return m
	}
	return l.returning.first()
}

// noteRetryLine counts a retry that joins its key's line, or with -1 leaves it. r may be nil.
func (r *Rounds) noteRetryLine(change int) {
	if r != nil {
		r.bar.dueRetries = max(r.bar.dueRetries+change, 0)
	}
}
