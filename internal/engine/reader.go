package engine

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// Reader reads topics and the log without a group. The records that it returns are copies.
type Reader struct{ catalog *catalog }

// Path returns the absolute name of the store's file.
func (r Reader) Path() string { return r.catalog.store.Path() }

func (r Reader) readTopic(name string, fn func(*topicView)) error {
	var v *topicView
	return r.catalog.read(func() error {
		tp := r.catalog.topics[name]
		if tp == nil {
			return noTopic(name)
		}
		v = tp.view()
		return nil
	}, func(s *store.Snapshot) { fn(v.in(s)) })
}

func (r Reader) readQueue(name string, queue int32, fn func(*topicView)) error {
	var v *topicView
	return r.catalog.read(func() error {
		tp, err := r.catalog.queueLocked(name, queue)
		if err == nil {
			v = tp.view()
		}
		return err
	}, func(s *store.Snapshot) { fn(v.in(s)) })
}

// storeView is the whole store at one moment.
type storeView struct {
	*store.Snapshot
	head   head
	topics map[string]*topicView
}

// viewLocked copies the catalog. The caller must call in.
func (c *catalog) viewLocked() *storeView {
	all := &storeView{head: c.head, topics: make(map[string]*topicView, len(c.topics))}
	for name, tp := range c.topics {
		all.topics[name] = tp.view()
	}
	return all
}

func (v *storeView) in(s *store.Snapshot) *storeView {
	v.Snapshot = s
	for _, topic := range v.topics {
		topic.in(s)
	}
	return v
}

func (v *storeView) keeps(r record.Record) bool {
	var rule *keepRule
	if topic := v.topics[string(r.Topic())]; topic != nil {
		rule = &topic.keepRule
	}
	return isKept(v.Snapshot, string(r.Topic()), rule, r.LogOffset())
}

func (r Reader) readAll(fn func(*storeView)) error {
	var all *storeView
	return r.catalog.read(func() error {
		all = r.catalog.viewLocked()
		return nil
	}, func(s *store.Snapshot) { fn(all.in(s)) })
}

// page is records copied out of one snapshot.
type page struct {
	items []pageItem
	limit int // It is the most items that it takes.
	size  int
	more  bool
}

type pageItem struct {
	record record.Record // It is nil if the record is damaged.
	offset int64
}

// add copies a record, and reports whether there is room for another.
func (p *page) add(r record.Record, offset int64) bool {
	p.items, p.size = append(p.items, pageItem{bytes.Clone(r), offset}), p.size+len(r)
	p.more = len(p.items) == p.limit || p.size >= pageBytes
	return !p.more
}

// yieldPages yields the records that fill finds, outside any snapshot. A damaged
// record is an error after which the sequence goes on, and any other error ends it.
func (r Reader) yieldPages(ctx context.Context, yield func(record.Record, error) bool, fill func(*page) error) {
	const firstLimit = 64 // Pages grow from this, as many callers want only a few records.
	for p := (page{more: true}); p.more; {
		p = page{items: p.items[:0], limit: min(max(2*p.limit, firstLimit), pageRecords)}
		err := ctx.Err()
		if err == nil {
			err = fill(&p)
		}
		for _, item := range p.items {
			var damage error
			if item.record == nil {
				damage = r.catalog.setAside(item.offset)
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
func (r Reader) Messages(ctx context.Context, topic string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		from, end := int64(group.None), int64(0)
		r.yieldPages(ctx, yield, func(p *page) error {
			return r.readTopic(topic, func(v *topicView) {
				if from == group.None {
					from, end = v.offsetOf(start), v.end
				}
				for offset := range v.kept(from) {
					from = offset + 1
					if offset >= end || !p.add(v.Record(offset), offset) {
						break
					}
				}
			})
		})
	}
}

// MessagesBefore yields what a topic has before a position, newest first.
func (r Reader) MessagesBefore(ctx context.Context, topic string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		end := int64(group.None)
		r.yieldPages(ctx, yield, func(p *page) error {
			return r.readTopic(topic, func(v *topicView) {
				if end == group.None {
					end = v.offsetOf(start)
				}
				chunkStart := end
				for offset := range v.keptBefore(end) {
					if offset < chunkStart {
						chunkStart = v.enterChunkOf(offset)
					}
					end = offset
					if !p.add(v.Record(offset), offset) {
						break
					}
				}
			})
		})
	}
}

// Lookup yields the messages of a topic, from a position on, that have a key, an id or an offset id.
func (r Reader) Lookup(ctx context.Context, topic, wanted string, start Position) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		search := lookup{wanted: wanted, start: start}
		r.yieldPages(ctx, yield, func(p *page) error {
			return r.catalog.read(func() error {
				tp := r.catalog.topics[topic]
				if tp == nil {
					return noTopic(topic)
				}
				search.view, search.head = tp.view(), r.catalog.head
				return nil
			}, func(s *store.Snapshot) { search.fill(s, p) })
		})
	}
}

