package browser

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqtest"
)

func TestOverviewShowsEveryConcernWithItsCause(t *testing.T) {
	a := newApp(t)
	archive, mailer := a.join("archive", "orders"), a.join("mailer", "orders")
	p := a.open("")
	p.seesExactly(".heading .badge", "Healthy")

	billing := a.withDeadLetters(1)
	a.fill("orders", 2)
	a.answer(archive, 3, nil)
	a.answer(mailer, 3, errors.New("timeout"))
	search := a.join("search", "orders")
	require.NoError(t, a.broker.Pause(t.Context(), "search"))
	a.send(mq.Message{Topic: "orders", Body: []byte("later"), Delay: time.Hour})
	a.answer(billing, 1, mq.Outage(errors.New("the bank is down")))
	p.seesExactly(".concerns .badge", "Outage", "Paused", "Dead letters")
	p.seesExactly(".concerns .cause", "the bank is down")
	p.sees(".concerns .times", "Next try")
	p.seesExactly(".heading .badge", "Needs attention now")

	require.NoError(t, search.Close())
	mqtest.Advance(t, a.broker, 15*time.Second)
	p.seesExactly(".concerns .badge", "Outage", "No consumer", "Paused", "Dead letters")
	p.seesExactly("td[data-label=Group]", "billing", "search", "archive", "mailer")
	p.seesExactly("td[data-label=Status]", "OutageDead letters", "No consumerPaused", "Healthy", "Healthy")
	p.seesExactly("td[data-label=Acked]", "0", "0", "3", "0")
	p.seesExactly("td[data-label=Failed]", "2", "0", "0", "3")
	assert.Equal(t, "–", p.texts("td[data-label=Oldest]")[3], "no retry is due yet")
	p.seesFigure("Backlog", "8")
	p.seesFigure("Scheduled", "1")

	p.click("Pending work of billing")
	p.seesExactly(column("Last error"), "the bank is down")
	p.seesExactly(".ends > div", "Failed for good1")
	p.click("Dead letters of billing")
	p.seesExactly(column("Last error"), "card declined")
}

func TestAHungHandlerShowsHowLongItHasHadItsMessage(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.fill("orders", 3)
	d := a.receive(c)
	mqtest.Advance(t, a.broker, 90*time.Second)
	p := a.open("")
	p.seesExactly(".concerns .badge", "Stalled")
	p.click("Pending work of billing")
	p.sees(column("When"), "for ")
	p.click("Ready")
	p.sees(".empty", "yet to begin 2 messages")
	require.NoError(t, d.Ack())
	a.answer(c, 2, nil)
	p.seesExactly(".heading .badge", "Healthy")
	p.seesFigure("Acked", "3")
}

func TestAnOpenTransactionShowsInItsTopic(t *testing.T) {
	a := newApp(t)
	producer, err := a.broker.NewProducer(mq.ProducerOptions{Group: "checkout"})
	require.NoError(t, err)
	a.fill("refunds", 1)
	_, err = producer.SendInTransaction(t.Context(), mq.Message{Topic: "orders", Body: []byte("half")}, func(context.Context, mq.Record) (bool, error) {
		return false, errors.New("outcome unknown")
	})
	require.Error(t, err)
	mqtest.Advance(t, a.broker, 5*time.Minute)
	p := a.open("")
	p.click("Topic of orders")
	p.seesExactly("h1", "orders")
	p.seesExactly(".concerns .badge", "Open transactions")
	p.visit("#/topics/refunds")
	p.seesExactly(".concerns .badge")
}

func TestOverviewShowsWhatFillsTheQuota(t *testing.T) {
	a := newAppWith(t, mq.Options{MaxBytes: 1 << 20}, mqhttp.Options{})
	a.join("archive", "scans")
	p := a.open("")
	p.sees(".room", "of a quota of 1 MiB")
	assert.Empty(t, p.texts(".concerns"))

	var err error
	for err == nil {
		_, err = a.producer.Send(t.Context(), mq.Message{Topic: "scans", Body: make([]byte, 4000)})
	}
	require.ErrorIs(t, err, mq.ErrFull)
	p.sees(".concerns", "Sends are being refused")
	p.sees(".concerns", `group "archive" is furthest behind, on topic "scans"`)
	p.sees(".shares", "Unconsumed")
	p.sees("footer .shares", "scans")
	p.waitFor(`all("rect.share-unconsumed")[0].width.baseVal.valueInSpecifiedUnits > 70`)
}

func TestPlotsFollowTheTraffic(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	p := a.open("")
	p.seesExactly(".plot .unit", "messages/s", "messages")

	a.fill("orders", 70)
	a.answer(c, 10, nil)
	a.answer(c, 10, errors.New("timeout"))
	p.seesExactly(".legend .series-backlog b", "60")
	for _, series := range []string{"in", "acked", "failed"} {
		// The plot is 100 high, with zero at the bottom.
		p.waitFor(js(`all(%s)[0].getBBox().y < 99`, ".series-"+series+" .line"))
	}
	assert.Contains(t, p.texts(".plot:last-child .value-tick"), "60")
	assert.Regexp(t, `^\d\d:\d\d:\d\d$`, p.texts(".time-tick")[0])

	assert.Contains(t, p.texts(".zone"), "UTC+05:30")

	// The middle of the axis lies before the first point, at which nothing had been sent.
	p.hover(`all(".axes")[1]`)
	p.seesExactly(".legend .series-backlog b", "0")
}

func TestRatesComeFromTheServersCounters(t *testing.T) {
	p := newApp(t).open("")
	rates := evaluate[[][2]float64](p, `import("./lib/traffic.js").then(({Traffic}) => {
		const traffic = new Traffic();
		const add = (second, total, acked) =>
			traffic.add({countedAt: new Date(second * 1000).toISOString(), totals: {total, acked, ready: 0, inFlight: 0, retrying: 0}});
		add(0, 1000, 900);
		add(2, 1100, 950);
		add(2, 1100, 950); // The same figures come again.
		add(6, 1140, 0);   // A deletion has lowered a counter.
		add(60, 9000, 0);  // The tab was hidden.
		add(61, 9007, 3);
		return traffic.rates.map((rate) => [rate.in, rate.acked]);
	})`)
	assert.Equal(t, [][2]float64{{50, 25}, {10, 0}, {7, 3}}, rates)
}

func TestTopicsAndGroupsArePagedAndFiltered(t *testing.T) {
	a := newApp(t)
	for i := range 60 {
		a.join(fmt.Sprintf("group-%02d", i), fmt.Sprintf("topic-%02d", i))
	}
	a.fill("topic-59", 1)
	require.NoError(t, a.broker.Pause(t.Context(), "group-59"))
	p := a.open("")

	p.click("All 60 groups")
	p.sees(".list tr:first-child", "group-59")
	p.click("By name")
	p.sees(".list tr:first-child", "group-00")
	p.typeInto("Part of a name", "p-42")
	p.click("Find")
	p.seesExactly(column("Group"), "group-42")

	p.click("Topics")
	p.sees(".list footer", "50 shown of 60")
	p.click("Next")
	p.sees(".list footer", "10 shown of 60")
	p.sees(".list tr:first-child", "topic-50")
	p.typeInto("Part of a name", " 59 ")
	p.click("Find")
	p.seesExactly(column("Kept"), "1")
	p.click("topic-59")
	p.seesExactly(column("Body"), "topic-59 1")
}
