package bridge

import (
	"hash/crc32"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// steadySelector hashes a key over one topic's queues as the client does, but
// ignores a route that lacks a queue in use. A broker that is down drops out of
// the route, and its keys must wait for it: elsewhere they would overtake the
// messages that it holds. Messages without a key follow the current route.
//
// Those take the brokers in turn, but at each broker a message has one queue. The
// copies that retries leave there thus reach one mirror, which can drop them.
type steadySelector struct {
	byKey, inTurn producer.QueueSelector

	mu     sync.Mutex
	queues []*primitive.MessageQueue
	used   map[primitive.MessageQueue]bool
}

func newSteadySelector() *steadySelector {
	return &steadySelector{
		byKey: producer.NewHashQueueSelector(), inTurn: producer.NewRoundRobinQueueSelector(),
		used: map[primitive.MessageQueue]bool{},
	}
}

func (s *steadySelector) Select(m *primitive.Message, route []*primitive.MessageQueue, lastBroker string) *primitive.MessageQueue {
	if m.GetShardingKey() == "" {
		broker := s.inTurn.Select(m, route, lastBroker).BrokerName
		queues := slices.DeleteFunc(slices.Clone(route), func(q *primitive.MessageQueue) bool { return q.BrokerName != broker })
		return queues[crc32.ChecksumIEEE([]byte(m.GetProperty(propStamp)))%uint32(len(queues))]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	missing := len(s.used)
	for _, q := range route {
		if s.used[*q] {
			missing--
		}
	}
	if missing <= 0 {
		s.queues = route
	}
	q := s.byKey.Select(m, s.queues, lastBroker)
	s.used[*q] = true
	return q
}
