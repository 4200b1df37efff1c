package api

import (
	"context"
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
)

func scheduledMessages(ctx context.Context, b *mq.Broker, in Listing, after *ref) iter.Seq2[Message, error] {
	if in.Order != "" || in.From != (timetext.Position{}) || in.Query != (Query{}) {
		return refuse("scheduled messages are listed soonest first, with no order, from, key or other filter")
	}
	list := b.Scheduled(ctx, in.Name)
	if after != nil {
		list = b.ScheduledAfter(ctx, in.Name, time.UnixMilli(after.due), after.offset)
	}
	return messagesOf(list, func(s mq.Scheduled) Message {
		m := MessageOf(s.Record)
		m.Due, m.Ref = stampOf(s.Due), ref{s.CommitLogOffset, s.Due.UnixMilli()}.String()
		return m
	})
}

// Chosen names a message of a topic or of a group, in one of two ways. Two messages can share an ID, but not a ref.
type Chosen struct {
	Name string `path:"name" json:"-"`
	ID   string `json:"id,omitempty"`
	Ref  string `json:"ref,omitempty"`
}

// apply calls a method of the broker that takes a name and an id, for a message of a list.
func (s *Service) apply(ctx context.Context, in Chosen, list source, method func(ctx context.Context, name, id string) error) (None, error) {
	if (in.ID == "") == (in.Ref == "") {
		return None{}, invalid(`give either the message's "id" or its "ref"`)
	} else if in.ID != "" {
		return None{}, method(ctx, in.Name, in.ID)
	}
	m, err := list.one(ctx, s.b, oneMessage{messagePath: messagePath{in.Name, in.Ref}})
	if err != nil {
		return None{}, err
	}
	host, err := netip.ParseAddrPort(m.StoreHost)
	if err != nil {
		return None{}, err
	}
	return None{}, method(ctx, in.Name, record.OffsetID(host, m.CommitLogOffset))
}

func (s *Service) cancel(ctx context.Context, in Chosen) (None, error) {
	return s.apply(ctx, in, scheduledMessages, s.b.Cancel)
}

func (s *Service) abort(ctx context.Context, in Chosen) (None, error) {
	return s.apply(ctx, in, topicMessages, s.b.Abort)
}

func (s *Service) retry(ctx context.Context, in Chosen) (None, error) {
	return s.apply(ctx, in, pendingMessages, s.b.RetryNow)
}

func (s *Service) abandon(ctx context.Context, in Chosen) (None, error) {
	return s.apply(ctx, in, pendingMessages, s.b.Abandon)
}

// NewTime gives a scheduled message another time, in one of two ways.
type NewTime struct {
	Chosen
	Delay     *timetext.Duration `json:"delay,omitempty"`
	DeliverAt *timetext.Time     `json:"deliverAt,omitempty"`
}

func (s *Service) reschedule(ctx context.Context, in NewTime) (None, error) {
	var at time.Time
	switch {
	case (in.Delay == nil) == (in.DeliverAt == nil):
		return None{}, invalid(`give either "delay" or "deliverAt"`)
	case in.DeliverAt != nil:
		at = time.Time(*in.DeliverAt)
	case *in.Delay < 0:
		return None{}, invalid(`"delay" is %v; it must not be negative`, time.Duration(*in.Delay))
	default:
		at = time.Now().Add(time.Duration(*in.Delay))
	}
	return s.apply(ctx, in.Chosen, scheduledMessages, func(ctx context.Context, topic, id string) error { return s.b.Reschedule(ctx, topic, id, at) })
}

func (s *Service) pause(ctx context.Context, in OneGroup) (None, error) {
	return None{}, s.b.Pause(ctx, in.Group)
}

func (s *Service) resume(ctx context.Context, in OneGroup) (None, error) {
	return None{}, s.b.Resume(ctx, in.Group)
}

// Periodic is the JSON form of an [mq.PeriodicStatus].
type Periodic struct {
	Name    string `json:"name"`
	Last    Stamp  `json:"last,omitempty"`
	Next    Stamp  `json:"next,omitempty"`
	Running bool   `json:"running"`
}

func (s *Service) listPeriodic(ctx context.Context, in Search) (Found[Periodic], error) {
	all, err := s.b.Periodics(ctx)
	if err != nil {
		return Found[Periodic]{}, err
	}
	items := make([]Periodic, len(all))
	for i, p := range all {
		items[i] = Periodic{p.Name, stampOrNone(p.Last), stampOrNone(p.Next), p.Running}
	}
	return pageByName(items, in, func(p Periodic) string { return p.Name })
}

// OnePeriodic names a periodic message.
type OnePeriodic struct {
	Name string `path:"name" json:"-"`
}

func (s *Service) sendPeriodic(ctx context.Context, in OnePeriodic) (SendResult, error) {
	result, err := s.b.SendNow(ctx, in.Name)
	return SendResult{ID: result.ID, Duplicate: result.Duplicate, Replaced: result.Replaced}, err
}

// Move is a request to seek.
type Move struct {
	OneGroup
	Topic  string            `json:"topic"`
	To     timetext.Position `json:"to,omitzero"`
	DryRun bool              `json:"dryRun,omitempty"`
}

// Moved is what a seek does to a group's backlog in a topic. One seek can both replay and skip.
type Moved struct {
	Before   int64 `json:"before"`
	After    int64 `json:"after"`
	Replayed int64 `json:"replayed"` // finished messages that are delivered again
	Skipped  int64 `json:"skipped"`  // unfinished messages that count as finished
}

func (s *Service) seek(ctx context.Context, in Move) (moved Moved, err error) {
	if in.Topic == "" || in.To == (timetext.Position{}) {
		return Moved{}, invalid(`a seek needs a "topic", and "to": %s`, timetext.PositionHelp)
	}
	moved.Before, err = s.backlog(ctx, in.Group, in.Topic)
	if err != nil {
		return Moved{}, err
	}
	to := attach.Position{Latest: in.To.End == timetext.Latest, Timed: in.To.End == "", Time: in.To.Time}
	moved.Replayed, moved.Skipped, err = s.about.CountSeek(in.Group, in.Topic, to)
	if err != nil {
		return Moved{}, err
	}
	// Traffic between the two counts can take the sum below zero.
	moved.After = max(moved.Before+moved.Replayed-moved.Skipped, 0)
	if in.DryRun {
		return moved, nil
	}
	if err := s.b.Seek(ctx, in.Group, in.Topic, in.To.Or(mq.Earliest)); err != nil {
		return Moved{}, err
	}
	moved.After, err = s.backlog(ctx, in.Group, in.Topic)
	return moved, err
}

// backlog returns how many messages a group has yet to finish in a topic.
func (s *Service) backlog(ctx context.Context, group, topic string) (int64, error) {
	stats, err := s.b.Stats(ctx)
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(stats.Groups, func(g mq.GroupStats) bool { return g.Group == group && g.Topic == topic })
	if i < 0 {
		return 0, notFound("there is no group %.200q on topic %.200q", group, topic)
	}
	return backlogOf(stats.Groups[i]), nil
}
