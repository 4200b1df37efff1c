package delivery

import (
	"context"
	"errors"
	"iter"

	"github.com/mq/mq/internal/engine/group"
)

// retriesPerCommit bounds the rows that RetryAt has in memory, and the commit that a send may share with it.
const retriesPerCommit = 1024

// RetryAt is RetryNow for those of the messages at some log offsets that await a retry, and returns how many did.
func (g *Groups) RetryAt(ctx context.Context, groupName string, offsets iter.Seq[int64]) (retried int, _ error) {
	retry := func(s *subscription, offset int64, status group.Status) error {
		if status != group.Waiting {
			return nil
		}
		err := s.state.RetryNow(offset, g.clock.Now().Steady())
		if err == nil {
			retried++
		}
		return err
	}
	if err := g.queue.Err(); err != nil {
		return 0, err
	} else if !g.Has(groupName) {
		return 0, NoGroup(groupName)
	}
	flushed := 0
	for offset := range offsets {
		_, err := g.actOn(groupName, offset, retry)
		if err == nil && retried == flushed+retriesPerCommit {
			flushed, err = retried, g.flushAnswer()
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return retried, err
		}
	}
	err := g.flushAnswer()
	return retried, err
}