// lookup is a search that goes on a page at a time.
type lookup struct {
	wanted string
	start  Position
	from   int64 // It is 0 until the search has begun.
	view   *topicView
	head   head
}

func (l *lookup) fill(s *store.Snapshot, p *page) {
	v := l.view.in(s)
	if l.from == 0 {
		l.from = v.offsetOf(l.start)
	}
	offsets := keyCandidates(s, &l.head, keyEntryOf(v.id, []byte(l.wanted), l.from), pageRecords)
	more := len(offsets) == pageRecords
	named, isID := record.OffsetIn(l.wanted)
	if isID && named >= l.from && named < v.end && (!more || named < offsets[len(offsets)-1]) && l.startsAt(named) {
		offsets = append(offsets, named)
		slices.Sort(offsets)
	}
	for _, offset := range slices.Compact(offsets) {
		l.from = offset + 1
		if !v.keeps(s, offset) {
			continue
		}
		if r := v.Record(offset); (r == nil || l.matches(r)) && !p.add(r, offset) {
			return
		}
	}
	p.more = more
}

// startsAt reports whether one of the topic's records starts at an offset.
func (l *lookup) startsAt(offset int64) bool {
	if r := l.view.Record(offset); r != nil {
		return string(r.Topic()) == l.view.name
	}
	return offset >= l.view.floor && l.view.first(offset) == offset // It may be there, but damaged.
}

func (l *lookup) matches(r record.Record) bool {
	if l.wanted != "" && slices.Contains(strings.Split(r.Property(record.PropKeys), " "), l.wanted) {
		return true
	}
	return r.ID() == l.wanted || strings.EqualFold(r.OffsetID(), l.wanted)
}

// Scan yields every record that is kept, from a log offset up to where the log ends when the loop starts.
func (r Reader) Scan(ctx context.Context, start int64) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		from, end := max(start, 0), int64(0)
		r.catalog.locked(func() { end = r.catalog.head.End })
		r.yieldPages(ctx, yield, func(p *page) error {
			return r.readAll(func(all *storeView) {
				read := 0
				for chunk := range all.Chunks(from) {
					if read >= maxCommitBytes {
						p.more = true
						return
					}
					for offset, rec := range chunk.Records() {
						if offset >= from && offset < end && (rec == nil || all.keeps(rec)) {
							p.add(rec, offset)
						}
					}
					from, read = chunk.Key+1, read+chunk.Size()
					if from >= end {
						break
					}
				}
				p.more = false
			})
		})
	}
}

