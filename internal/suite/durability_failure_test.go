package suite_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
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

// commitFault is one way for a commit to go wrong.
type commitFault struct {
	name   string
	stored bool // the commit reaches the file all the same
	cause  error
	want   error
}

var commitFaults = []commitFault{
	{"no room", false, syscall.ENOSPC, mq.ErrFull},
	{"error before", false, syscall.EIO, mq.ErrFailed},
	{"error after", true, syscall.EIO, mq.ErrFailed},
	{"no room after", true, syscall.ENOSPC, mq.ErrFailed},
}

// injection fails one commit or background fold. It says whether it has, and if so of what kind.
type injection struct {
	atomic.Bool
	kind string

	t     *testing.T
	fault commitFault
	left  atomic.Int64
	only  string // the one kind that counts, unless it is empty
}

func (f commitFault) at(t *testing.T, n int) *injection {
	i := &injection{t: t, fault: f}
	i.left.Store(int64(n))
	return i
}

func (i *injection) run(kind string, commit func() error) error {
	if i.only != "" && kind != i.only || i.left.Add(-1) != 0 {
		return commit()
	}
	i.kind = kind
	i.Store(true)
	if i.fault.stored {
		assert.NoError(i.t, commit())
	}
	return &fs.PathError{Op: "write", Path: "queue.db", Err: i.fault.cause}
}

// inject fails the n-th commit from now.
func (f commitFault) inject(t *testing.T, b *mq.Broker, n int) *injection {
	struck := f.at(t, n)
	require.NoError(t, wrapCommits(b, func(commit func() error) error { return struck.run("", commit) }))
	return struck
}

// injectAmongFolds also counts the background folds, which it makes frequent and slow.
func (f commitFault) injectAmongFolds(t *testing.T, b *mq.Broker, n int, only string) *injection {
	struck, kinds := f.at(t, n), new(commitSorter)
	struck.only = only
	require.NoError(t, testhook.Of(b).SetDisk(testhook.Disk{
		MaxJournal:  smallJournal,
		JournalFull: kinds.noteFull,
		Commit:      func(toBolt bool, commit func() error) error { return struck.run(kinds.next(toBolt), commit) },
		Fold: func(_ int64, commit func() error) error {
			defer kinds.noteFold()()
			time.Sleep(foldPause)
			return struck.run(backgroundFold, commit)
		},
	}))
	return struck
}

// traffic sends in every mode and answers in every way, one step after another.
func (w *workload) traffic(run string, sends int) {
	for n := range sends {
		w.produce(run, n)
		synctest.Wait()
	}
	for w.answerPlain(100 * time.Millisecond) {
		synctest.Wait()
	}
	for range sends / 2 {
		w.answerExact(100 * time.Millisecond)
	}
}

func TestEachCommitFailsInTurn(t *testing.T) {
	t.Parallel()
	for _, fault := range commitFaults[:scaled(3, 4)] {
		t.Run(fault.name, func(t *testing.T) {
			n, met := 0, map[string]int{}
			for struck := true; struck && !t.Failed(); {
				n++
				synctest.Test(t, func(t *testing.T) {
					failed := failOneCommit(t, filepath.Join(t.TempDir(), "queue.db"), fault, n, "")
					struck = failed.Load()
					if struck {
						met[failed.kind]++
					}
				})
			}
			require.Greater(t, n, 20)
			for _, kind := range commitKinds() {
				if met[kind] == 0 { // Folds race with frames for their numbers, so a rare kind can dodge every n.
					synctest.Test(t, func(t *testing.T) {
						require.True(t, failOneCommit(t, filepath.Join(t.TempDir(), "queue.db"), fault, 1, kind).Load(), kind)
					})
				}
			}
			t.Logf("failed each of %d commits: %v", n-1, met)
		})
	}
}

