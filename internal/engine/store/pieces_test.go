package store

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/record"
)

// storeCut returns a store whose only chunk has the records, in pieces of a page.
func storeCut(t *testing.T, records []record.Record, harm func(data []byte)) *Store {
	var p packer
	for _, r := range records {
		p.add(r)
	}
	chunk := Chunk{Key: p.last, data: p.finish(p.last)}
	harm(chunk.data)
	s := openForTest(t, newPath(t), Options{})
	require.NoError(t, s.file.update(func(u *update) {
		u.pieceSize = pageSize - pieceOverhead
		u.putChunk(chunk)
	}, func(commit func() error) error { return commit() }))
	s.publish(view{txID: s.view.txID + 1, logEnd: chunk.Key + 1})
	return s
}

func recordsOf(random *rand.Rand, count, maxBody int) []record.Record {
	var records []record.Record
	for offset := int64(0); len(records) < count; {
		r := recordAt(offset, random.IntN(maxBody))
		records, offset = append(records, r), offset+int64(len(r))
	}
	return records
}

// readAlone reads a record through a snapshot that has read nothing else.
func readAlone(t *testing.T, s *Store, offset int64) (r record.Record) {
	require.NoError(t, s.Read(func(snapshot *Snapshot) { r = append(r, snapshot.Record(offset)...) }))
	return r
}

func TestEachRecordOfACutChunkIsFoundAlone(t *testing.T) {
	for count, maxBody := range map[int]int{1: 100_000, 2: 60_000, 12: 10_000, 1000: 20} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			records := recordsOf(rand.New(rand.NewPCG(3, 0)), count, maxBody)
			s := storeCut(t, records, func([]byte) {})
			for _, r := range records {
				require.Equal(t, r, readAlone(t, s, r.LogOffset()))
				require.Nil(t, readAlone(t, s, r.LogOffset()+1))
			}
		})
	}
}

func TestOneRecordIsReadWithoutCopyingItsChunk(t *testing.T) {
	records := recordsOf(rand.New(rand.NewPCG(4, 0)), 400, 400)
	s := storeCut(t, records, func([]byte) {})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, r := range records {
		readAlone(t, s, r.LogOffset())
	}
	runtime.ReadMemStats(&after)
	chunkSize := uint64(records[len(records)-1].LogOffset())
	require.Less(t, (after.TotalAlloc-before.TotalAlloc)/uint64(len(records)), chunkSize/4)
}

func TestDamageToACutChunkGivesNoWrongRecord(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 0))
	records, lost := recordsOf(random, 20, 1000), 0
	for range 100 {
		s := storeCut(t, records, func(data []byte) {
			const nearTheTable = 400
			data[len(data)-1-random.IntN(nearTheTable)] ^= 1 << random.IntN(8)
		})
		for _, want := range records {
			if r := readAlone(t, s, want.LogOffset()); r != nil {
				require.Equal(t, want, r)
			} else {
				lost++
			}
		}
	}
	require.Positive(t, lost)
}
