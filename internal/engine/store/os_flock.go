//go:build linux || darwin || freebsd || netbsd || openbsd

package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// unlock releases a file's lock. Closing does not while the file is still
// mapped, or while a child process that is starting has a copy of it.
func unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }
