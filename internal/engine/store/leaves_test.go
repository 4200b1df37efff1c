package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/errs"
)

func leafKey(n int) string { return fmt.Sprintf("key%06d", n) }

// storeWithEmptiedLeaf has more state than Open reads. One leaf claims to have no
// rows, which bbolt accepts. It had the keys from first up to end.
func storeWithEmptiedLeaf(t *testing.T) (file []byte, first, end int) {
	const valueSize, keys = 200, 2 * checkStateUpTo * pageSize / 200
	path := newPath(t)
	s := openForTest(t, path, Options{})
	require.NoError(t, s.Write(func(b *Batch) Head {
		for n := range keys {
			b.SetValue(leafKey(n), make([]byte, valueSize))
		}
		return s.Head()
	}))
	require.NoError(t, s.Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	inLeaf := func(n int) []byte { return append([]byte(leafKey(n)), make([]byte, valueSize)...) }
	page := file[bytes.Index(file, inLeaf(keys/2))/pageSize*pageSize:][:pageSize]
	first = keys / 2
	for bytes.Contains(page, inLeaf(first-1)) {
		first--
	}
	count := page[10:12]
	end = first + int(binary.NativeEndian.Uint16(count))
	clear(count)
	return file, first, end
}

func TestUnreadLeafIsCheckedBeforeEachUse(t *testing.T) {
	file, first, end := storeWithEmptiedLeaf(t)
	write := func(s *Store, from, to int, value []byte) error {
		return s.Write(func(b *Batch) Head {
			for n := from; n < to; n++ {
				b.SetValue(leafKey(n), value)
			}
			b.Fold()
			return s.Head()
		})
	}
	scan := func(s *Store, from int) error {
		return s.Read(func(snapshot *Snapshot) {
			for key := range snapshot.Values(leafKey(from), 0) {
				if key >= leafKey(end) {
					break
				}
			}
		})
	}
	for name, use := range map[string]func(*Store) error{
		"get":              func(s *Store) error { return s.Read(func(snapshot *Snapshot) { snapshot.Value(leafKey(first)) }) },
		"scan from inside": func(s *Store) error { return scan(s, first+1) },
		"scan across":      func(s *Store) error { return scan(s, first-50) },
		"put":              func(s *Store) error { return write(s, first, first+1, []byte("new")) },
		// bbolt merges a leaf that is nearly empty with a neighbour.
		"delete before": func(s *Store) error { return write(s, first-(end-first)+1, first, nil) },
		"delete after":  func(s *Store) error { return write(s, end, end+(end-first)-1, nil) },
		"copy": func(s *Store) error {
			c, err := s.NewCopy()
			require.NoError(t, err)
			defer c.Discard()
			for done := false; !done && err == nil; {
				err = s.Read(func(snapshot *Snapshot) { _, done = c.Read(snapshot, nil) })
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			require.NoError(t, os.WriteFile(path, file, 0o600))
			s := openForTest(t, path, Options{})
			require.NoError(t, write(s, 0, 1, []byte("far from the damage")))
			require.ErrorIs(t, use(s), errs.Corrupt)
		})
	}
}
