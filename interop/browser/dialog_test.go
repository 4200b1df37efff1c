package browser

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestATypedFormOutlastsEscapeAndBack(t *testing.T) {
	a := newApp(t)
	p := a.open("#/groups")
	p.visit("#/topics")
	p.click("Send a message")
	p.typeInto("Topic", "orders")
	p.press(kb.Escape, kb.Escape, kb.Escape) // A browser lets a page refuse only one request to close.
	p.seesExactly("dialog[open] :focus", "Back")
	assert.Equal(t, "orders", evaluate[string](p, `control("Topic").value`))
	p.press(kb.Enter)
	p.sees("#toast", "What you typed is kept")

	p.click("Send a message")
	p.typeInto("Body", "a long story")
	p.do(`history.back()`)
	p.seesExactly("h1", "Groups")
	p.seesExactly("dialog")

	p.visit("#/topics")
	p.click("Send a message")
	p.confirm("Send a message", "Send")
	sent := collect(t, a.broker.Messages(t.Context(), "orders", mq.Earliest))
	require.Len(t, sent, 1)
	assert.Equal(t, "a long story", string(sent[0].Body))

	p.seesExactly("h1", "orders")
	p.visit("#/topics")
	p.click("Send a message")
	assert.Empty(t, evaluate[string](p, `control("Body").value`))
	p.typeInto("Body", "never mind")
	p.click("Back")
	p.click("Send a message")
	p.click("Start over")
	assert.Empty(t, evaluate[string](p, `control("Body").value`))
}

func TestABadTopicIsNamedInViewOnAPhone(t *testing.T) {
	a := newApp(t)
	p := a.open("#/topics")
	p.onAPhone()
	p.allowFailedRequests()
	p.click("Send a message")
	p.typeInto("Body", "order")
	for topic, cause := range map[string]string{" ": "blank", "a..b": `"a..b" is not a name`, ".": `"." is not a name`, "a b": "has the character ' '"} {
		p.typeInto("Topic", topic)
		p.press(kb.Enter)
		p.sees("dialog .notice", cause)
		p.seesInView(`all("dialog .notice")[0]`)
	}
	stats, err := a.broker.Stats(t.Context())
	require.NoError(t, err)
	assert.Empty(t, stats.Topics)
}

func TestThePageOfAStoppedMqctlSaysWhereToGo(t *testing.T) {
	a := newApp(t)
	asMqctl := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Server", "mqctl")
		a.handler.ServeHTTP(w, r)
	})
	a.gateway.Store(&asMqctl)
	p := a.open("")
	p.allowFailedRequests()
	stopped := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	a.gateway.Store(&stopped)
	p.sees(".notice", "open the new address")
}
