package mqhttp_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// failing is the group g on topic t, whose failures wait an hour for their retry.
type failing struct {
	*rig
	c    *mq.Consumer
	sent int
}

func newFailing(t testing.TB) *failing {
	r := newRig(t)
	c, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}, AckTimeout: time.Hour})
	require.NoError(t, err)
	return &failing{rig: r, c: c}
}

// take sends the next order, whose key is its body, and receives it.
func (f *failing) take() *mq.Delivery {
	f.sent++
	order := fmt.Sprint("A-", f.sent)
	require.NoError(f.t, f.p.SendOneway(f.t.Context(), mq.Message{Topic: "t", Keys: []string{order}, Body: []byte(order)}))
	d, err := f.c.Receive(f.t.Context())
	require.NoError(f.t, err)
	return d
}

// add fails n orders, each with the error that cause gives for its key.
func (f *failing) add(n int, cause func(order string) error) {
	for range n {
		d := f.take()
		require.NoError(f.t, d.Nack(cause(string(d.Body))))
	}
	require.NoError(f.t, f.Flush(f.t.Context()))
}

func passing(format string) func(string) error {
	return func(order string) error { return fmt.Errorf(format, order) }
}

func lasting(format string) func(string) error {
	return func(order string) error { return mq.Permanent(fmt.Errorf(format, order)) }
}

func countsOf(errors object) (lines []string) {
	for _, item := range errors.list("items") {
		lines = append(lines, fmt.Sprint(item["count"], " ", item["pattern"]))
	}
	return lines
}

func TestRedriveAndDiscardTakeWhatWasCounted(t *testing.T) {
	for _, action := range []string{"redrive", "discard"} {
		f := newFailing(t)
		f.add(200, lasting("order %s: status 402"))
		f.add(612, lasting("order %s: status 503"))
		f.add(3, lasting("order %s: status 503 again"))
		counted := f.get("groups/g/dead/errors")
		assert.Equal(t, []string{"612 order *: status 503", "200 order *: status 402", "3 order *: status 503 again"}, countsOf(counted))
		assert.Equal(t, "order A-201: status 503", counted.list("items")[0].text("example"))

		f.add(2, lasting("order %s: status 503"))
		done := f.post("groups/g/"+action, `{"pattern": "order *: status 503", "through": %q}`, counted.text("through"))
		assert.EqualValues(t, 612, done["count"])
		left := f.all("groups/g/dead?limit=2&pattern=" + url.QueryEscape("order *: status 503"))
		assert.Equal(t, []string{"A-816", "A-817"}, column(left, "body"))
		assert.EqualValues(t, 205, f.get("groups/g")["dead"])
		assert.EqualValues(t, map[string]int{"redrive": 612}[action], f.get("groups/g")["ready"])
	}
}

func TestFiltersCombine(t *testing.T) {
	f := newFailing(t)
	f.add(3, lasting("%s: Card declined"))
	f.add(3, passing("%s: timeout"))
	f.add(1, passing("%s: refused"))
	inFlight := f.take()
	for target, want := range map[string][]string{
		"dead?error=CARD&order=newest":      {"A-3", "A-2", "A-1"},
		"dead?error=*:+card&key=A-2":        {"A-2"},
		"dead?key=A-":                       {},
		"pending?state=retrying":            {"A-4", "A-5", "A-6", "A-7"},
		"pending?state=in-flight":           {"A-8"},
		"pending?key=" + inFlight.ID:        {"A-8"},
		"pending?pattern=(no+error)":        {"A-8"},
		"pending?error=timeout":             {"A-4", "A-5", "A-6"},
		"pending?error=timeout&key=A-5":     {"A-5"},
		"pending?error=timeout&state=ready": {},
	} {
		assert.Equal(t, want, column(f.all("groups/g/"+target+"&limit=2"), "body"), target)
		counting := strings.NewReplacer("?", "/errors?", "&order=newest", "").Replace(target)
		assert.EqualValues(t, len(want), f.get("groups/g/" + counting)["count"], target)
	}
}

