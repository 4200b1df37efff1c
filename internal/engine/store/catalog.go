package store

import (
	"iter"
	"time"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/errs"
)

const headKey = "head"

// Head is the store-wide numbers that each commit stores.
type Head struct {
	End     int64 // The log ends here.
	Indexed int64 // The stored indexes cover the log up to here.
	NextID  int64 // Topics, subscriptions and key runs take their ids from it.
	// DelaysSent and HalvesSent are the next queue offsets in the two topics where messages wait.
	DelaysSent, HalvesSent int64
	Largest                int64 // No record so far has had more bytes.
	LargestFold            int64 // No fold so far has had more bytes, besides the sweeper's.
	Clean                  bool  // The last commit was that of Close.
	OpenHalves             int64
	Orphans                bool // Some waits may be for topics that have been deleted.
	// Time and Skew are the commit's steady time and its lead on wall time, in milliseconds.
	Time, Skew int64
	// The clock was last found set back at the steady time SetBackAt, when the log ended at SetBackEnd.
	SetBackAt, SetBackEnd int64
	// Converting says that a Conversion has yet to end.
	Converting bool
}

// storedHead adds what only the store needs.
type storedHead struct {
	Head
	rows      int64 // The state bucket has this many entries, so that a loss shows.
	sequence  int64 // It numbers the commit.
	journalID int64 // It is 0 if there is no journal.
}

func (h storedHead) appendTo(f fields) fields {
	return f.ints(h.End, h.Indexed, h.rows, h.NextID, h.DelaysSent, h.HalvesSent, h.Largest, bit(h.Clean),
		h.OpenHalves, bit(h.Orphans)|bit(h.Converting)<<1, h.Time, h.Skew, h.SetBackAt, h.SetBackEnd, h.sequence, h.journalID, h.LargestFold)
}

func parseHead(f *fields) (h storedHead) {
	h.End, h.Indexed, h.rows = f.int(), f.int(), f.int()
	h.NextID, h.DelaysSent, h.HalvesSent, h.Largest, h.Clean = f.int(), f.int(), f.int(), f.int(), f.bool()
	h.OpenHalves = f.optional()
	flags := f.optional()
	h.Orphans, h.Converting, h.Time, h.Skew = flags&1 != 0, flags&2 != 0, f.optional(), f.optional()
	h.SetBackAt, h.SetBackEnd, h.sequence, h.journalID = f.optional(), f.optional(), f.optional(), f.optional()
	h.LargestFold = f.optional()
	return h
}

// storedHead returns the head of the last fold.
func (s *Snapshot) storedHead() (storedHead, bool) {
	f := fields(s.get(tableMeta, []byte(headKey)))
	if f == nil {
		return storedHead{}, false
	}
	return parseHead(&f), true
}

// formatVersion refuses a version that is too new.
func (s *Snapshot) formatVersion(path string) int64 {
	f := fields(s.get(tableMeta, []byte(formatKey)))
	version := f.int()
	if version > formatVersion {
		Check(errs.New(errs.Invalid, "%s has format version %d; this release reads up to %d", path, version, formatVersion))
	}
	return version
}

// Arrival says that all records before the log offset End had been stored by the
// steady time At, whatever store times they state.
type Arrival struct{ End, At int64 }

// PutArrivals stores the list of them.
func (b *Batch) PutArrivals(arrivals []Arrival) {
	f := ints()
	for _, a := range arrivals {
		f = f.ints(a.End, a.At)
	}
	b.put(tableState, stateKey(kindArrivals), f)
}

// Arrivals returns what PutArrivals has stored.
func (s *Snapshot) Arrivals() (arrivals []Arrival) {
	for f := fields(s.get(tableState, stateKey(kindArrivals))); len(f) > 0; {
		arrivals = append(arrivals, Arrival{f.int(), f.int()})
	}
	return arrivals
}

// Topic is a topic as of its last checkpoint. The log has the rest.
type Topic struct {
	ID      int64
	Name    string
	Deleted bool
	// Expiring says that the topic has had a message with an expiry.
	Expiring bool
	// Withdrawing says that it has had one aborted or replaced.
	Withdrawing bool
	// OnlyTraces says that all its records from Floor on are the broker's own trace records.
	OnlyTraces bool
	MaxAge     time.Duration
	Born       int64 // The log ended here when the topic was created.
	Floor      int64 // Records before this offset have left the topic.
	Swept      int64 // Those before this one have been deleted, unless a group still needs them.
	Dropped    int64
	// Latest is where the stored index ends. It has no entries, and an offset for each queue.
	Latest     Block
	Finishes   []Finish
	Departures []Departure
	// LostGroup says that one of its groups has been deleted.
	LostGroup bool
}

// Finish says that every group had finished a topic up to Offset by the steady time Last.
// It stands for all that was finished since the time First.
type Finish struct{ Offset, First, Last int64 }

