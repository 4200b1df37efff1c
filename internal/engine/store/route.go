package store

import (
	"cmp"
	"slices"
)

// route is the way by which a batch is committed.
type route int

const (
	asFrame     route = iota
	asLastFrame       // a frame, after which a background fold starts
	inLine            // a fold of all frames and the batch, after the one under way
)

// routeOf returns the route of a batch as it stands.
func (s *Store) routeOf(b *Batch) route {
	size := b.sizeSoFar()
	if b.mustFold || !s.journalTakes(size) {
		return inLine
	}
	mustBeLast := size.replaced > 0 || s.sinceLastFold().rows+size.rows > maxUnfoldedRows
	fillsHalf := s.journal.usedWith(frameSize(size)) >= s.journal.size/2
	switch {
	// A journal that may still grow is left to fill, since only a fold in line can replace it.
	case s.canFoldInBackground(size) && (mustBeLast || fillsHalf && !s.canGrowJournal()):
		return asLastFrame
	case mustBeLast:
		return inLine
	}
	return asFrame
}

// sinceLastFold returns the size of the frames that no fold has begun to store.
func (s *Store) sinceLastFold() overlaySize {
	if s.folding != nil {
		return s.folding.since
	}
	return s.unfolded
}

func frameSize(size overlaySize) int64 { return wholePages(size.bytes() + frameOverhead) }

// worstGrowth returns how far the file can grow until all frames and a batch are folded.
func (s *Store) worstGrowth(size overlaySize) int64 {
	size.add(s.unfolded)
	return 2*size.bytes() + min((size.rows+size.replaced)*pageSize, s.file.space.size) + MinFree
}

// journalTakes reports whether a batch of a size can be a frame. What is
// confirmed must be foldable, so the disk must first promise room for that.
func (s *Store) journalTakes(size overlaySize) bool {
	frame := frameSize(size)
	if !s.journal.usable || s.hooks.NoJournal || frame > maxFrame || s.journal.usedWith(frame) > s.journal.size {
		return false
	}
	return size.rows <= maxUnfoldedRows && !s.file.space.refused && s.rewritten(size.rows+s.unfolded.rows) <= s.Spare()/2 &&
		s.file.reserve(s.worstGrowth(size), s.bound()) == never
}

// canFoldInBackground is false near MaxBytes and near the end of bbolt's map, where a fold may have to wait for readers.
func (s *Store) canFoldInBackground(size overlaySize) bool {
	space := &s.file.space
	reach := space.size + s.worstGrowth(size)
	return s.folding == nil && reach <= min(s.bound(), space.limit) && reach+space.growthStep(never) < s.file.mapped()
}

// isFullFor reports whether an empty journal would take a batch that this one does not.
func (s *Store) isFullFor(b *Batch) bool {
	frame := frameSize(b.size)
	return !b.mustFold && s.journal.usable && frame <= min(maxFrame, s.journal.size) && s.journal.usedWith(frame) > s.journal.size
}

// wantedJournalSize returns the next larger size, or the largest that is allowed.
func (s *Store) wantedJournalSize() int64 {
	limit := cmp.Or(s.hooks.MaxJournal, maxJournal)
	if s.opts.MaxBytes != 0 {
		limit = min(max(s.opts.MaxBytes/32/pageSize*pageSize, minJournal), limit)
	}
	return min(max(4*s.journal.size, 2*minJournal), limit)
}

func (s *Store) canGrowJournal() bool {
	wanted := s.wantedJournalSize()
	return wanted > s.journal.size && s.hasRoomForJournal(wanted)
}

// nextJournalSize returns the size that the journal should have after a batch is
// folded. It grows when it was too small for a batch, if the file has room to spare.
func (s *Store) nextJournalSize(b *Batch) int64 {
	size, frame, wanted := s.journal.size, frameSize(b.size), s.wantedJournalSize()
	outgrown := !b.mustFold && !s.hooks.NoJournal && frame <= min(maxFrame, wanted) && s.journal.usedWith(frame) > size
	if wanted >= size && (!outgrown || wanted == size) || !s.hasRoomForJournal(wanted) {
		return size
	}
	return wanted
}

func (s *Store) hasRoomForJournal(size int64) bool {
	if s.file.space.refused || diskFree(s.file.os) < 32*size {
		return false
	}
	isLongEnough := func(run int) bool { return int64(run)*pageSize > size }
	return s.file.space.size+size <= s.bound() || slices.ContainsFunc(s.file.freeRuns(), isLongEnough)
}