func TestRetryAllTakesWhatWasCounted(t *testing.T) {
	f := newFailing(t)
	slow := f.take()
	f.add(1500, passing("%s: timeout"))
	f.add(5, passing("%s: refused"))
	nothing := f.post("groups/g/retry-all", `{"error": "no such error", "dryRun": true}`)
	assert.EqualValues(t, 0, f.post("groups/g/retry-all", `{"counted": %q}`, nothing.text("counted"))["count"])
	counted := f.post("groups/g/retry-all", `{"error": "timeout", "dryRun": true}`)
	assert.EqualValues(t, 1500, counted["count"])

	// An older message and a newer one begin to match.
	require.NoError(t, slow.Nack(passing("%s: timeout")("A-1")))
	f.add(1, passing("%s: timeout"))
	assert.EqualValues(t, 1500, f.post("groups/g/retry-all", `{"counted": %q}`, counted.text("counted"))["count"])
	assert.Less(t, f.get("groups/g")["ready"], 1000.0, "ready messages are in memory")
	for i := range 1500 {
		d, err := f.c.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint("A-", i+2), string(d.Body))
		require.NoError(t, d.Ack())
	}
	assert.Equal(t, []string{"5 *: refused", "2 *: timeout"}, countsOf(f.get("groups/g/pending/errors?state=retrying")))
	assert.EqualValues(t, 7, f.post("groups/g/retry-all", `{}`)["count"])
	assert.EqualValues(t, 7, f.get("groups/g")["ready"])
}

func TestACommonErrorIsCountedExactlyAmongManyRareOnes(t *testing.T) {
	f := newFailing(t)
	spelt := strings.NewReplacer(strings.Fields("0 a 1 b 2 c 3 d 4 e 5 f 6 g 7 h 8 i 9 j")...)
	rare := func(order string) error { return lasting("no user %s")(spelt.Replace(order)) }
	f.add(1200, rare)
	f.add(40, lasting("order %s: timeout"))
	f.add(1200, rare)
	counted := f.get("groups/g/dead/errors")
	assert.Equal(t, "40 order *: timeout", countsOf(counted)[0])
	assert.EqualValues(t, 2440, counted["count"])
	assert.EqualValues(t, 2440-40-99, counted["others"])
}

func TestBadFiltersChangeNothing(t *testing.T) {
	f := newFailing(t)
	f.add(1, lasting("%s"))
	f.add(1, passing("%s"))
	for _, request := range [][3]string{
		{"POST groups/g/discard", `{"error": ""}`, "or a filter"},
		{"POST groups/g/discard", `{"through": "99999"}`, "or a filter"},
		{"POST groups/g/discard", `{"key": "A-1", "refs": ["0"]}`, "give one of"},
		{"POST groups/g/discard", `{"all": true, "through": "soon"}`, `"soon"`},
		{"POST groups/g/retry-all", `{"counted": ""}`, "no dry run"},
		{"POST groups/g/retry-all", `{"counted": "-", "key": "A-2"}`, "no other field"},
		{"GET groups/g/pending?state=stuck", "", `"stuck"`},
		{"GET groups/g/dead?state=ready", "", "pending messages"},
		{"GET topics/t/messages?error=x", "", "dead letters"},
	} {
		assert.Contains(t, f.expect(http.StatusBadRequest, request[0], request[1]).text("error"), request[2])
	}
	f.expect(http.StatusNotFound, "POST groups/nobody/retry-all", `{"counted": "-"}`)
	assert.EqualValues(t, 1, f.get("groups/g")["dead"])
	assert.EqualValues(t, 1, f.get("groups/g")["retrying"])
}

func TestADeletedGroupWithDeadLettersHasNothingPending(t *testing.T) {
	f := newFailing(t)
	f.add(1, lasting("%s"))
	require.NoError(t, f.DeleteGroup(t.Context(), "g"))
	assert.Empty(t, f.get("groups/g/pending").list("items"))
	f.post("groups/g/discard", `{"all": true}`)
	f.expect(http.StatusNotFound, "GET groups/g/pending", "")
}
