package commitlog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

const (
	maxRecord  = record.MaxBody + 1<<20 // This is the engine's largest body, with room for the rest.
	bufferSize = 256 << 10
)

// Record is a record and its place in its file.
type Record struct {
	mq.RawRecord
	Position, Size int64
}

// Fault is something wrong at one place in a file. Reading goes on after it.
type Fault struct {
	File     File
	Position int64
	Cause    string
}

func (f *Fault) Error() string {
	return fmt.Sprintf("%s, byte %d (log offset %d): %s", f.File.Path, f.Position, f.File.Start+f.Position, f.Cause)
}

// Reader reads one file.
type Reader struct {
	File
	file     *os.File
	in       *bufio.Reader
	position int64 // This is the position of in.
	scratch  []byte
}

// Open opens the file for reading.
func (f File) Open() (*Reader, error) {
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, err
	}
	return &Reader{File: f, file: file, in: bufio.NewReaderSize(nil, bufferSize)}, nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// At returns the record at a position, or a [Fault] if there is no intact one.
func (r *Reader) At(position int64) (Record, error) {
	return r.read(io.NewSectionReader(r.file, position, r.Size-position), position)
}

// Records yields the records from a position on. Each stretch of damage is one
// [Fault]; any other error ends the sequence. Run one such loop at a time.
func (r *Reader) Records(from int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		r.seek(from)
		for more := true; more; {
			var rec Record
			var err error
			rec, more, err = r.next()
			if (rec.Size > 0 || err != nil) && !yield(rec, err) {
				return
			}
		}
	}
}

func (r *Reader) seek(position int64) {
	r.position = position
	r.in.Reset(io.NewSectionReader(r.file, position, r.Size-position))
}

func (r *Reader) fault(position int64, format string, args ...any) *Fault {
	return &Fault{r.File, position, fmt.Sprintf(format, args...)}
}

func (r *Reader) next() (rec Record, more bool, err error) {
	at := r.position
	if head, _ := r.in.Peek(fillerSize); len(head) == fillerSize && be.Uint32(head[4:]) == magicFiller {
		// A copy may have lost its end, so the filler can reach past it.
		if end := at + int64(be.Uint32(head)); end >= r.Size && r.successor > r.Start+end {
			return rec, false, r.fault(end, "the files from here to %s are missing", nameOf(r.successor))
		} else if end >= r.Size {
			return rec, false, nil
		}
	}
	var fault *Fault
	rec, err = r.read(r.in, at)
	if !errors.As(err, &fault) {
		r.position += rec.Size
		return rec, err == nil, err
	}
	blank, err := r.resume(at)
	more = r.position < r.Size
	switch {
	case err != nil:
		return rec, false, err
	case more:
		return rec, true, r.fault(at, "damaged record, %d bytes passed over: %s", r.position-at, fault.Cause)
	case blank && r.successor == 0:
		return rec, false, nil
	case blank:
		return rec, false, r.fault(at, "the file ends without its filler, so records may be missing")
	case r.successor == 0:
		return rec, false, r.fault(at, "torn tail: %s", fault.Cause)
	default:
		return rec, false, r.fault(at, "damaged record, the last in its file: %s", fault.Cause)
	}
}

// read decodes the record that in starts with.
func (r *Reader) read(in io.Reader, position int64) (Record, error) {
	left := r.Size - position
	if left < fillerSize {
		return Record{}, r.fault(position, "the file ends after %d bytes of a record", left)
	}
	r.scratch = slices.Grow(r.scratch[:0], fillerSize)[:fillerSize]
	if _, err := io.ReadFull(in, r.scratch); err != nil {
		return Record{}, fmt.Errorf("reading %s: %w", r.Path, err)
	}
	size := int64(be.Uint32(r.scratch))
	switch {
	case !isRecord(r.scratch):
		return Record{}, r.fault(position, "record has magic %08X", be.Uint32(r.scratch[4:]))
	case size > left:
		return Record{}, r.fault(position, "the file ends after %d of the record's %d bytes", left, size)
	case size < fillerSize || size > maxRecord:
		return Record{}, r.fault(position, "record states size %d, outside %d to %d", size, fillerSize, maxRecord)
	}
	r.scratch = slices.Grow(r.scratch, int(size)-fillerSize)[:size]
	if _, err := io.ReadFull(in, r.scratch[fillerSize:]); err != nil {
		return Record{}, fmt.Errorf("reading %s: %w", r.Path, err)
	}
	rec := Record{Position: position, Size: size}
	if err := rec.UnmarshalBinary(r.scratch); err != nil {
		return Record{}, r.fault(position, "%s", strings.TrimPrefix(err.Error(), mq.ErrCorrupt.Error()+": "))
	}
	// No checksum covers the properties: a write that stopped in them shows only as zeros.
	if strings.HasSuffix(rec.Properties, "\x00") && r.unwrittenAt(position+size) {
		return Record{}, r.fault(position, "the record's properties were not written to their end")
	}
	return rec, nil
}

func (r *Reader) unwrittenAt(position int64) bool {
	var head [fillerSize]byte
	_, _ = r.file.ReadAt(head[:], position) // What lies past the end is unwritten too.
	return head == [fillerSize]byte{}
}

// resume moves to the first record after a position, or to the end of the
// file, and reports whether it passed only zeros. It takes only a record that
// states its true offset, which one quoted in a body does not.
func (r *Reader) resume(after int64) (blank bool, err error) {
	magic := be.AppendUint32(nil, record.MagicV1)[:3] // The magic of both versions starts like this.
	blank = true
	for r.seek(after); ; {
		window, err := r.in.Peek(bufferSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, fmt.Errorf("reading %s: %w", r.Path, err)
		}
		blank = blank && bytes.Count(window, []byte{0}) == len(window)
		for i := 0; !blank && i+headSize <= len(window); i++ {
			ahead := bytes.Index(window[i+4:], magic)
			i += ahead
			if ahead < 0 || i+headSize > len(window) {
				break
			}
			if at := r.position + int64(i); at > after && int64(be.Uint64(window[i+offsetAt:])) == r.Start+at {
				r.seek(at)
				return false, nil
			}
		}
		if err != nil {
			r.position = r.Size
			return blank, nil
		}
		passed, _ := r.in.Discard(len(window) - headSize)
		r.position += int64(passed)
	}
}
