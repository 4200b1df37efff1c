package store

import (
	"hash/crc32"
	"io"
	"sync"
	"time"

	"github.com/mq/mq/internal/boltfile"
)

// A damaged last commit looks like one that was never finished. The mark tells
// them apart: it is the sequence number of a commit that has been confirmed.
//
//	magic(4) sequence(8) sum(4)
//
// It lies in the margin of bbolt's older meta page, apart from both the frames and
// the newest meta page. It is never synced, and one that is torn or missing claims nothing.
const (
	markMagic = 0x6D714A4D // It spells "mqJM".
	markSize  = 16
	// markDelay is how long a commit waits for its mark, which later ones then share.
	markDelay = 500 * time.Millisecond
)

// marker writes the mark, on a timer that runs only while a commit lacks one.
type marker struct {
	mu         sync.Mutex
	timer      *time.Timer // nil if no mark is due
	file       boltfile.File
	txID       int // the newest bbolt transaction
	sequence   int64
	committing bool // bbolt is at work, so either meta page may be the newest
}

// confirm follows a commit that is on disk. The first to each file goes through around.
func (m *marker) confirm(sequence int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sequence = sequence
	m.startLocked()
}

func (m *marker) startLocked() {
	if m.timer == nil {
		m.timer = time.AfterFunc(markDelay, m.flush)
	}
}

// around runs the bbolt commit of a transaction that folds the commits up to one.
// Its meta page replaces the mark, so a mark for any later commit is written at once.
func (m *marker) around(commit func() error, file boltfile.File, txID int, folded int64) error {
	m.mu.Lock()
	m.flushLocked()
	m.committing = true
	m.mu.Unlock()
	err := Guard(commit)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.committing = false
	if err == nil {
		m.file, m.txID = file, txID
		m.stopLocked() // A timer may have run out meanwhile.
		m.startLocked()
	}
	if m.sequence > folded {
		m.flushLocked()
	}
	return err
}

// flush writes the mark if one is due. The marker then leaves the file alone until
// the next commit, so flush or cancel must come before the file is closed or replaced.
func (m *marker) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flushLocked()
}

func (m *marker) flushLocked() {
	if !m.committing && m.stopLocked() {
		// No commit depends on its mark, and the next one meets a failing disk itself.
		_ = boltfile.WriteMargin(m.file, m.txID, encodeMark(m.sequence))
	}
}

// cancel drops the mark that is due.
func (m *marker) cancel() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopLocked()
}

func (m *marker) stopLocked() (wasDue bool) {
	if m.timer == nil {
		return false
	}
	m.timer.Stop()
	m.timer = nil
	return true
}

func encodeMark(sequence int64) []byte {
	mark := be.AppendUint64(be.AppendUint32(make([]byte, 0, markSize), markMagic), uint64(sequence))
	return be.AppendUint32(mark, crc32.Checksum(mark, castagnoli))
}

// readMark returns the latest commit that a file says was confirmed, or 0.
func readMark(file io.ReaderAt) (sequence int64, err error) {
	margins, err := boltfile.Margins(file, markSize)
	for _, mark := range margins {
		if claimed := int64(be.Uint64(mark[4:])); string(mark) == string(encodeMark(claimed)) {
			sequence = max(sequence, claimed)
		}
	}
	return sequence, err
}
