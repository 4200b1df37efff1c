package remoting

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// These are the outcomes of a transaction.
const (
	outcomeCommit   = 8
	outcomeRollback = 12
)

const (
	checkTimeout = 3 * time.Second
	// RocketMQ gives up on a half after maxChecks.
	maxChecks = 15
)

// The Go client's default group is a name that the engine reserves, so its
// halves are stored under an alias.
const defaultProducerAlias = "rmq_sys_" + record.DefaultProducerGroup

func storedGroup(producerGroup string) string {
	if producerGroup == record.DefaultProducerGroup {
		return defaultProducerAlias
	}
	return producerGroup
}

// checks carries the store's questions about open halves to producers on the
// wire. A group has a checker only while one is connected, so that no half
// uses up its checks with nobody to ask.
type checks struct {
	waiting sync.Map // It maps a half's log offset to a chan int32, for its outcome.

	mu     sync.Mutex
	groups map[string]*checker
}

type checker struct {
	producer *mq.Producer // It is nil if the store refused the group.
	conns    int
}

// joinChecks notes one more connection of a group. If it returns an error, the
// group's transactions will not be checked.
func (s *Server) joinChecks(group string) (err error) {
	s.checks.mu.Lock()
	defer s.checks.mu.Unlock()
	if s.checks.groups == nil {
		s.checks.groups = map[string]*checker{}
	}
	if s.checks.groups[group] == nil {
		k := &checker{}
		k.producer, err = s.broker.NewProducer(mq.ProducerOptions{
			Group: storedGroup(group), CheckInterval: s.opts.CheckInterval, MaxChecks: maxChecks,
			Check: func(ctx context.Context, half mq.Record) (bool, error) { return s.check(ctx, group, half) },
		})
		s.checks.groups[group] = k
	}
	s.checks.groups[group].conns++
	return err
}

func (s *Server) leaveChecks(group string) {
	s.checks.mu.Lock()
	k := s.checks.groups[group]
	k.conns--
	last := k.conns == 0
	if last {
		delete(s.checks.groups, group)
	}
	s.checks.mu.Unlock()
	if last && k.producer != nil {
		_ = k.producer.Close() // It sent nothing.
	}
}

var errUndecided = errors.New("the producer has not decided")

// check asks one producer of the group, which answers with a request of its own.
func (s *Server) check(ctx context.Context, group string, half mq.Record) (commit bool, err error) {
	producers := s.producers(group)
	if len(producers) == 0 {
		return false, errUndecided
	}
	asked := producers[rand.IntN(len(producers))]
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	outcome := make(chan int32, 1)
	s.checks.waiting.Store(half.CommitLogOffset, outcome)
	defer s.checks.waiting.CompareAndDelete(half.CommitLogOffset, outcome)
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

func handleEndTransaction(c *conn, r *request) (*frame.Command, error) {
	group, outcome := r.text("producerGroup"), r.int32("commitOrRollback")
	offset, queueOffset := r.int64("commitLogOffset"), r.int64("tranStateTableOffset")
	if r.err != nil {
		return nil, r.err
	}
	half, err := c.log.ReadAt(offset)
	if errors.Is(err, mq.ErrNotFound) {
		return nil, fmt.Errorf("no transaction is open at offset %d; it may have ended already", offset)
	} else if err != nil {
		return nil, err
	}
	if half.Property(record.PropProducer) != storedGroup(group) || half.QueueOffset != queueOffset {
		return nil, refuse(codeError, "the message at offset %d is not half %d of group %q", offset, queueOffset, group)
	}
	if outcome == outcomeCommit || outcome == outcomeRollback {
		if err := c.log.Resolve(c.ctx, offset, outcome == outcomeCommit); err != nil {
			return nil, err
		}
	} else {
		c.observe(Event{Kind: Undecided, Record: half})
	}
	waiter, ok := c.checks.waiting.LoadAndDelete(offset)
	if ok {
		waiter.(chan int32) <- outcome
	}
	return nil, nil
}
