package store

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/mq/mq/internal/errs"
)

// processLock is this process's claim on a file. On Android, Solaris and AIX,
// bbolt's lock keeps out only other processes.
type processLock struct {
	info    os.FileInfo
	writing bool
}

var processLocks = struct {
	sync.Mutex
	held map[*processLock]struct{}
}{held: map[*processLock]struct{}{}}

// openOnce is os.OpenFile, except that it waits a little and then gives
// errs.Locked if this process has the file open and either use writes.
func openOnce(name string, flag int, mode os.FileMode) (*os.File, *processLock, error) {
	const tries = 3
	for try := 1; ; try++ {
		file, lock, err := tryOpenOnce(name, flag, mode)
		if !errors.Is(err, errs.Locked) || try == tries {
			return file, lock, err
		}
		time.Sleep(lockTimeout / (tries - 1))
	}
}

func tryOpenOnce(name string, flag int, mode os.FileMode) (*os.File, *processLock, error) {
	lock := &processLock{writing: flag&os.O_RDWR != 0}
	processLocks.Lock()
	defer processLocks.Unlock()
	// The check comes first, since closing any descriptor of a file would release such a lock.
	if info, err := os.Stat(name); err == nil {
		for other := range processLocks.held {
			if (lock.writing || other.writing) && os.SameFile(info, other.info) {
				return nil, nil, errs.Locked
			}
		}
	}
	file, err := os.OpenFile(name, flag, mode)
	if err != nil {
		return nil, nil, err
	}
	lock.info, err = file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	processLocks.held[lock] = struct{}{}
	return file, lock, nil
}

// release may be called on nil, and again.
func (l *processLock) release() {
	processLocks.Lock()
	defer processLocks.Unlock()
	delete(processLocks.held, l)
}
