package remoting

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// standardLevels is how many delay levels RocketMQ has by default.
	standardLevels = 18
	// defaultCheckInterval is the same as the engine's.
	defaultCheckInterval = 30 * time.Second
)

// levels returns the highest delay level.
func (o *Options) levels() int32 { return int32(cmp.Or(len(o.DelayLevels), standardLevels)) }

// delay returns the time that a level, from 1, stands for.
func (o *Options) delay(level int32) time.Duration {
	if len(o.DelayLevels) > 0 {
		return o.DelayLevels[min(level, o.levels())-1]
	}
	return mq.DelayLevel(int(level))
}

// handleBrokerConfig describes the server in the terms of RocketMQ's
// broker.conf, as the text of Java properties.
func handleBrokerConfig(c *conn, _ *request) (*frame.Command, error) {
	var levels []string
	for level := range c.opts.levels() {
		levels = append(levels, formatDelay(c.opts.delay(level+1)))
	}
	store, flush := attach.To(c.broker), "SYNC_FLUSH"
	if store.UnsafeNoSync {
		flush = "ASYNC_FLUSH"
	}
	var body []byte
	for _, entry := range [][2]string{
		{"brokerClusterName", clusterName},
		{"brokerName", brokerName},
		{"brokerId", "0"},
		{"brokerRole", "ASYNC_MASTER"},
		{"brokerPermission", decimal(int32(permRead | permWrite))},
		{"brokerIP1", c.local.Addr().String()},
		{"listenPort", decimal(int32(c.local.Port()))},
		{"namesrvAddr", c.local.String()},
		{"aclEnable", fmt.Sprint(len(c.opts.Credentials) > 0)},
		{"useTLS", fmt.Sprint(c.opts.TLS != nil)},
		{"flushDiskType", flush},
		{"fileReservedTime", decimal(int64(math.Ceil(max(store.Retention, 0).Hours())))},
		{"maxMessageSize", decimal(int64(store.MaxMessageSize))},
		{"recallMessageEnable", "true"},
		{"autoCreateTopicEnable", "true"},
		{"autoCreateSubscriptionGroup", "true"},
		{"defaultTopicQueueNums", decimal(int32(templateQueues))},
		{"enablePropertyFilter", "true"},
		{"filterServerNums", "0"},
		{"slaveReadEnable", "false"},
		{"traceOn", "true"},
		{"traceTopicEnable", "true"},
		{"msgTraceTopicName", record.TraceTopic},
		{"messageDelayLevel", strings.Join(levels, " ")},
		{"transactionCheckInterval", decimal(cmp.Or(c.opts.CheckInterval, defaultCheckInterval).Milliseconds())},
		{"transactionCheckMax", decimal(int32(maxChecks))},
	} {
		body = fmt.Appendf(body, "%s=%s\n", entry[0], entry[1])
	}
	return &frame.Command{Body: body, Fields: fields{"version": fmt.Sprintf(`{"counter":0,"timestamp":%d}`, c.started.UnixMilli())}}, nil
}

// formatDelay writes a delay in RocketMQ's units, or in Go's if it is not a whole number of seconds.
func formatDelay(d time.Duration) string {
	switch {
	case d == 0 || d%time.Second != 0:
		return d.String()
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", d/time.Second)
}
