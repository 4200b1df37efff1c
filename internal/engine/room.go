package engine

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/store"
)

const (
	// Sends stop this far short of a full disk, so that acks, chores and clean-up
	// have pages to write to. Chores stop later.
	sendSlack  = 2 << 20
	choreSlack = 512 << 10
	// A store without messages takes less than this.
	emptyStoreBytes = 64 << 10
)

// room decides what fits within MaxBytes and the disk, and makes room. It belongs
// to the writer, apart from measure. All is counted in stored bytes:
//
//   - Used is the store's pages, the journal's frames and the index entries in memory.
//   - Committed adds the retryReserve, for the rows that answers may yet add.
//     Requests are admitted while it stays within MaxBytes.
//   - Answers, chores and Updates that pay their way may take it a margin further,
//     and makeForChores then brings it back.
//   - Beyond that is the store's scratch room, for the pages that a commit replaces.
//
// Room comes first from what has expired, then from consumed history, and then,
// with DropOldest, from the oldest messages. A request costs history or messages
// only when it is certain to be stored. Trace records go even if it is not, because
// they lie between the messages, where the forecast finds too little to free.
type room struct {
	*shared
	catalog  *catalog
	delivery *delivery
	reclaim  func(evict func(*commit)) (bool, error)
	reserve  retryReserve
	debts    debts

	choresPausedUntil int64
	choreSize         int64 // A chore has found no room to copy a record of this size.
	nextTryAt         int64 // Freeing was in vain, and is not worth trying again before so much is used.
	copies            int   // So many temporary copies of the store lie beside it.
	afterChores       bool  // Room is being made after chores, and nothing waits for it.
	explanation       explanation
}

// explanation is where the room went, as of some bytes in use and a steady time.
type explanation struct {
	text     string
	used, at int64
}

// withHeaders allows for bbolt's headers, even on the smallest pieces.
func withHeaders(size int64) int64 { return size + size/32 }

// largestRequest returns the size of one that just fits an empty store.
func (r *room) largestRequest() int64 { return (r.opts.MaxBytes - emptyStoreBytes) / 33 * 32 }

// margin returns how far past MaxBytes the committed bytes may go for a while.
func (r *room) margin() int64 { return r.opts.MaxBytes/128 + 64<<10 }

// measure adds a request's drafts to its size, and refuses one that can never fit.
func (r *room) measure(request *Request) error {
	for i := range request.Drafts {
		request.size += request.Drafts[i].Footprint()
		request.rows += request.Drafts[i].places()
	}
	if request.size > r.largestRequest() {
		return errs.New(errs.TooLarge, "%d bytes can never fit in MaxBytes, which is %d", request.size, r.opts.MaxBytes)
	}
	return nil
}

// need returns the room that a request must find: its own size, the reserve for its
// messages, its new topics, and what the scratch room lacks for the pages that its rows replace.
func (r *room) need(request *Request) int64 {
	if request.size == 0 || !r.opts.hasQuota() {
		return request.size
	}
	request.reserve = r.reserve.forDrafts(request.Drafts)
	rewritten := max(r.store.Rewritten(request.rows)-r.store.ScratchRoom()/2, 0)
	return min(request.size+request.reserve+rewritten, r.largestRequest()) + r.forNewTopics(request.Drafts)
}

// topicRoom is about what a topic's rows take.
func topicRoom(name string, queues int) int64 { return store.RowsFill * int64(100+len(name)+queues) }

// forNewTopics returns the room for the topics that some drafts create.
func (r *room) forNewTopics(drafts []Draft) (size int64) {
	created := map[string]bool{}
	for i := range drafts {
		name := drafts[i].Topic
		if (i == 0 || name != drafts[i-1].Topic) && r.catalog.topics[name] == nil && !created[name] {
			created[name] = true
			size += topicRoom(name, r.catalog.queuesFor(name))
		}
	}
	return size
}

