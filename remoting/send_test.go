package remoting_test

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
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

func TestNativeConsumerSeesAWireSend(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.dial().ok(send, with(to("t", "TAGS=a", "KEYS=k1 k2", "UNIQ_KEY=id", "WAIT=true", "n=é"), "queueId", 3, "flag", 7), "x")
		consumer, err := r.broker.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(r, err)
		d, err := consumer.Receive(r.Context())
		require.NoError(r, err)
		assert.Equal(r, mq.Message{Topic: "t", Body: []byte("x"), Tag: "a", Keys: []string{"k1", "k2"}, Properties: fields{"n": "é"}, Flag: 7}, d.Message)
		assert.Equal(r, "id", d.ID)
		assert.EqualValues(r, 3, d.QueueID)
		assert.Equal(r, "127.0.0.1:50000", d.BornHost.String())
	})
}

func TestSendCreatesItsTopic(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for asked, made := range map[int]int{2: 2, 100: 8} {
			topic := fmt.Sprint("t", asked)
			assert.EqualValues(r, 17, c.call(route, at(topic), "").Code)
			c.ok(send, with(to(topic), "defaultTopicQueueNums", asked, "queueId", -1), "x")
			assert.Contains(r, string(c.ok(route, at(topic), "").Body), fmt.Sprintf(`"writeQueueNums":%d}`, made))
		}
	})
}

func member(body, properties string) string {
	b := binary.BigEndian.AppendUint32(nil, uint32(22+len(body)+len(properties)))
	b = binary.BigEndian.AppendUint32(append(b, make([]byte, 8)...), 9)
	b = append(binary.BigEndian.AppendUint32(b, uint32(len(body))), body...)
	return string(binary.BigEndian.AppendUint16(b, uint16(len(properties)))) + properties
}

func TestSendRefusals(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		batch := with(to("t"), "batch", true)
		for name, test := range map[string]struct {
			fields fields
			body   string
			code   int32
		}{
			"topic's characters":     {to("a.b"), "x", 1},
			"topic's length":         {to(strings.Repeat("t", 128)), "x", 1},
			"template topic":         {to("TBW102"), "x", 1},
			"broker's topic":         {to("SCHEDULE_TOPIC_XXXX"), "x", 16},
			"no template":            {with(to("new"), "defaultTopic", "other"), "x", 17},
			"queue":                  {with(to("t"), "queueId", 4), "x", 1},
			"missing field":          {with(to("t"), "flag", ""), "x", 1},
			"body":                   {to("t"), strings.Repeat("x", 4<<20+1), 13},
			"properties":             {to("t", "k="+strings.Repeat("v", 32767)), "x", 13},
			"unreadable timer":       {to("t", "TIMER_DELAY_MS=soon"), "x", 13},
			"distant timer":          {to("t", "TIMER_DELAY_SEC=259201"), "x", 13},
			"overflowing timer":      {to("t", "TIMER_DELAY_SEC=9223372036854775807"), "x", 13},
			"half without a group":   {to("t", "TRAN_MSG=true"), "x", 13},
			"empty batch":            {batch, "", 13},
			"torn batch":             {batch, member("a", "") + member("b", "k\x01v")[:24], 13},
			"large batch":            {batch, strings.Repeat(member(strings.Repeat("x", 1<<20), ""), 4), 13},
			"batch that multiplies":  {with(to("t", "k="+strings.Repeat("v", 30000)), "batch", true), strings.Repeat(member("x", ""), 200), 13},
			"batch with one too big": {batch, member("a", "") + member("b", "k\x01"+strings.Repeat("v", 40000)), 13},
			"delayed batch":          {with(to("t", "DELAY=1"), "batch", true), member("a", ""), 13},
			"batch of retries":       {with(to("%RETRY%g"), "batch", true), member("a", ""), 13},
		} {
			response := c.call(send, test.fields, test.body)
			assert.Equal(r, test.code, response.Code, "%s: %s", name, response.Remark)
			assert.NotEmpty(r, response.Remark, name)
		}
		assert.Empty(r, r.stored("t"))

		longest := "k=" + strings.Repeat("v", 31720-len("k=\x02"))
		c.ok(send, to("t", longest), "x")
		assert.Equal(r, "the properties are 31721 bytes, and the limit is 31720", c.call(send, to("t", longest+"v"), "x").Remark)

		mqtest.FailSends(r, r.broker, func(mq.Record) error { return mq.ErrFull })
		assert.EqualValues(r, 14, c.call(send, to("t"), "x").Code)
	})
}

