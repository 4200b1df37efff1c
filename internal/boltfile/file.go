// Package boltfile reads the pages of a bbolt file without bbolt, trusting nothing in them.
//
// bbolt believes its file: a page cycle makes it recurse for ever, a bad size makes it allocate
// or free whatever is claimed, and a bad branch key makes it miss entries in silence. [Check] and
// [Guard] find such damage before bbolt meets it; [Walk] and [Orphans] save what is left.
// Only [WriteMargin] and [RewriteMeta] write, and they change nothing that bbolt reads.
//
// Files must come from bbolt 1.5, with 4096-byte pages and a synced freelist. Only structure is
// checked: the bytes of a value need a checksum of their own.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math"
)

// ErrDamaged is wrapped by every finding. A read that fails is returned as it is.
var ErrDamaged = errors.New("damaged file")

const (
	pageSize  = 4096
	firstPage = 2 // The two meta pages come before it.

	magic    = 0xED0CDAED
	version  = 2
	metaSize = 64
)

var native = binary.NativeEndian

func damaged(id uint64, format string, args ...any) error {
	return fmt.Errorf("%w: page %d: %s", ErrDamaged, id, fmt.Sprintf(format, args...))
}

// file is the bytes of r below size.
type file struct {
	r    io.ReaderAt
	size int64
}

// pages counts a last page that is cut short.
func (f file) pages() uint64 { return pagesFor(f.size) }

func pagesFor(size int64) uint64 { return (uint64(size) + pageSize - 1) / pageSize }

// room is the number of bytes from the start of a page to the end of the file.
func (f file) room(id uint64) int64 { return f.size - int64(id)*pageSize }

// read returns the bytes between two offsets from the start of a page.
func (f file) read(id uint64, start, end int64) ([]byte, error) {
	if end > f.room(id) || end-start > math.MaxInt32 {
		return nil, damaged(id, "its %d bytes run past the end of the file", end)
	}
	b := make([]byte, end-start)
	n, err := f.r.ReadAt(b, int64(id)*pageSize+start)
	switch {
	case n == len(b):
		return b, nil
	case errors.Is(err, io.EOF):
		return nil, damaged(id, "its %d bytes run past the end of the file", end)
	}
	return nil, fmt.Errorf("read page %d: %w", id, err)
}

// meta describes one commit. After the page header it is laid out as:
//
//	magic:4 version:4 pageSize:4 flags:4 root:8 sequence:8 freelist:8 highWater:8 txid:8 checksum:8
type meta struct {
	root, freelist, highWater, txid uint64
}

func (m meta) size() int64 { return int64(m.highWater) * pageSize }

func (f file) meta(id uint64) (meta, error) {
	b, err := f.read(id, headerSize, headerSize+metaSize)
	if err != nil {
		return meta{}, err
	}
	sum := fnv.New64a()
	sum.Write(b[:56])
	m := meta{native.Uint64(b[16:]), native.Uint64(b[32:]), native.Uint64(b[40:]), native.Uint64(b[48:])}
	switch {
	case native.Uint32(b) != magic, native.Uint32(b[4:]) != version:
		return m, damaged(id, "not a bbolt meta page")
	case native.Uint64(b[56:]) != sum.Sum64():
		return m, damaged(id, "meta page fails its checksum")
	case native.Uint32(b[8:]) != pageSize:
		return m, damaged(id, "page size is %d, not %d", native.Uint32(b[8:]), pageSize)
	case m.highWater > math.MaxInt64/pageSize:
		return m, damaged(id, "impossible high-water mark %d", m.highWater)
	}
	return m, nil
}

// metas returns the valid meta pages, the one that bbolt would use first, and the fault of the
// first that is not valid.
func (f file) metas() (valid []meta, fault error) {
	for id := range uint64(firstPage) {
		if m, err := f.meta(id); err == nil {
			valid = append(valid, m)
		} else if fault == nil {
			fault = err
		}
	}
	if len(valid) == 2 && valid[1].txid > valid[0].txid {
		valid[0], valid[1] = valid[1], valid[0]
	}
	return valid, fault
}

// current returns the meta page that bbolt would use. It fails if either cannot be read, since
// that one may be the newer.
func (f file) current() (meta, error) {
	valid, fault := f.metas()
	if len(valid) == 0 || fault != nil && !errors.Is(fault, ErrDamaged) {
		return meta{}, fault
	}
	return valid[0], nil
}

// freelistEntries returns at most limit entries of a commit's freelist, and how many pages hold it.
func (f file) freelistEntries(m meta, limit uint64) (ids []byte, span uint64, err error) {
	id := m.freelist
	h, err := f.header(id)
	if err != nil {
		return nil, 0, err
	}
	if h.flags != freelistFlag {
		return nil, 0, damaged(id, "type %#x where the freelist should be", h.flags)
	}
	count, start := uint64(h.count), int64(headerSize)
	if count == math.MaxUint16 { // The true count comes first.
		b, err := f.read(id, start, start+8)
		if err != nil {
			return nil, 0, err
		}
		count, start = native.Uint64(b), start+8
	}
	if count > m.highWater {
		return nil, 0, damaged(id, "freelist has %d entries in a file of %d pages", count, m.highWater)
	}
	// bbolt sizes the list before it takes the list's own pages off it.
	end := start + 8*int64(count)
	if h.span < pagesFor(end) || h.span > (uint64(end)+8*(h.span+1))/pageSize+1 || id+h.span > m.highWater {
		return nil, 0, damaged(id, "freelist of %d entries claims %d pages", count, h.span)
	}
	ids, err = f.read(id, start, start+8*int64(min(count, limit)))
	return ids, h.span, err
}

// freelist returns the free pages of a commit, together with the pages that list them.
func (f file) freelist(m meta) (pageSet, error) {
	ids, span, err := f.freelistEntries(m, math.MaxUint64)
	if err != nil {
		return nil, err
	}
	free := pageSet{}
	for last := uint64(firstPage - 1); len(ids) > 0; ids = ids[8:] {
		next := native.Uint64(ids)
		if next <= last || next >= m.highWater {
			return nil, damaged(m.freelist, "freelist entry %d is out of order or range", next)
		}
		free.add(next)
		last = next
	}
	return free, free.claim(m.freelist, span)
}

// pageSet is a sparse bitmap of page ids.
type pageSet map[uint64]*[blockPages / 64]uint64

const blockPages = 4096

func (s pageSet) has(id uint64) bool {
	block := s[id/blockPages]
	return block != nil && block[id%blockPages/64]&(1<<(id%64)) != 0
}

// add reports whether id is new to the set.
func (s pageSet) add(id uint64) bool {
	block := s[id/blockPages]
	if block == nil {
		block = new([blockPages / 64]uint64)
		s[id/blockPages] = block
	}
	word, bit := &block[id%blockPages/64], uint64(1)<<(id%64)
	isNew := *word&bit == 0
	*word |= bit
	return isNew
}

// claim adds a run of pages, none of which may have an owner already.
func (s pageSet) claim(id, span uint64) error {
	for i := range span {
		if !s.add(id + i) {
			return damaged(id+i, "reached twice, or both free and in use")
		}
	}
	return nil
}
