//go:build !linux

package store

import "os"

func syncData(file *os.File) error { return file.Sync() }

func sizeAndLink(file *os.File) (size int64, linked bool, err error) { return statSizeAndLink(file) }

// Without preallocation, a full disk shows only when a commit fails.
type allocator struct{}

func (allocator) preallocate(*os.File, int64, int64) bool { return true }

func adviseReadAhead(uintptr, int64)        {}
func adviseWillRead(*os.File, int64, int64) {}
