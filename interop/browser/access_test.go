package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

const token = "the-token-of-these-tests"

// named returns the address of a server on loopback under a name in .test. A browser
// treats that as any host without HTTPS, and so sends it no Sec-Fetch-Site.
func named(name string, server *httptest.Server) string {
	return strings.Replace(server.URL, "127.0.0.1", name+".test", 1)
}

// signIn opens a view with the token as the password.
func (a *app) signIn(origin, fragment string) *tab {
	p := a.newTab()
	p.allowFailedRequests() // A browser first asks without the password.
	p.run(chromedp.Navigate(strings.Replace(origin, "//", "//ann:"+token+"@", 1) + prefix + "/" + fragment))
	p.waitLoaded()
	return p
}

func TestActionsWorkBehindAPlainProxy(t *testing.T) {
	a := newAppWith(t, mq.Options{}, mqhttp.Options{Token: token, AllowChanges: true})
	a.withDeadLetters(1)
	inside, err := url.Parse(a.server.URL)
	require.NoError(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		assert.Empty(t, r.In.Header.Get("Sec-Fetch-Site"))
		r.SetURL(inside)
	}})
	t.Cleanup(proxy.Close)

	p := a.signIn(named("queue", proxy), "#/groups/billing/dead")
	p.clickInRow("orders 1", "Redrive")
	p.sees(".empty", "No dead letters")
	assert.EqualValues(t, 1, a.group().Ready)
}

func TestAnotherSiteCausesNoActionWithTheBrowsersPassword(t *testing.T) {
	a := newAppWith(t, mq.Options{}, mqhttp.Options{Token: token, AllowChanges: true})
	a.join("billing", "orders")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><meta name="referrer" content="no-referrer"><form><button>Go</button></form>`)
	}))
	t.Cleanup(other.Close)

	for _, origin := range []string{a.server.URL, named("queue", a.server)} {
		p := a.signIn(origin, "")
		for route, method := range map[string]string{"groups/billing/pause": "post", "backup": "get", "verify": "get"} {
			p.run(chromedp.Navigate(named("other", other)))
			p.do(js(`Object.assign(document.forms[0], {action: %s, method: %s})`, origin+prefix+"/api/"+route, method))
			p.run(chromedp.ActionFunc(func(ctx context.Context) error {
				_, err := chromedp.RunResponse(ctx, chromedp.MouseClickXY(p.pointAt(`control("Go")`)))
				return err
			}))
			p.sees("body", `"code":"cross-origin"`) // So the password was sent, and was not enough.
		}
	}
	assert.False(t, a.group().Paused)
}
