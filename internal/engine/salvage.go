package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"strconv"

	"github.com/mq/mq/internal/group"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// Salvage copies what can still be read of the store at from into a new file at
// to. It returns how many records it copied, and a line for each loss.
func Salvage(ctx context.Context, from, to string, queues int, report Progress) (records int64, lost []string, err error) {
	if _, err := os.Lstat(to); err == nil {
		return 0, nil, fmt.Errorf("mq: %s: %w", to, fs.ErrExist)
	}
	s := &salvager{meter: meter{ctx: ctx, report: report}, lost: findings{limit: 1000}, counted: map[*topic][]int64{}}
	s.files, err = store.BeginSalvage(from, to, s)
	if err != nil {
		return 0, nil, err
	}
	defer s.files.Discard()
	s.engine, err = restore(s.files.Rebuilt, Options{
		Queues: queues, Retention: math.MaxInt64, MaxBytes: math.MaxInt64, Log: func(slog.Level, string, ...slog.Attr) {},
	})
	if err == nil {
		err = s.rebuild()
	}
	if err == nil {
		err = s.files.Install(to)
	}
	if err != nil {
		return 0, nil, s.files.Explain(err)
	}
	s.finish()
	return s.records, s.lost.list(), nil
}

// salvager fills a new store through an engine whose writer it drives itself.
type salvager struct {
	meter
	files    *store.Salvage
	engine   *Engine
	gathered *store.Snapshot
	records  int64
	lost     findings
	counted  map[*topic][]int64 // It has each queue's next offset, as far as the damaged file shows it.
}

// Expect allows for reading the file, and then what was gathered from it.
func (s *salvager) Expect(bytes int64) { s.total = 2 * bytes }

// Lose notes a loss.
func (s *salvager) Lose(format string, args ...any) { s.lost.add(format, args...) }

func (s *salvager) rebuild() error {
	for _, tp := range s.engine.catalog.topics {
		s.counted[tp], tp.next, tp.latest.Before = tp.next, make([]int64, len(tp.next)), nil
	}
	for from, size := int64(0), int64(1); size > 0; {
		err := s.commit(func(c *commit) { from, size = s.copyLog(c, from) })
		if err := errors.Join(err, s.Advance(size)); err != nil {
			return err
		}
	}
	err := s.commit(s.forgetMissing)
	if err == nil && !s.files.Whole {
		err = s.commit(nameDelays)
	}
	if err == nil {
		_, err = s.engine.writer.commit(nil, closing)
	}
	return err
}

// commit has a snapshot of its own, so that progress is reported outside any transaction.
func (s *salvager) commit(fn func(*commit)) error {
	return s.files.Gathered.Read(func(gathered *store.Snapshot) {
		s.gathered = gathered
		_, err := s.engine.writer.commitAlone(fn, opening)
		store.Check(err)
	})
}

// copyLog copies and indexes the next stretch of the log.
func (s *salvager) copyLog(c *commit, from int64) (next, size int64) {
	for chunk := range s.gathered.Chunks(from) {
		records := chunk.Salvaged()
		if len(records) < max(chunk.Count(), 1) {
			s.Lose("damaged records in the chunk that ends at log offset %d", chunk.Key)
		}
		for _, r := range records {
			s.count(r)
			if r.LogOffset() >= c.head.End && s.isWanted(r) {
				s.adopt(c, r)
			}
		}
		c.EndChunk() // A chunk's offsets must stay within 32 bits of each other.
		from, size = chunk.Key+1, size+int64(chunk.Size())
		if size >= checkpointBytes || from < 0 {
			break
		}
	}
	c.checkpoint()
	return from, size
}

// count notes that a record's queue offset has been given out, even if the record is not wanted.
func (s *salvager) count(r record.Record) {
	tp := s.engine.catalog.topics[string(r.Topic())]
	next, queue := s.counted[tp], int(r.QueueID())
	if queue >= 0 && queue < len(next) && r.LogOffset() >= tp.born {
		next[queue] = max(next[queue], r.QueueOffset()+1)
	}
}

func (s *salvager) isWanted(r record.Record) bool {
	if !s.files.Whole {
		return !s.files.HasEnded(s.gathered, r)
	}
	topic := string(r.Topic())
	return isKept(s.gathered, topic, s.engine.catalog.ruleFor(topic), r.LogOffset())
}

func (s *salvager) adopt(c *commit, r record.Record) {
	c.Append(r)
	c.head.add(r)
	s.records++
	if record.IsWaitingTopic(string(r.Topic())) {
		if !s.files.Whole {
			s.waitAgain(c, r)
		}
		return
	}
	tp, offset := s.topicOf(c, r), r.LogOffset()
	if offset >= tp.floor {
		s.index(c, tp, r)
	}
	indexed := record.IndexedIn(r.Properties())
	c.head.keys = appendKeyEntries(c.head.keys, tp.id, offset, indexed)
	if !s.files.Whole {
		planExpiry(c, tp, offset, indexed.ExpireAt)
	} else if tp.removed(s.gathered, offset) { // Only a group's row keeps it.
		c.Add(store.RemovedFrom(tp.id), offset)
	}
}

