package mqwatermill

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/mq/mq"
)

// PublisherOptions configure a Publisher. The zero value works.
type PublisherOptions struct {
	// OrderKey names the line in which a message waits. A group works on one message of each
	// line at a time, in the order published, and "" is no line. By default a topic is one line.
	OrderKey func(*message.Message) string
	// Producer configures the producer that sends the messages.
	Producer mq.ProducerOptions
}

// Publisher is Watermill's message.Publisher over a store. It is safe for concurrent use.
type Publisher struct {
	broker   *mq.Broker
	opts     mq.ProducerOptions
	producer *mq.Producer
	orderKey func(*message.Message) string
}

var _ message.Publisher = (*Publisher)(nil)

var errNoBroker = fmt.Errorf("%w: the Broker is nil", mq.ErrInvalid)

// NewPublisher returns a Publisher for any topic.
func NewPublisher(b *mq.Broker, opts PublisherOptions) (*Publisher, error) {
	if b == nil {
		return nil, errNoBroker
	}
	producer, err := b.NewProducer(opts.Producer)
	if err != nil {
		return nil, err
	}
	if opts.OrderKey == nil {
		opts.OrderKey = func(*message.Message) string { return "watermill" }
	}
	return &Publisher{broker: b, opts: opts.Producer, producer: producer, orderKey: opts.OrderKey}, nil
}

// Publish stores all of the messages or none, and returns once they are on disk. Hooks get
// the values of the first message's context, which need not be live.
//
// Several messages are one [mq.Broker.Update], so do not publish inside one.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if err := p.publish(Name(topic), messages); err != nil {
		return fmt.Errorf("publish to %.200q: %w", topic, err)
	}
	return nil
}

func (p *Publisher) publish(topic string, messages []*message.Message) error {
	if len(messages) == 0 {
		return nil
	}
	batch := make([]mq.Message, len(messages))
	for i, msg := range messages {
		if msg == nil {
			return fmt.Errorf("%w: message %d is nil", mq.ErrInvalid, i)
		}
		wait, err := delayOf(msg).remaining()
		if err != nil {
			return fmt.Errorf("%w (message %d)", err, i)
		}
		batch[i] = encode(msg)
		batch[i].Topic, batch[i].OrderKey, batch[i].Delay = topic, storedKey(p.orderKey(msg)), wait
	}
	// Watermill's Timeout middleware cancels a message's context before a router or PoisonQueue publishes it.
	ctx := context.WithoutCancel(messages[0].Context())
	err := p.send(ctx, p.producer, batch)
	if !errors.Is(err, mq.ErrClosed) || message.SubscriberNameFromCtx(ctx) == "" {
		return err
	}
	// A router closes a publisher when the first of the handlers that share it stops. The others may yet finish.
	producer, err := p.broker.NewProducer(p.opts)
	if err != nil {
		return err
	}
	defer producer.Close()
	return p.send(ctx, producer, batch)
}

func (p *Publisher) send(ctx context.Context, producer *mq.Producer, batch []mq.Message) error {
	if len(batch) == 1 {
		_, err := producer.Send(ctx, batch[0])
		return err
	}
	return p.broker.Update(ctx, func(tx *mq.Tx) error {
		for i, m := range batch {
			if err := producer.SendTx(tx, m); err != nil {
				return fmt.Errorf("%w (message %d)", err, i)
			}
		}
		return nil
	})
}

// storedKey replaces an OrderKey that is long, or that the store would refuse, by its digest.
func storedKey(key string) string {
	const longest = 1024
	if key == "" || len(key) <= longest && isPropertyText(key) {
		return key
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
}

// Close refuses further messages, other than those of a router's handlers that are
// still running. The broker stays open.
func (p *Publisher) Close() error { return p.producer.Close() }