func TestBatch(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		c.ok(send, to("t"), "")
		sent := c.ok(send, with(to("t", "shared=1"), "batch", true), member("a", "TAGS\x01A")+member("b", ""))
		assert.Equal(r, "1", sent.Fields["queueOffset"])
		got := records(r, c.ok(pull, from("t", 1), "").Body)
		require.Len(r, got, 2)
		assert.Equal(r, fmt.Sprintf("7F00000100002694%016X,7F00000100002694%016X", got[0].CommitLogOffset, got[1].CommitLogOffset), sent.Fields["msgId"])
		assert.Equal(r, []string{"a", "A", "1"}, []string{string(got[0].Body), got[0].Property("TAGS"), got[0].Property("shared")})
		assert.Equal(r, []string{"b", "", "1"}, []string{string(got[1].Body), got[1].Property("TAGS"), got[1].Property("shared")})
		assert.EqualValues(r, 9, got[1].Flag)
	})
}

// Newer Java clients give the batch an id as well as each member.
func TestBatchMembersKeepTheirOwnProperties(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.dial().ok(send, with(to("t", "UNIQ_KEY=BATCH"), "batch", true), member("a", "UNIQ_KEY\x01A")+member("b", "UNIQ_KEY\x01B\x02"))
		sent := mqtest.Sent(r, r.broker, "t")
		require.Len(r, sent, 2)
		assert.Equal(r, []string{"A", "B"}, []string{sent[0].ID, sent[1].ID})
	})
}

func TestBatchForAnyQueueStaysTogether(t *testing.T) {
	simulate(t, none, func(r *rig) {
		response := r.dial().ok(send, with(to("t"), "batch", true, "queueId", -1), strings.Repeat(member("x", ""), 3))
		sent := mqtest.Sent(r, r.broker, "t")
		require.Len(r, sent, 3)
		for i, record := range sent {
			assert.Equal(r, response.Fields["queueId"], fmt.Sprint(record.QueueID))
			assert.EqualValues(r, i, record.QueueOffset)
		}
	})
}

func TestDelays(t *testing.T) {
	simulate(t, none, func(r *rig) {
		for properties, want := range map[string]time.Duration{
			"DELAY=0": 0, "DELAY=3": 10 * time.Second, "DELAY=99": 2 * time.Hour,
			"TIMER_DELAY_SEC=7": 7 * time.Second, "TIMER_DELAY_MS=250": 250 * time.Millisecond,
			"TIMER_DELIVER_MS=1": 0, "TIMER_DELIVER_MS=NOON": 12 * time.Hour,
			"DELAY=1 TIMER_DELAY_SEC=7": time.Second, "TIMER_DELAY_SEC=7 TIMER_DELAY_MS=1": 7 * time.Second,
		} {
			start := time.Now()
			topic := strings.NewReplacer("=", "-", " ", "-").Replace(properties)
			properties = strings.Replace(properties, "NOON", fmt.Sprint(start.Add(want).UnixMilli()), 1)
			r.dial().ok(send, to(topic, strings.Fields(properties)...), "x")
			require.NoError(r, r.broker.Log().Wait(r.Context(), topic, 0, 0))
			assert.Equal(r, want, time.Since(start), properties)
		}
	})
}

