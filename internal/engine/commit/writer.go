package commit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

// A commit takes no further operation once it has this much. Each row may have bbolt rewrite a page.
const (
	MaxBytes = 4 << 20
	maxRows  = 2048
	maxGroup = 1 << 20
)

// errNotAdmitted drops a batch that has crossed its line.
var errNotAdmitted = errors.New("mq: the batch was not admitted")

// writer is the part of a Queue that belongs to whoever holds the role.
type writer struct {
	role  chan struct{} // held while it has a token
	parts Parts
	room  Room
	jobs  []*scheduledJob

	head        store.Head // that of the last commit
	failed      error
	waiting     []*Request // those that have left the inbox
	groupLimit  int        // how many of them may share a commit; halved when they find no room together
	crowded     bool       // the last commit with requests had several
	wasAlone    bool       // the last request was Alone, so the jobs must not be left out again
	asleepUntil int64
	pausedUntil int64 // no commit of the writer's own comes sooner, since the disk was full
}

// scheduledJob is a Job, and whether it waits for room.
type scheduledJob struct {
	Job
	need    *Need // what it has found no room for in the last commit
	retryAt int64 // room is not looked for again before this
	triedAt int64 // the number of the last commit before room was looked for
}

// run commits what waits, all at once, until the inbox closes.
func (q *Queue) run() {
	defer close(q.stopped)
	q.role <- struct{}{}
	for {
		var closed bool
		q.waiting, closed = q.inbox.drain(q.waiting)
		switch {
		case len(q.waiting) > 0:
		case closed:
			q.closeErr = q.commitClosing()
			return
		case q.sleepUntilDuty():
			continue
		}
		q.awaitSenders(q.commitNext())
	}
}

// sleepUntilDuty reports false, at once, if a commit is due already.
func (q *Queue) sleepUntilDuty() bool {
	due := q.nextDuty()
	if due <= q.clock.Now().Millis() {
		return false
	}
	q.asleepUntil = due
	<-q.role
	_ = q.clock.Await(context.Background(), q.inbox.kick, due)
	q.role <- struct{}{}
	return true
}

// nextDuty returns when the writer must commit although nobody asks.
func (q *Queue) nextDuty() int64 {
	if q.failed != nil {
		return clock.Never
	}
	due, now := q.commitAt.Load(), q.clock.Now()
	for _, job := range q.jobs {
		switch {
		case job.need == nil:
			due = min(due, job.Due(now))
		case job.triedAt != q.store.Commits() || !q.room.IsPastQuota(*job.need):
			due = min(due, job.retryAt) // Unlike the quota, the disk may gain room without a commit.
		}
	}
	return max(due, q.pausedUntil)
}

// awaitSenders lets the callers just released come back with their next sends. Otherwise they
// would split into groups that take turns at the disk. It sleeps until each has run, since
// a writer that only yields may keep their thread off the processor. Then it yields while more arrive.
func (q *Queue) awaitSenders(expected int64) {
	const patience = 32
	q.released.await()
	for seen, idle := int64(-1), 0; idle < patience; idle++ {
		queued := q.inbox.queued.Load()
		if queued >= expected {
			return
		} else if queued > seen {
			seen, idle = queued, 0
		}
		runtime.Gosched()
	}
}

// commitInline reports whether it has left the Queue's goroutine nothing new to do.
func (q *Queue) commitInline() bool {
	select {
	case q.role <- struct{}{}:
	default:
		return false
	}
	defer func() { <-q.role }()
	if q.crowded {
		return false
	}
	q.waiting, _ = q.inbox.drain(q.waiting)
	if len(q.waiting) > 0 {
		q.commitNext()
	}
	return len(q.waiting) == 0 && q.nextDuty() >= q.asleepUntil
}

// commitNext ends some of the waiting requests, and returns how many to expect for the next commit.
func (q *Queue) commitNext() (expected int64) {
	q.room.Relieve()
	q.makeRoomForJobs()
	ended, err := q.commitWaiting()
	if ended > 0 {
		q.crowded = ended > 1
	}
	expected = q.inbox.queued.Load()
	expected += q.end(q.waiting[:ended], err)
	q.waiting = slices.Delete(q.waiting, 0, ended)
	return expected
}

// commitWaiting commits or refuses the first few waiting requests, and returns how many.
func (q *Queue) commitWaiting() (int, error) {
	group := q.waiting[:min(len(q.waiting), q.groupLimit)]
	alone := len(group) > 0 && group[0].Alone
	if alone && q.wasAlone && q.nextDuty() <= q.clock.Now().Millis() {
		_, _, _ = q.commit(Routine, true, nil) // The next commit meets any error again.
	}
	q.wasAlone = alone
	applied, need, err := q.commit(Routine, !alone, group)
	if need != nil {
		// What was due, and what has been acked, must not wait for them. The next commit meets any error again.
		_, _, _ = q.commit(Routine, true, nil)
		applied, need, err = q.commit(Routine, false, group[:applied])
	}
	for need != nil {
		err = q.room.Make(*need)
		if err != nil && applied == 1 {
			return 1, err
		} else if err != nil {
			applied /= 2
			q.groupLimit = applied
		}
		applied, need, err = q.commit(Routine, false, group[:applied])
	}
	q.groupLimit = min(2*q.groupLimit, maxGroup)
	return applied, err
}

