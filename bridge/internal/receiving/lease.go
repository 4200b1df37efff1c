package receiving

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/remote"
)

var errStale = fmt.Errorf("%w: it has been answered, or its lease has ended", mq.ErrStale)

// lease is a delivery that awaits its answer. Member.mu guards it.
type lease struct {
	holding *holding
	message *message
	number  int64
	rules   remote.StateLease
	watcher remote.Watcher
}

// LeaseEnded is told by the rules of a lease that has lapsed or been taken away.
func (l *lease) LeaseEnded(end remote.End) {
	l.endLocked()
	if !end.Withdrawn {
		l.failedLocked()
	}
	if l.watcher != nil {
		l.watcher.LeaseEnded(end)
	}
}

func (l *lease) endLocked() {
	h := l.holding
	delete(h.member.leases, strconv.FormatInt(l.number, 10))
	h.leased--
	l.message.lane.count(l.message, 1)
	h.changed()
	h.member.news.Wake()
}

// failedLocked has the cluster learn what the rules have made of a failure.
func (l *lease) failedLocked() {
	h, msg := l.holding, l.message
	msg.row, msg.failed = h.state.Row(msg.row.Offset), true
	if msg.row.Status != remote.Waiting {
		msg.row.Due = 0
	}
	h.touchLocked(msg, noteSoon)
	switch {
	case msg.row.Status == remote.GivenUp: // It keeps its key until the dead letter is stored.
		h.moveLocked(msg)
	case msg.hasExpired(time.UnixMilli(msg.row.Due)): // It would hold its key for an attempt that never comes.
		h.withdrawLocked(msg)
		h.finishLocked(msg)
	case h.waitsInPlace(msg):
		h.touchLocked(msg, noteNow)
	default:
		h.withdrawLocked(msg)
		h.moveLocked(msg)
	}
}

// hasLeaseLocked reports whether a queue has a lease whose receipt is at most some number.
func (m *Member) hasLeaseLocked(h *holding, upTo int64) bool {
	for _, l := range m.leases {
		if l.holding == h && l.number <= upTo {
			return true
		}
	}
	return false
}

func (h *holding) watchLapsesLocked() {
	if at := h.state.NextLapse(); at != remote.Never {
		h.lapses.Reset(time.Until(time.UnixMilli(at)))
	}
}

func (h *holding) lapse() {
	h.member.mu.Lock()
	defer h.member.mu.Unlock()
	h.state.Lapse(time.Now())
	h.watchLapsesLocked()
}

// with runs f under the mutex, on a lease that has not ended.
func (m *Member) with(receipt *remote.Lease, f func(*lease) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.leases[receipt.Receipt]
	if m.open.Err() != nil {
		return mq.ErrClosed
	} else if l == nil {
		return errStale
	}
	return f(l)
}

// HandOut implements remote.Leaser.
func (m *Member) HandOut(_ context.Context, batch []*remote.Lease, timed bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, size := time.Now(), len(batch)
	for i, receipt := range batch {
		if l := m.leases[receipt.Receipt]; l != nil && l.message.hasExpired(now) {
			_ = l.finishLocked(l.rules.End(remote.Skipped)) // It fails only if the lease has ended.
		}
		if m.leases[receipt.Receipt] == nil {
			batch[i], size = nil, size-1
		}
	}
	for _, receipt := range batch {
		if receipt == nil {
			continue
		}
		l := m.leases[receipt.Receipt]
		l.watcher = receipt.Watcher()
		l.rules.HandOut(size, l)
		if timed {
			l.rules.Start(now)
			l.holding.watchLapsesLocked()
		}
	}
	return nil
}

// finishLocked follows an answer that finishes the message, and passes on that answer's error.
func (l *lease) finishLocked(err error) error {
	l.endLocked()
	l.holding.finishLocked(l.message)
	return err
}

// Charge implements remote.Leaser.
func (m *Member) Charge(receipt *remote.Lease, bytes int) {
	_ = m.with(receipt, func(l *lease) error { // A lease that has ended holds nothing.
		l.rules.Charge(bytes)
		return nil
	})
}

// Ack implements remote.Leaser.
func (m *Member) Ack(receipt *remote.Lease) error {
	return m.with(receipt, func(l *lease) error { return l.finishLocked(l.rules.Ack()) })
}

// Fail implements remote.Leaser.
func (m *Member) Fail(receipt *remote.Lease, f remote.Failure) (givenUp bool, err error) {
	var beginsOutage bool
	err = m.with(receipt, func(l *lease) error {
		beginsOutage = f.Kind == remote.Outage && !m.policy.InOutage()
		err := l.rules.Fail(f, time.Now())
		givenUp = l.rules.GivenUp()
		l.endLocked()
		if f.Kind != remote.Outage {
			l.failedLocked()
		}
		return err
	})
	if beginsOutage {
		m.log.Warn("bridge: a consumer backs off during an outage", "error", f.Cause)
	}
	return givenUp, err
}

// Release implements remote.Leaser.
func (m *Member) Release(receipt *remote.Lease) error {
	return m.with(receipt, func(l *lease) error {
		defer l.endLocked()
		return l.rules.Release()
	})
}

// Extend implements remote.Leaser.
func (m *Member) Extend(receipt *remote.Lease, by time.Duration) error {
	return m.with(receipt, func(l *lease) error { return l.rules.Extend(clock.Ceil(time.Now().Add(by))) })
}

// Save implements remote.Leaser. A cluster keeps nothing with a message.
func (m *Member) Save(context.Context, *remote.Lease, []byte) error {
	return remote.Unsupported("Delivery.Save", Name)
}

// HandlerReturned implements remote.Leaser. No Update can have one of a cluster's leases.
func (m *Member) HandlerReturned(*remote.Lease) {}

// IsOwnFull implements remote.Leaser. A cluster deletes messages, and is never full.
func (m *Member) IsOwnFull(error) bool { return false }
