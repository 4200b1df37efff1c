package remoting_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
)

const recall = 370

func (c *client) recall(topic, handle string) *frame.Command {
	return c.call(recall, fields{"producerGroup": "p", "topic": topic, "recallHandle": handle}, "")
}

func (c *client) timer(body string, properties ...string) (handle string) {
	return c.ok(send, to("t", properties...), body).Fields["recallHandle"]
}

func handleOf(text string) string { return base64.URLEncoding.EncodeToString([]byte(text)) }

func TestRecalledTimerIsNeverDelivered(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c, due := r.dial(), time.Now().Add(time.Minute).UnixMilli()
		kept := c.timer("kept", "TIMER_DELAY_SEC=60", "UNIQ_KEY=KEPT")
		for id, timer := range map[string]string{"A": "TIMER_DELAY_SEC=60", "B": "TIMER_DELAY_MS=60000", "C": fmt.Sprint("TIMER_DELIVER_MS=", due)} {
			handle := c.timer("recalled", timer, "UNIQ_KEY="+id)
			text, err := base64.URLEncoding.DecodeString(handle)
			require.NoError(r, err)
			assert.Equal(r, []string{"v1", "t", "broker-a", fmt.Sprint(due), id}, strings.Fields(string(text))[:5], "what the Java client reads")
			assert.Equal(r, id, c.recall("t", handle).Fields["msgId"])
			assert.EqualValues(r, 604, c.recall("t", handle).Code)
		}
		assert.Zero(r, c.recall("t", c.timer("without an id", "TIMER_DELAY_SEC=60")).Code)
		assert.Zero(r, c.recall("t", c.timer("with an odd id", "TIMER_DELAY_SEC=60", "UNIQ_KEY=1 % 2")).Code)
		c.timer("by a handle of RocketMQ's", "TIMER_DELAY_SEC=60", "UNIQ_KEY=D")
		assert.Zero(r, c.recall("t", handleOf(fmt.Sprint("v1 t broker-a ", due, " D"))).Code)

		time.Sleep(100 * time.Second)
		assert.Contains(r, c.recall("t", kept).Remark, "has been delivered")
		assert.Equal(r, []string{"kept"}, r.stored("t"))
	})
}

func TestRecallTellsApartTimersWithOneID(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		first := c.timer("first", "TIMER_DELAY_SEC=60", "UNIQ_KEY=A")
		c.timer("second", "TIMER_DELAY_SEC=90", "UNIQ_KEY=A")
		assert.Zero(r, c.recall("t", first).Code)
		assert.NotZero(r, c.recall("t", first).Code)
		time.Sleep(100 * time.Second)
		assert.Equal(r, []string{"second"}, r.stored("t"))
	})
}

func TestOnlyTimersHaveAHandle(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		for _, f := range []fields{
			to("t"), to("t", "DELAY=3"), to("t", "DELAY=3", "TIMER_DELAY_SEC=60"), to("t", "TIMER_DELIVER_MS=1"),
			to("t", "TRAN_MSG=true", "PGROUP=p", "TIMER_DELAY_SEC=60"), to("%RETRY%g", "TIMER_DELAY_SEC=60"),
		} {
			assert.NotContains(r, c.ok(send, f, "x").Fields, "recallHandle", f)
		}
	})
}

func TestBadRecallsChangeNothing(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("u", 1)
		c := r.dial()
		sent := c.ok(send, to("t", "TIMER_DELAY_SEC=60", "UNIQ_KEY=A"), "x")
		assert.EqualValues(r, 17, c.recall("unknown", sent.Fields["recallHandle"]).Code)
		assert.EqualValues(r, 604, c.recall("u", sent.Fields["recallHandle"]).Code)
		assert.EqualValues(r, 604, c.recall("u", handleOf(fmt.Sprint("v1 u broker-a 1 A ", logOffset(r, sent)))).Code)
		for _, handle := range []string{
			"", "!", handleOf("v1 t"), handleOf("v2 t broker-a 1 A"), handleOf("v1 t broker-b 1 A"), handleOf("v1 t broker-a 1 "),
			handleOf("v1 t broker-a 1 A x"), handleOf("v1 t broker-a 1 A 7"), handleOf(fmt.Sprint("v1 t broker-a 1 B ", logOffset(r, sent))),
		} {
			assert.EqualValues(r, 604, c.recall("t", handle).Code, handle)
		}
		time.Sleep(100 * time.Second)
		assert.Len(r, r.stored("t"), 1)
	})
}
