package engine

import (
	"fmt"
	"strings"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/store"
)

// RoomStats is the twin of mq.RoomStats.
type RoomStats struct {
	Unconsumed, DeadLetters, History, Delayed, DedupKeys, Keys, Other, Reserved int64
	SlowestGroup, SlowestTopic                                                  string
}

// String lists the parts that take any room, for the text of an error.
func (r RoomStats) String() string {
	var parts []string
	for _, part := range []struct {
		name string
		size int64
	}{
		{"unconsumed messages", r.Unconsumed}, {"dead letters", r.DeadLetters}, {"consumed history", r.History},
		{"delays", r.Delayed}, {"dedup keys", r.DedupKeys}, {"the application's keys", r.Keys},
		{"other", r.Other}, {"reserved for retries", r.Reserved},
	} {
		if part.size > 0 {
			parts = append(parts, fmt.Sprintf("%s %d", part.name, part.size))
		}
	}
	text := "bytes: " + strings.Join(parts, ", ")
	if r.SlowestGroup != "" {
		text += fmt.Sprintf("; group %q is furthest behind, on topic %q", r.SlowestGroup, r.SlowestTopic)
	}
	return text
}

// messageOverhead is what a chunk and a topic's index add to a record.
const messageOverhead = store.RecordOverhead + store.IndexEntrySize

// bytesFrom returns the stored size of the entries from an offset, or from floor, on.
func (v *topicView) bytesFrom(offset int64) int64 {
	offset = max(offset, v.floor)
	count := v.countFrom(offset)
	if count == 0 {
		return 0
	}
	b := v.block(offset)
	before, after := b.Split(offset)
	if len(after) > 0 && after[0].Size == 0 { // Format version 1 has no sizes, so one record stands for all.
		return count * int64(len(v.Record(after[0].Offset))+messageOverhead)
	}
	size := v.bytes - b.Bytes
	for _, e := range before {
		size -= int64(e.Size)
	}
	return size + count*messageOverhead
}

// averageSize returns the stored size of a message: of those from floor on, if there are any.
func (v *topicView) averageSize() int64 {
	if count := v.countFrom(v.floor); count > 0 {
		return v.bytesFrom(v.floor) / count
	}
	return v.bytes/max(v.total(), 1) + messageOverhead
}

// backlog is what groups have yet to finish of one topic.
type backlog struct {
	groups, toGet int64 // They have yet to get so many messages between them.
	bytes         int64 // The one that is furthest behind has so many to finish.
}

// usage adds up what the room in a store is used for.
type usage struct {
	RoomStats
	backlogs map[*topicView]backlog
	slowest  int64 // SlowestGroup has so many bytes to finish.
}

// addReader notes where a group is in a topic, how many messages it has begun, and
// how many beyond its cursor have been removed. It returns the bytes that it has to finish.
func (u *usage) addReader(v *topicView, cursor, begun, removed int64) int64 {
	behind := v.bytesFrom(cursor)
	if begun != removed {
		behind = max(behind+(begun-removed)*v.averageSize(), 0)
	}
	b := u.backlogs[v]
	u.backlogs[v] = backlog{b.groups + 1, b.toGet + v.countFrom(cursor) - removed, max(b.bytes, behind)}
	return behind
}

// addGroup notes how many bytes a group has yet to finish. Of equals, the first by name is the slowest.
func (u *usage) addGroup(group, topic string, behind int64) {
	if behind > u.slowest || behind == u.slowest && (group < u.SlowestGroup || group == u.SlowestGroup && topic < u.SlowestTopic) {
		u.slowest, u.SlowestGroup, u.SlowestTopic = behind, group, topic
	}
}

// addTopic follows addReader for all the topic's groups.
func (u *usage) addTopic(v *topicView, messages int64) {
	ready, delayed := v.reserveFor(u.backlogs[v])
	u.Reserved += ready + delayed
	if messages == 0 {
		return
	}
	kept := max(v.bytesFrom(v.floor)+(messages-v.countFrom(v.floor))*v.averageSize(), 0)
	unconsumed := kept
	if b, hasGroups := u.backlogs[v]; hasGroups || v.isTrace() {
		unconsumed = min(b.bytes, kept)
	}
	u.History += kept - unconsumed
	if record.IsDeadTopic(v.name) {
		u.DeadLetters += unconsumed
	} else {
		u.Unconsumed += unconsumed
	}
}

// finish adds the rows, and puts down to Other what is left of the bytes in use.
func (u *usage) finish(rows store.StateSizes, used int64) RoomStats {
	u.Unconsumed += rows.Unfinished
	u.Delayed, u.DedupKeys, u.Keys = rows.Waits, rows.Dedup, rows.Values
	u.Other = used
	for _, part := range []*int64{&u.Keys, &u.DedupKeys, &u.Delayed, &u.DeadLetters, &u.Unconsumed, &u.History} {
		*part = min(*part, u.Other) // An estimate may be too high.
		u.Other -= *part
	}
	return u.RoomStats
}
