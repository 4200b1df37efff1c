//go:build !(linux || darwin || freebsd || windows)

package store

import "os"

// diskFree cannot tell.
func diskFree(*os.File) int64 { return never }
