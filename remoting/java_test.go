package remoting_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

type recordedFrame struct {
	Code   int32
	Fields fields `json:"extFields"`
	Body   []byte
}

// recorded returns the exchange with a real broker whose name starts with prefix.
func recorded(t testing.TB, prefix string) (request, response recordedFrame) {
	data, err := os.ReadFile("testdata/java_requests.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var e struct {
			Name              string
			Request, Response recordedFrame
		}
		require.NoError(t, json.Unmarshal(line, &e))
		if strings.HasPrefix(e.Name, prefix) {
			return e.Request, e.Response
		}
	}
	require.FailNow(t, "no such exchange", prefix)
	return request, response
}

// repeat sends a recorded request, and returns our response and the real one.
func (c *client) repeat(prefix string) (*frame.Command, recordedFrame) {
	request, response := recorded(c.t, prefix)
	return c.ok(request.Code, request.Fields, string(request.Body)), response
}

// properties returns those of a record's properties that it has among names.
func properties(r mq.RawRecord, names ...string) fields {
	found := fields{}
	for _, name := range names {
		if value := r.Property(name); value != "" {
			found[name] = value
		}
	}
	return found
}

var ofAWait = []string{"REAL_TOPIC", "REAL_QID", "DELAY", "TRANSACTION_CHECK_TIMES"}

func TestTheClusterAndTheBrokerHaveRoutes(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for _, name := range []string{"route of DefaultCluster", "route of broker-a"} {
			got, want := c.repeat(name)
			assert.Equal(r, parse(r, bytes.ReplaceAll(want.Body, []byte(":10911"), []byte(":9876"))), parse(r, got.Body))
		}
		c.ok(send, with(to("t"), "defaultTopic", "DefaultCluster", "defaultTopicQueueNums", 100, "queueId", 15), "x")
		assert.Contains(r, string(c.ok(route, at("t"), "").Body), `"writeQueueNums":16`)
		assert.EqualValues(r, 17, c.call(send, with(to("u"), "defaultTopic", "t"), "x").Code, "t is no template")
	})
}

func TestLitePull(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for _, body := range []string{"a", "b"} {
			c.ok(send, with(to("Lite5"), "queueId", 1), body)
		}
		got, _ := c.repeat("5.3.3 lite pull")
		assert.Equal(r, []string{"a", "b"}, bodies(r, got))
		request, _ := recorded(r, "5.3.3 lite pull")
		assert.Equal(r, []string{"a"}, bodies(r, c.ok(request.Code, with(request.Fields, "maxMsgBytes", 1), "")))
	})
}

func TestResetOfOneQueue(t *testing.T) {
	simulate(t, none, func(r *rig) {
		admin, consumer := r.dial(), r.dial()
		for i := range 6 {
			admin.ok(send, with(to("t"), "queueId", i%2), "x")
		}
		admin.ok(setOffset, with(at("t"), "commitOffset", 3), "")
		offsets := func() string {
			return admin.ok(getOffset, at("t"), "").Fields["offset"] + " " + admin.ok(getOffset, with(at("t"), "queueId", 1), "").Fields["offset"]
		}
		reset := fields{"topic": "t", "group": "g", "timestamp": "0", "isForce": "false", "queueId": "1"}
		admin.ok(222, with(reset, "offset", 2), "")
		assert.Equal(r, "3 2", offsets(), "with no member online")

		consumer.join("a", "t")
		consumer.notices()
		const table = `{"offsetTable":{{"brokerName":"broker-a","queueId":1,"topic":"t"}:1}}`
		assert.Equal(r, table, string(admin.ok(222, with(reset, "offset", 1), "").Body))
		assert.Equal(r, table, string((<-consumer.asked).Body))
		assert.Equal(r, "3 1", offsets())

		assert.Contains(r, admin.call(222, with(reset, "offset", 4), "").Remark, "goes from 0 to 3")
		assert.Contains(r, admin.call(222, with(reset, "offset", "x"), "").Remark, "not a 64-bit integer")
		assert.Contains(r, admin.call(222, with(reset, "queueId", 4), "").Remark, "has 4 queues")
		admin.ok(222, with(reset, "offset", -1, "timestamp", -1), "")
		assert.Equal(r, "3 3", offsets())
		assert.Equal(r, 4, bytes.Count(admin.ok(222, with(reset, "queueId", -1), "").Body, []byte("queueId")))
	})
}

