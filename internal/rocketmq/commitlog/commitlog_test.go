package commitlog_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/commitlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	realStores                       = "../../../testdata/rocketmq/"
	firstFile, secondFile, thirdFile = "00000000000000000000", "00000000000000016384", "00000000000000032768" // These are the files of 4.5.2.
)

func readAll(t *testing.T, path string) (records []commitlog.Record, faults []*commitlog.Fault) {
	t.Helper()
	files, err := commitlog.List(path)
	require.NoError(t, err)
	for _, f := range files {
		in, err := f.Open()
		require.NoError(t, err)
		for r, err := range in.Records(0) {
			if err == nil {
				records = append(records, r)
				continue
			}
			var fault *commitlog.Fault
			require.ErrorAs(t, err, &fault)
			faults = append(faults, fault)
		}
		require.NoError(t, in.Close())
	}
	return records, faults
}

// copyOfLog returns a copy of the 4.5.2 log, and its records.
func copyOfLog(t *testing.T) (string, []commitlog.Record) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(realStores+"4.5.2/commitlog")))
	records, _ := readAll(t, dir)
	return dir, records
}

func contentOf(t *testing.T, path ...string) []byte {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func replace(t *testing.T, dir, name string, data []byte) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

func TestRealLogsReadAsRocketMQReadsThem(t *testing.T) {
	for _, release := range []string{"4.5.2", "4.9.8"} {
		records, faults := readAll(t, realStores+release) // This is a store directory.
		assert.Empty(t, faults)
		lines := slices.Collect(bytes.Lines(contentOf(t, realStores, release, "expected.jsonl")))
		require.Len(t, records, len(lines))
		for i, r := range records {
			var want struct {
				Position int64
				Decoded  struct {
					StoreSize, CommitLogOffset int64
					Topic                      string
				}
			}
			require.NoError(t, json.Unmarshal(lines[i], &want))
			assert.Equal(t, fmt.Sprint(want.Position, want.Decoded.StoreSize, want.Decoded.CommitLogOffset, want.Decoded.Topic),
				fmt.Sprint(r.Position, r.Size, r.CommitLogOffset, r.Topic))
		}
	}
}

// The 4.9.8 broker left zeros after its fillers, so every byte can be compared.
func TestWriterLaysOutTheSameBytesAsARealBroker(t *testing.T) {
	const source = realStores + "4.9.8/commitlog"
	records, _ := readAll(t, source)
	dir := filepath.Join(t.TempDir(), "new")
	w, err := commitlog.Create(dir, 64<<10)
	require.NoError(t, err)
	for _, r := range records {
		r.QueueOffset, r.CommitLogOffset = -1, -1
		require.NoError(t, w.Append(r.RawRecord))
	}
	n, err := w.Finish()
	require.NoError(t, err)
	assert.EqualValues(t, 3, n)

	written, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, written, 3)
	for _, f := range written {
		assert.True(t, bytes.Equal(contentOf(t, source, f.Name()), contentOf(t, dir, f.Name())), f.Name())
	}
}

func TestAFileAlwaysKeepsRoomForItsFiller(t *testing.T) {
	const overhead = 92 // This includes a topic of one byte.
	dir := t.TempDir()
	w, err := commitlog.Create(dir, 1024)
	require.NoError(t, err)
	for _, size := range []int{500, 516, 500, 517} {
		require.NoError(t, w.Append(mq.RawRecord{Topic: "t", Body: make([]byte, size-overhead)}))
	}
	assert.ErrorContains(t, w.Append(mq.RawRecord{Topic: "t", Body: make([]byte, 1017-overhead)}), "needs files of 1025 bytes")
	_, err = w.Finish()
	require.NoError(t, err)

	records, faults := readAll(t, dir)
	assert.Empty(t, faults)
	var offsets []int64
	for _, r := range records {
		offsets = append(offsets, r.CommitLogOffset)
	}
	assert.Equal(t, []int64{0, 500, 1024, 2048}, offsets)
	_, err = commitlog.Create(dir, 1024)
	assert.ErrorContains(t, err, "is not empty")
}

func TestATornTailIsReportedWhereverItIsTorn(t *testing.T) {
	dir, all := copyOfLog(t)
	data, last := contentOf(t, dir, thirdFile), all[len(all)-1]
	for cut := last.Position + 4; cut < last.Position+last.Size; cut += 3 {
		zeroed := append(slices.Clone(data[:cut]), make([]byte, len(data)-int(cut))...)
		for _, torn := range [][]byte{data[:cut], zeroed} {
			replace(t, dir, thirdFile, torn)
			records, faults := readAll(t, dir)
			require.Len(t, records, len(all)-1, "cut at %d", cut)
			require.Len(t, faults, 1)
			require.ErrorContains(t, faults[0], fmt.Sprintf("%s, byte %d (log offset %d): torn tail", thirdFile, last.Position, last.CommitLogOffset))
		}
	}
}

