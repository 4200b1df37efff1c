package remoting

import (
	"errors"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// These are the bits of a topic's permissions.
const (
	permInherit = 1 << iota
	permWrite
	permRead
)

// topicSettings is the part of RocketMQ's TopicConfig that the store has no place for.
type topicSettings struct {
	Perm int32 `json:"perm"`
	// Order is only reported.
	Order bool `json:"order"`
}

func defaultTopic(name string) topicSettings {
	if name == record.TemplateTopic || name == clusterName || name == brokerName {
		return topicSettings{Perm: permRead | permWrite | permInherit}
	}
	return topicSettings{Perm: permRead | permWrite}
}

// groupSettings is RocketMQ's SubscriptionGroupConfig.
type groupSettings struct {
	Name       string `json:"groupName"`
	Consume    bool   `json:"consumeEnable"`
	Broadcast  bool   `json:"consumeBroadcastEnable"`
	MaxRetries int32  `json:"retryMaxTimes"`
	Notify     bool   `json:"notifyConsumerIdsChangedEnable"`

	// These are only reported.
	FromMin     bool  `json:"consumeFromMinEnable"`
	RetryQueues int32 `json:"retryQueueNums"`
	Broker      int64 `json:"brokerId"`
	SlowBroker  int64 `json:"whichBrokerWhenConsumeSlowly"`
}

func defaultGroup(name string) groupSettings {
	return groupSettings{Name: name, Consume: true, Broadcast: true, MaxRetries: 16, Notify: true, FromMin: true, RetryQueues: 1, SlowBroker: 1}
}

// settings holds what administrators have set.
type settings struct {
	topics   *table[topicSettings]
	groups   *table[groupSettings]
	nameKeys *table[string]

	spareOffsets *spareOffsets
}

func loadSettings(b *mq.Broker) (settings, error) {
	topics, topicsErr := loadTable(b, "topic", defaultTopic)
	groups, groupsErr := loadTable(b, "group", defaultGroup)
	nameKeys, keysErr := loadTable(b, "key", func(string) string { return "" })
	spare, spareErr := loadSpareOffsets(b)
	return settings{topics, groups, nameKeys, spare}, errors.Join(topicsErr, groupsErr, keysErr, spareErr)
}
