package suite_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

// Each of these frees space in another way while the workload runs.
var victimOptions = map[string]mq.Options{
	"no-history":    {Retention: -1},
	"short-history": {Retention: 20 * time.Millisecond},
	"quota":         {MaxBytes: 2 << 20},
	"no-sync":       {Retention: -1, UnsafeNoSync: true},
}

// beVictim runs a workload until the process is killed, and prints its facts.
func beVictim(path, options, run string) {
	note := func(fact, name string) { fmt.Println(fact, name) }
	failed := func(err error) {
		if err != nil && !errors.Is(err, mq.ErrFull) {
			panic(err)
		}
	}
	note("opening", run)
	opts := victimOptions[options]
	opts.Logger = silentLogger
	b, err := mq.Open(path, opts)
	if err != nil {
		panic(err)
	}
	number, _ := strconv.Atoi(run)
	failed(testhook.Of(b).SetDisk(victimDisk(number, note)))
	w, err := newWorkload(b, note, failed)
	if err != nil {
		panic(err)
	}
	repeat := func(step func(n int)) {
		go func() {
			for n := 0; ; n++ {
				step(n)
			}
		}()
	}
	repeat(func(n int) { w.produce(run+"a", n) })
	repeat(func(n int) { w.produce(run+"b", n+5) })
	repeat(func(int) { failed(w.tick()) })
	repeat(func(n int) { failed(w.sendNow(fmt.Sprint(run, "-", n))) })
	repeat(func(int) { w.answerPlain(time.Minute) })
	for range 4 {
		repeat(func(int) { w.answerExact(time.Minute) })
	}
	// Compact starts a new journal, so some runs do without it, to let one grow.
	if number%4 > 1 {
		repeat(func(int) {
			time.Sleep(25 * time.Millisecond)
			w.check(b.Compact(context.Background()))
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // it ends if the parent dies
	os.Exit(1)
}

// sticksInAFold says that the run's third background fold never ends.
func sticksInAFold(run int) bool { return run%4 == 1 }

// victimDisk tells of each background fold, and in most runs has a small journal to cause many.
func victimDisk(run int, note func(fact, name string)) testhook.Disk {
	folds := 0
	disk := testhook.Disk{Fold: func(_ int64, commit func() error) error {
		folds++
		name := fmt.Sprint(run, "-", folds)
		note("folding", name)
		defer note("folded", name)
		if !sticksInAFold(run) || folds < 3 {
			return commit()
		}
		if run%8 > 4 {
			_ = commit() // The audit judges it.
		}
		note("stuck", name)
		select {}
	}}
	if run%4 > 0 {
		disk.MaxJournal = smallJournal
	}
	return disk
}

// killVictim starts a victim, and kills it soon after it has printed so many facts or has stuck.
func killVictim(t *testing.T, facts *workFacts, path, options string, run, lines int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillsUnderMixedLoad$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), "MQ_VICTIM="+path, "MQ_VICTIM_OPTIONS="+options, "MQ_VICTIM_RUN="+strconv.Itoa(run))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill := func() { _ = cmd.Process.Kill() }
	if sticksInAFold(run) && lines > 0 && victimOptions[options].MaxBytes == 0 { // Near MaxBytes no fold is in the background.
		lines = math.MaxInt
	}
	for out := bufio.NewScanner(stdout); out.Scan(); lines-- {
		fact, name, _ := strings.Cut(out.Text(), " ")
		facts.note(fact, name)
		if fact == "stuck" {
			lines = 0
		}
		if lines == 0 {
			time.AfterFunc(time.Duration(run*7919%5000)*time.Microsecond, kill) // so that it is not tied to printing
		}
	}
	require.Error(t, cmd.Wait())
	require.Empty(t, stderr.String())
	require.Negative(t, lines, "the victim ended by itself")
}

// auditCopy leaves the store as the kill left it, for the next victim to recover.
func auditCopy(t *testing.T, facts *workFacts, path string) (faults []string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil { // the kill came before it was created
		return facts.compare(nil, nil)
	}
	return auditImage(t, facts, contentsOf(t, path), time.Now())
}

// auditImage audits the bytes of a store at some time.
func auditImage(t *testing.T, facts *workFacts, image []byte, now time.Time) (faults []string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now.Round(0)))
		b, err := mq.Open(storeOf(t, image), mq.Options{UnsafeNoSync: true, Logger: silentLogger})
		if err != nil {
			faults = []string{err.Error()}
			return
		}
		defer b.Close()
		faults = facts.audit(t, b)
	})
	return faults
}

