package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/mq/mq/internal/errs"
)

// scratchInfix is in the name of each temporary file beside a store.
const scratchInfix = ".mq-tmp-"

// scratch is a store under a temporary name. Its failures are its own, so it never gives errs.Failed.
type scratch struct {
	path string // It stays the temporary name, whichever file is left to discard.
	*file
	commitHook func(commit func() error) error
	closed     bool
}

// newScratch returns a file beside path that has empty buckets and what fill puts there.
func newScratch(path string, noSync bool, fill func(*update)) (*scratch, error) {
	path += scratchInfix + rand.Text()[:8]
	f, err := openFile(path, false, noSync)
	if err != nil {
		_ = os.Remove(path)
		return nil, scratchError(path, err)
	}
	s := &scratch{path: path, file: f}
	err = s.write(func(u *update) {
		for _, name := range tableNames {
			_, err := u.tx.CreateBucket([]byte(name))
			checkBolt(err)
		}
		u.putMeta(formatKey, ints(formatVersion))
		fill(u)
	})
	if err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

func scratchError(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case isDiskFull(err):
		return errs.New(errs.Full, "the disk has no room for %s: %w", path, err)
	case errors.Is(err, errs.Failed):
		return fmt.Errorf("mq: writing %s: %s", path, err.Error())
	}
	return fmt.Errorf("mq: writing %s: %w", path, err)
}

func (s *scratch) write(fn func(*update)) error {
	return scratchError(s.path, s.update(fn, func(commit func() error) error {
		return Guard(func() error {
			if s.commitHook != nil {
				return s.commitHook(commit)
			}
			return commit()
		})
	}))
}

// deferSyncs leaves it to sync to make the file durable.
func (s *scratch) deferSyncs() { s.db.NoSync, s.db.NoGrowSync = true, true }

func (s *scratch) sync() error {
	if s.noSync {
		return nil
	}
	return scratchError(s.path, s.db.Sync())
}

func (s *scratch) closeOnce() error {
	if s.closed {
		return nil
	}
	s.closed = true
	return s.close()
}

// install closes the finished file, and gives it a name that must be free.
func (s *scratch) install(path string) error {
	if err := s.closeOnce(); err != nil {
		return err
	}
	if err := os.Link(s.path, path); err != nil {
		if _, missing := os.Stat(path); missing == nil {
			return fmt.Errorf("mq: %s: %w", path, fs.ErrExist)
		}
		if err := os.Rename(s.path, path); err != nil { // The file system may have no links.
			return fmt.Errorf("mq: %w", err)
		}
	}
	if s.noSync {
		return nil
	}
	return syncDirectory(path)
}

// discard closes the file, and removes what has the temporary name. A store that
// this one has replaced has no such name, so it is left whole for those who still read it.
func (s *scratch) discard() {
	_ = s.closeOnce()
	remains := secondHandle(s.path)
	_ = os.Remove(s.path)
	if remains != nil {
		releaseGradually(remains)
	}
}

// secondHandle keeps a file's blocks after its name has gone. It returns nil where
// that cannot be done: Windows removes no file that is open.
func secondHandle(path string) *os.File {
	if runtime.GOOS == "windows" {
		return nil
	}
	file, _ := os.OpenFile(path, os.O_RDWR, 0)
	return file
}

// releaseGradually closes a file. If no name leads to it any more, it first gives
// its blocks back in steps, because freeing many at once holds up every sync on the disk.
func releaseGradually(file *os.File) {
	const step = 8 << 20
	defer file.Close()
	size, linked, err := sizeAndLink(file)
	for err == nil && !linked && size > step {
		size -= step
		err = errors.Join(file.Truncate(size), file.Sync())
	}
}

// removeScratch deletes what a killed Compact or Backup left behind.
func removeScratch(path string) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+scratchInfix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // It has no such call.
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("mq: %w", err)
	}
	err = dir.Sync()
	if errors.Is(err, syscall.EINVAL) { // Some network and FUSE file systems cannot sync a directory.
		err = nil
	}
	return errors.Join(err, dir.Close())
}
