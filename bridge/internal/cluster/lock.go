package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// LockLease is how long a broker keeps a lock that is not renewed, even if its owner has died.
const LockLease = time.Minute

type lockedQueue struct {
	Topic  string `json:"topic"`
	Broker string `json:"brokerName"`
	ID     int    `json:"queueId"`
}

// Lock takes or renews the group's lock on a queue, and reports whether owner has it.
func (c *Client) Lock(ctx context.Context, q Queue, owner int64) (bool, error) {
	response, err := c.askAboutLock(ctx, askLock, q, owner)
	if err != nil {
		return false, err
	}
	var answer struct{ LockOKMQSet []lockedQueue }
	if err := json.Unmarshal(response.Body, &answer); err != nil {
		return false, fmt.Errorf("reading the locks from %s: %w", q.Addr, err)
	}
	return len(answer.LockOKMQSet) > 0, nil
}

// Unlock ends owner's lock on a queue, if it has one. Any member may do that for another.
func (c *Client) Unlock(ctx context.Context, q Queue, owner int64) error {
	_, err := c.askAboutLock(ctx, askUnlock, q, owner)
	return err
}

// askAboutLock puts the retry prefix before the group's name. A 5.x broker makes a dead letter of
// each retry of a group that holds a lock under its own name, and its access control drops the prefix.
func (c *Client) askAboutLock(ctx context.Context, code int32, q Queue, owner int64) (*frame.Command, error) {
	body, err := json.Marshal(struct {
		Group  string        `json:"consumerGroup"`
		Owner  string        `json:"clientId"`
		Queues []lockedQueue `json:"mqSet"`
	}{record.RetryPrefix + c.opts.Group, strconv.FormatInt(owner, 10), []lockedQueue{{q.Topic, q.Broker, q.ID}}})
	if err != nil {
		return nil, err
	}
	return c.call(ctx, briefTimeout, q.Addr, frame.Command{Code: code, Body: body})
}

// Mark is a number that a broker keeps for a group and a queue, as it does a [Claim]. It is 0 until it is set.
type Mark int

// Each Mark is the group's offset in the queue whose id is that much higher.
const (
	// Owner is who has locked the queue last.
	Owner Mark = 3_000_000
	// RetryCursor is one more than the offset in the retry topic before which the queue's retries are finished.
	RetryCursor Mark = 4_000_000
	// LatestNote is one more than the offset in the retry topic of the queue's latest note.
	LatestNote Mark = 5_000_000
)

// Mark returns one of a queue's marks.
func (c *Client) Mark(ctx context.Context, q Queue, m Mark) (int64, error) {
	return c.offset(ctx, q.plus(int(m)), codeNotLeader)
}

// SetMark sets one of a queue's marks.
func (c *Client) SetMark(ctx context.Context, q Queue, m Mark, value int64) error {
	err := c.commit(ctx, q.plus(int(m)), value)
	if refusal := new(Refusal); errors.As(err, &refusal) && refusal.Code == codeNotLeader {
		return fmt.Errorf("%q is a static topic, which keeps no marks: %w", q.Topic, errors.ErrUnsupported)
	}
	return err
}
