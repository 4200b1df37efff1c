package group

import (
	"math"
	"time"
)

const (
	// A longer lateness is a stall or an idle spell, which a Meter does not make up for.
	maxLateness = 20 * time.Millisecond
	// This stands for any longer interval, so that no time in nanoseconds overflows.
	longestInterval = 100 * 365 * 24 * time.Hour
)

// Meter spaces deliveries evenly. Its times are Unix nanoseconds, since a rate may allow
// several deliveries in a millisecond. The zero value sets no limit.
type Meter struct {
	interval time.Duration
	next     int64
	spentOn  int64 // the offset of the latest lease, for refund
}

// NewMeter returns a Meter for some deliveries a second, or for any number if that is 0.
func NewMeter(perSecond float64) Meter {
	if perSecond == 0 {
		return Meter{}
	}
	return Meter{interval: time.Duration(math.Round(min(float64(time.Second)/perSecond, float64(longestInterval))))}
}

// Next returns the time before which nothing may be delivered.
func (m *Meter) Next() int64 { return m.next }

// Spend counts a delivery. late is by how much the caller last overslept a wait for Next. The following
// delivery may come that much sooner, or else the timers' resolution would set the highest rate.
func (m *Meter) Spend(now time.Time, late time.Duration) {
	from := now.UnixNano()
	if from-m.next <= int64(maxLateness) {
		from = max(m.next, from-int64(late))
	}
	m.next = from + int64(m.interval)
}

func (m *Meter) spendOn(offset int64, now time.Time, late time.Duration) {
	if m.interval > 0 {
		m.Spend(now, late)
		m.spentOn = offset
	}
}

// refund takes back the spending on a lease, unless another has followed it.
func (m *Meter) refund(offset int64) {
	if m.spentOn == offset {
		m.next, m.spentOn = m.next-int64(m.interval), None
	}
}
