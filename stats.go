package mq

import (
	"context"
	"math"
	"time"
)

// Stats describes a store at one moment. Durations marshal as nanoseconds.
type Stats struct {
	// FileBytes is the size of the file.
	FileBytes int64 `json:"fileBytes"`
	// UsedBytes counts against MaxBytes, together with Room.Reserved. The rest of the
	// file is the journal, and free room that is used before the file grows.
	UsedBytes int64 `json:"usedBytes"`
	// MaxBytes is Options.MaxBytes. It is 0 without a limit.
	MaxBytes int64 `json:"maxBytes,omitzero"`
	// Room says what UsedBytes is used for.
	Room RoomStats `json:"room,omitzero"`
	// Halves counts the open transactions.
	Halves int64 `json:"halves"`
	// Damaged counts the records that have ever been found damaged and set aside.
	Damaged int64 `json:"damaged"`
	// OnewayLost counts the messages since Open that were accepted without a
	// callback, as by SendOneway, and could then not be stored.
	OnewayLost int64 `json:"onewayLost,omitzero"`
	// TraceLost counts the trace records since Open that were dropped.
	TraceLost int64 `json:"traceLost,omitzero"`
	// Topics are sorted by name.
	Topics []TopicStats `json:"topics"`
	// Groups are sorted by group, and then by topic.
	Groups []GroupStats `json:"groups"`
}

// RoomStats says where a store's room went, in stored bytes. The sizes before
// Reserved add up to Stats.UsedBytes. A message that is in flight or waits for a
// retry counts at the average size of its topic.
type RoomStats struct {
	// Unconsumed is the messages that some group has yet to ack, and those of topics without a group.
	Unconsumed int64 `json:"unconsumed"`
	// DeadLetters is the dead letters that have not been consumed, redriven or discarded.
	DeadLetters int64 `json:"deadLetters"`
	// History is the consumed messages that Retention keeps, and the notes of how messages ended. They go early at MaxBytes.
	History int64 `json:"history"`
	// Delayed is the messages that wait for their time, and the open halves.
	Delayed int64 `json:"delayed"`
	// DedupKeys is what the store remembers of each DedupKey, for DedupWindow, and of each UniqueKey.
	DedupKeys int64 `json:"dedupKeys"`
	// Keys is the application's own keys and their values.
	Keys int64 `json:"keys"`
	// Other is the index of Message.Keys, the rest of the bookkeeping, the unfilled
	// parts of pages, and expired messages, which are deleted as their room is needed.
	Other int64 `json:"other"`
	// Reserved is not in use, but counts against MaxBytes too: room for each group to
	// retry each message that it has yet to get. The first 256 KiB of it are
	// free of charge. It is 0 without MaxBytes.
	Reserved int64 `json:"reserved"`
	// SlowestGroup is the group that has the most bytes of one topic to finish, and
	// SlowestTopic is that topic. Both are empty if no group is behind.
	SlowestGroup string `json:"slowestGroup"`
	SlowestTopic string `json:"slowestTopic"`
}

// TopicStats describes a topic.
type TopicStats struct {
	Name   string        `json:"name"`
	Queues int           `json:"queues"`
	MaxAge time.Duration `json:"maxAge"`
	// Messages counts those that are kept now, consumed or not.
	Messages int64 `json:"messages"`
	// Total counts those that have ever entered the topic.
	Total int64 `json:"total"`
	// Delayed counts those that wait for their time.
	Delayed int64 `json:"delayed"`
	// Dropped counts those that DropOldest or MaxAge took before they were consumed.
	Dropped int64 `json:"dropped"`
	// Expired counts those that reached their ExpireAt before they were consumed.
	Expired int64 `json:"expired,omitzero"`
}

// GroupStats describes one group's work on one topic.
type GroupStats struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Consumers int    `json:"consumers"`
	// Ready counts the messages not yet delivered, including those that the filter has not yet seen.
	Ready int64 `json:"ready"`
	// InFlight counts those that are delivered and not answered.
	InFlight int64 `json:"inFlight"`
	// Retrying counts those that wait out a backoff.
	Retrying int64 `json:"retrying"`
	// Dead counts the group's dead letters, from all its topics.
	Dead int64 `json:"dead"`
	// Dropped counts the messages that DropOldest or MaxAge took before the group had finished them.
	Dropped int64 `json:"dropped"`
	// OldestAge is the longest that an unfinished message has been due: since it was stored, or since
	// its backoff or snooze ended. One that is not due yet, or waits behind a key, does not count.
	OldestAge time.Duration `json:"oldestAge"`
	// Expired counts the messages that reached their ExpireAt before the group had finished them.
	Expired int64 `json:"expired,omitzero"`
	// Paused says that the group gets no deliveries until Resume.
	Paused bool `json:"paused,omitzero"`
	// Ended counts the messages that have ended for the group, by reason.
	Ended EndStats `json:"ended,omitzero"`
}

// EndStats counts how a topic's messages have ended for a group. The counts only grow, and last until the group or
// the topic is deleted. A message that a Seek or a Redrive brings back counts again when it ends again.
// What a reader passes with Log.Commit is not counted, since an offset does not say how a message went.
type EndStats struct {
	// Acked counts those that a consumer acked.
	Acked int64 `json:"acked"`
	// Dead counts those that failed for the last time, and became dead letters.
	Dead int64 `json:"dead"`
	// Abandoned counts those that Broker.Abandon made dead letters.
	Abandoned int64 `json:"abandoned"`
	// Discarded counts the dead letters that were then discarded, also those from before a DeleteGroup.
	Discarded int64 `json:"discarded"`
	// Expired is GroupStats.Expired.
	Expired int64 `json:"expired"`
	// Dropped is GroupStats.Dropped.
	Dropped int64 `json:"dropped"`
	// Filtered counts those that the group's Tags or Where left out.
	Filtered int64 `json:"filtered"`
	// Skipped counts those that lay before the group's Start or before the position of a Seek,
	// and the redriven letters that went with a deleted retry topic.
	Skipped int64 `json:"skipped"`
	// Damaged counts those whose records could not be read.
	Damaged int64 `json:"damaged"`
}

// Stats returns the store's counts. Its cost follows the number of topics and
// groups and not their backlogs, so it can be polled.
func (b *Broker) Stats(ctx context.Context) (Stats, error) {
	if err := ctx.Err(); err != nil {
		return Stats{}, err
	}
	counts, err := b.engine.Stats()
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{
		FileBytes: counts.FileBytes, UsedBytes: counts.UsedBytes, Room: RoomStats(counts.Room),
		Halves: counts.Halves, Damaged: counts.Damaged,
		OnewayLost: b.oneway.Total(), TraceLost: b.traceLost.Load(),
		Topics: make([]TopicStats, len(counts.Topics)), Groups: make([]GroupStats, len(counts.Groups)),
	}
	if b.opts.MaxBytes != math.MaxInt64 {
		stats.MaxBytes = b.opts.MaxBytes
	}
	for i, topic := range counts.Topics {
		stats.Topics[i] = TopicStats(topic)
	}
	for i, g := range counts.Groups {
		stats.Groups[i] = GroupStats{
			Group: g.Group, Topic: g.Topic, Consumers: g.Consumers, Ready: g.Ready, InFlight: g.InFlight, Retrying: g.Retrying,
			Dead: g.Dead, Dropped: g.Ended.Dropped, OldestAge: g.OldestAge, Expired: g.Ended.Expired, Paused: g.Paused, Ended: EndStats(g.Ended),
		}
	}
	return stats, nil
}
