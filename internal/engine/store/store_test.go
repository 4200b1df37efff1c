package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

func openForTest(t *testing.T, path string, opts Options) *Store {
	t.Helper()
	opts.NoSync = true
	s, err := Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

// recordAt returns a record whose body follows from its offset.
func recordAt(offset int64, bodySize int) record.Record {
	const bodyAt = 84
	r := be.AppendUint32(be.AppendUint32(nil, uint32(record.Overhead+bodySize+1)), record.MagicV1)
	r = be.AppendUint32(append(r, make([]byte, bodyAt-len(r))...), uint32(bodySize))
	r = append(append(r, bytes.Repeat([]byte{byte(offset)}, bodySize)...), 1, 't', 0, 0)
	record.Record(r).SetOffsets(0, offset)
	return r
}

// contents is what a store should have.
type contents struct {
	values  map[string]string
	records map[int64]record.Record
	head    Head
}

func (c contents) clone() contents {
	return contents{maps.Clone(c.values), maps.Clone(c.records), c.head}
}

const modelKeys = 300

func modelKey(n int) string { return fmt.Sprintf("%03d", n) }

func (c contents) compare(t *testing.T, random *rand.Rand, s *Snapshot) {
	for range 10 {
		key := modelKey(random.IntN(modelKeys))
		want, exists := c.values[key]
		require.Equal(t, exists, s.Value(key) != nil, key)
		require.Equal(t, want, string(s.Value(key)), key)
	}
	from, shared := modelKey(random.IntN(modelKeys)), random.IntN(3)
	var wantKeys, keys []string
	for _, key := range slices.Sorted(maps.Keys(c.values)) {
		if key >= from && key[:shared] == from[:shared] {
			wantKeys = append(wantKeys, key)
		}
	}
	for key, value := range s.Values(from, shared) {
		require.Equal(t, c.values[key], string(value))
		keys = append(keys, key)
	}
	require.Equal(t, wantKeys, keys)

	var offsets []int64
	for chunk := range s.Chunks(0) {
		for offset := range chunk.Records() {
			offsets = append(offsets, offset)
		}
	}
	require.Equal(t, slices.Sorted(maps.Keys(c.records)), offsets)
	for _, i := range random.Perm(len(offsets))[:min(len(offsets), 10)] {
		require.True(t, bytes.Equal(c.records[offsets[i]], s.Record(offsets[i])))
		require.Nil(t, s.Record(offsets[i]+1))
	}
}

// change makes the same random writes to a batch and to the contents.
func (c *contents) change(random *rand.Rand, b *Batch) {
	b.ForceCommit()
	if chunk := b.ChunkAt(random.Int64N(c.head.End + 1)); chunk != nil && !b.IsBesideFold() && random.IntN(8) == 0 {
		var survivors []record.Record
		for offset := range chunk.Records() {
			if random.IntN(3) == 0 {
				survivors = append(survivors, c.records[offset])
			} else {
				delete(c.records, offset)
			}
		}
		b.ReplaceChunk(chunk.Key, survivors)
	}
	for range random.IntN(8) {
		key := modelKey(random.IntN(modelKeys))
		if random.IntN(3) == 0 {
			b.SetValue(key, nil)
			delete(c.values, key)
		} else {
			value := bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(200))
			b.SetValue(key, value)
			c.values[key] = string(value)
		}
	}
	for range random.IntN(4) {
		size := random.IntN(3000)
		if random.IntN(100) == 0 {
			size += maxChunk
		}
		r := recordAt(c.head.End, size)
		b.Append(r)
		c.records[c.head.End] = r
		c.head.End += int64(len(r))
	}
	b.EndChunk()
	switch random.IntN(40) {
	case 0:
		b.Fold()
	case 1:
		c.head.Indexed = c.head.End
	}
}

func TestRandomBatchesAgreeWithAMap(t *testing.T) {
	seeds := uint64(4)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, path := rand.New(rand.NewPCG(seed, 0)), newPath(t)
			s, commits := openForTest(t, path, Options{}), map[bool]int{}
			var background atomic.Int64
			hooks := testhook.Disk{
				MaxJournal: 64 << 10,
				Commit: func(toBolt bool, commit func() error) error {
					commits[toBolt]++
					return commit()
				},
				Fold: func(_ int64, commit func() error) error {
					if background.Add(1)%8 == 0 {
						return syscall.ENOSPC
					}
					return commit()
				},
			}
			s.SetHooks(hooks)
			want := contents{map[string]string{}, map[int64]record.Record{}, s.Head()}
			for range 300 {
				switch random.IntN(40) {
				case 0: // Close does not fold, so this is what a kill leaves.
					require.NoError(t, s.Close())
					s = openForTest(t, path, Options{})
					s.SetHooks(hooks)
				case 1, 2:
					abandonBatch(t, random, s, want.clone())
				case 3:
					audit, err := s.BeginAudit()
					require.NoError(t, err)
					require.NoError(t, audit.Run(func(snapshot *Snapshot) { want.compare(t, random, snapshot) }))
				default:
					writeBesideSnapshot(t, random, s, &want)
				}
				require.Equal(t, want.head, s.Head())
				require.NoError(t, s.Read(func(snapshot *Snapshot) { want.compare(t, random, snapshot) }))
			}
			require.Positive(t, commits[false], "frames")
			require.Positive(t, commits[true], "folds")
			if leastMap() > 0 { // Otherwise the map of so small a store has no room for them.
				require.Positive(t, background.Load(), "background folds")
			}
		})
	}
}

