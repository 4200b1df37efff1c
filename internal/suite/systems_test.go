package suite_test

import (
	"math/bits"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// mapsAhead says that bbolt's map may reach past the file's end. On Windows the file is as large as
// the map, so the map starts small. A fold runs in the background only while the map has room for it.
const mapsAhead = runtime.GOOS != "windows"

// asFileSize returns the size of a file that holds some bytes of pages, up to 1 GiB.
func asFileSize(pages int64) int64 {
	if mapsAhead {
		return pages
	}
	return 1 << bits.Len64(uint64(pages-1))
}

// makeRoomInMap takes a new store past a power of two of bytes, so that its map doubles and has nearly as many to spare.
func (r *rig) makeRoomInMap(bytes int) {
	r.t.Helper()
	if mapsAhead {
		return
	}
	const pieces = 4
	for _, change := range []func(*mq.Tx, string) error{
		func(tx *mq.Tx, key string) error { return tx.Put(key, make([]byte, bytes/pieces)) },
		(*mq.Tx).Delete,
	} {
		require.NoError(r.t, r.Update(r.t.Context(), func(tx *mq.Tx) error {
			for _, key := range numerals(pieces) {
				if err := change(tx, key); err != nil {
					return err
				}
			}
			return nil
		}))
	}
}

// symlinkOrSkip looks at the link that it has made, because Wine only pretends to make one.
func symlinkOrSkip(t *testing.T, target, link string) {
	t.Helper()
	err := os.Symlink(target, link)
	if err == nil {
		_, err = os.Readlink(link)
	}
	if err != nil {
		t.Skip("this system makes no symbolic link:", err)
	}
}
