// Package storetest makes files that the store itself never would, for tests.
// bbolt makes each change, so the page tree stays sound.
package storetest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/mq/mq/internal/engine/store"
)

const pageSize = 4096

func update(t *testing.T, path string, opts bolt.Options, fn func(*bolt.Tx) error) {
	t.Helper()
	opts.NoSync = true
	db, err := bolt.Open(path, 0o600, &opts)
	require.NoError(t, err)
	require.NoError(t, db.Update(fn))
	require.NoError(t, db.Close())
}

// WriteForeignFile makes the bbolt file of some other program. It has no
// freelist, which bbolt would add if it were opened for writing.
func WriteForeignFile(t *testing.T, path string) {
	update(t, path, bolt.Options{NoFreelistSync: true}, func(tx *bolt.Tx) error {
		_, err := tx.CreateBucket([]byte("users"))
		return err
	})
}

var formatKey = []byte("mq-format")

// WriteNewerFile makes a store of the next format version.
func WriteNewerFile(t *testing.T, path string) {
	s, err := store.Open(path, store.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, s.Close())
	version := FormatVersion(t, path) + 1
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error { return putMeta(tx, formatKey, version) })
}

func putMeta(tx *bolt.Tx, key []byte, numbers ...int64) error {
	var payload []byte
	for _, n := range numbers {
		payload = binary.AppendVarint(payload, n)
	}
	sum := crc32.Checksum(append(bytes.Clone(key), payload...), crc32.MakeTable(crc32.Castagnoli))
	return tx.Bucket([]byte("meta")).Put(key, binary.BigEndian.AppendUint32(payload, sum))
}

// AsVersion1 returns a copy of a closed store of delays, without free pages, and
// without the rows and numbers that format version 1 lacks for those.
func AsVersion1(t *testing.T, path string) []byte {
	for _, kind := range []byte("cns") {
		DeleteRows(t, path, kind)
	}
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error {
		const fieldsInVersion1, rowsAt = 8, 2
		meta, head := tx.Bucket([]byte("meta")), make([]int64, fieldsInVersion1)
		stored := bytes.NewReader(meta.Get([]byte("head")))
		for i := range head {
			head[i], _ = binary.ReadVarint(stored)
		}
		head[rowsAt] = int64(tx.Bucket([]byte("state")).Stats().KeyN)
		_ = tx.DeleteBucket([]byte("journal")) // There may be none.
		return errors.Join(meta.Delete([]byte("sizes")), putMeta(tx, []byte("head"), head...), putMeta(tx, formatKey, 1))
	})
	from, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	require.NoError(t, err)
	to, err := bolt.Open(path+".v1", 0o600, &bolt.Options{NoSync: true, PageSize: pageSize})
	require.NoError(t, err)
	require.NoError(t, bolt.Compact(to, from, 0))
	var file bytes.Buffer
	require.NoError(t, to.View(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(&file)
		return err
	}))
	require.NoError(t, errors.Join(from.Close(), to.Close()))
	return file.Bytes()
}

// FormatVersion returns the version that a closed store states, as every release reads it.
func FormatVersion(t *testing.T, path string) (version int64) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		version, _ = binary.Varint(tx.Bucket([]byte("meta")).Get(formatKey))
		return nil
	}))
	return version
}

// DeleteFirst deletes the first entry of a bucket.
func DeleteFirst(t *testing.T, path, bucket string) {
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(bucket))
		key, value := b.Cursor().First()
		if value == nil {
			return b.DeleteBucket(key)
		}
		return b.Delete(key)
	})
}

// Kinds returns the kinds of state row that a closed store has.
func Kinds(t *testing.T, path string) (kinds []byte) {
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error {
		rows := tx.Bucket([]byte("state")).Cursor()
		for key, _ := rows.First(); key != nil; key, _ = rows.Seek([]byte{key[0] + 1}) {
			kinds = append(kinds, key[0])
		}
		return nil
	})
	return kinds
}

// DeleteRows deletes all state rows of a kind.
func DeleteRows(t *testing.T, path string, kind byte) {
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error {
		var keys [][]byte
		rows := tx.Bucket([]byte("state")).Cursor()
		for key, _ := rows.Seek([]byte{kind}); key != nil && key[0] == kind; key, _ = rows.Next() {
			keys = append(keys, key)
		}
		for _, key := range keys {
			require.NoError(t, rows.Bucket().Delete(key))
		}
		return nil
	})
}

// ChangeFirst changes one byte in the value of a bucket's first entry.
func ChangeFirst(t *testing.T, path, bucket string) {
	update(t, path, bolt.Options{}, func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(bucket))
		key, value := b.Cursor().First()
		if value == nil {
			b = b.Bucket(key)
			key, value = b.Cursor().First()
		}
		value = bytes.Clone(value)
		value[len(value)/2]++
		return b.Put(key, value)
	})
}

// Frame is where in a file a frame of the journal lies, without its padding.
type Frame struct {
	Start, End int
	sequence   uint64
}

// Frames returns all that looks like a frame in a file, folded or not, oldest first.
func Frames(file []byte) (frames []Frame) {
	const headerSize = 36
	be := binary.BigEndian
	for at := 0; at+headerSize <= len(file); at += pageSize {
		if header := file[at:]; bytes.HasPrefix(header, []byte("mqJF")) {
			end := at + headerSize + int(be.Uint32(header[24:])) + int(be.Uint32(header[28:]))
			frames = append(frames, Frame{at, end, be.Uint64(header[16:])})
		}
	}
	slices.SortFunc(frames, func(a, b Frame) int { return cmp.Compare(a.sequence, b.sequence) })
	return frames
}

// WithoutFrames returns a copy of a file that has only what was folded, and no mark of more.
func WithoutFrames(file []byte) []byte {
	file = bytes.Clone(file)
	for _, f := range Frames(file) {
		file[f.Start] = 0
	}
	const markAt = 512
	file[markAt], file[pageSize+markAt] = 0, 0
	return file
}

// Leaves returns the numbers of a bucket's leaf pages in a closed store, in key order.
func Leaves(t *testing.T, path, bucket string) []int {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	require.NoError(t, err)
	defer db.Close()
	root := 0
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		root = int(tx.Bucket([]byte(bucket)).Root())
		return nil
	}))
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	return leavesUnder(file, root)
}

func leavesUnder(file []byte, id int) (leaves []int) {
	const flagsAt, countAt, firstChildAt, elementSize, branchFlag = 8, 10, 24, 16, 1
	page, native := file[id*pageSize:], binary.NativeEndian
	if native.Uint16(page[flagsAt:]) != branchFlag {
		return []int{id}
	}
	for i := range int(native.Uint16(page[countAt:])) {
		leaves = append(leaves, leavesUnder(file, int(native.Uint64(page[firstChildAt+i*elementSize:])))...)
	}
	return leaves
}
