package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/engine/health"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/record"
)

// RoomStats is the twin of mq.RoomStats.
type RoomStats health.Room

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

// Stats is the engine's part of mq.Stats.
type Stats struct {
	FileBytes, UsedBytes, Halves, Damaged int64
	Room                                  RoomStats
	Topics                                []TopicStats
	Groups                                []delivery.GroupStats
	Concerns                              []Concern

	rows store.StateSizes // These are in Room too, where it does not show which of them go with messages.
}

// TopicStats is the twin of mq.TopicStats.
type TopicStats struct {
	Name                                       string
	Queues                                     int
	MaxAge                                     time.Duration
	Messages, Total, Delayed, Dropped, Expired int64
}

// Stats returns the store's counts and concerns, of which lost one-way sends are the caller's to count.
// It reads a few rows for each topic and group, whatever their backlogs.
func (e *Engine) Stats(onewayLost int64) (Stats, error) {
	var stats Stats
	var facts health.Facts
	if err := e.groups.TakeCensus(func(c *delivery.Census) { stats, facts = e.countsOf(c), factsOf(e, c) }); err != nil {
		return Stats{}, err
	}
	facts.Room, facts.OnewayLost = health.Room(stats.Room), onewayLost
	stats.FileBytes, stats.Concerns = e.store.FileSize(), concernsOf(e, facts)
	slices.SortFunc(stats.Topics, func(a, b TopicStats) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(stats.Groups, func(a, b delivery.GroupStats) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic))
	})
	return stats, nil
}

func (e *Engine) count() (stats Stats, err error) {
	err = e.groups.TakeCensus(func(c *delivery.Census) { stats = e.countsOf(c) })
	return stats, err
}

func (e *Engine) countsOf(c *delivery.Census) Stats {
	stats := Stats{UsedBytes: c.Used, Halves: c.Head().OpenHalves, Damaged: c.Damaged, Groups: c.Groups}
	stats.Room.SlowestGroup, stats.Room.SlowestTopic = c.Slowest.Group, c.Slowest.Topic
	for name, v := range c.ByName {
		stats.Topics = append(stats.Topics, TopicStats{
			Name: name, Queues: len(v.QueueEnds), MaxAge: v.MaxAge,
			Messages: c.Messages[name], Total: v.Total(), Delayed: v.Tally.Delayed, Dropped: v.Dropped, Expired: v.Tally.Expired,
		})
		stats.Room.addTopic(c, v)
		v.LastBlock = store.Block{}
	}
	stats.rows = c.StateSizes()
	stats.Room.addRows(stats.rows, c.Used)
	if e.opts.MaxBytes == space.Unlimited {
		stats.Room.Reserved = 0
	}
	return stats
}

// dead returns about how many of the bytes in use are garbage, or go when garbage does.
func (s *Stats) dead() int64 { return min(s.Room.Other+s.rows.Names+s.rows.History, s.UsedBytes) }

func (r *RoomStats) addTopic(c *delivery.Census, v *topics.View) {
	r.Reserved += space.Reserve(c.Owed(v))
	messages := c.Messages[v.Name]
	if messages == 0 {
		return
	}
	kept := max(v.BytesFrom(v.Floor)+v.AverageSize(messages-v.CountFrom(v.Floor)), 0)
	unconsumed := kept
	if backlog, hasGroups := c.Backlog(v); hasGroups || v.IsTrace() {
		unconsumed = min(backlog, kept)
	}
	r.History += kept - unconsumed
	if record.IsDeadTopic(v.Name) {
		r.DeadLetters += unconsumed
	} else {
		r.Unconsumed += unconsumed
	}
}

// addRows comes last, and puts down to Other what is left of the bytes in use.
func (r *RoomStats) addRows(rows store.StateSizes, used int64) {
	r.Unconsumed += rows.Unfinished
	r.History += rows.History + rows.Stretches
	r.Delayed, r.DedupKeys, r.Keys, r.Other = rows.Waits, rows.Dedup+rows.Names, rows.Values, used
	for _, part := range []*int64{&r.Keys, &r.DedupKeys, &r.Delayed, &r.DeadLetters, &r.Unconsumed, &r.History} {
		*part = min(*part, r.Other) // An estimate may be too high.
		r.Other -= *part
	}
}
