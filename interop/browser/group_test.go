package browser

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

func TestRetryAndAbandonPending(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.fill("orders", 3)
	a.answer(c, 2, errors.New("bank is down"))
	a.receive(c)
	p := a.open("#/groups/billing")
	assert.ElementsMatch(t, []string{"Retrying", "Retrying", "In flight"}, p.texts(column("State")))
	assert.ElementsMatch(t, []string{"bank is down", "bank is down", ""}, p.texts(column("Last error")))
	p.sees(column("Attempts"), "1")
	p.sees(column("When"), "in 59 min")

	p.clickInRow("orders 2", "Retry now")
	d := a.receive(c)
	assert.Equal(t, "orders 2", string(d.Body))
	assert.Equal(t, 2, d.Attempt)
	require.NoError(t, d.Ack())
	p.seesExactly(column("Body"), "orders 1", "orders 3")

	p.clickInRow("orders 1", "…")
	p.seesExactly(`td[data-label="Last error"]`, "bank is down")
	p.click("Abandon")
	p.confirm("Abandon 1 message?", "Abandon")
	p.seesStates("Dead letter")
	p.visit("#/groups/billing")
	p.seesExactly(column("Body"), "orders 3")
	p.seesFigure("Dead letters", "1")
	assert.Equal(t, []string{"orders 1"}, a.deadBodies())
}

func TestSubscriptionsFromBothSides(t *testing.T) {
	a := newApp(t)
	for i := range 55 {
		a.join("billing", fmt.Sprintf("topic-%02d", i))
	}
	a.join("mailer", "topic-54")
	a.fill("topic-54", 2)
	p := a.open("#/groups/billing/topics")
	p.sees(".list footer", "50 shown of 55")
	p.click("Next")
	p.seesExactly(column("Backlog"), "0", "0", "0", "0", "2")
	p.visit("#/topics/topic-54/groups")
	p.seesExactly(column("Group"), "billing", "mailer")
	p.seesExactly(column("Backlog"), "2", "2")
}

func TestPauseAndResume(t *testing.T) {
	a := newApp(t)
	a.join("billing", "orders")
	p := a.open("#/groups/billing")
	p.click("Pause")
	p.sees(".concerns", "is paused")
	assert.True(t, a.group().Paused)
	assert.Equal(t, "Resume", p.focused())

	p.sees("#toast", "Paused") // A refresh may overtake the answer, before which a second press does nothing.
	p.click("Resume")
	p.seesExactly(".heading .badge", "Healthy")
	assert.False(t, a.group().Paused)
}

func TestSeekSaysHowManyFirst(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.fill("orders", 10)
	a.answer(c, 3, nil)
	p := a.open("#/groups/billing")
	seek := func(to string) {
		p.click("Seek")
		p.choose("To", to)
		p.choose("Time", localTime(time.Now().Add(-time.Hour)))
		p.confirm("Seek billing", "Count")
	}

	seek("latest")
	p.confirm("Replay 0 messages and skip 7?", "Back")
	p.confirm("Seek billing", "Back")
	assert.EqualValues(t, 7, a.group().Ready)
	seek("earliest")
	p.confirm("Replay 3 messages and skip 0?", "Seek")
	assert.EqualValues(t, 10, a.group().Ready)
	seek("latest")
	p.confirm("Replay 0 messages and skip 10?", "Seek")
	p.seesFigure("Backlog", "0")
	seek("time")
	p.confirm("Replay 10 messages and skip 0?", "Seek")
	assert.Equal(t, "orders 1", string(a.receive(c).Body))
}

func TestSeekAtItsDefaultsGoesToTheTimeTypedAndStatesBothNumbers(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.join("billing", "refunds")
	a.fill("orders", 30)
	a.answer(c, 30, errors.New("bank is down"))
	between := time.Now().Add(time.Second).Truncate(time.Second) // The field takes whole seconds.
	time.Sleep(time.Until(between))
	a.fill("orders", 40)
	a.answer(c, 40, nil)

	p := a.open("#/groups/billing")
	p.click("Seek")
	p.choose("Time", localTime(between))
	p.confirm("Seek billing", "Count")
	p.confirm("Replay 40 messages and skip 30?", "Seek")
	p.sees("#toast", "40 to replay, 30 skipped")
	stats, err := a.broker.Stats(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 40, stats.Groups[0].Ready)
	assert.Zero(t, stats.Groups[0].Retrying)
}

