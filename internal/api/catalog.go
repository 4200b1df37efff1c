package api

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/timetext"
)

// Paging is the part of a request that picks a page of a list.
type Paging struct {
	Limit int    `query:"limit" json:"-"`
	After string `query:"after" json:"-"`
}

func (p Paging) size() (int, error) {
	const standard = 100
	if p.Limit > MaxItems {
		return 0, invalid("limit is %d; it can be at most %d", p.Limit, MaxItems)
	} else if p.Limit == 0 {
		return standard, nil
	}
	return p.Limit, nil
}

// Search asks for topics or groups whose names contain some text, in upper or lower case.
type Search struct {
	Paging
	Contains string `query:"contains" json:"-"`
}

// Found is a page of topics or groups.
type Found[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
	Count int    `json:"count"`
}

func matching[T any](items []T, part string, nameOf func(T) string) []T {
	if part == "" {
		return items
	}
	part = strings.ToLower(part)
	var matches []T
	for _, item := range items {
		if strings.Contains(strings.ToLower(nameOf(item)), part) {
			matches = append(matches, item)
		}
	}
	return matches
}

// pageFrom returns the page that starts at an index. cursorOf gives what the page after an item is asked for by.
func pageFrom[T any](items []T, start int, p Paging, cursorOf func(index int) string) (Found[T], error) {
	size, err := p.size()
	if err != nil {
		return Found[T]{}, err
	}
	start = min(start, len(items))
	end := min(start+size, len(items))
	page := Found[T]{Items: append([]T{}, items[start:end]...), Count: len(items)}
	if end < len(items) {
		page.Next = cursorOf(end - 1)
	}
	return page, nil
}

func pageByName[T any](sorted []T, in Search, nameOf func(T) string) (Found[T], error) {
	sorted = matching(sorted, in.Contains, nameOf)
	start, found := search(sorted, in.After, nameOf)
	if found {
		start++
	}
	return pageFrom(sorted, start, in.Paging, func(i int) string { return nameOf(sorted[i]) })
}

func (s *Service) listTopics(ctx context.Context, in Search) (Found[mq.TopicStats], error) {
	c, err := s.counts.recent(ctx)
	if err != nil {
		return Found[mq.TopicStats]{}, err
	}
	return pageByName(c.stats.Topics, in, topicName)
}

// GroupSearch is a Search with an order.
type GroupSearch struct {
	Search
	Order string `query:"order" json:"-"`
}

func (s *Service) listGroups(ctx context.Context, in GroupSearch) (Found[Group], error) {
	c, err := s.counts.recent(ctx)
	switch {
	case err != nil:
		return Found[Group]{}, err
	case in.Order == "" || in.Order == "name":
		return pageByName(c.groups, in.Search, groupName)
	case in.Order != "attention":
		return Found[Group]{}, invalid("order is name or attention, not %.30q", in.Order)
	}
	start, err := strconv.ParseUint("0"+in.After, 10, 31)
	if err != nil {
		return Found[Group]{}, errBadCursor(in.After)
	}
	return pageFrom(matching(c.byAttention, in.Contains, groupName), int(start), in.Paging, func(i int) string { return strconv.Itoa(i + 1) })
}

func errBadCursor(after string) error {
	return invalid("after is %.60q, which is not the next of a page of this list", after)
}

// censusWith returns a recent census, or a new one if that lacks what is wanted.
func (s *Service) censusWith(ctx context.Context, has func(*census) bool, missing error) (*census, error) {
	asked := time.Now()
	c, err := s.counts.recent(ctx)
	if err == nil && !has(c) && c.at.Before(asked) {
		s.counts.outdate()
		c, err = s.counts.recent(ctx)
	}
	if err == nil && !has(c) {
		return nil, missing
	}
	return c, err
}

// OneTopic names a topic.
type OneTopic struct {
	Topic string `path:"topic" json:"-"`
}

// TopicDetail is a topic with the number of groups that read it.
type TopicDetail struct {
	mq.TopicStats
	Groups int `json:"groups"`
}

func (s *Service) censusWithTopic(ctx context.Context, name string) (*census, error) {
	return s.censusWith(ctx, func(c *census) bool {
		_, found := c.topic(name)
		return found
	}, notFound("there is no topic %.200q", name))
}

func (s *Service) topic(ctx context.Context, in OneTopic) (TopicDetail, error) {
	c, err := s.censusWithTopic(ctx, in.Topic)
	if err != nil {
		return TopicDetail{}, err
	}
	topic, _ := c.topic(in.Topic)
	return TopicDetail{topic, len(c.byTopic[in.Topic])}, nil
}

// SubscriptionSearch asks for the subscriptions of a topic or of a group.
type SubscriptionSearch struct {
	Name string `path:"name" json:"-"`
	Search
}

func (s *Service) groupsOfTopic(ctx context.Context, in SubscriptionSearch) (Found[*mq.GroupStats], error) {
	c, err := s.censusWithTopic(ctx, in.Name)
	if err != nil {
		return Found[*mq.GroupStats]{}, err
	}
	return pageByName(c.byTopic[in.Name], in.Search, func(s *mq.GroupStats) string { return s.Group })
}

// TopicChange creates a topic, or changes those of its options that are given.
type TopicChange struct {
	OneTopic
	Queues int                `json:"queues,omitempty"`
	MaxAge *timetext.Duration `json:"maxAge,omitempty"`
}

func (s *Service) putTopic(ctx context.Context, in TopicChange) (TopicDetail, error) {
	opts := mq.TopicOptions{Queues: in.Queues}
	if in.MaxAge != nil {
		opts.MaxAge = cmp.Or(time.Duration(*in.MaxAge), -1) // A zero that is given removes the limit.
	}
	if err := s.b.CreateTopic(ctx, in.Topic, opts); err != nil {
		return TopicDetail{}, err
	}
	s.counts.outdate()
	return s.topic(ctx, in.OneTopic)
}

func (s *Service) deleteTopic(ctx context.Context, in OneTopic) (None, error) {
	return None{}, s.b.DeleteTopic(ctx, in.Topic)
}

// OneGroup names a group.
type OneGroup struct {
	Group string `path:"group" json:"-"`
}

func (s *Service) group(ctx context.Context, in OneGroup) (group Group, _ error) {
	_, err := s.censusWith(ctx, func(c *census) (found bool) {
		group, found = findGroup(c.groups, in.Group)
		return found
	}, notFound("there is no group %.200q", in.Group))
	return group, err
}

func (s *Service) topicsOfGroup(ctx context.Context, in SubscriptionSearch) (Found[*mq.GroupStats], error) {
	group, err := s.group(ctx, OneGroup{in.Name})
	if err != nil {
		return Found[*mq.GroupStats]{}, err
	}
	return pageByName(group.subscriptions, in.Search, func(s *mq.GroupStats) string { return s.Topic })
}

func (s *Service) deleteGroup(ctx context.Context, in OneGroup) (None, error) {
	return None{}, s.b.DeleteGroup(ctx, in.Group)
}
