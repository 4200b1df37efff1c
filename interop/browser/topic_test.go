package browser

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func (p *tab) seesFirstBody(body string) {
	p.t.Helper()
	p.seesExactly(".list tr:first-child td[data-label=Body]", body)
}

func TestBrowseATopic(t *testing.T) {
	a := newApp(t)
	a.fill("orders", 120)
	p := a.open("#/topics/orders")
	p.seesFigure("Kept", "120")
	p.seesFirstBody("orders 120")
	p.click("Next")
	p.seesFirstBody("orders 70")
	p.click("Next")
	p.seesFirstBody("orders 20")
	assert.Len(t, p.texts(column("Body")), 20)
	p.click("Previous")
	p.seesFirstBody("orders 70")

	p.run(chromedp.Reload())
	p.seesFirstBody("orders 70")
	p.click("First")
	p.seesFirstBody("orders 120")
	p.click("Oldest")
	p.seesFirstBody("orders 1")
}

func TestBrowseFromATime(t *testing.T) {
	a := newApp(t)
	noon := time.Now().Add(-time.Hour).Truncate(time.Minute).Add(time.Second)
	for i, body := range []string{"before", "at", "after"} {
		stored := noon.Add(time.Duration(i-1) * time.Minute)
		record := mq.RawRecord{Topic: "orders", Body: []byte(body), StoreTimestamp: stored.UnixMilli()}
		_, err := a.broker.Log().Append(t.Context(), mq.Entry{RawRecord: record})
		require.NoError(t, err)
	}
	p := a.open("#/topics/orders")
	p.choose("From a time", localTime(noon))
	p.click("Go to time")
	p.seesExactly(column("Body"), "at", "after")
	assert.Equal(t, strings.Replace(localTime(noon), "T", " ", 1)+" UTC+05:30", p.texts(column("Stored"))[0])

	p.click("Previous")
	p.seesExactly(column("Body"), "before")
	p.click("Next")
	p.seesExactly(column("Body"), "at", "after")

	p.choose("From a time", localTime(noon.Add(time.Hour)))
	p.click("Go to time")
	p.sees(".empty", "No messages from then on")
	p.click("Previous")
	p.seesExactly(column("Body"), "before", "at", "after")
}

func TestFindByKeyOrID(t *testing.T) {
	a := newApp(t)
	const key = "a/b?c#d&e=%20+é"
	a.send(mq.Message{Topic: "orders", Body: []byte("by key"), Keys: []string{key}})
	sent := a.send(mq.Message{Topic: "orders", Body: []byte("by id")})
	p := a.open("#/topics/orders")

	for text, body := range map[string]string{key: "by key", " " + sent.ID + " ": "by id"} {
		p.typeInto("Key or ID", text)
		p.press(kb.Enter)
		p.seesExactly(column("Body"), body)
	}
	p.typeInto("Key or ID", "nobody")
	p.press(kb.Enter)
	p.sees(".empty", `the key or ID "nobody"`)
	p.click("Newest")
	p.seesExactly(column("Body"), "by id", "by key")
	assert.Empty(t, evaluate[string](p, `control("Key or ID").value`))
}

func TestSend(t *testing.T) {
	a := newApp(t)
	p := a.open("")
	p.allowFailedRequests()
	p.click("Send a message")
	p.typeInto("Topic", "no spaces")
	p.typeInto("Body", " two\nlines ")
	p.typeInto("Tag", "new ")
	p.typeInto("Keys", "A-1  B-2")
	p.typeInto("Order key", "ann")
	p.typeInto("Properties", "region")
	p.click("Send")
	p.sees("dialog .notice", `"region" is not of the form name=value`)
	p.typeInto("Properties", "region = eu\n\nsum=1+1=2\n")
	p.click("Send")
	p.sees("dialog .notice", "no spaces")
	p.typeInto("Topic", "shop%orders")
	p.confirm("Send a message", "Send")

	p.seesExactly("h1", "shop%orders")
	records := collect(t, a.broker.Messages(t.Context(), "shop%orders", mq.Earliest))
	require.Len(t, records, 1)
	assert.Equal(t, mq.Message{
		Topic: "shop%orders", Body: []byte(" two\nlines "), Tag: "new", Keys: []string{"A-1", "B-2"}, OrderKey: "ann",
		Properties: map[string]string{"region": "eu", "sum": "1+1=2"},
	}, records[0].Message)
	p.sees("#toast", records[0].ID)

	p.click("Send a message")
	p.typeInto("Body", "later")
	p.typeInto("Delay", "2h")
	p.confirm("Send a message to shop%orders", "Send")
	p.seesFigure("Scheduled", "1")
}

func TestMoveAndCancelScheduled(t *testing.T) {
	a := newApp(t)
	a.send(mq.Message{Topic: "reminders", Body: []byte("first"), Delay: time.Hour + time.Minute/2})
	a.send(mq.Message{Topic: "reminders", Body: []byte("second"), Delay: 2 * time.Hour})
	p := a.open("#/topics/reminders")
	p.click("Scheduled")
	p.seesExactly(column("Body"), "first", "second")

	tomorrow := time.Now().Add(24 * time.Hour).Truncate(time.Minute).Add(time.Second)
	p.clickInRow("first", "Move")
	p.choose("Deliver at", localTime(tomorrow))
	p.confirm("Move this message", "Move")
	p.seesExactly(column("Body"), "second", "first")

	p.clickInRow("second", "Cancel")
	p.confirm("Cancel 1 scheduled message?", "Cancel the message")
	p.seesExactly(column("Body"), "first")
	left := collect(t, a.broker.Scheduled(t.Context(), "reminders"))
	require.Len(t, left, 1)
	assert.WithinDuration(t, tomorrow, left[0].Due, 0)

	p.clickInRow("first", "…")
	p.sees(".fields", strings.Replace(localTime(tomorrow), "T", " ", 1))
	p.allowFailedRequests() // A refresh may still ask for the message.
	p.click("Cancel")
	p.confirm("Cancel 1 scheduled message?", "Cancel the message")
	p.sees(".empty", "Nothing is scheduled")
}
