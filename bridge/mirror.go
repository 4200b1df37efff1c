package bridge

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// heldBytes limits the records that have been pulled and not yet stored,
	// counted as the cluster stores them. The largest answer fits.
	heldBytes = frame.MaxSize

	// The mirror asks for routes and members at the first interval, or at the
	// second while a topic or a broker is away.
	refreshInterval, retryInterval = 5 * time.Second, time.Second
)

// mirror brings cluster topics into the store. It follows which of the queues
// are this machine's, and runs a reader for each.
type mirror struct {
	*link
	client    *cluster.Client
	local     *mq.Log
	holder    cluster.Holder      // It stands for this store in claims.
	shared    atomic.Bool         // The mirror has met another member of its group.
	room      *semaphore.Weighted // It has heldBytes, which the readers share.
	inflating sync.Mutex          // One body at a time is in memory at its full size.
	full      outage.Tracker
	fail      context.CancelCauseFunc // It stops the mirror with an error of the store.

	// Only run's goroutine uses the fields below.
	outages map[site]*outage.Tracker
	stops   map[cluster.Queue]func() // Each stops a reader, and waits for it.
}

// site is a topic on a broker, or with no broker, on the name servers.
type site struct{ topic, broker string }

func (l *link) newMirror() *mirror {
	return &mirror{
		link: l, local: l.broker.Log(), holder: cluster.HolderNamed(l.origin),
		room: semaphore.NewWeighted(heldBytes), full: outage.Tracker{Log: l.Logger.With("mirror", l.Mirror)},
		outages: map[site]*outage.Tracker{}, stops: map[cluster.Queue]func(){},
		client: cluster.New(cluster.Options{
			NameServers: l.NameServers, Group: l.Group, ID: instanceName(), AccessKey: l.AccessKey, SecretKey: l.SecretKey,
		}),
	}
}

func (m *mirror) run(ctx context.Context) error {
	defer m.client.Close()
	ctx, m.fail = context.WithCancelCause(ctx)
	defer m.fail(nil)
	for ctx.Err() == nil {
		interval := refreshInterval
		if !m.refresh(ctx) {
			interval = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-m.client.Changes():
		case <-time.After(interval):
		}
		if _, err := m.local.Queues(m.Mirror[0]); errors.Is(err, mq.ErrClosed) {
			m.fail(err)
		}
	}
	for _, stop := range m.stops {
		stop()
	}
	return context.Cause(ctx)
}

// refresh starts and stops readers to match the routes and the group's members,
// and reports whether every server answered. A topic about which none answers
// keeps the readers that it has.
func (m *mirror) refresh(ctx context.Context) (complete bool) {
	// A consumer that had the group before may have left messages in its retry topic.
	retries := record.RetryPrefix + m.Group
	topics := append(slices.Clone(m.Mirror), retries)
	complete = true
	note := func(p site, err error) {
		if p.topic != retries && ctx.Err() == nil {
			m.outageAt(p).Note(err)
			complete = complete && err == nil
		}
	}
	type answer struct {
		members []string
		err     error
	}
	joined := map[string]answer{}
	for _, topic := range topics {
		queues, err := m.client.Route(ctx, topic)
		note(site{topic: topic}, err)
		var members []string
		for _, q := range queues {
			if q.ID != 0 {
				continue
			}
			a, asked := joined[q.Addr]
			if !asked {
				a.members, a.err = m.client.Join(ctx, q.Addr, topics)
				joined[q.Addr] = a
			}
			if a.err != nil {
				note(site{topic, q.Broker}, a.err)
			} else if members == nil {
				members = a.members
			}
		}
		if len(members) > 1 {
			m.shared.Store(true)
		}
		if members != nil {
			m.read(ctx, topic, m.client.Share(queues, members))
		}
	}
	return complete
}

// read makes these queues the only ones of a topic that have a reader.
func (m *mirror) read(ctx context.Context, topic string, queues []cluster.Queue) {
	maps.DeleteFunc(m.stops, func(q cluster.Queue, stop func()) bool {
		lost := q.Topic == topic && !slices.Contains(queues, q)
		if lost {
			stop()
		}
		return lost
	})
	for _, q := range queues {
		if m.stops[q] != nil {
			continue
		}
		r := &reader{
			mirror: m, queue: q, log: m.Logger.With("mirror", topic, "broker", q.Broker, "queue", q.ID),
			outage: m.outageAt(site{topic, q.Broker}), trouble: outage.Tracker{Log: slog.New(slog.DiscardHandler)},
		}
		ctx, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { r.run(ctx) })
		m.stops[q] = func() { cancel(); running.Wait() }
	}
}

func (m *mirror) outageAt(p site) *outage.Tracker {
	if m.outages[p] == nil {
		m.outages[p] = &outage.Tracker{Log: m.Logger.With("mirror", p.topic)}
	}
	return m.outages[p]
}
