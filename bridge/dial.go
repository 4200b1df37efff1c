package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/bridge/internal/receiving"
	"github.com/mq/mq/bridge/internal/sending"
	"github.com/mq/mq/internal/remote"
)

// DialOptions say where a cluster is. NameServers is required.
type DialOptions struct {
	// NameServers are the cluster's name servers, each as "ip:port". No others are ever tried.
	NameServers []string

	// AccessKey and SecretKey sign requests, for a cluster that demands it. Give
	// both or neither. By default requests are not signed.
	AccessKey, SecretKey string

	// Logger is told of outages, of panics in your code, and of messages that the
	// cluster has deleted unread. The default is slog.Default().
	Logger *slog.Logger
}

// Cluster is an [mq.Conn] whose messages, retries and positions are all kept by a RocketMQ cluster.
//
// A group's consumers divide each topic's queues, so no more of them have work than the topic has
// queues. When one dies, the others take over its queues and its retries. Messages keep their order
// only within a queue, and all of an OrderKey's go to one. Delayed messages that fall due within
// about a second of each other may come in any order, even with one key.
//
// A retry waits in the cluster, and holds back nothing. The exceptions wait in their queue: one with an
// OrderKey in an Ordered group, a dead letter, and any retry or delay of a Broadcast consumer. That queue
// stops once 1,024 of its messages are waiting, or fewer large ones.
//
// A send waits about 30 seconds for a cluster that is away. It gives [mq.ErrFailed] if the broker does
// not answer, or has stored the message but could not flush or replicate it.
//
// These give [errors.ErrUnsupported]:
//
//   - Message: DedupKey, UniqueKey and Replace.
//   - ProducerOptions: CheckInterval and MaxChecks, which are the brokers' settings.
//   - ConsumerOptions: KeepFilter, KeyConcurrency, KeyRate, and a Start after a record or in the future.
//   - Delivery.Save, SendEvery, and all that takes an mq.Tx.
type Cluster struct{ conn mq.Conn }

// lacks lists the fields that a cluster cannot honour.
var lacks = []string{
	"Message.DedupKey", "Message.UniqueKey", "Message.Replace",
	"ProducerOptions.CheckInterval", "ProducerOptions.MaxChecks",
	"ConsumerOptions.KeepFilter", "ConsumerOptions.KeyConcurrency", "ConsumerOptions.KeyRate",
}

// Dial connects to a cluster. It fails if no name server answers before ctx ends, and
// gives mq.ErrInvalid for bad options. The Cluster outlasts ctx, and reconnects by itself.
func Dial(ctx context.Context, opts DialOptions) (*Cluster, error) {
	if err := validateAccess(opts.NameServers, opts.AccessKey, opts.SecretKey); err != nil {
		return nil, err
	}
	log := cmp.Or(opts.Logger, slog.Default())
	where := cluster.Options{NameServers: slices.Clone(opts.NameServers), ID: rand.Text(), AccessKey: opts.AccessKey, SecretKey: opts.SecretKey}
	probe := cluster.New(where)
	defer probe.Close()
	if _, err := probe.Masters(ctx); err != nil {
		return nil, fmt.Errorf("bridge: no name server answers: %w", err)
	}
	life, giveUp := context.WithCancel(context.Background())
	sender, err := sending.New(life, where, log)
	if err != nil {
		giveUp()
		return nil, err
	}
	s := &store{Sender: sender, life: life, giveUp: giveUp, members: map[*receiving.Member]bool{}}
	s.shared, s.close = receiving.Options{Cluster: where, Logger: log, Handlers: &s.handlers}, sync.OnceValue(s.closeAll)
	conn, err := remote.Connect(new(mq.Broker), s, remote.Options{Name: receiving.Name, Lacks: lacks, Logger: log})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &Cluster{conn}, nil
}

// NewProducer is as for [mq.Broker.NewProducer]. A topic is created on first use if the brokers
// allow that, and otherwise a send gives [mq.ErrNotFound].
func (c *Cluster) NewProducer(opts mq.ProducerOptions) (*mq.Producer, error) {
	return c.conn.NewProducer(opts)
}

// NewConsumer is as for [mq.Broker.NewConsumer]. A topic is created if the brokers
// allow that, and otherwise the consumer waits for it, and logs that it does.
func (c *Cluster) NewConsumer(opts mq.ConsumerOptions) (*mq.Consumer, error) {
	return c.conn.NewConsumer(opts)
}

// Shutdown is as for [mq.Broker.Shutdown]. Once ctx has ended, it waits about a second more for the cluster.
func (c *Cluster) Shutdown(ctx context.Context) error { return c.conn.Shutdown(ctx) }

// Close is as for [mq.Broker.Close]. If the cluster is away, it gives up within seconds. Accepted sends then
// fail, and it gives [mq.ErrFailed] for answers that it could not deliver, whose messages come again.
func (c *Cluster) Close() error { return c.conn.Close() }

// store implements remote.Store and remote.Transactor.
type store struct {
	*sending.Sender
	shared   receiving.Options
	handlers remote.Handlers
	close    func() error
	// life ends when nothing is to wait for the cluster any longer.
	life   context.Context
	giveUp context.CancelFunc

	mu       sync.Mutex
	members  map[*receiving.Member]bool
	draining bool
}

var _ remote.Transactor = (*store)(nil)

func (s *store) Join(opts remote.MemberOptions) (remote.Leaser, error) {
	if err := s.unlessDraining(func() {}); err != nil {
		return nil, err
	}
	m, err := receiving.Join(s.life, s.shared, opts)
	if err != nil {
		return nil, cmp.Or(s.unlessDraining(func() {}), err)
	} else if err := s.unlessDraining(func() { s.members[m] = true }); err != nil {
		m.Close()
		return nil, err
	}
	m.AfterClose(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.members, m)
	})
	return m, nil
}

func (s *store) unlessDraining(f func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return mq.ErrClosed
	}
	f()
	return nil
}

// BeginTransaction lets a handler begin one during Shutdown, which waits for both.
func (s *store) BeginTransaction() error {
	s.handlers.Add(1)
	return nil
}

func (s *store) EndTransaction() { s.handlers.Add(-1) }

// Drain also leaves Close only a second to reach the cluster, once ctx has ended.
func (s *store) Drain(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, s.giveUp) })
	context.AfterFunc(s.life, func() { stop() })
	for _, m := range s.beginDraining() {
		m.Drain()
	}
	return s.handlers.Wait(ctx)
}

func (s *store) beginDraining() []*receiving.Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	return slices.Collect(maps.Keys(s.members))
}

func (s *store) Close() error { return s.close() }

func (s *store) closeAll() error {
	defer s.giveUp()
	members := s.beginDraining()
	failures := make([]error, len(members))
	var closing sync.WaitGroup
	for i, m := range members {
		closing.Go(func() { failures[i] = m.Leave() })
	}
	s.Sender.Close()
	closing.Wait()
	return errors.Join(failures...)
}
