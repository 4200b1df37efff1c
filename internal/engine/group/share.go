package group

import (
	"container/heap"
	"iter"
	"slices"
	"time"
)

// Limits are what one OrderKey may have. A field that is 0 sets no limit. With any limit, keys take turns: see round.go.
type Limits struct {
	Concurrency int     // leases at once
	Rate        float64 // leases a second
}

// ShareOf returns the Row.Share of the messages with an order key's hash, or of those without a key for 0.
// It is also the key of their turn line, and without its lowest bit that of the line of their retries.
func ShareOf(orderHash uint64) uint64 { return (orderHash^0x9e3779b97f4a7c15)<<1 | 1 }

// Shares holds keys to their Limits, across all the States that have it. It knows a key
// only while that has a message ready or leased, or must wait for its rate or an outage.
type Shares struct {
	limits  Limits
	byKey   map[uint64]*share
	most    int // the largest size that byKey has had
	resting restingShares
	now     int64 // as of the last wake, in Unix nanoseconds
}

// share is what one key is using of its limits.
type share struct {
	key        uint64
	leased     int
	meter      Meter
	outage     *pace   // nil unless the key has met an outage, and had no ack since
	lanes      []*lane // one for each State in which it has a ready message
	restsUntil int64   // 0 unless it is in Shares.resting
	heapAt     int
	pass       float64 // the highest that has won a Contest
}

func (sh *share) laneIn(r *Rounds) *lane {
	for _, l := range sh.lanes {
		if l.rounds == r {
			return l
		}
	}
	return nil
}

// NewShares returns the Shares for some Limits, or nil if those set none.
func NewShares(limits Limits) *Shares {
	if limits == (Limits{}) {
		return nil
	}
	return &Shares{limits: limits, byKey: map[uint64]*share{}}
}

// Limits returns the argument of NewShares.
func (t *Shares) Limits() Limits {
	if t == nil {
		return Limits{}
	}
	return t.limits
}

// NextWake returns when time alone next frees a key, in Unix nanoseconds, or Never.
func (t *Shares) NextWake() int64 {
	if t == nil || len(t.resting) == 0 {
		return Never
	}
	return t.resting[0].restsUntil
}

// Outages describes those of the keys that are in one. It looks at every key that the Shares know.
func (t *Shares) Outages() iter.Seq[Hold] {
	return func(yield func(Hold) bool) {
		if t == nil {
			return
		}
		for _, sh := range t.byKey {
			if sh.outage != nil && !yield(sh.outage.hold()) {
				return
			}
		}
	}
}

// of returns a key's share. A review must follow, which forgets the share if nothing needs it.
func (t *Shares) of(key uint64) *share {
	sh := t.byKey[key]
	if sh == nil {
		sh = &share{key: key}
		if key != ShareOf(0) {
			sh.meter = NewMeter(t.limits.Rate)
		}
		t.byKey[key] = sh
		t.most = max(t.most, len(t.byKey))
	}
	return sh
}

// allows reports whether a key may have another lease.
func (t *Shares) allows(key uint64) bool {
	sh := t.byKey[key]
	if sh == nil {
		return true
	}
	isFull := t.limits.Concurrency > 0 && sh.leased >= t.limits.Concurrency && key != ShareOf(0)
	return !isFull && sh.restsUntil == 0 && (sh.outage == nil || sh.outage.probe == nil)
}

func (t *Shares) wake(now time.Time) {
	t.now = now.UnixNano()
	for t.NextWake() <= t.now {
		t.review(t.resting[0])
	}
}

// review follows every change to a share or its lanes. It leaves just those lanes in a round that may be served.
func (t *Shares) review(sh *share) {
	t.rest(sh)
	allowed := t.allows(sh.key)
	for _, l := range sh.lanes {
		l.rounds.place(l, allowed)
	}
	sh.lanes = slices.DeleteFunc(sh.lanes, (*lane).isEmpty)
	if sh.leased == 0 && len(sh.lanes) == 0 && sh.restsUntil == 0 {
		t.forget(sh)
	}
}

// rest keeps a share in resting for as long as its rate or its outage says.
func (t *Shares) rest(sh *share) {
	until := sh.meter.Next()
	if sh.outage != nil {
		until = max(until, sh.outage.resumeAt*int64(time.Millisecond))
	}
	if until <= t.now {
		until = 0
	}
	if until == sh.restsUntil {
		return
	}
	if sh.restsUntil != 0 {
		heap.Remove(&t.resting, sh.heapAt)
	}
	sh.restsUntil = until
	if until != 0 {
		heap.Push(&t.resting, sh)
	}
}

func (t *Shares) forget(sh *share) {
	delete(t.byKey, sh.key)
	if len(t.byKey) == 0 && t.most > fewKeys { // A map keeps the memory of its largest size.
		t.byKey, t.resting, t.most = map[uint64]*share{}, nil, 0
	}
}

// restingShares is a min-heap by restsUntil, and then in log order.
type restingShares []*share

func (h *restingShares) Len() int { return len(*h) }

func (h *restingShares) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.restsUntil < b.restsUntil || a.restsUntil == b.restsUntil && a.meter.spentOn < b.meter.spentOn
}

func (h *restingShares) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].heapAt, s[j].heapAt = i, j
}

func (h *restingShares) Push(x any) {
	sh := x.(*share)
	sh.heapAt, *h = len(*h), append(*h, sh)
}

func (h *restingShares) Pop() any {
	last := len(*h) - 1
	sh := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return sh
}
