// Package sending is the half of a Conn on a RocketMQ cluster that Producers use.
//
// Each topic's sends wait in one line. A goroutine takes all that wait, divides them over the topic's
// queues, and sends each queue's share in order and in batches. A broker handles the requests of one
// connection side by side, so only one is under way for a queue at a time.
//
// A send is tried again only if it is known not to be stored. Any other failure is mq.ErrFailed.
package sending

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"golang.org/x/sync/semaphore"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/remote"
)

const (
	// acceptedBytes limits the asynchronous sends that have not ended.
	acceptedBytes = 16 << 20
	// answerTimeout is longer than a broker waits for its disk or its replica.
	answerTimeout = 10 * time.Second
	// patience is how long a send waits for a cluster that is away.
	patience = 30 * time.Second
	// Close gives up once no broker has stored anything for closingPatience. One waits 5 s for its disk or its replica.
	closingPatience = 6 * time.Second

	producerGroup = "mq"
)

// Sender implements the sending methods of remote.Store, and remote.Transactor but for its Begin and End.
type Sender struct {
	remote.LocalClock
	transactions

	official rocketmq.Producer
	room     *semaphore.Weighted
	lastID   atomic.Int64
	// life ends when no send is to wait for the cluster any longer.
	life   context.Context
	giveUp context.CancelFunc

	mu         sync.Mutex
	closing    *time.Timer // calls giveUp; nil until Close
	topics     map[string]*topic
	unreported []*send // in the order of acceptance
	working    sync.WaitGroup
}

// send is one request, from its acceptance to its end.
type send struct {
	request  *remote.Request
	records  []mq.RawRecord
	weight   int64         // its share of Sender.room
	ended    chan struct{} // closed once err is set
	reported chan struct{} // closed once it and all before it have ended

	// Sender.mu guards these.
	underWay  bool // a broker may be storing it
	abandoned bool // its caller has stopped waiting
	failing   time.Time
	err       error // why it has ended, or else why its last try failed
}

// New returns a Sender, which has not yet dialled anything. Once life ends, each send that is left fails.
func New(life context.Context, opts cluster.Options, log *slog.Logger) (*Sender, error) {
	official, err := rocketmq.NewProducer(
		producer.WithNsResolver(primitive.NewPassthroughResolver(slices.Clone(opts.NameServers))), // The default asks an outside host.
		producer.WithCredentials(primitive.Credentials{AccessKey: opts.AccessKey, SecretKey: opts.SecretKey}),
		producer.WithGroupName(producerGroup), producer.WithInstanceName(rand.Text()),
		producer.WithQueueSelector(producer.NewManualQueueSelector()),
		producer.WithRetry(0), // It would repeat a send that may have been stored.
		producer.WithSendMsgTimeout(answerTimeout), producer.WithCompressMsgBodyOverHowmuch(math.MaxInt),
	)
	if err == nil {
		err = official.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("bridge: starting RocketMQ's client: %w", err)
	}
	s := &Sender{official: official, room: semaphore.NewWeighted(acceptedBytes), topics: map[string]*topic{}}
	opts.Group = producerGroup
	s.init(opts, log)
	s.life, s.giveUp = context.WithCancel(life)
	context.AfterFunc(s.life, s.client.Close)
	return s, nil
}

// Append implements remote.Store.
func (s *Sender) Append(ctx context.Context, r *remote.Request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	one, err := s.prepare(r)
	if err != nil {
		return err
	}
	half := &r.Drafts[0]
	if half.Half {
		s.hold(half)
	}
	err = s.accept(one)
	if err == nil {
		err = s.await(ctx, one)
	}
	if err != nil && half.Half {
		s.ReleaseHalf(half)
	}
	return err
}

func (s *Sender) await(ctx context.Context, one *send) error {
	select {
	case <-one.ended:
		return one.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	one.abandoned = true
	switch {
	case isClosed(one.ended):
		return one.err
	case one.underWay:
		return fmt.Errorf("%w: the broker has not answered, and may store the message: %w", mq.ErrFailed, ctx.Err())
	case one.err != nil:
		return fmt.Errorf("%w, while the cluster was away: %w", ctx.Err(), one.err)
	}
	return ctx.Err()
}

// AppendAsync implements remote.Store.
func (s *Sender) AppendAsync(ctx context.Context, r *remote.Request) error {
	one, err := s.prepare(r)
	if err != nil {
		return err
	}
	one.weight = weightOf(r)
	if err := s.room.Acquire(ctx, one.weight); err != nil {
		return err
	}
	return s.accept(one)
}

// TryAppendAsync implements remote.Store.
func (s *Sender) TryAppendAsync(r *remote.Request) bool {
	one, err := s.prepare(r)
	if err != nil {
		return false
	}
	one.weight = weightOf(r)
	return s.room.TryAcquire(one.weight) && s.accept(one) == nil
}

func weightOf(r *remote.Request) int64 {
	const overhead = 512
	return min(int64(len(r.Drafts[0].Record))+overhead, acceptedBytes)
}

func (s *Sender) accept(one *send) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing != nil {
		s.room.Release(one.weight)
		return mq.ErrClosed
	}
	name := one.records[0].Topic
	t := s.topics[name]
	if t == nil {
		t = newTopic(s, name)
		s.topics[name] = t
	}
	t.waiting, s.unreported = append(t.waiting, one), append(s.unreported, one)
	if !t.working {
		t.working = true
		s.working.Go(t.work)
	}
	return nil
}

// endLocked ends a send, and tells the listeners whose turn has come.
func (s *Sender) endLocked(one *send, err error) {
	one.err = err
	close(one.ended)
	for len(s.unreported) > 0 && isClosed(s.unreported[0].ended) {
		first := s.unreported[0]
		s.unreported[0], s.unreported = nil, s.unreported[1:]
		if first.weight > 0 {
			first.request.Listener.Ended(first.err)
			s.room.Release(first.weight)
		}
		close(first.reported)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// AwaitAccepted implements remote.Store.
func (s *Sender) AwaitAccepted() error {
	s.mu.Lock()
	var last *send
	if n := len(s.unreported); n > 0 {
		last = s.unreported[n-1]
	}
	s.mu.Unlock()
	if last != nil {
		<-last.reported
	}
	return nil
}

// Close refuses further sends, and returns once each accepted one has ended.
func (s *Sender) Close() {
	s.mu.Lock()
	s.closing = time.AfterFunc(closingPatience, s.giveUp)
	s.mu.Unlock()
	s.working.Wait()
	s.closing.Stop()
	s.giveUp()
	_ = s.official.Shutdown() // It cannot fail.
}
