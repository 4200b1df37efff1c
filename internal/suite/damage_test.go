package suite_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

const filePage = 4096

// harm returns a damaged copy of a store, and says what it did. Most of a file is
// bodies and padding, so it mostly aims at the pages that hold the structure.
func harm(random *rand.Rand, sound []byte) (damaged []byte, how string) {
	var used, headed []int
	for page := range len(sound) / filePage {
		if bytes := sound[page*filePage:][:filePage]; binary.NativeEndian.Uint64(bytes) == uint64(page) {
			used, headed = append(used, page), append(headed, page)
		} else if [filePage]byte(bytes) != [filePage]byte{} {
			used = append(used, page)
		}
	}
	// Of those with a header, these are not the start of a large value.
	tree := slices.DeleteFunc(slices.Clone(headed), func(page int) bool { return binary.NativeEndian.Uint16(sound[page*filePage+10:]) == 1 })
	var framed []int
	for _, frame := range storetest.Frames(sound) {
		framed = append(framed, frame.Start/filePage)
	}
	pages := [][]int{used, headed, tree, framed}[random.IntN(3+min(len(framed), 1))]
	at, damaged := pages[random.IntN(len(pages))]*filePage, bytes.Clone(sound)
	switch dice := random.IntN(10); {
	case dice == 0:
		at += random.IntN(2) * random.IntN(filePage)
		return damaged[:at], fmt.Sprintf("cut at %d", at)
	case dice < 4:
		clear(damaged[at:][:filePage])
		return damaged, fmt.Sprintf("page %d zeroed", at/filePage)
	case dice < 6:
		at += random.IntN(64)
	default:
		at += random.IntN(max(len(bytes.TrimRight(sound[at:][:filePage], "\x00")), 1))
	}
	bit := random.IntN(8)
	damaged[at] ^= 1 << bit
	return damaged, fmt.Sprintf("bit %d of byte %d flipped (page %d + %d)", bit, at, at/filePage, at%filePage)
}

func TestDamagedCopiesGiveRightDataOrErrCorrupt(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const above32MiB = 250 // where Open checks less
	for _, specimen := range []struct {
		name            string
		ballast, copies int
		fold            int // the background fold that is under way, from 1
	}{
		{"closed", 0, scaled(15, 3000), 0},
		{"killed", 0, scaled(15, 2800), 0},
		{"killed in the first fold", 0, scaled(8, 2000), 1},
		{"killed in the third fold", 0, scaled(8, 2000), 3},
		{"large", above32MiB, scaled(2, 200), 0},
	} {
		t.Run(specimen.name, func(t *testing.T) {
			killed, sound := specimenBytes(t, specimen.ballast)
			if specimen.fold > 0 {
				killed = specimenInFold(t, specimen.fold)
			}
			if strings.HasPrefix(specimen.name, "killed") {
				sound = killed
			}
			if strings.HasPrefix(specimen.name, "killed") && specimen.fold < 2 {
				folded := openReadOnly(t, storeOf(t, storetest.WithoutFrames(killed)))
				require.Len(t, folded.bodies("orders"), 100, "the later orders must be only in the journal")
			}
			require.Equal(t, specimen.ballast > 0, len(sound) > 32<<20)
			outcomes := newTally(t)
			for n := range specimen.copies {
				t.Run(fmt.Sprint(n), func(t *testing.T) {
					t.Parallel()
					damaged, how := harm(rand.New(rand.NewPCG(3, uint64(n))), sound)
					defer func() {
						if t.Failed() {
							t.Log(how)
						}
					}()
					synctest.Test(t, func(t *testing.T) {
						path := storeOf(t, damaged)
						if specimen.ballast == 0 || *longRun {
							outcome := judgeSalvage(t, path, specimen.ballast)
							outcomes.add(outcome)
							assert.True(t, outcome != "salvaged nothing" || len(damaged) < len(sound), "only a cut can leave nothing")
						}
						outcomes.add(judgeDamage(t, path, specimen.ballast, n%3 == 1))
					})
				})
			}
		})
	}
}

// tally counts outcomes, and logs them when its test ends.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func newTally(t *testing.T) *tally {
	c := &tally{counts: map[string]int{}}
	t.Cleanup(func() { t.Log(c.counts) })
	return c
}

