package store

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func syncData(file *os.File) error {
	for {
		if err := unix.Fdatasync(int(file.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}

// sizeAndLink returns a file's length, and whether any name still leads to it. It
// does not ask for the file's times: the kernel would then keep them exactly, and
// each commit would have to change the inode.
func sizeAndLink(file *os.File) (size int64, linked bool, err error) {
	if runtime.GOOS == "android" { // Versions 8 to 10 kill a process that calls statx.
		return statSizeAndLink(file)
	}
	var stat unix.Statx_t
	if unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_SIZE|unix.STATX_NLINK, &stat) != nil {
		return statSizeAndLink(file) // Old kernels and some sandboxes have no statx.
	}
	return int64(stat.Size), stat.Nlink > 0, nil
}

// allocator has the file system set room aside for one file. A file system takes all its free
// blocks before it refuses, which is slow, so a refusal stands while the free room stays the same.
type allocator struct {
	refusedEnd int64 // or 0
	free       freeRoom
}

// preallocate sets a range aside, and reports false if the disk is full.
func (a *allocator) preallocate(file *os.File, from, to int64) bool {
	free := freeRoomOf(file)
	isShort := free.all < to-from // Otherwise a refusal has a cause whose end would not show here.
	if a.refusedEnd != 0 && to >= a.refusedEnd {
		if isShort && free == a.free {
			return false
		}
		a.refusedEnd = 0
	}
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	if isShort && errors.Is(err, unix.ENOSPC) && freeRoomOf(file) == free { // ext4 keeps what it has taken.
		*a = allocator{refusedEnd: to, free: free}
	}
	return !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) && !errors.Is(err, unix.EFBIG)
}

// adviseReadAhead undoes bbolt's MADV_RANDOM, under which a cold backlog is read a page at a time.
func adviseReadAhead(address uintptr, size int64) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, address, uintptr(size), unix.MADV_NORMAL)
}

func adviseWillRead(file *os.File, offset, size int64) {
	_ = unix.Fadvise(int(file.Fd()), offset, size, unix.FADV_WILLNEED)
}