func failOneCommit(t *testing.T, path string, fault commitFault, n int, only string) *injection {
	opts := mq.Options{Retention: -1, UnsafeNoSync: true, Logger: silentLogger}
	b, err := mq.Open(path, opts)
	require.NoError(t, err)
	defer b.Close()
	facts := new(workFacts)
	w, err := newWorkload(b, facts.note, func(err error) { assert.ErrorIs(t, err, fault.want, "commit %d", n) })
	require.NoError(t, err)
	struck := fault.injectAmongFolds(t, b, n, only)
	w.traffic("s", scaled(14, 100))
	w.check(w.Compact(t.Context()))
	w.produce("compacted", 0)
	time.Sleep(2 * time.Second)

	if struck.Load() {
		_, err = w.p.Send(t.Context(), workMessage("afterwards"))
		w.outcome(err, "afterwards")
		if errors.Is(fault.want, mq.ErrFailed) {
			require.ErrorIs(t, err, mq.ErrFailed, "commit %d", n)
		} else {
			require.NoError(t, err, "commit %d: there is room again", n)
			cloneFile(t, path, path+".copy")
			require.NoError(t, errors.Join(w.plain.Close(), w.exact.Close()))
			require.Empty(t, facts.audit(t, b), "commit %d, without a reopen", n)
			path += ".copy"
		}
	} else {
		require.Contains(t, facts.names, "flushed")
		require.NotEmpty(t, collect(t, b.DeadLetters(t.Context(), "plain")), "the script must dead-letter")
	}
	w.check(b.Close())

	b, err = mq.Open(path, opts)
	require.NoError(t, err, "commit %d", n)
	defer b.Close()
	require.Empty(t, facts.audit(t, b), "commit %d, after a reopen", n)
	return struck
}

func TestFailedCommitLeavesANackedMessageInOnePlace(t *testing.T) {
	causes := map[string]error{"retry": errors.New("again"), "dead letter": mq.Permanent(errors.New("never"))}
	for name, cause := range causes {
		for _, fault := range commitFaults {
			t.Run(name+"/"+fault.name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t)
					r.sendText("orders", "a")
					d := r.receive(r.consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
					struck := fault.inject(t, r.Broker, 1)
					require.NoError(t, d.Nack(cause))
					time.Sleep(2 * time.Second)
					require.True(t, struck.Load())
					_ = r.Close()

					r.open()
					g := r.stats().Groups[0]
					require.EqualValues(t, 1, g.Ready+g.Retrying+g.Dead, "%+v", g)
					nackStored := fault.stored || errors.Is(fault.want, mq.ErrFull)
					require.Equal(t, nackStored, g.Ready == 0, "%+v", g)
				})
			})
		}
	}
}

func TestTimersFireOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		const timers = 10_000
		r := newRig(t)
		var sent sync.WaitGroup
		want := map[string]int{}
		for i := range timers {
			m := mq.Message{Topic: "alarms", Body: fmt.Append(nil, i), Delay: time.Hour}
			want[string(m.Body)] = 1
			sent.Add(1)
			require.NoError(t, r.p.SendAsync(t.Context(), m, func(_ mq.SendResult, err error) {
				assert.NoError(t, err)
				sent.Done()
			}))
		}
		sent.Wait()

		// A failed commit stops the first broker part of the way through, and Close the next ones.
		commitFaults[2].inject(t, r.Broker, 3)
		time.Sleep(2 * time.Hour)
		require.Less(t, len(r.bodies("alarms")), timers)
		require.NotEmpty(t, r.bodies("alarms"))
		require.ErrorIs(t, r.Close(), mq.ErrFailed)
		for range 5 {
			r.open()
			require.NoError(t, r.Close())
		}
		r.open()
		synctest.Wait()

		got := map[string]int{}
		for _, body := range r.bodies("alarms") {
			got[body]++
		}
		require.Equal(t, want, got)
		require.Zero(t, r.stats().Topics[0].Delayed)
	})
}

func TestDiscardWaitsForALetterThatIsBeingCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendText("orders", "a")
		d := r.receive(r.consumer(mq.ConsumerOptions{Group: "billing", Topic: "orders"}))
		require.NoError(t, wrapCommits(r.Broker, func(commit func() error) error {
			time.Sleep(time.Second)
			return commit()
		}))
		require.NoError(t, d.Nack(mq.Permanent(errors.New("never"))))
		synctest.Wait()
		discarded, err := r.Discard(t.Context(), "billing", nil)
		require.NoError(t, err)
		require.Equal(t, 1, discarded)
	})
}
