// Package space is the one rule for what fits within MaxBytes and the disk. It does no
// I/O and knows no feature: work is applied to a batch, and the batch says what it costs.
//
// Work stops at one of three lines, by what it does to the store:
//
//	New      adds work             MaxBytes, less the reserve   2 MiB and the copies short of a full disk
//	Moving   ends or moves work    a margin further             1 MiB and the copies short
//	Freeing  ends as much at once  the scratch room             512 KiB short
//
// Answers and reclaiming are never refused. The reserve keeps room for the rows that
// answers add. Where that fails, and on a full disk, first deliveries are held back.
package space

import "math"

// Line is how far a kind of work may fill the store. A later one goes further.
type Line int

// The lines.
const (
	New Line = iota
	Moving
	Freeing
)

// Unlimited is the MaxBytes of a store without a quota.
const Unlimited = math.MaxInt64

const (
	pageSize = 4 << 10
	// emptyStore is more than a store without messages takes.
	emptyStore = 64 << 10
	// perDelivery is what one group's answer may add to a message: its rows, in
	// leaves that are not full, or what a dead letter has more than its original.
	perDelivery = 192
	// rewrittenPerDelivery is twice the pages that a retry replaces as it wakes, is leased and is answered,
	// if it lies apart from the others. The second half is left to the commit's other work.
	rewrittenPerDelivery = 2 * 4 * pageSize
	// freeReserve is the part of the reserve that lies beyond MaxBytes, so that a small store loses no room to it.
	freeReserve = 256 << 10
	// maxLeeway keeps work of several messages well short of the third line.
	maxLeeway = 256 << 10

	// OldestBytes is the stretch of the log that counts as the oldest of a topic's unfinished messages.
	OldestBytes = 64 << 10

	// ReservedText is how many bytes of an error's text the reserve has room for.
	ReservedText = 32

	// MostNewRows is how many rows groups may add before they wait for a commit. They fit between a disk's first two lines.
	MostNewRows = 4096
)

// diskSlack is how far short of a full disk each line lies.
var diskSlack = [...]int64{New: 2 << 20, Moving: 1 << 20, Freeing: 512 << 10}

// Cost is what a batch adds, in bytes of pages.
type Cost struct {
	Bytes int64
	// Rewritten is the pages that its rows replace, if no two share one. They are free again after the commit.
	Rewritten int64
	// Largest is the largest message that it adds or ends. A copy of one record cannot be made in steps.
	Largest int64
	// Leeway is how far it may pass the second line, since the room will come back. See [Leeway].
	Leeway int64
	// Oldest says that it ends only such messages, for one more of their groups. That may pass the reserve
	// too, or the rows of refused attempts would keep out the work that ends them. It cannot add much,
	// since no further message becomes one of the oldest before every group has finished an earlier one.
	Oldest bool
	// Spread is how many subscriptions have such work waiting. The commits that follow replace a page for each.
	Spread int
	// Deliveries counts each of its messages once for each group that is to get it.
	Deliveries int64
}

func (c Cost) leeway() int64 {
	leeway := min(c.Leeway, max(c.Largest, maxLeeway))
	if c.Oldest {
		return max(leeway, freeReserve+2*OldestBytes)
	}
	return leeway
}

// Gauge is how full a store is.
type Gauge struct {
	MaxBytes int64
	// Used is the pages in use, with an estimate for what is still in memory.
	Used int64
	// Deliveries counts those that groups have yet to get. Each has its part of the reserve.
	Deliveries int64
	// Delays counts the messages that wait for their time. Only they have a reserve on the disk, since
	// moving one adds a row and cannot be held back.
	Delays int64
	// Scratch is how far a commit may take the pages past MaxBytes, and Spare is what is left of that.
	Scratch, Spare int64
	// Largest is the largest record so far.
	Largest int64
	// RowPages is the pages of all rows, and so the most that rows can replace. GroupPages is those of unfinished messages.
	RowPages, GroupPages int64
	// Rewritable is the pages that one commit may replace. The disk needs room for them twice while it lasts.
	Rewritable int64
}

// Reserve returns the room that is kept for the answers to some deliveries.
func Reserve(deliveries int64) int64 { return perDelivery * deliveries }

// Leeway returns that of work which ends a message for one more of its groups. Each group
// may go further than the one before it, so that the last, which frees the room, can always follow.
func Leeway(size int64, finished, groups int) int64 {
	return size * int64(finished) / int64(max(groups, 1))
}

func charged(deliveries int64) int64 { return max(Reserve(deliveries)-freeReserve, 0) }

