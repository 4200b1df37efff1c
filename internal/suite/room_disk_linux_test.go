package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/mq/mq"
)

// inOwnMountNamespace reports whether the test is in a private mount namespace.
// If not, it has run the test again in one, and the caller has nothing left to do.
func inOwnMountNamespace(t *testing.T) bool {
	if os.Getenv("MQ_OWN_MOUNTS") != "" {
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("mounting a file system needs root")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v", fmt.Sprint("-long=", *longRun))
	cmd.Env = append(os.Environ(), "MQ_OWN_MOUNTS=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go also makes its mounts private
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		t.Skip("cannot make a mount namespace:", err)
	}
	require.NoError(t, cmd.Wait(), out.String())
	if !strings.Contains(out.String(), "--- PASS: "+t.Name()+"/") {
		t.Skip(out.String())
	}
	t.Log(out.String())
	return false
}

// smallDisk is a file system that the test has made for itself.
type smallDisk struct {
	t          *testing.T
	dir, image string
}

func newSmallDisk(t *testing.T, kind string, size int64) *smallDisk {
	d := &smallDisk{t: t, dir: t.TempDir()}
	var err error
	if kind == "tmpfs" {
		err = unix.Mount("tmpfs", d.dir, "tmpfs", 0, fmt.Sprint("size=", size))
	} else {
		d.image = storeOf(t, nil)
		require.NoError(t, os.Truncate(d.image, size))
		if err = runTool("mkfs.ext4", "-q", "-b", "4096", "-m", "0", d.image); err == nil {
			err = d.mount()
		}
	}
	if err != nil {
		t.Skipf("cannot mount %s: %v", kind, err)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(d.dir, unix.MNT_DETACH)) })
	return d
}

func runTool(name string, args ...string) error {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return nil
}

func (d *smallDisk) mount() error {
	return runTool("mount", "-n", "-t", "ext4", "-o", "loop", d.image, d.dir)
}

// cutPower throws away all that has not been synced, and mounts the image again.
func (d *smallDisk) cutPower() {
	const ext4Shutdown, noLogFlush = 0x8004587d, 2
	dir, err := os.Open(d.dir)
	require.NoError(d.t, err)
	var mounted, outer unix.Stat_t
	require.NoError(d.t, errors.Join(unix.Fstat(int(dir.Fd()), &mounted), unix.Stat(filepath.Dir(d.dir), &outer)))
	require.NotEqual(d.t, outer.Dev, mounted.Dev, "only the image may be shut down")
	require.NoError(d.t, unix.IoctlSetPointerInt(int(dir.Fd()), ext4Shutdown, noLogFlush))
	require.NoError(d.t, dir.Close())
	require.NoError(d.t, unix.Unmount(d.dir, 0))
	require.NoError(d.t, d.mount())
}

// fill takes all the room that is left, as another program might.
func (d *smallDisk) fill() (release func()) {
	file, err := os.CreateTemp(d.dir, "filler")
	require.NoError(d.t, err)
	defer file.Close()
	for _, size := range []int{len(bulkNoise), filePage} {
		for err = nil; err == nil; {
			_, err = file.Write(bulkNoise[:size])
		}
		require.ErrorIs(d.t, err, syscall.ENOSPC)
		require.NoError(d.t, file.Sync())
	}
	return func() { require.NoError(d.t, os.Remove(file.Name())) }
}

func (d *smallDisk) rig(t *testing.T, opts mq.Options) *rig {
	opts.Logger = silentLogger
	r := &rig{t: t, path: filepath.Join(d.dir, "queue.db"), opts: opts}
	r.open()
	t.Cleanup(func() {
		r.reopen()
		require.NoError(t, errors.Join(r.Verify(context.Background()), r.Close()))
	})
	return r
}

// drainOnFullDisk fills the disk, and then has each message retried and acked.
func drainOnFullDisk(r *rig, d *smallDisk, count int) {
	defer d.fill()()
	c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", Backoff: []time.Duration{time.Minute}})
	require.Len(r.t, r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New("later")) }), count)
	require.NoError(r.t, r.Flush(r.t.Context()))
	time.Sleep(time.Hour)
	require.Len(r.t, r.ackAll(c), count)
	r.reopen()
	require.Equal(r.t, []mq.GroupStats{{Group: "g", Topic: "bulk"}}, r.work())
}

