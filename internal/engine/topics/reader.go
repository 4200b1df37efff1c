package topics

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// These methods read topics and the log without a group. The records that they return are copies.

// One snapshot copies no more than this, or else one record.
const (
	PageRecords = 512
	PageBytes   = 256 << 10
	// ListingPage is how many entries a listing that merges several indexes takes from each at a time.
	ListingPage = 128
)

// Page is records copied out of one snapshot.
type Page struct {
	// More says that another page is to follow.
	More bool

	items []pageItem
	limit int // the most items that it takes
	size  int
}

type pageItem struct {
	record record.Record // It is nil if the record is damaged.
	offset int64
}

// Add copies a record, and reports whether there is room for another.
func (p *Page) Add(r record.Record, offset int64) bool {
	p.items, p.size = append(p.items, pageItem{bytes.Clone(r), offset}), p.size+len(r)
	p.More = len(p.items) == p.limit || p.size >= PageBytes
	return !p.More
}

// YieldPages yields the records that fill finds, outside any snapshot. A damaged
// record is an error after which the sequence goes on, and any other error ends it.
func (l *Log) YieldPages(ctx context.Context, yield func(record.Record, error) bool, fill func(*Page) error) {
	const firstLimit = 64 // Pages grow from this, as many callers want only a few records.
	for p := (Page{More: true}); p.More; {
		p = Page{items: p.items[:0], limit: min(max(2*p.limit, firstLimit), PageRecords)}
		err := ctx.Err()
		if err == nil {
			err = fill(&p)
		}
		for _, item := range p.items {
			var damage error
			if item.record == nil {
				damage = l.SetAside(item.offset)
			}
			if !yield(item.record, damage) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
			return
		}
	}
}

// Messages yields a topic from a position up to where it ends when the loop starts.
func (l *Log) Messages(ctx context.Context, topic string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		from, end := int64(-1), int64(0)
		l.YieldPages(ctx, yield, func(p *Page) error {
			return l.ReadTopic(topic, 0, func(_ *Topic, v *View) {
				if from < 0 {
					from, end = v.OffsetOf(start), v.End
				}
				for offset := range v.Kept(from) {
					from = offset + 1
					if offset >= end || !p.Add(v.Record(offset), offset) {
						break
					}
				}
			})
		})
	}
}

// MessagesBefore yields what a topic has before a position, newest first.
func (l *Log) MessagesBefore(ctx context.Context, topic string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		end := int64(-1)
		l.YieldPages(ctx, yield, func(p *Page) error {
			return l.ReadTopic(topic, 0, func(_ *Topic, v *View) {
				if end < 0 {
					end = v.OffsetOf(start)
				}
				chunkStart := end
				for offset := range v.keptBefore(end) {
					if offset < chunkStart {
						chunkStart = v.enterChunkOf(offset)
					}
					end = offset
					if !p.Add(v.Record(offset), offset) {
						break
					}
				}
			})
		})
	}
}

// Lookup yields the messages of a topic, from a position on, that have a key, a unique key, an id or an offset id.
// Its delays are among them, as they will be in the topic but with the offsets at which they wait.
func (l *Log) Lookup(ctx context.Context, topic, wanted string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		search := lookup{wanted: wanted, start: start}
		l.YieldPages(ctx, yield, func(p *Page) error {
			all, err := l.ViewSome(topic)
			if err != nil {
				return err
			}
			search.all, search.view = all, all.ByName[topic]
			return all.Use(func(*store.Snapshot) {
				if search.view == nil {
					store.Check(NoTopic(topic))
				}
				search.fill(p)
			})
		})
	}
}

// lookup is a search that goes on a page at a time.
type lookup struct {
	wanted string
	start  Position
	from   int64 // It is 0 until the search has begun.
	view   *View
	all    *Views
}

func (l *lookup) fill(p *Page) {
	v := l.view
	if l.from == 0 {
		l.from = l.offsetOfStart()
	}
	offsets := l.all.KeyCandidates(keyEntryOf(v.ID, []byte(l.wanted), l.from), PageRecords)
	more, upTo := len(offsets) == PageRecords, l.all.head.End
	if more {
		upTo = offsets[len(offsets)-1]
	}
	offsets = append(offsets, slices.DeleteFunc(l.named(), func(offset int64) bool { return offset < l.from || offset >= upTo })...)
	slices.Sort(offsets)
	for _, offset := range slices.Compact(offsets) {
		l.from = offset + 1
		if r, ok := l.messageAt(offset); ok && !p.Add(r, offset) {
			return
		}
	}
	p.More = more
}

// offsetOfStart may lie beyond the topic's end, as its delays do.
func (l *lookup) offsetOfStart() int64 {
	switch {
	case l.start.Latest:
		return l.all.head.End
	case l.start.Timed:
		return l.view.OffsetOf(l.start)
	}
	return max(l.start.Offset, 0)
}

// named returns the offsets that the wanted text leads to without the key index.
func (l *lookup) named() (offsets []int64) {
	if offset, isID := record.OffsetIn(l.wanted); isID && (l.view.Contains(store.Waits, offset) || offset < l.view.End && l.startsAt(offset)) {
		offsets = append(offsets, offset)
	}
	for _, name := range [...]store.Digest{store.IDName(l.wanted), store.UniqueName(l.wanted)} {
		if holder, ok := l.view.Named(l.view.ID, name); ok && l.view.Record(holder.LogOffset) != nil {
			offsets = append(offsets, holder.LogOffset)
		}
	}
	return offsets
}