func TestKillsUnderMixedLoad(t *testing.T) {
	if path := os.Getenv("MQ_VICTIM"); path != "" {
		beVictim(path, os.Getenv("MQ_VICTIM_OPTIONS"), os.Getenv("MQ_VICTIM_RUN"))
	}
	stores, kills := scaled(3, 1000), scaled(3, 10)
	var killed, compacting, confirmed, flushed, folds, folding atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d kills (%d with a fold under way, %d left a temporary file), %d confirmed sends, %d flushed acks, %d background folds",
			killed.Load(), folding.Load(), compacting.Load(), confirmed.Load(), flushed.Load(), folds.Load())
		require.Positive(t, folding.Load())
	})
	for store := range stores {
		options := []string{"no-history", "short-history", "quota"}[store%3]
		t.Run(fmt.Sprint(store, "-", options), func(t *testing.T) {
			t.Parallel()
			random, facts := rand.New(rand.NewPCG(1, uint64(store))), new(workFacts)
			path := filepath.Join(t.TempDir(), "queue.db")
			for kill := range kills {
				lines := random.IntN(600)
				if random.IntN(8) == 0 {
					lines = 0 // while it opens the store
				}
				killVictim(t, facts, path, options, store*kills+kill, lines)
				require.Empty(t, auditCopy(t, facts, path), "after kill %d", kill)
				killed.Add(1)
				if scratch, _ := filepath.Glob(path + ".mq-tmp-*"); len(scratch) > 0 {
					compacting.Add(1)
				}
			}
			require.NotEmpty(t, facts.names["confirmed"])
			folds.Add(int64(len(facts.names["folding"])))
			folding.Add(int64(len(facts.names["folding"]) - len(facts.names["folded"])))
			confirmed.Add(int64(len(facts.names["confirmed"])))
			flushed.Add(int64(len(facts.names["flushed"])))

			b, err := mq.Open(path, mq.Options{Logger: silentLogger})
			require.NoError(t, err)
			require.NoError(t, b.Close())
			left, _ := filepath.Glob(path + "*")
			require.Equal(t, []string{path}, left, "Open removes what a killed Compact left")
		})
	}
}

// The audit is only worth something if it notices a store that has gone back in time.
func TestAuditNoticesLostCommits(t *testing.T) {
	dir, facts := t.TempDir(), new(workFacts)
	path, stale := filepath.Join(dir, "queue.db"), filepath.Join(dir, "stale.db")
	synctest.Test(t, func(t *testing.T) {
		b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
		require.NoError(t, err)
		defer b.Close()
		w, err := newWorkload(b, facts.note, func(err error) { t.Error(err) })
		require.NoError(t, err)
		for n := range 20 {
			w.produce("early", n)
		}
		synctest.Wait()
		cloneFile(t, path, stale)
		w.produce("late", 0)
		for w.answerPlain(time.Second) || w.answerExact(time.Second) {
		}
	})
	require.Empty(t, auditCopy(t, facts, path))
	faults := strings.Join(auditCopy(t, facts, stale), "\n")
	require.Contains(t, faults, "sync-late-0 was confirmed, and is lost")
	require.Contains(t, faults, "is back after a flushed ack")
	require.Contains(t, faults, "is undone")
}