func TestCheckBacksAreNumbered(t *testing.T) {
	check, _ := recorded(t, "transaction check")
	simulate(t, none, func(r *rig) {
		c := r.dial()
		sent := c.ok(send, with(to("Tx2", "TRAN_MSG=true", "PGROUP=p"), "queueId", 3), "x")
		assert.Equal(r, properties(records(r, check.Body)[0], ofAWait...), properties(records(r, (<-c.asked).Body)[0], ofAWait...))
		second := <-c.asked
		assert.Equal(r, "2", records(r, second.Body)[0].Property("TRANSACTION_CHECK_TIMES"))

		c.ok(endTransaction, with(second.Fields, "producerGroup", "p", "commitOrRollback", 8), "")
		committed := records(r, c.ok(pull, with(from("Tx2", 0), "queueId", 3), "").Body)[0]
		assert.Equal(r, logOffset(r, sent), committed.PreparedTransactionOffset)
		assert.Equal(r, fields{"REAL_TOPIC": "Tx2", "REAL_QID": "3"}, properties(committed, "REAL_TOPIC", "REAL_QID"))
	})
}

func TestPropertiesOfDelaysAndRetries(t *testing.T) {
	_, realRetry := recorded(t, "pull of a first retry")
	simulate(t, none, func(r *rig) {
		c := r.dial()
		await := func(topic string, queue, offset int) mq.RawRecord {
			return records(r, c.ok(pull, with(from(topic, offset), "queueId", queue, "sysFlag", 6, "suspendTimeoutMillis", 60000), "").Body)[0]
		}
		c.repeat("send of a delay")
		fired := await("Delay2", 1, 0)
		assert.Equal(r, fields{"REAL_TOPIC": "Delay2", "REAL_QID": "1", "DELAY": "2", "WAIT": "true"}, properties(fired, append(ofAWait, "WAIT")...))

		back := fields{"group": "gr2", "delayLevel": "0"}
		c.ok(sendBack, with(back, "offset", fired.CommitLogOffset), "")
		retry := await("%RETRY%gr2", 0, 0)
		assert.Equal(r, properties(records(r, realRetry.Body)[0], ofAWait...), properties(retry, ofAWait...))
		c.ok(sendBack, with(back, "offset", retry.CommitLogOffset), "")
		assert.Equal(r, "4", await("%RETRY%gr2", 0, 1).Property("DELAY"))

		c.ok(send, to("t", "DELAY=0"), "plain")
		c.ok(send, to("t", "TIMER_DELAY_SEC=1"), "timed")
		assert.Equal(r, fields{"DELAY": "0"}, properties(await("t", 0, 0), ofAWait...))
		assert.Equal(r, fields{"REAL_TOPIC": "t", "REAL_QID": "0"}, properties(await("t", 0, 1), ofAWait...))

		due := fmt.Sprint(time.Now().Add(time.Second).UnixMilli())
		c.ok(send, to("t", "TIMER_DELIVER_MS="+due), "at a time")
		assert.Equal(r, fields{"REAL_TOPIC": "t", "REAL_QID": "0", "TIMER_OUT_MS": due}, properties(await("t", 0, 2), append(ofAWait, "TIMER_OUT_MS")...))

		c.ok(sendBack, with(back, "offset", retry.CommitLogOffset, "delayLevel", 1), "")
		assert.Equal(r, "1", await("%RETRY%gr2", 0, 2).Property("DELAY"), "the level that the listener chose")
		c.ok(sendBack, with(back, "offset", retry.CommitLogOffset, "delayLevel", -1), "")
		assert.Empty(r, properties(await("%DLQ%gr2", 0, 0), ofAWait...))
	})
}

