package receiving

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// Name is what errors call the store.
const Name = "a RocketMQ cluster"

const (
	// A member asks for routes and members at the first interval, or at the second while something is away.
	refreshInterval, retryInterval = 5 * time.Second, 500 * time.Millisecond
	joinTimeout                    = 30 * time.Second
	// closeGrace is how long Close may take to tell the cluster what is finished.
	closeGrace = 5 * time.Second

	// broadcastGroup is for pulls that belong to no group. Every broker has it, for its own tools.
	broadcastGroup = "TOOLS_CONSUMER"
)

// Options are what the members of one Conn share.
type Options struct {
	Cluster  cluster.Options
	Logger   *slog.Logger
	Handlers *remote.Handlers
}

// Member is one consumer. It implements remote.Leaser.
type Member struct {
	remote.LocalClock

	opts     remote.MemberOptions
	self     identity
	client   *cluster.Client
	log      *slog.Logger
	handlers *remote.Handlers

	// open ends when Close begins, and life once the cluster has been told what is finished.
	open, life       context.Context
	beginClose, kill context.CancelFunc
	running          sync.WaitGroup
	close            func() error

	// Only the goroutine that refreshes uses these.
	outage  outage.Tracker
	placed  map[cluster.Queue]bool
	brokers map[string]bool // addresses at which the member has joined

	mu          sync.Mutex
	topics      []topic
	policy      remote.Policy
	leases      map[string]*lease // by receipt
	receipts    int64
	awaitedRate int64        // the latest time of policy.Rate for which a ready message has had to wait
	news        clock.Signal // something may be ready
	draining    bool
	// positions has where a Broadcast member is to begin, or go on, in a queue. The keys have no Addr.
	positions map[cluster.Queue]int64
}

// Join adds a member to a group. A new group's position is in the cluster when it returns.
// Once life ends, the member waits for the cluster no longer.
func Join(life context.Context, shared Options, opts remote.MemberOptions) (*Member, error) {
	if opts.Start.Offset != 0 {
		return nil, remote.Unsupported("ConsumerOptions.Start after a record", Name)
	} else if opts.Start.Timed && opts.Start.Time.After(time.Now()) {
		return nil, remote.Unsupported("ConsumerOptions.Start at a future time", Name)
	}
	m := &Member{
		opts: opts, self: newIdentity(&opts), log: shared.Logger.With("group", opts.Group), handlers: shared.Handlers,
		placed: map[cluster.Queue]bool{}, brokers: map[string]bool{}, topics: newTopics(&opts),
		policy: remote.PolicyOf(&opts),
		leases: map[string]*lease{}, positions: map[cluster.Queue]int64{},
	}
	shared.Cluster.Group, shared.Cluster.ID = cmp.Or(opts.Group, broadcastGroup), m.self.String()
	m.client, m.outage.Log, m.close = cluster.New(shared.Cluster), m.log, sync.OnceValue(m.leave)
	m.life, m.kill = context.WithCancel(life)
	context.AfterFunc(m.life, m.client.Close)
	m.open, m.beginClose = context.WithCancel(m.life)
	if err := m.enter(); err != nil {
		m.Close()
		return nil, err
	}
	m.running.Go(m.follow)
	return m, nil
}

func (m *Member) enter() error {
	ctx, cancel := context.WithTimeout(m.open, joinTimeout)
	defer cancel()
	for i, name := range m.opts.Topics {
		err := m.enterTopic(ctx, i)
		for isSlow(err) && ctx.Err() == nil {
			outage.Pause(ctx, retryInterval)
			err = m.enterTopic(ctx, i)
		}
		if err != nil {
			return fmt.Errorf("bridge: joining group %q on topic %q: %w", m.opts.Group, name, err)
		}
	}
	m.mu.Lock()
	queues := slices.Collect(m.queuesLocked)
	m.mu.Unlock()
	for _, q := range queues { // Weights can hold only among the queues that are being read.
		select {
		case <-q.tried.Done():
		case <-ctx.Done():
		}
	}
	return nil
}

func (m *Member) enterTopic(ctx context.Context, topic int) error {
	name := m.opts.Topics[topic]
	route, err := m.client.Route(ctx, name)
	if errors.Is(err, cluster.ErrNoRoute) {
		err = m.client.Create(ctx, name)
		if err == nil {
			route, err = m.client.Route(ctx, name)
		}
	}
	if errors.Is(err, cluster.ErrNoRoute) {
		return nil // follow waits for the topic, and says so.
	} else if err != nil {
		return err
	}
	return m.assign(ctx, topic, route, true)
}

// isSlow reports whether an error is that of a server with too much to do.
func isSlow(err error) bool {
	var refusal *cluster.Refusal
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &refusal) && refusal.IsPassing()
}

