package remoting

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mq/mq/internal/record"
)

// conflict is two members of a group with different filters on a topic. Each queue
// goes to one member, which would finish the messages that only the other wants.
type conflict struct {
	group, topic             string
	member, filter           string
	otherMember, otherFilter string
}

func (c conflict) Error() string {
	return fmt.Sprintf("group %s is not served while its members have different filters: on topic %.130q, %.80q has %q and %.80q has %q; "+
		"give all members the same subscriptions, or use a group for each", c.group, c.topic, c.member, c.filter, c.otherMember, c.otherFilter)
}

// conflicts holds the conflict of each group that has one.
type conflicts struct {
	comparing sync.Mutex // orders comparisons, so that the one of the latest members is kept
	byGroup   sync.Map
}

// FilterConflict returns an error that names two clustering members of a group
// whose filters differ, or nil if all agree. While there is such a conflict, the
// server refuses the group's pulls and offsets with that error, so nothing is lost.
func (s *Server) FilterConflict(group string) error {
	found, _ := s.conflicts.byGroup.Load(group)
	err, _ := found.(error)
	return err
}

// compareFilters brings a group's conflict up to date, after a change in its members.
func (s *Server) compareFilters(group string) {
	s.conflicts.comparing.Lock()
	was := s.FilterConflict(group)
	now, found := findConflict(group, s.members(group))
	if found {
		s.conflicts.byGroup.Store(group, now)
	} else {
		s.conflicts.byGroup.Delete(group)
	}
	s.conflicts.comparing.Unlock()

	switch {
	case s.stopping.Err() != nil: // All members are leaving.
	case found && !errors.Is(was, now):
		s.opts.Logger.Warn("members of a group have different filters, so none is served", "group", group, "topic", now.topic,
			"member", now.member, "filter", now.filter, "otherMember", now.otherMember, "otherFilter", now.otherFilter)
	case !found && was != nil:
		s.opts.Logger.Info("group is served again", "group", group)
	}
}

// findConflict compares each clustering member with the first one that has a filter on a topic.
func findConflict(group string, members []peer) (_ conflict, found bool) {
	members = slices.DeleteFunc(members, func(p peer) bool { return p.consumers[group].broadcasts() })
	first := map[string]peer{}
	for _, p := range slices.Backward(members) {
		m := p.consumers[group]
		for _, filters := range []map[string]*subscription{m.topics, m.pulled} {
			for topic := range filters {
				if m.filterOn(topic) != nil {
					first[topic] = p
				}
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(first)) {
		want := first[topic].consumers[group].filterOn(topic)
		for _, p := range members {
			m := p.consumers[group]
			// A push consumer that lacks a topic would still be given its retries, which share one queue.
			if got := m.filterOn(topic); !want.sameFilter(got) && (got != nil || m.isPush()) {
				return conflict{group, topic, p.id, got.String(), first[topic].id, want.String()}, true
			}
		}
	}
	return conflict{}, false
}

// filterOn returns the filter that a member is known to read a topic with, or nil.
func (m *member) filterOn(topic string) *subscription {
	if m == nil || topic == record.RetryPrefix+m.Group {
		return nil
	}
	if sub := m.pulled[topic]; sub != nil {
		return sub
	}
	sub := m.topics[topic]
	if sub != nil && !m.isPush() && sub.Version == 0 && sub.Expression == "*" {
		return nil // Java's DefaultMQPullConsumer says this, whatever it pulls with.
	}
	return sub
}

// keepPulledFilters takes over what pulls had revealed, on the topics of which a heartbeat says nothing new.
func (m *member) keepPulledFilters(was *member) {
	if was == nil {
		return
	}
	m.pulled = maps.Clone(was.pulled)
	maps.DeleteFunc(m.pulled, func(topic string, _ *subscription) bool {
		old, now := was.topics[topic], m.topics[topic]
		return (old == nil) != (now == nil) || old != nil && old.Expression != now.Expression
	})
}

// agree makes a pull's filter its member's, and refuses the pull unless the rest of the group has the same.
func (p *pull) agree(c *conn) error {
	if p.broadcast {
		return nil
	}
	own := c.client.Load().consumers[p.group]
	if own != nil && p.Topic != record.RetryPrefix+p.group && !p.filter.sameFilter(own.filterOn(p.Topic)) {
		if err := c.learnFilter(p.group, p.Topic, p.filter); err != nil {
			return err
		}
	}
	if err := c.FilterConflict(p.group); err != nil {
		return err
	}
	if agreed := c.memberOf(p.group).filterOn(p.Topic); agreed != nil && !agreed.sameFilter(p.filter) {
		return refuse(codeBadFilter, "the members of group %s have the filter %q on topic %q, and this pull has %q", p.group, agreed, p.Topic, p.filter)
	}
	return nil
}

var errFilterChanged = errors.New("the group's filter has changed under a held pull")

// stillAgreed checks, before a pull examines messages, that its filter is still the group's.
func (p *pull) stillAgreed(c *conn) error {
	if p.broadcast {
		return nil
	}
	if err := c.FilterConflict(p.group); err != nil {
		return err
	}
	if now := c.memberOf(p.group).filterOn(p.Topic); now != nil && !now.sameFilter(p.filter) {
		return errFilterChanged
	}
	return nil
}

// learnFilter notes the filter that this connection's member of a group has pulled with.
func (c *conn) learnFilter(group, topic string, filter *subscription) error {
	return c.change(func(who *client) {
		if who.consumers[group] == nil {
			return
		}
		m := *who.consumers[group]
		m.pulled = map[string]*subscription{}
		maps.Copy(m.pulled, who.consumers[group].pulled)
		// Only the text is kept, cloned so that it does not keep the request.
		m.pulled[strings.Clone(topic)] = &subscription{Type: strings.Clone(filter.Type), Expression: strings.Clone(filter.Expression)}
		who.consumers = maps.Clone(who.consumers)
		who.consumers[m.Group] = &m
	})
}
