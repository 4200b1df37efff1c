package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Copy copies a live store into a new file beside it. It reads bbolt's buckets in
// short transactions, while each fold notes the keys that it changes. Copying
// those again, the last time on the writing goroutine and after a fold, makes the
// copy equal to the store at that moment. The copy has no journal.
type Copy struct {
	from      *Store
	to        *scratch
	logEnd    int64    // The first pass stops here. Later chunks come as changes, after those that went meanwhile are deleted.
	table     table    // The first pass goes on in this table.
	after     []byte   // It has copied up to this key there.
	unwritten []write  // Read has taken these for Write.
	filtered  [][]byte // The copy lacks these pieces of the log, or has them changed.
	changed   keySet   // CatchUp has yet to copy these.
}

// keySet has keys, each after the number of its table.
type keySet map[string]struct{}

func (k keySet) add(table table, key []byte) { k[string(rune(table))+string(key)] = struct{}{} }

// CopyStep is about how many bytes a copy reads and writes at a time.
const CopyStep = 1 << 20

// NewCopy creates the new file. Discard must follow.
func (s *Store) NewCopy() (*Copy, error) {
	to, err := newScratch(s.path, s.opts.NoSync, func(*update) {})
	if err != nil {
		return nil, err
	}
	to.deferSyncs()
	return &Copy{from: s, to: to, logEnd: never}, nil
}

// Discard closes the file that is not in use, and removes it.
func (c *Copy) Discard() { c.to.discard() }

// TakeChanges hands CatchUp the keys changed since the last call, and returns how
// many. It is for the writing goroutine, and must come before the first Read.
func (c *Copy) TakeChanges() int {
	c.logEnd = min(c.logEnd, c.from.head.End)
	c.changed = c.from.copies[c]
	c.from.copies[c] = keySet{}
	c.to.commitHook = c.from.hooks.CopyCommit
	return len(c.changed)
}

// StopTracking undoes TakeChanges. It is for the writing goroutine.
func (c *Copy) StopTracking() { delete(c.from.copies, c) }

func copyOf(s *Snapshot, table table, key, value []byte) write {
	if table == tableLog {
		value = pieceOf(s.bucket(tableLog), key, value)
	}
	return write{table, bytes.Clone(key), bytes.Clone(value)}
}

// ChunkFilter may have a chunk copied with only some of its records. Those that it
// leaves out must be dead for good.
type ChunkFilter func(*Chunk) (survivors []record.Record, rewrite bool)

// Read copies the next part of the first pass out of a snapshot, for Write. It
// returns how many bytes it has looked at. filter may be nil.
func (c *Copy) Read(s *Snapshot, filter ChunkFilter) (size int64, done bool) {
	for ; c.table < tables; c.table, c.after = c.table+1, nil {
		if c.table == tableState {
			s.file.stateLeaves.checkFrom(nil) // A copy must not hide a loss.
		}
		var replaced []byte // The pieces of the chunk with this key are not wanted.
		cursor := s.bucket(c.table).Cursor()
		for key, value := cursor.Seek(append(c.after, 0)); key != nil; key, value = cursor.Next() {
			if bytes.Compare(key, c.after) <= 0 {
				Corrupt("the keys of the %s bucket are out of order", tableNames[c.table])
			}
			startsChunk := c.table == tableLog && len(key) == 8
			if startsChunk && int64(be.Uint64(key)) >= c.logEnd {
				break
			}
			if size >= CopyStep && (startsChunk || c.table != tableLog) {
				return size, false
			}
			c.after = slices.Clip(bytes.Clone(key))
			if c.table == tableLog {
				value = pieceOf(s.bucket(tableLog), key, value)
			}
			size += int64(len(key) + len(value) + entryOverhead)
			if startsChunk && filter != nil && c.readFiltered(s, key, filter) {
				replaced = key
			}
			if replaced != nil && bytes.HasPrefix(key, replaced) {
				c.filtered = append(c.filtered, c.after)
			} else {
				c.unwritten = append(c.unwritten, write{c.table, c.after, bytes.Clone(value)})
			}
		}
	}
	return size, true
}

// readFiltered reports whether it has taken a chunk's survivors in its place.
func (c *Copy) readFiltered(s *Snapshot, key []byte, filter ChunkFilter) bool {
	chunk := s.foldedChunkAt(int64(be.Uint64(key)))
	survivors, rewrite := filter(&chunk)
	if !rewrite || len(survivors) > 0 && chunk.Size() > maxChunk {
		return false
	}
	var p packer
	for _, r := range survivors {
		p.add(r)
	}
	data := p.finish(chunk.Key)
	if data != nil {
		c.unwritten = append(c.unwritten, write{tableLog, c.after, data})
	}
	return true
}

// Write stores what Read has taken. It syncs, because the store's own syncs would
// wait behind a large backlog of writes.
func (c *Copy) Write() error {
	writes := c.unwritten
	c.unwritten = nil
	if len(writes) == 0 {
		return nil
	}
	if err := c.to.writeEntries(writes); err != nil {
		return err
	}
	return c.Sync()
}

