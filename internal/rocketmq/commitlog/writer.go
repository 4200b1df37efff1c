package commitlog

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/commitlog/durable"
)

const (
	minFileSize = 1 << 10
	// unfinished ends the name of every file until the whole log is written.
	unfinished = ".partial"
)

// Writer writes a new log, which starts at offset 0.
type Writer struct {
	dir      string
	fileSize int64
	files    int64
	offset   int64
	next     map[queue]int64
	file     *os.File
	out      *bufio.Writer
	scratch  []byte
}

type queue struct {
	topic string
	id    int32
}

// Create starts a log in a directory that is empty or does not exist. Follow it
// with Finish or Abandon.
func Create(dir string, fileSize int64) (*Writer, error) {
	if fileSize < minFileSize || fileSize > math.MaxInt32 {
		return nil, fmt.Errorf("the file size is %d, outside %d to %d", fileSize, minFileSize, math.MaxInt32)
	}
	if err := durable.MkdirAll(dir); err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return nil, err
	} else if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; a commit log needs a directory of its own", dir)
	}
	w := &Writer{dir: dir, fileSize: fileSize, next: map[queue]int64{}, out: bufio.NewWriterSize(nil, bufferSize)}
	return w, w.startFile()
}

// Append writes a record with its true log offset, and the next offset of its
// queue: a broker rebuilds its indexes from these, and expects no gaps.
func (w *Writer) Append(r mq.RawRecord) (err error) {
	q := queue{r.Topic, r.QueueID}
	r.QueueOffset, r.CommitLogOffset = w.next[q], w.offset
	w.scratch, err = r.AppendBinary(w.scratch[:0])
	if err != nil {
		return err
	}
	size := int64(len(w.scratch))
	if size+fillerSize > w.fileSize {
		return fmt.Errorf("a record of topic %s needs files of %d bytes, but the file size is %d", r.Topic, size+fillerSize, w.fileSize)
	}
	if room := w.files*w.fileSize - w.offset; size+fillerSize > room {
		_, _ = w.out.Write(be.AppendUint32(be.AppendUint32(nil, uint32(room)), magicFiller)) // A failure shows in endFile.
		if err := w.endFile(); err != nil {
			return err
		} else if err := w.startFile(); err != nil {
			return err
		}
		be.PutUint64(w.scratch[offsetAt:], uint64(w.offset))
	}
	w.next[q]++
	w.offset += size
	_, err = w.out.Write(w.scratch)
	return err
}

func (w *Writer) path(index int64) string { return filepath.Join(w.dir, nameOf(index*w.fileSize)) }

func (w *Writer) startFile() (err error) {
	w.file, err = os.OpenFile(w.path(w.files)+unfinished, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w.out.Reset(w.file)
	w.offset = w.files * w.fileSize
	w.files++
	return nil
}

// endFile gives the file its full size, as a broker loads no other.
func (w *Writer) endFile() error {
	if err := w.out.Flush(); err != nil {
		return err
	}
	return errors.Join(w.file.Truncate(w.fileSize), w.file.Sync(), w.file.Close())
}

// Finish gives the files their names, and returns how many there are.
func (w *Writer) Finish() (files int64, err error) {
	err = w.endFile()
	for i := int64(0); i < w.files && err == nil; i++ {
		err = os.Rename(w.path(i)+unfinished, w.path(i))
	}
	if err == nil {
		err = durable.SyncDir(w.dir)
	}
	if err != nil {
		w.Abandon()
		return 0, err
	}
	return w.files, nil
}

// Abandon removes what was written.
func (w *Writer) Abandon() {
	_ = w.file.Close()
	for i := range w.files {
		_ = os.Remove(w.path(i) + unfinished)
		_ = os.Remove(w.path(i))
	}
}
