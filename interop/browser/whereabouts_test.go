package browser

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func (a *app) stateIn(group, id string) mq.State {
	a.t.Helper()
	status, err := a.broker.Status(a.t.Context(), group, "orders", id)
	require.NoError(a.t, err)
	return status.State
}

func (p *tab) seesStates(states ...string) {
	p.t.Helper()
	p.seesExactly("td[data-label=State]", states...)
}

func (p *tab) find(key string) {
	p.t.Helper()
	p.typeInto("Key or ID", key)
	p.press(kb.Enter)
}

func (p *tab) openHit(body string) {
	p.t.Helper()
	p.clickInRow(body, "…")
	p.seesExactly("pre", body)
}

// withOrder has order A-1017 dead, in flight, acked and retrying in four groups, and a reminder of it scheduled.
func (a *app) withOrder() (id string) {
	billing, export, mailer, search := a.join("billing", "orders"), a.join("export", "orders"), a.join("mailer", "orders"), a.join("search", "orders")
	id = a.send(mq.Message{Topic: "orders", Body: []byte("the order"), Keys: []string{"A-1017"}}).ID
	a.answer(billing, 1, mq.Permanent(errors.New("card declined")))
	require.NoError(a.t, a.receive(export).Save(a.t.Context(), []byte(`{"rows": 40}`)))
	a.answer(mailer, 1, nil)
	a.answer(search, 1, errors.New("index is locked"))
	a.send(mq.Message{Topic: "reminders", Body: []byte("its reminder"), UniqueKey: "A-1017", Delay: time.Hour})
	return id
}

func TestWhatHappenedToAnOrder(t *testing.T) {
	a := newApp(t)
	id := a.withOrder()
	p := a.open("")
	p.find("A-1017")
	p.seesExactly(column("Found")+" .badge", "Stored", "Dead letter", "Scheduled")
	p.seesExactly(column("Topic"), "orders", "orders", "reminders")

	p.openHit("the order")
	p.seesExactly("td[data-label=Group]", "billing", "export", "mailer", "search")
	p.seesStates("Dead letter", "In flight", "Acked", "Retrying")
	p.seesExactly("td[data-label=Attempts]", "1", "1", "1", "1")
	p.seesExactly(`td[data-label="Last error"]`, "card declined", "", "", "index is locked")
	p.seesExactly("td[data-label=Saved]", "", `{"rows": 40}`, "", "")

	p.clickInRow("billing", "Redrive")
	p.seesStates("Ready", "In flight", "Acked", "Retrying")
	assert.Empty(t, a.deadBodies())
	p.clickInRow("search", "Abandon")
	p.confirm("Abandon 1 message?", "Abandon")
	p.seesStates("Ready", "In flight", "Acked", "Dead letter")
	p.click("Abort")
	p.confirm("Abort 1 message?", "Abort for all groups")
	p.seesStates("Aborted", "Aborted", "Acked", "Dead letter")
	assert.Equal(t, mq.StateAborted, a.stateIn("export", id))
	assert.Equal(t, mq.StateDead, a.stateIn("search", id))
}

func TestALinkOutlastsMovingFiringAndRedriving(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	id := a.send(mq.Message{Topic: "orders", Body: []byte("later"), Delay: time.Hour}).ID
	p := a.open("#/topics/orders/scheduled")
	p.openHit("later")
	p.seesStates("Scheduled")
	p.click("Move")
	p.choose("Deliver at", localTime(time.Now().Add(2*time.Hour).Truncate(time.Minute).Add(time.Second)))
	p.confirm("Move this message", "Move")
	p.sees("td[data-label=When]", "in 1 h 5")

	mqtest.Advance(t, a.broker, 3*time.Hour)
	p.run(chromedp.Reload())
	p.seesStates("Ready")
	a.answer(c, 1, mq.Permanent(errors.New("card declined")))
	p.seesStates("Dead letter")

	// The address of a place in a list leads to the same view.
	letter := collect(t, a.broker.DeadLetters(t.Context(), "billing"))[0]
	p.visit(fmt.Sprint("#/groups/billing/dead/", letter.CommitLogOffset))
	p.sees(".fields", id)
	p.click("Redrive")
	a.answer(c, 1, nil)
	p.run(chromedp.Reload())
	p.seesStates("Acked")
	p.seesExactly("pre", "later")
}

func TestPageBothWaysFromATimeWithAKey(t *testing.T) {
	a := newApp(t)
	start := time.Now().Add(-24 * time.Hour).Truncate(time.Minute).Add(time.Second)
	for i := range 240 {
		record := mq.RawRecord{Topic: "orders", Body: fmt.Append(nil, i), StoreTimestamp: start.Add(time.Duration(i) * time.Minute).UnixMilli()}
		record.SetProperty("KEYS", []string{"even", "odd"}[i%2])
		_, err := a.broker.Log().Append(t.Context(), mq.Entry{RawRecord: record})
		require.NoError(t, err)
	}
	p := a.open("#/topics/orders")
	p.find("even")
	p.seesFirstBody("0")
	p.choose("From a time", localTime(start.Add(120*time.Minute)))
	p.click("Go to time")
	p.seesFirstBody("120")
	for _, step := range [][2]string{{"Previous", "20"}, {"Previous", "0"}, {"Next", "20"}, {"Next", "120"}, {"Next", "220"}, {"Previous", "120"}} {
		p.click(step[0])
		p.seesFirstBody(step[1])
	}
}

func TestASearchShowsTheUniqueKeyThatItFound(t *testing.T) {
	a := newApp(t)
	a.send(mq.Message{Topic: "orders", Keys: []string{"A-1"}, OrderKey: "ann", UniqueKey: "cart-17", Body: []byte("order")})
	p := a.open("#/search?key=cart-17")
	p.seesExactly(column("Unique key"), "cart-17")
	p.visit("#/search?key=ann")
	p.sees(".empty", "Order keys are not searched")
}
