package remoting

import (
	"errors"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// bounds treats an unknown queue as an empty one, as RocketMQ does.
func (s *Server) bounds(q queue) (first, next int64, err error) {
	first, next, err = s.log.Bounds(q.Topic, q.ID)
	return first, next, ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if errors.Is(err, mq.ErrNotFound) {
		return nil
	}
	return err
}

// storeTime returns when the first record at or after an offset was stored, or 0.
func (s *Server) storeTime(q queue, offset int64) (int64, error) {
	records, err := s.log.Read(q.Topic, q.ID, max(offset, 0), 1)
	if len(records) == 0 {
		return 0, ignoreNotFound(err)
	}
	return records[0].StoreTimestamp, nil
}

func offsetResponse(offset int64, err error) (*frame.Command, error) {
	return &frame.Command{Fields: fields{"offset": decimal(offset)}}, err
}

func handleGetOffset(c *conn, r *request) (*frame.Command, error) {
	group, q := r.text("consumerGroup"), r.queue()
	if r.err != nil {
		return nil, r.err
	}
	if q.ID >= firstSpareQueue {
		return offsetResponse(c.settings.spareOffsets.get(group, q), nil)
	}
	first, _, err := c.bounds(q)
	if err != nil {
		return nil, err
	}
	offset, err := c.log.Offset(group, q.Topic, q.ID)
	switch {
	case !errors.Is(err, mq.ErrNotFound):
		return offsetResponse(max(offset, first), err) // A pull from below first costs the client 10 s.
	case first == 0:
		return offsetResponse(0, nil) // A new group reads all of a young queue.
	}
	return nil, refuse(codeNotFound, "group %q has no offset on queue %d of topic %q", group, q.ID, q.Topic)
}

func handleSetOffset(c *conn, r *request) (*frame.Command, error) {
	group, q, offset := r.text("consumerGroup"), r.queue(), r.int64("commitOffset")
	if r.err != nil {
		return nil, r.err
	}
	if _, err := c.openTopic(q.Topic); err != nil {
		return nil, err
	}
	if q.ID < firstSpareQueue {
		return nil, c.commit(group, q, offset)
	}
	if err := c.settings.spareOffsets.set(group, q, offset); err != nil {
		return nil, err
	}
	return updates.run(handleSaveSpareOffsets)(c, r)
}

func (s *Server) commit(group string, q queue, offset int64) error {
	if offset < 0 {
		return nil // The Go client sends this while it has no offset.
	}
	if err := s.FilterConflict(group); err != nil {
		return err
	}
	s.observe(Event{Kind: Progressed, Group: group, Record: mq.RawRecord{Topic: q.Topic, QueueID: q.ID, QueueOffset: offset}})
	return s.log.Commit(group, q.Topic, q.ID, offset)
}

func handleMinOffset(c *conn, r *request) (*frame.Command, error) {
	first, _, err := c.bounds(r.queue())
	return offsetResponse(first, errors.Join(r.err, err))
}

func handleMaxOffset(c *conn, r *request) (*frame.Command, error) {
	_, next, err := c.bounds(r.queue())
	return offsetResponse(next, errors.Join(r.err, err))
}

func handleOffsetAtTime(c *conn, r *request) (*frame.Command, error) {
	q, at := r.queue(), r.time("timestamp")
	if r.err != nil {
		return nil, r.err
	}
	offset, err := c.log.OffsetAt(q.Topic, q.ID, at)
	return offsetResponse(offset, ignoreNotFound(err))
}

func handleEarliestTime(c *conn, r *request) (*frame.Command, error) {
	q := r.queue()
	first, _, err := c.bounds(q)
	if err := errors.Join(r.err, err); err != nil {
		return nil, err
	}
	at, err := c.storeTime(q, first)
	if at == 0 {
		at = -1
	}
	return &frame.Command{Fields: fields{"timestamp": decimal(at)}}, err
}
