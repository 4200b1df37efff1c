package suite_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

// directoryContents returns each file's name and bytes.
func directoryContents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		contents[entry.Name()] = string(data)
	}
	return contents
}

func TestAStoreIsOnePrivateFile(t *testing.T) {
	r := newRig(t, mq.Options{})
	r.sendText("t", "x")
	entries, err := os.ReadDir(filepath.Dir(r.path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	if info, err := entries[0].Info(); assert.NoError(t, err) && runtime.GOOS != "windows" {
		require.Equal(t, fs.FileMode(0o600), info.Mode())
	}
}

func TestAFileInUseIsLockedAndOpenSaysSoQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, opts := range []mq.Options{{}, {ReadOnly: true}} {
			start := time.Now()
			_, err := mq.Open(r.path, opts)
			require.ErrorIs(t, err, mq.ErrLocked)
			require.ErrorContains(t, err, "queue.db")
			require.Less(t, time.Since(start), time.Second)
		}
		r.sendText("t", "still mine")
		r.reopen()
		require.Equal(t, []string{"still mine"}, r.bodies("t"))
	})
}

func TestOfManyFirstOpensOneWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, opened := t.TempDir(), make(chan *mq.Broker, 8)
		var openers sync.WaitGroup
		for range cap(opened) {
			openers.Go(func() {
				if b, err := mq.Open(filepath.Join(dir, "queue.db"), mq.Options{UnsafeNoSync: true}); err == nil {
					opened <- b
				} else {
					assert.ErrorIs(t, err, mq.ErrLocked)
				}
			})
		}
		openers.Wait()
		close(opened)
		assert.Len(t, opened, 1)
		for b := range opened {
			require.NoError(t, b.Close())
		}
		require.Len(t, directoryContents(t, dir), 1)
	})
}

func TestAFileThatIsNotOursIsRefusedUntouched(t *testing.T) {
	holding := func(data []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, data, 0o600)) }
	}
	for name, c := range map[string]struct {
		create func(*testing.T, string)
		kind   error
		text   string
	}{
		"empty":        {holding(nil), mq.ErrCorrupt, "is empty"},
		"a note":       {holding([]byte("buy milk\n")), mq.ErrCorrupt, "not a store"},
		"noise":        {holding(noiseBody(100_000)), mq.ErrCorrupt, "not a store"},
		"zeros":        {holding(make([]byte, 1<<16)), mq.ErrCorrupt, "not a store"},
		"other bbolt":  {storetest.WriteForeignFile, mq.ErrCorrupt, "not a store"},
		"newer format": {storetest.WriteNewerFile, mq.ErrInvalid, "format version 4; this release reads up to 3"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "queue.db")
			c.create(t, path)
			before := directoryContents(t, dir)
			for _, opts := range []mq.Options{{}, {ReadOnly: true}, {}} {
				_, err := mq.Open(path, opts)
				require.ErrorIs(t, err, c.kind)
				require.ErrorContains(t, err, c.text)
			}
			require.True(t, assert.ObjectsAreEqual(before, directoryContents(t, dir)), "the directory changed")
		})
	}
}

func TestAPathThatCannotBeAStoreIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	_, err := mq.Open(dir, mq.Options{})
	assert.ErrorIs(t, err, mq.ErrInvalid)
	assert.ErrorContains(t, err, "is a directory")

	_, err = mq.Open("", mq.Options{})
	assert.ErrorIs(t, err, mq.ErrInvalid)

	_, err = mq.Open(filepath.Join("missing", "queue.db"), mq.Options{})
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.NotContains(t, err.Error(), "mq-tmp")

	_, err = mq.Open("queue.db", mq.Options{ReadOnly: true})
	assert.ErrorIs(t, err, fs.ErrNotExist)
	require.Empty(t, directoryContents(t, dir))
}

