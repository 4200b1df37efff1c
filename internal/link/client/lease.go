package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"strconv"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

// lease is a delivery that has yet to be answered. The member's mu guards it.
type lease struct {
	link.Delivery
	cameAt   time.Time
	size     int  // what it counts against MaxInFlightBytes, from when Next returns it
	inStream bool // it was asked for with others
	timed    bool
	answered bool           // its answer waits for the server, which may yet say that it had ended before
	watcher  remote.Watcher // nil until HandOut, and once it has been told
}

func (l *lease) tell(end remote.End) {
	if w := l.watcher; w != nil {
		l.watcher = nil
		w.LeaseEnded(end)
	}
}

var errStale = errs.New(errs.Stale, "it has been answered, or its lease has ended")

func (m *member) findLocked(of *remote.Lease) (*lease, error) {
	number, _ := strconv.ParseUint(of.Receipt, 10, 64) // Next has written it.
	if m.closed {
		return nil, errs.Closed
	} else if l := m.leases[number]; l != nil && !l.answered {
		return l, nil
	}
	return nil, errStale
}

func (m *member) forgetLocked(number uint64) {
	if l := m.leases[number]; l != nil {
		m.bytes -= l.size
		delete(m.leases, number)
	}
}

// endLocked acts on a lease that the server has ended.
func (m *member) endLocked(e link.Ended) {
	l := m.leases[e.Lease]
	if l == nil {
		return
	}
	m.bytes, l.size = m.bytes-l.size, 0
	switch {
	case !e.TakesAnswer():
		m.forgetLocked(e.Lease)
	case l.answered:
	case l.watcher == nil: // It has yet to be handed out, and now will not be.
		m.forgetLocked(e.Lease)
		m.session.addLocked(link.Op{Do: link.Release, Lease: e.Lease})
	case l.timed: // Its receiver need not answer, and the server will say no more of it.
		receipt := remote.Lease{Receipt: strconv.FormatUint(e.Lease, 10)}
		time.AfterFunc(m.opts.AckTimeout, func() { _ = m.Release(&receipt) })
	}
	l.tell(e.End)
	if e.Withdrawn { // What took this one away may have taken those too.
		m.giveBackLocked()
	}
}

// HandOut implements remote.Leaser. It waits for the server only if that has asked for it, or if the leases are no longer fresh.
func (m *member) HandOut(ctx context.Context, batch []*remote.Lease, timed bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	numbers, confirm := make([]uint64, 0, len(batch)), false
	for _, of := range batch {
		if l, err := m.findLocked(of); err == nil {
			numbers, confirm = append(numbers, l.Lease), confirm || l.Confirm || time.Since(l.cameAt) > longestHold
		}
	}
	if s := m.session; len(numbers) > 0 {
		// A batch that was gathered is handled although ctx has ended, unless the server is away.
		o := s.addLocked(link.Op{Do: link.HandOut, Leases: numbers, Timed: timed, Begun: !confirm})
		for confirm && !o.applied && m.session == s && !m.closed {
			if ctx.Err() != nil && s.failure != nil {
				m.releaseAllLocked(numbers)
				return ctx.Err()
			}
			m.awaitServerLocked()
		}
	}
	for i, of := range batch {
		if l, err := m.findLocked(of); err == nil {
			l.watcher, l.timed = of.Watcher(), timed
		} else {
			batch[i] = nil
		}
	}
	return nil
}

func (m *member) releaseAllLocked(numbers []uint64) {
	for _, number := range numbers {
		m.forgetLocked(number)
		m.session.addLocked(link.Op{Do: link.Release, Lease: number})
	}
}

// answer ends a lease. Unless it is an ack that must be quick, it waits for the server's verdict. If the server
// is away it does not, and the answer is sent when that is back, as a Broker's waits for the next commit.
func (m *member) answer(of *remote.Lease, in link.Op) (givenUp bool, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.findLocked(of)
	if err != nil {
		return false, err
	}
	l.answered, in.Lease = true, l.Lease
	defer m.forgetLocked(l.Lease)
	if in.Do == link.Release || in.Do == link.Fail && in.Failure.Kind >= remote.NoRoom { // The next message is no longer the one that has come.
		m.giveBackLocked()
	}
	s := m.session
	o := s.addLocked(in)
	quick := in.Do == link.Ack && (!l.timed || l.inStream && time.Since(l.cameAt) < m.opts.AckTimeout)
	for !quick && !o.applied && m.session == s && s.failure == nil {
		m.awaitServerLocked()
	}
	if o.err != nil || !o.applied && m.session != s {
		l.tell(link.Withdrawn)
		return false, cmp.Or(o.err, errStale)
	}
	return o.givenUp, nil
}

// Ack implements remote.Leaser.
func (m *member) Ack(of *remote.Lease) error {
	_, err := m.answer(of, link.Op{Do: link.Ack})
	return err
}

// Fail implements remote.Leaser.
func (m *member) Fail(of *remote.Lease, f remote.Failure) (givenUp bool, _ error) {
	return m.answer(of, link.Op{Do: link.Fail, Failure: &f})
}

// Release implements remote.Leaser.
func (m *member) Release(of *remote.Lease) error {
	_, err := m.answer(of, link.Op{Do: link.Release})
	return err
}

// Charge implements remote.Leaser.
func (m *member) Charge(of *remote.Lease, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l, err := m.findLocked(of); err == nil {
		l.size, m.bytes = l.size+bytes, m.bytes+bytes
		m.session.addLocked(link.Op{Do: link.Charge, Lease: l.Lease, Number: int64(bytes)})
	}
}

// Extend implements remote.Leaser.
func (m *member) Extend(of *remote.Lease, by time.Duration) error {
	return m.change(context.Background(), of, link.Op{Do: link.Extend, Number: int64(by)})
}

// Save implements remote.Leaser.
func (m *member) Save(ctx context.Context, of *remote.Lease, value []byte) error {
	const overhead = 256
	if size := int64(base64.StdEncoding.EncodedLen(len(value)) + overhead); size > m.MaxRequestBytes {
		return errs.New(errs.TooLarge, "saving the value takes %d bytes, and the server's MaxRequestBytes is %d", size, m.MaxRequestBytes)
	} else if err := ctx.Err(); err != nil {
		return err
	}
	return m.change(ctx, of, link.Op{Do: link.Save, Value: value})
}

// change applies an op to a lease that goes on, and waits for the outcome.
func (m *member) change(ctx context.Context, of *remote.Lease, in link.Op) error {
	waiting, cancel := withGrace(ctx)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.findLocked(of)
	if err != nil {
		return err
	}
	in.Lease = l.Lease
	s := m.session
	o := s.addLocked(in)
	for !o.applied && m.session == s && waiting.Err() == nil {
		m.awaitLocked(waiting)
	}
	switch {
	case o.applied:
		return o.err
	case in.Do == link.Extend:
		return errStale
	case m.session != s:
		return unknown(errStale)
	}
	return unknown(ctx.Err())
}

// HandlerReturned implements remote.Leaser. No Update can have a lease here.
func (*member) HandlerReturned(*remote.Lease) {}
