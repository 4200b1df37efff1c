package suite_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// BenchmarkStall sends from one goroutine, synced, while another makes a long call. It reports
//
//	call-ms     how long the call took
//	slowest-ms  the slowest Send meanwhile
//	x-quiet     that over the slowest Send in as long a time without the call
//
// Run it with: go test -run '^$' -bench Stall -benchtime 1x
func BenchmarkStall(b *testing.B) {
	ctx := context.Background()
	retries := func(r *rig) { r.leaveRetries("g", 200_000) }
	bulk := func(r *rig) { r.sendNumbered("t", 0, 100_000, 4000) }
	for _, c := range []struct {
		name    string
		build   func(*rig)
		call    func(*rig) error
		repeats bool
	}{
		{"Offset/200000-retries", retries, func(r *rig) error { return errorOnly(r.Log().Offset("g", "t", 3)) }, true},
		{"Stats/200000-retries", retries, func(r *rig) error { return errorOnly(r.Stats(ctx)) }, true},
		{"Stats/300-groups", func(r *rig) {
			for group := range 300 {
				r.consumer(mq.ConsumerOptions{Group: fmt.Sprint("g", group), Topic: "t"})
			}
			r.sendMany(2000, nil)
			for group := range 300 {
				r.failEach(fmt.Sprint("g", group), 2000)
			}
		}, func(r *rig) error { return errorOnly(r.Stats(ctx)) }, true},
		{"Seek/200000-retries", retries, func(r *rig) error { return r.Seek(ctx, "g", "t", mq.Earliest) }, false},
		{"DeleteGroup/200000-retries", retries, func(r *rig) error { return r.DeleteGroup(ctx, "g") }, false},
		{"DeleteTopic/200000-retries", retries, func(r *rig) error { return r.DeleteTopic(ctx, "t") }, false},
		{"Commit/200000-retries", retries, func(r *rig) error { return r.Log().Commit("g", "t", 0, 1<<40) }, false},
		{"Commit/200000-retries-in-history", func(r *rig) {
			r.opts.Retention = time.Hour
			r.reopen()
			retries(r)
		}, func(r *rig) error { return r.Log().Commit("g", "t", 0, 1<<40) }, false},
		{"Verify/400MiB", bulk, func(r *rig) error { return r.Verify(ctx) }, true},
		{"Backup/400MiB", bulk, func(r *rig) error { return r.Backup(ctx, io.Discard) }, false},
		{"Compact/400MiB", bulk, func(r *rig) error { return r.Compact(ctx) }, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := builtRig(b, c.build)
			const least = 2 * time.Second
			start, calls := time.Now(), 0
			var calling time.Duration
			slowest := r.slowestSendDuring(func() {
				for calls == 0 || c.repeats && time.Since(start) < least {
					require.NoError(b, c.call(r))
					calls++
				}
				calling = time.Since(start)
				time.Sleep(least - calling)
			})
			length := time.Since(start)
			quiet := r.slowestSendDuring(func() { time.Sleep(length) })
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(inMillis(calling)/float64(calls), "call-ms")
			b.ReportMetric(inMillis(slowest), "slowest-ms")
			b.ReportMetric(float64(slowest)/float64(quiet), "x-quiet")
		})
	}
}

func TestASmallSendWaitsForOnlyOneStepOfCatchingUp(t *testing.T) {
	skipIfShort(t)
	r := newRig(t, mq.Options{Retention: -1, UnsafeNoSync: true})
	r.sendNumbered("t", 0, 20_000, 4000)
	r.worker(mq.ConsumerOptions{Start: mq.Latest})
	start := r.stats().UsedBytes
	for _, sends := range []int{2, 20} { // The second time, the very first commit finds the garbage.
		r.reopen()
		for range sends {
			before := r.stats().UsedBytes
			r.sendText("other", "small")
			require.Less(t, before-r.stats().UsedBytes, int64(5<<20), "freed for one send")
		}
	}
	require.Greater(t, start-r.stats().UsedBytes, int64(6<<20), "freed in all")
}

// Held messages count as of average size, so large ones look like garbage that can never be freed.
func TestCatchingUpEndsThoughEachCommitLeavesALittleGarbage(t *testing.T) {
	skipIfShort(t)
	inBubble(t, mq.Options{Retention: -1, UnsafeNoSync: true}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{24 * time.Hour}})
		r.sendNumbered("t", 0, 10_000, 1)
		r.ackAll(c)
		passSmall := func() {
			r.sendText("t", "small")
			require.NoError(t, r.receive(c).Ack())
		}
		p := r.plainProducer()
		for n := range 1000 {
			require.NoError(t, errorOnly(p.Send(t.Context(), numbered("t", n, 40_000))))
			require.NoError(t, r.receive(c).Nack(nil))
			passSmall()
		}
		commits := r.slowCommits()
		const sends = 100
		for range sends {
			passSmall()
		}
		require.Less(t, commits.Load(), int32(sends*3/2))
	})
}

