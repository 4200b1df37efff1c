package engine

import (
	"context"
	"time"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/timers"
)

// Transactor is what a Producer needs of a store for transactions, beyond appending their halves.
type Transactor interface {
	// BeginTransaction has Shutdown wait until EndTransaction.
	BeginTransaction() error
	EndTransaction()
	// ResolveHalf delivers or discards a half that Append has stored. It returns the delivered copy, if it knows that.
	ResolveHalf(ctx context.Context, half *Draft, deliver bool) (*Draft, error)
	// ReleaseHalf must follow the Append of a half. Until then, no Checker gets it.
	ReleaseHalf(half *Draft)
	// NewChecker returns a Checker of a producer group's open halves. Close must follow.
	NewChecker(group string, interval time.Duration, maxChecks int) Checker
}

// Checker hands out halves as they fall due for a check. Its other methods name one by its Offset.
type Checker interface {
	// Next waits for a half. Release must follow.
	Next(context.Context) (DueHalf, error)
	Resolve(ctx context.Context, offset int64, deliver bool) (*Draft, error)
	// CountUnknown notes a check that gave no answer.
	CountUnknown(ctx context.Context, offset int64) error
	Release(offset int64)
	Close()
}

// Transactor returns the engine's.
func (e *Engine) Transactor() Transactor { return transactor{e.Groups(), e.Halves()} }

type transactor struct {
	*delivery.Groups
	halves *timers.Halves
}

func (t transactor) ResolveHalf(ctx context.Context, half *Draft, deliver bool) (*Draft, error) {
	return t.halves.Resolve(ctx, half.Result.LogOffset, deliver)
}

func (t transactor) ReleaseHalf(half *Draft) { t.halves.Release(half.Result.LogOffset) }

func (t transactor) NewChecker(group string, interval time.Duration, maxChecks int) Checker {
	return struct {
		*timers.Checker
		*timers.Halves
	}{t.halves.NewChecker(group, interval, maxChecks), t.halves}
}

// DueHalf is a half as a Checker hands it out.
type DueHalf = timers.DueHalf
