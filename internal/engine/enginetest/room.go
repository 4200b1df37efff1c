package enginetest

import (
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/errs"
)

// Room is a commit.Room that does as a test says. In the zero value everything fits.
// Its functions run on the writer.
type Room struct {
	// Refuses, if set, reports whether a need does not fit.
	Refuses func(commit.Need) bool
	// Free, if set, is called when the writer wants room made.
	Free func(commit.Need)
	// OnDisk says that it is the disk which lacks room, and not the quota.
	OnDisk bool
}

// Measure implements commit.Room.
func (*Room) Measure(b *commit.Batch) (c space.Cost) {
	c.Bytes, c.Rewritten, c.Largest = b.Added()
	return c
}

// Fits implements commit.Room.
func (r *Room) Fits(need commit.Need) bool { return r.Refuses == nil || !r.Refuses(need) }

// IsPastQuota implements commit.Room.
func (r *Room) IsPastQuota(need commit.Need) bool { return !r.OnDisk && !r.Fits(need) }

// IsPastDisk implements commit.Room.
func (r *Room) IsPastDisk(need commit.Need) bool { return r.OnDisk && !r.Fits(need) }

// Make implements commit.Room.
func (r *Room) Make(need commit.Need) error {
	if r.Free != nil {
		r.Free(need)
	}
	if !r.Fits(need) {
		return errs.New(errs.Full, "the test has no room for %d bytes", need.Bytes)
	}
	return nil
}

// Relieve implements commit.Room.
func (*Room) Relieve() {}
