package suite_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
	"github.com/mq/mq/internal/testhook"
)

// growJournal commits until the journal has been full, and the next has taken its first frame.
func (r *rig) growJournal() {
	r.t.Helper()
	full, ready := false, make(chan struct{}, 1)
	require.NoError(r.t, testhook.Of(r.Broker).SetDisk(testhook.Disk{
		JournalFull: func() { full = true },
		Commit: func(toBolt bool, commit func() error) error {
			if full && !toBolt && len(ready) == 0 {
				ready <- struct{}{}
			}
			return commit()
		},
	}))
	for n := 0; len(ready) == 0; n++ {
		require.Less(r.t, n, 10_000, "the journal never fills")
		require.NoError(r.t, r.Update(context.Background(), func(tx *mq.Tx) error { return tx.Put("unread", fmt.Append(nil, n)) }))
	}
	require.NoError(r.t, testhook.Of(r.Broker).SetDisk(testhook.Disk{}))
}

func openReadOnly(t testing.TB, path string) *rig {
	t.Helper()
	b, err := mq.Open(path, mq.Options{ReadOnly: true, Logger: silentLogger})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return &rig{Broker: b, t: t, path: path}
}

// salvaged returns the store that Salvage makes of a file, and what it lost.
func salvaged(t *testing.T, data []byte) (*rig, []string) {
	t.Helper()
	path := storeOf(t, data)
	report, err := mq.Salvage(t.Context(), path, path+".new")
	require.NoError(t, err)
	r := openReadOnly(t, path+".new")
	require.NoError(t, r.Verify(t.Context()))
	return r, report.Lost
}

// storeWithFrames has the messages 0 to 4 in "bulk", each in a frame of its own, and none of them folded.
func storeWithFrames(t *testing.T) (r *rig, killed []byte, frames []storetest.Frame) {
	r = newRig(t)
	require.NoError(t, r.CreateTopic(t.Context(), "bulk", mq.TopicOptions{Queues: 1}))
	r.growJournal()
	for n := range 5 {
		r.sendNumbered("bulk", n, n+1, 6000)
	}
	killed = contentsOf(t, r.path)
	require.Empty(t, openReadOnly(t, storeOf(t, storetest.WithoutFrames(killed))).bodies("bulk"))
	frames = storetest.Frames(killed)
	return r, killed, frames[len(frames)-5:]
}

func TestReadersSeeWhatIsOnlyInTheJournal(t *testing.T) {
	killed, _ := specimenBytes(t, 0)
	require.Len(t, openReadOnly(t, storeOf(t, storetest.WithoutFrames(killed))).bodies("orders"), 100)
	requireReadersSeeAll(t, killed)
}

func TestCopiesOfALiveStoreHaveWhatIsOnlyInTheJournal(t *testing.T) {
	r, _, _ := storeWithFrames(t)
	require.NoError(t, r.Verify(t.Context()))
	var backup bytes.Buffer
	require.NoError(t, r.Backup(t.Context(), &backup))
	require.Equal(t, numbersBetween(0, 5), openReadOnly(t, storeOf(t, backup.Bytes())).keptNumbers("bulk"))

	r, _, _ = storeWithFrames(t)
	require.NoError(t, r.Compact(t.Context()))
	require.Equal(t, numbersBetween(0, 5), openReadOnly(t, storeOf(t, contentsOf(t, r.path))).keptNumbers("bulk"))
}

// killedAfter returns the file of storeWithFrames as a kill leaves it some time after the last commit.
func killedAfter(t *testing.T, idle time.Duration) (killed []byte, frames []storetest.Frame) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r, _, frames = storeWithFrames(t)
		time.Sleep(idle)
		killed = contentsOf(t, r.path)
	})
	return killed, frames
}

