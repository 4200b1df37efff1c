package browser

import (
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// openFirst goes to the first message of the list at a fragment.
func (p *tab) openFirst(fragment string) {
	p.t.Helper()
	p.visit(fragment)
	p.visit(evaluate[string](p, `document.querySelector(".list td.name a").hash`))
}

// download follows the link to a message's body.
func (p *tab) download() (http.Header, string) {
	p.t.Helper()
	response, err := http.Get(evaluate[string](p, `control("Download").href`))
	require.NoError(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.Header, string(body)
}

func TestMessageShowsEveryField(t *testing.T) {
	a := newApp(t)
	sent := a.send(mq.Message{
		Topic: "orders", Body: []byte("order"), Tag: "new", Keys: []string{"A-1"}, OrderKey: "ann", UniqueKey: "U-1", Flag: 7,
		ExpireAt: time.Date(2100, 1, 2, 3, 4, 5, 678e6, zone), Properties: map[string]string{"region": "eu"},
	})
	p := a.open("")
	p.openFirst("#/topics/orders")
	fields := evaluate[map[string]string](p, `Object.fromEntries(all(".fields > div").map((field) => [...field.children].map(textOf)))`)
	assert.Subset(t, fields, map[string]string{
		"ID": sent.ID, "Topic": "orders", "Tag": "new", "Keys": "A-1", "Order key": "ann", "Unique key": "U-1", "Flag": "7",
		"Queue offset": "0", "region": "eu",
	})
	assert.Contains(t, fields["Expires"], "2100-01-02 03:04:05.678")
	for _, name := range []string{"Sent", "Stored", "Queue", "Log offset", "Sender's host", "Store's host"} {
		assert.NotEmpty(t, fields[name], name)
	}

	p.click("A-1")
	p.seesExactly(column("Keys"), "A-1")
}

func TestBodiesAreShownAsTheyAre(t *testing.T) {
	a := newApp(t)
	p := a.open("")
	const json = `{"2":12345678901234567890, "1":[1.0,{ },"a\",:{"],"1":null}`
	for _, c := range []struct{ topic, body, shown, other, shownThen string }{
		{"json", json, json, "Indented", "{\n  \"2\": 12345678901234567890,\n  \"1\": [\n    1.0,\n    {},\n    \"a\\\",:{\"\n  ],\n  \"1\": null\n}"},
		{"text", "{not,\r\n\tJSON: é}", "{not,\r\n\tJSON: é}", "Hex", "00000000  7b 6e 6f 74 2c 0d 0a 09 4a 53 4f 4e 3a 20 c3 a9  {not,...JSON: ..\n00000010  7d" + strings.Repeat(" ", 47) + "}"},
		{"hidden", "a\x00b\u202ec", "a‹U+0000›b‹U+202E›c", "Text", "a‹U+0000›b‹U+202E›c"},
		{"binary", "\x89PNG", "00000000  89 50 4e 47" + strings.Repeat(" ", 38) + ".PNG", "Text", "\ufffdPNG"},
	} {
		a.send(mq.Message{Topic: c.topic, Body: []byte(c.body)})
		p.openFirst("#/topics/" + c.topic)
		assert.Equal(t, []string{c.shown}, p.texts("pre"), c.topic)
		p.click(c.other)
		p.seesExactly("pre", c.shownThen)
		_, body := p.download()
		assert.Equal(t, c.body, body, c.topic)
	}
}

func TestZerosAreShownAsHex(t *testing.T) {
	a := newApp(t)
	a.send(mq.Message{Topic: "zeros", Body: make([]byte, 3<<20)})
	p := a.open("#/topics/zeros")
	p.sees(column("Body"), "00 00 00")
	p.openFirst("#/topics/zeros")
	p.sees("pre", "0000fff0  00 00")
	p.click("Text")
	p.sees(".message footer", "the first 4 KiB of 3 MiB")
	p.seesExactly("pre", strings.Repeat("‹U+0000›", 4<<10))
}

func TestImportedRecordWithOddFields(t *testing.T) {
	a := newApp(t)
	_, err := a.broker.Log().Append(t.Context(), mq.Entry{RawRecord: mq.RawRecord{Topic: "orders", BornTimestamp: math.MaxInt64}})
	require.NoError(t, err)
	p := a.open("")
	p.openFirst("#/topics/orders")
	p.sees(".fields", "292278994-08-17")
	p.seesExactly("pre", "")
}

func TestLargeBodyIsCut(t *testing.T) {
	a := newApp(t)
	large := `{"level": "info"} then plain words ` + strings.Repeat("é ", 2<<20/3)
	a.send(mq.Message{Topic: "large", Body: []byte(large)})
	a.send(mq.Message{Topic: "deep", Body: []byte(strings.Repeat("[", 2000) + strings.Repeat("]", 2000))})
	p := a.open("")

	p.openFirst("#/topics/large")
	p.sees(".message footer", "the first 64 KiB of 2 MiB")
	shown := p.texts("pre")[0]
	assert.True(t, strings.HasPrefix(large, shown))
	assert.InDelta(t, 64<<10, len(shown), 10)
	_, body := p.download()
	assert.True(t, body == large, "the download is the whole body")

	// Indenting every level would take 8 million spaces.
	p.openFirst("#/topics/deep")
	p.click("Indented")
	p.sees("pre", "[\n")
	assert.Less(t, len(p.texts("pre")[0]), 250_000)
}

func TestUsersTextStaysText(t *testing.T) {
	a := newApp(t)
	const markup = `"'><img/src=x/onerror=alert(1)><script>alert(2)</script><u>&amp;`
	m := mq.Message{
		Topic: "orders", Body: []byte(markup), Tag: markup, Keys: []string{markup}, OrderKey: markup,
		Properties: map[string]string{markup: markup, "__proto__": markup},
	}
	c := a.join("billing", "orders")
	a.send(m)
	a.answer(c, 1, mq.Permanent(errors.New(markup)))
	a.send(m)
	a.answer(c, 1, errors.New(markup))
	m.Delay = time.Hour
	a.send(m)

	p := a.open("")
	isText := func(selectors ...string) {
		t.Helper()
		for _, selector := range selectors {
			assert.Contains(t, p.texts(selector), markup, selector)
		}
		assert.Empty(t, p.texts("main :is(img, script, u)"))
	}
	for list, columns := range map[string][]string{
		"#/topics/orders":           {column("Body"), column("Tag"), column("Keys")},
		"#/topics/orders/scheduled": {column("Body"), column("Tag")},
		"#/groups/billing":          {column("Body"), column("Keys"), column("Last error")},
		"#/groups/billing/dead":     {column("Body"), column("Last error")},
	} {
		p.visit(list)
		isText(columns...)
		p.openFirst(list)
		isText("pre", ".fields dt", ".fields dd", ".fields a")
		header, body := p.download()
		assert.Equal(t, markup, body)
		assert.Contains(t, header.Get("Content-Disposition"), "attachment")
	}

	// Text also comes from the URL, and returns in the API's errors.
	p.allowFailedRequests()
	p.visit(evaluate[string](p, js(`"#/topics/" + encodeURIComponent(%s)`, markup)))
	p.sees("h1", markup)
	isText()
}

func TestPolicyStopsInlineScript(t *testing.T) {
	p := newApp(t).open("")
	ran := evaluate[bool](p, `{
		document.head.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}));
		window.ran === true;
	}`)
	assert.False(t, ran)

	// The breach must show where every other test looks for one.
	p.eventually("the console's report", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		reported := len(p.problems) == 1 && strings.Contains(p.problems[0], "Content Security Policy")
		if reported {
			p.problems = nil
		}
		return reported
	})
}
