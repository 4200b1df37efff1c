package store

import (
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

const framesInHalf = 8

// gatedStore has a small journal, and background folds that wait before and after their commits.
type gatedStore struct {
	*Store
	t    *testing.T
	want contents
	gate chan error // Each value lets a fold take one step, or fail there.
}

// withGatedStore starts with 20 records in 20 chunks, which are indexed, and an empty journal.
func withGatedStore(t *testing.T, test func(*testing.T, *gatedStore)) {
	synctest.Test(t, func(t *testing.T) {
		g := &gatedStore{Store: openForTest(t, newPath(t), Options{}), t: t, gate: make(chan error)}
		defer close(g.gate)
		g.want = contents{map[string]string{}, map[int64]record.Record{}, g.Head()}
		g.SetHooks(testhook.Disk{MaxJournal: 2 * framesInHalf * pageSize, Fold: func(_ int64, commit func() error) error {
			if err := <-g.gate; err != nil {
				return err
			} else if err := commit(); err != nil {
				return err
			}
			return <-g.gate
		}})
		if leastMap() == 0 { // A background fold needs room in the map, which this takes to 8 MiB.
			for _, value := range [][]byte{make([]byte, 4<<20), nil} {
				require.NoError(t, g.Write(func(b *Batch) Head {
					b.Fold()
					b.SetValue("ballast", value)
					return g.want.head
				}))
			}
		}
		require.NoError(t, g.commit(func(*Batch) {})) // which makes the journal
		for range 19 {
			require.NoError(t, g.commit(func(b *Batch) {
				b.Fold()
				g.want.head.Indexed = g.want.head.End
			}))
		}
		test(t, g)
	})
}

// commit adds a record, changes a value, and does more.
func (g *gatedStore) commit(more func(*Batch)) error {
	before := g.want.clone()
	err := g.Write(func(b *Batch) Head {
		r, key := recordAt(g.want.head.End, 100), modelKey(len(g.want.records)%5)
		b.Append(r)
		b.EndChunk()
		b.SetValue(key, r)
		g.want.records[g.want.head.End], g.want.values[key] = r, string(r)
		g.want.head.End += int64(len(r))
		more(b)
		return g.want.head
	})
	if err != nil {
		g.want = before
	}
	return err
}

func (g *gatedStore) addFrames(n int) {
	for range n {
		require.NoError(g.t, g.commit(func(*Batch) {}))
	}
}

func (g *gatedStore) endFold() {
	g.gate <- nil
	g.gate <- nil
	synctest.Wait()
}

// requireWhole reads the store, and what a kill would leave of it.
func (g *gatedStore) requireWhole() {
	g.t.Helper()
	synctest.Wait()
	killed, err := g.openCopy(func([]byte) {})
	require.NoError(g.t, err)
	defer killed.Close()
	require.Equal(g.t, g.want.head, killed.Head())
	for _, s := range []*Store{g.Store, killed} {
		require.NoError(g.t, s.Read(func(snapshot *Snapshot) { g.want.compare(g.t, rand.New(rand.NewPCG(1, 0)), snapshot) }))
	}
}

func (g *gatedStore) openCopy(harm func(file []byte)) (*Store, error) {
	file, err := os.ReadFile(g.path)
	require.NoError(g.t, err)
	harm(file)
	path := newPath(g.t)
	require.NoError(g.t, os.WriteFile(path, file, 0o600))
	return Open(path, Options{ReadOnly: true})
}

// replaceChunks deletes the first chunk, and rewrites the next two so that a fold joins them.
func (g *gatedStore) replaceChunks(b *Batch) {
	for n, from := 0, int64(0); n < 3; n++ {
		chunk := b.ChunkAt(from)
		var survivors []record.Record
		for offset := range chunk.Records() {
			if n == 0 {
				delete(g.want.records, offset)
			} else {
				survivors = append(survivors, g.want.records[offset])
			}
		}
		from = chunk.Key + 1
		b.ReplaceChunk(chunk.Key, survivors)
	}
}

func TestCommitsGoOnBesideAFoldUntilTheOtherHalfIsFull(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		g.addFrames(framesInHalf)
		for range 5 { // The ring turns.
			g.requireWhole()
			g.addFrames(int(g.journal.size-g.journal.usedWith(0)) / pageSize)
			require.GreaterOrEqual(t, g.folding.since.rows, int64(framesInHalf-2))
			g.requireWhole()
			waiting := make(chan error, 1)
			go func() { waiting <- g.commit(func(*Batch) {}) }()
			g.gate <- nil
			synctest.Wait()
			require.Empty(t, waiting, "a frame was written over one whose fold may not be on disk")
			g.gate <- nil
			require.NoError(t, <-waiting)
			for g.folding == nil {
				g.addFrames(1)
			}
		}
	})
}

func TestReplacedChunksAreRightAtEachStepOfABackgroundFold(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		for range 3 {
			require.NoError(t, g.commit(g.replaceChunks))
			require.NotNil(t, g.folding)
			for range 2 {
				g.requireWhole()
				g.addFrames(1)
				g.requireWhole()
				g.gate <- nil
			}
			g.requireWhole()
			g.addFrames(1)
			g.requireWhole()
		}
		audit, err := g.BeginAudit()
		require.NoError(t, err)
		require.NoError(t, audit.Run(func(*Snapshot) {}))
	})
}

func TestFramesAreNotLaidOverChunksThatALostFoldHadJoined(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		require.NoError(t, g.commit(g.replaceChunks))
		g.endFold()
		require.NoError(t, g.commit(g.replaceChunks))
		_, err := g.openCopy(func(file []byte) { clear(file[g.view.txID%2*pageSize:][:pageSize]) })
		require.ErrorIs(t, err, errs.Corrupt)
	})
}

func TestBackgroundFoldWithoutRoomLeavesItsFramesToTheNext(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		require.NoError(t, g.commit(g.replaceChunks))
		g.addFrames(3)
		g.gate <- syscall.ENOSPC
		g.requireWhole()
		require.NoError(t, g.commit(g.replaceChunks))
		require.True(t, g.journal.isEmpty())
		g.requireWhole()
	})
}

func TestOtherFailureOfABackgroundFoldFailsTheNextWrite(t *testing.T) {
	for name, steps := range map[string][]error{"before": {syscall.EIO}, "after": {nil, syscall.EIO}, "no room after": {nil, syscall.ENOSPC}} {
		t.Run(name, func(t *testing.T) {
			withGatedStore(t, func(t *testing.T, g *gatedStore) {
				g.addFrames(framesInHalf + 2)
				for _, step := range steps {
					g.gate <- step
				}
				synctest.Wait()
				for range 2 {
					require.ErrorIs(t, g.commit(func(*Batch) {}), errs.Failed)
					g.requireWhole()
				}
			})
		})
	}
}

func TestMarkFollowsTheFramesBesideAFoldAndOutlastsItsMetaPage(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		g.addFrames(framesInHalf + 2)
		time.Sleep(time.Second)
		require.Equal(t, g.Commits(), markOf(t, g.path))
		g.gate <- nil
		synctest.Wait()
		require.Equal(t, g.Commits(), markOf(t, g.path))
	})
}

func TestFoldThatMayMapTheFileAgainIsInLine(t *testing.T) {
	withGatedStore(t, func(t *testing.T, g *gatedStore) {
		require.True(t, g.canFoldInBackground(overlaySize{}))
		g.file.space.size = g.file.mapped() - MinFree
		require.False(t, g.canFoldInBackground(overlaySize{}))
	})
}