func (q *Queue) makeRoomForJobs() {
	for _, job := range q.jobs {
		if job.need != nil && job.retryAt <= q.clock.Now().Millis() && q.room.Make(*job.need) != nil {
			job.retryAt, job.triedAt = q.clock.Now().After(FullPause), q.store.Commits()
		}
	}
}

// end reports the outcomes of requests, and returns how many callers that wakes.
func (q *Queue) end(requests []*Request, commitErr error) (woken int64) {
	var freed int64
	for _, r := range requests {
		if !r.take() {
			continue
		}
		err := cmp.Or(commitErr, r.err)
		if err != nil && errors.Is(err, errs.Full) {
			err = &ownFull{err, q}
		}
		if r.done == nil {
			freed += r.weight()
			_ = r.Op.Done(err)
			continue
		}
		r.err = r.Op.Done(err)
		q.released.release(r)
		woken++
	}
	if freed > 0 {
		q.inbox.free(freed)
	}
	return woken
}

// commitClosing stores the closing state twice, because bbolt falls back to the
// commit before the last if one of its two meta pages is damaged.
func (q *Queue) commitClosing() error {
	_, _, err := q.commit(Closing, true, nil)
	if err == nil {
		_, _, err = q.commit(Closing, true, nil)
	}
	return err
}

// CommitNow is for code that runs on the writer between commits, or on a Queue that has not
// started. It commits what step does, or if that is nil what the jobs do, and asks for no room.
// It returns the batch's Progress.
func (q *Queue) CommitNow(purpose Purpose, step func(*Batch)) (progress bool, err error) {
	b, err := q.write(purpose, func(b *Batch) {
		if step == nil {
			q.runJobs(b)
		} else {
			step(b)
		}
	})
	return err == nil && b.Progress, err
}

// commit makes one commit of the first few of some requests, and returns how many it has applied.
// If they need room, nothing has been stored. Otherwise an error is the outcome of them all.
func (q *Queue) commit(purpose Purpose, withJobs bool, requests []*Request) (applied int, need *Need, err error) {
	applied = min(len(requests), 1)
	_, err = q.write(purpose, func(b *Batch) {
		var size int64
		for i := 0; i < len(requests) && size < MaxBytes; i++ {
			size += requests[i].Bytes
		}
		b.Expect(size)
		if withJobs {
			q.runJobs(b)
		}
		need = applyAll(b, requests, &applied)
		if need != nil {
			store.Check(errNotAdmitted)
		}
	})
	return applied, need, err
}

func (q *Queue) runJobs(b *Batch) {
	for _, job := range q.jobs {
		b.blocked = nil
		job.Run(b)
		if b.Purpose == Routine {
			job.need = b.blocked
		}
	}
}

// applyAll applies requests until the batch is full, and returns what they need if they are not admitted.
func applyAll(b *Batch, requests []*Request, applied *int) *Need {
	start, need, wrote := b.Mark(), Need{Line: space.Freeing}, false
	for i, r := range requests {
		before := b.Mark()
		if i > 0 && (r.Alone || requests[0].Alone || !b.takes(r, start, before)) {
			break
		}
		*applied = i + 1
		if !r.take() {
			continue
		}
		b.line, b.optional = space.New, false
		r.err = r.Op.Apply(b)
		if b.Mark() != before {
			wrote, need.Line, need.MayDrop = true, min(need.Line, b.line), need.MayDrop || !b.optional
		}
	}
	if !wrote {
		return nil
	}
	return b.admit(start, need)
}

// takes reports whether a further request may join those applied between two marks.
func (b *Batch) takes(r *Request, start, now store.Mark) bool {
	return now.Appended-start.Appended+r.Bytes <= MaxBytes && now.Rows-start.Rows < maxRows && b.HasRoomFor(r.Bytes)
}

// write runs the stages from Apply to Publish. An error means that nothing took effect, unless it is errs.Failed.
func (q *Queue) write(purpose Purpose, apply func(*Batch)) (*Batch, error) {
	if q.failed != nil {
		return nil, q.failed
	}
	if purpose != Routine { // It is folded in line, and may replace chunks.
		q.store.AwaitFold()
	}
	b := q.newBatch(purpose)
	err := q.store.Write(func(batch *store.Batch) store.Head {
		b.Batch = batch
		apply(b)
		b.EndChunk()
		if purpose != Routine {
			b.Fold()
		}
		if purpose == Opening || purpose == Closing {
			b.ForceCommit()
		}
		q.commitAt.Store(clock.Never)
		q.parts.Save(b)
		return b.Head
	})
	switch {
	case err == nil:
		q.head = b.Head
	case errors.Is(err, errNotAdmitted):
	case errors.Is(err, errs.Full):
		q.pausedUntil = q.clock.Now().After(FullPause)
		q.commitAt.Store(0)
	case errors.Is(err, errs.Corrupt), errors.Is(err, errs.Failed):
		q.Fail(err)
	default:
		err = errs.New(errs.Failed, "reopen the store: %w", err)
		q.Fail(err)
	}
	if err == nil && purpose == Routine {
		q.pausedUntil = 0
	}
	q.parts.Publish(b, err)
	for _, fn := range b.onPublish {
		fn(err == nil)
	}
	return b, err
}

// Fail refuses all later operations. It is for the writer.
func (q *Queue) Fail(err error) {
	q.log(slog.LevelError, "writes are refused until the store is reopened", slog.Any("error", err))
	q.failed = err
	q.inbox.refuse(err)
	q.parts.Failed(err)
}