func (s *salvager) index(c *commit, tp *topic, r record.Record) {
	staged, queue := c.stage(tp), r.QueueID()
	if staged.next[queue] == 0 { // The queue starts here.
		staged.latest.Before = store.Padded(staged.latest.Before, len(staged.next))
		staged.latest.Before[queue] = r.QueueOffset()
	} else if s.files.Whole {
		s.loseFromQueue(tp, int(queue), staged.next[queue], r.QueueOffset())
	}
	c.index(tp, store.Entry{Offset: r.LogOffset(), QueueOffset: r.QueueOffset(), Queue: queue, Size: int32(len(r))})
}

func (s *salvager) topicOf(c *commit, r record.Record) *topic {
	tp := c.topic(string(r.Topic()))
	if staged := c.stage(tp); int(r.QueueID()) >= len(staged.next) {
		staged.next = store.Padded(staged.next, int(r.QueueID())+1)
	}
	return tp
}

// loseFromQueue reports a gap, except where expiry or discarding leaves them.
func (s *salvager) loseFromQueue(tp *topic, queue int, from, to int64) {
	if from < to && !tp.hasRemovals() {
		s.Lose("topic %q, queue %d, offsets %d to %d", tp.name, queue, from, to-1)
	}
}

func (s *salvager) waitAgain(c *commit, r record.Record) {
	w := store.Wait{Offset: r.LogOffset(), Owner: store.WallDelays, TopicID: s.topicOf(c, r.Released()).id, Size: int64(len(r))}
	if string(r.Topic()) == record.HalfTopic {
		w.Owner, w.Due = halfOwner(r.Property(record.PropProducer)), min(r.StoreTime(), c.head.Time)
	} else {
		w.Due, _ = strconv.ParseInt(r.Property(record.PropDeliverAt), 10, 64)
	}
	if stored, ok := s.gathered.WaitAt(w.Offset); ok {
		w.Owner, w.Due, w.Checks, w.Dedup = stored.Owner, stored.Due, stored.Checks, stored.Dedup
	} else {
		s.Lose("whether the delayed or half message at log offset %d had been cancelled or rolled back; it waits again", w.Offset)
	}
	c.PutWait(w)
}

// forgetMissing drops what refers to records that are lost.
func (s *salvager) forgetMissing(c *commit) {
	for w := range c.WaitsFrom(0) {
		if c.Record(w.Offset) == nil {
			s.Lose("the delayed or half message at log offset %d", w.Offset)
			c.DeleteWait(w)
		}
	}
	c.PruneNotes(new(store.NoteRound), math.MaxInt, -1, func(_, offset int64) bool { return c.Record(offset) != nil })
	for _, tp := range c.catalog.topics {
		s.keepQueueOffsets(c, tp)
		c.stage(tp).counts.Expired = s.gathered.Counts(tp.id).Expired
	}
	for _, subscriptions := range c.catalog.groups {
		for _, sub := range subscriptions {
			s.forgetMissingRows(c, sub)
		}
	}
	c.head.End = max(c.head.End, s.files.End)
	c.head.Indexed = c.head.End
}

// keepQueueOffsets sees to it that no offset which was given out is given out again.
func (s *salvager) keepQueueOffsets(c *commit, tp *topic) {
	staged := c.stage(tp)
	for queue, next := range s.counted[tp] {
		salvaged := staged.next[queue]
		staged.next[queue] = max(salvaged, next)
		if s.files.Whole && salvaged > 0 {
			s.loseFromQueue(tp, queue, salvaged, next)
		}
	}
	staged.latest.Before = store.Padded(staged.next, 0)
	c.catalog.changed.add(tp)
	c.head.End = max(c.head.End, tp.floor)
}

// forgetMissingRows takes no lock for its own reads, since nothing else runs.
func (s *salvager) forgetMissingRows(c *commit, sub *subscription) {
	var missing []group.Row
	for row := range sub.unfinishedLocked().rows(c.Snapshot, 0) {
		if c.Record(row.Offset) == nil {
			s.Lose("the message at log offset %d, which group %q had not finished", row.Offset, sub.group)
			missing = append(missing, row)
		}
	}
	dropRows(sub, missing)
	for queue := range sub.Offsets {
		sub.Offsets[queue] = min(sub.Offsets[queue], c.stage(sub.topic()).next[queue])
	}
	sub.saveLocked()
}