// Such a link is what is left when the volume with the store is not mounted.
func TestALinkToNowhereIsNotReplacedByAnEmptyStore(t *testing.T) {
	dir := t.TempDir()
	link, target := filepath.Join(dir, "link.db"), filepath.Join(dir, "volume", "queue.db")
	symlinkOrSkip(t, target, link)
	b, err := mq.Open(link, mq.Options{})
	if !assert.ErrorIs(t, err, fs.ErrNotExist) && b != nil {
		require.NoError(t, b.Close())
	}
	still, err := os.Readlink(link)
	require.NoError(t, err)
	require.Equal(t, target, still)
}

func TestBadOptionsFailBeforeAFileIsMade(t *testing.T) {
	dir := t.TempDir()
	for want, opts := range map[string]mq.Options{
		"MaxMessageSize is -1":                                {MaxMessageSize: -1},
		"MaxMessageSize is 134217729, the limit is 134217728": {MaxMessageSize: 128<<20 + 1},
		"Queues is -1":                                        {Queues: -1},
		"Queues is 1025, the limit is 1024":                   {Queues: 1025},
		"MaxBytes is -1":                                      {MaxBytes: -1},
		"MaxBytes is 1000, the minimum is 262144":             {MaxBytes: 1000},
		"DropOldest needs MaxBytes":                           {DropOldest: true},
		"DedupWindow is -1s":                                  {DedupWindow: -time.Second},
	} {
		_, err := mq.Open(filepath.Join(dir, "queue.db"), opts)
		assert.ErrorIs(t, err, mq.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	require.Empty(t, directoryContents(t, dir))
}

func TestReadOnlyBrokersShareAFileAndChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t), t.Context()
		sent := r.send(mq.Message{Topic: "t", Body: []byte("x"), Keys: []string{"k"}})
		r.send(mq.Message{Topic: "t", Body: []byte("overdue"), Delay: time.Second})
		r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, r.Update(ctx, func(tx *mq.Tx) error { return tx.Put("key", []byte("value")) }))
		require.NoError(t, r.Close())
		before := directoryContents(t, filepath.Dir(r.path))
		time.Sleep(time.Minute)

		for range 2 {
			b, err := mq.Open(r.path, mq.Options{ReadOnly: true})
			require.NoError(t, err)
			defer b.Close()
			require.Len(t, collect(t, b.Messages(ctx, "t", mq.Earliest)), 1)
			require.Equal(t, sent.ID, collect(t, b.Lookup(ctx, "t", "k"))[0].ID)
			require.NoError(t, b.View(ctx, func(tx *mq.Tx) error { return errorOnly(tx.Get("key")) }))
			require.NoError(t, errors.Join(errorOnly(b.Stats(ctx)), b.Flush(ctx), b.Backup(ctx, io.Discard)))
			for call, err := range tryEveryWrite(ctx, b) {
				assert.ErrorIs(t, err, mq.ErrInvalid, call)
				assert.ErrorContains(t, err, "read-only", call)
			}
		}
		_, err := mq.Open(r.path, mq.Options{})
		require.ErrorIs(t, err, mq.ErrLocked)
		require.True(t, assert.ObjectsAreEqual(before, directoryContents(t, filepath.Dir(r.path))), "the directory changed")
	})
}

func errorOnly[T any](_ T, err error) error { return err }

// tryEveryWrite needs the topic t, with a record at offset 0, and the group g.
func tryEveryWrite(ctx context.Context, b *mq.Broker) map[string]error {
	log, entry := b.Log(), mq.Entry{RawRecord: mq.RawRecord{Topic: "t"}}
	return map[string]error{
		"NewProducer": errorOnly(b.NewProducer(mq.ProducerOptions{})),
		"NewConsumer": errorOnly(b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})),
		"Update":      b.Update(ctx, func(*mq.Tx) error { return nil }),
		"Compact":     b.Compact(ctx),
		"CreateTopic": b.CreateTopic(ctx, "u", mq.TopicOptions{}),
		"DeleteTopic": b.DeleteTopic(ctx, "t"),
		"DeleteGroup": b.DeleteGroup(ctx, "g"),
		"Seek":        b.Seek(ctx, "g", "t", mq.Latest),
		"Redrive":     errorOnly(b.Redrive(ctx, "g", nil)),
		"Discard":     errorOnly(b.Discard(ctx, "g", nil)),
		"Append":      errorOnly(log.Append(ctx, entry)),
		"AppendAsync": log.AppendAsync(ctx, []mq.Entry{entry}, nil),
		"Commit":      log.Commit("g", "t", 0, 1),
		"SendBack":    log.SendBack(ctx, "g", 0, 0),
		"Resolve":     log.Resolve(ctx, 0, true),
	}
}

