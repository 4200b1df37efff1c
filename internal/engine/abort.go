package engine

import (
	"context"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// Abort ends the message with an id or a unique key, and its retries, for every group that has not finished them.
func (e *Engine) Abort(ctx context.Context, topic, name string) error {
	return e.queue.Do(ctx, e.aborting(topic, name))
}

func (e *Engine) aborting(topic, name string) commit.Func {
	return func(b *commit.Batch) error {
		tx := e.log.In(b)
		t := tx.Topic(topic)
		if t == nil {
			return topics.NoTopic(topic)
		}
		b.UpTo(space.Freeing)
		found, known := tx.Find(t, name)
		aborted, id := known && tx.Withdraw(t, found.Offset, group.Aborted), name
		if known {
			id = found.ID
		}
		for _, retries := range e.groups.RetryTopics(t) {
			aborted = tx.AbortRetries(retries, topic, id) || aborted
		}
		switch {
		case aborted:
			return nil
		case known:
			return errs.New(errs.NotFound, "message %.64q of topic %q has ended for every group", name, topic)
		}
		return errs.New(errs.NotFound, "topic %q has no message with the ID or UniqueKey %.64q", topic, name)
	}
}

// allReplaced reports whether appending has only put drafts in the places of other messages.
func allReplaced(drafts []Draft) bool {
	for i := range drafts {
		if drafts[i].Result.Replaced == "" {
			return false
		}
	}
	return len(drafts) > 0
}
