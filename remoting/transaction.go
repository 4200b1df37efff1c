package remoting

import (
	"errors"
	"fmt"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// These are the outcomes of a transaction.
const (
	outcomeCommit   = 8
	outcomeRollback = 12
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
	c.checks.answer(offset, outcome)
	return nil, nil
}