func TestEveryCallOnAClosedBrokerSaysSo(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.sendText("t", "x")
	c, log := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"}), r.Log()
	require.NoError(t, r.Close())
	require.NoError(t, r.Shutdown(ctx))

	errs := tryEveryWrite(ctx, r.Broker)
	errs["Receive"], errs["Stats"], errs["Flush"] = errorOnly(c.Receive(ctx)), errorOnly(r.Stats(ctx)), r.Flush(ctx)
	errs["View"], errs["Verify"], errs["Backup"] = r.View(ctx, func(*mq.Tx) error { return nil }), r.Verify(ctx), r.Backup(ctx, io.Discard)
	errs["Read"], errs["ReadAt"], errs["Wait"] = errorOnly(log.Read("t", 0, 0, 1)), errorOnly(log.ReadAt(0)), log.Wait(ctx, "t", 0, 1)
	errs["Messages"], errs["Lookup"] = lastYieldedError(r.Messages(ctx, "t", mq.Earliest)), lastYieldedError(r.Lookup(ctx, "t", "k"))
	errs["DeadLetters"], errs["Scan"] = lastYieldedError(r.DeadLetters(ctx, "g")), lastYieldedError(log.Scan(ctx, 0))
	for call, err := range errs {
		assert.ErrorIs(t, err, mq.ErrClosed, call)
	}
}

func lastYieldedError[T any](seq func(func(T, error) bool)) (last error) {
	for _, last = range seq {
	}
	return last
}

// The bubble ends only once every goroutine that began in it has.
func TestAHundredOpensLeaveNoGoroutineOrDescriptor(t *testing.T) {
	dir := t.TempDir()
	path, foreign, newer := filepath.Join(dir, "queue.db"), filepath.Join(dir, "foreign"), filepath.Join(dir, "newer")
	require.NoError(t, os.WriteFile(foreign, noiseBody(50_000), 0o600))
	storetest.WriteNewerFile(t, newer)
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
			require.NoError(t, err)
			require.ErrorIs(t, errorOnly(mq.Open(path, mq.Options{})), mq.ErrLocked)
			require.ErrorIs(t, errorOnly(mq.Open(foreign, mq.Options{})), mq.ErrCorrupt)
			require.ErrorIs(t, errorOnly(mq.Open(newer, mq.Options{})), mq.ErrInvalid)

			p, err := b.NewProducer(mq.ProducerOptions{Group: "p", Check: func(context.Context, mq.Record) (bool, error) { return true, nil }})
			require.NoError(t, err)
			require.NoError(t, p.SendOneway(t.Context(), textMessage("x")))
			c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Concurrency: 4})
			require.NoError(t, err)
			go c.Consume(context.Background(), func(context.Context, *mq.Delivery) error { return nil }) //nolint:errcheck // Close ends it
			synctest.Wait()
			require.NotEqual(t, runtime.GOOS == "linux", len(heldUnder(t, dir)) == 0)
			require.NoError(t, b.Close())
			require.Empty(t, heldUnder(t, dir))
		}
	})
}

// heldUnder lists this process's descriptors of files in dir, where Linux tells.
func heldUnder(t *testing.T, dir string) (held []string) {
	dir, err := filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if file, _ := os.Readlink(descriptor); filepath.Dir(file) == dir {
			held = append(held, file)
		}
	}
	return held
}