// messageAt returns the record at a candidate's offset, or nil if it is damaged, and whether it is to be yielded.
func (l *lookup) messageAt(offset int64) (record.Record, bool) {
	v := l.view
	r := v.Record(offset)
	if r == nil { // That of a delay which has ended is simply gone.
		return nil, v.Contains(store.Waits, offset) || v.Keeps(v.Snapshot, offset) && (offset < v.Floor || offset < v.End && v.First(offset) == offset)
	} else if !record.IsWaitingTopic(string(r.Topic())) {
		return r, l.all.Keeps(r) && string(r.Topic()) == v.Name && l.matches(r)
	}
	if w, waits := v.WaitAt(offset); !waits || w.IsHalf() || w.TopicID != v.ID || !l.matches(r) {
		return nil, false
	}
	return r.Released(), true
}

// startsAt reports whether one of the topic's records starts at an offset.
func (l *lookup) startsAt(offset int64) bool {
	if r := l.view.Record(offset); r != nil {
		return string(r.Topic()) == l.view.Name
	}
	return offset >= l.view.Floor && l.view.First(offset) == offset // It may be there, but damaged.
}

func (l *lookup) matches(r record.Record) bool {
	if l.wanted != "" && (slices.Contains(strings.Split(r.Property(record.PropKeys), " "), l.wanted) || r.Property(record.PropUniqueKey) == l.wanted) {
		return true
	}
	return r.ID() == l.wanted || strings.EqualFold(r.OffsetID(), l.wanted)
}

// Scan yields every record that is kept, from a log offset up to where the log ends when the loop starts.
func (l *Log) Scan(ctx context.Context, start int64) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		from, end := max(start, 0), int64(NoOffset)
		l.YieldPages(ctx, yield, func(p *Page) error {
			return l.ReadAll(func(all *Views) {
				end = min(end, all.head.End)
				read := 0
				for chunk := range all.Chunks(from) {
					if read >= 16*PageBytes {
						p.More = true
						return
					}
					for offset, rec := range chunk.Records() {
						if offset >= from && offset < end && (rec == nil || all.Keeps(rec)) {
							p.Add(rec, offset)
						}
					}
					from, read = chunk.Key+1, read+chunk.Size()
					if from >= end {
						break
					}
				}
				p.More = false
			})
		})
	}
}

// At returns the record at a log offset, if it is kept.
func (l *Log) At(offset int64) (record.Record, error) {
	var found record.Record
	err := l.Read(func(s *store.Snapshot) { found = bytes.Clone(s.Record(max(offset, 0))) })
	kept := false
	if err == nil && found != nil && offset >= 0 {
		kept, err = l.keeps(found)
	}
	if err != nil {
		return nil, err
	} else if !kept {
		return nil, errs.New(errs.NotFound, "there is no record at log offset %d", offset)
	}
	return found, nil
}

// Current is At that follows a delay which has fired to its copy.
func (l *Log) Current(offset int64) (record.Record, error) {
	found, err := l.At(offset)
	if !errors.Is(err, errs.NotFound) {
		return found, err
	}
	var fired store.Fired
	var ok bool
	if err := l.Read(func(s *store.Snapshot) { fired, ok = s.FiredAt(offset) }); err != nil {
		return nil, err
	} else if ok {
		return l.At(fired.Copy)
	}
	return nil, err
}

// keeps is false for a record whose commit has yet to be published.
func (l *Log) keeps(r record.Record) (kept bool, err error) {
	all, err := l.ViewSome(string(r.Topic()))
	if err == nil {
		err = all.Use(func(*store.Snapshot) { kept = r.LogOffset() < all.head.End && all.Keeps(r) })
	}
	return kept, err
}

// Bounds returns the offset of a queue's first record, and the offset that its next will get.
func (l *Log) Bounds(topic string, queue int32) (first, next int64, err error) {
	err = l.ReadTopic(topic, queue, func(_ *Topic, v *View) { first, next = v.queueOffsetAt(queue, 0), v.QueueEnds[queue] })
	return first, next, err
}

// QueueOffsetAt returns the offset of a queue's first record from a position on, or its next offset.
func (l *Log) QueueOffsetAt(topic string, queue int32, p Position) (offset int64, err error) {
	err = l.ReadTopic(topic, queue, func(_ *Topic, v *View) { offset = v.queueOffsetAt(queue, v.OffsetOf(p)) })
	return offset, err
}

// Queue returns at most max of a queue's records from an offset on, and skips damaged and expired ones.
func (l *Log) Queue(topic string, queue int32, from int64, max int) (records []record.Record, err error) {
	var damaged []int64
	err = l.ReadTopic(topic, queue, func(t *Topic, v *View) {
		t.NotePulled(v.End)
		size := 0
		for offset := range v.inQueue(queue, from) {
			if len(records) >= max || size >= PageBytes {
				return
			}
			if rec := v.Record(offset); rec == nil {
				damaged = append(damaged, offset)
			} else if !l.queue.Clock().HasPassed(v.ExpiryOf(rec)) {
				records, size = append(records, bytes.Clone(rec)), size+len(rec)
			}
		}
	})
	for _, offset := range damaged {
		_ = l.SetAside(offset) // The caller sees the gap in the queue offsets.
	}
	return records, err
}

// Wait returns once a queue's next offset is above offset.
func (l *Log) Wait(ctx context.Context, topic string, queue int32, offset int64) error {
	for {
		arrival, err := l.arrival(topic, queue, offset)
		if arrival == nil {
			return err
		}
		select {
		case <-arrival:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// arrival returns what Wait must wait for, or nil.
func (l *Log) arrival(topic string, queue int32, offset int64) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, err := l.findLocked(topic, queue)
	if err != nil || t.State().QueueEnds[queue] > offset {
		return nil, err
	}
	return t.arrival.Wait(), nil
}