func (c *tally) add(outcome string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[outcome]++
}

// difference returns what got lacks of want, and what it has besides or out of order.
func difference(want, got []string) (missing, extra []string) {
	for _, name := range got {
		if at := slices.Index(want, name); at < 0 {
			extra = append(extra, name)
		} else {
			missing, want = append(missing, want[:at]...), want[at+1:]
		}
	}
	return append(missing, want...), extra
}

// judgeDamage uses a damaged specimen in every way. Compacting it first must not hide a loss.
func judgeDamage(t *testing.T, path string, ballast int, compactFirst bool) (outcome string) {
	damaged := contentsOf(t, path)
	b, verdict := mq.Open(path, mq.Options{ReadOnly: true, Logger: silentLogger})
	if verdict == nil {
		verdict = b.Verify(t.Context())
		require.NoError(t, b.Close())
	}
	b, err := openSpecimen(path)
	if err != nil {
		require.ErrorIs(t, err, mq.ErrCorrupt)
		require.ErrorIs(t, verdict, mq.ErrCorrupt)
		_, again := openSpecimen(path)
		require.EqualError(t, again, err.Error(), "the lock is released")
		require.True(t, bytes.Equal(damaged, contentsOf(t, path)), "the file is left as it was")
		return "refused by Open"
	}
	defer b.Close()
	succeedsOrIsCorrupt := func(err error) {
		if err != nil {
			assert.ErrorIs(t, err, mq.ErrCorrupt)
		}
	}
	atOpen, err := b.Stats(t.Context())
	succeedsOrIsCorrupt(err)
	if compactFirst {
		succeedsOrIsCorrupt(b.Compact(t.Context()))
	}
	reading, outcome := readSpecimen(b, ballast), "all data right"
	succeedsOrIsCorrupt(b.DeleteTopic(t.Context(), "orders"))
	if ballast > 0 {
		succeedsOrIsCorrupt(b.DeleteTopic(t.Context(), "ballast"))
	}
	succeedsOrIsCorrupt(b.Compact(t.Context())) // which deletes their pages
	for part, err := range reading.errs {
		assert.ErrorIs(t, err, mq.ErrCorrupt, part)
		outcome = "damage reported"
	}
	for part, want := range wantSpecimen(ballast) {
		missing, extra := difference(want, reading.names[part])
		assert.Empty(t, extra, part)
		if len(missing) > 0 && reading.errs[part] == nil {
			// Consumers and Log.Read go on past a damaged record. One that Open met
			// before it was indexed may have lost its topic and keys. Both are counted.
			if atOpen.Damaged == 0 {
				assert.Regexp(t, "^(group|queues)", part, "it silently lacks %v", missing)
			}
			assert.GreaterOrEqual(t, reading.counts, int64(len(missing)), "%s silently lacks %v", part, missing)
			outcome = "damage reported"
		}
	}
	if verdict != nil || outcome != "all data right" {
		assert.ErrorIs(t, verdict, mq.ErrCorrupt, "Verify must find what a reader does: %v", reading.errs)
	}
	return outcome
}

func judgeSalvage(t *testing.T, path string, ballast int) (outcome string) {
	report, err := mq.Salvage(t.Context(), path, path+".new")
	if err != nil {
		require.ErrorIs(t, err, mq.ErrCorrupt)
		require.NoFileExists(t, path+".new")
		return "salvaged nothing"
	}
	b, err := openSpecimen(path + ".new")
	require.NoError(t, err, "Salvage: %v", report)
	defer b.Close()
	assert.NoError(t, b.Verify(t.Context()), "Salvage: %v", report)
	reading := readSpecimen(b, ballast)
	if len(report.Lost) == 0 {
		assert.Empty(t, reading.errs, "Salvage reported no loss")
		for part, want := range wantSpecimen(ballast) {
			missing, extra := difference(want, reading.names[part])
			assert.Empty(t, append(missing, extra...), "Salvage reported no loss, but %s differs", part)
		}
		return "salvaged all"
	}
	for part, err := range reading.errs {
		assert.ErrorIs(t, err, mq.ErrNotFound, "Salvage: %s", part)
	}
	for part, names := range reading.names {
		assert.NotContains(t, strings.Join(names, ","), "(wrong)", "Salvage: %s", part)
	}
	// An order that it saved, and that the group had yet to get, must still come.
	for _, name := range reading.names["topic orders"] {
		if name >= orderName(10) {
			assert.Contains(t, reading.names["group billing"], name, "Salvage: %v", report)
		}
	}
	return "salvaged part"
}

