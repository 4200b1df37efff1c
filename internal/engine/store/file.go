package store

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/errs"
)

const lockTimeout = 100 * time.Millisecond

var errReplaced = errors.New("changed or replaced by another Broker or process")

func replacedError(path string) error {
	return errs.New(errs.Locked, "%s was %w while it was being opened", path, errReplaced)
}

// file is a bbolt database that this process has open.
type file struct {
	path   string
	db     *bolt.DB
	os     *os.File
	lock   *processLock
	noSync bool
	// forFrames syncs the journal. Linux reports a failed write once to each descriptor, so on
	// bbolt's own the sync of a frame could take a fold's error from it, or the reverse.
	forFrames *os.File

	// These say what Open has left unchecked: some leaves of the state, and all
	// leaves of the log and the indexes.
	stateLeaves *uncheckedLeaves
	guarded     bool
	// stuck says that bbolt met a fault while it held its locks, so that any call to it would hang.
	stuck atomic.Bool

	// The audits are among the readers. auditOverdue says that a fold has given up waiting for the latest.
	readers, audits *readers
	auditOverdue    atomic.Bool

	// These belong to the writing goroutine.
	space    space
	disk     allocator
	unsynced bool  // The newest meta page may not be on disk.
	maxSize  int64 // Tests may set it, to lower the ceiling.
}

// openFile opens a bbolt file, and creates it if there is none.
func openFile(path string, readOnly, noSync bool) (*file, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, errs.New(errs.Invalid, "%s is a directory; a store is one file", path)
	} else if err == nil && info.Size() == 0 {
		return nil, errs.New(errs.Corrupt, "%s is empty, which a store never is; remove it to start a new one", path)
	}
	f := &file{path: path, noSync: noSync, space: space{limit: never}, readers: newReaders(), audits: newReaders()}
	options := &bolt.Options{
		ReadOnly: readOnly, NoSync: noSync, NoGrowSync: noSync, Timeout: lockTimeout,
		PageSize: pageSize, InitialMmapSize: int(leastMap()), FreelistType: bolt.FreelistArrayType,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			// On OpenBSD bbolt syncs only its map, which need not cover its writes, and a sync
			// after the commit would let the meta page overtake the others.
			if runtime.GOOS == "openbsd" && !noSync {
				flag |= os.O_SYNC
			}
			f.os, f.lock, err = openOnce(name, flag, mode)
			return f.os, err
		},
	}
	var refusal error
	panicked := Guard(func() error {
		f.db, refusal = bolt.Open(path, 0o600, options)
		return nil
	})
	if panicked != nil {
		return nil, errors.Join(panicked, f.abandon())
	}
	if refusal != nil {
		f.lock.release()
		return nil, openError(path, refusal)
	}
	if !readOnly && !noSync {
		var err error
		f.forFrames, err = os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, errors.Join(openError(path, err), f.close())
		}
	}
	// Compact may have replaced the file while we waited for its lock.
	if !f.isAt(path) {
		return nil, errors.Join(replacedError(path), f.close())
	}
	f.measure()
	return f, nil
}

// openError names the reason why bbolt refused a file.
func openError(path string, err error) error {
	var errno interface{ Timeout() bool } // Every error of the operating system has this method.
	switch {
	case errors.Is(err, bolterrors.ErrTimeout), errors.Is(err, errs.Locked):
		return errs.New(errs.Locked, "%s is open in another Broker or process", path)
	case errors.As(err, &errno):
		return fmt.Errorf("mq: opening %s: %w", path, err)
	}
	size, sound := inspectUnmapped(path)
	switch {
	case !sound:
		return errs.New(errs.Corrupt, "%s is damaged or is not a store: %w", path, err)
	case size > math.MaxInt:
		return errs.New(errs.TooLarge, "%s is %d bytes, and a 32-bit program can map at most %d", path, size, math.MaxInt)
	}
	return fmt.Errorf("mq: %s is sound, but cannot be opened here: %w", path, err)
}

func inspectUnmapped(path string) (size int64, sound bool) {
	r, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer r.Close()
	size, err = r.Seek(0, io.SeekEnd)
	return size, err == nil && boltfile.Check(r, size, nil) == nil
}

// isAt reports whether a path names this file.
func (f *file) isAt(path string) bool {
	named, err := os.Stat(path)
	return err == nil && os.SameFile(f.lock.info, named)
}

// size returns the length of the file, or 0 if that cannot be had.
func (f *file) size() int64 {
	size, _ := f.os.Seek(0, io.SeekEnd) // Nothing uses the position, and this is cheaper than Stat.
	return size
}

