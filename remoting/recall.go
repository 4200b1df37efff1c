package remoting

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// recallHandle names a timer, for a 5.3 client that may want to recall it. Its text is
// RocketMQ's, "v1 topic broker due id" in base64, and then a log offset, which clients
// pass over. The offset tells apart the sends of one Java Message, which share an id.
type recallHandle struct {
	topic     string
	due       time.Time
	id        string
	logOffset int64 // negative in a handle that another broker gave out
}

func (h recallHandle) String() string {
	text := fmt.Appendf(nil, "v1 %s %s %d %s %d", h.topic, brokerName, h.due.UnixMilli(), url.PathEscape(h.id), h.logOffset)
	return base64.URLEncoding.EncodeToString(text)
}

var errBadHandle = refuse(codeIllegalOperation, "the recall handle is not one that the send of a timer has returned")

// parseRecallHandle leaves out the due time, since the store knows better whether a timer still waits.
func parseRecallHandle(encoded string) (recallHandle, error) {
	text, err := base64.URLEncoding.DecodeString(encoded)
	parts := strings.SplitN(string(text), " ", 6)
	if err != nil || len(parts) < 5 || parts[0] != "v1" {
		return recallHandle{}, errBadHandle
	}
	if parts[2] != brokerName {
		return recallHandle{}, refuse(codeIllegalOperation, "the recall handle is of broker %.100q, and this is %s", parts[2], brokerName)
	}
	h := recallHandle{topic: parts[1], logOffset: -1}
	h.id, err = url.PathUnescape(parts[4])
	if err == nil && len(parts) == 6 {
		h.logOffset, err = strconv.ParseInt(parts[5], 10, 64)
	}
	if err != nil {
		return recallHandle{}, errBadHandle
	}
	return h, nil
}

// recallableUntil returns when a timer is due. As in RocketMQ, a delay level
// and a retry cannot be recalled, so for them and all else it returns zero.
func recallableUntil(e *mq.Entry) time.Time {
	if e.DeliverAt.IsZero() || record.IsRetryTopic(e.Topic) {
		return time.Time{}
	}
	if level, _ := integerProperty(e, record.PropDelayLevel); level > 0 {
		return time.Time{}
	}
	return e.DeliverAt
}

// handleRecall cancels a timer. After a success, the message is never delivered.
func handleRecall(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	if _, err := c.queues(topic); err != nil {
		return nil, err
	}
	h, err := parseRecallHandle(r.Fields["recallHandle"])
	if err != nil {
		return nil, err
	}
	if h.topic != topic {
		return nil, refuse(codeIllegalOperation, "the recall handle is of topic %.300q, not %q", h.topic, topic)
	}
	err = h.cancel(c.ctx, c.broker)
	if errors.Is(err, mq.ErrNotFound) {
		return nil, refuse(codeIllegalOperation, "message %.100q does not wait for this timer: it has been delivered, recalled or rescheduled", h.id)
	}
	return &frame.Command{Fields: fields{"msgId": h.id, record.PropRegion: region}}, err
}

// cancel deletes the timer that the handle names.
func (h recallHandle) cancel(ctx context.Context, b *mq.Broker) error {
	if h.logOffset < 0 {
		return b.Cancel(ctx, h.topic, h.id)
	}
	waiting, err := b.Log().ReadAt(h.logOffset)
	if err != nil {
		return err
	}
	offsetID := record.OffsetID(waiting.StoreHost, h.logOffset)
	if h.id != offsetID && h.id != waiting.Property(record.PropID) {
		return mq.ErrNotFound // The handle is of another store, or from after a backup of this one.
	}
	return b.Cancel(ctx, h.topic, offsetID)
}
