// The race detector changes how much memory a program takes.
//go:build !race

package remoting_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
)

// withinMemory runs a test in a process of its own, whose collector aims at half
// the limit, and fails if that process ever took more than the limit.
func withinMemory(t *testing.T, limitMiB uint64, test func(*rig)) {
	const child = "REMOTING_MEMORY_TEST"
	if os.Getenv(child) == "" {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1", fmt.Sprintf("GOMEMLIMIT=%dMiB", limitMiB/2))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		t.Logf("%s", out)
		return
	}
	simulate(t, none, test)
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	t.Logf("took %d MiB", m.Sys>>20)
	assert.Less(t, m.Sys>>20, limitMiB, "MiB taken from the system")
}

// flood writes a frame on each of n connections at once, and returns the responses.
func (r *rig) flood(n int, cmd *frame.Command) (responses []*frame.Command) {
	b := encode(r.T, cmd)
	var answers []chan *frame.Command
	for range n {
		c := r.dial()
		answers = append(answers, c.expect(cmd.Opaque))
		go c.write(b)
	}
	for _, answer := range answers {
		responses = append(responses, <-answer)
	}
	return responses
}

func TestMemoryOfJSONBodies(t *testing.T) {
	withinMemory(t, 256, func(r *rig) {
		c := r.dial()
		empty := func(n int) string { return strings.Repeat("{},", n) + "{}" }
		assert.Contains(r, c.call(heartbeat, nil, `{"consumerDataSet":[`+empty(5<<20)+`]}`).Remark, "the limit is 4194304")
		assert.Contains(r, c.call(heartbeat, nil, `{"consumerDataSet":[{"subscriptionDataSet":[`+empty(1<<20)+`]}]}`).Remark, "limit of 131072 JSON values")
		assert.Contains(r, c.call(lock, nil, `{"mqSet":[`+empty(1<<20)+`]}`).Remark, "limit of 131072 JSON values")
		for _, response := range r.flood(40, &frame.Command{Code: heartbeat, Body: []byte(`{"clientID":"c","consumerDataSet":[` + empty(130000) + `]}`)}) {
			assert.Contains(r, response.Remark, "the limit is 4096")
		}
	})
}

func TestMemoryOfHalfSentFrames(t *testing.T) {
	withinMemory(t, 256, func(r *rig) {
		half := append(binary.BigEndian.AppendUint32(nil, frame.MaxSize-4), make([]byte, 8<<20)...)
		for range 40 {
			socket := r.socket()
			go func() { _, _ = socket.Write(half) }()
		}
		synctest.Wait()
		c, start := r.dial(), time.Now()
		c.ok(send, to("t"), "small")
		assert.Zero(r, time.Since(start), "a small frame waits for no other")
		c.ok(send, to("t"), strings.Repeat("x", 1<<20))
		assert.LessOrEqual(r, time.Since(start), 30*time.Second)
	})
}

func TestMemoryOfLargeSends(t *testing.T) {
	withinMemory(t, 400, func(r *rig) {
		for _, response := range r.flood(40, &frame.Command{Code: send, Fields: to("t"), Body: make([]byte, 4<<20)}) {
			assert.Zero(r, response.Code, "those beyond the budget wait, and do not fail")
		}
	})
}

func TestMemoryOfBatches(t *testing.T) {
	withinMemory(t, 400, func(r *rig) {
		batch := func(n int) *frame.Command {
			return &frame.Command{Code: send, Fields: with(to("t"), "batch", true), Body: []byte(strings.Repeat(member("x", ""), n))}
		}
		for _, response := range r.flood(10, batch(180000)) {
			assert.Equal(r, "the batch has 180000 messages, and the limit is 65536", response.Remark)
		}
		for _, response := range r.flood(16, batch(30000)) {
			assert.Zero(r, response.Code)
		}
	})
}

func TestMemoryOfUnreadResponses(t *testing.T) {
	withinMemory(t, 400, func(r *rig) {
		r.fill("t", 1, 1)
		c := r.dial()
		c.ok(send, to("t"), strings.Repeat("x", 4<<20))
		requests := bytes.Repeat(encode(r.T, &frame.Command{Code: pull, Fields: from("t", 1)}), 8)
		for range 40 {
			_, err := r.socket().Write(requests)
			require.NoError(r, err)
		}
		synctest.Wait()
		start := time.Now()
		c.ok(send, to("t"), "x")
		assert.Zero(r, time.Since(start), "a send waits for no reader")
		assert.Len(r, bodies(r, c.ok(pull, from("t", 1), "")), 1)
		assert.Less(r, time.Since(start), 30*time.Second)
	})
}

func TestMemoryOfFilters(t *testing.T) {
	withinMemory(t, 256, func(r *rig) {
		r.topic("t", 1)
		filter := "a" + strings.Repeat("=a", 32000)
		beat := func(topics int) string {
			return `{"clientID":"c","consumerDataSet":[{"groupName":"g","subscriptionDataSet":[` +
				list(topics, `{"topic":"t#","expressionType":"SQL92","subString":"`+filter+`"}`) + `]}]}`
		}
		first, second, third := r.dial(), r.dial(), r.dial()
		assert.Contains(r, first.call(heartbeat, nil, beat(60)).Remark, "the limit is 33554432")
		first.ok(heartbeat, nil, beat(16))
		second.ok(heartbeat, nil, beat(16))
		assert.Contains(r, third.call(heartbeat, nil, beat(2)).Remark, "limit of 67108864 bytes")
		first.socket.Close()
		synctest.Wait()
		third.ok(heartbeat, nil, beat(2))

		wait := with(from("t", 0), "sysFlag", 6, "expressionType", "SQL92", "subscription", filter)
		for range 8 {
			third.start(pull, wait, "")
		}
		assert.EqualValues(r, 2, third.call(pull, wait, "").Code)
		assert.Contains(r, third.call(pull, with(from("t", 0), "subscription", strings.Repeat("a||", 30000)), "").Remark, "the limit is 65536")
	})
}

func TestMemoryOfInflatedBodies(t *testing.T) {
	withinMemory(t, 400, func(r *rig) {
		z, err := zstd.NewWriter(nil)
		require.NoError(r, err)
		packed := bytes.Repeat(z.EncodeAll(make([]byte, 1<<20), nil), 60)
		r.dial().ok(send, with(to("t", "KEYS=k"), "sysFlag", 0x201), string(packed))
		for _, response := range r.flood(6, &frame.Command{Code: pull, Fields: from("t", 0)}) {
			assert.EqualValues(r, 1, records(r, response.Body)[0].SysFlag)
		}
		byKey := with(at("t"), "key", "k", "maxNum", 1, "beginTimestamp", 0, "endTimestamp", time.Now().UnixMilli())
		for _, response := range r.flood(6, &frame.Command{Code: queryKey, Fields: byKey}) {
			assert.Zero(r, response.Code)
		}
	})
}

func TestMemoryOfBodiesThatInterceptSees(t *testing.T) {
	withinMemory(t, 400, func(r *rig) {
		z, err := zstd.NewWriter(nil)
		require.NoError(r, err)
		packed := bytes.Repeat(z.EncodeAll(make([]byte, 1<<20), nil), 40)
		mqtest.FailSends(r, r.broker, func(m mq.Record) error {
			time.Sleep(time.Millisecond)
			assert.Len(r, m.Body, 40<<20)
			return nil
		})
		for _, response := range r.flood(12, &frame.Command{Code: send, Fields: with(to("t"), "sysFlag", 0x201), Body: packed}) {
			assert.Zero(r, response.Code, response.Remark)
		}
	})
}