// admitTopic refuses a new topic, or more queues, once the margin is used up. So a
// program can still set up its topics when it starts on a full store.
func (r *room) admitTopic(name string, queues int) error {
	tp := r.catalog.topics[name]
	if tp != nil && queues <= len(tp.next) || r.catalog.usedNow()-r.opts.MaxBytes <= r.margin() {
		return nil
	}
	return r.refusal(topicRoom(name, queues))
}

// pastQuota returns how far some more bytes would take the committed ones past
// MaxBytes. The answer may be too high, unless it is above tolerated.
func (r *room) pastQuota(size, tolerated int64) int64 {
	past := r.catalog.usedNow() + withHeaders(size) - r.opts.MaxBytes
	if !r.reserve.known || past+r.reserve.charged() > tolerated {
		r.reserve.recount()
	}
	return past + r.reserve.charged()
}

// pastDisk returns how much the disk lacks for some more bytes, and a slack after them.
func (r *room) pastDisk(size, slack int64) int64 {
	size = withHeaders(size) + slack
	limit := r.store.Size()
	if r.diskFullAt == 0 || r.clock.Now().Millis()-r.diskFullAt >= fullPause.Milliseconds() {
		limit = r.store.Reserve(size)
	}
	return r.catalog.usedNow() + size - limit
}

// sendPastDisk is pastDisk with a slack that lets the largest message be copied, to fire or to dead-letter it.
func (r *room) sendPastDisk(size int64) int64 {
	return r.pastDisk(size, sendSlack+max(r.catalog.head.Largest, size))
}

// keepSlack has the disk set aside the room that answers need. Sends do so too,
// but a file that has just been restored or compacted may not see one.
func (r *room) keepSlack() { r.sendPastDisk(0) }

// fits reports whether requests that need some room are within MaxBytes and the disk.
func (r *room) fits(size int64) bool { return r.pastQuota(size, 0) <= 0 && r.sendPastDisk(size) <= 0 }

// makeFor frees room until a request fits, or returns why it will not be stored.
func (r *room) makeFor(request *Request, need int64) error {
	if r.fits(need) {
		return nil
	}
	if err := r.catalog.check(request); err != nil {
		return err
	}
	repeated, err := r.sizeOfDuplicates(request)
	if repeated == request.size || err != nil {
		return err
	}
	if slack, ok := r.slackOnCredit(request, 0); ok {
		hasDisk := func() bool { return r.pastDisk(request.size, slack) <= 0 }
		if err := r.freeUntil(hasDisk, request.size); err != nil || hasDisk() {
			return err
		}
	}
	need -= repeated
	fits := func() bool { return r.fits(need) }
	if err := r.reclaimUntil(fits); err != nil || fits() {
		return err
	}
	if err := r.evictIfEnough(fits, request, need); err != nil || fits() {
		return err
	}
	if !request.isTrace() && len(r.withTraces()) > 0 {
		if err := r.evictUntil(fits, need, r.evictTraces); err != nil || fits() {
			return err
		}
	}
	return r.refusal(need)
}

// evictIfEnough gives up history or messages for a request, if that is sure to make it fit.
func (r *room) evictIfEnough(fits func() bool, request *Request, need int64) error {
	pastQuota, pastDisk := r.pastQuota(need, 0), r.sendPastDisk(need)
	// No message is dropped for a trace record, or for the room that a temporary copy has taken.
	drop := r.opts.DropOldest && !request.isTrace() && (r.copies == 0 || pastDisk <= pastQuota)
	if drop {
		pastQuota -= r.reserve.charged() - max(r.reserve.ofDelays-freeReserve, 0)
	}
	var enough bool
	err := r.store.Read(func(s *store.Snapshot) { enough = r.forecast(s, drop).frees(max(pastQuota, pastDisk), need) })
	if err != nil || !enough {
		return err
	}
	return r.evictUntil(fits, need, func(c *commit, stretch int64) bool {
		return r.evictHistory(c, stretch) || drop && r.evictMessages(c, stretch)
	})
}