func TestFullFileSystem(t *testing.T) {
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	scenarios := map[string]func(*testing.T, *smallDisk){
		"the store fills it": func(t *testing.T, d *smallDisk) {
			exerciseFullStore(d.rig(t, mq.Options{}), 50_000)
		},
		"every message dies": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			full := r.sendUntilFull("bulk", 0, 50_000)
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})
			r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(mq.Permanent(errors.New("never"))) })
			time.Sleep(time.Minute)
			require.ElementsMatch(t, numbersBetween(0, full), r.keptNumbers("%DLQ%g"))
		},
		"every message is retried": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			// The long form has more retries than there is room to store, so
			// first deliveries pause until some of those have been acked.
			full := r.sendBatchesUntilFull("bulk", scaled(1000, 10), 0)
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk", Backoff: []time.Duration{5 * time.Second}})
			require.NotEmpty(t, r.answerAll(c, func(d *mq.Delivery) error { return d.Nack(errors.New("later")) }))
			acked := 0
			for range 3 {
				time.Sleep(5 * time.Second)
				acked += len(r.ackAll(c))
			}
			require.Equal(t, full, acked)
			require.NoError(t, r.Flush(t.Context()))
			r.sendNumbered("bulk", 0, 20, 50_000)
		},
		"every message is delayed": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			full := r.sendBatchesUntilFull("bulk", 20_000, time.Hour)
			time.Sleep(2 * time.Hour)
			require.Equal(t, numbersBetween(0, full), r.keptNumbers("bulk"))
		},
		"another program fills it": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			r.sendNumbered("bulk", 0, 20, 50_000)
			release := d.fill()
			full := r.sendUntilFull("bulk", 20, 50_000)
			r.reopen()
			require.Equal(t, numbersBetween(0, full), r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})))
			require.NoError(t, r.Flush(t.Context()))
			release()
			r.sendNumbered("bulk", full, full+40, 50_000)
		},
		"DropOldest": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{MaxBytes: 1 << 30, DropOldest: true})
			r.sendNumbered("bulk", 0, 100, 200_000)
			dropped := int(r.countsOf("bulk").Dropped)
			require.Positive(t, dropped)
			require.Equal(t, numbersBetween(dropped, 100), r.keptNumbers("bulk"))
		},
		"no room for a copy": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			full := r.sendUntilFull("bulk", 0, 200_000)
			require.ErrorIs(t, r.Compact(t.Context()), mq.ErrFull)
			require.ErrorIs(t, r.Backup(t.Context(), io.Discard), mq.ErrFull)
			scratch, _ := filepath.Glob(r.path + "?*")
			require.Empty(t, scratch)
			require.Equal(t, numbersBetween(0, full), r.ackAll(r.consumer(mq.ConsumerOptions{Group: "g", Topic: "bulk"})))
			r.sendNumbered("bulk", full, full+5, 200_000)
		},
		"a pipeline drains it": func(t *testing.T, d *smallDisk) {
			drainByPipelines(d.rig(t, mq.Options{}), 1, 20_000, 15_000)
		},
		"beside a large value": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			require.NoError(t, r.put("large", make([]byte, scaled(2500, 4000)<<10)))
			r.sendNumbered("bulk", 0, 20, 1000)
			drainOnFullDisk(r, d, 20)
		},
		"after Compact": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{})
			r.sendNumbered("bulk", 0, 2000, 100)
			require.NoError(t, r.Compact(t.Context()))
			drainOnFullDisk(r, d, 2000)
		},
		"a restored backup": func(t *testing.T, d *smallDisk) {
			original := newRig(t)
			original.sendNumbered("bulk", 0, 2000, 100)
			var backup bytes.Buffer
			require.NoError(t, original.Backup(t.Context(), &backup))
			require.NoError(t, os.WriteFile(filepath.Join(d.dir, "queue.db"), backup.Bytes(), 0o600))
			drainOnFullDisk(d.rig(t, mq.Options{}), d, 2000)
		},
		"a backup costs no messages": func(t *testing.T, d *smallDisk) {
			r := d.rig(t, mq.Options{MaxBytes: 1 << 30, DropOldest: true})
			r.sendNumbered("bulk", 0, 20, 100_000)
			stream, stalled := io.Pipe()
			ended := make(chan error)
			go func() { ended <- r.Backup(t.Context(), stalled) }()
			synctest.Wait()
			sent := r.sendUntilFull("bulk", 20, 100_000)
			require.ErrorContains(t, errorOnly(r.plainProducer().Send(t.Context(), numbered("bulk", 0, 100_000))), "Backup")
			require.NoError(t, stream.Close())
			require.ErrorIs(t, <-ended, io.ErrClosedPipe)
			r.sendNumbered("bulk", sent, sent+5, 100_000)
			require.Equal(t, numbersBetween(0, sent+5), r.keptNumbers("bulk"))
		},
		"no room for a new store": func(t *testing.T, d *smallDisk) {
			release := d.fill()
			_, err := mq.Open(filepath.Join(d.dir, "queue.db"), mq.Options{})
			require.ErrorIs(t, err, mq.ErrFull)
			release()
			d.rig(t, mq.Options{}).sendText("orders", "a")
		},
		"mixed load": func(t *testing.T, d *smallDisk) {
			r, facts := d.rig(t, mq.Options{}), new(workFacts)
			w, err := newWorkload(r.Broker, facts.note, func(err error) {
				if !errors.Is(err, mq.ErrFull) {
					t.Error(err)
				}
			})
			require.NoError(t, err)
			w.traffic("roomy", 10)
			release := d.fill()
			r.sendUntilFull("bulk", r.sendUntilFull("bulk", 0, 50_000), 2000)
			w.traffic("full", scaled(30, 1000))
			require.NotEmpty(t, facts.names["refused"])
			require.NoError(t, w.p.SendOneway(t.Context(), mq.Message{Topic: "bulk", Body: noiseFor("lost", 1<<20)}))
			require.ErrorIs(t, w.Flush(t.Context()), mq.ErrFull, "it reports the lost one-way sends, as Close otherwise would")
			release()
			time.Sleep(2 * time.Second)
			require.NoError(t, errors.Join(w.plain.Close(), w.exact.Close()))
			require.Empty(t, facts.audit(t, r.Broker))
		},
	}
	for _, kind := range []string{"tmpfs", "ext4"}[:scaled(1, 2)] {
		for name, scenario := range scenarios {
			t.Run(kind+"/"+name, func(t *testing.T) {
				d := newSmallDisk(t, kind, int64(scaled(8, 16))<<20)
				synctest.Test(t, func(t *testing.T) { scenario(t, d) })
			})
		}
	}
}