func abandonBatch(t *testing.T, random *rand.Rand, s *Store, scratch contents) {
	abandoned := errors.New("abandoned")
	require.Equal(t, abandoned, s.Write(func(b *Batch) Head {
		scratch.change(random, b)
		Check(abandoned)
		return scratch.head
	}))
}

// writeBesideSnapshot checks that a snapshot from before a commit does not see it.
func writeBesideSnapshot(t *testing.T, random *rand.Rand, s *Store, want *contents) {
	before := want.clone()
	snapshot, err := s.Snapshot()
	require.NoError(t, err)
	readOld := sync.OnceFunc(func() {
		require.NoError(t, snapshot.Use(func(old *Snapshot) { before.compare(t, random, old) }))
	})
	defer readOld()
	require.NoError(t, s.Write(func(b *Batch) Head {
		want.change(random, b)
		want.compare(t, random, b.Snapshot)
		folds := b.Folds() || b.IsBesideFold() || want.head.Indexed != before.head.Indexed
		if folds && !mapsAhead { // The fold may have to wait for every reader.
			readOld()
		}
		return want.head
	}))
}

// mapsAhead says that a small file grows without being mapped again.
const mapsAhead = bits.UintSize == 64 && runtime.GOOS != "windows"

func TestSnapshotBetweenAFoldAndItsPublicationSeesTheFold(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 0)), openForTest(t, newPath(t), Options{})
	want, folds := contents{map[string]string{}, map[int64]record.Record{}, s.Head()}, 0
	s.SetHooks(testhook.Disk{Commit: func(toBolt bool, commit func() error) error {
		err := commit()
		if toBolt {
			folds++
			require.NoError(t, s.Read(func(snapshot *Snapshot) { want.compare(t, random, snapshot) }))
		}
		return err
	}})
	for folds < 6 {
		require.NoError(t, s.Write(func(b *Batch) Head {
			want.change(random, b)
			return want.head
		}))
	}
}

func TestOverlayKeepsEachEarlierVersion(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	roots, wants := []*node{nil}, []map[string]write{{}}
	for version := range 60 {
		root, want, by := roots[version], maps.Clone(wants[version]), new(owner)
		for n := range random.IntN(20) {
			w := write{table: table(random.IntN(int(tables))), key: []byte{byte(random.IntN(40))}}
			if n%4 > 0 {
				w.value = fmt.Append(nil, version, n)
			}
			root, want[string([]byte{byte(w.table), w.key[0]})] = root.with(&w, by), w
		}
		roots, wants = append(roots, root), append(wants, want)
	}
	for version, root := range roots {
		var sorted, visited []write
		for _, name := range slices.Sorted(maps.Keys(wants[version])) {
			sorted = append(sorted, wants[version][name])
		}
		root.each(func(w *write) { visited = append(visited, *w) })
		require.Equal(t, sorted, visited)
		for range 20 {
			in, key := table(random.IntN(int(tables))), []byte{byte(random.IntN(41))}
			expect := func(found *node, orders ...int) {
				i := slices.IndexFunc(sorted, func(w write) bool { return w.table == in && slices.Contains(orders, bytes.Compare(w.key, key)) })
				require.Equal(t, i < 0, found == nil)
				if i >= 0 {
					require.Equal(t, sorted[i], found.write)
				}
			}
			expect(root.find(in, key), 0)
			expect(root.from(in, key), 0, 1)
			expect(root.after(in, key), 1)
		}
	}
}

// chunkOf returns a chunk with a record at each offset.
func chunkOf(offsets ...int64) Chunk {
	var p packer
	for _, offset := range offsets {
		p.add(recordAt(offset, 8))
	}
	return Chunk{Key: p.last, data: p.finish(p.last)}
}

func TestJoinedChunksEqualOneThatWasWrittenWhole(t *testing.T) {
	const above32Bits = 1 << 32
	for _, base := range []int64{0, above32Bits - 250} {
		joined := new(packer).join([]Chunk{chunkOf(base, base+100), chunkOf(base + 200), chunkOf(base+900, base+1000)})
		require.Equal(t, chunkOf(base, base+100, base+200, base+900, base+1000), joined)
	}
}

