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
func (c *Client) Route(ctx context.Context, topic string) (queues []Queue, err error) {
	request := frame.Command{Code: askRoute, Fields: map[string]string{"topic": topic}}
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
			return parseRoute(topic, response.Body)
		}
		err = ErrNoRoute // A name server that has just started may be alone in not knowing it.
	}
	return nil, err
}

func parseRoute(topic string, body []byte) (queues []Queue, err error) {
	const permRead = 4
	var route struct {
		BrokerDatas []struct {
			BrokerName  string
			BrokerAddrs map[int64]string
		}
		QueueDatas []struct {
			BrokerName    string
			Perm          int
			ReadQueueNums uint16
		}
	}
	if err := json.Unmarshal(fastjson.QuoteKeys(body), &route); err != nil {
		return nil, fmt.Errorf("reading the route of topic %q: %w", topic, err)
	}
	addrs := map[string]string{}
	for _, b := range route.BrokerDatas {
		if ids := slices.Sorted(maps.Keys(b.BrokerAddrs)); len(ids) > 0 {
			addrs[b.BrokerName] = b.BrokerAddrs[ids[0]] // The master's id is 0.
		}
	}
	for _, q := range route.QueueDatas {
		if q.Perm&permRead == 0 || addrs[q.BrokerName] == "" {
			continue
		}
		for id := range int(q.ReadQueueNums) {
			queues = append(queues, Queue{topic, q.BrokerName, id, addrs[q.BrokerName]})
		}
	}
	if len(queues) == 0 {
		return nil, fmt.Errorf("topic %q has no queue that may be read", topic)
	}
	slices.SortFunc(queues, func(a, b Queue) int { return cmp.Or(cmp.Compare(a.Broker, b.Broker), cmp.Compare(a.ID, b.ID)) })
	return queues, nil
}
