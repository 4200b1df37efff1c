package engine

import (
	"errors"
	"math"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/reclaim"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
)

// room applies the rule of package space to the parts, and makes room where that finds none:
// first from garbage, then from consumed history, and then, with DropOldest, from the oldest
// messages. It implements commit.Room and repair.Disk, and belongs to the writer apart from checkSize and shortage.
type room struct {
	*Engine
	evict reclaim.Evict

	owed        owed
	disk        [space.Freeing]bool // whether the last commit has left the disk past each of the first two lines
	diskFullAt  int64               // when a commit last found the disk full
	copies      int                 // how many temporary copies of the store lie beside it
	relieveFrom int64               // freeing was in vain, and is not worth trying again before so much is used
	arrears     arrears
	survey      survey
	shortage    shortage
}

// owed is Gauge.Deliveries. It grows with each commit, and falls only when it
// is counted again, which is left until something does not fit.
type owed struct {
	all, ofDelays int64
	staged        int64 // what the commit under way adds
	known         bool  // all is no less than a count would give
	countedAt     int64 // the number of the last commit before the count
}

// checkSize refuses what can never fit.
func (r *room) checkSize(bytes int64) error {
	if bytes > space.Capacity(r.opts.MaxBytes) {
		return errs.New(errs.TooLarge, "%d bytes can never fit in MaxBytes, which is %d", bytes, r.opts.MaxBytes)
	}
	return nil
}

func (r *room) gauge() space.Gauge {
	return space.Gauge{
		MaxBytes: r.opts.MaxBytes, Used: r.log.UsedNow(), Deliveries: r.owed.all, Delays: r.log.Delays(),
		Scratch: r.store.ScratchRoom(), Spare: 2 * r.store.Spare(), Largest: r.log.Head().Largest,
		RowPages: r.store.RowPages(), GroupPages: r.store.GroupPages(), Rewritable: r.store.Rewritable(r.log.Len()),
	}
}

func (r *room) Measure(b *commit.Batch) (c space.Cost) {
	c.Bytes, c.Rewritten, c.Largest = b.Added()
	indexBytes, deliveries := r.log.In(b).Growth()
	c.Bytes, c.Deliveries = c.Bytes+indexBytes, deliveries
	return c
}

func (r *room) noteGrowth(tx *topics.Tx) {
	if r.opts.MaxBytes != space.Unlimited {
		_, r.owed.staged = tx.Growth()
	}
}

// noteCommit follows every batch. One that has changed groups may have given them more messages to get.
func (r *room) noteCommit(err error, regrouped bool) {
	if err == nil {
		r.owed.all, r.owed.known = r.owed.all+r.owed.staged, r.owed.known && !regrouped
	} else if errors.Is(err, errs.Full) {
		r.diskFullAt = r.clock.Now().Millis()
	}
	r.owed.staged = 0
	r.disk[space.New] = r.lacking(commit.Need{Line: space.New}) > 0
	r.disk[space.Moving] = r.disk[space.New] && r.lacking(commit.Need{Line: space.Moving}) > 0
}

func (r *room) forAnswers() space.Answers {
	answers := r.gauge().ForAnswers().OnDisk(func(line space.Line) bool { return r.disk[line] })
	if !r.owed.known && r.opts.MaxBytes != space.Unlimited {
		answers.Level = max(answers.Level, space.Unreserved)
	}
	return answers
}

// pastQuota returns how much of MaxBytes is lacking. The answer may be too high, unless it is positive.
func (r *room) pastQuota(need commit.Need) int64 {
	if r.opts.MaxBytes == space.Unlimited {
		return math.MinInt64
	}
	isStale := r.owed.countedAt != r.store.Commits()
	if !r.owed.known || isStale && r.gauge().PastQuota(need.Line, need.Cost) > 0 {
		// The next commit meets any error again, and reports it.
		_ = r.store.Read(func(s *store.Snapshot) {
			r.owed.all, r.owed.ofDelays = r.groups.Owed(s)
			r.owed.known, r.owed.countedAt = true, r.store.Commits()
		})
	}
	return r.gauge().PastQuota(need.Line, need.Cost)
}

// lacking returns how much the disk says that it lacks. If it lacks nothing, it has set the room aside.
func (r *room) lacking(need commit.Need) int64 {
	g := r.gauge()
	size := g.Used + g.OnDisk(need.Line, need.Cost)
	return size - r.store.Reserve(size-r.store.Used()) // The store does not know of the index entries that wait in memory.
}

