//go:build !linux

package main

import (
	"os"
	"time"
)

// Only Linux can evict a file and count I/O and CPU time. Elsewhere the report
// leaves those out, and says that the cache was not cold.

func syncData(f *os.File) error { return f.Sync() }
func block(d time.Duration)     { time.Sleep(d) }
func cpuUsed() time.Duration    { return 0 }
func evict(string) error        { return nil }
func bytesWritten() int64       { return 0 }
func bytesFetched() int64       { return 0 }
func hardware(string) string    { return "unknown hardware" }
