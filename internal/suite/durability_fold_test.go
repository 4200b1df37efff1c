package suite_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

const (
	// smallJournal is a little more than the first, so that a journal fills and grows once, and then has halves of 9 pages.
	smallJournal = 18 * filePage
	// foldPause, in a bubble, holds a fold until all else waits, or for a few commits of a commitSorter.
	foldPause = 7 * time.Nanosecond
)

// These are the kinds of write to a store.
const (
	plainFrame        = "frame"
	frameBesideFold   = "frame with a fold under way"
	frameWithFold     = "frame and background fold at once"
	backgroundFold    = "background fold"
	foldOfFullJournal = "fold of a full journal"
	otherFold         = "other fold"
)

// commitKinds returns the kinds that a run on a small store must meet, and some more that need a background fold.
func commitKinds(more ...string) []string {
	kinds := []string{plainFrame, foldOfFullJournal, otherFold}
	if !mapsAhead {
		return kinds
	}
	return append(append(kinds, frameBesideFold, backgroundFold), more...)
}

// commitSorter tells the kinds apart, from what a store's hooks tell it.
type commitSorter struct {
	full    bool
	folding atomic.Bool
}

func (s *commitSorter) noteFull() { s.full = true }

func (s *commitSorter) noteFold() (ended func()) {
	s.folding.Store(true)
	return func() { s.folding.Store(false) }
}

// next returns the kind of the commit that the writer is making. It first lets a fold that has just begun reach its hook.
func (s *commitSorter) next(toBolt bool) string {
	time.Sleep(time.Nanosecond)
	full := s.full
	s.full = false
	switch {
	case toBolt && full:
		return foldOfFullJournal
	case toBolt:
		return otherFold
	case s.folding.Load():
		return frameBesideFold
	}
	return plainFrame
}

// specimenInFold returns what a kill leaves of a specimen when its n-th background fold has
// written all but its meta page, and later frames have followed.
func specimenInFold(t *testing.T, n int) (killed []byte) {
	synctest.Test(t, func(t *testing.T) {
		r, folds, held, goOn := buildSpecimen(t, 0), 0, make(chan struct{}, 1), make(chan struct{})
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{MaxJournal: 64 * filePage, Fold: func(_ int64, commit func() error) error {
			folds++
			if folds == n {
				held <- struct{}{}
				<-goOn
			}
			return commit()
		}}))
		for commits, beside := 0, 0; beside < 5; commits, beside = commits+1, beside+len(held) {
			require.Less(t, commits, 1000, "no fold begins")
			require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) error { return tx.Put("unread", fmt.Append(nil, commits)) }))
			synctest.Wait()
		}
		metaPages := contentsOf(t, r.path)[:2*filePage]
		close(goOn)
		synctest.Wait()
		killed = contentsOf(t, r.path)
		require.NotEqual(t, metaPages, killed[:2*filePage])
		copy(killed, metaPages)
	})
	return killed
}

// This is the journal that a store gets by itself: 2 MiB, and a page for each small send.
func TestSendsGoOnWhileAFoldIsBlockedUntilTheOtherHalfIsFull(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const framesInHalf, sends = 256, 1200
		r.makeRoomInMap(8 << 20)
		var sent, foldBeganAt atomic.Int64
		goOn := make(chan struct{})
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{Fold: func(_ int64, commit func() error) error {
			foldBeganAt.CompareAndSwap(0, sent.Load())
			<-goOn
			return commit()
		}}))
		send := func() {
			_, err := r.p.Send(t.Context(), numbered("bulk", int(sent.Load()), 10))
			assert.NoError(t, err)
			sent.Add(1)
		}
		for foldBeganAt.Load() == 0 && sent.Load() < sends {
			send()
			synctest.Wait()
		}
		go func() {
			for sent.Load() < sends {
				send()
			}
		}()
		synctest.Wait()
		confirmed := int(sent.Load())
		assert.InDelta(t, framesInHalf, confirmed-int(foldBeganAt.Load()), 1)
		assert.Equal(t, numbersBetween(0, confirmed), r.keptNumbers("bulk"))
		assert.Equal(t, numbersBetween(0, confirmed), openReadOnly(t, storeOf(t, contentsOf(t, r.path))).keptNumbers("bulk"))

		close(goOn)
		synctest.Wait()
		require.Equal(t, numbersBetween(0, sends), r.keptNumbers("bulk"))
	})
}

