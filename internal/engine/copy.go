package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
)

func (c *catalog) used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedBytes
}

// Compact frees all that can be freed, and replaces the file with a copy of the rest.
func (e *Engine) Compact(ctx context.Context, report Progress) error {
	// Acks free their messages only once they are stored.
	if err := e.Flush(ctx); err != nil {
		return err
	} else if err := e.shared.store.CheckPath(); err != nil {
		return err
	}
	// Traffic makes new garbage, so the passes are bounded by what there is now.
	passes := 8 + 8*e.catalog.used()/reclaimStep
	c := &copier{writer: e.writer, meter: meter{ctx: ctx, report: report}}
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
func (e *Engine) Backup(ctx context.Context, w io.Writer, report Progress) error {
	c := &copier{writer: e.writer, meter: meter{ctx: ctx, report: report, total: e.catalog.used()}}
	var err error
	if e.shared.opts.ReadOnly {
		err = e.shared.read(ctx.Err, func(*store.Snapshot) {})
		if err == nil {
			err = c.stream(w, e.shared.store.Contents())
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
	writer *writer
	meter
	copy    *store.Copy
	discard func()         // deletes the copy and gives back its room, once
	garbage *garbageFilter // It is nil if the copy is to have everything.
}

// reclaim frees room in place until there is none to free, or maxFree bytes are
// free. It reports whether it has stopped for the second reason.
func (c *copier) reclaim(passes, maxFree int64) (stopped bool, err error) {
	for more := true; more && !stopped && err == nil && passes > 0; passes-- {
		err = c.writer.betweenCommits(c.ctx, func() (err error) {
			more, err = c.writer.reclaim(nil)
			stopped = more && c.writer.store.Free() >= maxFree
			return err
		})
	}
	return stopped, err
}

// leaveGarbageBehind replaces the file with a copy that lacks the dead records.
// Their index entries are still there, for the sweeper.
func (c *copier) leaveGarbageBehind() error {
	garbage := &garbageFilter{catalog: c.writer.catalog}
	if err := c.writer.betweenCommits(c.ctx, garbage.fixFloors); err != nil {
		return err
	}
	c.garbage = garbage
	defer func() { c.garbage = nil }()
	if err := c.run(c.replace, nothingMore); err != nil {
		return err
	}
	return c.writer.do(c.ctx, &Request{apply: garbage.noteDead})
}

// run copies the live store. It calls atOnce on the writer while the copy equals
// the store, and then afterwards on the caller's goroutine.
func (c *copier) run(atOnce, afterwards func() error) (err error) {
	if err := c.writer.inbox.refusal(); err != nil {
		return err
	}
	c.total += c.writer.catalog.used()
	if err := c.writer.betweenCommits(c.ctx, c.claimRoom); err != nil {
		return err
	}
	c.copy, err = c.writer.store.NewCopy()
	c.discard = sync.OnceFunc(func() {
		if c.copy != nil {
			c.copy.Discard()
		}
		_ = c.writer.do(context.Background(), &Request{ended: c.releaseRoom}) // A writer that refuses it needs no room.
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

// claimRoom runs on the writer before there is a copy.
func (c *copier) claimRoom() error {
	c.writer.room.copies++
	return nil
}

// releaseRoom runs on the writer when the file that is not in use has gone.
func (c *copier) releaseRoom() {
	w := c.writer
	w.room.copies--
	w.locked(func() { w.diskFullAt = 0 })
	w.room.keepSlack()
}

// afterFold runs fn on the writer when bbolt has everything.
func (c *copier) afterFold(fn func() error) error {
	return c.writer.afterCommit(c.ctx, func(commit *commit) error {
		commit.Fold()
		return nil
	}, fn)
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
	defer c.writer.do(context.Background(), &Request{ended: c.copy.StopTracking}) //nolint:errcheck // A writer that refuses it writes no more.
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
	// Each round leaves less for the last, during which sends wait.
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
		err = c.writer.store.Read(func(s *store.Snapshot) { size, done = c.copy.Read(s, nil) })
	} else {
		err = c.writer.read(c.garbage.captureLocked, func(s *store.Snapshot) { size, done = c.copy.Read(s, c.garbage.in(s)) })
	}
	return size, done, err
}

// replace runs on the writer.
func (c *copier) replace() error {
	w := c.writer
	err := c.copy.Replace()
	if err == nil {
		w.room.keepSlack()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.catalog.usedBytes = w.store.Used()
	if errors.Is(err, errs.Failed) {
		w.failLocked(err)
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
