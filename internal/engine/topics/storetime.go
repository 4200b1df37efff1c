package topics

import (
	"slices"
	"sort"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// A record can state a store time that is later than its arrival: it was imported from
// a machine whose clock was ahead, or this machine's clock has been set back since.
// Its bytes stay as they are. The log notes when that part of the log had arrived,
// and what goes by store time takes the earlier of the two.

// maxArrivals bounds the list of those notes. Dropping one only makes records seem younger.
const maxArrivals = 64

// arrivalTimes is what a head knows of when the parts of the log arrived.
type arrivalTimes struct {
	setBack store.Arrival   // It replaces the notes up to its End, which were made by a wrong clock.
	noted   []store.Arrival // in log order
	skew    int64
}

func (h *head) arrivalTimes() arrivalTimes { return arrivalTimesOf(&h.Head, h.arrivals) }

func arrivalTimesOf(h *store.Head, noted []store.Arrival) arrivalTimes {
	return arrivalTimes{store.Arrival{End: h.SetBackEnd, At: h.SetBackAt}, noted, h.Skew}
}

// arrivedBy returns a wall time by which the record at an offset had arrived, and the
// offset up to which that holds. The time is clock.Never if none has been noted.
func (a arrivalTimes) arrivedBy(offset int64) (at, end int64) {
	if offset < a.setBack.End {
		return a.setBack.At - a.skew, a.setBack.End
	}
	if i := sort.Search(len(a.noted), func(i int) bool { return a.noted[i].End > offset }); i < len(a.noted) {
		return a.noted[i].At - a.skew, a.noted[i].End
	}
	return clock.Never, NoOffset
}

// StoredAt returns the wall time from which a record's age counts, or clock.Never if it cannot be read.
func (v *View) StoredAt(r record.Record) int64 {
	if r == nil {
		return clock.Never
	}
	arrived, _ := v.arrivals.arrivedBy(r.LogOffset())
	return min(r.StoreTime(), arrived)
}

// isStoredSince reports whether a search by time should count the message at an offset as
// stored at or after a wall time. One that says so but had arrived earlier leaves the
// answer to those after it, so that it misleads no search and rising times still count.
func (v *View) isStoredSince(offset int64, since time.Time) bool {
	for offset < v.End {
		r := v.Record(offset)
		if r == nil {
			return true
		} else if time.UnixMilli(r.StoreTime()).Before(since) {
			return false
		}
		arrived, end := v.arrivals.arrivedBy(offset)
		if arrived == clock.Never || !time.UnixMilli(arrived).Before(since) {
			return true
		}
		offset = v.firstUnremoved(end, v.End)
	}
	return true
}

// NoteDatedAhead says that a record of an earlier commit has a store time that is still to come.
func (tx *Tx) NoteDatedAhead() { tx.datedAhead = tx.Head.End }

// saveArrival notes that the log has arrived by now, as far as the commit has found it dated ahead.
func (tx *Tx) saveArrival() {
	if tx.datedAhead == 0 {
		return
	}
	noted := append(slices.Clone(tx.head.arrivals), store.Arrival{End: tx.datedAhead, At: tx.Head.Time})
	if len(noted) > maxArrivals {
		i := leastNeeded(noted)
		noted = slices.Delete(noted, i, i+1)
	}
	tx.head.arrivals = noted
	tx.PutArrivals(noted)
}

// leastNeeded returns the index of the note whose loss changes ages by the smallest share.
func leastNeeded(noted []store.Arrival) (index int) {
	now := noted[len(noted)-1].At
	share := func(i int) float64 { return float64(noted[i+1].At-noted[i-1].At) / float64(1+now-noted[i-1].At) }
	index = 1
	for i := 2; i < len(noted)-1; i++ {
		if share(i) < share(index) {
			index = i
		}
	}
	return index
}
