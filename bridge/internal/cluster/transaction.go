package cluster

import (
	"cmp"
	"context"
	"strconv"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// Half is the message of an open transaction, and where a broker keeps it.
type Half struct {
	Stored
	Addr, Broker string
	Record       mq.RawRecord
	// Checked says that the broker has asked about it.
	Checked bool
}

func parseCheck(addr string, check *frame.Command) (Half, error) {
	h := Half{Addr: addr, Broker: check.Fields["bname"], Checked: true}
	var queueErr, logErr error
	h.QueueOffset, queueErr = integer(check, "tranStateTableOffset")
	h.LogOffset, logErr = integer(check, "commitLogOffset")
	err := cmp.Or(queueErr, logErr, h.Record.UnmarshalBinary(check.Body))
	return h, err
}

// OfferChecks tells a broker that the client answers for a producer group's open transactions.
// It must be called again within two minutes, and after the connection has ended.
func (c *Client) OfferChecks(ctx context.Context, addr, group string) error {
	return c.beat(ctx, addr, heartbeat{c.opts.ID, []producer{{group}}, []consumer{}})
}

// EndTransaction delivers or discards a half, and waits until the broker has done so.
func (c *Client) EndTransaction(ctx context.Context, h Half, deliver bool) error {
	const commit, rollBack = "8", "12"
	outcome, id := rollBack, h.Record.Property(record.PropID)
	if deliver {
		outcome = commit
	}
	fields := map[string]string{
		"producerGroup": h.Record.Property(record.PropProducer), "topic": h.Record.Topic, "msgId": id, "transactionId": id,
		"tranStateTableOffset": strconv.FormatInt(h.QueueOffset, 10), "commitLogOffset": strconv.FormatInt(h.LogOffset, 10),
		"commitOrRollback": outcome, "fromTransactionCheck": strconv.FormatBool(h.Checked),
	}
	if h.Broker != "" {
		fields["bname"] = h.Broker
	}
	_, err := c.call(ctx, longTimeout, h.Addr, frame.Command{Code: askEndTransaction, Fields: fields})
	return err
}
