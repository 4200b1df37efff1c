package store

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/mq/mq/internal/boltfile"
)

// The journal is the only value of a bucket that bbolt never rewrites, so the
// store can overwrite its bytes in place. It is a ring of frames, from its first
// whole page on. A frame is one commit, and is padded to whole pages, so that writing
// one cannot tear another:
//
//	magic(4) sum(4) place(8) sequence(8) rows' size(4) chunks' size(4) chunks' sum(4)
//	rows: the head, and then each write's table, key and size, with its value unless that is a chunk
//	chunks: the values left out
//
// The first sum covers the rest of the header and the rows. Chunks have a sum of
// their own so that, in a frame known to be complete, a damaged record costs no
// more than it does in bbolt. The place is the journal's random id plus the frame's
// position in the file, so not even a copy of a frame in a message is taken for one.
const (
	journalBucket = "journal"
	frameMagic    = 0x6D714A46 // It spells "mqJF".
	frameHeader   = 36

	minJournal = 32 << 10
	maxJournal = 2 << 20
	// A larger batch goes straight to bbolt: writing it twice would cost more than a second sync.
	maxFrame = 128 << 10
	// Each row of a fold may rewrite a page, so this bounds how long one takes.
	maxUnfoldedRows = 4096
	// A frame's header and head take no more than this.
	frameOverhead = 256
)

// journal is where the frames lie. The zero value is no journal.
type journal struct {
	id     int64
	start  int64 // It is a position in the file.
	size   int64
	usable bool
	buffer []byte
	// The frames that are not folded lie between these, which count on through each turn of the ring.
	folded, end int64
}

// restart follows a fold of all frames.
func (j *journal) restart() { j.folded, j.end, j.usable = 0, 0, true }

func (j *journal) isEmpty() bool { return j.end == j.folded }

// endAfter returns where one more frame would end. One that would pass the end of the ring goes to its start.
func (j *journal) endAfter(frame int64) int64 {
	if j.size == 0 || j.end%j.size+frame <= j.size {
		return j.end + frame
	}
	return j.end - j.end%j.size + j.size + frame
}

// usedWith returns how much of the ring one more frame would leave in use.
func (j *journal) usedWith(frame int64) int64 { return j.endAfter(frame) - j.folded }

// positionOf returns where in the file the next frame goes.
func (j *journal) positionOf(frame []byte) int64 {
	size := wholePages(int64(len(frame)))
	return j.start + (j.endAfter(size)-size)%j.size
}

func journalKey(id int64) []byte { return stateKey('j', id) }

func wholePages(size int64) int64 { return (size + pageSize - 1) / pageSize * pageSize }

// replaceJournal makes an empty journal of a size. locate must follow the commit.
func (u *update) replaceJournal(size int64) journal {
	if u.tx.Bucket([]byte(journalBucket)) != nil {
		checkBolt(u.tx.DeleteBucket([]byte(journalBucket)))
	}
	j := journal{id: 1 + rand.Int64N(never), size: size}
	bucket, err := u.tx.CreateBucket([]byte(journalBucket))
	checkBolt(err)
	key := journalKey(j.id)
	checkBolt(bucket.Put(key, make([]byte, pageSize-boltfile.ValueAt(0, key)+size)))
	return j
}

// locate finds the journal that has j's id.
func (j *journal) locate(s *Snapshot) {
	bucket, key := s.tx.Bucket([]byte(journalBucket)), journalKey(j.id)
	if bucket == nil {
		Corrupt("the journal is missing")
	}
	first, value := bucket.Cursor().First()
	at := boltfile.ValueAt(uint64(bucket.Root()), key)
	j.start = wholePages(at)
	j.size = at + int64(len(value)) - j.start
	if !bytes.Equal(first, key) || j.size <= 0 || j.size%pageSize != 0 || j.size > maxJournal {
		Corrupt("the journal is not the one that the head names")
	}
}

// encode returns a commit's frame, which is valid until the next call.
func (j *journal) encode(head storedHead, writes []write) []byte {
	f := fields(slices.Grow(j.buffer[:0], frameHeader)[:frameHeader])
	f = head.appendTo(f)
	for _, w := range writes {
		f = append(f.ints(int64(w.table), int64(len(w.key))), w.key...)
		f = f.ints(int64(len(w.value)))
		if w.table != tableLog {
			f = append(f, w.value...)
		}
	}
	rowsEnd := len(f)
	for _, w := range writes {
		if w.table == tableLog {
			f = append(f, w.value...)
		}
	}
	be.PutUint32(f, frameMagic)
	be.PutUint64(f[8:], uint64(j.id+j.positionOf(f)))
	be.PutUint64(f[16:], uint64(head.sequence))
	be.PutUint32(f[24:], uint32(rowsEnd-frameHeader))
	be.PutUint32(f[28:], uint32(len(f)-rowsEnd))
	be.PutUint32(f[32:], crc32.Checksum(f[rowsEnd:], castagnoli))
	be.PutUint32(f[4:], crc32.Checksum(f[8:rowsEnd], castagnoli))
	j.buffer = append(f, make([]byte, int(wholePages(int64(len(f))))-len(f))...)
	return j.buffer
}

