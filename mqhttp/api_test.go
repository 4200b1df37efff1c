package mqhttp_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestAMessageKeepsItsFieldsAndCanBeSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		results := r.post("topics/ns%25t/messages", "\ufeff"+`{"messages": [
			{"body": "héllo", "tag": "new", "keys": ["A-1"], "orderKey": "o", "flag": 3, "properties": {"p": "v"}, "queue": 2,
			 "uniqueKey": "u", "expireAt": "2001-01-01T00:00:00Z"},
			{"bodyBase64": "/wAB"}, {"body": "again", "uniqueKey": "u"}]}`).list("results")
		assert.Equal(t, object{"id": results[0]["id"], "duplicate": true}, results[2])

		got := r.request("GET topics/ns%25t/messages/0", "").Body.String()
		assert.JSONEq(t, fmt.Sprintf(`{"id": %q, "topic": "ns%%t", "queueId": 2, "queueOffset": 0, "commitLogOffset": 0,
			"bornTime": "2000-01-01T00:00:00.000Z", "storeTime": "2000-01-01T00:00:00.000Z", "bornHost": "127.0.0.1:0", "storeHost": "127.0.0.1:10911",
			"tag": "new", "keys": ["A-1"], "orderKey": "o", "flag": 3, "properties": {"p": "v"}, "uniqueKey": "u", "expireAt": "2001-01-01T00:00:00.000Z",
			"body": "héllo", "bodySize": 6, "ref": "0"}`, results[0]["id"]), got)
		r.post("topics/copy/messages", `{"messages": [%s]}`, got)
		assert.Equal(t, []string{"héllo"}, column(r.all("topics/copy/messages?key=A-1"), "body"))

		cut := r.all("topics/ns%25t/messages?cut=2")
		assert.Subset(t, cut[0], object{"body": "h", "bodyCut": true, "bodySize": 6.0})
		assert.Subset(t, cut[1], object{"bodyBase64": "/wA=", "bodyCut": true, "bodySize": 3.0})
		assert.Equal(t, "\xff\x00\x01", r.request("GET topics/ns%25t/messages/"+cut[1].text("ref")+"/body", "").Body.String())
	})
}

func TestListsPageInBothOrders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, body := range strings.Split("abcdefg", "") {
			r.post("topics/t/messages", `{"messages": [{"body": %q, "keys": "k"}]}`, body)
			r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 1)
			r.fail(mq.ConsumerOptions{Group: "slow", Topic: "t", Backoff: []time.Duration{time.Hour}}, 1)
			r.post("topics/later/messages", `{"messages": [{"body": %q, "deliverAt": "2000-01-0%dT00:00:00Z"}]}`, body, 9-(body[0]-'a')/2)
			time.Sleep(time.Minute)
		}
		for target, want := range map[string]string{
			"topics/t/messages?": "abcdefg", "topics/t/messages?order=newest": "gfedcba", "topics/t/messages?key=k": "abcdefg",
			"topics/t/messages?from=3m": "efg", "topics/t/messages?order=newest&from=2000-01-01T00:04:00Z": "dcba",
			"topics/t/messages?from=latest": "", "topics/t/messages?key=k&from=2m": "fg",
			"groups/g/dead?": "abcdefg", "groups/g/dead?order=newest": "gfedcba", "groups/g/dead?from=3m": "efg", "groups/slow/dead?": "",
			"groups/slow/pending?": "abcdefg", "topics/later/scheduled?": "gefcdab",
		} {
			for _, limit := range []int{1, 2, 7, 1000} {
				assert.Equal(t, want, strings.Join(column(r.all(fmt.Sprint(target, "&limit=", limit)), "body"), ""), "%s, by %d", target, limit)
			}
			list, _, _ := strings.Cut(target, "?")
			for _, item := range r.all(target) {
				assert.Equal(t, item, r.get(list+"/"+item.text("ref")))
				assert.Equal(t, item["body"], r.request("GET "+list+"/"+item.text("ref")+"/body", "").Body.String())
			}
		}
		assert.NotContains(t, r.get("topics/t/messages?limit=7"), "next")
	})
}

func TestAPageOfLargeBodiesEndsEarly(t *testing.T) {
	r := newRig(t)
	r.send("t", slices.Repeat([]string{strings.Repeat("x", 3<<20)}, 3)...)
	assert.Len(t, r.get("topics/t/messages").list("items"), 2)
	assert.Len(t, r.get("topics/t/messages?cut=10").list("items"), 3)
}

