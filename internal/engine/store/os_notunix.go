//go:build !unix

package store

import (
	"io"
	"os"
)

// statSizeAndLink returns a file's length. Windows deletes no file that is open.
func statSizeAndLink(file *os.File) (size int64, linked bool, err error) {
	size, err = file.Seek(0, io.SeekEnd)
	return size, true, err
}

// keepOwner does nothing, because a new file takes its rights from its directory.
func keepOwner(*os.File, os.FileInfo) {}