func TestAGroupWithManyTopics(t *testing.T) {
	a := newApp(t)
	for i := range 100 {
		a.join("billing", fmt.Sprintf("topic-%02d", i))
	}
	require.NoError(t, a.join("billing", "unread").Close())
	a.fill("unread", 2)
	p := a.open("#/groups/billing")
	mqtest.Advance(t, a.broker, 10*time.Second)
	p.sees(".concerns", "has no consumer for")

	p.click("Seek")
	p.typeInto("Topic", "unread")
	p.choose("To", "latest")
	p.confirm("Seek billing", "Count")
	p.confirm("Replay 0 messages and skip 2?", "Seek")
	p.seesExactly(".heading .badge", "Healthy")
}

func TestRedriveDeadLetters(t *testing.T) {
	a := newApp(t)
	c := a.withDeadLetters(6)
	p := a.open("#/groups/billing/dead")
	p.sees(column("Last error"), "card declined")

	p.clickInRow("orders 2", "Redrive")
	p.sees("#toast", "Redrove 1 dead letter.")
	assert.Equal(t, "orders 2", string(a.receive(c).Body))
	p.seesFigure("Dead letters", "5")

	p.clickInRow("orders 1", "Select")
	p.clickInRow("orders 5", "Select")
	p.click("Redrive selected")
	p.confirm("Redrive 2 dead letters?", "Redrive")
	p.seesExactly(column("Body"), "orders 6", "orders 4", "orders 3")

	p.click("Redrive all")
	p.confirm("Redrive 3 dead letters?", "Redrive all")
	p.sees(".empty", "No dead letters")
	assert.EqualValues(t, 5, a.group().Ready)
}

func TestRedriveSaysWhyALetterStays(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(2)
	_, err := a.broker.Log().Append(t.Context(), mq.Entry{RawRecord: mq.RawRecord{Topic: "%DLQ%billing", Body: []byte("stray")}})
	require.NoError(t, err)
	p := a.open("#/groups/billing/dead")
	p.allowFailedRequests()

	p.clickInRow("stray", "Redrive")
	p.sees("dialog", "no topic to go back to")
	p.confirm("That failed", "Close")
	p.click("Redrive all")
	p.confirm("Redrive 3 dead letters?", "Redrive all")
	p.sees("dialog", "no topic to go back to")
	p.confirm("Redrove 2 dead letters, but not all", "Close")
	assert.Equal(t, []string{"stray"}, a.deadBodies())
	assert.EqualValues(t, 2, a.group().Ready)
}

func TestDiscardDeadLetters(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(110)
	p := a.open("#/groups/billing/dead?order=oldest")

	p.click("Discard all")
	p.confirm("Discard 110 dead letters?", "Back")
	assert.Zero(t, a.changes.Load())

	p.clickInRow("orders 1", "Discard")
	p.confirm("Discard 1 dead letter?", "Discard")
	p.seesFirstBody("orders 2")

	p.click("Select page")
	p.clickInRow("orders 3", "Select")
	p.sees(".choice", "49 selected")
	// Someone else is quicker with one of them.
	_, err := a.broker.Discard(t.Context(), "billing", func(d mq.DeadLetter) bool { return string(d.Body) == "orders 4" })
	require.NoError(t, err)
	p.click("Discard selected")
	p.confirm("Discard 49 dead letters?", "Discard")
	p.sees("#toast", "Discarded 48 dead letters. 1 had already gone.")
	assert.Equal(t, []string{"orders 3", "orders 52"}, a.deadBodies()[:2])

	p.click("Discard all")
	p.confirm("Discard 60 dead letters?", "Discard all")
	p.sees(".empty", "No dead letters")
	assert.Empty(t, a.deadBodies())
	assert.Zero(t, a.group().Ready)
}