func TestAListGoesOnPastDamageAndReportsItOnce(t *testing.T) {
	r := newRig(t)
	r.send("t", "first", "the damaged one", "last")
	require.NoError(t, r.Close())
	file, err := os.ReadFile(r.path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(r.path, bytes.ReplaceAll(file, []byte("damaged one"), []byte("DAMAGED one")), 0o600))

	r = openRig(t, r.path, mq.Options{ReadOnly: true})
	first := r.get("topics/t/messages?limit=1")
	second := r.get("topics/t/messages?limit=1&after=" + first.text("next"))
	assert.NotContains(t, first, "damaged")
	assert.Len(t, second["damaged"], 1)
	assert.Equal(t, []string{"last"}, column(second.list("items"), "body"))
	assert.Equal(t, "corrupt", r.expect(http.StatusInternalServerError, "GET verify", "")["code"])
}

func TestOverviewPutsWhatNeedsAttentionFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRig(t, filepath.Join(t.TempDir(), "shop.db"), mq.Options{MaxBytes: 1 << 20})
		assert.Empty(t, r.get("overview").list("groups"))
		assert.Empty(t, r.get("topics").list("items"))
		r.send("t", "a", "b", "c")
		join := func(group string, start mq.Position) {
			_, err := r.NewConsumer(mq.ConsumerOptions{Group: group, Topic: "t", Start: start})
			require.NoError(t, err)
		}
		join("a-fine", mq.Latest)
		join("b-behind", mq.Earliest)
		join("c-retrying", mq.Earliest)
		r.fail(mq.ConsumerOptions{Group: "c-retrying", Topic: "t", Backoff: []time.Duration{time.Hour}}, 1)
		r.fail(mq.ConsumerOptions{Group: "d-unattended", Topic: "t"}, 0)
		join("e-paused", mq.Latest)
		r.post("groups/e-paused/pause", "")
		r.fail(mq.ConsumerOptions{Group: "f-deleted", Topic: "t", MaxAttempts: 1}, 2)
		r.expect(http.StatusOK, "DELETE groups/f-deleted", "")
		time.Sleep(2 * time.Minute)

		overview := r.get("overview")
		assert.Equal(t, []string{"stalled", "stalled", "unattended", "paused", "dead", ""}, column(overview.list("groups"), "attention"))
		assert.Equal(t, []string{"b-behind", "c-retrying", "d-unattended", "e-paused", "f-deleted"}, column(overview.list("concerns"), "group"))
		assert.Equal(t, r.get("stats").list("concerns"), overview.list("concerns"))
		assert.Equal(t, overview.list("groups"), r.all("groups?order=attention&limit=4"))
		assert.Subset(t, overview, object{"name": "shop.db", "readOnly": false, "now": "2000-01-01T00:02:00.000Z"})
		assert.Subset(t, overview.child("totals"), object{"total": 3.0, "ready": 8.0, "retrying": 1.0, "dead": 2.0, "acked": 0.0, "failed": 1.0, "groups": 6.0})
		assert.EqualValues(t, 1<<20, overview.child("store")["maxBytes"])
		assert.NotContains(t, overview.child("store"), "topics")
		assert.NotContains(t, overview, "error")
		assert.Equal(t, []string{"t", "%DLQ%f-deleted"}, column(overview.list("largestTopics"), "name"))
		assert.Equal(t, []string{"e-paused", "f-deleted"}, column(r.all("groups?contains=ED&limit=1")[1:], "name"))
	})
}

func TestSubscriptionsArePagedFromBothSides(t *testing.T) {
	r := newRig(t)
	r.sendToEach([]string{"a", "b", "c", "unread"})
	r.fail(mq.ConsumerOptions{Group: "g", Topics: []string{"c", "a", "b"}}, 0)
	r.fail(mq.ConsumerOptions{Group: "h", Topic: "a", MaxAttempts: 1}, 1)

	assert.Equal(t, []string{"a", "b", "c"}, column(r.all("groups/g/topics?limit=2"), "topic"))
	assert.Equal(t, []string{"g", "h"}, column(r.all("topics/a/groups?limit=1"), "group"))
	assert.Subset(t, r.get("topics/a/groups?contains=h").list("items")[0], object{"group": "h", "ready": 0.0, "failed": 1.0})
	assert.EqualValues(t, 2, r.get("topics/a")["groups"])
	assert.Empty(t, r.get("topics/unread/groups").list("items"))
	r.expect(http.StatusNotFound, "GET topics/none/groups", "")
	r.expect(http.StatusNotFound, "GET groups/none/topics", "")
}

