// Package health holds the rules for what should concern an operator. It has no clock, disk or
// lock: the engine gathers facts, and Assess turns them into the one list that every tool shows.
//
// Times are steady Unix milliseconds, and 0 is none.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// Kind is a kind of concern. The kinds are in the order in which they are shown.
type Kind int

// The kinds. Package mq says what each means.
const (
	Failed Kind = iota
	Refusing
	Dropping
	Outage
	Stalled
	Failing
	KeyOutage
	Unattended
	Paused
	Stuck
	Behind
	NearlyFull
	Halves
	Away
	Dead
	Damaged
	Lost
	kinds
)

var names = [kinds]string{
	"failed", "refusing", "dropping", "outage", "stalled", "failing", "key-outage", "unattended", "paused", "stuck", "behind",
	"nearly-full", "halves", "away", "dead", "damaged", "lost",
}

func (k Kind) String() string { return names[k] }

// IsUrgent reports whether work is being refused or lost now, or has stopped although a consumer is there.
func (k Kind) IsUrgent() bool { return k <= Failing }

// Concern is what mq.Concern is made from.
type Concern struct {
	Kind                   Kind
	Group, Topic           string
	Count                  int64
	Since, Next            int64
	Summary, Error, Advice string
}

// Facts is a store at one moment.
type Facts struct {
	// Now is that moment. For a store that is open to be read only, it is that of its last commit.
	Now int64
	// ReadOnly says that no consumer can have joined, so that it means nothing if none has.
	ReadOnly bool
	Store
	Subscriptions []Subscription
	// DeadLetters has the count of each group that has any, even if the group has been deleted.
	DeadLetters map[string]int64
}

// Episode is something that has happened several times, with no long pause in between.
type Episode struct{ First, Last, Count int64 }

// lately is how long an Episode is still thought to go on.
const lately = time.Minute

// Add notes n more occurrences. After a long pause they begin a new Episode.
func (e *Episode) Add(now, n int64) {
	if !e.GoesOn(now) {
		*e = Episode{First: now}
	}
	e.Last, e.Count = now, e.Count+n
}

// GoesOn reports whether the last occurrence was a short while ago.
func (e *Episode) GoesOn(now int64) bool { return e.Count > 0 && now-e.Last < lately.Milliseconds() }

// Assess returns every concern: by kind, then the longest standing first, and then by name.
func Assess(f Facts) []Concern {
	all := append(f.ofStore(), f.ofGroups()...)
	slices.SortFunc(all, func(a, b Concern) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Since, b.Since), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic))
	})
	return all
}

// isOlder reports whether a moment lies at least so long before Now.
func (f *Facts) isOlder(moment int64, than time.Duration) bool {
	return moment != 0 && f.Now-moment >= than.Milliseconds()
}

// plural gives "1 message" or "1,200 messages".
func plural(n int64, noun string) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(digits, " ", noun)
}
