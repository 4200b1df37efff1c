package store

import (
	"cmp"
	"math/bits"
	"runtime"
	"slices"
	"strings"
	"syscall"

	bolterrors "go.etcd.io/bbolt/errors"
)

// space is how a file's pages are spent as of bbolt's last commit, in bytes.
type space struct {
	txID     int
	size     int64 // It reaches to the highest page in use.
	free     int64 // These lie below that, and can be used again.
	written  int64 // So many have been written since bbolt opened the file.
	reserved int64 // Up to here the file system has promised room.
	limit    int64 // The file can get no larger. It is never, unless the last attempt to reserve more has failed.
	refused  bool  // A commit has found the disk full since the file last grew.
}

// measure brings space up to date after a commit.
func (f *file) measure() {
	tx, err := f.beginRead()
	if err != nil {
		return
	}
	size, id := tx.Size(), tx.ID()
	f.endRead(tx)
	if size != f.space.size {
		adviseReadAhead(f.db.Info().Data, size) // bbolt may have mapped the file again.
		f.space.refused = false
	}
	stats := f.db.Stats()
	f.space.txID, f.space.size, f.space.written = id, size, stats.TxStats.GetPageAlloc()
	f.space.free = int64(stats.FreePageN+stats.PendingPageN) * pageSize
}

func (s *space) noteRefusal() {
	s.reserved = 0 // A failed write may have cost the reservation.
	s.refused = true
}

// growthStep returns how far ahead of its pages the file grows.
func (s *space) growthStep(bound int64) int64 {
	return max(min(s.size/8, 16<<20, bound-s.size), 128<<10)
}

// reserve asks the file system for room for the file to grow by some bytes, and
// returns how large it can get: never, if by at least that.
func (f *file) reserve(growth, bound int64) int64 {
	from, size := max(f.space.reserved, f.space.size), f.space.size+growth
	if size <= from {
		return never
	}
	// Rows are not refused, so the last part below the ceiling is left to them.
	ceiling := f.ceiling()
	ceiling -= ceiling / 16
	for _, to := range []int64{size + f.space.growthStep(bound), size} {
		if to <= ceiling && (f.noSync || f.disk.preallocate(f.os, from, to)) {
			f.space.reserved, f.space.limit = to, never
			return never
		}
	}
	if size > ceiling && ceiling > from && (f.noSync || f.disk.preallocate(f.os, from, ceiling)) {
		f.space.reserved, from = ceiling, ceiling
	}
	f.space.limit = from
	return from
}

// ceiling returns a size that bbolt must not take the file past, because it could
// not map it. bbolt gives up the old map first, and could then read nothing at all.
func (f *file) ceiling() int64 {
	ceiling := cmp.Or(f.maxSize, never)
	if bits.UintSize == 32 {
		ceiling = min(ceiling, 2000<<20) // bbolt's sizes overflow at 2 GiB.
	}
	if runtime.GOOS == "windows" { // It makes the file as large as the map.
		ceiling = largestMap(min(ceiling, f.size()+min(diskFree(f.os), never/2)))
	}
	return ceiling
}

// leastMap returns the size of bbolt's first map. That costs only address space, except
// on Windows, and mapping again waits for every reader.
func leastMap() int64 {
	switch {
	case runtime.GOOS == "windows":
		return 0
	case bits.UintSize == 32:
		return 16 << 20
	}
	return 1 << 30
}

// mapped returns a size that bbolt's map has at least.
func (f *file) mapped() int64 {
	below := largestMap(f.space.size - 1)
	return max(below+min(below, 1<<30), leastMap())
}

// largestMap returns the largest size up to a limit that bbolt gives a map: a power of two, or whole GiB.
func largestMap(limit int64) int64 {
	const step = 1 << 30
	if limit >= step {
		return limit / step * step
	}
	return 1 << (bits.Len64(uint64(max(limit, 1))) - 1)
}

// MinFree is how much of the file should be free pages, so that commits find some.
const MinFree = 1 << 20

// pieceSize returns the size of the pieces into which some bytes of the log
// should be cut. bbolt gives a value adjacent pages, and would rather grow the
// file than split it, so they are cut to fit its holes if it should not grow:
// because it is at a limit, or has too many holes already.
func (f *file) pieceSize(bytes, bound int64) int {
	if bytes < pageSize {
		return maxChunk
	}
	atLimit := f.space.refused || f.space.size+bytes > bound || f.reserve(bytes+2*MinFree, bound) != never
	if !atLimit && f.space.free < MinFree+2*bytes {
		return maxChunk
	}
	runs, needed := f.freeRuns(), max(bytes, maxChunk)
	for pages := maxPiecePages; pages >= 1; pages /= 2 {
		var room int64
		for _, run := range runs {
			room += int64(run/pages*pages) * pageSize
		}
		if room >= needed+needed/4+int64(4*pages)*pageSize || pages == 1 && atLimit {
			return pages*pageSize - pieceOverhead
		}
	}
	return maxChunk
}

// freeRuns returns the lengths of some runs of free pages. They are only advice, so an error leaves none.
func (f *file) freeRuns() []int {
	commit, err := f.latestVersion()
	if err != nil {
		return nil
	}
	runs, _ := commit.FreeRuns(1 << 16)
	return runs
}

// isDiskFull goes by text, because bbolt does not wrap the errors of growing a file.
func isDiskFull(err error) bool {
	causes := []string{syscall.ENOSPC.Error(), syscall.EDQUOT.Error(), bolterrors.ErrMaxSizeReached.Error()}
	if runtime.GOOS == "windows" {
		const handleDiskFull, diskFull = syscall.Errno(39), syscall.Errno(112)
		causes = append(causes, handleDiskFull.Error(), diskFull.Error())
	}
	return slices.ContainsFunc(causes, func(cause string) bool { return strings.Contains(err.Error(), cause) })
}