func TestAConsumerOfOneTopicDoesNotHideThatAnotherHasNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendToEach([]string{"a", "b"})
		r.fail(mq.ConsumerOptions{Group: "g", Topic: "a"}, 0)
		_, err := r.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "b"})
		require.NoError(t, err)
		time.Sleep(10 * time.Second)
		group := r.get("groups/g")
		assert.Subset(t, group, object{"attention": "unattended", "consumers": 1.0})
		assert.Equal(t, []string{"a"}, column(group.list("concerns"), "topic"))
	})
}

func TestManyTopicsAreCountedRarelyButChangesShowAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var names []string
		for i := range 600 {
			names = append(names, fmt.Sprintf("t%03d", i))
		}
		r.sendToEach(names)
		assert.Equal(t, names, column(r.all("topics?limit=250"), "name"))
		assert.EqualValues(t, 10, r.get("topics?contains=t59&limit=1")["count"])

		messages := func() any { return r.get("topics/t000")["messages"] }
		r.send("t000", "x")
		assert.EqualValues(t, 1, messages())
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, messages())
		r.expect(http.StatusOK, "DELETE topics/t599", "")
		assert.EqualValues(t, 599, r.get("topics")["count"])
		time.Sleep(time.Millisecond)
		r.send("new", "x")
		assert.EqualValues(t, 1, r.get("topics/new")["messages"])
	})
}

func TestSteering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.expect(http.StatusOK, "PUT topics/t", `{"queues": 2, "maxAge": "7d"}`)
		assert.Subset(t, r.expect(http.StatusOK, "PUT topics/t", `{"queues": 3}`), object{"queues": 3.0, "maxAge": float64(168 * time.Hour)})
		assert.Subset(t, r.expect(http.StatusOK, "PUT topics/t", `{"maxAge": "0s"}`), object{"queues": 3.0, "maxAge": 0.0})

		r.post("topics/t/messages", `{"messages": [{"body": "a", "delay": "1h", "uniqueKey": "A"}, {"body": "b", "delay": "1h", "uniqueKey": "B"}]}`)
		r.post("topics/t/cancel", `{"id": "B"}`)
		r.post("topics/t/reschedule", `{"id": "A", "deliverAt": "2000-01-02T00:00:00Z"}`)
		assert.Equal(t, []string{"2000-01-02T00:00:00.000Z"}, column(r.all("topics/t/scheduled?"), "due"))
		r.post("topics/t/reschedule", `{"id": "A", "delay": "1s"}`)

		r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}}, 1)
		pending := r.all("groups/g/pending?")[0]
		assert.Subset(t, pending, object{"body": "a", "state": "retrying", "attempts": 1.0, "lastError": "<b>no</b>", "due": "2000-01-01T01:00:01.000Z"})
		r.post("groups/g/retry", `{"id": %q}`, pending["id"])
		r.post("groups/g/pause", "")
		assert.Empty(t, r.receive(""))
		r.post("groups/g/resume", "")
		delivery := r.receive("")[0]
		r.post("groups/g/abandon", `{"id": %q}`, pending["id"])
		assert.False(t, r.answer(delivery, `"action": "ack"`))
		assert.Equal(t, []string{"a"}, column(r.all("groups/g/dead?"), "body"))

		r.expect(http.StatusOK, "DELETE topics/t", "")
		r.expect(http.StatusNotFound, "GET topics/t", "")
	})
}

func TestReplaceAndAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		results := r.expect(http.StatusOK, "POST topics/t/messages",
			`{"messages": [{"body": "a", "uniqueKey": "A"}, {"body": "b", "uniqueKey": "A", "replace": true}, {"body": "c"}, {"body": "d"}]}`)["results"].([]any)
		assert.Equal(t, results[0].(map[string]any)["id"], results[1].(map[string]any)["replaced"])
		r.expect(http.StatusBadRequest, "POST topics/t/messages", `{"messages": [{"body": "a", "replace": true}], "verbatim": true}`)
		r.post("topics/t/abort", `{"id": "A"}`)
		r.expect(http.StatusNotFound, "POST topics/t/abort", `{"id": "A"}`)
		r.post("topics/t/abort", `{"ref": %q}`, r.all("topics/t/messages?")[0]["ref"])
		assert.Equal(t, []string{"d"}, column(r.all("topics/t/messages?"), "body"))
	})
}

func TestADryRunSaysWhatASeekDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range 10 {
			r.send("t", "x")
			time.Sleep(time.Minute)
		}
		r.fail(mq.ConsumerOptions{Group: "g", Topic: "t"}, 2)
		for range 4 {
			r.answer(r.receive("")[0], `"action": "ack"`)
		}
		// The first two await a retry, and the next four are finished.
		before := 6.0
		for _, step := range []struct {
			to                string
			replayed, skipped float64
		}{{"2000-01-01T00:00:30Z", 4, 1}, {"3m", 0, 6}, {"earliest", 7, 0}, {"latest", 0, 10}, {"5m", 5, 0}, {"2100-01-01", 0, 5}} {
			after := before + step.replayed - step.skipped
			want := object{"before": before, "after": after, "replayed": step.replayed, "skipped": step.skipped}
			assert.Equal(t, want, r.post("groups/g/seek", `{"topic": "t", "to": %q, "dryRun": true}`, step.to), step.to)
			assert.Equal(t, want, r.post("groups/g/seek", `{"topic": "t", "to": %q}`, step.to), step.to)
			before = after
		}
	})
}

func TestASeekCountsAGroupThatCommitsByQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.expect(http.StatusOK, "PUT topics/t", `{"queues": 2}`)
		for i := range 10 {
			r.post("topics/t/messages", `{"messages": [{"body": "x", "queue": %d}]}`, i%2)
			time.Sleep(time.Minute)
		}
		require.NoError(t, r.Log().Commit("g", "t", 0, 5))
		require.NoError(t, r.Log().Commit("g", "t", 1, 0))
		// Each queue has three messages from then on, and two before.
		want := object{"before": 5.0, "after": 6.0, "replayed": 3.0, "skipped": 2.0}
		assert.Equal(t, want, r.post("groups/g/seek", `{"topic": "t", "to": "6m", "dryRun": true}`))
		assert.Equal(t, want, r.post("groups/g/seek", `{"topic": "t", "to": "6m"}`))
	})
}

func TestASeekCountsRedrivenLettersByWhenTheyCameBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.send("t", "a", "b", "c")
		r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 3)
		time.Sleep(time.Hour)
		r.post("groups/g/redrive", `{"all": true}`)
		r.fail(mq.ConsumerOptions{Group: "g", Topic: "t"}, 1)
		for _, step := range []struct {
			to   string
			want object
		}{
			{"30m", object{"before": 3.0, "after": 3.0, "replayed": 0.0, "skipped": 0.0}},
			{"earliest", object{"before": 3.0, "after": 6.0, "replayed": 3.0, "skipped": 0.0}},
			{"latest", object{"before": 6.0, "after": 0.0, "replayed": 0.0, "skipped": 6.0}},
		} {
			assert.Equal(t, step.want, r.post("groups/g/seek", `{"topic": "t", "to": %q, "dryRun": true}`, step.to), step.to)
			assert.Equal(t, step.want, r.post("groups/g/seek", `{"topic": "t", "to": %q}`, step.to), step.to)
		}
	})
}

func TestRedriveSaysWhyAnExpiredLetterStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.post("topics/t/messages", `{"messages": [{"body": "a"}, {"body": "expired", "expireAt": "2000-01-01T00:30:00Z"}, {"body": "b"}]}`)
		r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 3)
		time.Sleep(time.Hour)
		refusal := r.expect(http.StatusBadRequest, "POST groups/g/redrive", `{"all": true}`)
		assert.Subset(t, refusal, object{"code": "invalid", "count": 2.0})
		assert.Contains(t, refusal["error"], "ExpireAt")
		left := r.all("groups/g/dead?")
		require.Equal(t, []string{"expired"}, column(left, "body"))
		assert.Contains(t, r.expect(http.StatusBadRequest, "POST groups/g/redrive", fmt.Sprintf(`{"refs": [%q]}`, left[0]["ref"]))["error"], "ExpireAt")
		assert.Equal(t, []string{"a", "b"}, column(r.receive(`, "max": 9`), "body"))
	})
}

