// Package store keeps the queue's rows and records in one bbolt file. It knows
// keys, bytes, checksums, pages and room, and nothing of live topics or groups.
// docs/format.md draws the file.
//
// There is one way to read, a [Snapshot], and one way to write, a [Batch]. Any
// goroutine may read; one at a time may write. A batch passes these stages:
//
//  1. Its writes gather in a private version of the overlay, a sorted map in
//     memory that lies over bbolt's buckets.
//  2. If it is small, Write stores it as a frame of the journal and syncs once.
//     Its version of the overlay then becomes the one that snapshots read.
//  3. The frame that fills half of the journal starts a fold on another goroutine: one bbolt
//     transaction takes the overlay as it is then. Later frames go to the other half, and wait only
//     when that is full. The first Write after the fold drops from the overlay what bbolt now has.
//  4. Any other batch waits for that fold, and is then folded in line with all the frames: one
//     that is large or asks for it, or finds the journal full because room is short.
//
// These hold throughout:
//
//   - bbolt's buckets and the journal's frames together are all that was confirmed.
//   - The overlay is exactly those frames and what an upgrade derives, so Open can build it again.
//   - Each commit has the next sequence number, and a fold stores that of the last one in it.
//   - One frame is written at a time, and one fold is under way at a time.
//   - No byte of a frame is written again until its fold is on disk.
//   - A fold joins chunks, so a batch that replaces one begins after a fold and ends the next one's frames.
//   - The mark names a commit that is on disk, and trails the last by under a second.
//
// The methods of a Snapshot or a Batch return no errors. bbolt meets damage by
// panicking, so they do the same, and the call that runs them turns either into an error.
package store

import (
	"errors"
	"sync"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/testhook"
)

// Options configure a Store.
type Options struct {
	ReadOnly bool
	NoSync   bool
	// MaxBytes is the size that the file should stay under, apart from its
	// journal. The store lays out pages to suit it, but refuses nothing.
	MaxBytes int64
}

// Store is an open file.
type Store struct {
	path string
	opts Options

	// mu makes a bbolt transaction and the overlay that goes with it one step.
	// The writing goroutine changes these under it, and reads them without it.
	mu     sync.RWMutex
	file   *file
	view   view
	closed bool

	// The rest belongs to the writing goroutine.
	head          storedHead // It is that of the last commit.
	sizes         rowSizes   // They are those of the last fold.
	rowBytes      int64      // It is their sum, without the pieces of values, which change only all together.
	groupRowBytes int64      // It is StateSizes.Unfinished.
	journal       journal
	marker        marker
	unfolded      overlaySize     // of all frames, with those of the fold under way
	folding       *backgroundFold // nil if there is none
	failed        error           // why a background fold has failed, other than for room
	packer        packer          // It holds the chunks of the batch under way.
	copies        map[*Copy]keySet
	hooks         testhook.Disk

	mostWritten int64
	foldPacker  packer // belongs to the background fold
}

// view is what a snapshot sees besides bbolt.
type view struct {
	overlay *node
	txID    int   // The overlay lies over this bbolt transaction, and any later one includes it.
	logEnd  int64 // bbolt has no record from this offset on.
	left    *node // The fold under way leaves this of the overlay.
	// inBackground says that the next bbolt transaction has only what the overlay has too, so that either will do.
	inBackground bool
}

// liesOver reports whether the overlay goes with a bbolt transaction.
func (v *view) liesOver(txID int) bool { return txID == v.txID || v.inBackground && txID == v.txID+1 }

// Path returns the file's absolute name as of Open.
func (s *Store) Path() string { return s.path }

// Head returns the head of the last commit. It is for the writing goroutine.
func (s *Store) Head() Head { return s.head.Head }

// Commits returns how many the store has had. It is for the writing goroutine.
func (s *Store) Commits() int64 { return s.head.sequence }

// SetHooks is for tests, and for the writing goroutine.
func (s *Store) SetHooks(hooks testhook.Disk) { s.hooks, s.file.maxSize = hooks, hooks.MaxFile }

// Snapshot fixes the store as it is now. The caller must call Use at once. Until
// that returns it must take no lock whose holder may start a snapshot, because a
// new one may wait for the file to be mapped again, which waits for every reader.
func (s *Store) Snapshot() (*Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return nil, errs.Closed
	}
	tx, err := s.file.beginRead()
	if err != nil {
		return nil, err
	}
	snapshot := &Snapshot{file: s.file, tx: tx, overlay: s.view.overlay, logEnd: s.view.logEnd}
	if !s.view.liesOver(tx.ID()) { // A fold in line has landed, and has yet to say so.
		snapshot.overlay, snapshot.logEnd = s.view.left, never
	}
	return snapshot, nil
}

