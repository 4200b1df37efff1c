package store

import (
	"bytes"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/engine/group"
)

// foldedRows counts the entries of the state bucket, and checks each.
func (s *Snapshot) foldedRows() (rows int64) {
	for c := s.seek(tableState, nil); c.key != nil; c.land(c.Next()) {
		rows++
	}
	return rows
}

func (s *Snapshot) checkRowCount(want int64) {
	if found := s.foldedRows(); found != want {
		Corrupt("the state bucket has %d entries, the head says %d", found, want)
	}
}

// tally is the counts that are stored beside the rows that they count.
type tally struct {
	waiting, parked map[int64]int // These are by subscription.
	delayed         map[int64]int64
	halves          int64
}

// tally counts all rows and waits.
func (s *Snapshot) tally() tally {
	t := tally{waiting: map[int64]int{}, parked: map[int64]int{}, delayed: map[int64]int64{}}
	for key, payload := range s.scan(tableState, stateKey(kindRow), 1) {
		switch id, row := stateNumber(key, 0), parseRow(stateNumber(key, 1), payload); row.Status {
		case group.Waiting:
			t.waiting[id]++
		case group.Parked:
			t.parked[id]++
		default:
		}
	}
	for w := range s.WaitsFrom(0) {
		if w.IsHalf() {
			t.halves++
		} else {
			t.delayed[w.TopicID]++
		}
	}
	return t
}

// recount works out from the rows all the counts that are stored beside them, and
// returns the head with its part of those.
func recount(b *Batch, head Head) Head {
	t := b.tally()
	for s := range b.Subscriptions() {
		s.Waiting, s.Parked = t.waiting[s.ID], t.parked[s.ID]
		b.PutSubscription(s)
	}
	for topic := range b.Topics() {
		old := b.Counts(topic.ID)
		counts := TopicCounts{Delayed: t.delayed[topic.ID], IndexedBytes: old.IndexedBytes, Expired: old.Expired}
		for range b.Offsets(RemovedFrom(topic.ID), 0) {
			counts.Extra--
		}
		for g := range b.Gaps(topic.ID, 0) {
			counts.Extra -= g.Count
		}
		b.PutCounts(topic.ID, counts)
	}
	head.OpenHalves, head.Orphans = t.halves, t.halves > 0 || len(t.delayed) > 0
	return head
}

// Audit checks what can only be checked at one moment: the page tree, the journal and the counts.
type Audit struct {
	snapshot *Snapshot
	commit   boltfile.Version
	head     storedHead
}

// BeginAudit fixes the moment, and checks the journal. It is for the writing
// goroutine. Run must follow, and may do so on another while writes go on.
func (s *Store) BeginAudit() (*Audit, error) {
	s.AwaitFold()
	if s.failed != nil {
		return nil, s.failed
	}
	if err := s.file.checkStillThere(); err != nil {
		return nil, err
	}
	commit, err := s.file.latestVersion()
	if err != nil {
		return nil, err
	}
	if err := s.Read(s.checkJournal); err != nil {
		return nil, err
	}
	snapshot, err := s.Snapshot()
	if err != nil {
		return nil, err
	}
	s.file.audits.enter()
	s.file.auditOverdue.Store(false)
	return &Audit{snapshot, commit, s.head}, nil
}

func (s *Store) checkJournal(snapshot *Snapshot) {
	folded, _ := snapshot.storedHead()
	frames := s.journal.read(s.file.os, s.path, folded.sequence)
	// A writer's overlay has its own copy of the records, so no other check reads these.
	for _, f := range frames {
		if !f.chunksIntact && !s.opts.ReadOnly {
			Corrupt("a record of commit %d is damaged in the journal", f.sequence)
		}
	}
	if last := folded.sequence + int64(len(frames)); last != s.head.sequence {
		Corrupt("the journal ends with commit %d, not with commit %d", last, s.head.sequence)
	}
}

// Run makes the checks, and then runs more on the same snapshot.
func (a *Audit) Run(more func(*Snapshot)) error {
	defer a.snapshot.file.audits.leave()
	return a.snapshot.Use(func(s *Snapshot) {
		_, err := a.commit.Check(func(string) bool { return true }, "")
		Check(pageError(s.file.path, err))
		s.checkRowCount(a.head.rows)
		if sizes, _ := s.foldedSizes(); !bytes.Equal(sizes.encode(), s.measureRows().encode()) {
			Corrupt("the rows of the state bucket have other sizes than have been counted")
		}
		t := s.tally()
		for sub := range s.Subscriptions() {
			if sub.Waiting != t.waiting[sub.ID] || sub.Parked != t.parked[sub.ID] {
				Corrupt("group %q has other rows than it has counted", sub.Group)
			}
		}
		for topic := range s.Topics() {
			if !topic.Deleted && s.Counts(topic.ID).Delayed != t.delayed[topic.ID] {
				Corrupt("topic %q has other delays than it has counted", topic.Name)
			}
		}
		if t.halves != a.head.OpenHalves {
			Corrupt("%d halves are open, the head says %d", t.halves, a.head.OpenHalves)
		}
		more(s)
	})
}

// ChecksumWalk checks every entry outside the log, a step at a time. The zero value is at the start.
type ChecksumWalk struct {
	table table
	from  []byte
}

// Step reads about limit bytes, and returns how many and whether there are more.
func (w *ChecksumWalk) Step(s *Snapshot, limit int64) (size int64, more bool) {
	for ; w.table < tables; w.table, w.from = w.table+1, nil {
		if w.table == tableLog {
			continue
		}
		for key, payload := range s.scan(w.table, w.from, 0) {
			size += int64(len(key) + len(payload))
			if size >= limit {
				w.from = append(bytes.Clone(key), 0)
				return size, true
			}
		}
	}
	return size, false
}

// ReferenceWalk visits all rows and waits, a step at a time. The zero value is at the start.
type ReferenceWalk struct{ after []byte }

// Step visits at most max of them, each with its owner and whether the due index
// has it if it should, and reports whether there are more.
func (w *ReferenceWalk) Step(s *Snapshot, max int, visit func(owner, offset int64, indexed bool)) (more bool) {
	for letter, kind := range &kinds {
		from := []byte{byte(letter)}
		if kind.awaits == nil || len(w.after) > 0 && w.after[0] > from[0] {
			continue
		} else if len(w.after) > 0 && w.after[0] == from[0] {
			from = append(w.after, 0)
		}
		for key, payload := range s.scan(tableState, from, 1) {
			owner, due, offset := kind.awaits(key, payload)
			indexed := due == group.None || s.get(tableState, stateKey(kindDue, owner, due, offset)) != nil
			if letter == kindWait && owner <= WallDelays {
				indexed = indexed && s.get(tableState, parseWait(offset, payload).scheduledKey()) != nil
			}
			visit(owner, offset, indexed)
			max--
			if max == 0 {
				w.after = bytes.Clone(key)
				return true
			}
		}
	}
	return false
}

func waitAwaits(key, payload []byte) (owner, due, offset int64) {
	w := parseWait(stateNumber(key, 0), payload)
	return w.Owner, w.Due, w.Offset
}

func rowAwaits(key, payload []byte) (owner, due, offset int64) {
	row := parseRow(stateNumber(key, 1), payload)
	return stateNumber(key, 0), dueTime(row), row.Offset
}