func TestARefNamesOneOfTheMessagesWithOneID(t *testing.T) {
	r := newRig(t)
	for _, body := range []string{"a", "b", "c"} {
		entry := mq.Entry{RawRecord: mq.RawRecord{Topic: "t", Body: []byte(body)}, DeliverAt: time.Now().Add(time.Hour)}
		entry.SetProperty("UNIQ_KEY", "ONE-ID")
		_, err := r.Log().Append(t.Context(), entry)
		require.NoError(t, err)
	}
	refs := column(r.all("topics/t/scheduled?"), "ref")
	r.post("topics/t/reschedule", `{"ref": %q, "delay": "2h"}`, refs[0])
	r.post("topics/t/cancel", `{"ref": %q}`, refs[1])
	for _, stale := range refs[:2] {
		r.expect(http.StatusNotFound, "POST topics/t/cancel", fmt.Sprintf(`{"ref": %q}`, stale))
	}
	r.expect(http.StatusBadRequest, "POST topics/t/cancel", fmt.Sprintf(`{"ref": %q, "id": "ONE-ID"}`, refs[2]))
	assert.Equal(t, []string{"c", "a"}, column(r.all("topics/t/scheduled?"), "body"))
}

func TestDeadLettersGoByRefByIDOrAllAtOnce(t *testing.T) {
	r := newRig(t)
	r.send("t", "a", "b", "c", "d", "e")
	r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 5)
	letters := r.all("groups/g/dead?")
	assert.Subset(t, letters[0], object{"topic": "t", "attempts": 1.0, "lastError": "<b>no</b>"})
	assert.Equal(t, object{"count": 1.0, "missing": []any{"0", "x"}}, r.post("groups/g/discard", `{"refs": [%q, "0", "x"]}`, letters[1]["ref"]))
	assert.Equal(t, object{"count": 1.0, "missing": []any{letters[1]["id"]}}, r.post("groups/g/redrive", `{"ids": [%q, %q]}`, letters[1]["id"], letters[3]["id"]))
	assert.Equal(t, []string{"d"}, column(r.receive(`, "max": 9`), "body"))
	assert.Equal(t, []string{"a", "c", "e"}, column(r.all("groups/g/dead?"), "body"))
	assert.Equal(t, object{"count": 3.0, "missing": []any{}}, r.post("groups/g/discard", `{"all": true}`))
}

func TestBackupIsAStore(t *testing.T) {
	r := newRig(t)
	r.send("t", "a")
	assert.Contains(t, r.post("compact", ""), "bytesAfter")
	response := r.request("GET backup", "")
	assert.Regexp(t, `^attachment; filename=\w+-queue.db$`, response.Header().Get("Content-Disposition"))
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, os.WriteFile(path, response.Body.Bytes(), 0o600))
	restored := openRig(t, path, mq.Options{})
	restored.get("verify")
	assert.Equal(t, []string{"a"}, column(restored.all("topics/t/messages?"), "body"))
}