// storeWithOneBadRecord has five orders in one chunk, and the third is damaged.
// If it is killed, they are in a frame that another follows.
func storeWithOneBadRecord(t *testing.T, killed bool, at func(record []byte) int) string {
	r := newRig(t)
	r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
	if killed {
		r.growJournal()
	}
	r.sendNumbered("bulk", 0, 5, 1000)
	require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("later", nil) }))
	raw, err := r.Log().ReadAt(collect(t, r.Messages(t.Context(), "bulk", mq.Earliest))[2].CommitLogOffset)
	require.NoError(t, err)
	record, err := raw.AppendBinary(nil)
	require.NoError(t, err)
	if !killed {
		require.NoError(t, r.Close())
	}
	data := contentsOf(t, r.path)
	if killed {
		folded := openReadOnly(t, storeOf(t, storetest.WithoutFrames(data)))
		require.Empty(t, folded.bodies("bulk"))
	} else {
		for _, frame := range storetest.Frames(data) { // These have been folded.
			clear(data[frame.Start:frame.End])
		}
	}
	require.Equal(t, 1, bytes.Count(data, record))
	data[bytes.Index(data, record)+at(record)] ^= 0x10
	return storeOf(t, data)
}

func TestOneDamagedRecordCostsOneMessage(t *testing.T) {
	t.Parallel()
	places := map[string]func([]byte) int{
		"size":         func([]byte) int { return 2 },
		"queue offset": func([]byte) int { return 27 },
		"body":         func([]byte) int { return 500 },
		"topic":        func(record []byte) int { return bytes.LastIndex(record, []byte("bulk")) },
		"properties":   func(record []byte) int { return len(record) - 3 },
	}
	for name, at := range places {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/killed=%v", name, killed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var logged bytes.Buffer
					r := &rig{t: t, path: storeWithOneBadRecord(t, killed, at)}
					r.opts = mq.Options{UnsafeNoSync: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
					r.open()
					defer func() { require.NoError(t, r.Close()) }()
					require.Equal(t, []int{0, 1, 3, 4}, r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})))
					require.ErrorIs(t, r.Verify(t.Context()), mq.ErrCorrupt)
					require.Equal(t, int64(5), r.send(mq.Message{Topic: "bulk", Body: []byte("next"), Queue: new(int32)}).QueueOffset)

					r.reopen()
					require.Equal(t, []int{0, 1, 3, 4, 0}, r.ackAll(r.consumer(mq.ConsumerOptions{Group: "other", Topic: "bulk"})))
					require.EqualValues(t, 1, r.stats().Damaged)
					synctest.Wait()
					require.Equal(t, 1, strings.Count(logged.String(), "damaged record"))
				})
			})
		}
	}
}

func TestNeighboursThatAreRuinedBeforeTheyAreIndexedAllCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.growJournal()
		r.sendNumbered("bulk", 0, 6, 1000)
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("later", nil) }))
		raw, err := r.Log().ReadAt(collect(t, r.Messages(t.Context(), "bulk", mq.Earliest))[1].CommitLogOffset)
		require.NoError(t, err)
		second, err := raw.AppendBinary(nil)
		require.NoError(t, err)
		data := contentsOf(t, r.path)
		clear(data[bytes.Index(data, second)+500:][:3*len(second)])

		damaged := openReadOnly(t, storeOf(t, data))
		require.EqualValues(t, 4, damaged.stats().Damaged)
	})
}

func TestSalvageSaysWhatItLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := storeWithOneBadRecord(t, false, func([]byte) int { return 500 })
		before := contentsOf(t, from)
		r := &rig{t: t, path: from + ".new"}
		report, err := mq.Salvage(t.Context(), from, r.path)
		require.NoError(t, err)
		require.EqualValues(t, 4, report.Records)
		require.Contains(t, report.Lost, `topic "bulk", queue 0, offsets 2 to 2`)
		require.True(t, bytes.Equal(before, contentsOf(t, from)))

		_, err = mq.Salvage(t.Context(), from, r.path)
		require.ErrorIs(t, err, os.ErrExist)
		r.open()
		defer r.Close()
		_, err = mq.Salvage(t.Context(), r.path, from+".other")
		require.ErrorIs(t, err, mq.ErrLocked)
		require.NoError(t, r.Verify(t.Context()))
		var offsets []int64
		for _, record := range collect(t, r.Messages(t.Context(), "bulk", mq.Earliest)) {
			offsets = append(offsets, record.QueueOffset)
		}
		require.Equal(t, []int64{0, 1, 3, 4}, offsets)
	})
}

func TestSalvageNeedsNoMetaPage(t *testing.T) {
	_, data := specimenBytes(t, 0)
	clear(data[:2*filePage])
	synctest.Test(t, func(t *testing.T) {
		path := storeOf(t, data)
		require.Equal(t, "salvaged part", judgeSalvage(t, path, 0))
		require.Equal(t, "refused by Open", judgeDamage(t, path, 0, false))
		b, err := mq.Open(path+".new", mq.Options{ReadOnly: true})
		require.NoError(t, err)
		defer b.Close()
		require.Len(t, collect(t, b.Messages(t.Context(), "orders", mq.Earliest)), specimenOrders)
	})
}

func TestFilesThatAreNoStoreAreLeftAlone(t *testing.T) {
	for name, data := range map[string][]byte{
		"empty": {}, "text": []byte("not a store\n"), "zeros": make([]byte, 1<<16), "noise": noiseFor("file", 1<<16),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := storeOf(t, data)
				require.Equal(t, "salvaged nothing", judgeSalvage(t, path, 0))
				require.Equal(t, "refused by Open", judgeDamage(t, path, 0, false))
			})
		})
	}
}

// Until its mark is written, a commit with a damaged meta page looks like one that
// was never finished, and is lost in silence. Close leaves no such commit.
func TestDamagedMetaPageCostsTheLastCommitOnlyJustBeforeAKill(t *testing.T) {
	inBubble(t, mq.Options{}, requireMetaPageCostsTheLastCommit)
}

func requireMetaPageCostsTheLastCommit(t *testing.T, r *rig) {
	r.sendText("orders", "a", "b")
	killed := contentsOf(t, r.path)
	require.NoError(t, r.Close())
	withoutMetaPage := func(data []byte) (found []string) {
		for page := range 2 {
			damaged := bytes.Clone(data)
			clear(damaged[page*filePage:][:filePage])
			reader := &rig{t: t, path: storeOf(t, damaged), opts: mq.Options{UnsafeNoSync: true}}
			reader.open()
			found = append(found, strings.Join(reader.bodies("orders"), ""))
			require.NoError(t, reader.Close())
		}
		return found
	}
	require.ElementsMatch(t, []string{"a", "ab"}, withoutMetaPage(killed))
	require.Equal(t, []string{"ab", "ab"}, withoutMetaPage(contentsOf(t, r.path)))
}

func TestFileCutWhileOpenGivesErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, path: t.TempDir() + "/queue.db", opts: mq.Options{UnsafeNoSync: true, Logger: silentLogger}}
		r.open()
		defer r.Close()
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
		r.sendNumbered("bulk", 0, 200, 1000)
		if err := os.Truncate(r.path, 2*filePage); err != nil {
			t.Skip("this system cuts no mapped file:", err)
		}
		_, err := c.Receive(t.Context())
		require.ErrorIs(t, err, mq.ErrCorrupt)
		require.ErrorIs(t, r.Verify(t.Context()), mq.ErrCorrupt)
		_, err = r.p.Send(t.Context(), numbered("bulk", 0, 10))
		require.True(t, errors.Is(err, mq.ErrCorrupt) || errors.Is(err, mq.ErrFailed), err)
		time.Sleep(time.Minute)
		require.Error(t, r.Close())
	})
}
