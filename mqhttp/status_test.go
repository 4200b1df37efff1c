package mqhttp_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestAJobIsFollowedOverHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const job = "?topic=jobs&id=export+1"
		r := newRig(t)
		reader := r.with(mqhttp.Options{})
		r.post("topics/jobs/messages", `{"messages": [{"body": "export", "uniqueKey": "export 1"}]}`)
		receive := func() object { return r.post("groups/g/receive", `{"topic": "jobs"}`).list("items")[0] }
		first := receive().text("receipt")
		r.post("answers", `{"answers": [{"receipt": %q, "action": "save", "saved": "half"}, {"receipt": %[1]q, "action": "nack", "error": "busy", "delay": "1m"}]}`, first)
		s := reader.get("groups/g/status" + job)
		require.Equal(t, []any{"retrying", false, "busy", "half", "export"}, []any{s["state"], s["ended"], s["lastError"], s["saved"], s.child("message")["body"]})

		start := time.Now()
		require.Equal(t, false, reader.get("groups/g/wait" + job + "&wait=2m")["ended"])
		require.Equal(t, 2*time.Minute, time.Since(start))
		waited := make(chan object)
		go func() { waited <- reader.get("groups/g/wait" + job) }()
		second := receive()
		require.Equal(t, "half", second["saved"])
		answered := r.post("answers", `{"answers": [{"receipt": %q, "action": "save", "saved": "stale"},
			{"receipt": %q, "action": "save", "savedBase64": "//4="}, {"receipt": %[2]q, "action": "ack"}]}`, first, second.text("receipt"))
		require.Equal(t, []any{first}, answered["stale"])
		s = <-waited
		require.Equal(t, []any{"acked", true, "//4=", nil}, []any{s["state"], s["ended"], s["savedBase64"], s["saved"]})

		r.expect(http.StatusNotFound, "GET groups/g/wait?topic=jobs&id=other", "")
		r.expect(http.StatusNotFound, "GET groups/other/status"+job, "")
		r.expect(http.StatusBadRequest, "GET groups/g/status?topic=jobs", "")
		r.expect(http.StatusBadRequest, "GET groups/g/wait"+job+"&wait=1h", "")
		for answer, status := range map[string]int{
			`"save"`:              http.StatusBadRequest,
			`"ack", "saved": "x"`: http.StatusBadRequest,
			`"save", "saved": "x", "savedBase64": "//4="`:                   http.StatusBadRequest,
			`"save", "saved": "` + strings.Repeat("x", mq.MaxSaved+1) + `"`: http.StatusRequestEntityTooLarge,
		} {
			r.expect(status, "POST answers", `{"answers": [{"receipt": "r", "action": `+answer+`}]}`)
		}
	})
}

func TestAScheduledMessageThatAKeyFindsCanBeOpened(t *testing.T) {
	r := newRig(t)
	r.post("topics/jobs/messages", `{"messages": [{"body": "later", "keys": ["A-1"], "delay": "1h"}]}`)
	ref := r.get("topics/jobs/messages?key=A-1").list("items")[0].text("ref")
	require.Equal(t, "later", r.get("topics/jobs/messages/"+ref).text("body"))
	r.send("other", "x")
	r.expect(http.StatusNotFound, "GET topics/other/messages/"+ref, "")
	r.expect(http.StatusNotFound, "GET topics/jobs/scheduled/"+ref, "")
}
