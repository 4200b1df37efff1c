// Package enginetest puts some of the engine's parts together over a real file, for their own tests.
//
// The writer of a new [Rig] has not started, so the test is the writer: it makes each commit with
// [Rig.Commit], [Rig.Lose] or [Rig.RunJobs], and may read what belongs to the writer between them.
// Calls that queue an operation and wait for it need [Rig.Start] first.
package enginetest

import (
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/testhook"
)

// These are the options of every Rig's Log.
const (
	Queues      = 2
	DedupWindow = time.Minute
)

// Upto names the last part that a Rig has.
type Upto int

// The parts, each of which needs those before it.
const (
	Queue Upto = iota
	Log
	Groups
)

// Rig is an open store with some parts. Those that it lacks are nil.
type Rig struct {
	Store  *store.Store
	Clock  *clock.Clock
	Queue  *commit.Queue
	Log    *topics.Log
	Groups *delivery.Groups
	Room   *Room

	// DiskFull makes each commit that writes anything fail with errs.Full.
	DiskFull atomic.Bool
	// Answers is what the Groups are told after each commit. It starts without limit.
	Answers space.Answers
	// OnSave, if set, replaces the saving of the Groups, for a test that has parts of its own.
	// The Log is saved after it.
	OnSave func(*commit.Batch)
	// OnPublish, if set, follows every batch, after the Log and the Groups.
	OnPublish func(b *commit.Batch, err error)

	t       testing.TB
	upto    Upto
	started bool
}

// New returns a Rig on a new file, which is closed when the test ends.
func New(t testing.TB, upto Upto) *Rig { return Open(t, filepath.Join(t.TempDir(), "store"), upto) }

// Open is New for a given file.
func Open(t testing.TB, path string, upto Upto) *Rig {
	t.Helper()
	s, err := store.Open(path, store.Options{NoSync: true, MaxBytes: space.Unlimited})
	require.NoError(t, err)
	head := s.Head()
	r := &Rig{
		Store: s, Clock: clock.New(head.Time, time.Duration(head.Skew)*time.Millisecond), Room: new(Room),
		Answers: space.Answers{Text: space.Unlimited}, t: t, upto: upto,
	}
	t.Cleanup(r.Close)
	s.SetHooks(testhook.Disk{Commit: r.commitUnlessFull})
	r.Queue = commit.New(s, r.Clock, func(slog.Level, string, ...slog.Attr) {})
	r.Read(func(snapshot *store.Snapshot) {
		if upto >= Log {
			r.Log = topics.Restore(r.Queue, snapshot, Queues, DedupWindow)
			r.Log.SetGroups(noGroups{})
		}
		if upto >= Groups {
			r.Groups = delivery.Restore(r.Queue, r.Log, snapshot)
		}
	})
	r.Connect()
	return r
}

func (r *Rig) commitUnlessFull(_ bool, commit func() error) error {
	if r.DiskFull.Load() {
		return syscall.ENOSPC
	}
	return commit()
}

// Connect adds jobs, which run in the order given. It must come before Start.
func (r *Rig) Connect(jobs ...commit.Job) { r.Queue.Connect((*parts)(r), r.Room, jobs...) }

// Start hands the writer's role to the Queue.
func (r *Rig) Start() {
	r.t.Helper()
	require.NoError(r.t, r.Queue.Start(func() {}))
	r.started = true
}

// Close releases the file. Unless the writer has started it commits nothing, as if the process were killed.
func (r *Rig) Close() {
	if r.Groups != nil {
		r.Groups.Close()
	}
	if r.Log != nil {
		r.Log.Close()
	}
	if r.started {
		_ = r.Queue.Close() // A test may have made commits fail.
	}
	require.NoError(r.t, r.Store.Close())
}

// Reopen closes the Rig, and returns a new one on its file, without its jobs and hooks.
func (r *Rig) Reopen() *Rig {
	r.t.Helper()
	r.Close()
	return Open(r.t, r.Store.Path(), r.upto)
}

// Read runs fn on a snapshot.
func (r *Rig) Read(fn func(*store.Snapshot)) {
	r.t.Helper()
	require.NoError(r.t, r.Store.Read(fn))
}

// Commit stores what fn does, without any job. fn must not end the test, so it uses assert and not require.
func (r *Rig) Commit(fn func(*commit.Batch)) {
	r.t.Helper()
	require.NoError(r.t, r.commit(fn))
}

// Lose is Commit for a batch that finds the disk full.
func (r *Rig) Lose(fn func(*commit.Batch)) {
	r.t.Helper()
	defer r.DiskFull.Store(false)
	require.ErrorIs(r.t, r.commit(func(b *commit.Batch) {
		fn(b)
		b.ForceCommit()
		r.DiskFull.Store(true)
	}), errs.Full)
}

func (r *Rig) commit(fn func(*commit.Batch)) error {
	if r.started {
		return r.Queue.DoAlone(r.t.Context(), func(b *commit.Batch) error {
			fn(b)
			return nil
		})
	}
	_, err := r.Queue.CommitNow(commit.Routine, fn)
	return err
}

// RunJobs makes one commit of what the jobs do, and returns its Progress. It must come before Start.
func (r *Rig) RunJobs(purpose commit.Purpose) bool {
	r.t.Helper()
	progress, err := r.Queue.CommitNow(purpose, nil)
	require.NoError(r.t, err)
	return progress
}

// Send appends drafts in one commit, and returns them with their results.
func (r *Rig) Send(drafts ...topics.Draft) []topics.Draft {
	r.t.Helper()
	r.Commit(func(b *commit.Batch) { r.Log.In(b).AppendAll(drafts, false) })
	return drafts
}

// Bodies returns those of the messages that a topic keeps, oldest first.
func (r *Rig) Bodies(topic string) (bodies []string) {
	r.t.Helper()
	require.NoError(r.t, r.Log.ReadTopic(topic, 0, func(_ *topics.Topic, v *topics.View) {
		for offset := range v.Kept(0) {
			bodies = append(bodies, string(v.Record(offset).Body()))
		}
	}))
	return bodies
}

// parts is a Rig in the role of commit.Parts.
type parts Rig

func (p *parts) Save(b *commit.Batch) {
	if p.OnSave != nil {
		p.OnSave(b)
	} else if p.Groups != nil {
		p.Groups.Save(b)
	}
	if p.Log != nil {
		p.Log.In(b).IndexIfDue(topics.CheckpointBytes)
		p.Log.In(b).Save()
	}
}

func (p *parts) Publish(b *commit.Batch, err error) {
	if p.Groups != nil {
		p.Groups.Publish(b, err, func() space.Answers { return p.Answers })
	} else if p.Log != nil {
		p.Log.Publish(b, err == nil)
	}
	if p.OnPublish != nil {
		p.OnPublish(b, err)
	}
}

func (p *parts) Failed(err error) {
	if p.Groups != nil {
		p.Groups.Failed(err)
	}
}

// noGroups is the topics.Groups of a Rig without any.
type noGroups struct{}

func (noGroups) Await(_ *commit.Batch, _ *topics.Topic, _ store.Named, inTopic bool) bool {
	return inTopic
}

func (noGroups) Withdraw(_ *topics.Topic, m store.Withdrawal, _ record.Record, _ *store.Notes) bool {
	return m.Waited || m.InTopic
}
