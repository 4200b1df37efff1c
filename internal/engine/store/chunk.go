package store

import (
	"hash/crc32"
	"iter"
	"slices"
	"sort"

	"github.com/mq/mq/internal/record"
)

const (
	// RecordOverhead is what a chunk adds to each record.
	RecordOverhead = entrySize

	entrySize      = 12
	maxPiecePages  = 32
	pieceOverhead  = 64   // bbolt's headers take this much of a piece's first page.
	maxSharedPiece = 2000 // A piece up to this size shares a leaf with others.
	maxChunk       = maxPiecePages*pageSize - pieceOverhead
)

// Chunk is some records, in log order but perhaps with gaps:
//
//	record ... | entry ... | count(4)
//	entry: Key minus the record's offset(4), its position(4), its CRC-32C(4)
type Chunk struct {
	// Key is the offset of the last record that the chunk was written with, so
	// that seeking any offset finds its chunk.
	Key int64

	data []byte
	from int64 // The chunk is known to be the one for offsets from here to Key.
	next int   // A sequential reader wants this entry next.
}

func (c *Chunk) covers(offset int64) bool {
	return c.data != nil && c.from <= offset && offset <= c.Key
}

// Size returns the chunk's length in bytes.
func (c *Chunk) Size() int { return len(c.data) }

// SizeFor returns the length of a chunk with some records, of so many bytes in all.
func SizeFor(records, bytes int) int { return bytes + records*entrySize + 4 }

// Count returns how many records the chunk claims to have.
func (c *Chunk) Count() int {
	if len(c.data) < 4 {
		return 0
	}
	return int(min(be.Uint32(c.data[len(c.data)-4:]), uint32(c.maxCount())))
}

func (c *Chunk) maxCount() int { return len(c.data) / (record.Overhead + entrySize) }

// First returns the offset of the first record. Count must not be 0.
func (c *Chunk) First() int64 { return c.offset(c.entry(0, c.Count())) }

// entry returns the i-th of n entries.
func (c *Chunk) entry(i, n int) []byte { return c.data[len(c.data)-4-(n-i)*entrySize:] }

func (c *Chunk) offset(entry []byte) int64 { return c.Key - int64(be.Uint32(entry)) }

// record returns the record that an entry describes, or nil if either is damaged.
func (c *Chunk) record(entry []byte) record.Record {
	if r := c.checked(entry); r != nil && r.LogOffset() == c.offset(entry) {
		return r
	}
	return nil
}

// checked returns the record at an entry's position if it has the entry's checksum.
func (c *Chunk) checked(entry []byte) record.Record {
	at := int64(be.Uint32(entry[4:]))
	if at+record.Overhead > int64(len(c.data)) {
		return nil
	}
	end := at + int64(be.Uint32(c.data[at:]))
	if end > int64(len(c.data)) {
		return nil
	}
	return parseChecked(c.data[at:end:end], be.Uint32(entry[8:]))
}

// parseChecked returns nil unless data is a record with that checksum.
func parseChecked(data []byte, checksum uint32) record.Record {
	if crc32.Checksum(data, castagnoli) != checksum {
		return nil
	}
	r, _ := record.Parse(data)
	return r
}

// Records yields each record's offset, and the record or nil if it is damaged.
func (c *Chunk) Records() iter.Seq2[int64, record.Record] {
	return func(yield func(int64, record.Record) bool) {
		for i, n := 0, c.Count(); i < n; i++ {
			if entry := c.entry(i, n); !yield(c.offset(entry), c.record(entry)) {
				return
			}
		}
	}
}

// Contiguous yields the records of a chunk that has never been rewritten and
// starts at a known offset, each with whether it is intact. A damaged record
// ends where the next one starts whose record or entry is intact.
func (c *Chunk) Contiguous(start int64) iter.Seq2[[]byte, bool] {
	return func(yield func([]byte, bool) bool) {
		at, damaged := int64(0), false
		for i, n := 0, c.Count(); i < n; i++ {
			entry := c.entry(i, n)
			offset, r := c.offset(entry), c.record(entry)
			if r == nil {
				// An entry has its record's place twice, so damage to it shows.
				if next := offset - start; damaged && next == int64(be.Uint32(entry[4:])) && at < next && next < int64(c.recordsEnd()) {
					if !yield(c.data[at:next], false) {
						return
					}
					at = next
				}
				damaged = true
				continue
			}
			if gap := offset - start - at; gap < 0 || (gap > 0) != damaged || offset-start > int64(len(c.data)) {
				Corrupt("the log goes on at offset %d, not at %d", offset, start+at)
			}
			if damaged && !yield(c.data[at:offset-start], false) || !yield(r, true) {
				return
			}
			at, damaged = offset-start+int64(len(r)), false
		}
		if end := int64(c.recordsEnd()); damaged && end > at {
			yield(c.data[at:end], false)
		}
	}
}