func TestDamagedLastFramesAreReportedASecondLater(t *testing.T) {
	killed, frames := killedAfter(t, time.Second)
	for first := range frames {
		damaged := bytes.Clone(killed)
		clear(damaged[frames[first].Start:frames[4].End])
		for _, readOnly := range []bool{false, true} {
			_, err := mq.Open(storeOf(t, damaged), mq.Options{ReadOnly: readOnly})
			require.ErrorIs(t, err, mq.ErrCorrupt)
		}
		rescued, lost := salvaged(t, damaged)
		require.Regexp(t, `^commits \d+ to \d+$`, lost[0])
		require.Len(t, rescued.bodies("bulk"), first)
	}
}

func TestDamagedRecordInAMarkedLastFrameCostsOnlyItself(t *testing.T) {
	damaged, frames := killedAfter(t, time.Second)
	damaged[frames[4].End-3000] ^= 1
	r := openReadOnly(t, storeOf(t, damaged))
	require.EqualValues(t, 1, r.stats().Damaged)
	require.ErrorIs(t, r.Verify(t.Context()), mq.ErrCorrupt)
	rescued, lost := salvaged(t, damaged)
	require.NotEmpty(t, lost)
	require.Equal(t, numbersBetween(0, 4), rescued.keptNumbers("bulk"))
}

// Each copy is of a kill at another moment of uneven traffic, with damage to its latest frames or to a meta page.
func TestDamageToWhatWasConfirmedASecondAgoIsReported(t *testing.T) {
	t.Parallel()
	outcomes := newTally(t)
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		r.makeRoomInMap(2 << 20)
		random := rand.New(rand.NewPCG(12, 0))
		var sentAt []time.Time
		var kinds commitSorter
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{MaxJournal: smallJournal, Fold: func(_ int64, commit func() error) error {
			defer kinds.noteFold()()
			time.Sleep(1200*time.Millisecond + foldPause)
			return commit()
		}}))
		for range scaled(40, 800) {
			for range 1 + random.IntN(4) {
				size := 100 + random.IntN(6000)
				if random.IntN(40) == 0 {
					size = 140_000 // too large for a frame
				}
				r.sendNumbered("bulk", len(sentAt), len(sentAt)+1, size)
				sentAt = append(sentAt, time.Now())
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			}
			time.Sleep(time.Duration(random.IntN(2)) * time.Second)
			synctest.Wait()
			old, _ := slices.BinarySearchFunc(sentAt, time.Now().Add(-time.Second), time.Time.Compare)
			outcome := judgeDamagedEnd(t, harmTheEnd(random, contentsOf(t, r.path)), old, len(sentAt))
			outcomes.add(outcome)
			if kinds.folding.Load() {
				outcomes.add("with a fold under way")
			}
		}
	})
	require.Zero(t, outcomes.counts["lost older sends in silence"])
	require.Positive(t, outcomes.counts["reported"])
	require.Positive(t, outcomes.counts["with a fold under way"])
}

// harmTheEnd flips a bit, or puts zeros or noise over up to 64 KiB.
func harmTheEnd(random *rand.Rand, file []byte) []byte {
	at, size := random.IntN(2)*filePage, filePage
	if frames := storetest.Frames(file); len(frames) > 0 && random.IntN(4) > 0 {
		at, size = frames[max(len(frames)-1-random.IntN(4), 0)].Start, filePage<<random.IntN(5)
	}
	switch extent := file[at:min(at+size, len(file))]; random.IntN(3) {
	case 0:
		extent[random.IntN(200)] ^= 1 << random.IntN(8)
	case 1:
		clear(extent)
	default:
		copy(extent, noiseFor("extent", size))
	}
	return file
}

// judgeDamagedEnd is for a file with some sends, of which the old ones are more than a second old.
func judgeDamagedEnd(t *testing.T, damaged []byte, old, sent int) (outcome string) {
	path := storeOf(t, damaged)
	defer os.RemoveAll(filepath.Dir(path))
	report, err := mq.Salvage(t.Context(), path, path+".new")
	require.NoError(t, err)
	if len(report.Lost) == 0 && report.Records < int64(old) {
		return "lost older sends in silence"
	}
	b, err := mq.Open(path, mq.Options{ReadOnly: true, Logger: silentLogger})
	if err == nil {
		defer b.Close()
		err = b.Verify(t.Context())
	}
	if err != nil {
		require.ErrorIs(t, err, mq.ErrCorrupt)
		return "reported"
	}
	switch found := len((&rig{Broker: b, t: t}).bodies("bulk")); {
	case found < old:
		return "lost older sends in silence"
	case found < sent:
		return "lost sends of the last second"
	}
	return "lost nothing"
}