// follow keeps the member's queues in step with the routes and with the group.
func (m *Member) follow() {
	for interval := retryInterval; ; {
		select {
		case <-m.open.Done():
			return
		case <-m.client.Changes():
		case <-time.After(interval):
		}
		var failure error
		for i, name := range m.opts.Topics {
			route, err := m.client.Route(m.open, name)
			if err == nil {
				err = m.assign(m.open, i, route, false)
			}
			if err != nil {
				failure = fmt.Errorf("topic %q: %w", name, err)
			}
		}
		if m.open.Err() == nil {
			m.outage.Note(failure)
		}
		interval = refreshInterval
		if failure != nil {
			interval = retryInterval
		}
	}
}

// assign gives the member its share of a topic's queues. first says that the member is new.
// It goes on without a broker that is away, whose queues then wait for it.
func (m *Member) assign(ctx context.Context, topic int, route []cluster.Queue, first bool) error {
	share, reachable := route, route
	if !m.opts.Broadcast {
		var members []string
		var err error
		members, reachable, err = m.joinBrokers(ctx, route)
		if err != nil {
			return err
		} else if err := m.checkMembers(members, topic); err != nil && first {
			return err
		}
		peers := slices.DeleteFunc(members, func(id string) bool {
			other, _ := parseIdentity(id)
			return !m.self.sharesTopic(other, topic)
		})
		share = m.client.Share(route, peers)
	}
	if err := m.place(ctx, reachable, first); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &m.topics[topic]
	for _, q := range t.queues {
		if wanted := slices.Contains(share, q.source); wanted != q.wanted {
			q.wanted = wanted
			q.changed()
		}
	}
	for _, source := range share {
		has := slices.ContainsFunc(t.queues, func(q *queue) bool { return q.source == source })
		if !has && m.placed[source] && m.open.Err() == nil {
			q := newQueue(m, topic, source)
			t.queues = append(t.queues, q)
			m.running.Go(q.run)
		}
	}
	return nil
}

// joinBrokers joins the group at each broker of a route. It returns the members at the first
// that answers, and the queues of all that do.
func (m *Member) joinBrokers(ctx context.Context, route []cluster.Queue) (members []string, reachable []cluster.Queue, err error) {
	var there []string
	for _, q := range route {
		if q.ID == 0 {
			there, err = m.joinAt(ctx, q.Addr)
		}
		if err != nil {
			continue
		}
		m.brokers[q.Addr], reachable = true, append(reachable, q)
		if members == nil {
			members = there
		}
	}
	if members == nil {
		return nil, nil, err
	}
	return members, reachable, nil
}

func (m *Member) joinAt(ctx context.Context, addr string) (members []string, err error) {
	return m.client.Join(ctx, addr, append(slices.Clone(m.opts.Topics), record.RetryPrefix+m.opts.Group))
}

func (m *Member) checkMembers(ids []string, topic int) error {
	for _, id := range ids {
		other, ok := parseIdentity(id)
		if !ok {
			return remote.Unsupported(fmt.Sprintf("a Group that another kind of client reads (%.80q)", id), Name)
		} else if m.self.sharesTopic(other, topic) && !bytes.Equal(other.filter, m.self.filter) {
			return fmt.Errorf("%w: the group has a live member with other Tags, Where or Ordered; members must agree", mq.ErrInvalid)
		}
	}
	return nil
}

// queuesLocked yields all the member's queues.
func (m *Member) queuesLocked(yield func(*queue) bool) {
	for i := range m.topics {
		for _, q := range m.topics[i].queues {
			if !yield(q) {
				return
			}
		}
	}
}

// AddHandlers implements remote.Leaser.
func (m *Member) AddHandlers(n int) { m.handlers.Add(n) }

// Drain has Next give mq.ErrClosed from now on.
func (m *Member) Drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.draining = true
	m.news.Wake()
}

// Close implements remote.Leaser.
func (m *Member) Close() { _ = m.close() } // leave logs its error.

// Leave is Close that returns an error if the cluster could not be told of every answer.
func (m *Member) Leave() error { return m.close() }

// AfterClose has f called once the member has closed.
func (m *Member) AfterClose(f func()) { context.AfterFunc(m.life, f) }

func (m *Member) leave() (err error) {
	m.mu.Lock()
	m.opts.Closed()
	m.beginClose()
	queues := slices.Collect(m.queuesLocked)
	for _, q := range queues {
		if q.held != nil {
			q.held.state.Leave(&m.policy)
		}
	}
	m.news.Wake()
	m.mu.Unlock()

	defer m.kill()
	defer time.AfterFunc(closeGrace, m.kill).Stop()
	m.running.Wait()
	for addr := range m.brokers {
		_ = m.client.Leave(m.life, addr) // The end of the connection says the same.
	}
	for _, q := range queues {
		err = cmp.Or(err, q.unsaved)
	}
	if err != nil {
		m.log.Warn("bridge: the cluster has not heard the last answers, so those messages will come again", "error", err)
		return fmt.Errorf("%w: the cluster has not heard the last answers of group %q: %w", mq.ErrFailed, m.opts.Group, err)
	}
	return nil
}
