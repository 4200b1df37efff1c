package api

import (
	"context"
	"slices"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/timetext"
)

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