func TestTornLastFrameIsAnUnconfirmedCommit(t *testing.T) {
	killed, frames := killedAfter(t, 0)
	for at := frames[4].Start; at < frames[4].End; at += sectorSize {
		torn := bytes.Clone(killed)
		copy(torn[at:], noiseFor("stale", sectorSize))
		rescued, lost := salvaged(t, torn)
		require.Empty(t, lost)
		require.Equal(t, numbersBetween(0, 4), rescued.keptNumbers("bulk"))

		r := &rig{t: t, path: storeOf(t, torn), opts: mq.Options{UnsafeNoSync: true}}
		r.open()
		require.NoError(t, r.Verify(t.Context()))
		r.sendNumbered("bulk", 5, 6, 10)
		again := openReadOnly(t, storeOf(t, contentsOf(t, r.path)))
		require.NoError(t, r.Close())
		require.Equal(t, []int{0, 1, 2, 3, 5}, again.keptNumbers("bulk"))
	}
}

func TestDamagedFrameBeforeGoodOnesIsReported(t *testing.T) {
	r, killed, frames := storeWithFrames(t)
	file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	// Each field of the header is damaged in turn, and then the rows.
	for i, offset := range []int{0, 4, 8, 23, 27, 31, 32, 40} {
		at, damaged := frames[i%4].Start+offset, bytes.Clone(killed)
		damaged[at] ^= 1
		for _, readOnly := range []bool{false, true} {
			_, err := mq.Open(storeOf(t, damaged), mq.Options{ReadOnly: readOnly})
			require.ErrorIs(t, err, mq.ErrCorrupt)
		}
		rescued, lost := salvaged(t, damaged)
		require.Regexp(t, `^commits \d+ to \d+$`, lost[0])
		require.Equal(t, slices.Delete(numbersBetween(0, 5), i%4, i%4+1), rescued.keptNumbers("bulk"))

		_, err = file.WriteAt(damaged[at:at+1], int64(at))
		require.NoError(t, err)
		require.ErrorIs(t, r.Verify(t.Context()), mq.ErrCorrupt)
		_, err = file.WriteAt(killed[at:at+1], int64(at))
		require.NoError(t, err)
	}
}

func TestDamagedFrameBeforeATornOneIsReported(t *testing.T) {
	damaged, frames := killedAfter(t, 0)
	damaged[frames[3].Start] ^= 1
	damaged[frames[4].End-1] ^= 1
	_, err := mq.Open(storeOf(t, damaged), mq.Options{})
	require.ErrorIs(t, err, mq.ErrCorrupt)
	rescued, lost := salvaged(t, damaged)
	require.NotEmpty(t, lost)
	require.Equal(t, numbersBetween(0, 3), rescued.keptNumbers("bulk"))
}

func TestSalvageReportsAJournalThatIsCutOff(t *testing.T) {
	killed, _ := specimenBytes(t, 0)
	frames := storetest.Frames(killed)
	path := storeOf(t, killed[:frames[len(frames)-10].Start])
	report, err := mq.Salvage(t.Context(), path, path+".new")
	require.NoError(t, err)
	require.NotEmpty(t, report.Lost)
}

// The open broker reads such a record from memory, but a kill would lose it.
func TestDamagedRecordInAFrameIsReportedAndCostsOnlyItself(t *testing.T) {
	r, damaged, frames := storeWithFrames(t)
	at := frames[2].End - 3000
	damaged[at] ^= 1
	require.ErrorIs(t, openReadOnly(t, storeOf(t, damaged)).Verify(t.Context()), mq.ErrCorrupt)
	rescued, lost := salvaged(t, damaged)
	require.Contains(t, lost, `topic "bulk", queue 0, offsets 2 to 2`)
	require.Equal(t, []int{0, 1, 3, 4}, rescued.keptNumbers("bulk"))

	file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteAt(damaged[at:at+1], int64(at))
	require.NoError(t, err)
	require.ErrorIs(t, r.Verify(t.Context()), mq.ErrCorrupt)
}