// checkStillThere refuses to write to a file that has been deleted or cut.
func (f *file) checkStillThere() error {
	size, linked, err := sizeAndLink(f.os)
	switch {
	case err != nil:
		return errs.New(errs.Failed, "%w", err)
	case !linked:
		return errs.New(errs.Failed, "%s has been deleted or replaced while it was open", f.path)
	case size < f.space.size:
		return f.cutError(size)
	}
	return nil
}

func (f *file) cutError(size int64) error {
	return errs.New(errs.Corrupt, "%s has been cut to %d bytes while it was open", f.path, size)
}

// beginRead starts a read transaction. bbolt reads its meta pages with its locks
// held, and a fault there leaves them held, so it is not asked if they are gone.
func (f *file) beginRead() (tx *bolt.Tx, err error) {
	if size := f.size(); size < 2*pageSize || f.stuck.Load() {
		return nil, f.cutError(size)
	}
	panicked := Guard(func() error {
		tx, err = f.db.Begin(false)
		return nil
	})
	if panicked != nil {
		f.stuck.Store(true)
		return nil, panicked
	}
	if err != nil {
		return nil, errs.New(errs.Failed, "reading %s: %w", f.path, err)
	}
	f.readers.enter()
	return tx, nil
}

func (f *file) endRead(tx *bolt.Tx) {
	defer f.readers.leave()
	if !f.stuck.Load() {
		_ = tx.Rollback() // A read transaction has nothing to undo.
	}
}

func (f *file) beginWrite() (tx *bolt.Tx, err error) {
	if f.stuck.Load() {
		return nil, errs.New(errs.Failed, "%w", f.cutError(f.size()))
	}
	err = Guard(func() (err error) {
		tx, err = f.db.Begin(true)
		return err
	})
	if err != nil {
		f.stuck.Store(errors.Is(err, errs.Corrupt))
		return nil, errs.New(errs.Failed, "%w", err)
	}
	return tx, nil
}

// beginUpdate starts a write transaction, which finish must end. If the file must grow, it
// grows ahead of its pages by no more than it now lacks of bound, and never past maxSize.
func (f *file) beginUpdate(bound, maxSize int64) (*update, error) {
	tx, err := f.beginWrite()
	if err != nil {
		return nil, err
	}
	u := &update{file: f, tx: tx, pieceSize: maxChunk}
	if f.guarded {
		u.guard = boltfile.NewGuard(f.os)
	}
	ceiling := f.ceiling()
	f.db.AllocSize, f.db.MaxSize = int(f.space.growthStep(min(bound, ceiling-ceiling/16))), 0
	if maxSize := min(maxSize, ceiling); maxSize != never {
		f.db.MaxSize = int(maxSize) // bbolt then refuses before it gives up its map.
	}
	return u, nil
}

// finish runs fill and then, through run, bbolt's commit. The file must be measured after a success.
func (u *update) finish(fill func(*update), run func(commit func() error) error) error {
	defer Guard(u.tx.Rollback) //nolint:errcheck // It fails only once the transaction has ended.
	err := Guard(func() error {
		fill(u)
		return nil
	})
	if err != nil {
		return err
	}
	return run(u.tx.Commit)
}

// update runs fill in a write transaction, and commits it through run.
func (f *file) update(fill func(*update), run func(commit func() error) error) error {
	u, err := f.beginUpdate(never, never)
	if err == nil {
		err = u.finish(fill, run)
	}
	if err == nil {
		f.measure()
	}
	return err
}

// mayShow reports whether readers might see a transaction.
func (f *file) mayShow(id int) bool {
	tx, err := f.beginRead()
	if err != nil {
		return true
	}
	defer f.endRead(tx)
	return tx.ID() == id
}

// latestVersion describes the pages of the newest transaction. Nothing may write meanwhile.
func (f *file) latestVersion() (boltfile.Version, error) {
	commit, err := boltfile.LatestVersion(f.os, f.size())
	return commit, pageError(f.path, err)
}

func (f *file) close() error {
	if f.stuck.Load() {
		return f.abandon()
	}
	defer f.lock.release()
	defer f.forFrames.Close() // It may be nil. Where closing any descriptor gives up the lock, this must come last.
	// Once a deleted file is closed, a new one may get its identity, so the claim must go first.
	if _, linked, err := sizeAndLink(f.os); err == nil && !linked {
		f.lock.release()
	}
	if f.db.IsReadOnly() {
		unlock(f.os) // bbolt does so only for a writer.
	}
	if err := f.db.Close(); err != nil {
		return fmt.Errorf("mq: closing %s: %w", f.path, err)
	}
	return nil
}

// abandon releases the file without bbolt, which keeps its map.
func (f *file) abandon() error {
	defer f.lock.release()
	defer f.forFrames.Close()
	unlock(f.os)
	return f.os.Close()
}
