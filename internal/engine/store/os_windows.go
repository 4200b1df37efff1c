package store

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// diskFree returns the room left on a file's disk, or never if that is unknown.
func diskFree(file *os.File) int64 {
	var free uint64
	// The name of a network share must end in a separator.
	dir, err := windows.UTF16PtrFromString(filepath.Dir(file.Name()) + `\`)
	if err != nil || windows.GetDiskFreeSpaceEx(dir, &free, nil, nil) != nil {
		return never
	}
	return int64(min(free, never))
}
