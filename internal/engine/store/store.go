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
//  3. Otherwise, or if the journal is full, Write folds: one bbolt transaction
//     takes the whole overlay. The overlay and the journal are then empty.
//
// These hold throughout:
//
//   - bbolt's buckets and the journal's frames together are all that was confirmed.
//   - The overlay is exactly those frames and what an upgrade derives, so Open can build it again.
//   - Each commit has the next sequence number, and a fold stores its own.
//   - No byte of a frame is written again until it has been folded.
//   - The mark names a commit that is on disk, and trails the last by under a second.
//
// The methods of a Snapshot or a Batch return no errors. bbolt meets damage by
// panicking, so they do the same, and the call that runs them turns either into an error.
package store

import (
	"maps"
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
	head     storedHead // It is that of the last commit.
	sizes    rowSizes   // They are those of the last fold.
	rowBytes int64      // It is their sum, without the pieces of values, which change only all together.
	journal  journal
	marker   marker
	unfolded overlaySize
	packer   packer // It holds the chunks of the batch under way.
	copies   map[*Copy]keySet
	hooks    testhook.Disk
}

// view is what a snapshot sees besides bbolt.
type view struct {
	overlay *node
	txID    int   // The overlay lies over this bbolt transaction, and any later one includes it.
	logEnd  int64 // bbolt has no record from this offset on.
	left    *node // The fold under way leaves this of the overlay.
}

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
	if tx.ID() != s.view.txID { // A fold has landed, and has yet to say so.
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
	b, head, err := s.gather(fn)
	if err != nil {
		return err
	}
	switch {
	case b.isEmpty():
		return nil
	case b.Folds():
		return s.fold(b, head)
	}
	return s.appendFrame(b, head)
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
	b = &Batch{Snapshot: snapshot, store: s, owner: new(owner), packer: &s.packer}
	err = snapshot.Use(func(*Snapshot) {
		if snapshot.tx.ID() != s.view.txID {
			Corrupt("%s has been overwritten while it was open", s.path)
		}
		head = fn(b)
		b.EndChunk()
	})
	return b, head, err
}

// appendFrame commits a batch to the journal.
func (s *Store) appendFrame(b *Batch, head Head) error {
	stored := s.head
	stored.Head, stored.sequence = head, s.head.sequence+1
	frame := s.journal.encode(stored, b.writes)
	err := s.commit(false, func() error { return s.journal.write(s.file, frame, s.synced) })
	if err != nil {
		return s.commitError(err, s.journal.holds(s.file, frame))
	}
	s.journal.used += int64(len(frame))
	s.head = stored
	s.unfolded.add(b.size)
	b.keepChunks()
	s.publish(view{overlay: b.overlay, txID: s.view.txID, logEnd: s.view.logEnd})
	s.marker.confirm(s.file.os, s.view.txID, stored.sequence)
	return nil
}

// fold commits the overlay, with a batch's writes in it, to bbolt.
func (s *Store) fold(b *Batch, head Head) error {
	stored := s.head
	stored.Head, stored.sequence = head, s.head.sequence+1
	if err := s.syncLastRun(); err != nil {
		return s.commitError(err, false)
	}
	s.marker.flush()
	growth := s.mostGrowth(b.size)
	s.releaseFreedPages(growth)
	journalSize := s.nextJournalSize(b)
	replaced := journalSize != s.journal.size
	pieceSize := s.file.pieceSize(s.unfolded.logBytes+b.size.logBytes, s.bound())
	if s.hooks.JournalFull != nil && s.isFullFor(b) {
		s.hooks.JournalFull()
	}
	folding := s.view
	folding.left = b.overlay.derivedOnly()
	s.publish(folding)
	next, sizes := s.journal, maps.Clone(s.sizes)
	err := s.file.update(s.bound()-growth-(journalSize-s.journal.size), func(u *update) {
		u.pieceSize, u.copies, u.sizes = pieceSize, s.copies, sizes
		stored.rows += u.applyOverlay(b.overlay, &s.packer, s.view.logEnd, head.Indexed)
		if replaced {
			next = u.replaceJournal(journalSize)
			stored.journalID = next.id
		}
		u.putHead(stored)
		u.putMeta(sizesKey, sizes.encode())
	}, s.commitToBolt)
	if err != nil {
		return err
	}
	s.head, s.unfolded = stored, overlaySize{}
	s.setSizes(sizes)
	s.publish(view{overlay: folding.left, txID: s.view.txID + 1, logEnd: head.End})
	s.marker.confirm(s.file.os, s.view.txID, stored.sequence)
	// bbolt falls back to the commit before if its newest meta page is damaged.
	// Frames go only where that one would look too, so that their loss shows.
	next.used, next.usable = 0, !replaced
	if replaced {
		err = s.Read(next.locate)
	}
	s.journal = next
	if err != nil {
		return errs.New(errs.Failed, "%w", err)
	}
	return nil
}

func (s *Store) commitToBolt(commit func() error, visible func() bool) error {
	err := s.commit(true, func() error {
		err := commit()
		if err == nil && !s.opts.NoSync && s.hooks.Synced != nil {
			s.hooks.Synced(true)
		}
		return err
	})
	if err != nil {
		return s.commitError(err, visible())
	}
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
func (s *Store) commitError(err error, visible bool) error {
	if !visible && isDiskFull(err) {
		s.file.space.noteRefusal()
		return errs.New(errs.Full, "the disk has no room: %w", err)
	}
	return errs.New(errs.Failed, "a commit may or may not be on disk; reopen the store: %w", err)
}

func (s *Store) publish(v view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = v
}

// Close waits for the snapshots in use, and releases the file. No Write may be under way.
func (s *Store) Close() error {
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	if s.head.Clean { // Both meta pages lead to all of it, so the loss of either is no loss.
		s.marker.cancel()
	}
	s.marker.flush()
	return s.file.close()
}