// A damaged newest meta page looks like a fold that was never finished. That may
// cost the fold's own batch in silence, if it is the last commit, but never a frame.
func TestDamagedMetaPageLosesNoFrameInSilence(t *testing.T) {
	t.Parallel()
	for _, maxJournal := range []int64{0, smallJournal} { // The small one is folded in the background.
		requireMetaPageLosesNoFrame(t, maxJournal)
	}
}

func requireMetaPageLosesNoFrame(t *testing.T, maxJournal int64) {
	synctest.Test(t, func(t *testing.T) {
		r, folded, refused := newRig(t), false, 0
		require.NoError(t, r.CreateTopic(t.Context(), "bulk", mq.TopicOptions{}))
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{MaxJournal: maxJournal, Commit: func(toBolt bool, commit func() error) error {
			folded = toBolt
			return commit()
		}}))
		for n := range 30 {
			size := 5000
			if n == 20 || n == 25 {
				size = 600_000 // It folds a journal that is not full, which is then used again.
			}
			r.sendNumbered("bulk", n, n+1, size)
			synctest.Wait()
			for page := range 2 {
				damaged := contentsOf(t, r.path)
				clear(damaged[page*filePage:][:filePage])
				b, err := mq.Open(storeOf(t, damaged), mq.Options{ReadOnly: true})
				if err != nil {
					require.ErrorIs(t, err, mq.ErrCorrupt)
					refused++
					rescued, lost := salvaged(t, damaged)
					require.NotEmpty(t, lost)
					require.Equal(t, numbersBetween(0, n+1), rescued.keptNumbers("bulk"), lost)
					continue
				}
				found := len((&rig{Broker: b, t: t}).bodies("bulk"))
				require.NoError(t, b.Close())
				require.True(t, found == n+1 || folded && found == n, "%d of %d messages are left", found, n+1)
			}
		}
		require.Positive(t, refused)
	})
}

// The body has one of the store's own frames, at the start of a page.
func TestBodyThatContainsAFrameIsNotTakenForOne(t *testing.T) {
	synctest.Test(t, requireBodyIsNotTakenForAFrame)
}

func requireBodyIsNotTakenForAFrame(t *testing.T) {
	r, killed, frames := storeWithFrames(t)
	frame, p := killed[frames[2].Start:frames[2].End], r.plainProducer()
	padding, sent := filePage, 5
	for aligned := false; !aligned; sent++ {
		require.Less(t, sent, 10)
		_, err := p.Send(t.Context(), mq.Message{Topic: "bulk", Body: slices.Concat(make([]byte, padding), frame)})
		require.NoError(t, err)
		killed = contentsOf(t, r.path)
		past := bytes.LastIndex(killed, frame) % filePage
		aligned = past == 0
		padding = filePage + (padding-past)%filePage
	}
	require.NoError(t, r.Verify(t.Context()))
	require.Len(t, openReadOnly(t, storeOf(t, killed)).bodies("bulk"), sent)
	rescued, lost := salvaged(t, killed)
	require.Empty(t, lost)
	require.Len(t, rescued.bodies("bulk"), sent)

	// The frame around it may be torn, and then nothing says that it is a body.
	frames = storetest.Frames(killed)
	clear(killed[frames[len(frames)-1].Start:][:sectorSize])
	require.Len(t, openReadOnly(t, storeOf(t, killed)).bodies("bulk"), sent-1)
}

func TestStoreWithOneMessageIsSmall(t *testing.T) {
	r := newRig(t, mq.Options{})
	r.sendText("orders", "a")
	require.NoError(t, r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "orders"})).Ack())
	for range 5 {
		require.NoError(t, r.Flush(t.Context()))
		require.Less(t, len(contentsOf(t, r.path)), 1<<20)
		r.reopen()
	}
}
