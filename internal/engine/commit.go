package engine

import (
	"slices"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// A checkpoint writes the indexes when this much waits in memory. That bounds
// what Open must replay after a crash.
const (
	checkpointBytes = 16 << 20
	checkpointKeys  = 128 << 10
)

// purpose is what a commit is for, besides its requests.
type purpose int

const (
	routine    purpose = iota
	reclaiming         // It frees all that can be freed, a large step at a time.
	opening
	closing
)

// commit is one batch, with all that memory gains if the batch is stored.
type commit struct {
	*store.Batch
	catalog    *catalog
	room       *room
	purpose    purpose
	now        clock.Instant
	skewBefore int64 // It is the skew of the commit before.

	head         head
	staged       map[*topic]*contents
	lastTopic    *topic // The last one staged is kept at hand, with its contents.
	lastContents *contents

	created     []*topic // These topics exist only because of this commit's records.
	saved       []savedSubscription
	savedDamage []int64
	added       additions
	errorBytes  int64 // The texts of errors take this much of it, beyond what was reserved for them.
	addedHalves bool
	heldHalves  []int64 // Their senders are about to resolve these.
	firstAged   int64   // It is the wall time at which a maximum age first applies to what it adds.
	datedAhead  int64   // It has found a store time that is still to come before this log offset, unless that is 0.
	reclaimed   bool    // It has freed room, or come nearer to that.
	moreToCount bool    // It has left rows for the next one to count.
}

func newCommit(catalog *catalog, room *room, purpose purpose, now clock.Instant) *commit {
	c := &commit{catalog: catalog, room: room, purpose: purpose, now: now, head: catalog.head, skewBefore: catalog.head.Skew, firstAged: clock.Never}
	if skew := now.Skew.Milliseconds(); skew > c.head.Skew {
		c.head.SetBackAt, c.head.SetBackEnd = now.Millis(), c.head.End
	}
	c.head.Time, c.head.Skew = now.Millis(), now.Skew.Milliseconds()
	return c
}

func (c *commit) storedHead() store.Head {
	c.head.NextID, c.head.Clean = c.catalog.nextID, c.purpose == closing
	return c.head.Head
}

// appended returns how many bytes of records the commit has added so far.
func (c *commit) appended() int64 { return c.head.End - c.catalog.head.End }

// topic returns a topic to append to, which it creates on first use.
func (c *commit) topic(name string) *topic {
	tp := c.catalog.topics[name]
	if tp == nil {
		tp = c.catalog.createTopic(name, c.catalog.queuesFor(name))
		c.created = append(c.created, tp)
	}
	return tp
}

// stage returns a topic's contents, for this commit to change.
func (c *commit) stage(tp *topic) *contents {
	if tp == c.lastTopic {
		return c.lastContents
	}
	staged := c.staged[tp]
	if staged == nil {
		staged = new(contents)
		*staged = tp.contents
		staged.next = slices.Clone(staged.next)
		if c.staged == nil {
			c.staged = map[*topic]*contents{}
		}
		c.staged[tp] = staged
	}
	c.lastTopic, c.lastContents = tp, staged
	return staged
}

// contentsOf returns a topic's contents as this commit has them, for reading.
func (c *commit) contentsOf(tp *topic) *contents {
	if staged := c.staged[tp]; staged != nil {
		return staged
	}
	return &tp.contents
}

// view reads a topic without the records that this commit adds.
func (c *commit) view(tp *topic) *topicView { return tp.view().in(c.Snapshot) }

// recordSoFar is Record that also finds what this commit has appended.
func (c *commit) recordSoFar(offset int64) record.Record {
	if offset >= c.catalog.head.End {
		c.EndChunk()
	}
	return c.Record(offset)
}

// index adds a record of the log to its topic.
func (c *commit) index(tp *topic, e store.Entry) {
	staged := c.stage(tp)
	if len(staged.latest.Entries) == 0 {
		c.catalog.unindexed.add(tp)
	}
	staged.add(e)
}

// recheck has the sweeper look again at a record that has died after its turn.
func (c *commit) recheck(offset int64) {
	if chunk := c.ChunkAt(offset); chunk != nil {
		c.Add(store.ChunksToRecheck, chunk.Key)
	}
}

func (c *commit) checkpointDue() bool {
	waiting := c.head.End - c.head.Indexed
	if c.purpose == opening || waiting == 0 {
		return false
	}
	if c.catalog.mustIndex || waiting >= min(checkpointBytes, c.catalog.opts.MaxBytes/8) || len(c.head.keys) >= checkpointKeys {
		return true
	}
	// Only what is indexed can be swept.
	return c.purpose == reclaiming && c.hasUnindexedGarbage()
}

func (c *commit) hasUnindexedGarbage() bool {
	for tp := range c.catalog.unswept {
		if tp.floor > tp.latest.From {
			return true
		}
	}
	return c.Next(store.ChunksToRecheck, c.head.Indexed) != noOffset
}

// checkpoint writes the index entries that wait in memory.
func (c *commit) checkpoint() {
	for tp := range c.catalog.unindexed {
		staged := c.stage(tp)
		c.PutBlocks(tp.id, staged.latest, len(staged.next))
		staged.latest = store.Block{From: staged.end, Count: staged.total(), Bytes: staged.bytes, Before: slices.Clone(staged.next)}
		staged.counts.IndexedBytes = staged.bytes
		c.catalog.changed.add(tp)
	}
	writeKeyRun(c)
	c.head.Indexed, c.head.keys, c.head.records = c.head.End, nil, 0
	c.Fold()
	c.ForceCommit()
}
