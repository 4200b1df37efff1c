package remoting

import (
	"errors"
	"fmt"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// handleResetOffsets moves a group in all the queues of a topic, or in the one that a 5.x client names.
func handleResetOffsets(c *conn, r *request) (*frame.Command, error) {
	topic, group, id := r.text("topic"), r.text("group"), r.int32Or("queueId", -1)
	if r.err != nil {
		return nil, r.err
	}
	reset := resetTopic
	if id >= 0 {
		reset = resetQueue
	}
	table, err := reset(c, r, group, queue{brokerName, id, topic})
	if err != nil {
		return nil, err
	}
	body := table.body()
	for _, p := range c.members(group) {
		err = errors.Join(err, p.notify(&frame.Command{Code: askResetOffsets, Body: body, Fields: fields{
			"topic": topic, "group": group, "timestamp": decimal(r.int64("timestamp")), "isForce": fmt.Sprint(id >= 0 || r.bool("isForce")),
		}}))
	}
	return &frame.Command{Body: body}, err
}

// resetTopic returns where a group's live members are to move; they then store
// the new offsets themselves. Unless forced, it only rewinds.
func resetTopic(c *conn, r *request, group string, all queue) (offsetTable, error) {
	var table offsetTable
	err := c.eachQueue(all.Topic, func(q queue, first, next int64) error {
		target, err := offsetAtTimestamp(c, r, q, next)
		if err != nil {
			return err
		}
		if !r.bool("isForce") {
			current, err := c.log.Offset(group, q.Topic, q.ID)
			if ignoreNotFound(err) != nil {
				return err
			}
			target = min(target, max(current, first))
		}
		table.add(q, decimal(target))
		return nil
	})
	if err == nil && len(c.members(group)) == 0 {
		return nil, offline(group)
	}
	return table, err
}

// resetQueue moves a group in one queue, in either direction. Like a 5.x broker
// it stores the offset itself, so the group needs no live member. It stores none
// for an unknown or broadcasting group, which would keep the topic's messages for good.
func resetQueue(c *conn, r *request, group string, q queue) (offsetTable, error) {
	n, err := c.openTopic(q.Topic)
	if err != nil {
		return nil, err
	}
	if q.ID >= n {
		return nil, noSuchQueue(q, n)
	}
	first, next, err := c.bounds(q)
	if err != nil {
		return nil, err
	}
	target, err := offsetAtTimestamp(c, r, q, next)
	if offset := r.Fields["offset"]; offset != "" && offset != "-1" {
		target = r.int64("offset")
	}
	if err := errors.Join(err, r.err); err != nil {
		return nil, err
	}
	if target < first || target > next {
		return nil, fmt.Errorf("offset %d is outside queue %d of topic %q, which goes from %d to %d", target, q.ID, q.Topic, first, next)
	}
	var table offsetTable
	table.add(q, decimal(target))
	members := c.members(group)
	if len(members) > 0 && members[0].consumers[group].broadcasts() {
		return table, nil
	}
	groups, err := allGroups(c)
	if err != nil {
		return nil, err
	}
	if _, known := groups[group]; !known {
		return nil, refuse(codeNoGroup, "group %.300q does not exist", group)
	}
	return table, c.commit(group, q, target)
}

// offsetAtTimestamp returns the offset at a request's timestamp, of which -1 stands for the end.
func offsetAtTimestamp(c *conn, r *request, q queue, end int64) (int64, error) {
	if r.int64("timestamp") == -1 || r.err != nil {
		return end, r.err
	}
	offset, err := c.log.OffsetAt(q.Topic, q.ID, r.time("timestamp"))
	return offset, ignoreNotFound(err)
}
