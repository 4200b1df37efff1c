package suite_test

import (
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// doomedRig is a rig whose store need not be sound at the end.
func doomedRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "queue.db"), opts: mq.Options{UnsafeNoSync: true, Logger: silentLogger}}
	r.open()
	t.Cleanup(func() { _ = r.Close() })
	r.sendText("t", "old")
	return r
}

func needChangeableOpenFiles(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("an open store cannot be moved, deleted or cut here")
	}
}

func TestCompactLeavesAloneAStoreThatTookItsPath(t *testing.T) {
	needChangeableOpenFiles(t)
	for _, when := range []string{"before", "during"} {
		t.Run(when, func(t *testing.T) {
			r := doomedRig(t)
			other := &rig{t: t, path: r.path, opts: r.opts}
			replace := func(int64, int64) {
				if other.Broker == nil {
					require.NoError(t, os.Rename(r.path, r.path+".moved"))
					other.open()
					other.sendText("t", "new")
				}
			}
			if when == "before" {
				replace(0, 0)
			}
			require.Error(t, r.Compact(mq.WithProgress(t.Context(), replace)))
			other.reopen()
			require.Equal(t, []string{"new"}, other.bodies("t"))
			require.NoError(t, other.Close())

			r.sendText("t", "moved")
			r.path += ".moved"
			r.reopen()
			require.Equal(t, []string{"old", "moved"}, r.bodies("t"))
		})
	}
}

func TestNothingIsConfirmedOnceTheFileIsGone(t *testing.T) {
	needChangeableOpenFiles(t)
	for name, change := range map[string]func(path string) error{
		"deleted":  os.Remove,
		"replaced": func(path string) error { return os.Rename(storeOf(t, contentsOf(t, path)), path) },
	} {
		t.Run(name, func(t *testing.T) {
			r := doomedRig(t)
			ways := r.waysToStore()
			require.NoError(t, change(r.path))
			assert.Error(t, r.Verify(t.Context()), "Verify")
			for name, store := range ways {
				assert.ErrorIs(t, store(textMessage("lost")), mq.ErrFailed, name)
			}
			assert.Error(t, r.Compact(t.Context()), "Compact")
			assert.ErrorIs(t, r.Close(), mq.ErrFailed)
		})
	}
}

func TestEachCallSurvivesAFileCutToNothing(t *testing.T) {
	needChangeableOpenFiles(t)
	for name, call := range map[string]func(*rig, *mq.Consumer) error{
		"Send":     func(r *rig, _ *mq.Consumer) error { return errorOnly(r.p.Send(t.Context(), textMessage("x"))) },
		"Receive":  func(_ *rig, c *mq.Consumer) error { return errorOnly(c.Receive(t.Context())) },
		"Messages": func(r *rig, _ *mq.Consumer) error { return firstErrorOf(r.Messages(t.Context(), "t", mq.Earliest)) },
		"Lookup":   func(r *rig, _ *mq.Consumer) error { return firstErrorOf(r.Lookup(t.Context(), "t", "k")) },
		"ReadAt":   func(r *rig, _ *mq.Consumer) error { return errorOnly(r.Log().ReadAt(0)) },
		"Verify":   func(r *rig, _ *mq.Consumer) error { return r.Verify(t.Context()) },
		"Compact":  func(r *rig, _ *mq.Consumer) error { return r.Compact(t.Context()) },
		"Backup":   func(r *rig, _ *mq.Consumer) error { return r.Backup(t.Context(), io.Discard) },
		"Close":    func(r *rig, _ *mq.Consumer) error { return r.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := doomedRig(t)
			r.reopen()
			c := r.worker(mq.ConsumerOptions{})
			require.NoError(t, os.Truncate(r.path, 0))
			require.ErrorContains(t, call(r, c), "cut to 0 bytes")
			require.Error(t, r.Close())
		})
	}
}

func TestASecondOpenByAnotherNameIsLocked(t *testing.T) {
	r := newRig(t)
	t.Run("hard", func(t *testing.T) {
		if err := os.Link(r.path, r.path+"hard"); err != nil {
			t.Skip("this system makes no hard link:", err)
		}
		require.ErrorIs(t, errorOnly(mq.Open(r.path+"hard", mq.Options{ReadOnly: true})), mq.ErrLocked)
	})
	t.Run("symbolic", func(t *testing.T) {
		symlinkOrSkip(t, r.path, r.path+"symbolic")
		require.ErrorIs(t, errorOnly(mq.Open(r.path+"symbolic", mq.Options{})), mq.ErrLocked)
	})
}

func TestAPanicInACommitIsNotCalledDamage(t *testing.T) {
	for _, noJournal := range []bool{false, true} {
		r := doomedRig(t)
		broken := false
		require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{NoJournal: noJournal, Commit: func(_ bool, commit func() error) error {
			if broken {
				panic("a mistake")
			}
			return commit()
		}}))
		broken = true
		_, err := r.p.Send(t.Context(), textMessage("new"))
		require.ErrorIs(t, err, mq.ErrFailed)
		require.NotErrorIs(t, err, mq.ErrCorrupt)
		require.ErrorContains(t, err, "a mistake")
		require.ErrorContains(t, err, "outside_test.go", "the stack is missing")
		require.Error(t, r.Close())
		r.open()
		require.Equal(t, []string{"old"}, r.bodies("t"))
	}
}

func TestAFailureOfTheTemporaryCopyLeavesTheBrokerWorking(t *testing.T) {
	for name, makeCopy := range map[string]func(*rig) error{
		"Compact": func(r *rig) error { return r.Compact(t.Context()) },
		"Backup":  func(r *rig) error { return r.Backup(t.Context(), io.Discard) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for failing := 1; ; failing++ {
				commits := 0
				require.NoError(t, testhook.Of(r.Broker).SetDisk(testhook.Disk{CopyCommit: func(commit func() error) error {
					commits++
					if commits == failing {
						return syscall.EIO
					}
					return commit()
				}}))
				r.sendText("t", "x")
				err := makeCopy(r)
				if commits < failing {
					require.NoError(t, err)
					require.Greater(t, failing, 1, "no commit failed")
					require.Len(t, r.bodies("t"), failing)
					return
				}
				require.ErrorIs(t, err, syscall.EIO)
				require.NotErrorIs(t, err, mq.ErrFailed)
				requireNoScratch(t, r.path)
			}
		})
	}
}

func TestAStoreTooLargeToMapIsNotCalledDamaged(t *testing.T) {
	if bits.UintSize != 32 || runtime.GOOS == "windows" {
		t.Skip("it needs a 32-bit program and sparse files")
	}
	r := doomedRig(t)
	require.NoError(t, r.Close())
	require.NoError(t, os.Truncate(r.path, 3<<30))
	_, err := mq.Open(r.path, mq.Options{})
	require.ErrorIs(t, err, mq.ErrTooLarge)
	require.NotErrorIs(t, err, mq.ErrCorrupt)
}