func TestVersion1OnAFullDiskOpensAndDrains(t *testing.T) {
	skipIfShort(t)
	if !inOwnMountNamespace(t) {
		return
	}
	count := scaled(30_000, 60_000)
	old := version1WithDelays(t, count)
	for _, kind := range []string{"tmpfs", "ext4"}[:scaled(1, 2)] {
		t.Run(kind, func(t *testing.T) {
			d := newSmallDisk(t, kind, 48<<20)
			file, err := os.Create(filepath.Join(d.dir, "queue.db"))
			require.NoError(t, err)
			_, err = file.Write(old)
			const keptAhead = 2 << 20 // The release of version 1 refused sends to keep this.
			require.NoError(t, errors.Join(err, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, int64(len(old)), keptAhead), file.Close()))
			d.fill()
			synctest.Test(t, func(t *testing.T) { d.rig(t, mq.Options{}).drainUpgraded(count) })
		})
	}
}

// The first open for writing copies such a file up, and its other name stays behind.
func TestAHardLinkedStoreInALowerLayerOpens(t *testing.T) {
	if !inOwnMountNamespace(t) {
		return
	}
	t.Run("overlayfs", func(t *testing.T) {
		image, merged := newRig(t), t.TempDir()
		image.sendText("orders", "in the image")
		require.NoError(t, errors.Join(image.Close(), os.Link(image.path, image.path+".twin")))
		layers := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off", filepath.Dir(image.path), t.TempDir(), t.TempDir())
		if err := unix.Mount("overlay", merged, "overlay", 0, layers); err != nil {
			t.Skip("cannot mount overlayfs:", err)
		}
		t.Cleanup(func() { require.NoError(t, unix.Unmount(merged, unix.MNT_DETACH)) })
		r := (&smallDisk{dir: merged}).rig(t, mq.Options{})
		r.sendText("orders", "added")
		require.Equal(t, []string{"in the image", "added"}, r.bodies("orders"))
	})
}

func TestPowerCuts(t *testing.T) {
	if !inOwnMountNamespace(t) {
		return
	}
	// It stops at the first cut that breaks a promise.
	cutInTurn := func(t *testing.T, options string, seed, cuts int) (faults []string) {
		d, random, facts := newSmallDisk(t, "ext4", 64<<20), rand.New(rand.NewPCG(5, uint64(seed))), new(workFacts)
		path := filepath.Join(d.dir, "queue.db")
		for cut := 0; cut < cuts && len(faults) == 0; cut++ {
			killVictim(t, facts, path, options, seed*cuts+cut, 30+random.IntN(400))
			d.cutPower()
			faults = auditCopy(t, facts, path)
		}
		return faults
	}
	for seed := range scaled(1, 30) {
		t.Run(fmt.Sprint("synced/", seed), func(t *testing.T) {
			require.Empty(t, cutInTurn(t, "no-history", seed, scaled(2, 10)))
		})
	}
	for seed := range scaled(1, 10) {
		t.Run(fmt.Sprint("UnsafeNoSync/", seed), func(t *testing.T) {
			// Other programs may sync at any time, so one cut is not sure to lose anything.
			faults := cutInTurn(t, "no-sync", seed, 5)
			require.NotEmpty(t, faults, "the control lost nothing, so the cuts prove nothing")
			t.Logf("%d faults, such as: %s", len(faults), faults[0])
		})
	}
}
