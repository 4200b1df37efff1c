package engine

import (
	"context"
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/record"
)

// These change topics and groups. Each has a commit to itself, and changes nothing if that fails.

// CreateTopic is topics.Tx.Configure. It passes the first line, so that a program
// can still set up its topics when it starts on a full store.
func (e *Engine) CreateTopic(ctx context.Context, name string, queues int, maxAge time.Duration) error {
	return e.queue.DoAlone(ctx, func(b *commit.Batch) error {
		b.UpTo(space.Moving)
		b.Optional()
		return e.log.In(b).Configure(name, queues, maxAge)
	})
}

// EnsureTopic creates a topic unless it exists, and returns how many queues it has.
func (e *Engine) EnsureTopic(ctx context.Context, name string, queues int) (has int, err error) {
	err = e.queue.DoAlone(ctx, func(b *commit.Batch) error {
		b.UpTo(space.Moving)
		b.Optional()
		tx := e.log.In(b)
		has = len(tx.State(tx.Ensure(name, queues)).QueueEnds)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return has, nil
}

// DeleteTopic deletes a topic with its messages, its waits and its subscriptions.
func (e *Engine) DeleteTopic(ctx context.Context, name string) error {
	e.groups.ReadRetries(name)
	return e.retire(ctx, func(b *commit.Batch) error { return e.groups.DeleteTopic(b, name) })
}

// DeleteGroup deletes a group's subscriptions and its retry topic.
func (e *Engine) DeleteGroup(ctx context.Context, groupName string) error {
	return e.retire(ctx, func(b *commit.Batch) error { return e.groups.DeleteGroup(b, groupName) })
}

// Seek moves a group within a topic.
func (e *Engine) Seek(ctx context.Context, groupName, topic string, to Position) error {
	e.groups.ReadRetries(record.RetryPrefix + groupName)
	return e.retire(ctx, func(b *commit.Batch) error { return e.groups.Seek(b, groupName, topic, to) })
}

// retire makes a change that retires subscriptions, and waits for their rows to go.
func (e *Engine) retire(ctx context.Context, change commit.Func) error {
	e.groups.AwaitDeadLetters(ctx)
	err := e.queue.DoAlone(ctx, change)
	if err == nil {
		e.groups.AwaitPurge(ctx)
	}
	return err
}

// SetPaused stops or resumes a group's deliveries.
func (e *Engine) SetPaused(ctx context.Context, groupName string, paused bool) error {
	return e.queue.DoAlone(ctx, func(*commit.Batch) error { return e.groups.SetPaused(groupName, paused) })
}