// write puts a frame after the last one, and syncs it.
func (j *journal) write(f *file, frame []byte, synced func()) error {
	_, err := f.os.WriteAt(frame, j.positionOf(frame))
	if err != nil || f.noSync {
		return err
	}
	if err := syncData(f.forFrames); err != nil {
		return err
	}
	synced()
	return nil
}

// holds reports whether a frame whose write failed may be there all the same.
func (j *journal) holds(f *file, frame []byte) bool {
	found := make([]byte, len(frame))
	if _, err := f.os.ReadAt(found, j.positionOf(frame)); err != nil {
		return true
	}
	parsed, ok := parseFrame(found, j.id+j.positionOf(frame))
	return ok && parsed.chunksIntact && parsed.sequence == int64(be.Uint64(frame[16:]))
}

// frame is a frame whose header and rows are intact.
type frame struct {
	sequence     int64
	size         int64 // It includes the padding.
	rows, chunks fields
	chunksIntact bool
}

// parseFrame returns the frame at the start of data, if there is one with a place.
func parseFrame(data []byte, place int64) (frame, bool) {
	if len(data) < frameHeader || be.Uint32(data) != frameMagic || int64(be.Uint64(data[8:])) != place {
		return frame{}, false
	}
	rowsEnd := frameHeader + int64(be.Uint32(data[24:]))
	end := rowsEnd + int64(be.Uint32(data[28:]))
	if end > int64(len(data)) || be.Uint32(data[4:]) != crc32.Checksum(data[8:rowsEnd], castagnoli) {
		return frame{}, false
	}
	return frame{
		sequence: int64(be.Uint64(data[16:])), size: wholePages(end), rows: data[frameHeader:rowsEnd], chunks: data[rowsEnd:end],
		chunksIntact: be.Uint32(data[32:]) == crc32.Checksum(data[rowsEnd:end], castagnoli),
	}, true
}

// decode returns what encode was given.
func (f frame) decode() (head storedHead, writes []write) {
	head = parseHead(&f.rows)
	for len(f.rows) > 0 {
		w := write{table: table(f.rows.int()), key: f.rows.take(f.rows.int())}
		size := f.rows.int()
		switch {
		case w.table <= tableMeta || w.table >= tables || w.table == tableLog && len(w.key) != 8,
			w.table != tableLog && size != 0 && size < checksumSize:
			Corrupt("frame %d of the journal has a write that no commit makes", f.sequence)
		case size == 0:
		case w.table == tableLog:
			w.value = f.chunks.take(size)
		default:
			w.value = f.rows.take(size)
		}
		writes = append(writes, w)
	}
	return head, writes
}

// framesAfter returns the frames in data that are later than a sequence number, oldest first.
func (j *journal) framesAfter(sequence int64, data []byte) (frames []frame) {
	for at := int64(0); at < int64(len(data)); at += pageSize {
		if f, ok := parseFrame(data[at:], j.id+j.start+at); ok && f.sequence > sequence {
			frames = append(frames, f)
		}
	}
	slices.SortFunc(frames, bySequence)
	return frames
}

func bySequence(a, b frame) int { return cmp.Compare(a.sequence, b.sequence) }

// withoutTornLast leaves out a last frame that is incomplete, unless the mark says
// that its commit was confirmed.
func withoutTornLast(frames []frame, marked int64) []frame {
	if last := len(frames) - 1; last >= 0 && !frames[last].chunksIntact && frames[last].sequence > marked {
		return frames[:last]
	}
	return frames
}

// read returns the frames that follow a fold, if there is a journal. A frame is
// written only when the one before is on disk, so a gap is damage and not a torn
// write. So is an end before the mark.
func (j *journal) read(r io.ReaderAt, path string, folded int64) []frame {
	marked, err := readMark(r)
	Check(pageError(path, err))
	data := make([]byte, j.size)
	_, err = r.ReadAt(data, j.start)
	Check(pageError(path, err))
	frames := j.framesAfter(folded, data)
	for i, f := range frames {
		if want := folded + 1 + int64(i); f.sequence != want {
			Corrupt("commit %d is damaged, and the journal goes on with commit %d", want, f.sequence)
		}
	}
	if last := folded + int64(len(frames)); last < marked {
		Corrupt("commit %d is damaged, and commits up to %d were confirmed", last+1, marked)
	}
	return withoutTornLast(frames, marked)
}
