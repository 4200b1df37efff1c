package repair

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Verify checks every page and checksum, and each index against the log, beside the writer.
func (p Parts) Verify(ctx context.Context, report Progress) error {
	v := &verifier{parts: p, meter: meter{ctx: ctx, report: report, total: 2 * p.Log.Used()}, found: findings{limit: 10}}
	if err := v.run(); errors.Is(err, errs.Corrupt) {
		v.found.add("%s", strings.TrimPrefix(err.Error(), errs.Corrupt.Error()+": "))
	} else if err != nil {
		return err
	}
	v.finish()
	if len(v.found.lines) > 0 {
		return errs.New(errs.Corrupt, "%s", strings.Join(v.found.list(), "; "))
	}
	return nil
}

type verifier struct {
	parts Parts
	meter
	found findings
}

// verifyStep reads about stepBytes for one check, and returns how many and whether there are more.
type verifyStep func(*topics.Views) (size int64, more bool)

const stepBytes = 2 << 20

func (v *verifier) run() error {
	start, err := v.audit()
	if err != nil {
		return err
	}
	var checksums store.ChecksumWalk
	steps := []verifyStep{
		func(all *topics.Views) (int64, bool) { return checksums.Step(all.Snapshot, stepBytes) },
		v.logStep(start.Head().End), v.referenceStep(), v.indexStep(slices.Sorted(maps.Keys(start.ByName)), start.Head().End),
	}
	for _, step := range steps {
		for more := true; more; {
			var size int64
			err := v.parts.Log.ReadAll(func(all *topics.Views) { size, more = step(all) })
			if err != nil {
				return err
			} else if err := v.Advance(size); err != nil {
				return err
			}
		}
	}
	return nil
}

// audit checks the pages and the counts as they are at one moment, and returns the topics of that moment.
func (v *verifier) audit() (all *topics.Views, err error) {
	p := v.parts
	var audit *store.Audit
	begin := func() error {
		err := p.Log.ReadAll(func(views *topics.Views) { all = views })
		if err == nil {
			audit, err = p.Queue.Store().BeginAudit()
		}
		return err
	}
	if !p.ReadOnly {
		err = p.Queue.Between(v.ctx, begin)
	} else if err = v.ctx.Err(); err == nil {
		err = begin()
	}
	if err != nil {
		return nil, err
	}
	return all, audit.Run(func(s *store.Snapshot) {
		for _, topic := range all.ByName {
			topic.Snapshot = s // No commit has come between its own and this one.
			v.checkCount(topic)
		}
	})
}

func (v *verifier) checkCount(topic *topics.View) {
	found := topic.CountFrom(topic.Floor)
	for range topic.Held(0) {
		found++
	}
	found -= topic.CountRemoved(topic.Floor, topics.NoOffset)
	if counted := topic.Messages(); found != counted {
		v.found.add("topic %q has %d messages, but has counted %d", topic.Name, found, counted)
	}
	topic.LastBlock = store.Block{}
}

func (v *verifier) noteDamaged(offset int64) {
	v.found.add("the record at log offset %d is damaged", offset)
}

// logStep checks each record's checksums, and that the indexes lead to it.
func (v *verifier) logStep(end int64) verifyStep {
	var from int64
	return func(all *topics.Views) (size int64, more bool) {
		for chunk := range all.Chunks(from) {
			if from >= end || size >= stepBytes {
				return size, from < end
			}
			from, size = chunk.Key+1, size+int64(chunk.Size())
			v.checkChunk(all, *chunk)
		}
		return size, false
	}
}

func (v *verifier) checkChunk(all *topics.Views, chunk store.Chunk) {
	var keys []store.KeyEntry
	bytes, damaged := 0, false
	for offset, r := range chunk.Records() {
		if r == nil || record.Checksum(r.Body()) != r.BodyCRC() {
			v.noteDamaged(offset)
			damaged = true
			continue
		}
		bytes += len(r)
		topic := all.ByName[string(r.Topic())]
		// A snapshot may have a commit that the topics have yet to show.
		if topic == nil || offset >= all.Head().End || !topic.Keeps(all.Snapshot, offset) {
			continue
		}
		if offset >= topic.Floor && !indexes(topic, store.Entry{Offset: offset, QueueOffset: r.QueueOffset(), Queue: r.QueueID()}) {
			v.found.add("the record at log offset %d is not in the index of topic %q", offset, topic.Name)
		}
		if offset < all.Head().Indexed { // Later keys are in memory, straight from the log.
			indexed := record.IndexedIn(r.Properties())
			indexed.UniqueKey = nil // Older formats have no entry for it.
			keys = topics.AppendKeyEntries(keys, topic.ID, offset, indexed)
		}
	}
	if !damaged && store.SizeFor(chunk.Count(), bytes) != chunk.Size() {
		v.found.add("the chunk that ends at log offset %d is damaged", chunk.Key)
	}
	for _, key := range keys {
		if hits := all.KeyCandidates(key, 1); len(hits) == 0 || hits[0] != key.Offset {
			v.found.add("a key of the record at log offset %d is not in the key index", key.Offset)
		}
	}
}

func indexes(topic *topics.View, want store.Entry) bool {
	for e := range topic.Entries(want.Offset) {
		e.Size = 0 // Format version 1 has none, and nothing but Stats depends on it.
		return e == want
	}
	return false
}

// indexStep checks that each entry of some topics leads to its record.
func (v *verifier) indexStep(names []string, end int64) verifyStep {
	var from int64
	return func(all *topics.Views) (size int64, more bool) {
		for ; len(names) > 0; names, from = names[1:], 0 {
			topic := all.ByName[names[0]]
			if topic == nil {
				continue
			}
			for offset := range topic.Kept(from) {
				if offset >= end {
					break
				} else if size >= stepBytes {
					return size, true
				}
				r := all.Record(offset)
				from, size = offset+1, size+int64(max(len(r), record.Overhead))
				if r == nil {
					v.noteDamaged(offset)
				} else if string(r.Topic()) != topic.Name {
					v.found.add("the index of topic %q leads to a record of %q at log offset %d", topic.Name, r.Topic(), offset)
				}
			}
		}
		return size, false
	}
}

// referenceStep checks that what groups and timers wait for is in the log and in the due index.
func (v *verifier) referenceStep() verifyStep {
	var walk store.ReferenceWalk
	return func(all *topics.Views) (size int64, more bool) {
		return 0, walk.Step(all.Snapshot, stepBytes/512, func(owner, offset int64, indexed bool) {
			if all.Record(offset) == nil && !all.IsRetired(owner) {
				v.noteDamaged(offset)
			}
			if !indexed {
				v.found.add("the record at log offset %d waits, but is not in the due index", offset)
			}
		})
	}
}
