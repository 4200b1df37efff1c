package store

import (
	"sync/atomic"
	"time"
)

// readers counts read transactions. While one is open, bbolt does not reuse the
// pages that its own commit or any later one has freed, and grows the file instead.
type readers struct {
	open atomic.Int64
	none chan struct{} // It gets a token when the last one ends.
}

func newReaders() *readers { return &readers{none: make(chan struct{}, 1)} }

func (r *readers) enter() { r.open.Add(1) }

func (r *readers) leave() {
	if r.open.Add(-1) > 0 {
		return
	}
	select {
	case r.none <- struct{}{}:
	default:
	}
}

// await returns true when there are none, or false if that takes too long. No new one may begin meanwhile.
func (r *readers) await() bool {
	const patience = time.Second
	if r.open.Load() == 0 {
		return true
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for r.open.Load() > 0 {
		select {
		case <-r.none:
		case <-timer.C:
			return false
		}
	}
	return true
}

// awaitAudits reports whether none is under way. That of a large file takes long,
// so it is waited for only once. Audits begin on the writing goroutine, so no lock is needed.
func (f *file) awaitAudits() bool {
	if f.auditOverdue.Load() {
		return f.audits.open.Load() == 0
	}
	ended := f.audits.await()
	f.auditOverdue.Store(!ended)
	return ended
}

// releaseFreedPages lets a fold use all free pages, if the file must not grow
// by what it writes. It waits for the snapshots in use, and new ones wait for it.
// That cannot deadlock, for the reason that mapping the file again cannot: see Snapshot.
func (s *Store) releaseFreedPages(growth int64) {
	f := s.file
	mayGrow := f.space.size+growth <= min(s.bound(), f.space.limit)
	if mayGrow || !f.awaitAudits() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.readers.await()
	tx, err := f.beginWrite() // Beginning is what releases them. The fold meets any error again.
	if err == nil {
		_ = Guard(tx.Rollback)
	}
}
