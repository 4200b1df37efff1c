package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mq/mq/internal/rocketmq/commitlog/fastjson"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// ErrNoRoute says that a name server does not know a topic.
var ErrNoRoute = errors.New("the topic has no route: it does not exist yet, or its brokers are away")

// Queue is one of a topic's queues, and where to read it.
type Queue struct {
	Topic, Broker string
	ID            int
	Addr          string // This is the master's address, or a replica's while the master is away.
}

// Route returns a topic's readable queues, in the order in which a group's members divide them.
func (c *Client) Route(ctx context.Context, topic string) ([]Queue, error) {
	return c.route(ctx, topic, permRead)
}

// WriteRoute returns the queues of a topic that take sends, in the same order.
func (c *Client) WriteRoute(ctx context.Context, topic string) ([]Queue, error) {
	return c.route(ctx, topic, permWrite)
}

const permRead, permWrite = 4, 2

func (c *Client) route(ctx context.Context, topic string, perm int) ([]Queue, error) {
	body, err := c.askNameServers(ctx, frame.Command{Code: askRoute, Fields: map[string]string{"topic": topic}})
	if err != nil {
		return nil, err
	}
	return parseRoute(topic, body, perm)
}

// Masters returns the addresses of all the brokers that take sends.
func (c *Client) Masters(ctx context.Context) (addrs []string, err error) {
	body, err := c.askNameServers(ctx, frame.Command{Code: askBrokers})
	if err != nil {
		return nil, err
	}
	var brokers struct {
		BrokerAddrTable map[string]struct{ BrokerAddrs map[int64]string }
	}
	if err := json.Unmarshal(fastjson.QuoteKeys(body), &brokers); err != nil {
		return nil, fmt.Errorf("reading the list of brokers: %w", err)
	}
	for _, b := range brokers.BrokerAddrTable {
		if addr := b.BrokerAddrs[0]; addr != "" {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}

func (c *Client) askNameServers(ctx context.Context, request frame.Command) (body []byte, err error) {
	first, count := int(c.nameServer.Load()), len(c.opts.NameServers)
	for i := range count {
		index := (first + i) % count
		var response *frame.Command
		response, err = c.call(ctx, briefTimeout, c.opts.NameServers[index], request, codeNoTopic)
		if err != nil {
			continue
		}
		c.nameServer.Store(int32(index))
		if response.Code == codeOK {
			return response.Body, nil
		}
		err = ErrNoRoute // A name server that has just started may be alone in not knowing it.
	}
	return nil, err
}

func parseRoute(topic string, body []byte, perm int) (queues []Queue, err error) {
	var route struct {
		BrokerDatas []struct {
			BrokerName  string
			BrokerAddrs map[int64]string
		}
		QueueDatas []struct {
			BrokerName                    string
			Perm                          int
			ReadQueueNums, WriteQueueNums uint16
		}
	}
	if err := json.Unmarshal(fastjson.QuoteKeys(body), &route); err != nil {
		return nil, fmt.Errorf("reading the route of topic %q: %w", topic, err)
	}
	addrs := map[string]string{}
	for _, b := range route.BrokerDatas {
		if ids := slices.Sorted(maps.Keys(b.BrokerAddrs)); len(ids) > 0 && (ids[0] == 0 || perm == permRead) {
			addrs[b.BrokerName] = b.BrokerAddrs[ids[0]] // The master's id is 0.
		}
	}
	for _, q := range route.QueueDatas {
		if q.Perm&perm == 0 || addrs[q.BrokerName] == "" {
			continue
		}
		count := q.ReadQueueNums
		if perm == permWrite {
			count = q.WriteQueueNums
		}
		for id := range int(count) {
			queues = append(queues, Queue{topic, q.BrokerName, id, addrs[q.BrokerName]})
		}
	}
	if len(queues) == 0 && perm == permWrite {
		return nil, fmt.Errorf("topic %q has no queue that takes sends", topic)
	} else if len(queues) == 0 {
		return nil, fmt.Errorf("topic %q has no queue that may be read", topic)
	}
	slices.SortFunc(queues, inRouteOrder)
	return queues, nil
}

// Merge returns a route, with those queues of an older one that it lacks.
func Merge(older, route []Queue) []Queue {
	merged := slices.Concat(route, older)
	slices.SortStableFunc(merged, inRouteOrder)
	return slices.CompactFunc(merged, func(a, b Queue) bool { return inRouteOrder(a, b) == 0 })
}

func inRouteOrder(a, b Queue) int {
	return cmp.Or(cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.ID, b.ID))
}
