package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

type heartbeat struct {
	ClientID  string     `json:"clientID"`
	Producers []producer `json:"producerDataSet"`
	Consumers []consumer `json:"consumerDataSet"`
}

type producer struct {
	Group string `json:"groupName"`
}

type consumer struct {
	Group         string         `json:"groupName"`
	Type          string         `json:"consumeType"`
	Model         string         `json:"messageModel"`
	From          string         `json:"consumeFromWhere"`
	Subscriptions []subscription `json:"subscriptionDataSet"`
	UnitMode      bool           `json:"unitMode"`
}

type subscription struct {
	ClassFilter bool     `json:"classFilterMode"`
	Topic       string   `json:"topic"`
	Expression  string   `json:"subString"`
	Tags        []string `json:"tagsSet"`
	Codes       []int32  `json:"codeSet"`
	Version     int64    `json:"subVersion"`
	Type        string   `json:"expressionType"`
}

// heartbeatInterval is well within the two minutes after which a broker forgets a member.
const heartbeatInterval = 20 * time.Second

// Join keeps the client in its group at a broker, as a reader of all messages of
// the topics, and returns the group's members there, sorted. It must be called
// regularly, and always with the same topics.
//
// It sends a heartbeat only when one is needed. Where members name different
// topics, a broker tells them all of each heartbeat, and they would never stop.
func (c *Client) Join(ctx context.Context, addr string, topics []string) (members []string, err error) {
	conn, err := c.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	if last := conn.lastHeartbeat.Load(); last != nil && time.Since(*last) < heartbeatInterval {
		members, err = c.members(ctx, addr)
		if err != nil || slices.Contains(members, c.opts.ID) {
			return members, err
		}
	}
	if err := c.sendHeartbeat(ctx, addr, topics); err != nil {
		return nil, err
	}
	now := time.Now()
	conn.lastHeartbeat.Store(&now)
	members, err = c.members(ctx, addr)
	if err == nil && !slices.Contains(members, c.opts.ID) {
		return nil, fmt.Errorf("%s has not let this client join group %q", addr, c.opts.Group)
	}
	return members, err
}

func (c *Client) sendHeartbeat(ctx context.Context, addr string, topics []string) error {
	self := consumer{Group: c.opts.Group, Type: "CONSUME_ACTIVELY", Model: "CLUSTERING", From: "CONSUME_FROM_FIRST_OFFSET"}
	for _, topic := range topics {
		self.Subscriptions = append(self.Subscriptions, subscription{
			Topic: topic, Expression: "*", Type: "TAG", Tags: []string{}, Codes: []int32{}, Version: c.started.UnixNano(),
		})
	}
	return c.beat(ctx, addr, heartbeat{c.opts.ID, []producer{}, []consumer{self}})
}

// Leave takes the client out of its group at a broker, which would otherwise notice only a moment after Close.
func (c *Client) Leave(ctx context.Context, addr string) error {
	_, err := c.call(ctx, briefTimeout, addr, frame.Command{Code: askLeave, Fields: map[string]string{"clientID": c.opts.ID, "consumerGroup": c.opts.Group}})
	return err
}

func (c *Client) beat(ctx context.Context, addr string, h heartbeat) error {
	body, err := json.Marshal(h)
	if err == nil {
		_, err = c.call(ctx, briefTimeout, addr, frame.Command{Code: askHeartbeat, Body: body})
	}
	return err
}

// members returns the group's members, sorted. A broker says that there are none with its general error.
func (c *Client) members(ctx context.Context, addr string) ([]string, error) {
	request := frame.Command{Code: askMembers, Fields: map[string]string{"consumerGroup": c.opts.Group}}
	response, err := c.call(ctx, briefTimeout, addr, request, codeError)
	if err != nil || response.Code == codeError {
		return nil, err
	}
	var list struct{ ConsumerIDList []string }
	if err := json.Unmarshal(response.Body, &list); err != nil {
		return nil, fmt.Errorf("reading the members of group %q from %s: %w", c.opts.Group, addr, err)
	}
	slices.Sort(list.ConsumerIDList)
	return slices.Compact(list.ConsumerIDList), nil
}

// Share returns the client's part of a topic's queues, given what Route and
// Join returned. As in RocketMQ's clients, each member gets a run of queues,
// and the first members get one more if they do not divide evenly.
func (c *Client) Share(queues []Queue, members []string) []Queue {
	each, over := len(queues)/len(members), len(queues)%len(members)
	start := func(member int) int { return member*each + min(member, over) }
	self := slices.Index(members, c.opts.ID)
	return queues[start(self):start(self+1)]
}
