package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// metric is the figure that a row or target takes from each trial.
type metric struct {
	name   string
	of     func(s sample) float64
	format func(v float64) string
}

var (
	rate          = metric{"per second", func(s sample) float64 { return float64(s.count) / s.elapsed.Seconds() }, quantity}
	bandwidth     = metric{"MB/s of bodies", func(s sample) float64 { return float64(s.bytes) / 1e6 / s.elapsed.Seconds() }, quantity}
	timeEach      = metric{"time for each", func(s sample) float64 { return float64(s.elapsed) / float64(s.count) }, nanoseconds}
	medianTime    = metric{"time", func(s sample) float64 { return float64(s.p50) }, nanoseconds}
	tailTime      = metric{"p99", func(s sample) float64 { return float64(s.p99) }, nanoseconds}
	tailRatio     = metric{"p99.9 ÷ p50", func(s sample) float64 { return float64(s.p999) / float64(s.p50) }, quantity}
	cores         = metric{"cores used", func(s sample) float64 { return float64(s.cpu) / float64(s.elapsed) }, quantity}
	cpuEach       = metric{"CPU time for each", func(s sample) float64 { return float64(s.cpu) / float64(s.count) }, nanoseconds}
	heap          = metric{"heap", func(s sample) float64 { return float64(s.heap) }, func(v float64) string { return quantity(v/(1<<20)) + " MiB" }}
	writtenEach   = metric{"bytes written for each", func(s sample) float64 { return float64(s.written) / float64(s.count) }, quantity}
	amplification = metric{"written per byte", func(s sample) float64 { return float64(s.written) / float64(s.bytes) }, quantity}
)

// series is one system's trials of one row.
type series []sample

// sorted returns each trial's figure.
func (s series) sorted(m metric) []float64 {
	values := make([]float64, len(s))
	for i, one := range s {
		values[i] = m.of(one)
	}
	slices.Sort(values)
	return values
}

func (s series) median(m metric) float64 { return quantile(s.sorted(m), 500) }

// quantile returns the least of the sorted values that so many thousandths do not exceed, or zero if there are none.
func quantile[T float64 | time.Duration](sorted []T, thousandths int) T {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*thousandths+999)/1000-1]
}

// quantity rounds to three significant digits.
func quantity(v float64) string {
	if v <= 0 || math.IsInf(v, 0) || math.IsNaN(v) {
		return "–"
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	if v >= 100 {
		return whole(int64(v))
	}
	return fmt.Sprintf("%#.3g", v)
}

func whole(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", whole(n/1000), n%1000)
}

func duration(d time.Duration) string { return nanoseconds(float64(d)) }

func nanoseconds(v float64) string {
	if v <= 0 {
		return "–"
	}
	for _, unit := range []string{"ns", "µs", "ms"} {
		if v < 999.5 {
			return quantity(v) + " " + unit
		}
		v /= 1000
	}
	return quantity(v) + " s"
}

func size(bytes int64) string {
	if bytes%(1<<30) == 0 {
		return whole(bytes>>30) + " GiB"
	}
	return whole(bytes>>20) + " MiB"
}
