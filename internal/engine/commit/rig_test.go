package commit_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
)

// rig is a Queue without other parts, whose operations and jobs each store a value under their names.
type rig struct {
	*enginetest.Rig
	t *testing.T
	// batches has the names that wrote to each batch, in brackets if it was not stored. Batches without any are left out.
	batches []string
	writers []string
	routine atomic.Int64 // counts the routine batches, empty ones included
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: enginetest.New(t, enginetest.Queue), t: t}
		r.OnPublish = r.noteBatch
		test(t, r)
	})
}

func (r *rig) noteBatch(b *commit.Batch, err error) {
	if b.Purpose == commit.Routine {
		r.routine.Add(1)
	}
	if names := strings.Join(r.writers, " "); names != "" && err == nil {
		r.batches = append(r.batches, names)
	} else if names != "" {
		r.batches = append(r.batches, "["+names+"]")
	}
	r.writers = nil
}

func (r *rig) write(b *commit.Batch, name string, size int) {
	r.writers = append(r.writers, name)
	b.SetValue(name, make([]byte, size))
}

func (r *rig) request(name string, size int) *commit.Request {
	return &commit.Request{Bytes: int64(size), Op: commit.Func(func(b *commit.Batch) error {
		r.write(b, name, size)
		return nil
	})}
}

// startWith starts the writer with some requests waiting, and returns their outcomes.
func (r *rig) startWith(requests ...*commit.Request) (outcomes []error) {
	r.t.Helper()
	for _, request := range requests {
		require.NoError(r.t, r.Queue.Put(r.t.Context(), request))
	}
	r.Start()
	for _, request := range requests {
		outcomes = append(outcomes, r.Queue.Await(r.t.Context(), request))
	}
	synctest.Wait()
	return outcomes
}

// stored returns the names that have a value.
func (r *rig) stored() (names []string) {
	r.Read(func(s *store.Snapshot) {
		for name := range s.Values("", 0) {
			names = append(names, name)
		}
	})
	return names
}

// refuseOver has only batches of at most some bytes fit.
func (r *rig) refuseOver(bytes int64) {
	r.Room.Refuses = func(need commit.Need) bool { return need.Bytes > bytes }
}

// job writes once, from a steady time on. With a size, it asks for room first.
type job struct {
	rig  *rig
	name string
	due  int64
	size int
}

func (j *job) Due(clock.Instant) int64 { return j.due }

func (j *job) Run(b *commit.Batch) {
	if b.Purpose != commit.Routine || j.due > b.Head.Time || j.size > 0 && !b.Fits(space.Moving, j.size) {
		return
	}
	j.rig.write(b, j.name, 1)
	b.OnPublish(func(stored bool) {
		if stored {
			j.due = clock.Never
		}
	})
}

// outcomes is an Op that writes nothing, and keeps what Done is told.
type outcomes []error

func (*outcomes) Apply(*commit.Batch) error { return nil }

func (o *outcomes) Done(err error) error {
	*o = append(*o, err)
	return err
}
