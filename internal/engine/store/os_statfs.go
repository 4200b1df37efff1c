//go:build linux || darwin || freebsd

package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// freeRoom is a disk's free bytes, with and without those that are kept for root. Both are never if that is unknown.
type freeRoom struct{ all, forUsers int64 }

func freeRoomOf(file *os.File) freeRoom {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &fs) != nil || fs.Blocks == 0 {
		return freeRoom{never, never}
	}
	block := int64(fs.Bsize) //nolint:unconvert // The types differ between systems.
	return freeRoom{int64(fs.Bfree) * block, int64(fs.Bavail) * block}
}

// diskFree returns the room left on a file's disk, or never if that is unknown.
func diskFree(file *os.File) int64 { return freeRoomOf(file).forUsers }
