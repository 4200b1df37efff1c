package browser

import (
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestEmptyStatesSayWhatToDo(t *testing.T) {
	a := newApp(t)
	p := a.open("")
	says := func(fragment, advice string) {
		t.Helper()
		p.visit(fragment)
		p.sees(".empty", advice)
	}
	says("#/", "Send a message to create a topic")
	says("#/topics", "Send a message, and its topic is created")
	says("#/groups", "calls NewConsumer")

	a.join("billing", "orders")
	says("#/topics?contains=x", "Try a shorter part")
	says("#/groups?contains=x", "Try a shorter part")
	says("#/topics/orders", "Send one")
	says("#/topics/orders/scheduled", "Send a message with a delay")
	says("#/groups/billing", "Nothing is pending")
	says("#/groups/billing/dead", "No dead letters")

	a.fill("logs", 1)
	says("#/topics/logs/groups", "calls NewConsumer")
}

func TestBadAddressesSayWhatIsWrong(t *testing.T) {
	a := newApp(t)
	a.fill("orders", 1)
	p := a.open("")
	p.allowFailedRequests()
	for fragment, cause := range map[string]string{
		"#/nowhere":                       "no such view",
		"#/topics/%zz":                    "no such view",
		"#/topics/../scheduled":           "no such view",
		"#/topics/order":                  `"order"`,
		"#/groups/nobody/dead":            `"nobody"`,
		"#/topics/orders/messages/999999": "Not found",
		"#/topics/orders?from=teatime":    "teatime",
	} {
		p.visit(fragment)
		p.sees(".empty", cause)
	}
	p.click("Go to the overview")
	p.seesExactly("h1", "shop.db")
}

func TestFailuresAreShownUntilTheyEnd(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(1)
	p := a.open("#/groups/billing/dead")
	p.allowFailedRequests()
	for cause, gateway := range map[string]http.HandlerFunc{
		"status 502":      func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<h1>Bad gateway", http.StatusBadGateway) },
		"sign in again":   func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) },
		"does not answer": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		a.gateway.Store(&gateway)
		p.sees(".notice", cause)
		p.seesExactly(".live", "Stale")
		p.seesExactly(column("Body"), "orders 1")

		p.clickInRow("orders 1", "Redrive")
		p.sees("dialog", cause)
		p.confirm("That failed", "Close")
	}
	a.gateway.Store(nil)
	p.seesExactly(".notice")
	p.seesExactly(".live", "Live")

	require.NoError(t, a.broker.Close())
	p.sees(".notice", "closed")
}

func TestBrokerThatCannotWrite(t *testing.T) {
	a := newApp(t)
	p := a.open("")
	require.NoError(t, os.Remove(a.path))
	p.eventually("the broker to fail", func() bool {
		_, err := a.producer.Send(t.Context(), mq.Message{Topic: "orders", Body: []byte("order")})
		return errors.Is(err, mq.ErrFailed)
	})
	p.seesExactly(".heading .badge", "Cannot write")
	p.sees(".notice", "deleted or replaced")
}

func TestReadOnlyPageOffersNoChange(t *testing.T) {
	a := newAppWith(t, mq.Options{}, mqhttp.Options{})
	c := a.withDeadLetters(1)
	a.fill("orders", 1)
	a.answer(c, 1, errors.New("timeout"))
	a.send(mq.Message{Topic: "orders", Body: []byte("later"), Delay: time.Hour})
	p := a.open("")
	p.sees(".footnote", "AllowChanges")

	offersNothing := func() {
		t.Helper()
		assert.Empty(t, p.texts("main :is(button:not(form *), [type=checkbox])"))
	}
	p.visit("#/topics")
	offersNothing()
	for _, list := range []string{"#/topics/orders", "#/topics/orders/scheduled", "#/groups/billing", "#/groups/billing/dead"} {
		p.visit(list)
		offersNothing()
		p.openFirst(list)
		offersNothing()
	}
}
