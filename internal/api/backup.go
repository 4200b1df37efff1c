package api

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/errs"
)

const (
	// maxBackups limits the backups under way, because each keeps a copy of the store on the disk.
	maxBackups = 3
	// stalledAfter is how long a backup's client may take nothing before it loses its place to a new one.
	stalledAfter = 3 * time.Second
)

func (s *Service) backup(ctx context.Context, _ None, open func(string) io.Writer) error {
	if err := s.backups.makeRoom(ctx); err != nil {
		return err
	}
	unlock, err := s.lockWholeFile()
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	name := time.Now().UTC().Format("20060102T150405Z-") + filepath.Base(s.about.Path)
	stream := &backupStream{to: open(name), copied: unlock, cancel: cancel, set: &s.backups}
	s.backups.add(stream)
	defer s.backups.remove(stream)
	return s.b.Backup(ctx, stream)
}

// backupStream is one backup on its way to a client.
type backupStream struct {
	to io.Writer
	// copied is called before each write. By the first, the backup has finished with the store's file.
	copied func()
	// cancel deletes the backup's copy, even while a write is blocked.
	cancel context.CancelFunc

	set          *backupStreams
	writingSince time.Time // guarded by set.mu; zero between writes
}

func (b *backupStream) Write(p []byte) (int, error) {
	b.copied()
	b.setWritingSince(time.Now())
	defer b.setWritingSince(time.Time{})
	return b.to.Write(p)
}

func (b *backupStream) setWritingSince(t time.Time) {
	b.set.mu.Lock()
	defer b.set.mu.Unlock()
	b.writingSince = t
}

// backupStreams are the backups under way. The zero value has none.
type backupStreams struct {
	mu  sync.Mutex
	all []*backupStream
}

func (s *backupStreams) add(b *backupStream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, b)
}

func (s *backupStreams) remove(b *backupStream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(other *backupStream) bool { return other == b })
}

// makeRoom refuses a new backup only if the limit is taken up by clients that are reading.
func (s *backupStreams) makeRoom(ctx context.Context) error {
	if s.tryMakeRoom() {
		return nil
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(stalledAfter):
	}
	if s.tryMakeRoom() {
		return nil
	}
	return errs.New(errBusy, "%d backups are being downloaded, which is the limit; try again when one has ended", maxBackups)
}

// tryMakeRoom cancels stalled backups until there is room for another, and reports whether there is.
func (s *backupStreams) tryMakeRoom() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.all) >= maxBackups {
		i := slices.IndexFunc(s.all, func(b *backupStream) bool {
			return !b.writingSince.IsZero() && time.Since(b.writingSince) >= stalledAfter
		})
		if i < 0 {
			return false
		}
		s.all[i].cancel()
		s.all = slices.Delete(s.all, i, i+1)
	}
	return true
}
