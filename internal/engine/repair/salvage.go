package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// Salvage copies what can still be read of the store at from into a new file at
// to. It returns how many records it copied, and a line for each loss. assemble returns
// the parts of a store, with a Queue that has not started.
func Salvage(ctx context.Context, from, to string, assemble func(*store.Store) (Parts, error), report Progress) (records int64, lost []string, err error) {
	if _, err := os.Lstat(to); err == nil {
		return 0, nil, fmt.Errorf("mq: %s: %w", to, fs.ErrExist)
	}
	s := &salvager{meter: meter{ctx: ctx, report: report}, lost: findings{limit: 1000}, counted: map[*topics.Topic][]int64{}}
	s.files, err = store.BeginSalvage(from, to, s)
	if err != nil {
		return 0, nil, err
	}
	defer s.files.Discard()
	s.Parts, err = assemble(s.files.Rebuilt)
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

// salvager fills a new store with the records that were gathered from a damaged one. It makes the commits
// itself, since the Queue of the new store never starts.
type salvager struct {
	meter
	files *store.Salvage
	Parts
	gathered *store.Snapshot
	records  int64
	lost     findings
	counted  map[*topics.Topic][]int64 // each queue's next offset, as far as the damaged file shows it
}

// Expect sets the total of the progress. Each byte counts twice: once to gather it, and once to copy it.
func (s *salvager) Expect(bytes int64) { s.total = 2 * bytes }

// Lose notes a loss.
func (s *salvager) Lose(format string, args ...any) { s.lost.add(format, args...) }

func (s *salvager) rebuild() error {
	err := s.commit(func(tx *topics.Tx) {
		for t := range s.Log.All() {
			s.counted[t] = slices.Clone(t.State().QueueEnds)
			tx.EmptyQueues(t)
		}
	})
	for from, size := int64(0), int64(1); size > 0 && err == nil; {
		err = s.commit(func(tx *topics.Tx) { from, size = s.copyLog(tx, from) })
		err = errors.Join(err, s.Advance(size))
	}
	if err == nil {
		err = s.commit(s.forgetMissing)
	}
	for at, more := (store.Conversion{}), true; more && err == nil; {
		err = s.commit(func(tx *topics.Tx) {
			at, more = at.Step(tx.Batch.Batch, 1<<16, math.MinInt64) // A lost message is in no index, so it must not expire.
			tx.Head.Converting = more
		})
	}
	if err == nil && !s.files.Whole {
		err = s.commit(func(tx *topics.Tx) { store.NameDelays(tx.Batch.Batch) })
	}
	if err == nil {
		_, err = s.Queue.CommitNow(commit.Closing, nil)
	}
	return err
}

// commit runs fn in one commit to the new store. The snapshot of what was gathered lasts
// only as long, so that progress is reported outside any transaction.
func (s *salvager) commit(fn func(*topics.Tx)) error {
	return s.files.Gathered.Read(func(gathered *store.Snapshot) {
		s.gathered = gathered
		_, err := s.Queue.CommitNow(commit.Opening, func(b *commit.Batch) { fn(s.Log.In(b)) })
		store.Check(err)
	})
}

// copyLog copies and indexes the next stretch of the log.
func (s *salvager) copyLog(tx *topics.Tx, from int64) (next, size int64) {
	for chunk := range s.gathered.Chunks(from) {
		records := chunk.Salvaged()
		if len(records) < max(chunk.Count(), 1) {
			s.Lose("damaged records in the chunk that ends at log offset %d", chunk.Key)
		}
		for _, r := range records {
			s.count(r)
			if r.LogOffset() >= tx.Head.End && s.isWanted(r) {
				s.adopt(tx, r)
			}
		}
		tx.EndChunk() // A chunk's offsets must stay within 32 bits of each other.
		from, size = chunk.Key+1, size+int64(chunk.Size())
		if size >= topics.CheckpointBytes || from < 0 {
			break
		}
	}
	tx.Checkpoint()
	return from, size
}

// count notes that a record's queue offset has been given out, even if the record is not wanted.
func (s *salvager) count(r record.Record) {
	tp := s.Log.Named(string(r.Topic()))
	next, queue := s.counted[tp], int(r.QueueID())
	if queue >= 0 && queue < len(next) && r.LogOffset() >= tp.State().Born {
		next[queue] = max(next[queue], r.QueueOffset()+1)
	}
}

func (s *salvager) isWanted(r record.Record) bool {
	if !s.files.Whole {
		return !s.files.HasEnded(s.gathered, r)
	}
	topic := string(r.Topic())
	return topics.IsKept(s.gathered, topic, s.Log.RuleFor(topic), r.LogOffset())
}

func (s *salvager) adopt(tx *topics.Tx, r record.Record) {
	s.records++
	if record.IsWaitingTopic(string(r.Topic())) {
		tx.Adopt(r, false)
		if !s.files.Whole {
			s.waitAgain(tx, r)
		}
		return
	}
	state, offset := tx.State(tx.EnsureQueue(r)), r.LogOffset()
	if next := state.QueueEnds[r.QueueID()]; s.files.Whole && offset >= state.Floor && next > 0 {
		s.loseFromQueue(state, int(r.QueueID()), next, r.QueueOffset())
	}
	if s.files.Whole && state.IsRemoved(s.gathered, offset) { // Only a group's row keeps it.
		tx.Add(store.RemovedFrom(state.ID), offset)
	}
	tx.Adopt(r, !s.files.Whole)
}

// loseFromQueue reports a gap, except where expiry or discarding leaves them.
func (s *salvager) loseFromQueue(topic *topics.State, queue int, from, to int64) {
	if from < to && !topic.HasRemovals() {
		s.Lose("topic %q, queue %d, offsets %d to %d", topic.Name, queue, from, to-1)
	}
}

func (s *salvager) waitAgain(tx *topics.Tx, r record.Record) {
	w := store.Wait{Offset: r.LogOffset(), Owner: store.WallDelays, TopicID: tx.EnsureQueue(r.Released()).ID(), Size: int64(len(r))}
	if string(r.Topic()) == record.HalfTopic {
		w.Owner, w.Due = topics.HalfOwner(r.Property(record.PropProducer)), min(r.StoreTime(), tx.Head.Time)
	} else {
		w.Due, _ = strconv.ParseInt(r.Property(record.PropDeliverAt), 10, 64)
	}
	if stored, ok := s.gathered.WaitAt(w.Offset); ok {
		w.Owner, w.Due, w.Checks, w.Dedup = stored.Owner, stored.Due, stored.Checks, stored.Dedup
	} else {
		s.Lose("whether the delayed or half message at log offset %d had been cancelled or rolled back; it waits again", w.Offset)
	}
	tx.PutWait(w)
}

// forgetMissing drops what refers to records that are lost.
func (s *salvager) forgetMissing(tx *topics.Tx) {
	for w := range tx.WaitsFrom(0) {
		if tx.Record(w.Offset) == nil {
			s.Lose("the delayed or half message at log offset %d", w.Offset)
			tx.Batch.DeleteWait(w)
		}
	}
	tx.Head.End = max(tx.Head.End, s.files.End)
	tx.Head.Indexed = tx.Head.End
	for t := range s.Log.All() {
		for queue, next := range s.counted[t] {
			if salvaged := t.State().QueueEnds[queue]; s.files.Whole && salvaged > 0 {
				s.loseFromQueue(t.State(), queue, salvaged, next)
			}
		}
		tx.Settle(t, s.counted[t], s.gathered.Counts(t.ID()).Expired)
	}
	s.Groups.ForgetMissing(tx.Batch, func(group string, offset int64) {
		s.Lose("the message at log offset %d, which group %q had not finished", offset, group)
	})
}