// refusal returns the error for a request that does not fit.
func (r *room) refusal(need int64) error {
	switch {
	case r.pastQuota(need, 0) > 0:
		return errs.New(errs.Full, "%d more bytes would take the store past MaxBytes, which is %d (%s)", need, r.opts.MaxBytes, r.explain())
	case r.copies > 0:
		return errs.New(errs.Full, "the disk has no room for %d more bytes while Backup or Compact has a copy there (%s)", need, r.explain())
	case r.store.IsAtCeiling():
		return errs.New(errs.Full, "the file is as large as this system can map, and has no room for %d more bytes (%s)", need, r.explain())
	}
	return errs.New(errs.Full, "the disk has no room for %d more bytes (%s)", need, r.explain())
}

// explain says where the room went. Refusals come in crowds, which share one answer.
func (r *room) explain() string {
	last, used, now := &r.explanation, r.store.Used(), r.clock.Now().Millis()
	if max(used-last.used, last.used-used) < used/64 && now-last.at < fullPause.Milliseconds() {
		return last.text
	}
	count := &census{shared: r.shared, catalog: r.catalog}
	if err := r.read(count.captureLocked, count.complete); err != nil {
		return fmt.Sprintf("%d bytes are in use", used)
	}
	*last = explanation{count.stats.Room.String(), used, now}
	return last.text
}

// sizeOfDuplicates returns that of the drafts that repeat an earlier send, or one another.
func (r *room) sizeOfDuplicates(request *Request) (size int64, err error) {
	type dedupKey struct {
		topic  string
		digest store.Digest
	}
	now, seen := r.clock.Now(), map[dedupKey]bool{}
	err = r.store.Read(func(s *store.Snapshot) {
		for i := range request.Drafts {
			d := &request.Drafts[i]
			keys := d.duplicateKeys()
			first, duplicate := r.catalog.repeated(s, s.Record, r.catalog.topics[d.Topic], d, now)
			if duplicate && d.Unique && request.frees != nil {
				duplicate = !request.frees(first)
			}
			if duplicate || slices.ContainsFunc(keys, func(key store.Digest) bool { return seen[dedupKey{d.Topic, key}] }) {
				size += d.Footprint()
				continue
			}
			for _, key := range keys {
				seen[dedupKey{d.Topic, key}] = !d.Half
			}
		}
	})
	return size, err
}

// slackOnCredit reports whether a request may pass MaxBytes, after others of some
// size, because of what it takes away. It returns the slack that it must leave on the disk.
func (r *room) slackOnCredit(request *Request, before int64) (slack int64, ok bool) {
	var c credit
	if request.credit == nil || r.store.Read(func(s *store.Snapshot) { c = request.credit(s) }) != nil {
		return 0, false
	}
	size := request.size
	isPaidBy := func(freed int64) bool {
		return size <= freed || size <= freed+c.replaced && before+size <= r.store.Spare()
	}
	paid := isPaidBy(c.freed)
	if !paid && isPaidBy(c.freed+c.freedNext) {
		// The commit that follows meets any error again, and reports it.
		_ = r.store.Read(func(s *store.Snapshot) { paid = r.debts.take(s, c.awaited) })
	}
	if paid {
		return choreSlack, true
	}
	// Those that free nothing yet must leave room for those that do.
	return sendSlack / 2, size <= c.acked+c.replaced && r.pastQuota(before+size, r.margin()) <= r.margin()
}

// fitsOnCredit is fits for a request that follows others of some size, and that pays its way.
func (r *room) fitsOnCredit(request *Request, before int64) bool {
	slack, ok := r.slackOnCredit(request, before)
	return ok && r.pastDisk(before+request.size, slack) <= 0
}

