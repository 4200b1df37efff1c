package commit

import (
	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/record"
)

// Purpose is what a commit is for, besides its operations.
type Purpose int

// The purposes.
const (
	Routine    Purpose = iota
	Reclaiming         // It frees all that can be freed, a large step at a time, and copies no message.
	Opening
	Closing
)

// A job takes no more than this of a commit, so that its backlog does not hold up sends.
const (
	JobRows  = 512
	jobBytes = 1 << 20
	// ChoreRows is for clearing up, which keeps no message waiting.
	ChoreRows = 128
)

// Batch is one commit while it is being built.
type Batch struct {
	*store.Batch
	Purpose Purpose
	Now     clock.Instant
	// Head is stored with the batch.
	Head store.Head
	// SetBack says that this commit has found the wall clock set back.
	SetBack bool
	// Progress says that the commit frees room, or comes nearer to that.
	Progress bool

	queue     *Queue
	start     int64 // the end of the log before it
	read      int64 // the size of the records that it has read
	onPublish []func(stored bool)

	line     space.Line // of the operation being applied
	optional bool       // of the operation being applied
	releases []func(*Release)
	blocked  *Need                         // what a job has found no room for
	refused  [space.Freeing + 1]space.Cost // the last copy that the room has refused at each line
}

func (q *Queue) newBatch(purpose Purpose) *Batch {
	b := &Batch{Purpose: purpose, Now: q.clock.Now(), Head: q.head, queue: q, start: q.head.End}
	skew := b.Now.Skew.Milliseconds()
	b.SetBack = skew > b.Head.Skew
	if b.SetBack {
		b.Head.SetBackAt, b.Head.SetBackEnd = b.Now.Millis(), b.Head.End
	}
	b.Head.Time, b.Head.Skew, b.Head.Clean = b.Now.Millis(), skew, purpose == Closing
	return b
}

// NewID returns a number that no topic, subscription or key run has.
func (b *Batch) NewID() int64 {
	b.Head.NextID++
	return b.Head.NextID - 1
}

// Record also finds what this batch has appended.
func (b *Batch) Record(offset int64) record.Record {
	if offset >= b.start {
		b.EndChunk()
	}
	r := b.Batch.Record(offset)
	b.read += int64(len(r))
	return r
}

// OnPublish has fn told whether the batch was stored, after Parts.Publish.
func (b *Batch) OnPublish(fn func(stored bool)) { b.onPublish = append(b.onPublish, fn) }

// UpTo lets the operation being applied fill the store up to a later line than space.New.
func (b *Batch) UpTo(line space.Line) { b.line = line }

// Optional says that no message may be dropped for the operation being applied.
func (b *Batch) Optional() { b.optional = true }

// Release is the room that an operation gives back by ending messages.
type Release struct {
	bytes   int64 // of the messages that it ends for every group at once
	leeway  int64 // of them all
	largest int64
	// shared counts the messages that other groups still need, and oldest those of them that Oldest has followed.
	shared, oldest int
}

// Add notes a message of some size, which so many of its groups will then have finished.
func (r *Release) Add(size int64, finished, groups int) {
	r.leeway, r.largest = r.leeway+space.Leeway(size, finished, groups), max(r.largest, size)
	if finished == groups {
		r.bytes += size
	} else {
		r.shared++
	}
}

// Oldest follows Add for a message that other groups still need, if it is within space.OldestBytes of the first that any does.
func (r *Release) Oldest() { r.oldest++ }

// Releases tells what the operation being applied gives back. It is asked only near a line.
func (b *Batch) Releases(release func(*Release)) { b.releases = append(b.releases, release) }

// CanGoOn reports whether a job may take a further step, which reads a record and writes some rows.
func (b *Batch) CanGoOn() bool { return b.read < MaxBytes && b.HasRoom() }

// IsBusy reports whether a job that copies records has had its share of this commit.
func (b *Batch) IsBusy() bool {
	appended := b.Head.End - b.start
	return appended >= jobBytes || appended > 0 && !b.HasRoom()
}

// Fits reports whether a job may copy a record of some size. If not, the writer
// makes room after this commit, or else tries again later.
func (b *Batch) Fits(line space.Line, size int) bool { return b.FitsSpread(line, size, 0) }

// FitsSpread is Fits for a job that has records of some number of subscriptions to copy.
func (b *Batch) FitsSpread(line space.Line, size, subscriptions int) bool {
	cost := space.Cost{Bytes: b.Head.End - b.start + int64(size), Largest: int64(size), Leeway: int64(size), Spread: subscriptions}
	// A batch only grows, so one refusal stands for all that is larger. Asking a full disk is slow.
	if refused := b.refused[line]; refused == (space.Cost{}) || cost.Largest < refused.Largest || cost.Spread < refused.Spread {
		if b.queue.room.Fits(Need{Line: line, Cost: cost, Waits: true}) {
			return true
		}
		b.refused[line] = cost
	}
	cost.Bytes = int64(size)
	b.blocked = &Need{Line: line, Cost: cost, Waits: true}
	return false
}

// DiskTakes reports whether the disk has room for all that the batch has added, and for some more bytes that it can do without.
func (b *Batch) DiskTakes(size int64) bool {
	added, _, _ := b.Added()
	return !b.queue.room.IsPastDisk(Need{Line: space.New, Cost: space.Cost{Bytes: added + size}})
}

// Need is the room that some work asks for.
type Need struct {
	Line space.Line
	space.Cost
	// MayDrop says that DropOldest applies.
	MayDrop bool
	// Waits says that the work is a job's, which cannot be refused.
	Waits bool
}

// admit returns nil if what the operations have added since a mark fits, and else what they need.
func (b *Batch) admit(since store.Mark, need Need) *Need {
	room := b.queue.room
	need.Cost = room.Measure(b)
	if room.Fits(need) {
		return nil
	}
	var released Release
	for _, release := range b.releases {
		release(&released)
	}
	need.Leeway, need.Largest = released.leeway, max(need.Largest, released.largest)
	need.Oldest = released.shared > 0 && released.oldest == released.shared
	if room.Fits(need) {
		return nil
	}
	written, _, _ := b.Added()
	indexEntries := need.Bytes - written
	if b.GrowthSince(since)+indexEntries > released.bytes {
		return &need
	}
	need.Line = space.Freeing
	if b.Mark().Appended == since.Appended {
		need.Rewritten = 0 // That is a worst case, and must not keep anyone from deleting.
	}
	if room.Fits(need) {
		return nil
	}
	return &need
}
