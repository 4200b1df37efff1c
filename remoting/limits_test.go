package remoting_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// list returns n JSON values, in which # stands for their number.
func list(n int, value string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString("," + strings.ReplaceAll(value, "#", fmt.Sprint(i)))
	}
	return b.String()[1:]
}

func TestAPausedFrameIsKeptWhileThereIsRoom(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		b, answer := encode(r.T, &frame.Command{Code: send, Fields: to("t"), Body: make([]byte, 1<<20)}), c.expect(0)
		c.write(b[:100000])
		time.Sleep(20 * time.Second)
		c.write(b[100000:])
		assert.Zero(r, (<-answer).Code)
	})
}

func TestTheLargestHonestHeartbeatFits(t *testing.T) {
	if testing.Short() {
		t.Skip("too slow for -short")
	}
	simulate(t, none, func(r *rig) {
		const sub = `{"classFilterMode":false,"codeSet":[1,2],"expressionType":"TAG","subString":"a||b","subVersion":1,"tagsSet":["a","b"],"topic":"t"}`
		r.dial().ok(heartbeat, nil, `{"clientID":"c","producerDataSet":[`+list(4096, `{"groupName":"p#"}`)+`],"consumerDataSet":[`+
			list(4096, `{"groupName":"g#","consumeFromWhere":"CONSUME_FROM_LAST_OFFSET","consumeType":"CONSUME_PASSIVELY",`+
				`"messageModel":"CLUSTERING","unitMode":false,"subscriptionDataSet":[`+list(2, sub)+`]}`)+`]}`)
		assert.Contains(r, r.dial().call(heartbeat, nil, `{"clientID":"`+strings.Repeat("c", 513)+`"}`).Remark, "the limit is 512")
	})
}

func TestQueueLockLimit(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1024)
		c, queues := r.dial(), list(1024, `{"brokerName":"broker-a","topic":"t","queueId":#}`)
		lockAll := func(group int) *frame.Command {
			return c.call(lock, nil, fmt.Sprintf(`{"consumerGroup":"g%d","clientId":"c","mqSet":[%s]}`, group, queues))
		}
		for group := range 64 {
			require.Zero(r, lockAll(group).Code)
		}
		assert.Equal(r, "clients hold 65536 queue locks, which is the limit", lockAll(64).Remark)
		assert.Len(r, parse(r, lockAll(0).Body)["lockOKMQSet"], 1024, "a renewal needs no room")
		time.Sleep(61 * time.Second)
		assert.Len(r, parse(r, lockAll(64).Body)["lockOKMQSet"], 1024)

		require.NoError(r, r.broker.Close())
		assert.EqualValues(r, 14, lockAll(0).Code, "nobody else holds the locks")
	})
}

func TestGroupSettingsLimit(t *testing.T) {
	simulate(t, none, func(r *rig) {
		require.NoError(r, r.broker.Update(r.Context(), func(tx *mq.Tx) error {
			for i := range 9999 {
				require.NoError(r, tx.Put(fmt.Sprint("mq/remoting/group/g", i), []byte("{}")))
			}
			return nil
		}))
		c := newRig(r.T, r.broker, none).dial()
		c.ok(200, nil, `{"groupName":"last"}`)
		assert.Equal(r, "there are 10000 group settings, which is the limit", c.call(200, nil, `{"groupName":"more"}`).Remark)
		c.ok(200, nil, `{"groupName":"last","retryMaxTimes":1}`)
		c.ok(207, fields{"groupName": "last"}, "")
		c.ok(200, nil, `{"groupName":"more"}`)
	})
}
