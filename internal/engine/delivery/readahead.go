package delivery

import (
	"bytes"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

const (
	// All members together read about this far ahead, or one record each.
	readAheadBytes = 16 << 20
	// A record that is looked at counts this much besides its bytes.
	lookCost = 64
	// The disk is asked for a backlog this far ahead.
	prefetchBytes = 8 << 20
)

// fetched is a copy of a record that follows a subscription's cursor.
type fetched struct {
	record record.Record
	keys   group.Keys
	passed passed // those between the record before it and itself
}

// passed counts the messages that a fetch has left out. They end when the cursor moves past them.
type passed struct{ filtered, damaged int32 }

func (s *subscription) countLocked(p passed) {
	s.ledger.Counts[group.Filtered] += int64(p.filtered)
	s.ledger.Counts[group.Damaged] += int64(p.damaged)
	if p != (passed{}) && !s.groups.watches.isEmptyLocked() {
		s.saveLocked() // The commit wakes whoever waits for one of them.
	}
}

// fetchedPage is the matching records of one stretch of one source.
type fetchedPage struct {
	records []fetched
	source  int
	end     int64  // The cursor stands here after them.
	full    bool   // The source had more.
	passed  passed // those after the last record
	early   int64  // So many were stored before the subscription's NotBefore. The page then has no records.
}

// readAhead is what a subscription has fetched and not yet admitted. While its
// members work through a backlog, the next page is fetched in the background.
type readAhead struct {
	current, following fetchedPage
	hasFollowing       bool
	lastBlock          store.Block    // The last fetch ended in this block of the topic's index.
	advised            int64          // The disk has been asked for the log up to here.
	withdrawn          map[int64]bool // These have left their source since they were fetched, and have ended already.
	fetching           bool
	epoch              int // It changes when a fetch under way is no longer wanted.
}

func (a *readAhead) discard() { *a = readAhead{fetching: a.fetching, epoch: a.epoch + 1} }

// admitLocked moves the next fetched record into the group's state, unless it has
// expired, and returns it. It returns nil if none is left.
func (s *subscription) admitLocked() (record.Record, error) {
	a := &s.ahead
	if len(a.current.records) == 0 && a.hasFollowing {
		a.current, a.following, a.hasFollowing = a.following, fetchedPage{}, false
		s.beginPageLocked()
	}
	page := &a.current
	if len(page.records) == 0 {
		return nil, nil
	}
	next, attempts := page.records[0], 0
	if page.source == store.FromRetries {
		attempts = int(min(max(next.record.ReconsumeTimes(), 0), 1<<30))
	}
	offset := next.record.LogOffset()
	if len(a.withdrawn) > 0 && a.withdrawn[offset] {
		delete(a.withdrawn, offset)
	} else if s.groups.clock.HasPassed(s.sources[page.source].State().ExpiryOf(next.record)) {
		s.groups.expireAheadLocked(reader{s, page.source}, offset)
	} else if err := s.state.Admit(offset, page.source, next.keys, attempts); err != nil {
		return nil, err
	}
	page.records[0], page.records = fetched{}, page.records[1:]
	s.Cursors[page.source] = offset + 1
	s.countLocked(next.passed)
	if len(page.records) == 0 {
		s.Cursors[page.source], page.records = page.end, nil // An idle member holds nothing.
		s.countLocked(page.passed)
	}
	return next.record, nil
}

// nextOffsetLocked returns a log offset before which the subscription has nothing
// to admit, or topics.NoOffset if it has nothing at all. The retry topic goes first.
func (s *subscription) nextOffsetLocked() int64 {
	page := &s.ahead.current
	if len(page.records) == 0 && s.ahead.hasFollowing {
		page = &s.ahead.following
	}
	switch {
	case len(page.records) > 0 && page.source == store.FromTopic:
		return page.records[0].record.LogOffset()
	case len(page.records) > 0 || s.hasBeyondCursor(store.FromRetries):
		return 0
	case s.hasBeyondCursor(store.FromTopic):
		return s.Cursors[store.FromTopic]
	}
	return topics.NoOffset
}

// beginPageLocked follows the arrival of a new current page.
func (s *subscription) beginPageLocked() {
	page := s.ahead.current
	if len(page.records) == 0 {
		if page.early > 0 {
			s.jumpLocked(page.source, page.end, group.Skipped, page.early)
		}
		s.Cursors[page.source] = page.end
		s.countLocked(page.passed)
		s.saveLocked()
		return
	}
	// Retries go first, so the topic is not read further ahead while there are some.
	if !page.full || page.source != store.FromTopic || s.hasBeyondCursor(store.FromRetries) {
		return
	}
	if f, err := s.newFetchLocked(store.FromTopic, page.end); err == nil {
		f.following, f.page.records = true, make([]fetched, 0, len(page.records))
		go f.run() //nolint:errcheck // The member that needs the page fetches it again, and meets the error.
	}
}

func (s *subscription) hasBeyondCursor(source int) bool {
	tp := s.sources[source]
	return tp != nil && max(s.Cursors[source], tp.State().Floor) < tp.State().End
}

// nextFetchLocked returns the fetch that would refill the empty read-ahead, or nil. The two
// sources take turns, so that letters which are redriven again and again starve nothing.
func (s *subscription) nextFetchLocked() (*fetch, error) {
	sources := [...]int{store.FromRetries, store.FromTopic}
	if s.ahead.current.source == store.FromRetries {
		slices.Reverse(sources[:])
	}
	for _, source := range sources {
		if s.hasBeyondCursor(source) && !s.ahead.fetching {
			return s.newFetchLocked(source, s.Cursors[source])
		}
	}
	return nil, nil
}

// fetch is one read of a source, outside the mutex.
type fetch struct {
	sub       *subscription
	epoch     int
	view      *topics.View
	following bool // It is for the page after the current one.
	limit     int
	filter    Filter
	ordered   bool
	byTurns   bool   // keys take turns
	origin    string // Of the retry topic, only what came from this topic is wanted.
	notBefore int64
	advised   int64

	page    fetchedPage
	size    int
	damaged []int64
	reached bool // It has stopped at the first record from notBefore on.
}

func (s *subscription) newFetchLocked(source int, from int64) (*fetch, error) {
	v, err := s.groups.log.View(s.sources[source])
	if err != nil {
		return nil, err
	}
	f := &fetch{
		sub: s, epoch: s.ahead.epoch, view: v, limit: min(topics.PageBytes, readAheadBytes/2/max(s.groups.memberTopics, 1)),
		filter: s.filter, ordered: s.ordered, byTurns: s.keysTakeTurns(), origin: s.topic().Name(), advised: s.ahead.advised,
		page: fetchedPage{source: source, end: max(from, v.Floor)},
	}
	if source == store.FromTopic {
		v.LastBlock, f.notBefore = s.ahead.lastBlock, s.NotBefore
	}
	if s.isBroadcast() {
		s.topic().NotePulled(v.End)
	}
	maps.DeleteFunc(s.ahead.withdrawn, func(offset int64, _ bool) bool { return offset < s.Cursors[source] || offset >= from })
	s.ahead.fetching = true
	return f, nil
}

func (f *fetch) run() error {
	err := f.view.Use(func(*store.Snapshot) { f.read() })
	f.sub.groups.locked(func() { f.finishLocked(err == nil) })
	return err
}

func (f *fetch) read() {
	v, start := f.view, f.page.end
	for e := range v.Entries(start) {
		if f.size >= f.limit {
			f.page.full = true
			break
		}
		if !v.Removed(e.Offset) {
			f.add(v.Record(e.Offset), e.Offset)
		}
		if f.reached {
			return
		}
		f.page.end, f.size = e.Offset+1, f.size+lookCost
	}
	// A backlog that fills a good part of the log is worth asking the disk for early.
	end := f.page.end
	if f.page.full && f.limit == topics.PageBytes && 4*int64(f.size) > end-start && f.advised-end < prefetchBytes/2 {
		go prefetch(f.sub.groups.queue.Store(), max(end, f.advised), end+prefetchBytes)
		f.advised = end + prefetchBytes
	}
}

func prefetch(s *store.Store, from, to int64) {
	_ = s.Read(func(snapshot *store.Snapshot) { snapshot.Prefetch(from, to) }) // The reader meets any error itself.
}

func (f *fetch) add(r record.Record, offset int64) {
	f.size += len(r)
	switch {
	case r == nil:
		f.damaged = append(f.damaged, offset)
		f.page.passed.damaged++
	case f.notBefore != 0:
		f.reached = f.view.StoredAt(r) >= f.notBefore
		if !f.reached {
			f.page.early++
		}
	case f.wants(r):
		f.page.records = append(f.page.records, fetched{bytes.Clone(r), f.keysOf(r), f.page.passed})
		f.page.passed = passed{}
	case f.page.source == store.FromTopic:
		f.page.passed.filtered++
	}
}

func (f *fetch) keysOf(r record.Record) (keys group.Keys) {
	properties := r.Properties()
	if f.ordered {
		keys[group.OrderLine] = orderHash(record.OrderKey(properties))
	}
	if f.byTurns {
		keys[group.TurnLine] = shareOf(r)
	}
	if key := record.Property(properties, record.PropUniqueKey); len(key) > 0 {
		keys[group.UniqueLine] = store.UniqueName(string(key)).LineKey()
	}
	return keys
}

func (f *fetch) wants(r record.Record) bool {
	if f.page.source == store.FromRetries {
		return r.Property(record.PropOrigin) == f.origin
	}
	return f.filter.matches(r)
}

func (f *fetch) finishLocked(ok bool) {
	s, a := f.sub, &f.sub.ahead
	a.fetching = false
	s.wakeLocked()
	if !ok || a.epoch != f.epoch || s.retired {
		return
	}
	for _, offset := range f.damaged {
		_ = s.groups.log.SetAside(offset) // Nobody is waiting for the error.
	}
	if f.reached {
		s.NotBefore = 0
	}
	a.advised, a.lastBlock = f.advised, store.Block{}
	if f.page.full && f.page.source == store.FromTopic && f.limit == topics.PageBytes {
		a.lastBlock = f.view.LastBlock
	}
	if f.following {
		a.following, a.hasFollowing = f.page, true
		return
	}
	a.current = f.page
	s.beginPageLocked()
}

func shareOf(r record.Record) uint64 {
	return group.ShareOf(orderHash(record.OrderKey(r.Properties())))
}

// orderHash stands for an order key in a group's state. Two keys that share one
// are merely kept in order, or limited, together.
func orderHash(key []byte) uint64 {
	if len(key) == 0 {
		return 0
	}
	h := fnv.New64a()
	_, _ = h.Write(key)
	return max(h.Sum64(), 1)
}
