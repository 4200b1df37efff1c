package receiving

import (
	"context"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/remote"
)

// topic is a member's queues of one topic. They take turns, and so do the topics: those with a
// weight by smooth weighted round robin, and the others when those have no work.
type topic struct {
	queues         []*queue
	turn           int // the index of the queue to try first
	weight, credit int
	lastServed     int64 // a receipt

	// These are as of the latest look.
	ready    *holding
	fetching bool
}

func newTopics(opts *remote.MemberOptions) []topic {
	topics := make([]topic, len(opts.Topics))
	for i, weight := range opts.Weights {
		topics[i].weight = weight
	}
	return topics
}

// lookLocked finds the queue whose turn it is, and returns when time alone next makes a message ready.
func (t *topic) lookLocked(now time.Time) (next int64) {
	t.ready, t.fetching, next = nil, false, remote.Never
	for i := range t.queues {
		index := (t.turn + i) % len(t.queues)
		if !t.queues[index].isServingLocked(now) {
			continue
		}
		h := t.queues[index].held
		next, t.fetching = min(next, h.wakeLocked(now)), t.fetching || h.isFetchingLocked()
		if h.state.Peek() >= 0 {
			t.ready, t.turn = h, index
			break
		}
	}
	return next
}

// hasWork counts messages that are on their way only if the topic has a weight, which they must not lose by that.
func (t *topic) hasWork() bool { return t.ready != nil || t.fetching && t.weight > 0 }

func (t *topic) goesBefore(other *topic) bool {
	switch {
	case t.weight == 0 && other.weight == 0:
		return t.lastServed < other.lastServed
	case t.weight == 0 || other.weight == 0:
		return other.weight == 0
	}
	return t.credit+t.weight > other.credit+other.weight
}

// Next implements remote.Leaser.
func (m *Member) Next(ctx context.Context, take remote.Take, lease *remote.Lease) (remote.Leased, error) {
	for ctx.Err() == nil {
		m.mu.Lock()
		leased, until, err := m.nextLocked(take, lease)
		news := m.news.Wait()
		m.mu.Unlock()
		if err != nil || leased.Record != nil || until == giveUp {
			return leased, err
		}
		const longestWait = time.Hour // A later time may overflow.
		timer := time.NewTimer(time.Until(time.UnixMilli(min(until, time.Now().Add(longestWait).UnixMilli()))))
		select {
		case <-ctx.Done():
		case <-news:
		case <-timer.C:
		}
		timer.Stop()
	}
	return remote.Leased{}, ctx.Err()
}

// giveUp, as the time until which to wait, ends a batch.
const giveUp = -1

// nextLocked leases a message, or else says until which Unix millisecond to wait for news.
func (m *Member) nextLocked(take remote.Take, lease *remote.Lease) (_ remote.Leased, until int64, _ error) {
	if m.draining || m.open.Err() != nil {
		return remote.Leased{}, 0, mq.ErrClosed
	}
	now := time.Now()
	until = m.policy.ResumeAt()
	if m.policy.Held >= m.opts.MaxInFlight || m.policy.Bytes >= m.opts.MaxInFlightBytes {
		until = remote.Never
	}
	if until > now.UnixMilli() {
		if take.ForBatch {
			until = giveUp
		}
		return remote.Leased{}, until, nil
	}
	t, until, fetching := m.chooseLocked(now)
	if t != nil && t.ready != nil {
		if !t.ready.state.Fits(take.Others) {
			return remote.Leased{}, giveUp, nil
		} else if m.rateAllowsLocked(now) {
			return m.leaseLocked(t, now, take, lease), 0, nil
		}
		until, fetching = clock.Ceil(time.Unix(0, m.policy.Rate.Next())), false
	}
	switch {
	case take.ForBatch && int64(take.Until) > now.UnixMilli():
		until = min(until, int64(take.Until))
	case take.ForBatch && !fetching:
		until = giveUp
	}
	return remote.Leased{}, until, nil
}

// rateAllowsLocked reports whether a message that is ready may be leased now.
func (m *Member) rateAllowsLocked(now time.Time) bool {
	next := m.policy.Rate.Next()
	m.policy.Late = 0
	if now.UnixNano() < next {
		m.awaitedRate = next
		return false
	} else if m.awaitedRate == next {
		m.policy.Late = time.Duration(now.UnixNano() - next)
	}
	return true
}

// chooseLocked returns the topic whose turn it is, or nil.
func (m *Member) chooseLocked(now time.Time) (chosen *topic, next int64, fetching bool) {
	next = remote.Never
	for i := range m.topics {
		t := &m.topics[i]
		next = min(next, t.lookLocked(now))
		fetching = fetching || t.fetching
		if t.hasWork() && (chosen == nil || t.goesBefore(chosen)) {
			chosen = t
		}
	}
	return chosen, next, fetching
}

// leaseLocked leases a topic's ready message. If that has expired, it finishes it and returns no Record.
func (m *Member) leaseLocked(t *topic, now time.Time, take remote.Take, to *remote.Lease) remote.Leased {
	h := t.ready
	msg := h.messages[h.state.Peek()]
	if msg.hasExpired(now) {
		h.withdrawLocked(msg)
		h.finishLocked(msg)
		return remote.Leased{}
	}
	m.receipts++
	l := &lease{holding: h, message: msg, number: m.receipts}
	h.state.Take(&l.rules, &m.policy, now, take.NoTimeout)
	l.rules.Charge(len(msg.record.Body))
	l.rules.HandOut(0, l)
	to.Receipt = strconv.FormatInt(l.number, 10)
	m.leases[to.Receipt] = l
	h.leased++
	msg.lane.count(msg, -1)
	h.watchLapsesLocked()

	t.turn, t.lastServed = t.turn+1, l.number
	for i := range m.topics {
		if other := &m.topics[i]; other.hasWork() {
			other.credit += other.weight
			t.credit -= other.weight
		}
	}
	return remote.Leased{Record: msg.encoded(), Topic: h.topic, Attempt: l.rules.Attempt, MaxBatch: l.rules.MaxBatch}
}
