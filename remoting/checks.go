package remoting

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	checkTimeout = 3 * time.Second
	// RocketMQ gives up on a half after maxChecks.
	maxChecks = 15
)

// checks carries the store's questions about open halves to producers on the
// wire. A group has a checker only while one is connected, so that no half
// uses up its checks with nobody to ask.
type checks struct {
	broker    *mq.Broker
	interval  time.Duration
	producers func(group string) []peer

	waiting sync.Map // It maps a half's log offset to a chan int32, for its outcome.

	mu     sync.Mutex
	groups map[string]*checker
}

type checker struct {
	producer *mq.Producer // It is nil if the store refused the group.
	conns    int
}

// join notes one more connection of a group. If it returns an error, the
// group's transactions will not be checked.
func (cs *checks) join(group string) (err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.groups[group] == nil {
		k := &checker{}
		k.producer, err = cs.broker.NewProducer(mq.ProducerOptions{
			Group: storedGroup(group), CheckInterval: cs.interval, MaxChecks: maxChecks,
			Check: func(ctx context.Context, half mq.Record) (bool, error) { return cs.check(ctx, group, half) },
		})
		cs.groups[group] = k
	}
	cs.groups[group].conns++
	return err
}

func (cs *checks) leave(group string) {
	cs.mu.Lock()
	k := cs.groups[group]
	k.conns--
	last := k.conns == 0
	if last {
		delete(cs.groups, group)
	}
	cs.mu.Unlock()
	if last && k.producer != nil {
		_ = k.producer.Close() // It sent nothing.
	}
}

var errUndecided = errors.New("the producer has not decided")

// check asks one producer of the group, which answers with a request of its own.
func (cs *checks) check(ctx context.Context, group string, half mq.Record) (commit bool, err error) {
	producers := cs.producers(group)
	if len(producers) == 0 {
		return false, errUndecided
	}
	asked := producers[rand.IntN(len(producers))]
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	outcome := make(chan int32, 1)
	cs.waiting.Store(half.CommitLogOffset, outcome)
	defer cs.waiting.CompareAndDelete(half.CommitLogOffset, outcome)
	if err := asked.whenRoom(ctx, func() error { return askAbout(asked.conn, half) }); err != nil {
		return false, err
	}
	select {
	case o := <-outcome:
		if o == outcomeCommit || o == outcomeRollback {
			return o == outcomeCommit, nil
		}
	case <-asked.open.Done():
	case <-ctx.Done():
	}
	return false, errUndecided
}

// answer passes a producer's outcome to the check that waits for it, if one does.
func (cs *checks) answer(logOffset int64, outcome int32) {
	waiter, ok := cs.waiting.LoadAndDelete(logOffset)
	if ok {
		waiter.(chan int32) <- outcome
	}
}

// askAbout sends a producer the question of what became of a half.
func askAbout(c *conn, half mq.Record) error {
	raw, err := c.recordAt(half.CommitLogOffset)
	if err != nil {
		return err
	}
	raw.Topic, raw.QueueID = half.Topic, half.QueueID
	raw.SetProperty(record.PropChecks, half.System[record.PropChecks])
	body, err := c.appendRecord(nil, raw)
	if err != nil {
		return err
	}
	return c.notify(&frame.Command{Code: askCheckTransaction, Body: body, Fields: fields{
		"tranStateTableOffset": decimal(half.QueueOffset), "commitLogOffset": decimal(half.CommitLogOffset),
		"msgId": half.ID, "transactionId": half.ID, "offsetMsgId": record.OffsetID(c.local, half.CommitLogOffset),
	}})
}
