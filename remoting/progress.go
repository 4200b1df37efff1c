package remoting

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// progress is RocketMQ's ConsumeStats: a group's place in some queues.
type progress struct {
	queues offsetTable
	behind int64 // messages from those places to the queues' ends
}

func (p *progress) String() string {
	return fmt.Sprintf(`{"consumeTps":0.0,"offsetTable":{%s}}`, []byte(p.queues))
}

// add adds the queues of a topic.
func (p *progress) add(s *Server, group, topic string) error {
	err := s.eachQueue(topic, func(q queue, first, next int64) error {
		offset, err := s.log.Offset(group, topic, q.ID)
		if ignoreNotFound(err) != nil {
			return err
		}
		offset = max(offset, first)
		var at int64
		if offset > first {
			at, err = s.storeTime(q, offset-1)
			if err != nil {
				return err
			}
		}
		p.queues.add(q, fmt.Sprintf(`{"brokerOffset":%d,"consumerOffset":%d,"lastTimestamp":%d}`, next, offset, at))
		p.behind += next - offset
		return nil
	})
	if isRefusal(err, codeNoTopic) {
		return nil // It has just been deleted, or the group's name is too long for a retry topic.
	}
	return err
}

// topicsByGroup returns the topics that each group reads, sorted, with its retry topic.
func topicsByGroup(stats mq.Stats) map[string][]string {
	topics := map[string][]string{}
	for _, g := range stats.Groups {
		topics[g.Group] = append(topics[g.Group], g.Topic)
	}
	for group, read := range topics {
		topics[group] = nameSet(append(read, record.RetryPrefix+group))
	}
	return topics
}

// handleProgress reports a group's offsets on one topic, or on all that it reads.
func handleProgress(c *conn, r *request) (*frame.Command, error) {
	group, only := r.text("consumerGroup"), r.Fields["topic"]
	stats, err := c.broker.Stats(c.ctx)
	if err := errors.Join(r.err, err); err != nil {
		return nil, err
	}
	var p progress
	for _, topic := range topicsByGroup(stats)[group] {
		if only != "" && only != topic {
			continue
		}
		if err := p.add(c.Server, group, topic); err != nil {
			return nil, err
		}
	}
	return &frame.Command{Body: []byte(p.String())}, nil
}

// handleAllProgress reports every group's offsets, topic by topic. With isOrder
// it keeps to the topics that an administrator has marked as ordered.
func handleAllProgress(c *conn, r *request) (*frame.Command, error) {
	stats, err := c.broker.Stats(c.ctx)
	if err != nil {
		return nil, err
	}
	var groups []string
	var behind int64
	topics := topicsByGroup(stats)
	for _, group := range slices.Sorted(maps.Keys(topics)) {
		var reports []string
		for _, topic := range topics[group] {
			if r.bool("isOrder") && !c.settings.topics.get(topic).Order {
				continue
			}
			var p progress
			if err := p.add(c.Server, group, topic); err != nil {
				return nil, err
			}
			reports, behind = append(reports, p.String()), behind+p.behind
		}
		groups = append(groups, fmt.Sprintf(`{%q:[%s]}`, group, strings.Join(reports, ",")))
	}
	return &frame.Command{Body: fmt.Appendf(nil, `{"brokerAddr":%q,"consumeStatsList":[%s],"totalDiff":%d}`,
		c.local, strings.Join(groups, ","), behind)}, nil
}
