package store

import (
	"bytes"
	"crypto/sha256"
	"hash/crc32"
	"iter"
	"slices"
)

// bbolt writes a leaf whole, on adjacent pages. So that no row has a large
// neighbour, a large value of the application's is cut into rows of their own, two
// to a page. Its key's row then has piecesMark, the length and the CRC-32C.
const valuePieceSize = 1992

// piecesMark is random. A value that starts with it is cut into pieces however small it is.
var piecesMark = []byte{0xC1, 0x6D, 0x71, 0x9E, 0x3B, 0xF4, 0x58, 0x0A, 0xD7, 0x22, 0x86, 0xEF, 0x41, 0xB9, 0x7C, 0x15}

func valueKey(key string) []byte { return append([]byte{kindValue}, key...) }

// piecePrefix starts the keys of a value's pieces. Their numbers follow it.
func piecePrefix(key string) []byte {
	digest := sha256.Sum256([]byte(key))
	return slices.Clip(append([]byte{kindValuePiece}, digest[:16]...))
}

// cutValue returns the length and the checksum of a value, if its row says that it is in pieces.
func cutValue(row []byte) (size int64, sum uint32, isCut bool) {
	rest, isCut := bytes.CutPrefix(row, piecesMark)
	if !isCut {
		return 0, 0, false
	}
	f := fields(rest)
	return f.int(), uint32(f.int()), true
}

func pieceCount(size int64) int64 { return (size + valuePieceSize - 1) / valuePieceSize }

// joinValue returns a copy of the value that a key's row has or stands for, and whether it is whole.
func (s *Snapshot) joinValue(key string, row []byte) (value []byte, whole bool) {
	size, sum, isCut := cutValue(row)
	if !isCut {
		return bytes.Clone(row), true
	}
	prefix := piecePrefix(key)
	value = make([]byte, 0, size)
	for _, piece := range s.scan(tableState, prefix, len(prefix)) {
		value = append(value, piece...)
	}
	return value, int64(len(value)) == size && crc32.Checksum(value, castagnoli) == sum
}

func (s *Snapshot) mustJoinValue(key string, row []byte) []byte {
	value, whole := s.joinValue(key, row)
	if !whole {
		Corrupt("the value of key %.64q has lost some of its pieces", key)
	}
	return value
}

// Value returns a copy of the value of one of the application's keys, or nil.
func (s *Snapshot) Value(key string) []byte {
	return s.mustJoinValue(key, s.get(tableState, valueKey(key)))
}

// ValueFootprint returns the stored size of a key with a value of some length.
func ValueFootprint(key string, size int64) int64 {
	const rowOverhead, pieceOverhead = 1 + checksumSize + entryOverhead, pageSize/2 - valuePieceSize
	if size > valuePieceSize {
		size += (1 + pieceCount(size)) * pieceOverhead
	}
	return int64(len(key)) + size + rowOverhead
}

// SetValue stores a copy of value, or deletes the key if value is nil.
func (b *Batch) SetValue(key string, value []byte) {
	oldSize, _, wasCut := cutValue(b.get(tableState, valueKey(key)))
	row, isCut := value, len(value) > valuePieceSize || bytes.HasPrefix(value, piecesMark)
	switch {
	case isCut:
		b.setPieces(key, value, oldSize)
		row = fields(slices.Clip(piecesMark)).ints(int64(len(value)), 1<<32|int64(crc32.Checksum(value, castagnoli))) // The high bit fixes the row's length.
	case wasCut:
		b.setPieces(key, nil, oldSize)
	}
	if row == nil {
		b.delete(tableState, valueKey(key))
	} else {
		b.putCopy(valueKey(key), row)
	}
}

// setPieces replaces the pieces of a value of some size with those of another.
func (b *Batch) setPieces(key string, value []byte, oldSize int64) {
	prefix, n := piecePrefix(key), int64(0)
	for piece := range slices.Chunk(value, valuePieceSize) {
		b.putCopy(be.AppendUint32(prefix, uint32(n)), piece)
		n++
	}
	for ; n < pieceCount(oldSize); n++ {
		b.delete(tableState, be.AppendUint32(prefix, uint32(n)))
	}
}

func (b *Batch) putCopy(key, payload []byte) {
	b.put(tableState, key, append(make([]byte, 0, len(payload)+checksumSize), payload...))
}

// Values yields the application's keys from one on that share its first n bytes, with copies of their values.
func (s *Snapshot) Values(from string, n int) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for name, row := range s.scan(tableState, valueKey(from), 1+n) {
			if key := string(name[1:]); !yield(key, s.mustJoinValue(key, row)) {
				return
			}
		}
	}
}