func (c *Chunk) recordsEnd() int { return len(c.data) - 4 - c.Count()*entrySize }

// Salvaged returns the records that pass their checksums, whatever else is damaged.
func (c *Chunk) Salvaged() (records []record.Record) {
	for i, n := 0, c.maxCount(); i < n; i++ {
		if r := c.checked(c.entry(i, n)); r != nil {
			records = append(records, r)
		}
	}
	return records
}

func (c *Chunk) find(offset int64) record.Record {
	i, n := c.next, c.Count()
	if i >= n || c.offset(c.entry(i, n)) != offset {
		i = sort.Search(n, func(i int) bool { return c.offset(c.entry(i, n)) >= offset })
	}
	c.next = i + 1
	if i < n && c.offset(c.entry(i, n)) == offset {
		return c.record(c.entry(i, n))
	}
	// Damage to the count or to another entry can mislead the search.
	for i, n := 0, c.maxCount(); i < n; i++ {
		if entry := c.entry(i, n); c.offset(entry) == offset && c.record(entry) != nil {
			return c.record(entry)
		}
	}
	return nil
}

// isWellFormed reports whether the count agrees with the entries at both ends.
// A chunk from a damaged frame that fails this is stored as it is.
func (c *Chunk) isWellFormed() bool {
	n := c.Count()
	if n == 0 || be.Uint32(c.entry(0, n)[4:]) != 0 {
		return false
	}
	last := int64(be.Uint32(c.entry(n-1, n)[4:]))
	return last+4 <= int64(len(c.data)) && last+int64(be.Uint32(c.data[last:])) == int64(c.recordsEnd())
}

// join returns one chunk with the records of several, which keep their checksums.
func (p *packer) join(chunks []Chunk) Chunk {
	if len(chunks) == 1 {
		return chunks[0]
	}
	size := 0
	for i := range chunks {
		size += len(chunks[i].data)
	}
	p.makeRoom(size)
	for i := range chunks {
		c := &chunks[i]
		for entry := range slices.Chunk(c.data[c.recordsEnd():len(c.data)-4], entrySize) {
			p.entries = be.AppendUint32(p.entries, uint32(c.offset(entry)))
			p.entries = be.AppendUint32(p.entries, uint32(len(p.arena)-p.start)+be.Uint32(entry[4:]))
			p.entries = append(p.entries, entry[8:]...)
		}
		p.arena = append(p.arena, c.data[:c.recordsEnd()]...)
	}
	key := chunks[len(chunks)-1].Key
	return Chunk{Key: key, data: p.finish(key)}
}

// packer builds one chunk after another in an arena.
type packer struct {
	arena   []byte
	start   int    // The open chunk starts here in arena.
	entries []byte // They are the open chunk's, with offsets cut to 32 bits.
	last    int64  // It is the offset of the open chunk's last record.
}

func (p *packer) openSize() int64 { return int64(len(p.arena) - p.start + len(p.entries)) }

// takes reports whether the open chunk has room for a record.
func (p *packer) takes(r record.Record) bool {
	return p.openSize()+int64(SizeFor(1, len(r))) <= maxChunk
}

// makeRoom is for a new chunk. It takes a new arena if need be, since growing would copy the finished chunks.
func (p *packer) makeRoom(size int) {
	if cap(p.arena)-len(p.arena) < size {
		p.arena, p.start = make([]byte, 0, max(size, 2*cap(p.arena))), 0
	}
}

// reset lets go of all chunks so far, and keeps their memory unless it is much.
func (p *packer) reset() {
	p.arena, p.start, p.entries = p.arena[:0], 0, p.entries[:0]
	if cap(p.arena) > maxKeptArena {
		p.arena = nil
	}
}

const maxKeptArena = 8 << 20

func (p *packer) add(r record.Record) {
	if len(p.entries) == 0 {
		p.makeRoom(SizeFor(1, len(r)))
	}
	p.last = r.LogOffset()
	p.entries = be.AppendUint32(p.entries, uint32(p.last))
	p.entries = be.AppendUint32(p.entries, uint32(len(p.arena)-p.start))
	p.entries = be.AppendUint32(p.entries, crc32.Checksum(r, castagnoli))
	p.arena = append(p.arena, r...)
}

// finish returns the open chunk, to be stored under a key, or nil if it is empty.
func (p *packer) finish(key int64) []byte {
	if len(p.entries) == 0 {
		return nil
	}
	for entry := range slices.Chunk(p.entries, entrySize) {
		be.PutUint32(entry, uint32(key)-be.Uint32(entry))
	}
	p.arena = be.AppendUint32(append(p.arena, p.entries...), uint32(len(p.entries)/entrySize))
	data := slices.Clip(p.arena[p.start:])
	p.start, p.entries = len(p.arena), p.entries[:0]
	return data
}
