package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// zone is the browser's time zone. It is not UTC, so that a time left unconverted shows.
var zone = time.FixedZone("Asia/Kolkata", 5*3600+1800)

// refreshInterval is the page's two seconds, under the faster timers of prelude.
const refreshInterval = 200 * time.Millisecond

// prelude runs before the page's scripts. It speeds up timers but the toast's, so that
// every test meets many refreshes, and defines how tests read the page. New data
// may rightly move a control, so aim keeps answers back until a press has ended.
const prelude = `{
	const setTimeoutInRealTime = setTimeout, toastTime = 6000;
	window.setTimeout = (task, delay) => setTimeoutInRealTime(task, delay === toastTime ? delay : delay / 10);
	let pressed;
	window.aim = () => pressed = new Promise((resolve) =>
		addEventListener("pointerup", () => setTimeoutInRealTime(resolve), {once: true, capture: true}));
	const json = Response.prototype.json;
	Response.prototype.json = function () { return json.call(this).finally(() => pressed); };
	window.all = (selector) => [...document.querySelectorAll(selector)];
	window.textOf = (element) => element.textContent.trim();
	window.nameOf = (element) => element.ariaLabel ?? (element.labels?.[0]?.firstChild.firstChild ?? element.firstChild)?.textContent;
	window.control = (name, rowText) => {
		const scope = document.querySelector("dialog[open]") ??
			(rowText ? all("tbody tr").find((row) => [...row.cells].some((cell) => textOf(cell) === rowText)) : document);
		const controls = [...scope?.querySelectorAll("a[href], button, input, select, textarea") ?? []];
		return controls.find((element) => nameOf(element).startsWith(name) && (rowText || nameOf(element) === name));
	};
}`

// tab is the page, open in a window of its own. An error on its console,
// which is also where the browser reports a breach of the content security
// policy, fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
	app *app

	mu              sync.Mutex
	problems        []string
	requestsMayFail bool
}

// open shows the view at a fragment, such as "#/topics".
func (a *app) open(fragment string) *tab {
	a.t.Helper()
	p := a.newTab()
	p.run(chromedp.Navigate(a.server.URL + prefix + "/" + fragment))
	p.waitLoaded()
	return p
}

func (a *app) newTab() *tab {
	t := a.t
	t.Helper()
	browser := sharedBrowser(t)
	id, err := target.CreateTarget("about:blank").WithNewWindow(true).Do(cdp.WithExecutor(browser, chromedp.FromContext(browser).Browser))
	require.NoError(t, err)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithTargetID(id))
	p := &tab{t: t, ctx: ctx, app: a}
	chromedp.ListenTarget(ctx, p.noteProblem)
	t.Cleanup(func() {
		closeTab()
		p.mu.Lock()
		defer p.mu.Unlock()
		assert.Empty(t, p.problems, "the browser's console")
	})
	require.NoError(t, chromedp.Run(ctx))
	p.run(
		chromedp.ActionFunc(func(ctx context.Context) error {
			_, err := page.AddScriptToEvaluateOnNewDocument(prelude).Do(ctx)
			return err
		}),
		emulation.SetTimezoneOverride(zone.String()),
		chromedp.EmulateViewport(1280, 800),
	)
	return p
}

func (p *tab) noteProblem(event any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		p.problems = append(p.problems, e.ExceptionDetails.Error())
	case *runtime.EventConsoleAPICalled:
		p.problems = append(p.problems, "a call of console."+e.Type.String())
	case *page.EventJavascriptDialogOpening:
		p.problems = append(p.problems, "an alert: "+e.Message)
	case *log.EventEntryAdded:
		expected := p.requestsMayFail && e.Entry.Source == log.SourceNetwork
		if e.Entry.Level == log.LevelError && !expected {
			p.problems = append(p.problems, e.Entry.Text+" "+e.Entry.URL)
		}
	}
}

// allowFailedRequests is for tests of errors, since the browser logs every failed request.
func (p *tab) allowFailedRequests() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requestsMayFail = true
}

func (p *tab) run(actions ...chromedp.Action) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Run(ctx, actions...))
}

// js formats a script, with each argument as a literal.
func js(format string, args ...string) string {
	literals := make([]any, len(args))
	for i, arg := range args {
		literals[i], _ = json.Marshal(arg)
	}
	return fmt.Sprintf(format, literals...)
}

func evaluate[T any](p *tab, script string) T {
	p.t.Helper()
	var result T
	p.run(chromedp.Evaluate(script, &result, func(e *runtime.EvaluateParams) *runtime.EvaluateParams { return e.WithAwaitPromise(true) }))
	return result
}

func (p *tab) do(script string) {
	p.t.Helper()
	p.run(chromedp.Evaluate(script, nil))
}

