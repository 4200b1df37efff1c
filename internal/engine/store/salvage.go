package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/errs"
)

// Salvage is two temporary stores. The first gathers what can be read of a
// damaged file, and the engine rebuilds a sound store from it in the second.
type Salvage struct {
	// Gathered has the log's pieces, and the other entries that pass their
	// checksums and cannot be rebuilt. It is only for reading.
	Gathered *Store
	// Rebuilt starts with the gathered state and an empty log.
	Rebuilt *Store
	// End is where the log ended, if that is known.
	End int64
	// Whole says that no state is missing. Otherwise Rebuilt has only the rows
	// that stand alone, and each group is back where it is known to have been.
	Whole bool

	gathered, rebuilt *scratch
	report            SalvageReporter
	journalID         int64
	lostFoldEnd       int64 // A fold that has lost its meta page stored the log up to here.
	known             known
}

// SalvageReporter is told how a salvage goes.
type SalvageReporter interface {
	// Expect is told the size of the damaged file.
	Expect(bytes int64)
	// Advance is told of more bytes read, and may end the salvage with an error.
	Advance(bytes int64) error
	// Lose is told of each loss.
	Lose(format string, args ...any)
}

// BeginSalvage reads the file at from into temporary files beside to. Unless it
// fails, Discard must follow.
func BeginSalvage(from, to string, report SalvageReporter) (*Salvage, error) {
	s := &Salvage{report: report, known: newKnown()}
	var err error
	// A file that has lost its version counts as the oldest, since an upgrade may be repeated.
	s.gathered, err = newScratch(to, true, func(u *update) { u.putMeta(formatKey, ints(1)) })
	if err != nil {
		return nil, err
	}
	s.rebuilt, err = newScratch(to, false, func(*update) {})
	if err != nil {
		s.gathered.discard()
		return nil, err
	}
	s.rebuilt.deferSyncs()
	s.Rebuilt = newStore(s.rebuilt.file, Options{NoSync: true})
	s.Rebuilt.view.logEnd, s.Rebuilt.hooks.NoJournal = 0, true
	gathered := false
	defer func() { // The reporter may panic.
		if !gathered {
			s.Discard()
		}
	}()
	if err := s.gather(from); err != nil {
		return nil, s.Explain(err)
	}
	gathered = true
	return s, nil
}

// Install gives the rebuilt store a name that must be free.
func (s *Salvage) Install(path string) error {
	// It commits twice, so that both meta pages lead to all of it.
	for range 2 {
		err := s.Rebuilt.Write(func(b *Batch) Head {
			b.ForceCommit()
			return recount(b, s.Rebuilt.Head())
		})
		if err != nil {
			return err
		}
	}
	if err := s.rebuilt.sync(); err != nil {
		return err
	}
	return s.rebuilt.install(path)
}

// Explain rewords an error of Rebuilt's, which nobody can reopen.
func (s *Salvage) Explain(err error) error {
	if errors.Is(err, errs.Failed) {
		return scratchError(s.rebuilt.path, err)
	}
	return err
}

// Discard removes the temporary files.
func (s *Salvage) Discard() {
	s.gathered.discard()
	s.rebuilt.discard()
}

