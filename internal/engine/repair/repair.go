// Package repair has the long operations on a whole store: Verify, Compact, Backup, shrinking
// and Salvage, and the conversion of what older formats have left. All but Salvage run beside the writer.
package repair

import (
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
)

// Parts is an open store.
type Parts struct {
	Queue    *commit.Queue
	Log      *topics.Log
	Groups   *delivery.Groups
	Disk     Disk
	ReadOnly bool
}

// Disk is told, on the writer, what happens to the room beside the store.
type Disk interface {
	// AddCopies says that n more temporary copies lie there, or fewer if n is negative.
	AddCopies(n int)
	// Replaced says that a copy has taken the file's place.
	Replaced()
}

// conversion keeps its place only in memory. After a restart it begins again, which store.Conversion allows.
type conversion struct {
	log *topics.Log
	at  store.Conversion
}

// Conversion returns the Job that converts the rows of an older format, a step in each commit, while Head.Converting is set.
func Conversion(log *topics.Log) commit.Job { return &conversion{log: log} }

func (c *conversion) Due(clock.Instant) int64 { return commit.DueIf(c.log.Head().Converting) }

func (c *conversion) Run(b *commit.Batch) {
	if !b.Head.Converting || b.Purpose != commit.Routine && b.Purpose != commit.Reclaiming {
		return
	}
	next, more := c.at.Step(b.Batch, commit.JobRows, b.Now.Wall.UnixMilli())
	b.Head.Converting, b.Progress = more, true
	if !more {
		b.ForceCommit()
	}
	b.OnPublish(func(stored bool) {
		if stored {
			c.at = next
		}
	})
}
