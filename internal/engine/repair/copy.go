package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/reclaim"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// Compact frees all that can be freed, and replaces the file with a copy of the rest.
func (p Parts) Compact(ctx context.Context, report Progress) error {
	// Acks free their messages only once they are stored.
	if err := p.Queue.Flush(ctx); err != nil {
		return err
	} else if err := p.Queue.Store().CheckPath(); err != nil {
		return err
	}
	// Traffic makes new garbage, so the passes are bounded by what there is now.
	passes := 8 + 8*p.Log.Used()/reclaim.Step
	c := &copier{Parts: p, meter: meter{ctx: ctx, report: report}}
	more, err := c.reclaim(passes, maxFreedInPlace)
	if more && err == nil {
		err = c.leaveGarbageBehind()
		if err == nil {
			_, err = c.reclaim(passes, math.MaxInt64)
		}
	}
	if err == nil {
		err = c.run(c.replace, nothingMore)
	}
	if err == nil {
		c.finish()
	}
	return err
}

// Each commit rewrites bbolt's list of free pages, so freeing much in place takes
// quadratic time. Past this, Compact first copies the log without its garbage.
const maxFreedInPlace = 32 << 20

func nothingMore() error { return nil }

// Backup writes a copy of the store as it is at one moment.
func (p Parts) Backup(ctx context.Context, w io.Writer, report Progress) error {
	c := &copier{Parts: p, meter: meter{ctx: ctx, report: report, total: p.Log.Used()}}
	var err error
	if p.ReadOnly {
		err = cmp.Or(p.Log.Read(func(*store.Snapshot) {}), ctx.Err())
		if err == nil {
			err = c.stream(w, p.Queue.Store().Contents())
		}
	} else {
		err = c.run(nothingMore, func() error {
			// A w that has stalled must not keep the copy on the disk once the caller has given up.
			contents := c.copy.Contents()
			stop := context.AfterFunc(ctx, c.discard)
			defer stop()
			err := c.stream(w, contents)
			if !stop() { // The copy may have been cut short under the stream.
				return ctx.Err()
			}
			return err
		})
	}
	if err == nil {
		c.finish()
	}
	return err
}

// copier drives a store.Copy beside the writer.
type copier struct {
	Parts
	meter
	copy    *store.Copy
	discard func()          // deletes the copy and gives back its room, once
	garbage *reclaim.Filter // leaves dead records out of the copy, unless it is nil
}

// reclaim frees room within the file, in at most some passes, until no garbage is left or
// maxFree bytes are free. stopped says that it has reached maxFree, and so may have left garbage.
func (c *copier) reclaim(passes, maxFree int64) (stopped bool, err error) {
	for more := true; more && !stopped && err == nil && passes > 0; passes-- {
		err = c.Queue.Between(c.ctx, func() (err error) {
			more, err = c.Queue.CommitNow(commit.Reclaiming, nil)
			stopped = more && c.Queue.Store().Free() >= maxFree
			return err
		})
	}
	return stopped, err
}

// leaveGarbageBehind replaces the file with a copy that lacks the dead records.
// Their index entries are still there, for the sweeper.
func (c *copier) leaveGarbageBehind() error {
	garbage := new(reclaim.Filter)
	c.garbage = garbage
	defer func() { c.garbage = nil }()
	return c.run(func() error {
		if err := c.replace(); err != nil {
			return err
		}
		// Nothing may come in between, or a Status would find neither a record nor its remains.
		_, err := c.Queue.CommitNow(commit.Routine, func(b *commit.Batch) {
			c.Log.In(b).NoteDeadKeys(garbage.DeadKeys)
			garbage.Remains.Put(b.Batch, b.Head.Time)
		})
		return err
	}, nothingMore)
}

// run copies the live store. It calls atOnce on the writer while the copy equals
// the store, and then afterwards on the caller's goroutine.
func (c *copier) run(atOnce, afterwards func() error) (err error) {
	if err := c.Queue.Err(); err != nil {
		return err
	}
	c.total += c.Log.Used()
	if err := c.Queue.Between(c.ctx, func() error { c.Disk.AddCopies(1); return nil }); err != nil {
		return err
	}
	c.copy, err = c.Queue.Store().NewCopy()
	c.discard = sync.OnceFunc(func() {
		if c.copy != nil {
			c.copy.Discard()
		}
		c.onWriter(func() { c.Disk.AddCopies(-1) })
	})
	defer c.discard()
	if err != nil {
		return err
	}
	if err := c.copyAll(atOnce); err != nil {
		return err
	}
	return afterwards()
}

// onWriter runs fn on the writer after the next commit, even if that fails. It does nothing once the Queue has closed or failed.
func (c *copier) onWriter(fn func()) {
	_ = c.Queue.DoThen(context.Background(), nil, func(error) error {
		fn()
		return nil
	})
}

// afterFold runs fn on the writer when the journal is empty, so that bbolt has the whole store.
func (c *copier) afterFold(fn func() error) error {
	return c.Queue.DoThen(c.ctx, func(b *commit.Batch) error {
		b.Fold()
		return nil
	}, commit.IfStored(fn))
}

func (c *copier) takeChanges() (keys int, err error) {
	err = c.afterFold(func() error {
		keys = c.copy.TakeChanges()
		return nil
	})
	return keys, err
}

func (c *copier) copyAll(atOnce func() error) error {
	_, err := c.takeChanges()
	if err != nil {
		return err
	}
	defer c.onWriter(c.copy.StopTracking)
	for done := false; !done; {
		var size int64
		var err error
		size, done, err = c.readNext()
		if err == nil {
			err = c.copy.Write()
		}
		if err == nil {
			err = c.Advance(size)
		}
		if err != nil {
			return err
		}
	}
	// Each round copies what has changed during the one before. That leaves little for Finish, during which sends wait.
	const maxRounds, fewKeys = 8, 64
	for range maxRounds {
		keys, err := c.takeChanges()
		if err == nil {
			err = errors.Join(c.copy.CatchUp(), c.copy.Sync())
		}
		if err != nil {
			return err
		} else if keys <= fewKeys {
			break
		}
	}
	return c.afterFold(func() error {
		if err := c.copy.Finish(); err != nil {
			return err
		}
		return atOnce()
	})
}

func (c *copier) readNext() (size int64, done bool, err error) {
	if c.garbage == nil {
		err = c.Queue.Store().Read(func(s *store.Snapshot) { size, done = c.copy.Read(s, nil) })
	} else {
		err = c.Log.ReadAll(func(all *topics.Views) { size, done = c.copy.Read(all.Snapshot, c.garbage.In(all)) })
	}
	return size, done, err
}

// replace puts the copy in the place of the store's file. It runs on the writer.
func (c *copier) replace() error {
	err := c.copy.Replace()
	c.Log.Remeasure()
	if err == nil {
		c.Disk.Replaced()
	} else if errors.Is(err, errs.Failed) {
		c.Queue.Fail(err)
	}
	return err
}

func (c *copier) stream(w io.Writer, contents io.Reader) error {
	for {
		n, err := io.CopyN(w, contents, store.CopyStep)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("mq: writing the backup: %w", err)
		} else if err := c.Advance(n); err != nil {
			return err
		}
	}
}
