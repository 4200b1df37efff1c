package mqhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALongPollEndsWithAMessageOrItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t), time.Now()
		assert.Empty(t, r.receive(`, "wait": "30s"`))
		assert.Equal(t, 30*time.Second, time.Since(start))
		r.post("topics/t/messages", `{"messages": [{"body": "a", "delay": "5s"}]}`)
		assert.Equal(t, []string{"a"}, column(r.receive(`, "wait": "30s", "max": 10`), "body"))
		assert.Equal(t, 35*time.Second, time.Since(start))
	})
}

func TestEachAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.send("t", "ack", "nack", "nack later", "abandon", "snooze", "release")
		batch := r.receive(`, "max": 10, "backoff": ["1m"]`)
		for i, fields := range []string{
			`"action": "ack"`, `"action": "nack", "error": "oops"`, `"action": "nack", "delay": "3m"`,
			`"action": "abandon", "error": "never"`, `"action": "snooze", "delay": "2m"`, `"action": "release"`,
		} {
			assert.True(t, r.answer(batch[i], fields), fields)
			assert.False(t, r.answer(batch[i], fields), "a second %s", fields)
		}
		assert.EqualValues(t, 0, r.get("groups/g")["consumers"], "nothing is left running")
		assert.Equal(t, []string{"never"}, column(r.all("groups/g/dead?"), "lastError"))
		assert.Equal(t, "oops", r.all("groups/g/pending?")[0]["lastError"])

		start := time.Now()
		for minutes, want := range []object{
			{"body": "release", "attempt": 1.0}, {"body": "nack", "attempt": 2.0}, {"body": "snooze", "attempt": 1.0}, {"body": "nack later", "attempt": 2.0},
		} {
			delivery := r.receive(`, "wait": "5m"`)[0]
			assert.Subset(t, delivery, want)
			assert.Equal(t, time.Duration(minutes)*time.Minute, time.Since(start))
			assert.True(t, r.answer(delivery, `"action": "ack"`))
		}
	})
}

func TestAnUnansweredDeliverySpendsItsAttemptUnlessExtended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.send("t", "lapses", "extended")
		batch := r.receive(`, "max": 2, "ackTimeout": "10s", "maxAttempts": 1`)
		assert.True(t, r.answer(batch[1], `"action": "extend", "delay": "1h"`))
		time.Sleep(59 * time.Minute)
		assert.False(t, r.answer(batch[0], `"action": "ack"`))
		assert.True(t, r.answer(batch[1], `"action": "ack"`))
		assert.Empty(t, r.all("groups/g/dead?"), "it has not failed alone")

		require.Equal(t, []string{"lapses"}, column(r.receive(`, "maxAttempts": 1`), "body"))
		time.Sleep(2 * time.Minute)
		assert.Equal(t, []string{"lapses"}, column(r.all("groups/g/dead?"), "body"))
		assert.EqualValues(t, 0, r.get("groups/g")["consumers"])
	})
}

func TestReceivingHonoursFiltersAndOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.post("topics/t/messages", `{"messages": [{"body": "1", "tag": "x", "orderKey": "k"}, {"body": "2", "tag": "y"}, {"body": "3", "tag": "x", "orderKey": "k"}]}`)
		const options = `, "max": 9, "tags": ["x"], "ordered": true`
		first := r.receive(options)
		assert.Equal(t, []string{"1"}, column(first, "body"))
		assert.Empty(t, r.receive(options))
		assert.Contains(t, r.expect(http.StatusBadRequest, "POST groups/g/receive", `{"topic": "t"}`)["error"], "members must agree")
		r.answer(first[0], `"action": "ack"`)
		second := r.receive(options)
		assert.Equal(t, []string{"3"}, column(second, "body"))
		r.expect(http.StatusOK, "DELETE groups/g", "")
		assert.False(t, r.answer(second[0], `"action": "ack"`))
	})
}

func TestAKeysLimitsHoldFromOneRequestToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.post("topics/t/messages", `{"messages": [{"body": "1", "orderKey": "a"}, {"body": "2", "orderKey": "a"}, {"body": "3", "orderKey": "b"}]}`)
		const options = `, "max": 9, "keyConcurrency": 1, "keyRate": 0.1`
		first := r.receive(options)
		assert.Equal(t, []string{"1", "3"}, column(first, "body"))
		for _, item := range first {
			r.answer(item, `"action": "ack"`)
		}
		assert.Empty(t, r.receive(options))
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"2"}, column(r.receive(options), "body"))
	})
}

func TestAnotherFilterIsRefusedUnlessTheClientInsists(t *testing.T) {
	r := newRig(t)
	require.Empty(t, r.receive(`, "tags": ["email", "sms"]`))
	r.post("topics/t/messages", `{"messages": [{"body": "1", "tag": "sms"}, {"body": "2", "tag": "email"}]}`)
	for _, filter := range []string{`, "tags": ["email"]`, `, "where": "a = 1"`, ""} {
		refusal := r.expect(http.StatusBadRequest, "POST groups/g/receive", `{"topic": "t"`+filter+`}`)
		assert.Equal(t, "other-filter", refusal["code"])
		assert.Regexp(t, `"sms".*"changeFilter": true`, refusal["error"])
	}
	assert.EqualValues(t, 2, r.get("groups/g")["ready"])

	changed := r.receive(`, "tags": ["email"], "changeFilter": true`)
	assert.Equal(t, []string{"2"}, column(changed, "body"))
	r.answer(changed[0], `"action": "ack"`)
	assert.Empty(t, r.receive(`, "tags": ["email"]`), "that is now the group's filter")
}

func TestAClientThatLeavesTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		r.handler.ServeHTTP(httptest.NewRecorder(),
			httptest.NewRequestWithContext(ctx, http.MethodPost, "/mq/api/groups/g/receive", strings.NewReader(`{"topic": "t", "wait": "1m"}`)))
		assert.Equal(t, time.Second, time.Since(start))
		assert.EqualValues(t, 0, r.get("groups/g")["consumers"])
	})
}

func TestWorkersShareAGroupAndGetEachMessageOnce(t *testing.T) {
	r := newRig(t)
	var sent []string
	for i := range 400 {
		sent = append(sent, fmt.Sprint(i))
	}
	r.send("t", sent...)
	var workers sync.WaitGroup
	got := make([][]string, 4)
	for w := range got {
		workers.Go(func() {
			for batch := r.receive(`, "max": 7`); len(batch) > 0; batch = r.receive(`, "max": 7`) {
				for _, delivery := range batch {
					assert.True(t, r.answer(delivery, `"action": "ack"`))
					got[w] = append(got[w], delivery.text("body"))
				}
				r.get("overview")
			}
		})
	}
	workers.Wait()
	assert.ElementsMatch(t, sent, slices.Concat(got...))
	assert.Subset(t, r.get("groups/g"), object{"consumers": 0.0, "acked": 400.0})
	assert.Subset(t, r.get("groups/g").child("ended"), object{"acked": 400.0, "dead": 0.0})
}
