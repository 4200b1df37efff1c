package store

import "runtime"

// Room is counted in stored bytes, and leaves out the journal's own pages, which
// MaxBytes allows for on top. All but FileSize and DiskFree is for the writing goroutine.

// FileSize returns the length of the file.
func (s *Store) FileSize() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.file.size()
}

// Size returns the bytes of all pages, used or free.
func (s *Store) Size() int64 { return s.file.space.size - s.journal.size }

// Free returns the bytes of the pages that can be used again.
func (s *Store) Free() int64 { return s.file.space.free }

// MostWritten returns the most bytes of pages that one fold has written. Scattered rows take a page each.
func (s *Store) MostWritten() int64 { return s.mostWritten }

// Used returns the bytes in use, with an estimate for what has yet to be folded.
func (s *Store) Used() int64 {
	return s.Size() - s.Free() + s.unfolded.inPages()
}

// RowsFill is the room that a row may take for each of its bytes, since leaves may be half empty.
const RowsFill = 2

func (s overlaySize) inPages() int64 { return s.logBytes + RowsFill*s.otherBytes }

// bbolt frees a page only after the commit that has replaced it, so a commit needs
// more room than it adds. Under MaxBytes that is the scratch room, on top of which
// come the journal and the file's last step of growth.

// ScratchRoom returns how far a commit may take the pages past MaxBytes.
func (s *Store) ScratchRoom() int64 { return s.opts.MaxBytes/32 + 640<<10 }

// rewritten returns the bytes of the pages that changing some rows may replace.
func (s *Store) rewritten(rows int64) int64 { return min(rows*pageSize, s.RowPages()) }

// RowPages returns the bytes of the pages that changing all rows may replace.
func (s *Store) RowPages() int64 { return RowsFill * s.rowBytes }

// GroupPages returns the part of RowPages that is for the messages which groups have begun.
func (s *Store) GroupPages() int64 { return RowsFill * s.groupRowBytes }

// Rewritable returns the bytes of the pages that one commit may replace: those of scattered rows, and
// the last leaf of each topic's index. The indexes are far less than a quarter of the store.
func (s *Store) Rewritable(topics int) int64 {
	const mostPages = 4096
	return min(s.RowPages()+min(int64(topics)*pageSize, s.Used()/4), mostPages*pageSize)
}

// mostGrowth returns about how far the fold of a batch grows the file if it finds no free pages.
func (s *Store) mostGrowth(size overlaySize) int64 {
	size.add(s.unfolded)
	return size.inPages() + s.rewritten(size.rows)
}

// Spare returns how much a part of the next commit may write. Its requests are one
// part, and the work that can wait is the other. It is never too little for some progress.
func (s *Store) Spare() int64 {
	const least = 128 << 10
	limit := s.file.space.limit
	if s.bound() != never {
		limit = min(limit, max(s.bound()+s.ScratchRoom(), s.file.space.size))
	}
	return max((limit-s.journal.size-s.Used())/2, least)
}

// IsAtCeiling reports whether it is the size of bbolt's map, and not the disk, that keeps the file from growing.
func (s *Store) IsAtCeiling() bool {
	ceiling := s.file.ceiling()
	return runtime.GOOS != "windows" && s.file.space.reserved >= ceiling-ceiling/16
}

// DiskFree returns the room that is left on the store's disk, or math.MaxInt64 if that is unknown.
func (s *Store) DiskFree() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return diskFree(s.file.os)
}

// Reserve asks the file system for room to store some more bytes, and returns how
// large Size can get: math.MaxInt64 if by at least that.
func (s *Store) Reserve(bytes int64) int64 {
	limit := s.file.reserve(s.unfolded.bytes()+bytes, s.bound())
	if limit == never {
		return never
	}
	return limit - s.journal.size
}

// bound returns the size that the file should stay under.
func (s *Store) bound() int64 {
	if s.opts.MaxBytes == 0 || s.opts.MaxBytes > never/2 {
		return never
	}
	return s.opts.MaxBytes + s.journal.size
}
