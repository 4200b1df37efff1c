package sending

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
)

const (
	routeLifetime = 30 * time.Second
	retryPause    = 200 * time.Millisecond
	// Sends share a batch up to this size, which is far below any broker's limit.
	sharedBatchBytes = 128 << 10
)

// topic is the line of one topic's sends.
type topic struct {
	sender     *Sender
	name       string
	outage     outage.Tracker
	lostTraces outage.Throttle

	// Sender.mu guards these.
	waiting []*send
	working bool

	// Only work's goroutine uses these.
	live   []cluster.Queue // the latest route
	steady []cluster.Queue // the same, and the queues that have dropped out of it
	routed time.Time
	turn   int
	// roundBegan is when the sends of the present round began to wait for the cluster.
	roundBegan time.Time
	// creating says that the route may lack brokers that are about to join it, which would move the keys.
	creating bool
}

func newTopic(s *Sender, name string) *topic {
	return &topic{sender: s, name: name, outage: outage.Tracker{Log: s.log.With("send", name)}, turn: rand.IntN(1 << 16)}
}

// work sends until none is waiting.
func (t *topic) work() {
	for round := t.take(nil); len(round) > 0; {
		again := t.sendAll(round)
		if len(again) > 0 {
			t.routed = time.Time{}
			outage.Pause(t.sender.life, retryPause)
		}
		round = t.take(again)
	}
}

// take returns the sends that are to be tried again, and after them those that wait.
func (t *topic) take(again []*send) []*send {
	t.sender.mu.Lock()
	defer t.sender.mu.Unlock()
	round := append(again, t.waiting...)
	t.waiting, t.working = nil, len(round) > 0
	return round
}

// sendAll tries each send once, and returns those that are to be tried again, in their order.
func (t *topic) sendAll(round []*send) []*send {
	t.roundBegan = time.Now()
	if err := t.refreshRoute(); err != nil {
		t.settle(round, err)
	} else {
		shares := map[cluster.Queue][]*send{}
		for _, one := range round {
			q, err := t.choose(&one.records[0])
			if err != nil {
				t.settle([]*send{one}, err)
				continue
			}
			shares[q] = append(shares[q], one)
		}
		var queues sync.WaitGroup
		for q, share := range shares {
			queues.Go(func() { t.sendInOrder(q, share) })
		}
		queues.Wait()
	}
	return slices.DeleteFunc(round, func(one *send) bool { return isClosed(one.ended) })
}

// refreshRoute fails only if the topic has never had a route. The route is not the Go client's, whose
// order of brokers is not fixed, and which for a new topic has queues that may never come to exist.
func (t *topic) refreshRoute() error {
	if time.Since(t.routed) < routeLifetime {
		return nil
	}
	ctx, cancel := context.WithTimeout(t.sender.life, answerTimeout)
	defer cancel()
	client := t.sender.client
	route, err := client.WriteRoute(ctx, t.name)
	if t.creating || errors.Is(err, cluster.ErrNoRoute) && t.live == nil {
		err = client.Create(ctx, t.name)
		t.creating = err != nil && !errors.Is(err, cluster.ErrNoRoute)
		if err == nil {
			route, err = client.WriteRoute(ctx, t.name)
		} else if masters, _ := client.Masters(ctx); len(masters) > 0 && errors.Is(err, cluster.ErrNoRoute) {
			return fmt.Errorf("%w: the cluster has no topic %q, and has not created it: %w", mq.ErrNotFound, t.name, err)
		}
	}
	if err != nil && t.live == nil {
		return away{err}
	}
	t.routed = time.Now()
	if err == nil {
		t.live, t.steady = route, cluster.Merge(t.steady, route)
	}
	return nil
}

// choose picks a message's queue. A key waits for a broker that is away, since
// elsewhere it would overtake the messages that are there.
func (t *topic) choose(r *mq.RawRecord) (cluster.Queue, error) {
	switch key := record.OrderKey(r.Properties); {
	case int(r.QueueID) >= len(t.steady):
		return cluster.Queue{}, fmt.Errorf("%w: Queue is %d, and topic %q has %d queues", mq.ErrInvalid, r.QueueID, t.name, len(t.steady))
	case r.QueueID >= 0:
		return t.steady[r.QueueID], nil
	case key != "":
		hash := fnv.New32a() // as in RocketMQ's Go client
		hash.Write([]byte(key))
		return t.steady[hash.Sum32()%uint32(len(t.steady))], nil
	}
	t.turn = (t.turn + 1) % len(t.live)
	return t.live[t.turn], nil
}

// sendInOrder sends a queue's share. Once the broker proves to be away or silent, it tries no later one.
func (t *topic) sendInOrder(q cluster.Queue, share []*send) {
	for len(share) > 0 {
		var batch []*send
		batch, share = t.beginBatch(share)
		if len(batch) == 0 {
			continue
		}
		err := t.sender.transmit(q, batch)
		t.settle(batch, err)
		if errors.Is(err, errUnanswered) {
			err = away{fmt.Errorf("broker %q has not answered an earlier send", q.Broker)}
		}
		if errors.As(err, new(away)) {
			t.settle(share, err)
			return
		}
	}
}

// beginBatch splits off the sends that can go in one request, and notes that they are under way.
func (t *topic) beginBatch(share []*send) (batch, rest []*send) {
	t.sender.mu.Lock()
	defer t.sender.mu.Unlock()
	size := 0
	for i, one := range share {
		size += one.sizeInBatch()
		switch {
		case len(batch) > 0 && size > sharedBatchBytes:
			return batch, share[i:]
		case one.abandoned:
			t.sender.endLocked(one, context.Canceled)
		default:
			one.underWay, batch = true, append(batch, one)
		}
	}
	return batch, nil
}

// sizeInBatch is more than sharedBatchBytes for a send that must go by itself.
func (s *send) sizeInBatch() int {
	r, d := &s.records[0], &s.request.Drafts[0]
	if len(s.records) > 1 || d.Half || !d.Due.IsZero() || r.SysFlag&record.FlagCompressed != 0 {
		return sharedBatchBytes + 1
	}
	return sizeOf(r)
}

// settle ends some sends with the outcome of a try, except those that go on waiting for the cluster.
func (t *topic) settle(sends []*send, err error) {
	isAway := errors.As(err, new(away))
	if isAway || err == nil {
		t.outage.Note(err)
	} else if len(sends) > 0 && sends[0].request.Drafts[0].Trace && t.lostTraces.Allow() { // Nobody else hears of it.
		t.outage.Log.Warn("bridge: trace records are lost", "error", err)
	}
	s := t.sender
	if isAway && s.life.Err() != nil {
		isAway, err = false, fmt.Errorf("%w before the message was stored: %w", mq.ErrClosed, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing != nil && (err == nil || errors.Is(err, errUnsafe)) {
		s.closing.Reset(closingPatience)
	}
	for _, one := range sends {
		one.underWay, one.err = false, err
		if one.failing.IsZero() {
			one.failing = t.roundBegan
		}
		if !isAway || one.abandoned || time.Since(one.failing) >= patience {
			s.endLocked(one, err)
		}
	}
}
