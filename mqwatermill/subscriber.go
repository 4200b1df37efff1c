package mqwatermill

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/mq/mq"
)

// Subscriber is Watermill's message.Subscriber over a store. It is safe for concurrent use.
type Subscriber struct {
	broker *mq.Broker
	opts   mq.ConsumerOptions

	// life ends at Close, and every subscription with it.
	life    context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu also keeps a subscription from starting once Close waits for them.
	mu      sync.Mutex
	failure error // It is why subscriptions have ended by themselves.
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber returns a Subscriber whose subscriptions are consumers with these options.
// Set Group or Broadcast, and leave the topic to Subscribe. Concurrency is how many
// unanswered messages a subscription may have.
//
// Four options differ from a consumer's, as Watermill expects. Ordered is always on.
// MaxAttempts has no limit by default. Backoff is by default 100 ms, and from then on a second.
// AckTimeout, by default 30 seconds, counts only from the end of a subscription.
func NewSubscriber(b *mq.Broker, opts mq.ConsumerOptions) (*Subscriber, error) {
	switch {
	case b == nil:
		return nil, errNoBroker
	case opts.Topic != "" || len(opts.Topics) > 0:
		return nil, fmt.Errorf("%w: a Subscriber's options have no topic; give it to Subscribe", mq.ErrInvalid)
	case opts.Broadcast == (opts.Group != ""):
		return nil, fmt.Errorf("%w: a Subscriber needs either a Group or Broadcast", mq.ErrInvalid)
	}
	opts.Group, opts.Ordered = escape(opts.Group), true
	if opts.MaxAttempts == 0 {
		opts.MaxAttempts = -1
	}
	if opts.AckTimeout == 0 {
		opts.AckTimeout = 30 * time.Second // the default CloseTimeout of a router
	}
	if len(opts.Backoff) == 0 {
		opts.Backoff = []time.Duration{100 * time.Millisecond, time.Second}
	}
	s := &Subscriber{broker: b, opts: opts}
	s.life, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// SubscribeInitialize creates the topic and the group's position in it, so that the
// store keeps the topic's messages for this group from now on.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	consumer, err := s.join(topic)
	if err != nil {
		return err
	}
	return consumer.Close()
}

func (s *Subscriber) join(topic string) (*mq.Consumer, error) {
	if s.life.Err() != nil {
		return nil, mq.ErrClosed
	}
	opts := s.opts
	opts.Topic = Name(topic)
	consumer, err := s.broker.NewConsumer(opts)
	if err != nil {
		return nil, fmt.Errorf("subscribe to %.200q: %w", topic, err)
	}
	return consumer, nil
}

// Subscribe returns a topic's messages, until ctx ends or the Subscriber or the broker is closed.
// The contexts of unanswered messages are then cancelled. While the broker is open, they have
// AckTimeout to be acked, and otherwise return to the group without spending an attempt.
// The channel is closed after that.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	consumer, err := s.join(topic)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, errors.Join(mq.ErrClosed, consumer.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	sub := &subscription{life: ctx, out: make(chan *message.Message), grace: s.opts.AckTimeout}
	s.running.Go(func() {
		defer sub.close()
		defer consumer.Close()
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		err := consumer.Consume(ctx, sub.deliver)
		if err != nil && !errors.Is(err, mq.ErrClosed) {
			s.fail(fmt.Errorf("subscription to %q: %w", topic, err))
		}
	})
	return sub.out, nil
}

func (s *Subscriber) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = errors.Join(s.failure, err)
}

// Close ends the subscriptions, and returns once their channels are closed and their acks are
// on disk. So it waits up to AckTimeout for a message that was read and is not yet answered.
// It also reports why any subscription has ended by itself. The broker stays open.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
	// This waits for a commit. Flush would also use up the report of the application's lost one-way sends.
	_, err := s.broker.Log().Append(context.Background())
	if errors.Is(err, mq.ErrClosed) || errors.Is(err, mq.ErrInvalid) { // A closed or read-only broker has no acks to store.
		err = nil
	}
	return errors.Join(s.failure, err)
}