func inMillis(d time.Duration) float64 { return d.Seconds() * 1000 }

// builtRig fills a store that keeps no history without syncs, and opens it with them.
func builtRig(b *testing.B, build func(*rig)) *rig {
	r := newRig(b, mq.Options{Retention: -1, UnsafeNoSync: true})
	build(r)
	r.opts.UnsafeNoSync = false
	r.reopen()
	return r
}

// leaveRetries sends n messages to queue 0 of "t", and leaves them all waiting for a retry.
func (r *rig) leaveRetries(group string, n int) {
	r.sendMany(n, func(_ int, m *mq.Message) { m.Queue = new(int32) })
	r.failEach(group, n)
}

func (r *rig) failEach(group string, n int) {
	c := r.consumer(mq.ConsumerOptions{Group: group, Topic: "t", Backoff: []time.Duration{24 * time.Hour}})
	for range n {
		require.NoError(r.t, r.receive(c).Nack(nil))
	}
	require.NoError(r.t, c.Close())
}

func (r *rig) slowestSendDuring(fn func()) (slowest time.Duration) {
	var stop atomic.Bool
	var sender sync.WaitGroup
	m := mq.Message{Topic: "other", Body: make([]byte, 256)}
	sender.Go(func() {
		for !stop.Load() {
			start := time.Now()
			_, err := r.p.Send(context.Background(), m)
			slowest = max(slowest, time.Since(start))
			assert.NoError(r.t, err)
		}
	})
	fn()
	stop.Store(true)
	sender.Wait()
	return slowest
}

// BenchmarkGrowth does some work at one size and at ten times that. It reports
// the two costs, and x-growth, their ratio, which is 10 for a cost that follows the work.
//
// Run it with: go test -run '^$' -bench Growth -benchtime 1x
func BenchmarkGrowth(b *testing.B) {
	ctx := context.Background()
	timeOf := func(call func() error) float64 {
		start := time.Now()
		require.NoError(b, call())
		return inMillis(time.Since(start))
	}
	for _, c := range []struct {
		name, unit string
		small      int
		cost       func(b *testing.B, n int) float64
	}{
		{"Seek-over-retries", "ms", 12_000, func(b *testing.B, n int) float64 {
			r := builtRig(b, func(r *rig) { r.leaveRetries("g", n) })
			return timeOf(func() error { return r.Seek(ctx, "g", "t", mq.Earliest) })
		}},
		{"DeleteGroup-over-topics", "ms", 1000, func(b *testing.B, n int) float64 {
			r := builtRig(b, func(r *rig) {})
			for topic := range n {
				r.consumer(mq.ConsumerOptions{Group: "g", Topic: fmt.Sprint("t", topic)})
			}
			return timeOf(func() error { return r.DeleteGroup(ctx, "g") })
		}},
		{"Compact-of-drained-MiB", "MB-written", 200, func(b *testing.B, n int) float64 {
			r := builtRig(b, func(r *rig) {
				r.sendNumbered("t", 0, n*256, 4000)
				r.worker(mq.ConsumerOptions{Start: mq.Latest})
			})
			return megabytesWritten(b, func() { require.NoError(b, r.Compact(ctx)) })
		}},
		{"send-with-key-and-DeleteTopic", "MB-written", 420, func(b *testing.B, n int) float64 {
			r := newRig(b)
			return megabytesWritten(b, func() {
				for range n {
					r.send(mq.Message{Topic: "t", Keys: []string{"key"}, Body: []byte("x")})
					require.NoError(b, r.DeleteTopic(ctx, "t"))
				}
			})
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			small, large := c.cost(b, c.small), c.cost(b, 10*c.small)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(small, fmt.Sprint(c.unit, "@", c.small))
			b.ReportMetric(large, fmt.Sprint(c.unit, "@", 10*c.small))
			b.ReportMetric(large/small, "x-growth")
		})
	}
}

// megabytesWritten counts what the process passes to write calls while fn runs.
func megabytesWritten(b *testing.B, fn func()) float64 {
	written := func() float64 {
		counters, err := os.ReadFile("/proc/self/io")
		if err != nil {
			b.Skip("only Linux counts the bytes written:", err)
		}
		_, rest, _ := strings.Cut(string(counters), "wchar: ")
		bytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		require.NoError(b, err)
		return bytes / 1e6
	}
	before := written()
	fn()
	return written() - before
}
