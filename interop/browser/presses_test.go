package browser

import (
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
)

// doubleClick lets the page answer the first click, by calling between, before the second comes.
func (p *tab) doubleClick(element string, between func()) {
	p.t.Helper()
	x, y := p.clickOn(element)
	between()
	p.run(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	p.waitRefreshes(2)
}

func TestADoubleClickPausesOnce(t *testing.T) {
	a := newApp(t)
	a.join("billing", "orders")
	p := a.open("#/groups/billing")
	p.doubleClick(`control("Pause")`, func() { p.waitFor(`control("Resume")`) })
	assert.True(t, a.group().Paused)
}

func TestADoubleClickRedrivesOneLetter(t *testing.T) {
	a := newApp(t)
	a.withDeadLetters(3)
	p := a.open("#/groups/billing/dead")
	p.doubleClick(`control("Redrive", "orders 3")`, func() { p.seesExactly(column("Body"), "orders 2", "orders 1") })
	assert.Equal(t, []string{"orders 1", "orders 2"}, a.deadBodies())
}

func TestAHeldKeyPausesOnce(t *testing.T) {
	a := newApp(t)
	a.join("billing", "orders")
	p := a.open("#/groups/billing")
	p.do(`control("Pause").focus()`)
	enter := input.DispatchKeyEvent(input.KeyDown).WithKey("Enter").WithText("\r").WithWindowsVirtualKeyCode(13)
	p.run(enter)
	p.waitFor(`control("Resume")`)
	p.run(enter.WithAutoRepeat(true))
	p.waitRefreshes(2)
	assert.True(t, a.group().Paused)
}
