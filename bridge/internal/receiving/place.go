package receiving

import (
	"context"
	"slices"

	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
)

// place gives the group a position in each of a topic's queues that has none. Only a new group begins
// at its Start. A queue or a topic that appears later is read from its beginning.
func (m *Member) place(ctx context.Context, queues []cluster.Queue, first bool) (err error) {
	queues = slices.DeleteFunc(slices.Clone(queues), func(q cluster.Queue) bool { return m.placed[q] })
	// These are read first, so that a member who places at the same time is at worst moved back.
	starts := make([]int64, len(queues))
	for i, q := range queues {
		if first {
			starts[i], err = m.startIn(ctx, q)
		}
		if err != nil {
			return err
		}
	}
	if m.opts.Broadcast {
		m.placeInMemory(queues, starts)
		return nil
	}
	// A broker's queue 0 is placed last, so its mark says that the group is not new.
	for _, q := range queues {
		if q.ID == 0 && first {
			mark, err := m.client.Mark(ctx, q, cluster.RetryCursor)
			if err != nil {
				return err
			} else if mark != 0 {
				clear(starts)
			}
		}
	}
	for i, q := range slices.Backward(queues) {
		if err := m.placeIn(ctx, q, starts[i]); err != nil {
			return err
		}
		m.placed[q] = true
	}
	return nil
}

func (m *Member) placeInMemory(queues []cluster.Queue, starts []int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, q := range queues {
		m.placed[q] = true
		q.Addr = ""
		m.positions[q] = max(m.positions[q], starts[i])
	}
}

// placeIn keeps what another kind of client has left: the group's offset, and its retries.
func (m *Member) placeIn(ctx context.Context, q cluster.Queue, start int64) error {
	retries, err := m.client.Offset(ctx, m.retriesAt(q))
	if err != nil {
		return err
	}
	mark, err := m.client.Mark(ctx, q, cluster.RetryCursor)
	if err != nil || mark != 0 {
		return err
	}
	offset, err := m.client.Offset(ctx, q)
	if err == nil && offset == 0 {
		err = m.client.Commit(ctx, q, start)
	}
	if err != nil {
		return err
	}
	return m.client.SetMark(ctx, q, cluster.RetryCursor, retries+1)
}

// startIn returns the offset of the member's Start in a queue.
func (m *Member) startIn(ctx context.Context, q cluster.Queue) (int64, error) {
	start := m.opts.Start
	if !start.Latest && (!start.Timed || start.Time.Unix() <= 0) {
		return 0, nil
	} else if q.ID == 0 {
		m.client.AwaitIndexed(ctx, q.Addr) // Otherwise what was sent just before would come after the start.
	}
	if start.Latest {
		return m.client.End(ctx, q)
	}
	return m.offsetSince(ctx, q, start.Time.UnixMilli())
}

// offsetSince returns the offset of a queue's first record that was stored at or after a Unix millisecond, or its end.
func (m *Member) offsetSince(ctx context.Context, q cluster.Queue, from int64) (int64, error) {
	// A 4.x broker gives any of the records nearest to a time, so this begins before it and reads on.
	offset, err := m.client.OffsetAt(ctx, q, from-1)
	for offset = max(offset-1, 0); err == nil; {
		var pulled cluster.Pulled
		pulled, err = m.client.Pull(ctx, q, offset, false)
		for _, r := range pulled.Records {
			if r.StoreTimestamp >= from {
				return r.QueueOffset, nil
			}
		}
		if pulled.Next == offset {
			break
		}
		offset = pulled.Next
	}
	return offset, err
}

// retriesAt returns the group's retry queue at a queue's broker.
func (m *Member) retriesAt(q cluster.Queue) cluster.Queue {
	q.Topic, q.ID = record.RetryPrefix+m.opts.Group, 0
	return q
}
