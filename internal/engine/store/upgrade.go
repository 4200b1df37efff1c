package store

import (
	"errors"

	"github.com/mq/mq/internal/engine/group"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// An upgrade has two parts, which Open makes in the overlay:
//
//   - The version number and the counts are small. The first fold stores them.
//   - Derived rows are those that an older format lacks for each delay or unfinished
//     message. There may be no room for them, so no fold has to store them: they stay in
//     the overlay until they are stored or written over. Each Open derives what is still
//     missing, so deriving must be right whatever part has been stored, and whatever
//     has been written since.

// deriveKey is in the meta bucket while derived rows may be missing. It has the version that lacked them.
const deriveKey = "derive"

// loadOldSizes measures the rows of a version that did not.
func loadOldSizes(s *Store, snapshot *Snapshot, version int64) {
	if version < 2 {
		snapshot.checkRowCount(s.head.rows) // Measuring must not hide a lost row.
		s.setSizes(snapshot.measureRows())
	}
}

// upgrade puts into the overlay what the file lacks of today's format. It writes nothing.
func (s *Store) upgrade(version int64) error {
	if version < formatVersion {
		b, head, err := s.gather(func(b *Batch) Head { return raiseVersion(b, version) })
		if err != nil {
			return err
		}
		s.head.Head, s.view.overlay = head, b.overlay
		s.unfolded.add(b.size)
	}
	b, _, err := s.gather(func(b *Batch) Head {
		if from := fields(b.get(tableMeta, []byte(deriveKey))); from != nil {
			deriveRows(b, from.int())
		}
		return s.head.Head
	})
	if err != nil {
		return err
	}
	for _, w := range b.writes {
		// A row that a frame has written is confirmed, so it must be folded in its new form.
		b.overlay.find(w.table, w.key).derived = s.view.overlay.find(w.table, w.key) == nil
	}
	s.view.overlay = b.overlay
	return nil
}

func raiseVersion(b *Batch, from int64) Head {
	head := b.store.head.Head
	b.put(tableMeta, []byte(formatKey), ints(formatVersion))
	b.put(tableMeta, []byte(deriveKey), ints(from))
	head.Converting = true
	if from < 2 {
		b.put(tableMeta, []byte(sizesKey), b.store.sizes.encode())
		head = recount(b, head)
	}
	return head
}

func deriveRows(b *Batch, from int64) {
	if from < 2 {
		cutLastValues(b)
		indexRows(b)
		linkBackwards(b)
		NameDelays(b)
	}
	if from < 3 {
		lineUpUniqueKeys(b)
	}
}

// storeUpgrade stores the new version, and then the derived rows if they leave room
// to work in. Each step reuses the pages that the one before has replaced. A full
// disk is no error: what is not stored stays in the overlay.
func (s *Store) storeUpgrade() error {
	var upgrading bool
	err := s.Read(func(snapshot *Snapshot) { upgrading = snapshot.get(tableMeta, []byte(deriveKey)) != nil })
	if !upgrading {
		return err
	}
	var rows []write
	var size overlaySize
	s.view.overlay.derivedOnly().each(func(w *write) {
		rows = append(rows, *w)
		size.count(w)
	})
	fold := func(fn func(*Batch)) error {
		return s.Write(func(b *Batch) Head {
			fn(b)
			b.Fold()
			b.ForceCommit()
			return s.head.Head
		})
	}
	// Each fold walks all that is still derived, so the steps are few.
	step := max(size.bytes()/16, 256<<10)
	if len(rows) > 0 {
		err = fold(func(*Batch) {})
		if err == nil && !s.hasRoomToUpgrade(size.inPages()+RowsFill*step) {
			return nil
		}
	}
	for done := false; !done && err == nil; {
		err = fold(func(b *Batch) {
			for ; len(rows) > 0 && b.size.bytes() < step; rows = rows[1:] {
				b.set(rows[0])
			}
			done = len(rows) == 0
			if done {
				b.delete(tableMeta, []byte(deriveKey))
			}
		})
	}
	if errors.Is(err, errs.Full) {
		return nil
	}
	return err
}

// hasRoomToUpgrade reports whether some more bytes leave MaxBytes and the disk room for draining the store.
func (s *Store) hasRoomToUpgrade(size int64) bool {
	growth := max(size-s.Free(), 0) + 4*MinFree
	return s.Used()+size <= s.bound() && diskFree(s.file.os) >= growth && s.file.reserve(growth, s.bound()) == never
}

// cutLastValues cuts into pieces the large values of version 1 that may share a leaf
// with the engine's rows. A leaf that is larger than a page has at most four keys.
func cutLastValues(b *Batch) {
	var last [][]byte
	for key := range b.scan(tableState, []byte{kindValue}, 1) {
		last = append(last[max(len(last)-3, 0):], key)
	}
	for _, key := range last {
		if value := b.get(tableState, key); len(value) > valuePieceSize {
			b.SetValue(string(key[1:]), value)
		}
	}
}

// indexRows adds the entries that version 1 lacks: of active rows in the due index, and of delays in their topics' lists.
func indexRows(b *Batch) {
	for s := range b.Subscriptions() {
		for row := range b.Rows(s.ID, 0) {
			if dueTime(row) == 0 {
				b.putIfChanged(tableState, stateKey(kindDue, s.ID, 0, row.Offset), nil)
			}
		}
	}
	for w := range b.WaitsFrom(0) {
		if !w.IsHalf() {
			b.putIfChanged(tableState, w.scheduledKey(), nil)
		}
	}
}

// linkBackwards gives each parked row its Previous in the line of its order key, which version 1 lacks.
func linkBackwards(b *Batch) {
	for s := range b.Subscriptions() {
		for row := range b.Rows(s.ID, 0) {
			link := row.Lines[group.OrderLine]
			if link.Key == 0 || link.Next == group.None {
				continue
			}
			if next := b.Row(s.ID, link.Next); next.Status == group.Parked {
				next.Lines[group.OrderLine].Previous = row.Offset
				b.PutRow(s.ID, next)
			}
		}
	}
}

// NameDelays has each delay's unique key lead to it, and its id unless that does so by itself.
// It is for version 1, and for Salvage. A name that a later message has is left to that.
func NameDelays(b *Batch) {
	for w := range b.WaitsFrom(0) {
		r := b.Record(w.Offset)
		if w.IsHalf() || r == nil {
			continue
		}
		indexed := record.IndexedIn(r.Properties())
		name := func(digest Digest) {
			if holder, taken := b.Named(w.TopicID, digest); taken && holder.LogOffset >= w.Offset {
				return
			}
			b.PutNamed(digest, Named{
				TopicID: w.TopicID, LogOffset: w.Offset, QueueID: r.Released().QueueID(), QueueOffset: r.QueueOffset(),
				ExpireAt: record.Expiry(indexed.ExpireAt), ID: r.ID(),
			})
		}
		if len(indexed.UniqueKey) > 0 {
			name(UniqueName(string(indexed.UniqueKey)))
		}
		if len(indexed.ID) > 0 && !record.EndsIn(indexed.ID, w.Offset) {
			name(IDName(string(indexed.ID)))
		}
	}
}

// lineUpUniqueKeys starts the line of each unique key whose message a group has begun, which version 2 lacks.
func lineUpUniqueKeys(b *Batch) {
	for s := range b.Subscriptions() {
		if s.Retired || b.Next(RowsOf(s.ID), 0) == never {
			continue
		}
		for key, payload := range b.scan(tableState, stateKey(kindName, s.TopicID), 9) {
			row, line := b.Row(s.ID, parseNamed(payload).LogOffset), Digest{stateNumber(key, 1), stateNumber(key, 2)}.LineKey()
			if tail := b.Tail(s.ID, line); row.Status == group.Done || tail != group.None && tail != row.Offset {
				continue
			}
			if row.Lines[group.UniqueLine].Key == 0 {
				row.Lines[group.UniqueLine] = group.Link{Key: line, Previous: group.None, Next: group.None}
				b.PutRow(s.ID, row)
			}
			b.PutTail(s.ID, line, row.Offset)
		}
	}
}
