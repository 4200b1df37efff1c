package browser

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// sendTwins stores three messages with one ID, as a RocketMQ client does when it repeats a send.
func (a *app) sendTwins(delay time.Duration) {
	for _, body := range []string{"first", "second", "third"} {
		entry := mq.Entry{RawRecord: mq.RawRecord{Topic: "orders", Body: []byte(body)}}
		entry.SetProperty("UNIQ_KEY", "ONE-ID")
		if delay > 0 {
			entry.DeliverAt = time.Now().Add(delay)
		}
		_, err := a.broker.Log().Append(a.t.Context(), entry)
		require.NoError(a.t, err)
	}
}

func TestMoveAndCancelTakeTheirRowsMessageAmongThoseWithOneID(t *testing.T) {
	a := newApp(t)
	a.sendTwins(time.Hour)
	p := a.open("#/topics/orders/scheduled")
	p.clickInRow("first", "Move")
	p.choose("Deliver at", localTime(time.Now().Add(24*time.Hour).Truncate(time.Minute).Add(time.Second)))
	p.confirm("Move this message", "Move")
	p.seesExactly(column("Body"), "second", "third", "first")
	p.clickInRow("second", "Cancel")
	p.confirm("Cancel 1 scheduled message?", "Cancel the message")

	var left []string
	for _, s := range collect(t, a.broker.Scheduled(t.Context(), "orders")) {
		left = append(left, s.ID+" "+string(s.Body))
	}
	assert.Equal(t, []string{"ONE-ID third", "ONE-ID first"}, left)
}

func TestRetryAndAbandonTakeTheirRowsMessageAmongThoseWithOneID(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.sendTwins(0)
	a.answer(c, 3, errors.New("bank is down"))
	p := a.open("#/groups/billing")
	p.clickInRow("second", "Abandon")
	p.confirm("Abandon 1 message?", "Abandon")
	p.seesExactly(column("Body"), "first", "third")
	assert.Equal(t, []string{"second"}, a.deadBodies())
	p.clickInRow("third", "Retry now")
	assert.Equal(t, "third", string(a.receive(c).Body))
}
