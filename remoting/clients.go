package remoting

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// memberTimeout is how long a client stays in its groups without a heartbeat.
	memberTimeout = 120 * time.Second
	// maxGroups limits one connection's producer groups, and its consumer groups.
	maxGroups   = 4096
	maxClientID = 512
	// One connection may take half of the budget for memberships.
	maxClientMemory = maxMemberships / 2
)

// client is what a connection has said of itself. A published one never changes.
type client struct {
	id        string
	language  string
	version   int16
	producers map[string]bool
	consumers map[string]*member
	updated   time.Time // when it was published
}

// memory estimates the bytes that the server holds for the client.
func (who *client) memory() int64 {
	const producerMemory, memberMemory = 4 << 10, 512 // A producer group has a goroutine for its checks.
	n := len(who.id) + len(who.language)
	for group := range who.producers {
		n += producerMemory + len(group)
	}
	for _, m := range who.consumers {
		n += memberMemory + len(m.Group) + len(m.Type) + len(m.Model) + len(m.From)
		for _, sub := range m.topics {
			n += sub.memory()
		}
		for _, sub := range m.pulled {
			n += sub.memory()
		}
	}
	return int64(n)
}

func checkClientID(id string) error {
	if id == "" {
		return errors.New("the request lacks a client id")
	}
	if len(id) > maxClientID {
		return fmt.Errorf("the client id is %d bytes, and the limit is %d", len(id), maxClientID)
	}
	return nil
}

// member is a client's part in a consumer group.
type member struct {
	Group string `json:"groupName"`
	Type  string `json:"consumeType"`
	Model string `json:"messageModel"`
	From  string `json:"consumeFromWhere"`

	topics map[string]*subscription // from its heartbeat
	pulled map[string]*subscription // filters that its pulls have carried instead, by topic
}

func (m *member) broadcasts() bool { return m.Model == "BROADCASTING" }

// isPush tells a push consumer from one whose application pulls.
func (m *member) isPush() bool { return m.Type == "CONSUME_PASSIVELY" }

// reportsProgress tells whether the member's pulls carry its offsets.
func (m *member) reportsProgress() bool { return m.isPush() && !m.broadcasts() }

func (m *member) sameTopics(other *member) bool {
	return m != nil && other != nil && maps.EqualFunc(m.topics, other.topics, func(_, _ *subscription) bool { return true })
}

// peer is a connection with its client at one moment.
type peer struct {
	*conn
	*client
}

// peers returns the connections whose client matches, ordered by client id.
func (s *Server) peers(match func(*client) bool) []peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []peer
	for c := range s.conns {
		if who := c.client.Load(); match(who) {
			found = append(found, peer{c, who})
		}
	}
	slices.SortFunc(found, func(a, b peer) int { return cmp.Compare(a.id, b.id) })
	return found
}

func (s *Server) members(group string) []peer {
	return s.peers(func(c *client) bool { return c.consumers[group] != nil })
}

func (s *Server) producers(group string) []peer {
	return s.peers(func(c *client) bool { return c.producers[group] })
}

// change publishes an edited copy of the client, unless there is no room for
// it. The maps are shared: edit replaces them.
func (c *conn) change(edit func(*client)) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	now := *c.client.Load()
	edit(&now)
	if err := c.reserveLocked(now.memory()); err != nil {
		return err
	}
	c.publishLocked(&now)
	return nil
}

// reserveLocked sets the client's part of the budget. Shrinking it never fails.
func (c *conn) reserveLocked(memory int64) error {
	switch growth := memory - c.reserved; {
	case growth <= 0:
		c.memberships.give(-growth)
	case memory > maxClientMemory:
		return fmt.Errorf("this client's groups and filters would take %d bytes, and the limit is %d", memory, maxClientMemory)
	case !c.memberships.take(growth):
		return refuse(codeBusy, "the groups and filters of all clients would pass the limit of %d bytes", c.memberships.limit)
	}
	c.reserved = memory
	return nil
}

// publishLocked replaces the client, and acts on the groups that it joined or left.
func (c *conn) publishLocked(now *client) {
	now.updated = time.Now()
	was := c.client.Swap(now)
	for group := range now.producers {
		if was.producers[group] {
			continue
		}
		if err := c.checks.join(group); err != nil {
			c.opts.Logger.Debug("transactions will not be checked", "group", group, "error", err)
		}
	}
	for group := range was.producers {
		if !now.producers[group] {
			c.checks.leave(group)
		}
	}
	for group, m := range now.consumers {
		if m != was.consumers[group] {
			c.compareFilters(group)
		}
		if !m.sameTopics(was.consumers[group]) {
			c.rebalance(group)
		}
	}
	for group := range was.consumers {
		if now.consumers[group] == nil {
			c.compareFilters(group)
			c.rebalance(group)
		}
	}
}

// forget takes the client out of all its groups.
func (c *conn) forget() {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	_ = c.reserveLocked(0)
	c.publishLocked(&client{})
}

func (s *Server) rebalance(group string) {
	// Members that divided the queues anew as the server stops would only drop them.
	if s.stopping.Err() != nil || !s.settings.groups.get(group).Notify {
		return
	}
	for _, p := range s.members(group) {
		p.askToRebalance(group)
	}
}

func (c *conn) askToRebalance(group string) {
	_ = c.notify(&frame.Command{Code: askRebalance, Fields: fields{"consumerGroup": group}}) // The client's timer does it otherwise.
}

// learn notes what a send reveals. A producer's first heartbeat may be 30 s
// away, and a check or a reply must find it before then.
func (c *conn) learn(id, producerGroup string) error {
	known := c.client.Load()
	if id != "" && known.id == "" {
		if err := checkClientID(id); err != nil {
			return err
		}
		// The names are cloned, so that they do not keep the message's properties.
		return c.change(func(who *client) { who.id = strings.Clone(id) })
	}
	if producerGroup == "" || known.producers[producerGroup] {
		return nil
	}
	if len(known.producers) >= maxGroups {
		return fmt.Errorf("this connection has %d producer groups, which is the limit", maxGroups)
	}
	return c.change(func(who *client) {
		groups := map[string]bool{strings.Clone(producerGroup): true}
		maps.Copy(groups, who.producers)
		who.producers = groups
	})
}

func handleUnregister(c *conn, r *request) (*frame.Command, error) {
	return nil, c.change(func(who *client) {
		who.producers, who.consumers = maps.Clone(who.producers), maps.Clone(who.consumers)
		delete(who.producers, r.Fields["producerGroup"])
		delete(who.consumers, r.Fields["consumerGroup"])
	})
}

func handleListMembers(c *conn, r *request) (*frame.Command, error) {
	group := r.text("consumerGroup")
	if r.err != nil {
		return nil, r.err
	}
	var ids []string
	for _, p := range c.members(group) {
		ids = append(ids, p.id)
	}
	if ids == nil {
		return nil, refuse(codeError, "group %q has no live consumer", group)
	}
	// A client that has just redialled is on two connections.
	return jsonResponse(object{"consumerIdList": slices.Compact(ids)})
}