func TestJoiningKeepsDamageToItsOwnRecord(t *testing.T) {
	for at := range chunkOf(100, 200, 300).data {
		for _, flip := range []byte{0x01, 0x02, 0x80} {
			damaged := chunkOf(100, 200, 300)
			damaged.data[at] ^= flip
			if !canJoin([]Chunk{chunkOf(0)}, 0, damaged, 0) {
				continue
			}
			joined, lost := new(packer).join([]Chunk{chunkOf(0), damaged, chunkOf(400)}), []int64(nil)
			for offset := int64(0); offset <= 400; offset += 100 {
				if r := joined.find(offset); r != nil {
					require.Equal(t, recordAt(offset, 8), r)
				} else {
					lost = append(lost, offset)
				}
			}
			require.LessOrEqual(t, len(lost), 1, "byte %d", at)
			require.Subset(t, []int64{100, 200, 300}, lost)
		}
	}
}

func TestFoldJoinsChunksButNotAcrossTheIndexedOffset(t *testing.T) {
	s := openForTest(t, newPath(t), Options{})
	require.NoError(t, s.Write(func(b *Batch) Head {
		for offset := int64(0); offset < 600; offset += 100 {
			b.Append(recordAt(offset, 8))
			b.EndChunk()
		}
		b.Fold()
		return Head{End: 600, Indexed: 200}
	}))
	var keys []int64
	require.NoError(t, s.Read(func(snapshot *Snapshot) {
		for chunk := range snapshot.Chunks(0) {
			keys = append(keys, chunk.Key)
		}
	}))
	require.Equal(t, []int64{100, 500}, keys)
}

// Releasing the file's own lock leaves what a system with one lock for each process has.
func TestSecondOpenInOneProcessIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, otherName := newPath(t), newPath(t)
		refused := func(path string, opts Options) {
			_, err := Open(path, opts)
			require.ErrorIs(t, err, errs.Locked)
		}
		writer := openForTest(t, path, Options{})
		unlock(writer.file.os)
		require.NoError(t, os.Link(path, otherName))
		refused(path, Options{})
		refused(path, Options{ReadOnly: true})
		refused(otherName, Options{})
		require.NoError(t, writer.Close())

		for _, reader := range []*Store{openForTest(t, path, Options{ReadOnly: true}), openForTest(t, path, Options{ReadOnly: true})} {
			unlock(reader.file.os)
			defer reader.Close()
		}
		refused(path, Options{})
	})
}

func TestGuardTellsABugFromDamage(t *testing.T) {
	own := errors.New("own")
	require.Equal(t, own, Guard(func() error { return own }))

	path := newPath(t)
	s := openForTest(t, path, Options{})
	require.NoError(t, s.Write(func(b *Batch) Head {
		for n := range modelKeys {
			b.SetValue(modelKey(n), make([]byte, 50))
		}
		b.Fold()
		return s.Head()
	}))
	require.Equal(t, own, s.Read(func(*Snapshot) { Check(own) }))
	require.ErrorIs(t, s.Read(func(*Snapshot) { Corrupt("found") }), errs.Corrupt)

	var none []int
	for name, bug := range map[string]func(*Snapshot){
		"a panic":             func(*Snapshot) { panic("bug") },
		"a runtime error":     func(*Snapshot) { none[0]++ },
		"a nil pointer":       func(*Snapshot) { (*Chunk)(nil).Count() },
		"in bbolt's callback": func(s *Snapshot) { Check(s.tx.ForEach(func([]byte, *bolt.Bucket) error { panic("bug") })) },
	} {
		err := s.Read(bug)
		require.ErrorContains(t, err, "a bug in mq", name)
		require.ErrorContains(t, err, "store_test.go", name)
		require.NotErrorIs(t, err, errs.Corrupt, name)
	}

	err := s.Read(func(snapshot *Snapshot) {
		_, err := s.file.os.WriteAt(make([]byte, pageSize), int64(snapshot.bucket(tableState).Root())*pageSize)
		require.NoError(t, err)
		snapshot.Value("000")
	})
	require.ErrorIs(t, err, errs.Corrupt)
}

func TestGuardTakesAFaultInTheMapForDamage(t *testing.T) {
	s := openForTest(t, newPath(t), Options{})
	require.NoError(t, s.Write(func(b *Batch) Head {
		b.Append(recordAt(0, 20_000))
		b.Fold()
		return Head{End: 30_000}
	}))
	err := s.Read(func(snapshot *Snapshot) {
		chunk := snapshot.ChunkAt(0)
		if err := s.file.os.Truncate(2 * pageSize); err != nil {
			t.Skip("this system cuts no mapped file:", err)
		}
		chunk.find(0)
	})
	require.ErrorIs(t, err, errs.Corrupt)
}