// PutTopic stores a topic.
func (b *Batch) PutTopic(t Topic) {
	f := ints(bit(t.Deleted)|bit(t.Expiring)<<1|bit(t.OnlyTraces)<<2|bit(t.LostGroup)<<3|bit(len(t.Departures) > 0)<<4|bit(t.Withdrawing)<<5, int64(t.MaxAge), t.Born, t.Floor, t.Dropped, t.Swept, t.Latest.From, t.Latest.Count)
	f = f.list(t.Latest.Before).text(t.Name)
	if len(t.Departures) > 0 {
		f = f.departures(t.Departures)
	}
	for _, finish := range t.Finishes {
		f = f.ints(finish.Offset, finish.First, finish.Last)
	}
	b.putIfChanged(tableState, stateKey(kindTopic, t.ID), f)
}

func parseTopic(id int64, f fields) Topic {
	flags := f.int()
	t := Topic{ID: id, Deleted: flags&1 != 0, Expiring: flags&2 != 0, MaxAge: time.Duration(f.int()), Born: f.int(), Floor: f.int(), Dropped: f.int(), Swept: f.int()}
	t.OnlyTraces, t.LostGroup, t.Withdrawing = flags&4 != 0, flags&8 != 0, flags&32 != 0
	t.Latest, t.Name = Block{From: f.int(), Count: f.int(), Before: f.readList()}, f.readText()
	if flags&16 != 0 {
		t.Departures = f.readDepartures()
	}
	for len(f) > 0 {
		t.Finishes = append(t.Finishes, Finish{f.int(), f.int(), f.int()})
	}
	return t
}

// Topics yields a copy of each topic.
func (s *Snapshot) Topics() iter.Seq[Topic] {
	return func(yield func(Topic) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindTopic), 1) {
			if !yield(parseTopic(stateNumber(key, 0), payload)) {
				return
			}
		}
	}
}

// DeleteTopic deletes a topic's row, its counts, and what is left of its RemovedFrom.
func (b *Batch) DeleteTopic(id int64) {
	b.delete(tableState, stateKey(kindTopic, id))
	b.delete(tableState, stateKey(kindCounts, id))
	for offset := range b.Offsets(RemovedFrom(id), 0) {
		b.Remove(RemovedFrom(id), offset)
	}
}

// TopicCounts spare Open and Stats a scan of a topic's rows.
type TopicCounts struct {
	// Delayed is the number of messages that wait to enter the topic.
	Delayed int64
	// Extra corrects the number of index entries from CountedTo on to the number of
	// messages. It adds the records before CountedTo that a group's row keeps, and
	// takes off the removed messages from there on.
	Extra, CountedTo int64
	// IndexedBytes is the size of all the records that the stored index has ever had.
	IndexedBytes int64
	// Expired is the number of messages that expired unfinished.
	Expired int64
}

// PutCounts stores a topic's counts.
func (b *Batch) PutCounts(topicID int64, c TopicCounts) {
	b.put(tableState, stateKey(kindCounts, topicID), ints(c.Delayed, c.Extra, c.CountedTo, c.IndexedBytes, c.Expired))
}

// Counts returns a topic's counts, which are zero until some are stored.
func (s *Snapshot) Counts(topicID int64) TopicCounts {
	f := fields(s.get(tableState, stateKey(kindCounts, topicID)))
	return TopicCounts{f.optional(), f.optional(), f.optional(), f.optional(), f.optional()}
}

// A subscription reads two topics, its sources: its own, and the messages in
// its group's retry topic that came from its own.
const (
	FromTopic = iota
	FromRetries
	Sources
)

// Cursors has a log offset for each source.
type Cursors [Sources]int64

// Position is how far a subscription has come. Everything before a cursor is
// finished, unless it has a row.
type Position struct {
	Cursors Cursors
	// Offsets, if not nil, are what a client of the log has set for each queue, or
	// group.None. The cursor then follows them.
	Offsets []int64
	// NotBefore, if not 0, is a wall time. Messages are skipped until one was stored then or later.
	NotBefore int64
}

// Selection is the filter and the order with which a subscription's latest member joined.
type Selection struct {
	Tags    []string
	Where   string
	Ordered bool
}

func (f fields) selection(s Selection) fields {
	f = f.ints(bit(s.Ordered)).text(s.Where)
	for _, tag := range s.Tags {
		f = f.text(tag)
	}
	return f
}

// readSelection reads to the end of the payload.
func (f *fields) readSelection() Selection {
	s := Selection{Ordered: f.bool(), Where: f.readText()}
	for len(*f) > 0 {
		s.Tags = append(s.Tags, f.readText())
	}
	return s
}

// Subscription is one group's reading of one topic.
type Subscription struct {
	ID, TopicID int64
	Group       string
	Position
	Selection
	Paused bool
	Ledger Ledger
	Usage  Usage
	// Waiting and Parked count the rows that Open does not read.
	Waiting, Parked int
	// ReturningWaits says that a new message has the next turn, before any that failed or snoozed.
	ReturningWaits bool
	// Retired says that only its rows are left, to be deleted.
	Retired bool
	Handover
}