func TestDamageCostsOnlyTheRecordsThatItTouches(t *testing.T) {
	dir, all := copyOfLog(t)
	data, victim := contentOf(t, dir, firstFile), all[2]
	for name, damage := range map[string]func(record []byte){
		"size too small": func(b []byte) { binary.BigEndian.PutUint32(b, 3) },
		"size too large": func(b []byte) { b[2] += 4 },
		"size negative":  func(b []byte) { b[0] = 0xFF },
		"magic":          func(b []byte) { b[5]++ },
		"false filler":   func(b []byte) { binary.BigEndian.PutUint32(b[4:], 0xCBD43194) },
		"body":           func(b []byte) { b[90]++ },
		"body length":    func(b []byte) { b[87]++ },
		"a hole":         func(b []byte) { clear(b) },
	} {
		damaged := slices.Clone(data)
		damage(damaged[victim.Position:][:victim.Size])
		replace(t, dir, firstFile, damaged)
		records, faults := readAll(t, dir)
		assert.Equal(t, slices.Delete(slices.Clone(all), 2, 3), records, name)
		require.Len(t, faults, 1, name)
		assert.Equal(t, victim.Position, faults[0].Position, name)
	}
}

func TestRandomDamageLosesNoRecordUnreported(t *testing.T) {
	dir, all := copyOfLog(t)
	data, random := contentOf(t, dir, secondFile), rand.New(rand.NewPCG(1, 2))
	for range 200 {
		damaged := slices.Clone(data)
		for range 3 {
			damaged[random.IntN(len(data))] = byte(random.Uint32())
		}
		replace(t, dir, secondFile, damaged)
		records, faults := readAll(t, dir)
		require.GreaterOrEqual(t, len(records), len(all)-3)
		require.True(t, len(records) == len(all) || len(faults) > 0)
	}
}

// The damaged record is longer than the reader's buffer, and the next one
// starts at each place around that buffer's end.
func TestReadingResumesAtARealRecordNotAQuotedOne(t *testing.T) {
	quoted, err := mq.RawRecord{Topic: "quoted", Body: []byte("x")}.AppendBinary(nil)
	require.NoError(t, err)
	for size := 256<<10 - 140; size < 256<<10-80; size += 7 {
		dir := t.TempDir()
		w, err := commitlog.Create(dir, 300<<10)
		require.NoError(t, err)
		require.NoError(t, w.Append(mq.RawRecord{Topic: "t", Body: bytes.Repeat(quoted, 3000)[:size]}))
		require.NoError(t, w.Append(mq.RawRecord{Topic: "next", Body: []byte("x")}))
		_, err = w.Finish()
		require.NoError(t, err)
		data := contentOf(t, dir, firstFile)
		data[4]++
		replace(t, dir, firstFile, data)

		records, faults := readAll(t, dir)
		assert.Len(t, faults, 1)
		require.Len(t, records, 1)
		assert.Equal(t, "next", records[0].Topic)
	}
}

func TestGapsBetweenFiles(t *testing.T) {
	dir, all := copyOfLog(t)
	replace(t, dir, "00000000000000049152", make([]byte, 16<<10))
	replace(t, dir, ".DS_Store", []byte("x"))
	records, faults := readAll(t, dir)
	assert.Len(t, records, len(all))
	assert.Empty(t, faults, "a broker prepares the next file")

	second := contentOf(t, dir, secondFile)
	clear(second[all[len(all)-10].Position:])
	require.Less(t, all[len(all)-10].CommitLogOffset, int64(32768))
	replace(t, dir, secondFile, second)
	_, faults = readAll(t, dir)
	require.Len(t, faults, 1)
	assert.ErrorContains(t, faults[0], "ends without its filler")

	require.NoError(t, os.Remove(filepath.Join(dir, secondFile)))
	_, faults = readAll(t, dir)
	require.Len(t, faults, 1)
	assert.ErrorContains(t, faults[0], "(log offset 16384): the files from here to "+thirdFile+" are missing")

	require.NoError(t, os.Remove(filepath.Join(dir, firstFile)))
	records, faults = readAll(t, dir)
	assert.Empty(t, faults, "a broker deletes its oldest files")
	assert.EqualValues(t, 32768, records[0].CommitLogOffset)
}

func TestListKnowsARenamedFileAndRefusesOthers(t *testing.T) {
	dir := t.TempDir()
	_, err := commitlog.List(dir)
	assert.ErrorContains(t, err, "has no commit-log files")

	replace(t, dir, "notes.txt", []byte("hello"))
	_, err = commitlog.List(filepath.Join(dir, "notes.txt"))
	assert.ErrorContains(t, err, "is not a RocketMQ commit-log file")

	replace(t, dir, "copy.bin", contentOf(t, realStores, "4.5.2/commitlog", secondFile))
	files, err := commitlog.List(filepath.Join(dir, "copy.bin"))
	require.NoError(t, err)
	assert.EqualValues(t, 16384, files[0].Start)
}