func (s *Salvage) gather(path string) error {
	// The lock is held if bbolt gets that far.
	locked, err := openFile(path, true, true)
	if err == nil {
		defer locked.close()
	} else if !errors.Is(err, errs.Corrupt) && !errors.Is(err, errs.TooLarge) {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("mq: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return fmt.Errorf("mq: %w", err)
	}
	s.report.Expect(info.Size())
	if err := s.gatherEntries(file, info.Size()); err != nil {
		return err
	}
	var head storedHead
	var headKnown bool
	var version int64
	err = newStore(s.gathered.file, Options{ReadOnly: true}).Read(func(gathered *Snapshot) {
		version = gathered.formatVersion(path)
		head, headKnown = gathered.storedHead()
		s.Whole = headKnown && head.rows == gathered.foldedRows()
		if sizes, found := gathered.foldedSizes(); s.Whole || found && sizes[kindWait] == gathered.measureRows()[kindWait] {
			s.known.waitsTo = head.End
		}
	})
	if err != nil {
		return err
	}
	if !s.Whole {
		s.report.Lose("some topics, groups, timers, dedup keys or application keys; all groups start again from their oldest message")
	}
	if err := s.gatherJournal(io.NewSectionReader(file, 0, info.Size()), head, headKnown); err != nil {
		return err
	}
	if s.Whole { // Otherwise no row that an upgrade changes is kept.
		if err := s.Gathered.upgrade(version); err != nil {
			return err
		}
	}
	err = s.Gathered.Read(func(gathered *Snapshot) {
		if s.Gathered.head.NextID == 0 && gathered.ChunkAt(0) == nil {
			Corrupt("nothing in %s can be read as part of a store", path)
		}
		s.known.noteCatalog(gathered)
		s.adoptState(gathered)
	})
	if err != nil || s.Whole || headKnown && s.known.waitsTo == head.End && s.lostFoldEnd == 0 {
		return err
	}
	return s.noteCopiedWaits(func(offset int64) bool { return offset >= head.End && offset < s.lostFoldEnd })
}

// gatherJournal adds the commits that followed a fold, and reports those that are lost.
func (s *Salvage) gatherJournal(file *io.SectionReader, head storedHead, headKnown bool) error {
	if headKnown {
		// Frames are found without the way to the journal, but not beyond the end of the file.
		_, cut := boltfile.LatestVersion(file, file.Size())
		if cut != nil && head.journalID != 0 && head.journalID != s.journalID && !head.Clean {
			s.report.Lose("the latest commits, if they were in the part of the journal that has been cut off")
		}
		s.journalID = head.journalID
	}
	marked, err := readMark(file)
	if err != nil {
		s.report.Lose("%v", err)
	}
	found := findFrames(file, s.journalID, head.sequence)
	frames, confirmed := withoutTornLast(found, marked), marked
	if len(found) > 0 { // A torn frame still shows that those before it were confirmed.
		confirmed = max(marked, found[len(found)-1].sequence-int64(len(found)-len(frames)))
	}
	if headKnown && head.sequence+int64(len(frames)) < confirmed {
		if err := s.gatherLostFold(file, file.Size(), head.End); err != nil {
			return err
		}
	}
	s.Gathered = newStore(s.gathered.file, Options{ReadOnly: true})
	s.Gathered.head = head
	for _, f := range frames {
		err := s.Gathered.Read(func(gathered *Snapshot) {
			if headKnown {
				s.loseCommitsUpTo(gathered, f.sequence-1)
			}
			s.gatherFrame(gathered, f, headKnown)
		})
		if err != nil {
			return err
		}
	}
	if !headKnown {
		return nil
	}
	return s.Gathered.Read(func(gathered *Snapshot) { s.loseCommitsUpTo(gathered, confirmed) })
}

// loseCommitsUpTo reports those after the last that has been gathered, if there are any.
func (s *Salvage) loseCommitsUpTo(gathered *Snapshot, last int64) {
	head := s.Gathered.head
	if last <= head.sequence {
		return
	}
	s.report.Lose("commits %d to %d", head.sequence+1, last)
	if s.Whole {
		s.known.noteProgress(gathered, head.End)
		s.report.Lose("what those commits changed: a message that they cancelled, rescheduled or rolled back may wait as before, " +
			"and groups get again what they finished from then on, or after a message that was unfinished")
	}
	s.Whole = false
}

func (s *Salvage) gatherEntries(file io.ReaderAt, fileSize int64) error {
	var writes []write
	var size int64
	var writeErr error
	flush := func() error {
		writeErr = errors.Join(s.gathered.writeEntries(writes), s.report.Advance(size))
		writes, size = writes[:0], 0
		return writeErr
	}
	visit := func(bucket string, key, value []byte) error {
		if w, ok := s.entryToKeep(bucket, key, value); ok {
			writes = append(writes, w)
			size += int64(len(key) + len(value) + entryOverhead)
		}
		if size >= CopyStep {
			return flush()
		}
		return nil
	}
	// What is reachable comes last, to replace any older version.
	err := boltfile.Orphans(file, fileSize, func(key, value []byte) error { return visit("", key, value) })
	if writeErr == nil {
		err = errors.Join(err, boltfile.Walk(file, fileSize, visit, func(bucket string, cause error) {
			if bucket != tableNames[tableIndex] && bucket != tableNames[tableKeys] && bucket != journalBucket {
				s.report.Lose("%v", cause)
			}
		}))
	}
	if writeErr != nil {
		return writeErr
	} else if err != nil {
		s.report.Lose("%v", err)
	}
	return flush()
}

// gatherLostFold adds the log from an offset on, if a fold has lost its meta page.
// Later frames have overwritten those that it folded, so its pages are their only copy.
func (s *Salvage) gatherLostFold(file io.ReaderAt, fileSize, from int64) error {
	var writes []write
	err := boltfile.LostCommit(file, fileSize, func(key, value []byte) error {
		w, ok := s.entryToKeep("", key, value)
		if ok && w.table == tableLog && int64(be.Uint64(w.key)) >= from {
			writes = append(writes, w)
			s.lostFoldEnd = max(s.lostFoldEnd, int64(be.Uint64(w.key))+1)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.gathered.writeEntries(writes)
}

// entryToKeep works out the table of an entry, whose bucket may be unknown.
func (s *Salvage) entryToKeep(bucket string, key, value []byte) (write, bool) {
	for table := range tables {
		if _, ok := unseal(table, key, value); ok && table != tableLog {
			return write{table, bytes.Clone(key), bytes.Clone(value)}, table == tableMeta || table == tableState
		}
	}
	isPiece := (len(key) == 8 || len(key) == 12) && key[0] < 0x80 && len(value) > 0 && len(value) <= maxChunk
	switch {
	case isPiece && (bucket == "" || bucket == tableNames[tableLog]):
		return write{tableLog, repairedKey(key, value), bytes.Clone(value)}, true
	case bucket == tableNames[tableState]:
		s.report.Lose("state entry %.64q is damaged", key)
	case len(key) == 9 && bytes.Equal(key, journalKey(stateNumber(key, 0))):
		s.journalID = stateNumber(key, 0)
	}
	return write{}, false
}

// repairedKey returns the key that a whole chunk's own records imply.
func repairedKey(key, value []byte) []byte {
	if c := (&Chunk{Key: int64(be.Uint64(key)), data: value}); c.Count() > 0 {
		// The last record's offset is as good a key as the one that it was written with.
		if last := c.checked(c.entry(0, 1)); last != nil && last.LogOffset() != c.offset(c.entry(0, 1)) {
			return numberKey(last.LogOffset())
		}
	}
	return bytes.Clone(key)
}

// gatherFrame lays a frame over what has been gathered. Without the head, nothing
// tells whether it is newer than the state, so only its records and ended waits count.
// A chunk that it replaces stays as it was, which is to say with more dead records.
func (s *Salvage) gatherFrame(gathered *Snapshot, f frame, headKnown bool) {
	g, by := s.Gathered, new(owner)
	head, writes := f.decode()
	g.head.Head, g.head.sequence = head.Head, head.sequence
	for i, w := range writes {
		if w.table == tableState && w.key[0] == kindWait && w.value == nil {
			s.known.endedWaits[stateNumber(w.key, 0)] = true
		}
		if w.table == tableLog && gathered.foldedChunkAt(int64(be.Uint64(w.key))).data == nil || w.table == tableState && headKnown {
			g.view.overlay = g.view.overlay.with(&writes[i], by)
		}
	}
}

// findFrames looks at every page, since the way to the journal may be what is damaged.
func findFrames(file *io.SectionReader, journalID, after int64) (frames []frame) {
	pages := bufio.NewReaderSize(file, int(min(file.Size(), 2*maxJournal)))
	for at := int64(0); journalID != 0; at += pageSize {
		data, _ := pages.Peek(frameHeader)
		if len(data) < frameHeader {
			break
		}
		if be.Uint32(data) == frameMagic {
			data, _ = pages.Peek(maxJournal)
			if f, ok := parseFrame(data, journalID+at); ok && f.sequence > after {
				f.rows, f.chunks = bytes.Clone(f.rows), bytes.Clone(f.chunks)
				frames = append(frames, f)
			}
		}
		_, _ = pages.Discard(pageSize) // The next Peek meets any error.
	}
	slices.SortFunc(frames, bySequence)
	return frames
}

// adoptState copies the gathered state into Rebuilt.
func (s *Salvage) adoptState(gathered *Snapshot) {
	head := s.Gathered.head.Head
	s.End = head.End
	head.End, head.Indexed, head.Largest, head.NextID = 0, 0, 0, max(head.NextID, 1)
	for from := []byte{}; from != nil; {
		Check(s.Rebuilt.Write(func(b *Batch) Head {
			b.ForceCommit()
			start := from
			from = nil
			for key, payload := range gathered.scan(tableState, start, 0) {
				if b.size.bytes() >= CopyStep {
					from = bytes.Clone(key)
					break
				}
				if salvage := kinds[key[0]].salvage; salvage != nil {
					salvage(adoption{s, gathered, b, &head}, key, payload)
				}
			}
			return head
		}))
	}
	Check(s.Rebuilt.Write(func(b *Batch) Head { return recount(b, head) }))
}