// CatchUp copies the changed keys again.
func (c *Copy) CatchUp() error {
	for names := slices.Sorted(maps.Keys(c.changed)); len(names) > 0; {
		var writes []write
		err := c.from.Read(func(s *Snapshot) {
			for size := 0; len(names) > 0 && size < CopyStep; names = names[1:] {
				w := write{table: table(names[0][0]), key: []byte(names[0][1:])}
				if key, value := s.bucket(w.table).Cursor().Seek(w.key); bytes.Equal(key, w.key) {
					w = copyOf(s, w.table, key, value)
				}
				writes, size = append(writes, w), size+len(w.key)+len(w.value)+entryOverhead
			}
		})
		if err == nil {
			err = c.to.writeEntries(writes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeEntries stores entries as bbolt has them, so one of the log is a piece.
func (s *scratch) writeEntries(writes []write) error {
	return s.write(func(u *update) {
		for i := range writes {
			w := &writes[i]
			if w.table != tableLog {
				u.set(w)
				continue
			}
			u.deletePiece(w.key)
			if w.value != nil {
				u.putPiece(w.key, w.value)
			}
		}
	})
}

// Sync makes what has been copied durable.
func (c *Copy) Sync() error { return c.to.sync() }

// Finish makes the copy equal to the store. It is for the writing goroutine, just after a fold.
func (c *Copy) Finish() error {
	c.TakeChanges()
	err := c.CatchUp()
	// It commits twice, so that both of the copy's meta pages lead to all of it.
	for range 2 {
		if err == nil {
			err = c.to.write(func(u *update) { u.putHead(c.head()) })
		}
	}
	return err
}

func (c *Copy) head() storedHead {
	head := c.from.head
	head.journalID = 0
	return head
}

// Contents returns the bytes of a finished copy.
func (c *Copy) Contents() io.Reader { return io.NewSectionReader(c.to.os, 0, c.to.space.size) }

// Contents returns the bytes of a store that nothing is writing to.
func (s *Store) Contents() io.Reader { return io.NewSectionReader(s.file.os, 0, s.file.space.size) }

// CheckPath refuses if the store's name no longer leads to its file.
func (s *Store) CheckPath() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.file.isAt(s.path) {
		return errs.New(errs.Invalid, "%s is no longer this store's file, which has been moved or deleted; reopen it where it is now", s.path)
	}
	return nil
}

// Replace puts a copy in the original's place, straight after Finish. After an
// error other than errs.Failed, the original is still in use.
func (c *Copy) Replace() error {
	s := c.from
	info, err := s.file.os.Stat()
	if err == nil {
		keepOwner(c.to.os, info)
		err = errors.Join(os.Chmod(c.to.path, info.Mode()), c.Sync(), s.CheckPath())
	}
	if err != nil {
		return err
	}
	s.marker.flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	if runtime.GOOS == "windows" {
		return c.replaceClosed()
	}
	if err := os.Rename(c.to.path, s.path); err != nil {
		return fmt.Errorf("mq: %w", err)
	}
	// The copy keeps its lock throughout, and Discard closes the original.
	fresh := c.to.file
	c.to.file = s.file
	fresh.db.NoSync, fresh.db.NoGrowSync, fresh.path = s.opts.NoSync, s.opts.NoSync, s.path
	c.adopt(fresh)
	if s.opts.NoSync {
		return nil
	}
	if err := syncDirectory(s.path); err != nil {
		return errs.New(errs.Failed, "the compacted file may not outlast a power cut: %w", err)
	}
	return nil
}

// replaceClosed is for Windows, which renames no open file.
func (c *Copy) replaceClosed() error {
	s, old := c.from, c.from.file
	txID := old.space.txID
	err := errors.Join(c.to.closeOnce(), old.close())
	if err == nil {
		err = os.Rename(c.to.path, s.path)
	}
	if err == nil {
		txID = c.to.space.txID
	}
	reopened, failed := reopenUnchanged(s.path, s.opts.NoSync, txID)
	if failed != nil {
		s.closed = true
		return errs.New(errs.Failed, "%w", failed)
	}
	if err != nil {
		reopened.guarded = old.guarded // The first pass has checked the state.
		reopened.maxSize = old.maxSize
		s.file = reopened
		return err
	}
	c.adopt(reopened)
	return nil
}

// reopenUnchanged takes back a file whose lock was given up. It waits for a reader that
// has come in meanwhile, and refuses a file that has had another transaction.
func reopenUnchanged(path string, noSync bool, txID int) (*file, error) {
	const patience = 30 * time.Second
	start := time.Now()
	f, err := openFile(path, false, noSync)
	for errors.Is(err, errs.Locked) && time.Since(start) < patience { // Each try waits a little.
		f, err = openFile(path, false, noSync)
	}
	if err == nil && f.space.txID != txID {
		return nil, errors.Join(replacedError(path), f.close())
	}
	return f, err
}

func (c *Copy) adopt(fresh *file) {
	s := c.from
	s.file, s.head, s.journal = fresh, c.head(), journal{}
	s.view.txID, fresh.maxSize = fresh.space.txID, s.hooks.MaxFile
	for _, changed := range s.copies { // Other copies under way must follow what this one has left out.
		for _, key := range c.filtered {
			changed.add(tableLog, key)
		}
	}
}
