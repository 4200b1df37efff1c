package store

import (
	"errors"
	"maps"

	"github.com/mq/mq/internal/errs"
)

// writtenKey is in the meta bucket, with Store.MostWritten as of the fold before the last.
const writtenKey = "written"

// fold is one bbolt commit of an overlay. The writing goroutine begins it, and takes in
// its outcome. In between it touches nothing of that goroutine's, so any other may run it.
type fold struct {
	update      *update
	overlay     *node
	logEnd      int64 // where bbolt's log ends before it
	packer      *packer
	head        storedHead
	journal     journal // the new one, if journalSize is not 0
	journalSize int64
	mostWritten int64 // by an earlier fold
}

// backgroundFold is the fold of the journal's older frames, while newer ones are added.
type backgroundFold struct {
	*fold
	framesEnd int64       // journal.end after its last frame
	since     overlaySize // of the frames after that
	done      chan struct{}
	err       error // set before done is closed
}

// beginFold is for the overlay with a batch in it. beginUpdate explains bound and maxSize.
func (s *Store) beginFold(overlay *node, head storedHead, logBytes, bound, maxSize int64) (*fold, error) {
	pieceSize := s.file.pieceSize(logBytes, s.bound())
	u, err := s.file.beginUpdate(bound, maxSize)
	if err != nil {
		return nil, err
	}
	u.pieceSize, u.copies, u.sizes = pieceSize, maps.Clone(s.copies), maps.Clone(s.sizes)
	return &fold{update: u, overlay: overlay, logEnd: s.view.logEnd, packer: &s.packer, head: head, mostWritten: s.mostWritten}, nil
}

// run fills the transaction, and commits it through a hook.
func (f *fold) run(marker *marker, hook func(commit func() error) error) error {
	file, id := f.update.file, f.update.tx.ID()
	return f.update.finish(func(u *update) {
		f.head.rows += u.applyOverlay(f.overlay, f.packer, f.logEnd, f.head.Indexed)
		if f.journalSize != 0 {
			f.journal = u.replaceJournal(f.journalSize)
			f.head.journalID = f.journal.id
		}
		u.putHead(f.head)
		u.putMeta(sizesKey, u.sizes.encode())
		u.putMeta(writtenKey, ints(f.mostWritten))
	}, func(commit func() error) error {
		err := Guard(func() error {
			return hook(func() error { return marker.around(commit, file.os, id, f.head.sequence) })
		})
		if err != nil {
			return commitError(err, file.mayShow(id))
		}
		return nil
	})
}

// takeIn follows a fold that is on disk, and leaves some of the overlay.
func (s *Store) takeIn(f *fold, left *node) {
	before := s.file.space.written
	s.file.measure()
	s.mostWritten = max(s.mostWritten, s.file.space.written-before)
	s.setSizes(f.update.sizes)
	s.head.rows = f.head.rows
	s.publish(view{overlay: left, txID: s.view.txID + 1, logEnd: f.head.End})
}

// foldInLine commits the overlay, with a batch's writes in it, to bbolt. No other fold may be under way.
func (s *Store) foldInLine(b *Batch, head Head) error {
	if err := s.syncLastRun(); err != nil {
		return commitError(err, false)
	}
	growth := s.mostGrowth(b.size)
	s.releaseFreedPages(growth)
	journalSize := s.nextJournalSize(b)
	if s.hooks.JournalFull != nil && s.isFullFor(b) {
		s.hooks.JournalFull()
	}
	bound := s.bound() - growth - (journalSize - s.journal.size)
	f, err := s.beginFold(b.overlay, s.nextHead(head), s.unfolded.logBytes+b.size.logBytes, bound, never)
	if err != nil {
		return err
	}
	if journalSize != s.journal.size {
		f.journalSize = journalSize
	}
	folding := s.view
	folding.left = b.overlay.derivedOnly()
	s.publish(folding)
	if err := f.run(&s.marker, s.commitToBolt); err != nil {
		return err
	}
	s.head, s.unfolded = f.head, overlaySize{}
	s.takeIn(f, folding.left)
	s.marker.confirm(f.head.sequence)
	if f.journalSize == 0 {
		s.journal.restart()
		return nil
	}
	// bbolt falls back to the commit before if its newest meta page is damaged. The new journal
	// is not usable until that one would look there too, so that the loss of its frames shows.
	s.journal = f.journal
	if err := s.Read(s.journal.locate); err != nil {
		return errs.New(errs.Failed, "%w", err)
	}
	return nil
}

func (s *Store) commitToBolt(commit func() error) error {
	return s.commit(true, func() error {
		err := commit()
		if err == nil && !s.opts.NoSync && s.hooks.Synced != nil {
			s.hooks.Synced(true)
		}
		return err
	})
}

// foldInBackground starts the fold of all frames so far. They are confirmed, so a failure is the next Write's.
//
// The transaction begins here, since bbolt would not reuse the last fold's pages beside the next batch's
// snapshot. It is held to the size of the map: mapping again waits for that snapshot, which may wait for others.
func (s *Store) foldInBackground() {
	f, err := s.beginFold(s.view.overlay, s.head, s.unfolded.logBytes, s.bound()-s.mostGrowth(overlaySize{}), s.file.mapped())
	if err != nil {
		s.failed = err
		return
	}
	f.packer = &s.foldPacker
	hook, swept := s.hooks.Fold, s.unfolded.replaced
	background := &backgroundFold{fold: f, framesEnd: s.journal.end, done: make(chan struct{})}
	s.folding = background
	folding := s.view
	folding.inBackground = true
	s.publish(folding)
	go func() {
		defer close(background.done)
		defer f.packer.reset()
		background.err = f.run(&s.marker, func(commit func() error) error {
			if hook != nil {
				return hook(swept, commit)
			}
			return commit()
		})
	}()
}

// AwaitFold returns when no fold is under way. It is for the writing goroutine, outside any
// snapshot. A fold that found no room leaves its frames to the next; any other failure is the next Write's.
func (s *Store) AwaitFold() {
	f := s.folding
	if f == nil {
		return
	}
	<-f.done
	s.folding = nil
	switch {
	case f.err == nil:
		s.unfolded, s.journal.folded = f.since, f.framesEnd
		s.takeIn(f.fold, s.view.overlay.since(f.head.sequence))
	case errors.Is(f.err, errs.Full):
		s.noteRefusal()
		s.publish(view{overlay: s.view.overlay, txID: s.view.txID, logEnd: s.view.logEnd})
	default:
		s.failed = f.err
	}
}

// hasEnded is false for nil.
func (f *backgroundFold) hasEnded() bool {
	if f == nil {
		return false
	}
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