func TestRetryOfAMessageWithFullProperties(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		sent := c.ok(send, to("t", "p="+strings.Repeat("v", 31720-3)), "x")
		c.ok(sendBack, with(fields{"group": "g", "delayLevel": "0"}, "offset", logOffset(r, sent)), "")
		assert.Len(r, mqtest.Waiting(r, r.broker, "%RETRY%g"), 1)
	})
}

func TestDelaysAndChecksOutlastARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mq.db")
	synctest.Test(t, func(t *testing.T) {
		var delay int64
		for run := 1; run <= 2; run++ {
			b, err := mq.Open(path, mq.Options{})
			require.NoError(t, err)
			r := newRig(t, b, none)
			c := r.dial()
			if run == 1 {
				delay = logOffset(t, c.ok(send, to("t", "DELAY=1"), "later"))
			}
			// This half also tells the server of the producer, who is asked about the oldest first.
			c.ok(send, to("halves", "TRAN_MSG=true", "PGROUP=p"), "half")
			asked := records(t, (<-c.asked).Body)[0]
			assert.Equal(t, fmt.Sprint(run), asked.Property("TRANSACTION_CHECK_TIMES"))
			c.ok(endTransaction, with(fields{"producerGroup": "p", "commitOrRollback": "0"},
				"commitLogOffset", asked.CommitLogOffset, "tranStateTableOffset", asked.QueueOffset), "")
			synctest.Wait()

			fired := records(t, c.ok(view, with(fields{}, "offset", delay), "").Body)[0]
			assert.Equal(t, "t later", fired.Topic+" "+string(fired.Body))
			require.NoError(t, r.server.Close())
			require.NoError(t, b.Close())
			time.Sleep(time.Second)
		}
	})
}

func TestRecordedBatches(t *testing.T) {
	batch, _ := recorded(t, "batch send with WAIT=false")
	_, viewed := recorded(t, "view that batch member")
	simulate(t, none, func(r *rig) {
		r.topic(batch.Fields["b"], 8)
		c := r.dial()
		sent, _ := c.repeat("batch send with WAIT=false")
		got, want := records(r, c.ok(view, with(fields{}, "offset", logOffset(r, sent)), "").Body)[0], records(r, viewed.Body)[0]
		names := []string{"WAIT", "BUYER_ID", "KEYS", "UNIQ_KEY", "TAGS", "CLUSTER"}
		assert.Equal(r, properties(want, names...), properties(got, names...))

		c.repeat("5.3.3 batch")
		ids := map[string]bool{}
		for _, member := range mqtest.Sent(r, r.broker, "Batch5") {
			ids[member.ID] = true
		}
		assert.Len(r, ids, 3)
	})
}

func TestTopicListsAndConfigs(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		c.ok(updateTopic, with(at("AT3"), "readQueueNums", 2, "writeQueueNums", 2, "perm", 6, "order", true), "")
		c.ok(setOffset, with(at("AT3"), "consumerGroup", "gd2", "commitOffset", 0), "")
		got, want := c.repeat("all topic configs")
		ours, theirs := parse(r, got.Body)["topicConfigTable"].(map[string]any), parse(r, want.Body)["topicConfigTable"].(map[string]any)
		require.Len(r, ours, 5)
		for name, config := range ours {
			assert.Equal(r, theirs[name], config, name)
		}

		got, _ = c.repeat("fetchTopicsByCLuster")
		assert.JSONEq(r, `{"topicList":["%RETRY%gd2","AT3","DefaultCluster","TBW102","broker-a"]}`, string(got.Body))
		assert.JSONEq(r, `{"topicList":[]}`, string(c.ok(224, fields{"cluster": "other"}, "").Body))
	})
}

func TestSettingsOutlastARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mq.db")
	run := func(test func(*rig, *client)) {
		synctest.Test(t, func(t *testing.T) {
			b, err := mq.Open(path, mq.Options{})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, b.Close()) })
			r := newRig(t, b, none)
			test(r, r.dial())
		})
	}
	key := fields{"namespace": "ORDER_TOPIC_CONFIG", "key": "AT3"}
	run(func(r *rig, c *client) {
		c.ok(updateTopic, with(at("t"), "readQueueNums", 1, "writeQueueNums", 1, "perm", 4), "")
		c.ok(200, nil, `{"groupName":"g","consumeEnable":false}`)
		c.repeat("put KV")
		assert.Contains(r, c.call(100, with(key, "value", strings.Repeat("v", 4097)), "").Remark, "the limit is 4096")
		assert.Contains(r, c.call(100, with(key, "key", strings.Repeat("k", 256)), "").Remark, "the limit is 255")
	})
	run(func(r *rig, c *client) {
		assert.Contains(r, c.call(send, to("t"), "x").Remark, "not writable")
		assert.Contains(r, c.call(pull, from("t", 0), "").Remark, "forbid")
		assert.Equal(r, "broker-a:2", c.ok(101, key, "").Fields["value"])
		c.ok(215, at("t"), "")
		c.ok(207, fields{"groupName": "g"}, "")
		c.ok(102, key, "")
	})
	run(func(r *rig, c *client) {
		c.ok(send, to("t"), "x")
		c.ok(pull, from("t", 0), "")
		assert.EqualValues(r, 22, c.call(101, key, "").Code)

		require.NoError(r, r.broker.Update(r.Context(), func(tx *mq.Tx) error { return tx.Put("mq/remoting/topic/t", []byte("?")) }))
		_, err := remoting.ServeOn(r.broker, r.net, none)
		assert.ErrorContains(r, err, `"mq/remoting/topic/t" does not hold a setting`)
	})
}

func TestBrokerConfig(t *testing.T) {
	simulate(t, none, func(r *rig) {
		assert.Subset(r, strings.Split(string(r.dial().ok(26, nil, "").Body), "\n"), []string{
			"brokerName=broker-a", "brokerClusterName=DefaultCluster", "listenPort=9876", "transactionCheckInterval=30000",
			"messageDelayLevel=1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
		})
	})
	simulate(t, remoting.Options{DelayLevels: []time.Duration{time.Millisecond, 90 * time.Second}}, func(r *rig) {
		assert.Contains(r, string(r.dial().ok(26, nil, "").Body), "messageDelayLevel=1ms 90s\n")
	})
}

func TestRates(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		c.ok(send, with(to("t"), "batch", true), strings.Repeat(member("x", ""), 60))
		c.ok(pull, with(from("t", 0), "maxMsgNums", 30), "")
		c.call(pull, from("t", 60), "")
		status := func() map[string]any { return parse(r, r.dial().ok(28, nil, "").Body)["table"].(map[string]any) }
		assert.Subset(r, status(), map[string]any{
			"putTps": "6.000 1.000 0.100", "getTransferedTps": "3.000 0.500 0.050", "getMissTps": "0.100 0.017 0.002", "getTotalTps": "0.200 0.033 0.003",
		})
		time.Sleep(10 * time.Second)
		assert.Equal(r, "0.000 1.000 0.100", status()["putTps"])
		time.Sleep(590 * time.Second)
		r.dial().ok(send, to("t"), "x")
		assert.Subset(r, status(), map[string]any{"putTps": "0.100 0.017 0.002", "msgPutTotalTodayNow": "61"})
	})
}

