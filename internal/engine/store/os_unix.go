//go:build unix

package store

import (
	"os"
	"syscall"
)

// statSizeAndLink returns a file's length, and whether any name still leads to it.
func statSizeAndLink(file *os.File) (size int64, linked bool, err error) {
	var stat syscall.Stat_t
	err = syscall.Fstat(int(file.Fd()), &stat)
	return stat.Size, stat.Nlink > 0, os.NewSyscallError("fstat", err)
}

// keepOwner gives a file the owner of the one that it replaces, if it is allowed to.
func keepOwner(file *os.File, old os.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(int(stat.Uid), int(stat.Gid))
	}
}
