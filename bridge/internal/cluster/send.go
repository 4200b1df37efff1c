package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// NewTopicQueues is how many queues a topic gets at each broker when its first use creates it.
const NewTopicQueues = 4

// CheckSize refuses a body that no frame can carry. A broker would hang up, which looks like an outage.
func CheckSize(body int) error {
	const limit = frame.MaxSize - 256<<10 // This leaves room for the header.
	if body > limit {
		return fmt.Errorf("%w: the body takes %d bytes, RocketMQ's protocol carries %d", mq.ErrTooLarge, body, limit)
	}
	return nil
}

// Stored says where a broker has put a message.
type Stored struct {
	QueueOffset, LogOffset int64
	// Unsafe says that the broker could not flush or replicate it, as it is set up to.
	Unsafe bool
}

// Send stores a record in a queue. It is for what RocketMQ's Go client cannot send: that has no
// flag for a codec other than zlib, and says of each message that it has used up its attempts, so
// that a 4.x broker makes a dead letter of any retry.
func (c *Client) Send(ctx context.Context, q Queue, r mq.RawRecord) (Stored, error) {
	return c.send(ctx, q, r, math.MaxInt32)
}

// SendDead stores a record, which has had an attempt, among the dead letters of the group whose
// retry queue is q. By this way the broker creates the topic, and asks only for the group's permissions.
func (c *Client) SendDead(ctx context.Context, q Queue, r mq.RawRecord) (Stored, error) {
	return c.send(ctx, q, r, 0)
}

func (c *Client) send(ctx context.Context, q Queue, r mq.RawRecord, maxRetries int) (Stored, error) {
	queues, flags := NewTopicQueues, r.SysFlag&(record.FlagCompressed|record.MaskCompression)
	if record.HasOneQueue(q.Topic) {
		queues = 1
	}
	group := c.opts.Group
	if r.Property(record.PropHalf) != "" {
		group, flags = r.Property(record.PropProducer), flags|record.FlagPrepared
	}
	response, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askSend, Body: r.Body, Fields: map[string]string{
		"group":         group, // A 4.x broker's access control goes by this for a retry topic.
		"producerGroup": group, "topic": q.Topic, "queueId": strconv.Itoa(q.ID), "bname": q.Broker,
		"defaultTopic": record.TemplateTopic, "defaultTopicQueueNums": strconv.Itoa(queues),
		"sysFlag": strconv.Itoa(int(flags)), "flag": strconv.Itoa(int(r.Flag)), "properties": r.Properties,
		"bornTimestamp":  strconv.FormatInt(r.BornTimestamp, 10),
		"reconsumeTimes": strconv.Itoa(int(r.ReconsumeTimes)), "maxReconsumeTimes": strconv.Itoa(maxRetries),
	}}, codeFlushTimeout, codeNoReplica, codeReplicaTimeout)
	if err != nil {
		return Stored{}, err
	}
	stored := Stored{LogOffset: LogOffsetIn(response.Fields["msgId"]), Unsafe: response.Code != codeOK}
	stored.QueueOffset, err = integer(response, "queueOffset")
	return stored, err
}

// LogOffsetIn returns the log offset that an offset id ends in, or 0.
func LogOffsetIn(offsetID string) int64 {
	offset, _ := strconv.ParseInt(offsetID[max(len(offsetID)-16, 0):], 16, 64)
	return offset
}

// Create makes a topic at each broker that creates topics on first use, and waits until its route has them
// all, or ctx ends. It gives ErrNoRoute only if none does. A topic that a broker has already stays as it is.
//
// The request is a send to a queue that cannot exist: a broker creates the topic before it refuses
// that. The request that is meant for the purpose needs an administrator, and overwrites a topic.
func (c *Client) Create(ctx context.Context, topic string) error {
	const noQueue = math.MaxInt32
	template, err := c.WriteRoute(ctx, record.TemplateTopic)
	if err != nil {
		return err
	}
	created, denial := 0, ErrNoRoute
	for _, q := range onePerBroker(template) {
		refusal, err := c.provokeRefusal(ctx, Queue{topic, q.Broker, noQueue, q.Addr})
		switch {
		case err != nil:
			return fmt.Errorf("creating topic %q: %w", topic, err)
		case strings.Contains(refusal.Remark, strconv.Itoa(noQueue)): // A 4.x broker has one code for this and for a denial.
			created++
		default:
			denial = fmt.Errorf("%w, and %w", ErrNoRoute, refusal)
		}
	}
	if created == 0 {
		return denial
	}
	for ; ctx.Err() == nil; outage.Pause(ctx, outage.MinPause) {
		if queues, _ := c.Route(ctx, topic); len(onePerBroker(queues)) >= created {
			return nil
		}
	}
	return fmt.Errorf("topic %q has been created, and the name servers have yet to hear of it", topic)
}

// provokeRefusal sends to a queue that does not exist, until the broker is not too busy to look.
func (c *Client) provokeRefusal(ctx context.Context, q Queue) (refusal *Refusal, _ error) {
	for ; ; outage.Pause(ctx, 4*outage.MinPause) {
		_, err := c.Send(ctx, q, mq.RawRecord{Body: []byte{0}})
		if !errors.As(err, &refusal) {
			return nil, cmp.Or(err, fmt.Errorf("%s has taken a send to queue %d", q.Addr, q.ID))
		} else if !refusal.IsPassing() {
			return refusal, nil
		}
	}
}

func onePerBroker(route []Queue) []Queue {
	return slices.DeleteFunc(route, func(q Queue) bool { return q.ID != 0 })
}
