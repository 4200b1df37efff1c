//go:build linux || darwin || freebsd

package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// diskFree returns the room left on a file's disk, or never if that is unknown.
func diskFree(file *os.File) int64 {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &fs) != nil || fs.Blocks == 0 {
		return never
	}
	return int64(fs.Bavail) * int64(fs.Bsize) //nolint:unconvert // The types differ between systems.
}
