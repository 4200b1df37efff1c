package client

import (
	"context"
	"strconv"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

// A consumer asks for one message at a time, and for more only once it has shown that a round trip
// takes longer than its handlers do. So a slow one holds nothing that another worker could start on.
const (
	// horizon is how much work is read ahead, at the pace of the last.
	horizon = 10 * time.Millisecond
	// longestHold is how long a message is kept before it is given back, or the server is asked whether it is still wanted.
	longestHold = 50 * time.Millisecond
	// firstStreak is how many messages must go quickly before any is read ahead.
	firstStreak = 16
)

// readAhead is the messages that have come and that Next has yet to return, and the request for more.
type readAhead struct {
	ready   []*lease
	timer   *time.Timer // gives ready back
	asking  *asking     // nil unless a Take is out
	waiters int         // calls of Next

	paceFrom time.Time // when the last messages that began a batch came, plus the waits for the server since
	used     int       // how many Next has returned since
	streak   int       // how many it has returned since one went slowly
}

// asking is a Take.
type asking struct {
	link.Want
	stopped bool
	empty   bool // nothing more can join its batch
	err     error
}

func (a *readAhead) reset() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = readAhead{waiters: a.waiters, timer: a.timer}
}

// window returns how many messages to ask for.
func (a *readAhead) window() int {
	inHorizon := int(min(int64(a.used)*int64(horizon)/max(int64(time.Since(a.paceFrom)), 1), link.MaxTaken))
	if inHorizon == 0 && a.used > 0 {
		a.streak = 0
	}
	if a.streak < firstStreak {
		return 1
	}
	return max(min(inHorizon, a.streak/2), 1)
}

// Next implements remote.Leaser.
func (m *member) Next(ctx context.Context, take remote.Take, to *remote.Lease) (remote.Leased, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &m.ahead
	a.waiters++
	defer m.stopWaitingLocked()
	for own := new(asking); ; {
		switch {
		case ctx.Err() != nil:
			return remote.Leased{}, ctx.Err()
		case m.closed || m.draining:
			return remote.Leased{}, errs.Closed
		case len(a.ready) > 0 && m.bytes >= m.opts.MaxInFlightBytes: // The server has counted the bodies before they inflated.
			m.giveBackLocked()
		case len(a.ready) > 0:
			return m.popLocked(take, to), nil
		case m.refusal != nil:
			return remote.Leased{}, m.refusal
		case own.err != nil || own.empty:
			return remote.Leased{}, own.err
		case m.session != nil && a.asking == nil:
			own = m.askLocked(take)
		case take.ForBatch && (m.session == nil || m.session.failure != nil):
			return remote.Leased{}, nil
		case take.ForBatch && a.asking != own && !a.asking.stopped: // Another call's Take is out, so nothing is ready.
			if m.Until(take.Until) <= 0 {
				return remote.Leased{}, nil
			}
			waiting, cancel := context.WithTimeout(ctx, m.Until(take.Until))
			m.awaitLocked(waiting)
			cancel()
		default:
			m.awaitLocked(ctx)
		}
	}
}

// awaitServerLocked is awaitLocked for the outcome of an op. That time does not count as a handler's.
func (m *member) awaitServerLocked() {
	start := time.Now()
	m.awaitLocked(context.Background())
	m.ahead.paceFrom = m.ahead.paceFrom.Add(time.Since(start))
}

func (m *member) askLocked(take remote.Take) *asking {
	want := link.Want{Most: min(take.Room, link.MaxTaken), ForBatch: take.ForBatch, Trial: take.Trial, Others: take.Others, Wait: max(m.Until(take.Until), 0)}
	if take.Others == 0 && !take.Trial {
		want.Most = m.ahead.window()
	}
	m.ahead.asking = &asking{Want: want}
	m.session.addLocked(link.Op{Do: link.Take, Want: &want})
	return m.ahead.asking
}

// stopWaitingLocked takes back a Take that nobody waits for any more.
func (m *member) stopWaitingLocked() {
	a := &m.ahead
	a.waiters--
	if a.waiters == 0 && a.asking != nil && !a.asking.stopped {
		a.asking.stopped = true
		m.session.addLocked(link.Op{Do: link.StopTake})
	}
}

// popLocked returns the first message that is ready, unless that may not join the batch.
func (m *member) popLocked(take remote.Take, to *remote.Lease) remote.Leased {
	a := &m.ahead
	l := a.ready[0]
	if l.MaxBatch > 0 && take.Others >= l.MaxBatch {
		return remote.Leased{}
	}
	a.ready[0], a.ready = nil, a.ready[1:]
	l.size = len(l.Record.Body())
	m.bytes += l.size
	a.used++
	a.streak++
	to.Receipt = strconv.FormatUint(l.Lease, 10)
	leased := remote.Leased{Record: l.Record, Topic: l.Topic, Attempt: l.Attempt, MaxBatch: l.MaxBatch, Saved: l.Saved, NeedsHandOut: true}
	l.Record, l.Saved = nil, nil
	return leased
}

func (m *member) arriveLocked(taken link.Taken) {
	a, now := &m.ahead, time.Now()
	asked := a.asking
	if asked == nil {
		return
	}
	a.asking, asked.err = nil, m.errorOf(taken.Err)
	asked.empty = asked.ForBatch && len(taken.Deliveries) == 0
	if len(taken.Deliveries) == 0 {
		return
	} else if asked.Others == 0 {
		a.paceFrom, a.used = now, 0
	}
	for _, d := range taken.Deliveries {
		l := &lease{Delivery: d, cameAt: now, inStream: asked.Most > 1}
		m.leases[d.Lease], a.ready = l, append(a.ready, l)
	}
	if a.timer == nil {
		a.timer = time.AfterFunc(longestHold, m.giveBack)
	} else {
		a.timer.Reset(longestHold)
	}
}

func (m *member) giveBack() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ready := m.ahead.ready; len(ready) > 0 && time.Since(ready[0].cameAt) >= longestHold {
		m.giveBackLocked()
	}
}

// giveBackLocked releases what has been read ahead.
func (m *member) giveBackLocked() {
	a := &m.ahead
	for _, l := range a.ready {
		m.forgetLocked(l.Lease)
		m.session.addLocked(link.Op{Do: link.Release, Lease: l.Lease})
	}
	a.ready, a.streak = nil, 0
}
