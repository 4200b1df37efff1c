package remoting

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// These limit a JSON body. They leave room for a heartbeat of maxGroups groups.
const (
	maxJSONBytes  = 4 << 20
	maxJSONValues = 1 << 17
)

// request reads a command's fields. The first that is missing or unreadable
// sets err, which a handler checks once it has read them all.
type request struct {
	*frame.Command
	err     error
	fault   Fault
	memory  int    // It estimates the bytes that the request holds.
	endTurn func() // It is set between beginRead and endRead.
}

// beginRead waits for the request's turn to build a large response. Answering ends the turn.
func (r *request) beginRead(ctx context.Context, c *conn, l lane) (err error) {
	r.endTurn, err = c.awaitTurn(ctx, l)
	return err
}

func (r *request) endRead() {
	if r.endTurn != nil {
		r.endTurn()
		r.endTurn = nil
	}
}

func (r *request) text(name string) string {
	value := r.Fields[name]
	if value == "" && r.err == nil {
		r.err = fmt.Errorf("the request lacks the field %s", name)
	}
	return value
}

func (r *request) number(name string, bits int) int64 {
	n, err := strconv.ParseInt(r.text(name), 10, bits)
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("the field %s is %.40q, which is not a %d-bit integer", name, r.Fields[name], bits)
	}
	return n
}

func (r *request) int64(name string) int64 { return r.number(name, 64) }
func (r *request) int32(name string) int32 { return int32(r.number(name, 32)) }
func (r *request) bool(name string) bool   { return isTrue(r.Fields[name]) }

func (r *request) int32Or(name string, absent int32) int32 {
	if r.Fields[name] == "" {
		return absent
	}
	return r.int32(name)
}

// time reads Unix milliseconds. Clients write "never" as the largest number.
func (r *request) time(name string) time.Time {
	const year9999 = 253402300799999
	return time.UnixMilli(min(max(r.int64(name), 0), year9999))
}

func (r *request) queue() queue {
	return queue{brokerName, r.int32("queueId"), r.text("topic")}
}

// decodeBody reads a request's JSON body, unless that would take too much memory.
func decodeBody[T any](c *conn, r *request, into *T) error {
	if len(r.Body) > maxJSONBytes {
		return fmt.Errorf("the request's body is %d bytes, and the limit is %d", len(r.Body), maxJSONBytes)
	}
	if frame.HasMoreValues(r.Body, maxJSONValues) {
		return fmt.Errorf("the request's body has more than the limit of %d JSON values", maxJSONValues)
	}
	if len(r.Body) > smallFrame {
		c.expanding.Lock()
		defer c.expanding.Unlock()
	}
	if err := json.Unmarshal(r.Body, into); err != nil {
		return fmt.Errorf("the request's body is unreadable: %w", err)
	}
	return nil
}
