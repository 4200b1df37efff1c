package main

import (
	"cmp"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"
)

const (
	rawName  = "raw.log"
	diskPage = 4096
	// rawCommitSize is the size at which a stream waits for the disk.
	rawCommitSize = 4 << 20
	// rejoinTime bounds a commit's wait for the senders that the last one released.
	rejoinTime = time.Millisecond
)

var raw = system{
	name:       "raw",
	durability: "The limit, not a queue: group-committed append and fdatasync of records of mq's size. No checksum, no index.",
	open:       func(dir string, b bodies) (queue, error) { return openRaw(dir, b, 0) },
}

var rawOverwrite = system{
	name:       "overwrite",
	durability: "The limit for small commits: raw, but each commit overwrites whole pages of a 2 MiB file, which never grows.",
	open:       func(dir string, b bodies) (queue, error) { return openRaw(dir, b, 2<<20) },
}

// slowSync is how much longer each sync takes on the slowed disk.
const slowSync = 2 * time.Millisecond

var slowedLimit = system{name: rawOverwrite.name, open: func(dir string, b bodies) (queue, error) {
	q, err := rawOverwrite.open(dir, b)
	if err == nil {
		q.(*rawLog).slowed = true
	}
	return q, err
}}

// rawLog appends to a plain file. The first sender to join a commit performs
// it, so a lone sender pays for no handover.
type rawLog struct {
	file    *os.File
	padding []byte // It brings a payload to the size of mq's record.
	record  int64
	slowed  bool

	disk    sync.Mutex // It is held for the whole of a commit.
	ring    int64      // If it is not 0, commits go round a file of this size.
	at      int64
	written int64 // It counts the bytes of records.

	mu      sync.Mutex
	filling *rawCommit
	spare   []byte
	senders int // So many were in the last commit, or waiting when it ended.
}

type rawCommit struct {
	data    []byte
	senders int
	taken   chan struct{} // It is closed when no more can join.
	done    chan struct{} // It is closed when err is set.
	err     error
}

func openRaw(dir string, b bodies, ring int64) (queue, error) {
	record, err := storedRecord(dir, b)
	if err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(dir, rawName))
	if err != nil {
		return nil, err
	}
	l := &rawLog{file: file, padding: record[:len(record)-headSize-b.size], record: int64(len(record)), ring: ring}
	l.startCommitLocked()
	for at := int64(0); at < ring && err == nil; at += diskPage {
		_, err = file.Write(make([]byte, diskPage))
	}
	if err := cmp.Or(err, file.Sync()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

// write stores the records of one commit.
func (l *rawLog) write(records []byte) error {
	l.written += int64(len(records))
	if l.ring > 0 {
		records = append(records, make([]byte, -len(records)&(diskPage-1))...)
		if l.at+int64(len(records)) > l.ring {
			l.at = 0
		}
	}
	if _, err := l.file.WriteAt(records, l.at); err != nil {
		return err
	}
	l.at += int64(len(records))
	if l.slowed {
		defer block(slowSync)
	}
	return syncData(l.file)
}

func (l *rawLog) startCommitLocked() {
	l.filling = &rawCommit{data: l.spare[:0], taken: make(chan struct{}), done: make(chan struct{})}
	l.spare = nil
}

// join adds records to the next commit, which the first to join must perform.
func (l *rawLog) join(ms ...*message) (c *rawCommit, first, full bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c = l.filling
	for _, m := range ms {
		c.data = append(append(c.data, l.padding...), m.payload...)
	}
	c.senders++
	return c, c.senders == 1, len(c.data) >= rawCommitSize
}

// commit writes c. With gather it first yields to the senders that the last
// commit released, so that all share one sync instead of taking turns.
func (l *rawLog) commit(c *rawCommit, gather bool) {
	l.disk.Lock()
	defer l.disk.Unlock()

	l.mu.Lock()
	for start := time.Now(); gather && c.senders < l.senders && len(c.data) < rawCommitSize && time.Since(start) < rejoinTime; {
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	l.startCommitLocked()
	l.mu.Unlock()
	close(c.taken)

	c.err = l.write(c.data)

	l.mu.Lock()
	l.spare, l.senders = c.data, c.senders+l.filling.senders
	l.mu.Unlock()
	close(c.done)
}

func (l *rawLog) send(m *message) error { return l.sendBatch([]*message{m}) }

func (l *rawLog) sendBatch(ms []*message) error {
	c, first, _ := l.join(ms...)
	if first {
		l.commit(c, true)
	}
	<-c.done
	return c.err
}

func (l *rawLog) stream(ms iter.Seq[*message]) (err error) {
	var commits []*rawCommit
	for m := range ms {
		c, first, full := l.join(m)
		if first {
			commits = append(commits, c)
			go l.commit(c, false)
		}
		if full {
			<-c.taken
		}
	}
	for _, c := range commits {
		<-c.done
		err = cmp.Or(err, c.err)
	}
	return err
}

func (l *rawLog) held() (int64, error) {
	if l.ring > 0 {
		return l.written / l.record, nil
	}
	info, err := l.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size() / l.record, nil
}

func (l *rawLog) close() error { return l.file.Close() }