// makeForChores makes up for what acks, retries, timers and dead letters add.
// They may pass MaxBytes, but must wait for room on the disk.
func (r *room) makeForChores() {
	size := r.choreSize
	r.choreSize = 0
	hasDisk := func() bool { return size == 0 || r.pastDisk(size, choreSlack) <= 0 }
	isPastMargin := func() bool { return r.pastQuota(0, r.margin()) > r.margin() }
	if !hasDisk() || isPastMargin() && (r.leftForAnswers() < 0 || r.catalog.usedNow() >= r.nextTryAt) {
		r.afterChores = size == 0
		// The commit that follows meets any error again, and reports it.
		_ = r.freeUntil(func() bool { return r.pastQuota(0, 0) <= 0 && hasDisk() }, size)
		r.afterChores = false
		r.nextTryAt = r.catalog.usedNow() + r.margin()/2
	}
	if !hasDisk() {
		r.choresPausedUntil = r.clock.Now().After(fullPause)
	}
	if !isPastMargin() {
		r.nextTryAt = 0
	}
}

// publishLocked tells the groups how much room is left for their rows. It follows every
// commit, also those that make room, because each one lets the groups take more messages.
func (r *room) publishLocked() {
	switch left := r.leftForAnswers(); {
	case !r.opts.hasQuota():
	case left < 0:
		r.delivery.setRowRoomLocked(rowsExhausted)
	case left < r.reserve.bytes || !r.reserve.known:
		r.delivery.setRowRoomLocked(rowsUnreserved)
	default:
		r.delivery.setRowRoomLocked(rowsReserved)
	}
}

// leftForAnswers returns how much they may still add before the scratch room suffers.
func (r *room) leftForAnswers() int64 {
	return min(r.opts.MaxBytes, math.MaxInt64/2) + freeReserve + r.margin() - r.catalog.usedNow()
}

// regroup follows a change to topics or groups, which may have more messages to get than before.
func (r *room) regroup() {
	if r.opts.hasQuota() {
		r.reserve.known, r.reserve.exact = false, false
		r.locked(r.publishLocked)
	}
}

// allowsCopy reports whether a commit can take a chore that copies a record. The
// quota does not refuse it, since the copy takes the original's place.
func (r *room) allowsCopy(c *commit, offset int64) bool {
	if c.appended() >= maxChoreBytes || c.appended() > 0 && !c.HasRoom() {
		return false
	}
	if size := int64(len(c.Record(offset))); r.pastDisk(c.appended()+size, choreSlack) > 0 {
		r.choreSize = max(size, 1)
		return false
	}
	return true
}

// errorText returns as much of an error's text as a commit has room to store.
func (r *room) errorText(c *commit, text string) string {
	if len(text) <= reservedErrorText || !r.opts.hasQuota() {
		return text
	}
	more := c.errorBytes + store.RowsFill*int64(len(text)-reservedErrorText)
	if more > r.leftForAnswers()-r.reserve.bytes-r.margin()/2 {
		return strings.ToValidUTF8(text[:reservedErrorText], "")
	}
	c.errorBytes = more
	return text
}

// freeUntil frees what has expired and then history, until that is enough or there is no more.
func (r *room) freeUntil(enough func() bool, size int64) error {
	if err := r.reclaimUntil(enough); err != nil {
		return err
	}
	return r.evictUntil(enough, size, r.evictHistory)
}

// reclaimUntil frees what has expired, until that is enough or there is no more.
func (r *room) reclaimUntil(enough func() bool) error {
	for more := true; more && !enough(); {
		var err error
		more, err = r.reclaim(nil)
		if err != nil {
			return err
		}
	}
	return nil
}

// evictUntil has evict give up one stretch of the log after another, until that is enough or there is no more.
func (r *room) evictUntil(enough func() bool, size int64, evict func(c *commit, stretch int64) bool) error {
	stretch := max(size, min(r.store.Size()/32, reclaimStep), 16<<10)
	for evicted := true; evicted && !enough(); {
		_, err := r.reclaim(func(c *commit) {
			r.delivery.placeCursors(c)
			evicted = evict(c, stretch)
			countHeld(c)
		})
		if err == nil && evicted {
			err = r.reclaimUntil(enough)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
