package remoting

import (
	"fmt"
	"time"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// readHeartbeat returns the client that a heartbeat describes. Its filters are not compiled yet.
func readHeartbeat(c *conn, r *request) (*client, error) {
	var beat struct {
		ClientID  string                       `json:"clientID"`
		Producers []struct{ GroupName string } `json:"producerDataSet"`
		Consumers []*struct {
			member
			Subscriptions []*subscription `json:"subscriptionDataSet"`
		} `json:"consumerDataSet"`
	}
	if err := decodeBody(c, r, &beat); err != nil {
		return nil, err
	}
	if err := checkClientID(beat.ClientID); err != nil {
		return nil, err
	}
	if n := max(len(beat.Producers), len(beat.Consumers)); n > maxGroups {
		return nil, fmt.Errorf("the heartbeat names %d groups of one kind, and the limit is %d", n, maxGroups)
	}
	who := &client{id: beat.ClientID, language: r.Language, version: r.Version, producers: map[string]bool{}, consumers: map[string]*member{}}
	for _, p := range beat.Producers {
		who.producers[p.GroupName] = true
	}
	for _, consumer := range beat.Consumers {
		if consumer == nil {
			continue
		}
		m := consumer.member
		m.topics = map[string]*subscription{}
		for _, sub := range consumer.Subscriptions {
			if sub != nil {
				m.topics[sub.Topic] = sub
			}
		}
		who.consumers[m.Group] = &m
	}
	return who, nil
}

// handleHeartbeat replaces all that is known of the client: the Go client leaves a
// group by no longer naming it. A group that is refused does not hinder the rest.
func handleHeartbeat(c *conn, r *request) (*frame.Command, error) {
	now, err := readHeartbeat(c, r)
	if err != nil {
		return nil, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	for group, m := range now.consumers {
		m.keepPulledFilters(c.client.Load().consumers[group])
	}
	if err := c.reserveLocked(now.memory()); err != nil {
		c.opts.Logger.Warn("heartbeat refused", "client", c.remote, "error", err)
		return nil, err
	}
	var refused error
	for group, m := range now.consumers {
		if err := enrol(c, m); err != nil {
			c.opts.Logger.Warn("consumer refused", "client", c.remote, "group", group, "error", err)
			refused = err
			delete(now.consumers, group)
		}
	}
	c.publishLocked(now)
	if c.expiry == nil {
		c.expiry = time.AfterFunc(memberTimeout, c.forget)
	}
	c.expiry.Reset(memberTimeout)
	return nil, refused
}

// enrol compiles a member's filters, and makes the store keep messages for its group.
func enrol(c *conn, m *member) error {
	if err := checkName("group", m.Group, maxGroupName); err != nil {
		return err
	}
	for topic, sub := range m.topics {
		sub.compile()
		if m.broadcasts() || topic == record.RetryPrefix+m.Group {
			continue // The store keeps a group's retry topic with its other topics.
		}
		if err := ignoreNotFound(c.log.Commit(m.Group, topic, 0, -1)); err != nil {
			return err
		}
	}
	return nil
}