// eventually waits until done holds. On failure it prints the page.
func (p *tab) eventually(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting for %s; the page shows:\n%s", what, evaluate[string](p, `document.body.innerText`))
		}
	}
}

func (p *tab) waitFor(condition string) {
	p.t.Helper()
	p.eventually(condition, func() bool { return evaluate[bool](p, "Boolean("+condition+")") })
}

func (p *tab) waitLoaded() {
	p.t.Helper()
	p.waitFor(`document.querySelector("main[aria-busy=false] h1")`)
}

// visit goes to another view without loading the page again.
func (p *tab) visit(fragment string) {
	p.t.Helper()
	evaluate[bool](p, js(`location.hash === %[1]s || new Promise((resolve) => {
		addEventListener("hashchange", () => resolve(true), {once: true});
		location.hash = %[1]s;
	})`, fragment))
	p.waitLoaded()
}

// waitRefreshes returns once n more refreshes have begun and ended.
func (p *tab) waitRefreshes(n int64) {
	p.t.Helper()
	goal := p.app.overviews.Load() + n + 1
	p.eventually("refreshes", func() bool { return p.app.overviews.Load() >= goal })
}

func (p *tab) texts(selector string) []string {
	p.t.Helper()
	return evaluate[[]string](p, js(`all(%s).map(textOf)`, selector))
}

// sees waits for an element that contains a text.
func (p *tab) sees(selector, text string) {
	p.t.Helper()
	p.waitFor(js(`all(%s).some((element) => textOf(element).includes(%s))`, selector, text))
}

// seesExactly waits until the elements have these texts, and there are no others.
func (p *tab) seesExactly(selector string, want ...string) {
	p.t.Helper()
	p.eventually(fmt.Sprintf("%s to be %q", selector, want), func() bool { return slices.Equal(p.texts(selector), want) })
}

// seesFigure waits for one of the main figures of a view.
func (p *tab) seesFigure(label, value string) {
	p.t.Helper()
	p.waitFor(js(`all(".tiles > div").some((tile) => textOf(tile) === %s)`, label+value))
}

// column selects the cells of a column in a view's list.
func column(title string) string {
	return fmt.Sprintf(".list td[data-label=%q]", title)
}

// pointAt returns the middle of an element, once it is there and in view.
func (p *tab) pointAt(element string) (x, y float64) {
	p.t.Helper()
	p.waitFor(element)
	middle := evaluate[[2]float64](p, `{
		const element = `+element+`;
		element.scrollIntoView({block: "nearest"});
		const box = element.getClientRects()[0];
		[box.x + box.width / 2, box.y + box.height / 2];
	}`)
	return middle[0], middle[1]
}

// clickOn presses the middle of an element, and returns where that was.
func (p *tab) clickOn(element string) (x, y float64) {
	p.t.Helper()
	p.waitFor(element + ` && aim()`)
	x, y = p.pointAt(element)
	p.run(chromedp.MouseClickXY(x, y))
	return x, y
}

func (p *tab) hover(element string) {
	p.t.Helper()
	x, y := p.pointAt(element)
	p.run(chromedp.MouseEvent(input.MouseMoved, x, y))
}

// click presses the control that has a name: in the open dialog, if there is one.
func (p *tab) click(name string) {
	p.t.Helper()
	p.clickInRow("", name)
}

// clickInRow presses the control whose name starts so, in the row that has a cell with a text.
func (p *tab) clickInRow(cell, name string) {
	p.t.Helper()
	p.clickOn(js(`control(%s, %s)`, name, cell))
}

// confirm checks what a dialog asks, and presses its button.
func (p *tab) confirm(question, button string) {
	p.t.Helper()
	p.seesExactly("dialog h2", question)
	p.click(button)
	p.waitFor(js(`!all("dialog h2").some((title) => textOf(title) === %s)`, question))
}

// typeInto replaces the text of a field.
func (p *tab) typeInto(name, text string) {
	p.t.Helper()
	p.click(name)
	p.do(`document.activeElement.select()`)
	p.run(input.InsertText(text))
}

// choose sets a time or a choice, whose pickers are not part of the page.
func (p *tab) choose(name, value string) {
	p.t.Helper()
	p.waitFor(js(`control(%s)`, name))
	p.do(js(`control(%[1]s).value = %[2]s; control(%[1]s).dispatchEvent(new Event("change"))`, name, value))
}

func (p *tab) press(keys ...string) {
	p.t.Helper()
	p.run(chromedp.KeyEvent(strings.Join(keys, "")))
}

// focused returns the name of the element that has the focus.
func (p *tab) focused() string {
	p.t.Helper()
	return evaluate[string](p, `nameOf(document.activeElement)`)
}

// localTime gives a time as the browser's inputs take it.
func localTime(t time.Time) string {
	return t.In(zone).Format("2006-01-02T15:04:05")
}
