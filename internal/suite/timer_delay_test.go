package suite_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestADelayEndsOnTheMillisecondAndNeverEarly(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		body := []byte(strings.Repeat("compressed ", 1000))
		for _, delay := range []time.Duration{time.Millisecond, 1500 * time.Microsecond, 1, time.Hour, 400 * 24 * time.Hour} {
			due := time.Now().Add(delay)
			sent := r.send(mq.Message{Topic: "t", Body: body, Delay: delay})
			r.reopen()
			d := r.receive(r.worker(mq.ConsumerOptions{}))
			assert.WithinRange(t, time.Now(), due, due.Add(time.Millisecond-1), delay)
			assert.Equal(t, mq.Message{Topic: "t", Body: body}, d.Message)
			assert.Equal(t, sent.ID, d.ID)
			assert.Equal(t, sent.QueueID, d.QueueID)
			require.NoError(t, d.Ack())
		}
	})
}

func TestDeliverAtIsAnInstantInAnyZoneOrAge(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		soon := time.Now().Add(time.Hour)
		for _, m := range []mq.Message{
			{Body: []byte("year 9999"), DeliverAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
			{Body: []byte("end of time"), DeliverAt: time.Unix(1<<62, 0)},
			{Body: []byte("longest delay"), Delay: math.MaxInt64},
			{Body: []byte("east"), DeliverAt: soon.In(time.FixedZone("east", 14*3600))},
			{Body: []byte("west"), DeliverAt: soon.In(time.FixedZone("west", -12*3600))},
			{Body: []byte("past"), DeliverAt: time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC)},
		} {
			m.Topic = "t"
			r.send(m)
		}
		c := r.worker(mq.ConsumerOptions{})
		time.Sleep(time.Hour - time.Nanosecond)
		assert.Equal(t, []string{"past"}, r.ackReady(c))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, []string{"east", "west"}, r.ackReady(c))
		time.Sleep(100 * 365 * 24 * time.Hour)
		assert.Empty(t, r.ackReady(c))
		assert.EqualValues(t, 3, r.stats().Topics[0].Delayed)
	})
}

func TestEqualDueTimesKeepSendOrderAcrossARestart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		const n = 2000
		due := time.Now().Add(time.Hour)
		r.sendMany(n, func(_ int, m *mq.Message) { m.DeliverAt = due })
		assert.Empty(t, r.bodies("t"))
		require.NoError(t, r.Close())
		time.Sleep(2 * time.Hour)
		r.open()
		r.send(mq.Message{Topic: "t", Body: []byte("sent while they fire"), DeliverAt: due})
		time.Sleep(time.Millisecond)
		assert.Equal(t, append(numerals(n), "sent while they fire"), r.bodies("t"))
	})
}

func TestDelayLevelsAreRocketMQs(t *testing.T) {
	for i, text := range strings.Fields("0s 0s 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h 2h") {
		want, err := time.ParseDuration(text)
		require.NoError(t, err)
		assert.Equal(t, want, mq.DelayLevel(i-1), "level %d", i-1)
	}
}
