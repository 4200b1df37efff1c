package remoting

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// allTopics returns the topics that an administrator sees, with how many queues each has.
func allTopics(c *conn) (map[string]int32, error) {
	stats, err := c.broker.Stats(c.ctx)
	topics := map[string]int32{record.TemplateTopic: templateQueues, clusterName: clusterQueues, brokerName: 1}
	for _, g := range stats.Groups {
		topics[record.RetryPrefix+g.Group] = 1 // The tool mqadmin finds groups by these.
	}
	for _, t := range stats.Topics {
		topics[t.Name] = int32(t.Queues)
	}
	return topics, err
}

func handleListTopics(c *conn, _ *request) (*frame.Command, error) {
	topics, err := allTopics(c)
	if err != nil {
		return nil, err
	}
	return jsonResponse(object{"topicList": slices.Sorted(maps.Keys(topics))})
}

func handleTopicsOfCluster(c *conn, r *request) (*frame.Command, error) {
	cluster := r.text("cluster")
	if r.err != nil {
		return nil, r.err
	}
	if cluster != clusterName {
		return jsonResponse(object{"topicList": []string{}})
	}
	return handleListTopics(c, r)
}

// handleSystemTopics names the topics that mqadmin leaves out of an export of the user's.
func handleSystemTopics(*conn, *request) (*frame.Command, error) {
	return jsonResponse(object{"topicList": []string{
		clusterName, brokerName, replyTopic, record.TemplateTopic, record.TraceTopic, record.ScheduleTopic, record.TimerTopic,
		record.HalfTopic, record.HalfOpTopic, record.AbandonedTopic, record.SelfTestTopic, record.OffsetMovedTopic,
	}})
}

func handleTopicConfigs(c *conn, _ *request) (*frame.Command, error) {
	topics, err := allTopics(c)
	if err != nil {
		return nil, err
	}
	table := object{}
	for name, queues := range topics {
		table[name] = c.topicConfig(name, queues)
	}
	return jsonResponse(object{"topicConfigTable": table, "dataVersion": dataVersion()})
}

// handleTopicConfig describes one topic. The mqadmin of 5.x asks for it with a group's progress.
func handleTopicConfig(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	queues, err := c.routeQueues(topic)
	if err != nil {
		return nil, err
	}
	return jsonResponse(c.topicConfig(topic, queues))
}

func (s *Server) topicConfig(name string, queues int32) object {
	settings := s.settings.topics.get(name)
	return object{
		"topicName": name, "readQueueNums": queues, "writeQueueNums": queues,
		"perm": settings.Perm, "order": settings.Order, "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0,
	}
}

func handleUpdateTopic(c *conn, r *request) (*frame.Command, error) {
	topic, settings := r.text("topic"), topicSettings{Perm: r.int32("perm"), Order: r.bool("order")}
	queues := max(r.int32("readQueueNums"), r.int32("writeQueueNums"))
	if r.err != nil {
		return nil, r.err
	}
	if err := checkTopic(topic); err != nil {
		return nil, err
	}
	if record.IsSystemTopic(topic) {
		return nil, fmt.Errorf("the topic name %q is reserved", topic)
	}
	if queues < 1 {
		return nil, fmt.Errorf("topic %q needs at least one queue", topic)
	}
	if err := setQueues(c.Server, topic, queues); err != nil {
		return nil, err
	}
	if settings == defaultTopic(topic) {
		return nil, c.settings.topics.remove(c.ctx, topic)
	}
	return nil, c.settings.topics.put(c.ctx, topic, settings)
}

// setQueues creates a topic or gives it more queues. It keeps the topic's MaxAge.
func setQueues(s *Server, topic string, queues int32) error {
	n, err := s.ensureTopic(topic, queues)
	if err != nil || n == queues {
		return err
	}
	return s.broker.CreateTopic(s.ctx, topic, mq.TopicOptions{Queues: int(queues)})
}

func handleDeleteTopic(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	if err := ignoreNotFound(c.broker.DeleteTopic(c.ctx, topic)); err != nil {
		return nil, err
	}
	return nil, errors.Join(c.settings.topics.remove(c.ctx, topic), c.settings.spareOffsets.remove(c.ctx, topic, ""))
}

// handleDeleteRoute is the name server's half of deleting a topic. It is not signed,
// and has nothing to do: the route went with the topic.
func handleDeleteRoute(*conn, *request) (*frame.Command, error) { return nil, nil }

func handleTopicStatus(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	var table offsetTable
	err := c.eachQueue(topic, func(q queue, first, next int64) error {
		at, err := c.storeTime(q, next-1)
		table.add(q, fmt.Sprintf(`{"lastUpdateTimestamp":%d,"maxOffset":%d,"minOffset":%d}`, at, next, first))
		return err
	})
	return &frame.Command{Body: table.body()}, err
}
