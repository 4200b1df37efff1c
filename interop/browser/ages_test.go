package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
)

var (
	nowField    = regexp.MustCompile(`"now": ?"[^"]*"`)
	oldestField = regexp.MustCompile(`"oldestAge": ?[1-9]\d*`)
)

// stopTime has the API repeat its first answers. The function that it returns ages them, and changes nothing else.
func (p *tab) stopTime(start time.Time) (showAge func(time.Duration)) {
	var mu sync.Mutex
	answers := map[string]*httptest.ResponseRecorder{}
	firstAnswer := func(r *http.Request) *httptest.ResponseRecorder {
		mu.Lock()
		defer mu.Unlock()
		url := r.URL.String()
		if answers[url] == nil {
			answers[url] = httptest.NewRecorder()
			p.app.handler.ServeHTTP(answers[url], r.WithContext(context.WithoutCancel(r.Context())))
		}
		return answers[url]
	}
	return func(age time.Duration) {
		gateway := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer := firstAnswer(r)
			body := nowField.ReplaceAll(answer.Body.Bytes(), fmt.Appendf(nil, `"now":%q`, start.Add(age).Format(time.RFC3339Nano)))
			w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
			_, _ = w.Write(oldestField.ReplaceAll(body, fmt.Appendf(nil, `"oldestAge":%d`, age)))
		})
		p.app.gateway.Store(&gateway)
		p.waitRefreshes(1)
	}
}

// controlPlaces says where each control lies, at each of several widths of the window.
func (p *tab) controlPlaces() (places []string) {
	for _, width := range []int64{320, 375, 768, 1280} {
		p.run(chromedp.EmulateViewport(width, 800))
		places = append(places, evaluate[[]string](p, `all("main :is(a[href], button, input)").map((control) => {
			const { x, y } = control.getBoundingClientRect();
			return [innerWidth, nameOf(control), Math.round(x + scrollX), Math.round(y + scrollY)].join(" ");
		})`)...)
	}
	return places
}

func TestNoControlMovesAsTimePasses(t *testing.T) {
	for _, view := range []string{"#/groups/billing/dead", "#/groups/billing", "#/groups/webhooks", "#/groups", "#/topics/orders/scheduled", "#/periodic"} {
		t.Run(view, func(t *testing.T) {
			a := newApp(t)
			start := time.Now()
			a.withShop()
			a.withReport()
			p := a.open(view)
			p.waitFor(`all("tbody tr").length > 0 && all("p.errors").length === 0`)
			showAge := p.stopTime(start)
			showAge(time.Second / 2)
			first := p.controlPlaces()
			assert.NotEmpty(t, first)
			for _, age := range []time.Duration{3 * time.Second, 59*time.Minute + 58*time.Second, 23*time.Hour + 58*time.Minute} {
				showAge(age)
				assert.Equal(t, first, p.controlPlaces(), "after %v", age)
			}
		})
	}
}
