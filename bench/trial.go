package main

import (
	"bytes"
	"cmp"
	"errors"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/pprof/profile"
)

// sample is the outcome of one trial.
type sample struct {
	count          int64 // It counts messages, or whatever else the row does.
	bytes          int64 // These are the bytes of their bodies.
	elapsed        time.Duration
	cpu            time.Duration // This process has used so much meanwhile. It is zero if that was not measured.
	p50, p99, p999 time.Duration
	written        int64  // It counts bytes, and is zero if they were not measured.
	heap           uint64 // It counts bytes.
	caveat         string // It says why the figure is not what the row promises.
}

// trial is one run of one row by one system.
type trial struct {
	sample
	*session
	system    system
	dir       string // It starts empty, and is removed afterwards.
	profiled  bool
	overtime  time.Duration // The trial lasts this much longer than the session's window.
	latencies []time.Duration
}

// timed runs work on the clock.
func (t *trial) timed(work func() error) (err error) {
	runtime.GC()
	if t.profiled {
		var recorded bytes.Buffer
		if err := pprof.StartCPUProfile(&recorded); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			p, parseErr := profile.Parse(&recorded)
			t.profiles, err = append(t.profiles, p), errors.Join(err, parseErr)
		}()
	}
	start, cpu := time.Now(), cpuUsed()
	err = work()
	t.elapsed, t.cpu = time.Since(start), cpuUsed()-cpu
	return err
}

// window returns a function that is true for the length of a trial, and is
// cheaper than reading the clock.
func (t *trial) window() (open func() bool) {
	var over atomic.Bool
	time.AfterFunc(t.sizes.window+t.overtime, func() { over.Store(true) })
	return func() bool { return !over.Load() }
}

// repeat has some goroutines call op, at least once each, for the length of a
// trial. It records how long each call took.
func (t *trial) repeat(goroutines int, op func(goroutine int) error) error {
	open := t.window()
	latencies, errs := make([][]time.Duration, goroutines), make([]error, goroutines)
	var running sync.WaitGroup
	for g := range goroutines {
		running.Go(func() {
			var took []time.Duration
			var err error
			for more := true; more; more = err == nil && open() {
				start := time.Now()
				err = op(g)
				took = append(took, time.Since(start))
			}
			latencies[g], errs[g] = took, err
		})
	}
	running.Wait()
	t.latencies = slices.Concat(latencies...)
	return cmp.Or(errs...)
}

// with opens the trial's system, calls use, and closes it.
func (t *trial) with(b bodies, use func(q queue) error) error {
	q, err := t.system.open(t.dir, b)
	if err != nil {
		return err
	}
	return errors.Join(use(q), q.close())
}

func (t *trial) counted(n int64, b bodies) { t.count, t.bytes = n, n*int64(b.size) }
