package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// block holds the thread as a slow sync would. time.Sleep is too coarse for that.
func block(d time.Duration) {
	left := unix.NsecToTimespec(d.Nanoseconds())
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
	}
}

func cpuUsed() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // It fails only for an unknown clock.
	return time.Duration(used.Nano())
}

// evict drops a closed, synced file from the page cache.
func evict(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}

// bytesWritten counts what this process has passed to write calls.
func bytesWritten() int64 { return procNumber("/proc/self/io", "wchar") }

// bytesFetched counts what this process has had read from a disk.
func bytesFetched() int64 { return procNumber("/proc/self/io", "read_bytes") }

// hardware describes the machine, and the file system that dir is on.
func hardware(dir string) string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%s, %.0f GiB, %s, Linux %s", procField("/proc/cpuinfo", "model name"),
		float64(procNumber("/proc/meminfo", "MemTotal"))/(1<<20), fileSystem(dir), strings.TrimSpace(string(kernel)))
}

func fileSystem(dir string) string {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	dir, _ = filepath.EvalSymlinks(dir)
	found, longest := "unknown file system", 0
	for line := range strings.Lines(string(mounts)) {
		f := strings.Fields(line) // They start with the device, the mount point and the type.
		if len(f) > 2 && len(f[1]) >= longest && strings.HasPrefix(dir+"/", strings.TrimSuffix(f[1], "/")+"/") {
			found, longest = f[2]+" on "+f[0], len(f[1])
		}
	}
	return found
}

// procField returns the value of a "name: value" line, or "".
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procNumber(path, name string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(procField(path, name), " kB"), 10, 64)
	return n
}
