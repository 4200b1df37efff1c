// The race detector changes how much memory a program takes.
//go:build !race

package suite_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// withinMemory runs a test in a process of its own, whose collector aims at half
// the limit, and fails if that process ever took more than the limit.
func withinMemory(t *testing.T, limitMiB uint64, test func()) {
	const child = "MQ_TEST_MEMORY"
	if os.Getenv(child) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		cmd.Env = append(os.Environ(), child+"=1", "GOMAXPROCS=4", fmt.Sprintf("GOMEMLIMIT=%dMiB", limitMiB/2))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		_, took, found := strings.Cut(string(out), "took ")
		require.True(t, found, "%s", out)
		t.Log("took", strings.Fields(took)[0], "MiB")
		return
	}
	test()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	t.Logf("took %d MiB", m.Sys>>20)
	assert.Less(t, m.Sys>>20, limitMiB, "MiB taken from the system")
}

// zstdZeros returns a zstd frame of zeros that has a window of 2^windowLog bytes
// and does not state its size. Each block repeats one byte.
func zstdZeros(windowLog, blocks, blockSize int) []byte {
	const repeatedByte, last = 1 << 1, 1
	frame := []byte{0x28, 0xB5, 0x2F, 0xFD, 0, byte(windowLog-10) << 3}
	for n := range blocks {
		header := blockSize<<3 | repeatedByte
		if n == blocks-1 {
			header |= last
		}
		frame = append(frame, byte(header), byte(header>>8), byte(header>>16), 0)
	}
	return frame
}

// consumeFourAtOnce has a consumer with four handlers meet four copies of a stored body.
// It returns the sizes that they saw, and how many copies became dead letters.
func consumeFourAtOnce(t *testing.T, codec mq.Compression, stored []byte) (sizes []int, dead int) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		e := mq.Entry{RawRecord: mq.RawRecord{Topic: "t", SysFlag: codecFlags[codec], Body: stored}}
		r.appendEntries(e, e, e, e)
		var mu sync.Mutex
		for range 4 {
			c := r.worker(mq.ConsumerOptions{})
			go func() {
				for d, err := c.Receive(t.Context()); err == nil; d, err = c.Receive(t.Context()) {
					mu.Lock()
					sizes = append(sizes, len(d.Body))
					mu.Unlock()
					assert.NoError(t, d.Ack())
				}
			}()
		}
		synctest.Wait()
		dead = int(r.stats().Groups[0].Dead)
	})
	return sizes, dead
}

func TestMemoryOfBodiesThatInflateTooFar(t *testing.T) {
	for name, c := range map[string]struct {
		codec    mq.Compression
		limitMiB uint64
		stored   func() []byte
	}{
		"zlib":             {mq.Zlib, 128, func() []byte { return packedZeros(t, mq.Zlib, 129, nil) }},
		"LZ4":              {mq.LZ4, 160, func() []byte { return packedZeros(t, mq.LZ4, 129, nil) }},
		"zstd":             {mq.Zstd, 160, func() []byte { return zstdZeros(23, 1025, 128<<10) }},
		"zstd_many_frames": {mq.Zstd, 128, func() []byte { return bytes.Repeat(zstdZeros(17, 1, 16<<10), 8200) }},
		"zstd_wide_window": {mq.Zstd, 350, func() []byte { return zstdZeros(27, 1025, 128<<10) }},
	} {
		t.Run(name, func(t *testing.T) {
			withinMemory(t, c.limitMiB, func() {
				sizes, dead := consumeFourAtOnce(t, c.codec, c.stored())
				require.Empty(t, sizes)
				require.Equal(t, 4, dead)
			})
		})
	}
}

func TestMemoryOfSmallBodiesWithWideZstdWindows(t *testing.T) {
	var widening []byte
	for windowLog := 17; windowLog <= 27; windowLog++ {
		widening = append(widening, zstdZeros(windowLog, 1, 1000)...)
	}
	for name, stored := range map[string][]byte{"one_frame": zstdZeros(27, 11, 1000), "widening_frames": widening} {
		t.Run(name, func(t *testing.T) {
			withinMemory(t, 600, func() {
				sizes, _ := consumeFourAtOnce(t, mq.Zstd, stored)
				require.Equal(t, []int{11_000, 11_000, 11_000, 11_000}, sizes)
				// One collection leaves what the pools hold.
				runtime.GC()
				var m runtime.MemStats
				runtime.ReadMemStats(&m)
				require.Less(t, m.HeapAlloc>>20, uint64(64), "MiB kept")
			})
		})
	}
}
