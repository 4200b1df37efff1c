package store

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	bolt "go.etcd.io/bbolt"

	"github.com/mq/mq/internal/record"
)

// cutChunk is a chunk as bbolt has it: one or more pieces, all but the last of
// the same length. A piece is opened only when its bytes are wanted.
type cutChunk struct {
	log       *bolt.Bucket
	from, key int64 // It is known to be the chunk for the offsets between these.
	pieces    []piece
}

type piece struct{ key, value []byte }

func (c *cutChunk) covers(offset int64) bool {
	return len(c.pieces) > 0 && c.from <= offset && offset <= c.key
}

// seek moves to the first chunk that can hold an offset. If there is none, it has no pieces.
func (c *cutChunk) seek(log *bolt.Bucket, offset int64) {
	*c = cutChunk{log: log, from: offset, pieces: c.pieces[:0]}
	cursor := log.Cursor()
	first, value := cursor.Seek(numberKey(offset))
	if first == nil {
		return
	}
	if len(first) < 8 || int64(be.Uint64(first)) < offset {
		Corrupt("the log's keys are out of order at offset %d", offset)
	}
	c.key = int64(be.Uint64(first))
	for key := first; bytes.HasPrefix(key, first[:8]); key, value = cursor.Next() {
		if len(c.pieces) == 1 { // It is often one for each page.
			c.pieces = slices.Grow(c.pieces, maxPiecePages)
		}
		c.pieces = append(c.pieces, piece{key, value})
	}
}

func (c *cutChunk) open(i int) []byte {
	p := &c.pieces[i]
	p.value = pieceOf(c.log, p.key, p.value)
	return p.value
}

// join returns the whole chunk, which is a copy if it has several pieces.
func (c *cutChunk) join() Chunk {
	if len(c.pieces) == 1 {
		return Chunk{Key: c.key, data: c.open(0)}
	}
	values := make([][]byte, len(c.pieces))
	for i := range values {
		values[i] = c.open(i)
	}
	return Chunk{Key: c.key, data: slices.Concat(values...)}
}

// sizes returns the length of the whole chunk, and that of a piece.
func (c *cutChunk) sizes() (size, pieceSize int64) {
	last := len(c.pieces) - 1
	pieceSize = int64(len(c.open(max(last-1, 0))))
	return int64(last)*pieceSize + int64(len(c.open(last))), pieceSize
}

func (c *cutChunk) numberAt(at, pieceSize int64) int64 {
	var number [4]byte
	c.read(number[:], at, pieceSize)
	return int64(be.Uint32(number[:]))
}

// entryFor returns the position of the entry for an offset, if there is one.
func (c *cutChunk) entryFor(offset int64) (at int64, found bool) {
	size, pieceSize := c.sizes()
	count := min(c.numberAt(size-4, pieceSize), size/entrySize)
	entryAt := func(i int) int64 { return size - 4 - (count-int64(i))*entrySize }
	i, found := sort.Find(int(count), func(i int) int { return cmp.Compare(offset, c.key-c.numberAt(entryAt(i), pieceSize)) })
	return entryAt(i), found
}

// extract copies one record out of a chunk with several pieces, and opens only those that it needs.
// It returns nil if the record is not found intact, or is most of the chunk.
func (c *cutChunk) extract(offset int64) record.Record {
	entry, found := c.entryFor(offset)
	size, pieceSize := c.sizes()
	start := c.numberAt(entry+4, pieceSize)
	length := c.numberAt(start, pieceSize)
	if !found || length > size/2 {
		return nil
	}
	data := make([]byte, length)
	c.read(data, start, pieceSize)
	if r := parseChecked(data, uint32(c.numberAt(entry+8, pieceSize))); r != nil && r.LogOffset() == offset {
		return r
	}
	return nil
}

// read fills a buffer from a position in the chunk, as far as the chunk has bytes there.
func (c *cutChunk) read(into []byte, at, pieceSize int64) {
	for len(into) > 0 && at >= 0 && at/pieceSize < int64(len(c.pieces)) {
		value := c.open(int(at / pieceSize))
		if at%pieceSize >= int64(len(value)) {
			return
		}
		n := copy(into, value[at%pieceSize:])
		into, at = into[n:], at+int64(n)
	}
}

// pieceOf returns the bytes of an entry of the log, which may be in a bucket of their own.
func pieceOf(log *bolt.Bucket, key, value []byte) []byte {
	if value == nil {
		if nested := log.Bucket(key); nested != nil {
			_, value = nested.Cursor().First()
		}
	}
	if len(value) == 0 || len(value) > maxChunk {
		Corrupt("log piece %.16x has %d bytes", key, len(value))
	}
	return value
}