func TestBackgroundFoldsSweep(t *testing.T) {
	inBubble(t, mq.Options{Retention: -1}, func(t *testing.T, r *rig) {
		const size, step = 1000, 100
		var swept atomic.Int64
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{Fold: func(chunks int64, commit func() error) error {
			swept.Add(chunks)
			return commit()
		}}))
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
		for n := 0; n*size < 48<<20; n += step {
			r.sendNumbered("bulk", n, n+step, size)
			for range step {
				require.NoError(t, r.receive(c).Ack())
			}
		}
		require.Greater(t, swept.Load(), int64(100))
		require.Less(t, r.sizeOnDisk(), int64(40<<20))
	})
}

// Each call that needs bbolt to have everything waits for the fold under way.
func TestCopiesAndChecksDuringAFoldHaveEverything(t *testing.T) {
	calls := map[string]func(*testing.T, *rig) *rig{
		"Verify":  func(t *testing.T, r *rig) *rig { require.NoError(t, r.Verify(t.Context())); return r },
		"Compact": func(t *testing.T, r *rig) *rig { require.NoError(t, r.Compact(t.Context())); return r },
		"Close":   func(_ *testing.T, r *rig) *rig { r.reopen(); return r },
		"Backup": func(t *testing.T, r *rig) *rig {
			var backup bytes.Buffer
			require.NoError(t, r.Backup(t.Context(), &backup))
			return openReadOnly(t, storeOf(t, backup.Bytes()))
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.makeRoomInMap(2 << 20)
				var kinds commitSorter
				require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{MaxJournal: smallJournal, Fold: func(_ int64, commit func() error) error {
					defer kinds.noteFold()()
					time.Sleep(time.Second)
					return commit()
				}}))
				sent := 0
				for beside := 0; beside < 3; sent++ {
					require.Less(t, sent, 100, "no fold begins")
					r.sendNumbered("bulk", sent, sent+1, 10)
					synctest.Wait()
					if kinds.folding.Load() {
						beside++
					}
				}
				require.Equal(t, numbersBetween(0, sent), call(t, r).keptNumbers("bulk"))
			})
		})
	}
}

// A full btrfs has no room even to overwrite.
func TestStoreThatCanCommitNothingOpensAndDelivers(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("killed=", killed), func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				const messages = 3000
				group := mq.ConsumerOptions{Group: "g", Topic: "bulk"}
				r.consumer(group)
				r.sendNumbered("bulk", 0, messages, 10)
				if !killed {
					require.NoError(t, r.Close())
				}
				path, err := filepath.EvalSymlinks(storeOf(t, contentsOf(t, r.path)))
				require.NoError(t, err)
				detach := testhook.Attach(path, testhook.Disk{Commit: func(bool, func() error) error {
					return &fs.PathError{Op: "write", Path: path, Err: syscall.ENOSPC}
				}})
				full := &rig{t: t, path: path, opts: r.opts}
				full.open()
				detach()
				defer func() { _ = full.Close() }()
				require.Equal(t, numbersBetween(0, messages), full.ackAll(full.consumer(group)))
				_, err = full.p.Send(t.Context(), numbered("bulk", messages, 10))
				require.ErrorIs(t, err, mq.ErrFull)
				require.ErrorIs(t, full.Flush(t.Context()), mq.ErrFull)
				require.ErrorIs(t, full.Close(), mq.ErrFull)

				full.open()
				require.Equal(t, numbersBetween(0, messages), full.ackAll(full.consumer(group)), "no ack was stored")
				require.NoError(t, full.Verify(t.Context()))
			})
		})
	}
}
