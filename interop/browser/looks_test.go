package browser

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

var screenshots = flag.String("screenshots", "", "a directory in which TestEveryViewFits saves a picture of each view")

// withShop gives every view something to show, some of it too long for a line.
func (a *app) withShop() {
	billing, mailer := a.join("billing", "orders"), a.join("mailer", "orders")
	a.join("billing", "refunds")
	a.join("warehouse-"+strings.Repeat("stock_", 12), "inventory-"+strings.Repeat("changes_", 12))
	require.NoError(a.t, a.join("search-index", "orders").Close())
	for i := range 12 {
		order := fmt.Sprintf("A-%d", 1040+i)
		a.send(mq.Message{
			Topic: "orders", Tag: "placed", Keys: []string{order}, OrderKey: fmt.Sprintf("customer-%d", i%5),
			Properties: map[string]string{"region": "eu-west", "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"},
			Body:       fmt.Appendf(nil, `{"order":%q,"total":%d.50,"paid":false,"items":[{"sku":"TEA-12","count":2}],"note":null}`, order, 20+7*i),
		})
	}
	for i := range 3 {
		a.send(mq.Message{Topic: "orders", Tag: "reminder", UniqueKey: fmt.Sprint("cart-", i), Body: []byte("Your cart is waiting"), Delay: time.Duration(1+i*20) * time.Hour})
	}
	a.send(mq.Message{Topic: "scans", Body: []byte("\x89PNG\r\n\x1a\n" + strings.Repeat("\x00\x10IHDR\xfe", 30))})
	a.answer(mailer, 12, nil)
	a.answer(billing, 4, mq.Permanent(errors.New("charge: card declined (insufficient_funds)")))
	a.answer(billing, 3, errors.New(`Post "https://bank.example/v1/charges": context deadline exceeded`))
	require.NoError(a.t, a.receive(billing).Save(a.t.Context(), []byte(`{"step": "charged", "receipt": "ch_3PqL8w2eZvKYlo2C"}`)))
	a.answer(a.join("webhooks", "orders"), 1, mq.Outage(errors.New("dial tcp 10.0.3.7:443: connect: connection refused")))
	require.NoError(a.t, a.broker.Pause(a.t.Context(), "billing"))
}

func TestEveryViewFits(t *testing.T) {
	a := newAppWith(t, mq.Options{MaxBytes: 1 << 20}, mqhttp.Options{AllowChanges: true})
	a.withShop()
	a.withReport()
	p := a.open("")

	for _, view := range []struct{ name, fragment string }{
		{"overview", "#/"},
		{"topics", "#/topics"},
		{"groups", "#/groups"},
		{"topic", "#/topics/orders"},
		{"empty", "#/topics/inventory-" + strings.Repeat("changes_", 12)},
		{"scheduled", "#/topics/orders/scheduled"},
		{"subscribers", "#/topics/orders/groups"},
		{"subscriptions", "#/groups/billing/topics"},
		{"search", "#/search?key=A-1041"},
		{"found", "#/topics/orders?key=A-1041"},
		{"periodic", "#/periodic"},
		{"filtered", "#/groups/billing/dead?error=declined"},
		{"pending", "#/groups/billing"},
		{"dead", "#/groups/billing/dead"},
	} {
		p.visit(view.fragment)
		p.checkLooks(view.name)
	}
	p.click("Select page")
	p.checkLooks("selected")
	p.click("Clear")
	p.click("Discard all")
	p.sees("dialog", "Discard 4")
	p.checkLooks("confirm")
	p.press(kb.Escape)
	p.click("Seek")
	p.sees("dialog", "Seek billing")
	p.checkLooks("seek")
	p.confirm("Seek billing", "Count")
	p.sees("dialog", "skipped")
	p.checkLooks("seek-count")
	p.openFirst("#/groups/billing/dead")
	p.checkLooks("json")
	p.openFirst("#/groups/billing?state=in-flight")
	p.checkLooks("saved")
	p.openFirst("#/topics/scans")
	p.checkLooks("binary")
	p.visit("#/topics/orders/scheduled")
	p.click("Move")
	p.checkLooks("move")
	p.visit("#/topics")
	p.click("Send a message")
	p.checkLooks("send")
}

// crowdedLabels gives the labels of a plot's time axis that touch another.
const crowdedLabels = `all(".axes").flatMap((axes) => {
	const labels = [...axes.querySelectorAll(".time-tick, .zone")].filter((e) => e.getBoundingClientRect().width > 0);
	const touch = (a, b) => a.left < b.right + 4 && b.left < a.right + 4;
	return labels.filter((a) => labels.some((b) => a !== b && touch(a.getBoundingClientRect(), b.getBoundingClientRect()))).map(textOf);
})`

// checkLooks checks that nothing needs scrolling sideways, on a desk or on a
// phone, and that the colours follow the system's.
func (p *tab) checkLooks(name string) {
	type look struct {
		width  int64
		scheme string
	}
	looks := []look{{320, "dark"}, {1280, "light"}}
	if *screenshots != "" {
		looks = append(looks, look{320, "light"}, look{1280, "dark"})
	}
	for _, look := range looks {
		name := fmt.Sprintf("%s-%d-%s", name, look.width, look.scheme)
		p.run(
			chromedp.EmulateViewport(look.width, 800),
			emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}}),
		)
		assert.Empty(p.t, evaluate[[]string](p, `all("html, .rows, dialog").filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName)`), name)
		assert.Empty(p.t, evaluate[[]string](p, crowdedLabels), name)
		isDark := evaluate[bool](p, `getComputedStyle(document.documentElement).backgroundColor.match(/\d+/)[0] < 128`)
		assert.Equal(p.t, look.scheme == "dark", isDark, name)
		if *screenshots != "" {
			var picture []byte
			p.run(chromedp.FullScreenshot(&picture, 100))
			require.NoError(p.t, os.MkdirAll(*screenshots, 0o755))
			require.NoError(p.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
		}
	}
}