func TestSendBackClimbsTheLevelsToTheDeadLetters(t *testing.T) {
	levels := []time.Duration{time.Hour, time.Hour, time.Second, 2 * time.Second}
	simulate(t, remoting.Options{DelayLevels: levels}, func(r *rig) {
		c := r.dial()
		back := fields{"group": "g", "delayLevel": "0", "maxReconsumeTimes": "3"}
		offset := logOffset(r, c.ok(send, to("t"), "x"))
		for i, want := range []time.Duration{time.Second, 2 * time.Second, 2 * time.Second} {
			start := time.Now()
			c.ok(sendBack, with(back, "offset", offset), "")
			retry := records(r, c.ok(pull, with(from("%RETRY%g", i), "sysFlag", 6), "").Body)[0]
			assert.Equal(r, want, time.Since(start))
			assert.EqualValues(r, i+1, retry.ReconsumeTimes)
			assert.Equal(r, "t", retry.Property("RETRY_TOPIC"))
			offset = retry.CommitLogOffset
		}
		c.ok(sendBack, with(back, "offset", offset), "")
		assert.Equal(r, []string{"x"}, r.stored("%DLQ%g"))

		c.ok(sendBack, with(back, "offset", logOffset(r, c.ok(send, to("t"), "hopeless")), "delayLevel", -1), "")
		c.ok(send, with(to("%RETRY%g", "DELAY=3"), "reconsumeTimes", 2, "maxReconsumeTimes", 2), "orderly")
		assert.Equal(r, []string{"x", "hopeless", "orderly"}, r.stored("%DLQ%g"))
		assert.EqualValues(r, 1, c.call(sendBack, with(back, "offset", 1<<30), "").Code)
	})
}

func (c *client) half(body string) (end fields) {
	sent := c.ok(send, with(to("t", "TRAN_MSG=true", "PGROUP=p", "UNIQ_KEY="+body), "queueId", 2, "sysFlag", 4), body)
	return with(fields{}, "producerGroup", "p", "commitLogOffset", logOffset(c.t, sent), "tranStateTableOffset", sent.Fields["queueOffset"])
}

func TestEndTransaction(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		kept, dropped := c.half("kept"), c.half("dropped")
		assert.EqualValues(r, 1, c.call(endTransaction, with(kept, "commitOrRollback", 8, "producerGroup", "other"), "").Code)
		assert.EqualValues(r, 1, c.call(endTransaction, with(kept, "commitOrRollback", 8, "tranStateTableOffset", 9), "").Code)
		c.ok(endTransaction, with(kept, "commitOrRollback", 0), "")
		assert.Empty(r, r.stored("t"))

		c.ok(endTransaction, with(kept, "commitOrRollback", 8), "")
		c.ok(endTransaction, with(dropped, "commitOrRollback", 12), "")
		c.call(endTransaction, with(kept, "commitOrRollback", 8), "")
		c.call(endTransaction, with(dropped, "commitOrRollback", 8), "")
		assert.Equal(r, []string{"kept"}, r.stored("t"))
		time.Sleep(time.Minute)
		assert.Empty(r, c.notices())
	})
}

func TestCheckBackWaitsForAProducer(t *testing.T) {
	simulate(t, remoting.Options{CheckInterval: time.Second}, func(r *rig) {
		first := r.dial()
		end, start := first.half("x"), time.Now()
		check := <-first.asked
		assert.Equal(r, time.Second, time.Since(start))
		assert.EqualValues(r, checkTransaction, check.Code)
		assert.Equal(r, "x", check.Fields["transactionId"])
		half := records(r, check.Body)[0]
		assert.Equal(r, []any{"t", int32(2), "p"}, []any{half.Topic, half.QueueID, half.Property("PGROUP")})
		first.ok(endTransaction, with(end, "commitOrRollback", 0), "")
		first.socket.Close()

		time.Sleep(time.Hour) // That is far longer than its 15 checks take.
		second := r.dial()
		second.ok(heartbeat, nil, `{"clientID":"c","producerDataSet":[{"groupName":"p"}]}`)
		second.ok(endTransaction, with((<-second.asked).Fields, "producerGroup", "p", "commitOrRollback", 8), "")
		synctest.Wait()
		assert.Equal(r, []string{"x"}, r.stored("t"))
	})
}

