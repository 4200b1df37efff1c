package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/outage"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// maxPull is the most records that a broker gives in one answer. It also
	// stops at 256 KiB, unless the first record alone is larger.
	maxPull = 32
	// pullHold is how long a broker may wait for a message. It is well within silenceLimit.
	pullHold = 10 * time.Second

	// These are bits of a pull's sysFlag.
	pullMayWait, pullHasFilter = 2, 4
)

// ErrDamaged says that the first record of a pull cannot be read.
var ErrDamaged = errors.New("the broker's record is damaged")

func (c *Client) fieldsFor(q Queue) map[string]string {
	return map[string]string{"consumerGroup": c.opts.Group, "topic": q.Topic, "queueId": strconv.Itoa(q.ID), "bname": q.Broker}
}

// Offset returns the group's offset in a queue, or 0 if it has none.
func (c *Client) Offset(ctx context.Context, q Queue) (int64, error) { return c.offset(ctx, q) }

// offset takes some further response codes to mean that the group has no offset.
func (c *Client) offset(ctx context.Context, q Queue, none ...int32) (int64, error) {
	response, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askOffset, Fields: c.fieldsFor(q)}, append(none, codeNoOffset)...)
	if err != nil || response.Code != codeOK {
		return 0, err
	}
	offset, err := integer(response, "offset")
	return max(offset, 0), err
}

// OffsetAt returns the offset of a queue's first record that was stored at or after
// a time in Unix milliseconds. A 4.x broker may give the one before it.
func (c *Client) OffsetAt(ctx context.Context, q Queue, storeTime int64) (int64, error) {
	fields := c.fieldsFor(q)
	delete(fields, "consumerGroup")
	fields["timestamp"] = strconv.FormatInt(storeTime, 10)
	response, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askOffsetAt, Fields: fields})
	if err != nil {
		return 0, err
	}
	offset, err := integer(response, "offset")
	return max(offset, 0), err
}

// End returns the offset that a queue's next record will get.
func (c *Client) End(ctx context.Context, q Queue) (int64, error) {
	fields := c.fieldsFor(q)
	delete(fields, "consumerGroup")
	response, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askEnd, Fields: fields})
	if err != nil {
		return 0, err
	}
	return integer(response, "offset")
}

// AwaitIndexed waits, for a few seconds at most, until a broker's queues have all the records that it
// has confirmed by now. It returns at once if the broker does not say how far it is.
func (c *Client) AwaitIndexed(ctx context.Context, addr string) {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	for goal := int64(math.MaxInt64); ; outage.Pause(ctx, outage.MinPause) {
		var status struct {
			Table struct {
				End    int64 `json:"commitLogMaxOffset,string"`
				Behind int64 `json:"dispatchBehindBytes,string"`
			}
		}
		response, err := c.call(ctx, briefTimeout, addr, frame.Command{Code: askStatus})
		if err != nil || json.Unmarshal(response.Body, &status) != nil {
			return
		}
		goal = min(goal, status.Table.End)
		if status.Table.End-status.Table.Behind >= goal {
			return
		}
	}
}

// Commit tells the cluster that the group has finished all before an offset.
func (c *Client) Commit(ctx context.Context, q Queue, offset int64) error {
	return c.commit(ctx, q, offset)
}

func (c *Client) commit(ctx context.Context, q Queue, offset int64, ignored ...int32) error {
	fields := c.fieldsFor(q)
	fields["commitOffset"] = strconv.FormatInt(offset, 10)
	_, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askCommit, Fields: fields}, ignored...)
	return err
}

// Pulled is the answer to a pull.
type Pulled struct {
	// Records are as the broker stores them, so their bodies may be compressed.
	Records []mq.RawRecord
	// Size is the length of the encoded records, which is less than [frame.MaxSize].
	Size int64
	// Next is where to pull next. If the queue does not have the offset that
	// was asked for, it is where the broker says to go on.
	Next int64
	// First is the offset of the queue's oldest record, and End the offset that its next will get.
	First, End int64

	moved bool
}

// Pull returns some of a queue's records from an offset on. If there are none
// yet and wait is set, it waits a few seconds for them.
func (c *Client) Pull(ctx context.Context, q Queue, offset int64, wait bool) (Pulled, error) {
	flags := pullHasFilter
	if wait {
		flags |= pullMayWait
	}
	return c.pull(ctx, q, offset, maxPull, flags)
}

// Peek is a Pull of one record that does not wait.
func (c *Client) Peek(ctx context.Context, q Queue, offset int64) (Pulled, error) {
	p, err := c.pull(ctx, q, offset, 1, pullHasFilter)
	if p.moved && p.First <= offset && offset < p.End {
		// A 5.x broker answers the first pull after a reset of offsets with the new offset alone.
		return c.pull(ctx, q, offset, 1, pullHasFilter)
	}
	return p, err
}

func (c *Client) pull(ctx context.Context, q Queue, offset int64, count, flags int) (Pulled, error) {
	fields := c.fieldsFor(q)
	fields["queueOffset"], fields["maxMsgNums"] = strconv.FormatInt(offset, 10), strconv.Itoa(count)
	fields["sysFlag"], fields["commitOffset"] = strconv.Itoa(flags), "0"
	fields["suspendTimeoutMillis"] = strconv.FormatInt(pullHold.Milliseconds(), 10)
	fields["subscription"], fields["expressionType"], fields["subVersion"] = "*", "TAG", "0"
	response, err := c.call(ctx, longTimeout, q.Addr, frame.Command{Code: askPull, Fields: fields}, codeNoNewMessage, codePullAgain, codeOffsetMoved)
	if err != nil {
		return Pulled{}, err
	}
	return parsePull(response)
}

func parsePull(response *frame.Command) (Pulled, error) {
	next, nextErr := integer(response, "nextBeginOffset")
	first, firstErr := integer(response, "minOffset")
	end, endErr := integer(response, "maxOffset")
	if err := cmp.Or(nextErr, firstErr, endErr); err != nil {
		return Pulled{}, err
	}
	p := Pulled{Size: int64(len(response.Body)), Next: next, First: first, End: end, moved: response.Code == codeOffsetMoved}
	for rest := response.Body; len(rest) > 0; {
		size := len(rest)
		if size >= 4 {
			size = int(min(uint32(size), binary.BigEndian.Uint32(rest)))
		}
		var r mq.RawRecord
		err := r.UnmarshalBinary(rest[:size])
		if err != nil && len(p.Records) == 0 {
			return Pulled{}, fmt.Errorf("%w: %w", ErrDamaged, err)
		} else if err != nil {
			p.Next = p.Records[len(p.Records)-1].QueueOffset + 1 // The next pull reports the damage.
			break
		}
		p.Records, rest = append(p.Records, r), rest[size:]
	}
	return p, nil
}

func integer(response *frame.Command, field string) (int64, error) {
	n, err := strconv.ParseInt(response.Fields[field], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the broker's answer has no number in its field %s: %w", field, err)
	}
	return n, nil
}
