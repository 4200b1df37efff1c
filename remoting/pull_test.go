package remoting_test

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
)

func outcome(response *frame.Command) string {
	return fmt.Sprintf("code %d, next %s of %s..%s", response.Code, response.Fields["nextBeginOffset"], response.Fields["minOffset"], response.Fields["maxOffset"])
}

func (r *rig) fill(topic string, n, size int) {
	r.topic(topic, 1)
	ms := make([]mq.Message, n)
	for i := range ms {
		ms[i] = mq.Message{Topic: topic, Body: fmt.Appendf(nil, "%0*d", size, i), Tag: fmt.Sprint("t", i), Properties: fields{"n": fmt.Sprint(i)}}
	}
	r.produce(mq.ProducerOptions{Compression: mq.NoCompression}, ms...)
}

func TestPullOutcomes(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.fill("t", 1000, 1)
		r.fill("wide", 4, 100<<10)
		r.fill("huge", 2, 300<<10)
		c := r.dial()
		sql := with(from("t", 0), "expressionType", "SQL92")
		for _, test := range []struct {
			pull  fields
			want  string
			count int
		}{
			{with(from("t", 0), "maxMsgNums", 2), "code 0, next 2 of 0..1000", 2},
			{with(from("t", 0), "maxMsgNums", 500), "code 0, next 32 of 0..1000", 32},
			{from("t", 999), "code 0, next 1000 of 0..1000", 1},
			{from("t", 1000), "code 19, next 1000 of 0..1000", 0},
			{from("t", 1001), "code 21, next 1000 of 0..1000", 0},
			{from("t", -1), "code 21, next 0 of 0..1000", 0},
			{from("wide", 0), "code 0, next 2 of 0..4", 2},
			{from("huge", 0), "code 0, next 1 of 0..2", 1},
			{from("%RETRY%g", 0), "code 19, next 0 of 0..0", 0},
			{with(from("t", 0), "subscription", "t900"), "code 20, next 800 of 0..1000", 0},
			{with(from("t", 800), "subscription", " t900 |||| t901||*"), "code 0, next 1000 of 0..1000", 2},
			{with(sql, "subscription", "n > 100 AND TAGS <> 't101'", "maxMsgNums", 3), "code 0, next 105 of 0..1000", 3},
		} {
			response := c.call(pull, test.pull, "")
			assert.Equal(r, test.want, outcome(response), test.pull)
			assert.Len(r, bodies(r, response), test.count, test.pull)
		}
		assert.EqualValues(r, 17, c.call(pull, from("absent", 0), "").Code)
		assert.EqualValues(r, 1, c.call(pull, with(from("t", 0), "queueId", 1), "").Code)
		assert.EqualValues(r, 23, c.call(pull, with(sql, "subscription", "n >"), "").Code)
		assert.EqualValues(r, 23, c.call(46, nil, `{"subscriptionData":{"expressionType":"SQL92","subString":"n >"}}`).Code)
	})
}

func TestPullUsesTheHeartbeatsFilter(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.fill("t", 5, 1)
		c := r.dial()
		bare := with(from("t", 0), "sysFlag", 0)
		assert.EqualValues(r, 24, c.call(pull, bare, "").Code)
		assert.Equal(r, []int32{rebalance}, c.notices(), "which leads the Go client to a heartbeat")

		c.ok(heartbeat, nil, beat("a", "CLUSTERING", "t", "SQL92", "n > 2"))
		assert.Equal(r, []string{"3", "4"}, bodies(r, c.ok(pull, bare, "")))
		assert.Equal(r, []string{"3", "4"}, bodies(r, c.ok(pull, with(from("t", 0), "subscription", "n > 2"), "")), "though it says TAG")
		assert.EqualValues(r, 25, c.call(pull, with(bare, "subVersion", 6), "").Code)

		c.ok(heartbeat, nil, beat("a", "CLUSTERING", "t", "SQL92", "n >"))
		assert.EqualValues(r, 27, c.call(pull, bare, "").Code)
	})
}