// withHeaders allows for bbolt's headers, even on the smallest pieces.
func withHeaders(size int64) int64 { return size + size/32 }

// Capacity returns the Bytes of the largest Cost that fits an empty store.
func Capacity(maxBytes int64) int64 { return (maxBytes - emptyStore) / 33 * 32 }

// Margin returns how far the second line lies past the first.
func (g Gauge) Margin() int64 { return g.MaxBytes/128 + 64<<10 }

// PastQuota returns how many bytes of MaxBytes are lacking for a cost, or 0 or less if none are.
func (g Gauge) PastQuota(line Line, c Cost) int64 {
	if g.MaxBytes == Unlimited {
		return math.MinInt64
	}
	rewritten := min(c.Rewritten, g.RowPages)
	if line == Freeing { // Only one message's copy may pass the scratch room. Work with several can be split.
		return c.Bytes + rewritten - max(g.Spare, c.Largest+min(g.Spare, maxLeeway))
	}
	added := c.Bytes + max(rewritten-g.Scratch/2, 0) + charged(g.Deliveries+c.Deliveries) - charged(g.Deliveries)
	past := g.Used + charged(g.Deliveries) + withHeaders(min(added, max(c.Bytes, Capacity(g.MaxBytes)))) - g.MaxBytes
	if line == Moving {
		past -= g.Margin() + c.leeway()
	}
	return past
}

// OnDisk returns how many bytes the disk must have for a cost. The first two lines leave room for
// copies: one of the pages that a commit may replace, and two of the largest message. Leeway may
// use up one of those, and firing, giving up or redriving a message takes the other.
func (g Gauge) OnDisk(line Line, c Cost) int64 {
	size := withHeaders(c.Bytes) + diskSlack[line]
	switch line {
	case New:
		size += g.Rewritable + max(g.Largest, c.Bytes) + max(g.Largest, c.Largest) + Reserve(g.Delays)
	case Moving:
		size += 2*g.Largest - c.leeway()
		if !c.Oldest { // Rows raise this line as they pile up, and must not keep out the work that ends them.
			size += g.Rewritable
		}
	case Freeing:
		size += min(int64(c.Spread)*pageSize, g.Rewritable)
	}
	return size
}

// Emptied returns the gauge of a store in which only some bytes and deliveries are left.
func (g Gauge) Emptied(bytes, deliveries int64) Gauge {
	g.Used, g.Deliveries = min(g.Used, bytes), min(g.Deliveries, deliveries)
	g.Rewritable = min(g.Rewritable, 3*g.Used) // That is an estimate, which counts the bytes of rows twice.
	return g
}

// Level says whether there is room for the rows of the deliveries to come.
type Level int

// The levels.
const (
	Reserved   Level = iota
	Unreserved       // It may not have, as after a group has joined a full store.
	Exhausted        // It has room for no more.
)

// Answers is the room that answers have.
type Answers struct {
	Level Level
	// Text is how many bytes errors' texts may take beyond ReservedText each.
	Text int64
	// AtOnce, unless it is 0, is how many retries may be delivered between two commits.
	AtOnce int
	// Crowded says that groups have so many rows that a first delivery counts as a retry does.
	Crowded bool
}

// ForAnswers returns what answers may still add before the scratch room suffers.
func (g Gauge) ForAnswers() Answers {
	if g.MaxBytes == Unlimited {
		return Answers{Text: Unlimited}
	}
	left := min(g.MaxBytes, Unlimited/2) + freeReserve + g.Margin() - g.Used
	answers := Answers{Text: left - Reserve(g.Deliveries) - g.Margin()/2}
	if g.RowPages > g.Spare/2 {
		answers.AtOnce, answers.Crowded = int(min(g.Spare/rewrittenPerDelivery, math.MaxInt32)), g.GroupPages > g.Spare/2
	}
	switch {
	case left < 0:
		answers.Level = Exhausted
	case left < Reserve(g.Deliveries):
		answers.Level = Unreserved
	}
	return answers
}

// OnDisk lowers the room of answers to that of a disk, which has no reserve for them.
// isPast reports whether the disk is full up to a line.
func (a Answers) OnDisk(isPast func(Line) bool) Answers {
	if !isPast(New) {
		return a
	}
	a.Level, a.Text = max(a.Level, Unreserved), min(a.Text, 0)
	if isPast(Moving) {
		a.Level = Exhausted
	}
	return a
}

// IsMostlyDead reports whether a file has so much garbage that it must not grow before that is reclaimed.
func IsMostlyDead(size, dead int64) bool { return dead > max(size/3, 24<<20) }
