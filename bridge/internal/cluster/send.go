package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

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

// Create makes a topic at each broker that creates topics on first use, and waits for its route. It
// gives ErrNoRoute if none does. A topic that a broker has already stays as it is.
//
// The request is a send to a queue that cannot exist: a broker creates the topic before it refuses
// that. The request that is meant for the purpose needs an administrator, and overwrites a topic.
func (c *Client) Create(ctx context.Context, topic string) error {
	template, err := c.WriteRoute(ctx, record.TemplateTopic)
	if err != nil {
		return err
	}
	template = slices.DeleteFunc(template, func(q Queue) bool { return q.ID != 0 })
	var refusal *Refusal
	creating := len(template)
	for _, q := range template {
		_, err := c.Send(ctx, Queue{topic, q.Broker, math.MaxInt32, q.Addr}, mq.RawRecord{Body: []byte{0}})
		if err != nil && !errors.As(err, &refusal) {
			return fmt.Errorf("creating topic %q: %s", topic, err.Error()) // It must not pass for the error of a real send.
		} else if err != nil && (refusal.Code == codeNoTopic || refusal.Code == codeNoPermission) {
			creating--
		}
	}
	for deadline := time.Now().Add(briefTimeout); ; outage.Pause(ctx, outage.MinPause) {
		queues, err := c.Route(ctx, topic)
		brokers := len(slices.DeleteFunc(queues, func(q Queue) bool { return q.ID != 0 }))
		late := creating == 0 || ctx.Err() != nil || time.Now().After(deadline)
		switch {
		case err == nil && (late || brokers >= creating):
			return nil
		case late && refusal != nil:
			return fmt.Errorf("%w, and %s", err, refusal.Error())
		case late:
			return err
		}
	}
}