// Usage is what reports of a subscription's health keep across a reopen.
type Usage struct {
	// Failed counts its deliveries that have ended in an error, and FailedInARow the attempts spent since the last ack.
	Failed, FailedInARow int64
	// Committed counts the messages that its offsets have passed.
	Committed int64
	// SeenBy is the steady time at which it last had a consumer, rounded up. It is 0 if that is not known.
	SeenBy int64
	// UsualSeconds is about the longest that its deliveries have lately taken.
	UsualSeconds int64
}

// Handover says which rows of a retired subscription start afresh in another, its
// heir: for each source, those from From and before To. An Heir of 0 is none.
type Handover struct {
	Heir     int64
	From, To Cursors
}

// PutSubscription stores a subscription.
func (b *Batch) PutSubscription(s Subscription) {
	l := &s.Ledger
	f := make(fields, 0, 96+len(s.Group)).ints(s.TopicID, s.Cursors[FromTopic], s.Cursors[FromRetries], l.Counts[group.Dropped]).list(s.Offsets).text(s.Group)
	f = f.ints(s.NotBefore, int64(s.Waiting), int64(s.Parked), bit(s.Paused), l.Counts[group.Expired], bit(s.Retired))
	if s.Retired {
		f = f.ints(s.Heir).ints(s.From[:]...).ints(s.To[:]...)
	}
	// Format version 2 ends here, so a new field goes below.
	f = f.ints(bit(s.ReturningWaits), l.ID, l.Number, l.Since).ints(l.From[:]...).list(l.Counts[:])
	f = f.ints(s.Usage.Failed, s.Usage.FailedInARow, s.Usage.Committed, s.Usage.SeenBy, s.Usage.UsualSeconds).selection(s.Selection)
	b.putIfChanged(tableState, stateKey(kindSubscription, s.ID), f)
}

func parseSubscription(id int64, f fields) Subscription {
	s := Subscription{ID: id, TopicID: f.int()}
	l := &s.Ledger
	s.Cursors, l.Counts[group.Dropped] = Cursors{f.int(), f.int()}, f.int()
	s.Offsets, s.Group = f.readList(), f.readText()
	s.NotBefore, s.Waiting, s.Parked = f.optional(), int(f.optional()), int(f.optional())
	s.Paused, l.Counts[group.Expired] = f.optional() != 0, f.optional()
	s.Retired = f.optional() != 0
	if s.Retired {
		s.Handover = Handover{f.int(), Cursors{f.int(), f.int()}, Cursors{f.int(), f.int()}}
	}
	l.ID, l.From = id, s.Cursors // An older format tells nothing of how the earlier messages ended.
	if len(f) > 0 {
		s.ReturningWaits = f.bool()
		l.ID, l.Round, l.From = f.int(), Round{f.int(), f.int()}, Cursors{f.int(), f.int()}
		for reason := range f.int() {
			l.Counts[reasonOf(reason)] = f.int()
		}
		s.Usage = Usage{f.int(), f.int(), f.int(), f.int(), f.int()}
		s.Selection = f.readSelection()
	}
	return s
}

// Subscriptions yields a copy of each subscription, oldest first.
func (s *Snapshot) Subscriptions() iter.Seq[Subscription] {
	return func(yield func(Subscription) bool) {
		for key, payload := range s.scan(tableState, stateKey(kindSubscription), 1) {
			if !yield(parseSubscription(stateNumber(key, 0), payload)) {
				return
			}
		}
	}
}

// DeleteSubscription deletes a subscription that has no rows.
func (b *Batch) DeleteSubscription(id int64) {
	b.delete(tableState, stateKey(kindSubscription, id))
	b.delete(tableState, stateKey(kindRemovedAhead, id))
}

// RemovedAhead is how many messages have been removed from a subscription's topic
// at or after an offset, which follows its cursor.
type RemovedAhead struct{ From, Count int64 }

// RemovedAhead returns a subscription's count, which is from math.MaxInt64 until one is stored.
func (s *Snapshot) RemovedAhead(id int64) RemovedAhead {
	if f := fields(s.get(tableState, stateKey(kindRemovedAhead, id))); f != nil {
		return RemovedAhead{f.int(), f.int()}
	}
	return RemovedAhead{From: never}
}

// PutRemovedAhead stores what RemovedAhead returns.
func (b *Batch) PutRemovedAhead(id int64, r RemovedAhead) {
	b.putIfChanged(tableState, stateKey(kindRemovedAhead, id), ints(r.From, r.Count))
}

// IsRetired reports whether an id is that of a retired subscription, whose rows may outlive their records.
func (s *Snapshot) IsRetired(id int64) bool {
	stored := s.get(tableState, stateKey(kindSubscription, id))
	return stored != nil && parseSubscription(id, stored).Retired
}