func TestBadRequestsSayWhyAndChangeNothing(t *testing.T) {
	r := newRig(t)
	r.send("t", "a")
	r.fail(mq.ConsumerOptions{Group: "g", Topic: "t", MaxAttempts: 1}, 1)
	before := r.get("stats")
	const send = "POST topics/t/messages"
	for _, c := range []struct {
		status            int
		line, body, cause string
	}{
		{404, "GET nothing", "", `there is no route "api/nothing"`},
		{404, "GET topics//messages", "", "there is no route"},
		{404, "GET topics/nope/messages", "", `no topic "nope"`},
		{404, "GET groups/nope/dead", "", `no group "nope"`},
		{404, "GET topics/t/messages/1", "", `no message "1"`},
		{404, "GET topics/t/messages/-1/body", "", `no message "-1"`},
		{404, "GET topics/t/scheduled/0_5", "", `no message "0_5"`},
		{404, "POST groups/g/seek", `{"topic": "nope", "to": "latest"}`, `no group "g" on topic "nope"`},
		{404, "POST groups/nope/discard", `{"refs": ["0"]}`, `no group "nope"`},
		{405, "GET groups/g/pause", "", "takes POST, not GET"},
		{400, "GET topics/t/messages?limt=3", "", `no parameter "limt"; this route takes after, cut, error, from, key, limit, order`},
		{400, "GET topics/t/messages?limit=0", "", "a whole number from 1"},
		{400, "GET topics/t/messages?limit=1001", "", "at most 1000"},
		{400, "GET topics/t/messages?limit=1&limit=2", "", "more than once"},
		{400, "GET topics/t/messages?after=x", "", "not the next of a page"},
		{400, "GET topics/t/messages?order=new", "", "oldest or newest"},
		{400, "GET topics/t/messages?from=01/02/2026", "", "a time looks like"},
		{400, "GET topics/t/messages?from=2026-03-01T09:30:00+01:00", "", "write + as %2B"},
		{400, "GET groups/g/pending?order=newest", "", "no order"},
		{400, "GET groups?order=attention&after=-1", "", "not the next of a page"},
		{400, "POST groups/g/discard?all=true", "", "takes none in its URL"},
		{400, "POST groups/g/discard", "", `one of "refs", "ids" and "all"`},
		{400, "POST groups/g/discard", `{"refs": []}`, `one of "refs"`},
		{400, "POST groups/g/discard", `{"refs": ["0"], "all": true}`, `one of "refs"`},
		{400, "POST groups/g/seek", `{"topic": "t"}`, `"to"`},
		{400, "POST groups/g/seek", `{"topic": "t", "to": 5}`, `"to" takes a value of type string, not a JSON number`},
		{400, "POST groups/g/seek", `{"topic": "t", "to": "earliest", "dry_run": true}`, `unknown field "dry_run"; this route takes "topic", "to", "dryRun"`},
		{400, "POST groups/g/pause", `{"for": "1h"}`, "this route takes no body"},
		{400, "POST groups/g/receive", `{"topic": "t", "wait": "30"}`, "a duration has units"},
		{400, "POST groups/g/receive", `{"topic": "t", "wait": "1h"}`, "from 0 to 5m"},
		{400, "POST groups/g/receive", `{"topic": "t", "tags": "a"}`, `"tags" takes a value of type array`},
		{400, "POST answers", `{"answers": [{"receipt": "x", "action": "extend"}]}`, `needs a "delay"`},
		{400, "POST answers", `{"answers": [{"receipt": "x"}]}`, "an action is ack"},
		{400, "POST topics/t/reschedule", `{"id": "x"}`, `either "delay" or "deliverAt"`},
		{400, send, "hello", "not JSON"},
		{400, send, `[{"body": "x"}]`, "not one whole JSON object"},
		{400, send, `{"messages": [{"body": "x"}]} {}`, "more after"},
		{400, send, `{"messages": [{"body": "caf` + "\xe9" + `"}]}`, "not UTF-8"},
		{400, send, `{"messages": null}`, "nothing to send"},
		{400, send, `{"messages": [{"body": "x", "bodyCut": true}]}`, "has been cut"},
		{400, "POST topics/a%20b/messages", `{"messages": [{"body": "x"}]}`, `"a b"`},
		{413, send, `{"messages": [` + strings.Repeat(`{"body": "x"},`, 1000) + `{}]}`, "more than 1000"},
		{413, send, `{"messages": [{"body": "` + strings.Repeat("x", 4<<20+1) + `"}]}`, "4194304"},
	} {
		assert.Contains(t, r.expect(c.status, c.line, c.body)["error"], c.cause, c.line)
	}
	for _, second := range []string{`{"body": ""}`, `{"bodi": "x"}`} {
		assert.Subset(t, r.expect(400, send, `{"messages": [{"body": "x"}, `+second+`]}`), object{"code": "invalid", "index": 1.0})
	}
	small := r.with(mqhttp.Options{AllowChanges: true, MaxRequestBytes: 10})
	assert.Contains(t, small.expect(413, send, `{"messages": [{"body": "x"}]}`)["error"], "limit of 10 bytes")
	assert.Equal(t, before["topics"], r.get("stats")["topics"])
}

func TestAFullOrClosedStoreHasItsStatus(t *testing.T) {
	r := openRig(t, filepath.Join(t.TempDir(), "queue.db"), mq.Options{MaxBytes: 256 << 10})
	batch := `{"messages": [` + strings.Repeat(`{"body": "`+strings.Repeat("x", 1000)+`"},`, 9) + `{"body": "x"}]}`
	for range 100 {
		r.request("POST topics/t/messages", batch)
	}
	assert.Equal(t, "full", r.expect(http.StatusInsufficientStorage, "POST topics/t/messages", batch)["code"])
	assert.Zero(t, int(r.get("topics/t")["messages"].(float64))%10, "all or none")
	require.NoError(t, r.Close())
	assert.Equal(t, "closed", r.expect(http.StatusServiceUnavailable, "GET overview", "")["code"])
}