// At returns the record at a log offset, if it is kept.
func (r Reader) At(offset int64) (record.Record, error) {
	var found record.Record
	var end int64
	err := r.catalog.read(func() error {
		end = r.catalog.head.End
		return nil
	}, func(s *store.Snapshot) {
		if offset >= 0 && offset < end {
			found = bytes.Clone(s.Record(offset))
		}
	})
	kept := false
	if err == nil && found != nil {
		kept, err = r.keeps(string(found.Topic()), offset)
	}
	if err != nil {
		return nil, err
	} else if !kept {
		return nil, errs.New(errs.NotFound, "there is no record at log offset %d", offset)
	}
	return found, nil
}

// Current is At that follows a delay which has fired to its copy.
func (r Reader) Current(offset int64) (record.Record, error) {
	found, err := r.At(offset)
	if !errors.Is(err, errs.NotFound) {
		return found, err
	}
	var fired store.Fired
	var ok bool
	if err := r.catalog.read(captureNothing, func(s *store.Snapshot) { fired, ok = s.FiredAt(offset) }); err != nil {
		return nil, err
	} else if ok {
		return r.At(fired.Copy)
	}
	return nil, err
}

func (r Reader) keeps(topic string, offset int64) (kept bool, err error) {
	var rule *keepRule
	err = r.catalog.read(func() error {
		if tp := r.catalog.topics[topic]; tp != nil {
			rule = &tp.view().keepRule
		}
		return nil
	}, func(s *store.Snapshot) { kept = isKept(s, topic, rule, offset) })
	return kept, err
}

// Queues returns how many queues a topic has.
func (r Reader) Queues(topic string) (int, error) {
	r.catalog.mu.Lock()
	defer r.catalog.mu.Unlock()
	tp, err := r.catalog.queueLocked(topic, 0)
	if err != nil {
		return 0, err
	}
	return len(tp.next), nil
}

// Bounds returns the offset of a queue's first record, and the offset that its next will get.
func (r Reader) Bounds(topic string, queue int32) (first, next int64, err error) {
	err = r.readQueue(topic, queue, func(v *topicView) { first, next = v.queueOffsetAt(queue, 0), v.next[queue] })
	return first, next, err
}

// QueueOffsetAt returns the offset of a queue's first record from a position on, or its next offset.
func (r Reader) QueueOffsetAt(topic string, queue int32, p Position) (offset int64, err error) {
	err = r.readQueue(topic, queue, func(v *topicView) { offset = v.queueOffsetAt(queue, v.offsetOf(p)) })
	return offset, err
}

// Queue returns at most max of a queue's records from an offset on, and skips damaged and expired ones.
func (r Reader) Queue(topic string, queue int32, from int64, max int) (records []record.Record, err error) {
	var damaged []int64
	var v *topicView
	err = r.catalog.read(func() error {
		tp, err := r.catalog.queueLocked(topic, queue)
		if err == nil {
			v, tp.pulledTo = tp.view(), tp.end
		}
		return err
	}, func(s *store.Snapshot) {
		size := 0
		for offset := range v.in(s).inQueue(queue, from) {
			if len(records) >= max || size >= pageBytes {
				return
			}
			if rec := v.Record(offset); rec == nil {
				damaged = append(damaged, offset)
			} else if !r.catalog.hasExpired(v.expiryOf(rec)) {
				records, size = append(records, bytes.Clone(rec)), size+len(rec)
			}
		}
	})
	for _, offset := range damaged {
		_ = r.catalog.setAside(offset) // The caller sees the gap in the queue offsets.
	}
	return records, err
}

// Wait returns once a queue's next offset is above offset.
func (r Reader) Wait(ctx context.Context, topic string, queue int32, offset int64) error {
	for {
		arrival, err := r.arrival(topic, queue, offset)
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
func (r Reader) arrival(topic string, queue int32, offset int64) (<-chan struct{}, error) {
	r.catalog.mu.Lock()
	defer r.catalog.mu.Unlock()
	tp, err := r.catalog.queueLocked(topic, queue)
	if err != nil || tp.next[queue] > offset {
		return nil, err
	}
	return tp.arrival.wait(), nil
}
