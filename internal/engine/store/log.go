package store

import (
	"iter"

	"github.com/mq/mq/internal/record"
)

// ChunkAt returns the first chunk that can hold an offset or a later record, or
// nil. It is valid until the next call.
func (s *Snapshot) ChunkAt(offset int64) *Chunk {
	if s.chunk.covers(offset) {
		return &s.chunk
	}
	for from := offset; ; {
		c := s.foldedChunkAt(from)
		if n := s.overlay.from(tableLog, numberKey(from)); n != nil && (c.data == nil || int64(be.Uint64(n.key)) <= c.Key) {
			c = Chunk{Key: int64(be.Uint64(n.key)), data: n.value}
			if c.data == nil { // This batch has deleted it.
				from = c.Key + 1
				continue
			}
		}
		if c.data == nil {
			return nil
		}
		c.from = offset
		s.chunk = c
		return &s.chunk
	}
}

func (s *Snapshot) foldedChunkAt(offset int64) Chunk {
	if offset >= s.logEnd {
		return Chunk{}
	}
	if !s.cut.covers(offset) {
		s.cut.seek(s.bucket(tableLog), offset)
	}
	if len(s.cut.pieces) == 0 {
		return Chunk{}
	}
	return s.cut.join()
}

// Chunks yields the chunks from the one for an offset on.
func (s *Snapshot) Chunks(from int64) iter.Seq[*Chunk] {
	return func(yield func(*Chunk) bool) {
		for c := s.ChunkAt(from); c != nil; c = s.ChunkAt(from) {
			from = c.Key + 1
			if !yield(c) || from <= 0 {
				return
			}
		}
	}
}

// Record returns the record at an offset, or nil if it is missing or damaged.
func (s *Snapshot) Record(offset int64) record.Record {
	if !s.chunk.covers(offset) {
		if r := s.loneRecord(offset); r != nil {
			return r
		}
	}
	if c := s.ChunkAt(offset); c != nil {
		return c.find(offset)
	}
	return nil
}

// loneRecord spares a reader that jumps about the copy of a whole chunk for each record. It
// returns nil where the whole chunk is better or needed, as for a second record from the same one.
func (s *Snapshot) loneRecord(offset int64) record.Record {
	if s.cut.covers(offset) && offset != s.cut.from || !s.seekCut(offset) {
		return nil
	}
	return s.cut.extract(offset)
}

// seekCut reports whether the chunk for an offset is one of several pieces in bbolt. It is then in cut.
func (s *Snapshot) seekCut(offset int64) bool {
	if offset >= s.logEnd {
		return false
	} else if !s.cut.covers(offset) {
		s.cut.seek(s.bucket(tableLog), offset)
	}
	if len(s.cut.pieces) < 2 {
		return false
	}
	n := s.overlay.from(tableLog, numberKey(offset))
	return n == nil || int64(be.Uint64(n.key)) > s.cut.key
}

// ChunkKeyAt returns the Key of ChunkAt, if there is such a chunk, and copies none of it.
func (s *Snapshot) ChunkKeyAt(offset int64) (int64, bool) {
	if !s.chunk.covers(offset) && s.seekCut(offset) {
		return s.cut.key, true
	} else if c := s.ChunkAt(offset); c != nil {
		return c.Key, true
	}
	return 0, false
}

// Prefetch has the kernel start reading the large pieces for a stretch of the
// log. Its own read-ahead does poorly, because bbolt stores them in no order.
func (s *Snapshot) Prefetch(from, to int64) {
	const maxPieces = 128 // More would be small ones, which lie closer together.
	log := s.bucket(tableLog)
	cursor := log.Cursor()
	key, value := cursor.Seek(numberKey(from))
	for n := 0; n < maxPieces && len(key) >= 8 && int64(be.Uint64(key)) < to; n++ {
		if value == nil {
			adviseWillRead(s.file.os, int64(log.Bucket(key).Root())*pageSize, maxPiecePages*pageSize)
		}
		key, value = cursor.Next()
	}
}

// Expect makes room for about so many bytes of records, before the first is appended.
func (b *Batch) Expect(size int64) {
	size = min(size, maxKeptArena/2)
	if int64(cap(b.packer.arena)) < size {
		b.packer.arena = make([]byte, 0, size+size/4)
	}
}

// Append copies a record to the end of the log. The batch can read it once its chunk has ended.
func (b *Batch) Append(r record.Record) {
	if !b.packer.takes(r) {
		b.EndChunk()
	}
	b.packer.add(r)
	b.appended, b.largest = b.appended+int64(len(r))+RecordOverhead, max(b.largest, int64(len(r)))
}

// EndChunk has the next record start a new chunk.
func (b *Batch) EndChunk() {
	data := b.packer.finish(b.packer.last)
	if data != nil {
		b.set(write{tableLog, numberKey(b.packer.last), data})
	}
}

// ReplaceChunk leaves only some of a chunk's records, or none. No chunk may be open, and no fold under way.
func (b *Batch) ReplaceChunk(key int64, survivors []record.Record) {
	if b.IsBesideFold() {
		panic("a chunk is replaced while a fold may be joining it with others")
	}
	for _, r := range survivors {
		b.packer.add(r)
	}
	b.set(write{tableLog, numberKey(key), b.packer.finish(key)})
	b.size.replaced++
	if key >= b.store.head.Indexed {
		b.Fold()
	}
}