// Read runs fn on a snapshot.
func (s *Store) Read(fn func(*Snapshot)) error {
	snapshot, err := s.Snapshot()
	if err != nil {
		return err
	}
	return snapshot.Use(fn)
}

// Write runs fn on a new batch and commits it with the head that fn returns. If
// fn writes nothing, neither does Write. After errs.Failed the outcome is unknown;
// after any other error the file is as it was.
func (s *Store) Write(fn func(*Batch) Head) error {
	defer s.packer.reset()
	if s.folding.hasEnded() {
		s.AwaitFold()
	}
	if s.failed != nil {
		return s.failed
	}
	b, head, err := s.gather(fn)
	if err != nil || b.isEmpty() {
		return err
	}
	if head.Indexed != s.head.Indexed {
		b.Fold() // A frame replaces only chunks below Indexed, which bbolt must have.
	}
	err = s.store(b, head)
	if errors.Is(err, errs.Full) {
		s.noteRefusal()
	}
	return err
}

// store commits a batch by its route.
func (s *Store) store(b *Batch, head Head) error {
	route := s.routeOf(b)
	if f := s.folding; f != nil && route == inLine {
		s.AwaitFold()
		if s.failed != nil {
			return s.failed
		} else if f.err == nil {
			b.overlay = b.overlay.since(f.head.sequence)
		}
		// The next fold is left to a batch that Folds can tell of it.
		if s.routeOf(b) != inLine {
			route = asFrame
		}
	}
	if route == inLine {
		return s.foldInLine(b, head)
	}
	err := s.appendFrame(b, head)
	if err == nil && route == asLastFrame {
		s.foldInBackground()
	}
	return err
}

// noteRefusal follows a commit that has found the disk full. The next is a fold in line, which
// also takes the sequence number of any part of a frame that was written.
func (s *Store) noteRefusal() {
	s.file.space.noteRefusal()
	s.journal.usable = false
}

func (s *Store) nextHead(head Head) storedHead {
	stored := s.head
	stored.Head, stored.sequence = head, s.head.sequence+1
	return stored
}

// gather runs fn on a new batch.
func (s *Store) gather(fn func(*Batch) Head) (b *Batch, head Head, err error) {
	if err := s.file.checkStillThere(); err != nil {
		return nil, head, err
	}
	snapshot, err := s.Snapshot()
	if err != nil {
		return nil, head, err
	}
	b = &Batch{Snapshot: snapshot, store: s, owner: &owner{s.head.sequence + 1}, packer: &s.packer}
	err = snapshot.Use(func(*Snapshot) {
		if !s.view.liesOver(snapshot.tx.ID()) {
			Corrupt("%s has been overwritten while it was open", s.path)
		}
		head = fn(b)
		b.EndChunk()
	})
	return b, head, err
}

// appendFrame commits a batch to the journal.
func (s *Store) appendFrame(b *Batch, head Head) error {
	stored := s.nextHead(head)
	frame := s.journal.encode(stored, b.writes)
	err := s.commit(false, func() error { return s.journal.write(s.file, frame, s.synced) })
	if err != nil {
		return commitError(err, s.journal.holds(s.file, frame))
	}
	s.journal.end = s.journal.endAfter(int64(len(frame)))
	s.head = stored
	s.unfolded.add(b.size)
	if s.folding != nil {
		s.folding.since.add(b.size)
	}
	b.keepChunks()
	next := s.view
	next.overlay = b.overlay
	s.publish(next)
	s.marker.confirm(stored.sequence)
	return nil
}

func (s *Store) synced() {
	if s.hooks.Synced != nil {
		s.hooks.Synced(false)
	}
}

func (s *Store) commit(toBolt bool, commit func() error) error {
	return Guard(func() error {
		if s.hooks.Commit != nil {
			return s.hooks.Commit(toBolt, commit)
		}
		return commit()
	})
}

// commitError says what a failed commit means. Only one that found no room and
// left no trace can be repeated.
func commitError(err error, visible bool) error {
	if !visible && isDiskFull(err) {
		return errs.New(errs.Full, "the disk has no room: %w", err)
	}
	return errs.New(errs.Failed, "a commit may or may not be on disk; reopen the store: %w", err)
}

func (s *Store) publish(v view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = v
}

// Close waits for the fold under way and the snapshots in use, and releases the file. No Write may be under way.
func (s *Store) Close() error {
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	s.AwaitFold()
	if s.head.Clean { // Both meta pages lead to all of it, so the loss of either is no loss.
		s.marker.cancel()
	}
	s.marker.flush()
	return s.file.close()
}
