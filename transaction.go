package mq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// TxFunc decides the fate of a half message. An error means that it is not known yet.
// For a Check, half.System numbers the call under TRANSACTION_CHECK_TIMES.
type TxFunc func(ctx context.Context, half Record) (commit bool, err error)

// SendInTransaction ties a message to work outside the store. It stores m as a
// half message that no consumer sees, runs local, and then delivers or discards
// m as local says; either way it returns no error. The producer needs a Group.
//
// If local returns an error or panics, or the process dies, the half stays open
// for the Check of any open producer of that Group, and the error comes with
// the half's SendResult. It is checked, ever less often, until there is an answer.
//
// Shutdown waits for it as for a handler.
//
// A DedupKey counts from the commit. If it is known already, local does not run;
// of several open halves with one key, only the first to commit is delivered.
//
// m cannot have a delay or a UniqueKey. It enters its topic at the commit, so later
// messages with its OrderKey may pass it. A half is never checked while local runs.
func (p *Producer) SendInTransaction(ctx context.Context, m Message, local TxFunc) (SendResult, error) {
	halves := p.conn.transactor
	if halves == nil {
		return SendResult{}, p.conn.needBroker("SendInTransaction")
	} else if p.opts.Group == "" || local == nil {
		return SendResult{}, errs.New(ErrInvalid, "SendInTransaction needs a producer Group and a local function")
	} else if err := halves.BeginTransaction(); err != nil {
		return SendResult{}, err
	}
	defer halves.EndTransaction()
	s := &sending{producer: p}
	err := p.add(ctx, s, &m, sendMode{half: true, waits: true, born: p.conn.appender.Now()})
	if err == nil {
		err = p.conn.appender.Append(ctx, &s.request)
	}
	if err != nil {
		return SendResult{}, s.fail(err)
	}
	half := &s.request.Drafts[0]
	if half.Result.Duplicate {
		return s.succeed(), nil
	}
	defer halves.ReleaseHalf(half)
	result := s.succeed()

	var delivered *engine.Draft
	deliver, err := p.ask(ctx, local, half.Stored, 0)
	if err == nil {
		delivered, err = halves.ResolveHalf(context.WithoutCancel(ctx), half, deliver)
	}
	if err != nil {
		return result, fmt.Errorf("mq: half message %s stays open for Check: %w", result.ID, err)
	} else if delivered != nil {
		return resultOf(delivered), nil
	}
	return result, nil
}

// ask calls a TxFunc with a stored half. check numbers a call of Check, and is 0 for the local function.
func (p *Producer) ask(ctx context.Context, decide TxFunc, stored record.Record, check int) (deliver bool, err error) {
	var half Record
	if err := decodeStored(stored.Released(), &half); err != nil {
		return false, err
	}
	half.Topic = record.Namespace(p.opts.Namespace).Strip(half.Topic)
	if check > 0 {
		half.System = with(half.System, record.PropChecks, strconv.Itoa(check))
	}
	err = p.conn.guard.Catch("transaction function", func() (err error) {
		deliver, err = decide(ctx, half)
		return err
	})
	p.tracer.decided(&half, deliver, err, check > 0)
	return deliver, err
}

const (
	// checkPatience is how long a call of Check may run before the next starts beside it.
	checkPatience = time.Second
	// checkTimeout is how long a half's first Check may take. Each further one gets that much more.
	checkTimeout = time.Minute
	// fullRetry is how long checks and periodic messages pause after ErrFull.
	fullRetry = time.Second
)

// checkHalves runs Check on the group's halves as they fall due, until the producer closes.
func (p *Producer) checkHalves(checker engine.Checker) {
	defer checker.Close()
	for {
		half, err := checker.Next(p.life)
		if err == nil {
			outcome := make(chan error, 1)
			go p.check(checker, half, outcome)
			err = awaitOutcome(p.life, outcome, checkPatience)
		}
		if errors.Is(err, ErrFull) {
			err = awaitOutcome(p.life, nil, fullRetry)
		}
		if p.life.Err() != nil || errors.Is(err, ErrClosed) {
			return
		} else if err != nil {
			p.conn.guard.Log(slog.LevelError, "open transactions are no longer checked", slog.String("group", p.opts.Group), slog.Any("error", err))
			return
		}
	}
}

// awaitOutcome returns what outcome yields, or nil if patience or ctx ends first.
func awaitOutcome(ctx context.Context, outcome <-chan error, patience time.Duration) error {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-outcome:
		return err
	case <-timer.C:
	case <-ctx.Done():
	}
	return nil
}

// check asks Check about one half, stores the answer, and reports how storing it went.
func (p *Producer) check(checker engine.Checker, half engine.DueHalf, outcome chan<- error) {
	var deliver bool
	p.conn.guard.Run("Check", func() (err error) {
		if half.Record != nil { // Resolving a damaged half sets it aside.
			ctx, cancel := context.WithTimeout(p.life, time.Duration(half.Check)*checkTimeout)
			defer cancel()
			deliver, err = p.ask(ctx, p.opts.Check, half.Record, half.Check)
		}
		return err
	}, func(unknown error, _ bool) {
		var err error
		switch {
		case unknown == nil:
			_, err = checker.Resolve(context.Background(), half.Offset, deliver)
		case p.life.Err() == nil: // A check that Close cut short does not count.
			err = checker.CountUnknown(context.Background(), half.Offset)
			if p.opts.MaxChecks == 0 { // With MaxChecks, the half ends up in a topic, and needs no warning.
				p.conn.guard.Log(slog.LevelWarn, "Check has no answer, so a half message stays open",
					slog.String("group", p.opts.Group), slog.Int64("offset", half.Offset), slog.Any("error", unknown))
			}
		}
		checker.Release(half.Offset)
		outcome <- err
	})
}
