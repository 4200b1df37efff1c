package mq

import (
	"context"
	"math"
	"time"
)

// Stats describes a store at one moment. Durations marshal as nanoseconds.
type Stats struct {
	// Concerns is all that needs attention, with what is going wrong now before what has gone wrong.
	// It is empty while the store is healthy. mqctl, mqotel and the page show this list.
	Concerns []Concern `json:"concerns,omitempty"`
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

// Concern is something that needs attention. A group has at most one of each kind.
type Concern struct {
	Kind ConcernKind `json:"kind"`
	// Urgent says that messages are being refused or dropped, or that a group's consumers get nothing done.
	Urgent bool `json:"urgent,omitzero"`
	// Group and Topic say where to look, if anywhere. Of several topics, this is the one that has had the concern longest.
	Group string `json:"group,omitzero"`
	Topic string `json:"topic,omitzero"`
	// Count is the number that the kind names, or else the group's backlog in the topics concerned.
	Count int64 `json:"count,omitzero"`
	// Since is when it began, if that is known.
	Since time.Time `json:"since,omitzero"`
	// NextTry is when an outage is next probed. It is zero while a probe is in flight.
	NextTry time.Time `json:"nextTry,omitzero"`
	// Error is the text of the latest error, if the concern comes of one.
	Error string `json:"error,omitzero"`
	// Summary says what is wrong, and Advice what to do. They are for people, and their wording may change.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
}

// ConcernKind says what a [Concern] is about.
type ConcernKind string

// The kinds of concern, in the order of Stats.Concerns. The first six are urgent.
//
// A broker that is open read-only has no consumers, so it reports only what the file says, as of its last commit.
const (
	// ConcernFailed is a store that cannot be written until it is reopened.
	ConcernFailed ConcernKind = "failed"
	// ConcernRefusing counts the sends and Updates that got ErrFull. It ends a minute
	// after the last, or once a quarter of what filled the store has gone.
	ConcernRefusing ConcernKind = "refusing"
	// ConcernDropping counts the messages that a topic loses to DropOldest, or its groups to MaxAge. It ends a minute after the last.
	ConcernDropping ConcernKind = "dropping"
	// ConcernOutage is a consumer that has work and waits out an [Outage].
	ConcernOutage ConcernKind = "outage"
	// ConcernStalled is a group with consumers and work that has acked, snoozed and saved
	// nothing for 30 seconds, nor for twice as long as its deliveries have lately taken.
	ConcernStalled ConcernKind = "stalled"
	// ConcernFailing counts a group's attempts that have failed since its last ack, from
	// the tenth on. It lasts while the group has retries, and for a minute after the last failure.
	// An Ordered group has it sooner: once it has only failed for a minute, while messages wait behind their keys.
	ConcernFailing ConcernKind = "failing"
	// ConcernKeyOutage counts the order keys that wait out an [Outage] while others go on.
	ConcernKeyOutage ConcernKind = "key-outage"
	// ConcernUnattended is a group that has had work due and no consumer for 10 seconds.
	// A reader that uses Log.Commit, as RocketMQ's clients do, counts as a consumer for two minutes after each call.
	ConcernUnattended ConcernKind = "unattended"
	// ConcernPaused is a paused group.
	ConcernPaused ConcernKind = "paused"
	// ConcernStuck is a delivery that has been in flight and saved nothing for five minutes, while others go on.
	ConcernStuck ConcernKind = "stuck"
	// ConcernBehind is a group for which a message has waited over a minute, or over an hour if all its consumers have a rate.
	ConcernBehind ConcernKind = "behind"
	// ConcernNearlyFull is a store with under a tenth of MaxBytes left, counting history as free.
	ConcernNearlyFull ConcernKind = "nearly-full"
	// ConcernHalves counts the open transactions, once one has been open for five minutes.
	ConcernHalves ConcernKind = "halves"
	// ConcernAway is a group that has work due, and has had no consumer for two days.
	ConcernAway ConcernKind = "away"
	// ConcernDead counts a group's dead letters.
	ConcernDead ConcernKind = "dead"
	// ConcernDamaged counts Stats.Damaged.
	ConcernDamaged ConcernKind = "damaged"
	// ConcernLost counts Stats.OnewayLost.
	ConcernLost ConcernKind = "lost"
)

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
	// Failed counts the deliveries that have ended in an error or a timeout, each attempt apart. It only grows.
	Failed int64 `json:"failed,omitzero"`
	// Committed counts the messages that a reader has passed with Log.Commit, from its first offset in each queue on. It only grows.
	Committed int64 `json:"committed,omitzero"`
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
	// Aborted counts those that Broker.Abort ended, scheduled ones included.
	Aborted int64 `json:"aborted"`
	// Replaced counts those whose place a message with Replace took, scheduled ones included.
	Replaced int64 `json:"replaced"`
	// Damaged counts those whose records could not be read.
	Damaged int64 `json:"damaged"`
}

// Stats returns the store's counts and concerns. Its cost follows the number of topics and
// groups and not their backlogs, so it can be polled.
func (b *Broker) Stats(ctx context.Context) (Stats, error) {
	if err := ctx.Err(); err != nil {
		return Stats{}, err
	}
	onewayLost := b.oneway.Total()
	counts, err := b.engine.Stats(onewayLost)
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{
		FileBytes: counts.FileBytes, UsedBytes: counts.UsedBytes, Room: RoomStats(counts.Room),
		Halves: counts.Halves, Damaged: counts.Damaged,
		OnewayLost: onewayLost, TraceLost: b.traceLost.Load(),
		Topics: make([]TopicStats, len(counts.Topics)), Groups: make([]GroupStats, len(counts.Groups)),
	}
	if b.opts.MaxBytes != math.MaxInt64 {
		stats.MaxBytes = b.opts.MaxBytes
	}
	for _, c := range counts.Concerns {
		stats.Concerns = append(stats.Concerns, Concern{
			Kind: ConcernKind(c.Kind.String()), Urgent: c.Kind.IsUrgent(), Group: c.Group, Topic: c.Topic, Count: c.Count,
			Since: c.Since, NextTry: c.Next, Error: c.Error, Summary: c.Summary, Advice: c.Advice,
		})
	}
	for i, topic := range counts.Topics {
		stats.Topics[i] = TopicStats(topic)
	}
	for i, g := range counts.Groups {
		stats.Groups[i] = GroupStats{
			Group: g.Group, Topic: g.Topic, Consumers: g.Consumers, Ready: g.Ready, InFlight: g.InFlight, Retrying: g.Retrying,
			Dead: g.Dead, Dropped: g.Ended.Dropped, OldestAge: g.OldestAge, Expired: g.Ended.Expired, Paused: g.Paused,
			Failed: g.Failed, Committed: g.Committed, Ended: EndStats(g.Ended),
		}
	}
	return stats, nil
}