// After a reconnection the Go client goes on polling, and calls its SQL92 filter TAG.
func TestMislabelledFilterSkipsNothingBeforeAHeartbeat(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.fill("t", 5, 1)
		c := r.dial()
		c.speaks = "GO"
		poll := with(from("t", 0), "subscription", "n > 2")
		assert.EqualValues(r, 24, c.call(pull, poll, "").Code)
		assert.Equal(r, []int32{rebalance}, c.notices())
		for _, tags := range []string{"t1", "t1 || other"} {
			assert.Equal(r, []string{"1"}, bodies(r, c.ok(pull, with(poll, "subscription", tags), "")))
		}
		assert.Equal(r, []string{"3", "4"}, bodies(r, c.ok(pull, with(poll, "expressionType", "SQL92"), "")))

		c.ok(heartbeat, nil, beat("a", "CLUSTERING", "t", "SQL92", "n > 2"))
		assert.Equal(r, []string{"3", "4"}, bodies(r, c.ok(pull, poll, "")))
		c.ok(heartbeat, nil, beat("a", "CLUSTERING", "t", "TAG", "n > 2"))
		assert.EqualValues(r, 20, c.call(pull, poll, "").Code, "it is a tag after all")
	})
}

func TestLongPoll(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		wait := with(from("t", 0), "sysFlag", 6, "subscription", "a")
		start := time.Now()
		assert.Equal(r, "code 19, next 0 of 0..0", outcome(c.call(pull, wait, "")))
		assert.Equal(r, 15*time.Second, time.Since(start))

		held := c.start(pull, wait, "")
		synctest.Wait()
		start = time.Now()
		c.ok(send, to("t", "TAGS=b"), "miss")
		synctest.Wait()
		c.ok(send, to("t", "TAGS=a"), "hit")
		assert.Equal(r, []string{"hit"}, bodies(r, <-held))
		assert.Zero(r, time.Since(start))

		held = c.start(pull, with(wait, "queueOffset", 2), "")
		synctest.Wait()
		c.ok(send, to("t", "TAGS=b"), "miss")
		assert.Equal(r, "code 20, next 3 of 0..3", outcome(<-held))
		assert.Less(r, time.Since(start), time.Second)

		held = c.start(pull, with(wait, "queueOffset", 3), "")
		synctest.Wait()
		require.NoError(r, r.broker.DeleteTopic(r.Context(), "t"))
		assert.EqualValues(r, 17, (<-held).Code)
	})
}

func TestBusyConsumerIsSoonAskedForItsOffset(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.fill("t", 2, 1)
		c := r.dial()
		c.join("a", "t")
		c.ok(pull, from("t", 0), "")
		holds := func(done int) time.Duration {
			start := time.Now()
			assert.EqualValues(r, 19, c.call(pull, with(from("t", 2), "sysFlag", 3, "commitOffset", done), "").Code)
			return time.Since(start)
		}
		for _, ms := range []time.Duration{20, 20, 40, 80} {
			assert.Equal(r, ms*time.Millisecond, holds(1))
		}
		assert.Equal(r, 15*time.Second, holds(2))
		mqtest.WaitIdle(r, r.broker, "g", 0)
	})
}

func TestEveryCodecIsServedAsZlib(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		body := strings.Repeat("compress me ", 1000)
		for _, codec := range []mq.Compression{mq.Zlib, mq.Zstd, mq.LZ4} {
			r.produce(mq.ProducerOptions{Compression: codec}, mq.Message{Topic: "t", Body: []byte(body)})
		}
		served := records(r, r.dial().ok(pull, from("t", 0), "").Body)
		require.Len(r, served, 3)
		for _, record := range served {
			assert.Contains(r, []int32{0x1, 0x301}, record.SysFlag)
			z, err := zlib.NewReader(bytes.NewReader(record.Body))
			require.NoError(r, err)
			plain, err := io.ReadAll(z)
			require.NoError(r, err)
			assert.Equal(r, body, string(plain))
		}
	})
}

func TestMessageLargerThanAFrameIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{MaxMessageSize: 17 << 20}), none)
		r.topic("t", 1)
		r.produce(mq.ProducerOptions{Compression: mq.NoCompression}, mq.Message{Topic: "t", Body: make([]byte, 16<<20)})
		response := r.dial().call(pull, from("t", 0), "")
		assert.EqualValues(r, 1, response.Code)
		assert.Contains(r, response.Remark, "the limit is 16777216")
	})
}

func TestOffsets(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		offset := func(code int32, f fields) string { return c.ok(code, f, "").Fields["offset"] }
		assert.Equal(r, "0", offset(maxOffset, at("t")))
		assert.Equal(r, "-1", c.ok(earliest, at("t"), "").Fields["timestamp"])
		start := time.Now().UnixMilli()
		for range 3 {
			c.ok(send, to("t"), "x")
			time.Sleep(time.Second)
		}
		assert.Equal(r, "0", offset(minOffset, at("t")))
		assert.Equal(r, "3", offset(maxOffset, at("t")))
		assert.Equal(r, "2", offset(offsetAt, with(at("t"), "timestamp", start+1001)))
		assert.Equal(r, "3", offset(offsetAt, with(at("t"), "timestamp", "9223372036854775807")))
		assert.Equal(r, fmt.Sprint(start), c.ok(earliest, at("t"), "").Fields["timestamp"])

		assert.Equal(r, "0", offset(getOffset, at("t")))
		for _, step := range [][2]string{{"3", "3"}, {"1", "1"}, {"-1", "1"}} {
			c.ok(setOffset, with(at("t"), "commitOffset", step[0]), "")
			assert.Equal(r, step[1], offset(getOffset, at("t")))
		}
	})
}

func TestRetentionWaitsForAClusteringGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mqtest.New(t, mq.Options{Retention: time.Hour}), none)
		r.fill("t", 3, 1)
		c := r.dial()
		c.ok(setOffset, with(at("t"), "consumerGroup", "quick", "commitOffset", 3), "")
		c.join("a", "t")
		time.Sleep(5 * time.Hour)
		c = r.dial()
		assert.Len(r, bodies(r, c.ok(pull, from("t", 0), "")), 3)

		c.ok(setOffset, with(at("t"), "commitOffset", 3), "")
		time.Sleep(5 * time.Hour)
		c = r.dial()
		assert.Equal(r, "code 21, next 3 of 3..3", outcome(c.call(pull, from("t", 0), "")))
		assert.EqualValues(r, 22, c.call(getOffset, with(at("t"), "consumerGroup", "new"), "").Code)
	})
}

func TestQueries(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		start := time.Now().UnixMilli()
		var ids []mq.SendResult
		for i := range 4 {
			ids = append(ids, r.produce(mq.ProducerOptions{}, mq.Message{Topic: "t", Body: fmt.Append(nil, i), Keys: []string{"k"}})...)
			time.Sleep(time.Second)
		}
		query := with(at("t"), "key", "k", "maxNum", 2, "beginTimestamp", 0, "endTimestamp", "9223372036854775807")
		assert.Equal(r, []string{"2", "3"}, bodies(r, c.ok(queryKey, query, "")))
		assert.Equal(r, []string{"1"}, bodies(r, c.ok(queryKey, with(query, "beginTimestamp", start+1000, "endTimestamp", start+1000), "")))
		assert.Equal(r, []string{"1"}, bodies(r, c.ok(queryKey, with(query, "key", ids[1].ID, "_UNIQUE_KEY_QUERY", true, "beginTimestamp", start+9000), "")))
		assert.EqualValues(r, 22, c.call(queryKey, with(query, "topic", "absent"), "").Code)
		assert.Equal(r, []string{"2"}, bodies(r, c.ok(view, with(at("t"), "offset", ids[2].CommitLogOffset), "")))
		assert.EqualValues(r, 1, c.call(view, with(at("t"), "offset", ids[2].CommitLogOffset+1), "").Code)
	})
}
