package browser

import (
	"errors"
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// failOrders sends the orders A-first to A-last, and fails each with the error that a format gives for it.
func (a *app) failOrders(c *mq.Consumer, first, last int, format string, forGood bool) {
	a.t.Helper()
	for i := first; i <= last; i++ {
		order := fmt.Sprint("A-", i)
		a.send(mq.Message{Topic: "orders", Keys: []string{order}, Body: []byte(order)})
		cause := fmt.Errorf(format, order)
		if forGood {
			cause = mq.Permanent(cause)
		}
		require.NoError(a.t, a.receive(c).Nack(cause))
	}
	require.NoError(a.t, a.broker.Flush(a.t.Context()))
}

// clickByError presses a button beside one of a list's errors.
func (p *tab) clickByError(pattern, name string) {
	p.t.Helper()
	p.clickOn(js(`all(".errors li").filter((li) => textOf(li.children[1]) === %s)
		.flatMap((li) => [...li.querySelectorAll("button")]).find((button) => textOf(button) === %s)`, pattern, name))
}

// seesInView waits until an element lies wholly on the screen, with nothing over it.
func (p *tab) seesInView(element string) {
	p.t.Helper()
	p.waitFor(`((element) => {
		const box = element?.getBoundingClientRect();
		return box && box.left >= 0 && box.top >= 0 && box.right <= innerWidth && box.bottom <= innerHeight &&
			element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	})(` + element + `)`)
}

func (p *tab) onAPhone() {
	p.t.Helper()
	p.run(chromedp.EmulateViewport(320, 568))
}

func TestRedriveAllWithOneErrorInTwoClicks(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.failOrders(c, 1, 288, "order %s: card declined", true)
	a.failOrders(c, 289, 500, "order %s: status 503", true)
	p := a.open("#/groups/billing/dead")
	p.seesExactly(".errors li > :is(b, a)", "288", "order *: card declined", "212", "order *: status 503")

	p.clickByError("order *: status 503", "Redrive these")
	p.seesExactly("dialog h2", "Redrive 212 dead letters?")
	a.failOrders(c, 501, 501, "order %s: status 503", true)
	p.confirm("Redrive 212 dead letters?", "Redrive all")
	assert.EqualValues(t, 212, a.group().Ready)
	assert.Equal(t, []string{"A-288", "A-501"}, a.deadBodies()[287:])

	p.typeInto("Part of an error", "DECLINED")
	p.press(kb.Enter)
	p.sees(".list footer", "50 shown of 288")
	p.seesExactly(".list tr:first-child td[data-label=Keys]", "A-288")
	p.click("Discard all that match")
	p.confirm("Discard 288 dead letters?", "Discard all")
	p.sees(".empty", "Nothing matches")
	assert.Equal(t, []string{"A-501"}, a.deadBodies())
}

func TestRetryAllThatMatch(t *testing.T) {
	a := newApp(t)
	c := a.join("billing", "orders")
	a.fill("orders", 1)
	slow := a.receive(c)
	a.failOrders(c, 1, 3, "order %s: timeout", false)
	a.failOrders(c, 4, 5, "order %s: refused", false)
	p := a.open("#/groups/billing")
	p.click("In flight")
	p.seesExactly(column("Body"), "orders 1")
	p.click("All")
	p.sees(column("Body"), "A-1")
	p.typeInto("Key or ID", "A-4")
	p.click("Find")
	p.seesExactly(column("Body"), "A-4")
	p.click("Show all")
	p.click("order *: timeout")
	p.seesExactly(column("Body"), "A-1", "A-2", "A-3")

	p.click("Retry all that match")
	p.seesExactly("dialog h2", "Retry 3 messages now?")
	require.NoError(t, slow.Nack(errors.New("order B-1: timeout")))
	p.confirm("Retry 3 messages now?", "Retry")
	assert.EqualValues(t, 3, a.group().Retrying)
	for _, order := range []string{"A-1", "A-2", "A-3"} {
		assert.Equal(t, order, string(a.receive(c).Body))
	}
}

func TestSelectionOutlastsPagesAndStaysInReach(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(60)
	p := a.open("#/groups/billing/dead")
	p.onAPhone()
	p.seesInView(`(control("Find").scrollIntoView(), control("Find"))`)
	p.clickInRow("orders 20", "Select")
	p.seesInView(`control("Discard selected")`)

	p.do(`control("Next").focus()`)
	p.press(kb.Enter)
	p.seesFirstBody("orders 10")
	assert.Equal(t, "Next", p.focused())
	p.seesInView(`document.activeElement`)
	p.openFirst("#/groups/billing/dead?order=oldest")
	p.do(`history.back()`)
	p.sees(".choice", "1 selected")

	p.do(`control("Select", "orders 1").focus()`)
	p.press(kb.ArrowDown, " ")
	// press would send Enter's character even after the page has handled the key, which a keyboard does not.
	p.run(input.DispatchKeyEvent(input.KeyDown).WithKey("Enter").WithText("\r").WithWindowsVirtualKeyCode(13))
	assert.Equal(t, "Redrive selected", p.focused())
	p.press(kb.Enter)
	p.confirm("Redrive 2 dead letters?", "Redrive")
	p.seesExactly(".choice", "Select page")
	assert.Len(t, a.deadBodies(), 58)
	assert.NotContains(t, a.deadBodies(), "orders 2")
	assert.NotContains(t, a.deadBodies(), "orders 20")

	// The focus goes on to the row that takes the place of its own.
	p.do(`control("Redrive", "orders 3").focus()`)
	p.press(kb.Enter)
	p.waitFor(`document.activeElement === control("Redrive", "orders 4")`)
}

func TestADeletedGroupsDeadLettersCanBeReached(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(2)
	require.NoError(t, a.broker.DeleteGroup(t.Context(), "billing"))
	p := a.open("#/groups/billing")
	p.sees(".notice", "has been deleted")
	p.click("Dead letters")
	p.allowFailedRequests() // The group goes with its last letter.
	p.click("Discard all")
	p.confirm("Discard 2 dead letters?", "Discard all")
	p.seesExactly("h1", "Groups")
	stats, err := a.broker.Stats(t.Context())
	require.NoError(t, err)
	for _, topic := range stats.Topics {
		assert.False(t, topic.Name == "%DLQ%billing" && topic.Messages > 0)
	}
}