func TestFifteenUnansweredChecksGiveUpOnAHalf(t *testing.T) {
	simulate(t, remoting.Options{CheckInterval: time.Second}, func(r *rig) {
		c := r.dial()
		end, start := c.half("x"), time.Now()
		for range 15 {
			<-c.asked
			c.ok(endTransaction, with(end, "commitOrRollback", 0), "")
		}
		synctest.Wait()
		assert.Equal(r, 15*time.Second, time.Since(start))
		assert.Equal(r, []string{"x"}, r.stored("TRANS_CHECK_MAX_TIME_TOPIC"))
	})
}

func TestReply(t *testing.T) {
	simulate(t, none, func(r *rig) {
		const topic = "DefaultCluster_REPLY_TOPIC"
		asker, responder := r.dial(), r.dial()
		reply := with(to(topic, "REPLY_TO_CLIENT=asker", "MSG_TYPE=reply"), "sysFlag", 1)
		assert.EqualValues(r, 1, responder.call(324, reply, "too early").Code)

		asker.ok(send, to("t", "REPLY_TO_CLIENT=asker"), "question")
		answered := responder.start(324, reply, "answer")
		pushed := <-asker.asked
		assert.EqualValues(r, 326, pushed.Code)
		assert.Equal(r, "answer", string(pushed.Body))
		assert.Equal(r, "0", pushed.Fields["sysFlag"], "the body is not compressed")
		asker.answer(pushed, 0, "")
		assert.Zero(r, (<-answered).Code)

		start := time.Now()
		assert.EqualValues(r, 1, responder.call(324, reply, "ignored").Code)
		assert.Equal(r, 10*time.Second, time.Since(start))
		assert.Equal(r, []string{"answer"}, r.stored(topic))
	})
}

func TestCompressedReplyIsPassedOnWithoutInflating(t *testing.T) {
	const size = 32 << 20
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	_, err := z.Write(make([]byte, size))
	require.NoError(t, errors.Join(err, z.Close()))
	simulate(t, none, func(r *rig) {
		asker := r.dial()
		asker.ok(send, to("t", "REPLY_TO_CLIENT=asker"), "question")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r.dial().start(324, with(to("t", "REPLY_TO_CLIENT=asker"), "sysFlag", 1), packed.String())
		pushed := <-asker.asked
		runtime.ReadMemStats(&after)
		assert.Less(r, after.TotalAlloc-before.TotalAlloc, uint64(size/4))
		assert.Equal(r, "1", pushed.Fields["sysFlag"])
		assert.Equal(r, packed.Bytes(), pushed.Body)
	})
}

// BenchmarkSend sends durably over one loopback connection, with few or many sends in flight.
func BenchmarkSend(b *testing.B) {
	for _, inFlight := range []int{1, 256} {
		b.Run(fmt.Sprint(inFlight, " in flight"), func(b *testing.B) {
			broker, err := mq.Open(b.TempDir()+"/mq.db", mq.Options{})
			require.NoError(b, err)
			defer broker.Close()
			socket, err := net.Dial("tcp", mqtest.Serve(b, broker))
			require.NoError(b, err)
			defer socket.Close()
			request, err := (&frame.Command{Code: send, Fields: to("t", "TAGS=a"), Body: make([]byte, 256)}).Append(nil)
			require.NoError(b, err)
			in := bufio.NewReader(socket)
			b.ReportAllocs()
			b.ResetTimer()
			for i := range b.N + inFlight - 1 {
				if i < b.N {
					_, err := socket.Write(request)
					require.NoError(b, err)
				}
				if i >= inFlight-1 {
					response, err := frame.Read(in)
					require.NoError(b, err)
					require.Zero(b, response.Code)
				}
			}
		})
	}
}