// pastDisk is lacking, but for a while after a commit has found the disk full it counts on no growth of the file.
func (r *room) pastDisk(need commit.Need) int64 {
	if r.diskFullAt == 0 || r.clock.Now().Millis()-r.diskFullAt >= commit.FullPause.Milliseconds() {
		return r.lacking(need)
	}
	g := r.gauge()
	return g.Used + g.OnDisk(need.Line, need.Cost) - r.store.Size()
}

// keepSlack has the disk set aside the room that answers need. Each commit does so too.
func (r *room) keepSlack() { r.lacking(commit.Need{}) }

func (r *room) AddCopies(n int) {
	r.copies += n
	if n < 0 {
		r.Replaced()
	}
}

func (r *room) Replaced() {
	r.diskFullAt = 0
	r.keepSlack()
}

func (r *room) IsPastQuota(need commit.Need) bool { return r.pastQuota(need) > 0 }

func (r *room) IsPastDisk(need commit.Need) bool { return r.pastDisk(need) > 0 }

func (r *room) Fits(need commit.Need) bool { return !r.IsPastQuota(need) && !r.IsPastDisk(need) }

func (r *room) Make(need commit.Need) error {
	if err := r.checkSize(need.Bytes); err != nil && need.Line != space.Freeing {
		return err
	}
	fits := func() bool { return r.Fits(need) }
	if err := r.reclaimUntil(fits); err != nil || fits() {
		return err
	}
	if r.mayDrop(need) || r.evict.HasHistory() {
		if err := r.renewSurvey(); err != nil {
			return err
		}
		if drop := r.mayDrop(need) && r.isSureToFit(need, true); drop || need.Waits || r.isSureToFit(need, false) {
			if err := r.evictUntil(fits, need.Bytes, drop); err != nil || fits() {
				return err
			}
		}
	}
	return r.refusal(need)
}

// mayDrop is false for the room that a temporary copy has taken.
func (r *room) mayDrop(need commit.Need) bool {
	return r.opts.DropOldest && need.MayDrop && (r.copies == 0 || r.pastDisk(need) <= r.pastQuota(need))
}

// Relieve brings the store back under its first line when answers and timers have taken it past
// the second, and keeps the file from growing around garbage.
func (r *room) Relieve() {
	r.catchUp()
	isPast := func(line space.Line) bool { return r.disk[line] || r.IsPastQuota(commit.Need{Line: line}) }
	if !isPast(space.Moving) {
		r.relieveFrom = 0
		return
	}
	if g := r.gauge(); g.Used >= r.relieveFrom || r.forAnswers().Level == space.Exhausted {
		// The commit that follows meets any error again, and reports it.
		enough := func() bool { return !isPast(space.New) }
		if r.reclaimUntil(enough) == nil {
			_ = r.evictUntil(enough, 0, false)
		}
		r.relieveFrom = r.log.UsedNow() + g.Margin()/2
	}
}

// reclaimUntil frees garbage, until that is enough or there is no more.
func (r *room) reclaimUntil(enough func() bool) (err error) {
	for more := true; more && !enough(); {
		more, err = r.queue.CommitNow(commit.Reclaiming, nil)
	}
	return err
}

// evictUntil gives up one stretch of the log after another, until that is enough or there is
// no more: history, and after that messages if drop is set. The last few remains go
// last, since they take little room, and tell what has just been given up.
func (r *room) evictUntil(enough func() bool, size int64, drop bool) (err error) {
	stretch := max(size, min(r.store.Size()/32, reclaim.Step), 16<<10)
	for evicted := true; evicted && err == nil && !enough(); {
		_, err = r.queue.CommitNow(commit.Routine, func(b *commit.Batch) {
			evicted = r.evict.Remains(b, stretch, stretch) || r.evict.History(b, stretch)
			if !evicted && drop {
				evicted = r.evict.Messages(b, stretch)
				r.shortage.noteEviction(b.Now.Millis())
			}
			evicted = evicted || r.evict.Remains(b, stretch, 0)
		})
		if err == nil && evicted {
			err = r.reclaimUntil(enough)
		}
	}
	return err
}

// refusal returns the error for what does not fit.
func (r *room) refusal(need commit.Need) error {
	switch {
	case r.IsPastQuota(need):
		return overQuota{errs.New(errs.Full, "%d more bytes would take the store past MaxBytes, which is %d (%s)", need.Bytes, r.opts.MaxBytes, r.explain())}
	case r.copies > 0:
		return errs.New(errs.Full, "the disk has no room for %d more bytes while Backup or Compact has a copy there (%s)", need.Bytes, r.explain())
	case r.store.IsAtCeiling():
		return errs.New(errs.Full, "the file is as large as this system can map, and has no room for %d more bytes (%s)", need.Bytes, r.explain())
	}
	return errs.New(errs.Full, "the disk has no room for %d more bytes (%s)", need.Bytes, r.explain())
}
