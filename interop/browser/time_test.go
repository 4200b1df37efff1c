package browser

import (
	"context"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// due returns the time of the only message that is scheduled for the topic reminders.
func (a *app) due() time.Time {
	a.t.Helper()
	scheduled := collect(a.t, a.broker.Scheduled(a.t.Context(), "reminders"))
	require.Len(a.t, scheduled, 1)
	return scheduled[0].Due.UTC()
}

func TestSendAtATimeWithAUniqueKey(t *testing.T) {
	a := newApp(t)
	a.fill("reminders", 1)
	p := a.open("#/topics/reminders")
	fill := func(at string) {
		p.click("Send a message")
		p.typeInto("Body", "your cart")
		p.typeInto("Unique key", "cart-17")
		p.choose("Or deliver at", at)
	}
	fill("2001-03-01T09:30")
	p.click("Send")
	p.sees("dialog .notice", "2001-03-01 09:30:00 UTC+05:30 has passed")
	p.choose("Or deliver at", "2061-03-01T09:30")
	p.confirm("Send a message to reminders", "Send")
	assert.Equal(t, time.Date(2061, 3, 1, 4, 0, 0, 0, time.UTC), a.due())

	fill("2061-03-02T09:30")
	p.click("Send")
	p.sees("dialog .notice", `still waits with the unique key "cart-17"`)
	assert.Equal(t, 1, a.due().Day())
}

func TestMoveToThePastAsksFirst(t *testing.T) {
	a := newApp(t)
	c := a.join("mailer", "reminders")
	a.send(mq.Message{Topic: "reminders", Body: []byte("first"), Delay: time.Hour})
	due := a.due()
	p := a.open("#/topics/reminders/scheduled")
	move := func(answer string) {
		p.confirm("Move this message", "Move")
		p.confirm("Deliver this message now?", answer)
	}
	p.clickInRow("first", "Move")
	p.choose("Deliver at", "2001-03-01T09:30")
	move("Back")
	p.seesExactly("dialog h2", "Move this message")
	assert.Equal(t, "2001-03-01T09:30", evaluate[string](p, `control("Deliver at").value`))
	p.confirm("Move this message", "Back")
	assert.Equal(t, due, a.due())
	assert.Equal(t, "Move", p.focused())
	p.clickInRow("first", "Move")
	move("Deliver now")
	assert.Equal(t, "first", string(a.receive(c).Body))
	p.sees(".empty", "Nothing is scheduled")
	assert.Equal(t, "Scheduled", p.focused())
}

func TestMoveWhenTheClocksChange(t *testing.T) {
	a := newApp(t)
	second := time.Date(2061, 10, 30, 1, 30, 17, 250e6, time.UTC) // 02:30 comes for the second time in Berlin.
	a.send(mq.Message{Topic: "reminders", Body: []byte("first"), DeliverAt: second})
	p := a.open("")
	p.run(emulation.SetTimezoneOverride("Europe/Berlin"))
	p.visit("#/topics/reminders/scheduled")
	move := func(shown string, change func()) {
		p.sees(column("Due"), shown)
		p.clickInRow("first", "Move")
		change()
		p.confirm("Move this message", "Move")
		p.waitRefreshes(1)
		assert.Equal(t, "Move", p.focused())
	}

	move("02:30:17 UTC+01:00", func() {})
	assert.Equal(t, second, a.due())
	move("02:30:17 UTC+01:00", func() { p.choose("Deliver at", "2061-10-30T02:45") })
	assert.Equal(t, time.Date(2061, 10, 30, 1, 45, 0, 0, time.UTC), a.due())
	move("02:45:00 UTC+01:00", func() {
		p.choose("This time comes twice", "0")
		p.typeInto("Seconds", "5")
	})
	assert.Equal(t, time.Date(2061, 10, 30, 0, 45, 5, 0, time.UTC), a.due())

	p.clickInRow("first", "Move")
	p.choose("Deliver at", "2061-03-27T02:30")
	p.press(kb.Enter)
	assert.Contains(t, evaluate[string](p, `control("Deliver at").validationMessage`), "The clocks skip this time")
	assert.Equal(t, time.October, a.due().Month())
}

// withReport runs the periodic message "report", which goes to the topic reports.
func (a *app) withReport() {
	ctx, stop := context.WithCancel(a.t.Context())
	ended := make(chan error)
	go func() {
		ended <- a.producer.SendEvery(ctx, mq.Periodic{
			Name: "report", Schedule: mq.Daily((time.Now().UTC().Hour()+12)%24, 0, time.UTC),
			Message: func(time.Time) mq.Message { return mq.Message{Topic: "reports", Body: []byte("daily")} },
		})
	}()
	a.t.Cleanup(func() {
		stop()
		assert.NoError(a.t, <-ended)
	})
}

func TestSendAPeriodicMessageNow(t *testing.T) {
	a := newApp(t)
	p := a.open("")
	p.click("Periodic")
	p.sees(".empty", "SendEvery")
	a.withReport()
	p.sees(column("Next tick"), ":30:00 UTC+05:30")
	p.clickInRow("report", "Send now")
	p.confirm("Send report now?", "Send now")
	sent := collect(t, a.broker.Messages(t.Context(), "reports", mq.Earliest))
	require.Len(t, sent, 1)
	p.sees("#toast", sent[0].ID)
}
