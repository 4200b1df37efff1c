package remoting_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func TestSystemTopicsLeaveOnlyTheUsers(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		got, want := c.repeat("4.9.8 system topics")
		system := parse(r, got.Body)["topicList"].([]any)
		assert.Subset(r, append(system, "BenchmarkTest"), parse(r, want.Body)["topicList"])
		assert.Subset(r, append(system, "t"), parse(r, c.ok(206, nil, "").Body)["topicList"])
		assert.NotContains(r, system, "t")
	})
}

func TestConfigOfOneTopic(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 3)
		c := r.dial()
		all := parse(r, c.ok(21, nil, "").Body)["topicConfigTable"].(map[string]any)
		assert.Equal(r, all["t"], parse(r, c.ok(351, at("t"), "").Body))
		assert.EqualValues(r, 17, c.call(351, at("unknown"), "").Code)
	})
}

func TestProgressOfAllGroups(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		assert.JSONEq(r, `{"brokerAddr":"127.0.0.1:9876","consumeStatsList":[],"totalDiff":0}`, string(c.ok(317, nil, "").Body))
		r.fill("t", 3, 1)
		r.fill("u", 5, 1)
		c.ok(setOffset, with(at("t"), "commitOffset", 2), "")
		c.ok(setOffset, with(at("u"), "consumerGroup", "h", "commitOffset", 0), "")
		stats := func(topic string, end, offset, at int64) string {
			return fmt.Sprintf(`{"consumeTps":0.0,"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":%q}:`+
				`{"brokerOffset":%d,"consumerOffset":%d,"lastTimestamp":%d}}}`, topic, end, offset, at)
		}
		const report = `{"brokerAddr":"127.0.0.1:9876","consumeStatsList":[{"g":[%s]},{"h":[%s]}],"totalDiff":%d}`
		assert.Equal(r, fmt.Sprintf(report,
			stats("%RETRY%g", 0, 0, 0)+","+stats("t", 3, 2, time.Now().UnixMilli()), stats("%RETRY%h", 0, 0, 0)+","+stats("u", 5, 0, 0), 6,
		), string(c.ok(317, fields{"isOrder": "false"}, "").Body))

		c.ok(updateTopic, with(at("u"), "readQueueNums", 1, "writeQueueNums", 1, "perm", 6, "order", true), "")
		assert.Equal(r, fmt.Sprintf(report, "", stats("u", 5, 0, 0), 5), string(c.ok(317, fields{"isOrder": "true"}, "").Body))
	})
}

func TestAllProducers(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		got, want := c.repeat("4.9.8 mqadmin producer")
		assert.Equal(r, want.Body, got.Body)
		r.dial().ok(heartbeat, nil, `{"clientID":"a","producerDataSet":[{"groupName":"p"},{"groupName":"q"}]}`)
		about := fmt.Sprintf(`[{"clientId":"a","remoteIP":"/127.0.0.1:50000","language":"JAVA","version":409,"lastUpdateTimestamp":%d}]`, time.Now().UnixMilli())
		time.Sleep(time.Second)
		assert.JSONEq(r, fmt.Sprintf(`{"data":{"p":%s,"q":%[1]s}}`, about), string(c.ok(328, nil, "").Body))
	})
}

func TestConfigHasWhatExportConfigsReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{Retention: 90 * time.Minute, MaxMessageSize: 1000}), withTLS(t, none))
		config := "\n" + string(r.dial().ok(26, nil, "").Body)
		for _, start := range []string{
			"brokerClusterName=", "brokerId=", "brokerName=", "brokerRole=", "filterServerNums=", "messageDelayLevel=", "msgTraceTopicName=",
			"slaveReadEnable=", "traceOn=", "traceTopicEnable=", "autoCreateTopicEnable=", "autoCreateSubscriptionGroup=",
			"fileReservedTime=2\n", "flushDiskType=ASYNC_FLUSH\n", "maxMessageSize=1000\n", "useTLS=true\n",
		} {
			assert.Contains(t, config, "\n"+start)
		}
	})
}

func TestAStoreWithoutMaxBytesReportsNoShareOfItsDisk(t *testing.T) {
	simulate(t, none, func(r *rig) {
		assert.Contains(r, string(r.dial().ok(28, nil, "").Body), `"commitLogDiskRatio":"0.0000"`)
	})
}

func TestStatusHasWhatClusterListReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{MaxBytes: 1 << 20}), none)
		status := func() map[string]any { return parse(t, r.dial().ok(28, nil, "").Body)["table"].(map[string]any) }
		totals := func(prefix string) string {
			s := status()
			return fmt.Sprint(s[prefix+"YesterdayMorning"], " ", s[prefix+"TodayMorning"], " ", s[prefix+"TodayNow"])
		}
		first := time.Now()
		for _, want := range []string{"0 0 1", "0 1 2", "1 2 3"} {
			r.dial().ok(send, to("t"), "x")
			assert.Equal(t, want, totals("msgPutTotal"))
			time.Sleep(24 * time.Hour)
		}
		r.dial().ok(pull, from("t", 1), "")
		assert.Equal(t, "0 0 2", totals("msgGetTotal"))
		time.Sleep(48 * time.Hour)
		assert.Equal(t, "2 2 2", totals("msgGetTotal"))

		s := status()
		assert.Equal(t, fmt.Sprint(first.UnixMilli()), s["earliestMessageTimeStamp"])
		assert.Regexp(t, `^0\.0*[1-9]`, s["commitLogDiskRatio"])
		for _, key := range []string{
			"sendThreadPoolQueueSize", "sendThreadPoolQueueHeadWaitTimeMills", "pullThreadPoolQueueSize", "pullThreadPoolQueueHeadWaitTimeMills",
			"pageCacheLockTimeMills", "putTps", "getTransferedTps", "getTransferredTps", "brokerActive",
		} {
			assert.Contains(t, s, key)
		}
	})
}