func TestSendThatRacesWithItsTopicsCreationSucceeds(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for i := range 300 {
			topic := fmt.Sprint("t", i)
			var creator sync.WaitGroup
			creator.Go(func() {
				assert.NoError(r, r.broker.CreateTopic(r.Context(), topic, mq.TopicOptions{Queues: 4 + i%2*12, MaxAge: time.Hour}))
			})
			c.ok(send, to(topic), "x")
			creator.Wait()
		}
		stats, err := r.broker.Stats(r.Context())
		require.NoError(r, err)
		require.Len(r, stats.Topics, 300)
		for _, topic := range stats.Topics {
			assert.Equal(r, time.Hour, topic.MaxAge, topic.Name)
		}
	})
}

func TestOrderKeyOfA5xClient(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for i := range 8 {
			c.ok(send, with(to("t", "__SHARDINGKEY=order-7"), "queueId", -1), fmt.Sprint(i))
		}
		native := r.produce(mq.ProducerOptions{}, mq.Message{Topic: "t", Body: []byte("8"), OrderKey: "order-7"})[0]
		served := records(r, c.ok(pull, with(from("t", 0), "queueId", native.QueueID), "").Body)
		require.Len(r, served, 9, "one key has one queue")
		assert.Equal(r, "order-7", served[0].Property("__SHARDINGKEY"))

		consumer, err := r.broker.NewConsumer(mq.ConsumerOptions{Group: "native", Topic: "t", Ordered: true})
		require.NoError(r, err)
		first, err := consumer.Receive(r.Context())
		require.NoError(r, err)
		assert.Equal(r, "order-7", first.OrderKey)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		_, err = consumer.Receive(ctx)
		assert.ErrorIs(r, err, context.DeadlineExceeded, "the second waits for the first")
	})
}

func TestResetOfOneQueueCreatesNoGroup(t *testing.T) {
	simulate(t, none, func(r *rig) {
		admin, consumer := r.dial(), r.dial()
		admin.ok(send, to("t"), "x")
		reset := fields{"topic": "t", "group": "g", "timestamp": "0", "queueId": "0", "offset": "0"}
		assert.EqualValues(r, 26, admin.call(222, reset, "").Code)

		consumer.ok(heartbeat, nil, beat("a", "BROADCASTING", "t", "TAG", "*"))
		consumer.notices()
		admin.ok(222, reset, "")
		assert.Equal(r, []int32{220}, consumer.notices())
		stats, err := r.broker.Stats(r.Context())
		require.NoError(r, err)
		assert.Empty(r, stats.Groups, "a group that never reports would keep every message")

		admin.ok(200, nil, `{"groupName":"planned"}`)
		admin.ok(222, with(reset, "group", "planned", "offset", 1), "")
		assert.Equal(r, "1", admin.ok(getOffset, with(at("t"), "consumerGroup", "planned"), "").Fields["offset"])
	})
}

func TestConsumeNowFollowsAFiredDelay(t *testing.T) {
	simulate(t, none, func(r *rig) {
		admin, consumer := r.dial(), r.dial()
		sent := admin.ok(send, to("t", "DELAY=1"), "late")
		consumer.join("a", "t")
		time.Sleep(2 * time.Second)
		consumer.notices()
		answer := admin.start(309, fields{"consumerGroup": "g", "clientId": "a", "msgId": sent.Fields["msgId"]}, "")
		select {
		case asked := <-consumer.asked:
			assert.Equal(r, "t", records(r, asked.Body)[0].Topic)
		case refusal := <-answer:
			r.Fatal(refusal.Remark)
		}
	})
}

func TestReplyTopicThatAnAdministratorCreatesHasItsMaxAge(t *testing.T) {
	simulate(t, none, func(r *rig) {
		for _, queues := range []int{2, 4} {
			r.dial().ok(updateTopic, with(fields{"topic": "DefaultCluster_REPLY_TOPIC", "perm": "6"}, "readQueueNums", queues, "writeQueueNums", queues), "")
			stats, err := r.broker.Stats(r.Context())
			require.NoError(r, err)
			assert.Equal(r, []mq.TopicStats{{Name: "DefaultCluster_REPLY_TOPIC", Queues: queues, MaxAge: 72 * time.Hour}}, stats.Topics)
		}
	})
}
