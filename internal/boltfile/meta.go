package boltfile

import (
	"errors"
	"io"
)

// A meta page uses only its first sector. The second is its margin, which bbolt
// never reads, and clears whenever it writes the page.
const marginAt = 512

// File is a bbolt file that is open for writing.
type File interface {
	io.ReaderAt
	io.WriterAt
}

// metaPages is a file of which only the meta pages are read.
func metaPages(r io.ReaderAt) file { return file{r, firstPage * pageSize} }

// metaAt returns the position of a transaction's meta page. The two pages take turns.
func metaAt(txid uint64) int64 { return int64(txid%firstPage) * pageSize }

// WriteMargin writes a few bytes into the margin of the older meta page, which the
// next commit replaces. The newest commit needs nothing on that page, so a torn write
// costs nothing. It refuses unless txid is the newest commit. None may be under way.
func WriteMargin(f File, txid int, note []byte) error {
	m, err := metaPages(f).current()
	if err != nil {
		return err
	}
	if m.txid != uint64(txid) {
		return damaged(m.txid%firstPage, "the newest commit is %d, not %d", m.txid, txid)
	}
	_, err = f.WriteAt(note, metaAt(m.txid+1)+marginAt)
	return err
}

// RewriteMeta writes a transaction's meta page again as it is, so that the next sync takes it to the disk.
func RewriteMeta(f File, txid int) error {
	page := make([]byte, pageSize)
	if _, err := f.ReadAt(page, metaAt(uint64(txid))); err != nil {
		return err
	}
	_, err := f.WriteAt(page, metaAt(uint64(txid)))
	return err
}

// Margins returns the first n bytes of the margin of each meta page that the file
// still has, valid or not. They need a checksum of their own.
func Margins(r io.ReaderAt, n int64) (margins [][]byte, err error) {
	for id := range uint64(firstPage) {
		margin, err := metaPages(r).read(id, marginAt, marginAt+n)
		if err == nil {
			margins = append(margins, margin)
		} else if !errors.Is(err, ErrDamaged) {
			return nil, err
		}
	}
	return margins, nil
}
