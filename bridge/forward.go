package bridge

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/outage"
)

const (
	sendsInFlight = 64
	bytesInFlight = 4 << 20

	// A send gets as long as its outage has lasted, so that a slow link still gets through.
	minSendTimeout, maxSendTimeout = 5 * time.Second, time.Minute

	// The client reports a response code only as text. Of a broker's codes, this
	// alone blames the message; a missing topic or permission can be put right.
	illegalMessage = "CODE: 13,"
)

// shortfalls words the answers of a broker that has stored a message less safely
// than it is set up to. Sending again would only add a copy that is no safer.
var shortfalls = map[primitive.SendStatus]string{
	primitive.SendFlushDiskTimeout:  "the flush to disk timed out (code 10)",
	primitive.SendSlaveNotAvailable: "no replica is available (code 11)",
	primitive.SendFlushSlaveTimeout: "the copy to a replica timed out (code 12)",
}

// forwarder sends one local topic to the cluster. Its consumer is Ordered, so a
// key's next message waits until the cluster has the one before.
type forwarder struct {
	*link
	consumer *mq.Consumer
	producer rocketmq.Producer
	topic    string
	log      *slog.Logger
	outage   outage.Tracker
	// sharedBy is the Group if this bridge mirrors the topic too. The store is
	// then one of the Group's, so what it forwards has reached the Group already.
	sharedBy     string
	unsafeStores outage.Throttle // It spaces the warnings that the cluster has no safe copy.
}

func (l *link) newForwarder(topic string) (*forwarder, error) {
	c, err := l.broker.NewConsumer(mq.ConsumerOptions{
		Group: localPrefix + l.Group, Topic: topic, Ordered: true,
		Concurrency: sendsInFlight, MaxInFlightBytes: bytesInFlight,
		MaxAttempts: -1, // A kill spends an attempt.
	})
	log := l.Logger.With("forward", topic)
	f := &forwarder{link: l, consumer: c, topic: topic, log: log, outage: outage.Tracker{Log: log}}
	if slices.Contains(l.Mirror, topic) {
		f.sharedBy = l.Group
	}
	return f, err
}

func (f *forwarder) run(ctx context.Context) (err error) {
	f.producer, err = rocketmq.NewProducer(
		producer.WithNsResolver(f.resolver()), producer.WithCredentials(f.credentials()),
		producer.WithGroupName(f.Group), producer.WithInstanceName(instanceName()),
		producer.WithQueueSelector(newSteadySelector()),
		producer.WithRetry(0), producer.WithSendMsgTimeout(maxSendTimeout),
		producer.WithCompressMsgBodyOverHowmuch(math.MaxInt), // Whether to compress is decided in outbound.
	)
	if err == nil {
		err = f.producer.Start()
	}
	if err != nil {
		return fmt.Errorf("bridge: starting to forward %q: %w", f.topic, err)
	}
	defer func() { _ = f.producer.Shutdown() }() // It cannot fail.
	return f.consumer.Consume(ctx, func(sendCtx context.Context, d *mq.Delivery) error {
		if stampOf(d.Record).carrier == byMirror {
			return nil
		}
		m, err := outbound(d.Record, stamp{carrier: f.origin, source: sourceOf(d.Record), reached: f.sharedBy})
		if err != nil {
			return f.deadLetter(d, err)
		}
		err = f.send(sendCtx, m)
		if err != nil && strings.HasPrefix(err.Error(), illegalMessage) {
			return f.deadLetter(d, err)
		}
		f.outage.Note(err)
		if err == nil {
			return nil
		}
		// Holding the delivery keeps the backlog from being tried in its turn,
		// and giving it back lets Broker.Shutdown finish.
		f.outage.BackOff(ctx)
		return d.Release()
	})
}

func (f *forwarder) send(ctx context.Context, m *primitive.Message) error {
	ctx, cancel := context.WithTimeout(ctx, max(f.outage.Age(), minSendTimeout))
	defer cancel()
	result, err := f.producer.SendSync(ctx, m)
	if err != nil {
		return err
	}
	if result.Status != primitive.SendOK && f.unsafeStores.Allow() {
		f.log.Warn("bridge: the cluster stores messages, but may lose them if their broker fails",
			"id", result.MsgID, "broker", result.MessageQueue.BrokerName, "cause", shortfalls[result.Status])
	}
	return nil
}

func (f *forwarder) deadLetter(d *mq.Delivery, cause error) error {
	f.log.Error("bridge: dead-lettered a message that the cluster will not take", "id", d.ID, "error", cause)
	return mq.Permanent(cause)
}
