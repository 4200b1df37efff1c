package mqhttp_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func (r *rig) messagesIn(topic string) (messages []mq.Message) {
	for record, err := range r.Messages(r.t.Context(), topic, mq.Earliest) {
		require.NoError(r.t, err)
		record.Topic = ""
		messages = append(messages, record.Message)
	}
	return messages
}

func TestARequestThatJSONWouldChangeIsRefused(t *testing.T) {
	r := newRig(t)
	r.send("t", "first")
	const send = "topics/t/messages"
	for _, test := range []struct{ target, body, cause string }{
		{send, `{"messages":[{"body":"1","dedupKey":"f\udce9"},{"body":"2","dedupKey":"f\udce8"}]}`, `\udce9 is half`},
		{send, `{"messages":[{"body":"cut \ud83d"}]}`, `\ud83d is half`},
		{send, `{"messages":[{"body":"\uD83D\u0041"}]}`, `\uD83D is half`},
		{send, `{"messages":[{"body":"\ude00\ud83d"}]}`, `\ude00 is half`},
		{send, `{"messages":[{"body":"x","properties":{"\\\ud800":"1"}}]}`, `\ud800 is half`},
		{"groups/g/receive", `{"topic":"t","tags":["\udce9"]}`, `\udce9 is half`},
		{send, `{"messages":[{"body":"1"}],"messages":[{"body":"2"}]}`, `"messages" is given twice`},
		{send, `{"messages":[{"body":"1"}], "MESSAGES" : [{"body":"2"}]}`, `"MESSAGES" is given twice`},
		{send, `{"messages":[{"body":"1"}],"me\u017fsages":[{"body":"2"}]}`, `is given twice`},
		{send, `{"messages":[{"body":"1"},{"body":"\",:","b\u006fdy":"2"}]}`, `"body" is given twice`},
		{send, `{"messages":[{"body":"1","properties":{"a":1,"\u0061":2}}]}`, `property "a" is given twice`},
		{send, `{"messages":[{"body":"1","properties":{"a":1},"base64":{"properties":{"YQ==":"Mg=="}}}]}`, `property "a" is given twice`},
		{send, `{"messages":[{"body":"1","tag":"a","base64":{"tag":"/w=="}}]}`, `both by itself and in "base64"`},
		{send, `{"messages":[{"body":"1","base64":{"tag":"/w==","Tag":"/g=="}}]}`, `"Tag" is given twice`},
		{send, `{"messages":[{"body":"1","base64":{"keys":["?"]}}]}`, `not in base64`},
		{"answers", `{"answers":[{"receipt":"r","action":"nack","action":"ack"}]}`, `"action" is given twice`},
		{"groups/g/receive", `{"topic":"t","where":"a = 1","where":"b = 1"}`, `"where" is given twice`},
	} {
		assert.Contains(t, r.expect(http.StatusBadRequest, "POST "+test.target, test.body).text("error"), test.cause, test.body)
	}
	assert.Len(t, r.messagesIn("t"), 1)
}

func TestWhatOnlyLooksLikeAFaultOfJSONIsTaken(t *testing.T) {
	r := newRig(t)
	r.post("topics/t/messages", `{"messages":[ {"body":"\ud83d\ude00 \\ud83d \ufffd","keys":[ "],[" , "\"" ],"properties":{"a":"{\"a\":1,\"a\":2}", "A" : "\\"}} ]}`)
	assert.Equal(t, []mq.Message{{
		Body: []byte("😀 \\ud83d \ufffd"), Keys: []string{"],[", `"`}, Properties: map[string]string{"a": `{"a":1,"a":2}`, "A": `\`},
	}}, r.messagesIn("t"))

	r.post("topics/spread/messages", `{"messages":[{"body":"1","queue":""},{"body":"2","queue":""}]}`)
	listed := r.get("topics/spread/messages").list("items")
	assert.NotEqual(t, listed[0]["queueId"], listed[1]["queueId"], "a blank queue is any, and not the first")
}

func TestLabelsThatAreNotUTF8AreDeliveredInBase64(t *testing.T) {
	r := newRig(t)
	_, err := r.p.Send(t.Context(), mq.Message{
		Topic: "t", Body: []byte("x"), Tag: "\xe9", OrderKey: "plain", Properties: map[string]string{"sig": "\xff\xfe", "n": "1"},
	})
	require.NoError(t, err)
	delivered := r.receive("")[0]
	assert.NotContains(t, delivered, "tag")
	assert.Equal(t, "plain", delivered.text("orderKey"))
	assert.Equal(t, object{"n": "1"}, delivered.child("properties"))
	assert.Equal(t, object{"tag": "6Q==", "properties": map[string]any{"c2ln": "//4="}}, delivered.child("base64"))

	again, err := json.Marshal(delivered)
	require.NoError(t, err)
	r.post("topics/copy/messages", `{"messages":[%s]}`, again)
	assert.Equal(t, r.messagesIn("t"), r.messagesIn("copy"))
}

func TestARefusalTakesMemoryInProportionToTheRequest(t *testing.T) {
	r := newRig(t)
	repeated := func(n int, item string) string { return strings.Repeat(item+",", n-1) + item }
	numbered := func(n int) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(`"%x":1`, i)
		}
		return strings.Join(items, ",")
	}
	const send, n = "topics/t/messages", 1 << 17
	message := func(fields string) string { return `{"messages":[{"body":"x",` + fields + `}]}` }
	for _, test := range []struct{ target, body string }{
		{send, message(`"keys":[` + repeated(n, "1") + `]`)},
		{send, message(`"keys":"` + strings.Repeat("k ", n) + `"`)},
		{send, message(`"base64":{"keys":[` + repeated(n, "1") + `]}`)},
		{send, message(`"properties":{` + numbered(n) + `}`)},
		{send, message(numbered(n))},
		{send, message(repeated(n, `"id":1`))},
		{send, message(`"delay":"` + strings.Repeat("1s ", n) + `"`)},
		{send, message(`"deliverAt":"` + strings.Repeat("1 ", n) + `"`)},
		{send, `{"messages":[` + repeated(n, "{}") + `]}`},
		{send, `{"messages":[` + repeated(20, `{"body":"x","keys":[`+repeated(16_000, "1")+`]}`) + `]}`},
		{send, `{"messages":[` + repeated(20, `{"body":"x","properties":{`+numbered(8000)+`}}`) + `]}`},
		{"groups/g/receive", `{"topic":"t","from":"` + strings.Repeat("1 ", n) + `"}`},
		{"groups/g/receive", `{"topic":"t","tags":[` + repeated(n, `""`) + `]}`},
		{"answers", `{"answers":[{` + numbered(n) + `}]}`},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		response := r.request("POST "+test.target, test.body)
		runtime.ReadMemStats(&after)
		assert.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge}, response.Code, "%.70s", test.body)
		assert.Less(t, response.Body.Len(), 1000)
		assert.LessOrEqual(t, int(after.TotalAlloc-before.TotalAlloc)/len(test.body), 20, "%.70s", test.body)
	}
}

func TestARequestHasALimitOnAllItsKeysAndProperties(t *testing.T) {
	r := newRig(t)
	message := `{"body":"x","properties":{"p":1},"keys":"` + strings.Repeat("k ", 9_999) + `"}`
	full := strings.Repeat(message+",", 19) + message
	refusal := r.expect(http.StatusRequestEntityTooLarge, "POST topics/t/messages", `{"messages":[`+full+`,{"body":"x","keys":"k"}]}`)
	assert.Contains(t, refusal.text("error"), "200000 keys and properties")
	r.post("topics/t/messages", `{"messages":[%s]}`, full)
	assert.Len(t, r.messagesIn("t"), 20)
}

func TestAnAnswerRepeatsOnlyTheStartOfALongName(t *testing.T) {
	r := newRig(t)
	r.send("t", "a")
	r.post("groups/g/receive", `{"topic":"t"}`)
	long := strings.Repeat("<", 1<<20) // JSON writes each in six bytes.
	for target, body := range map[string]string{
		"groups/g/redrive": `{"ids":["` + long + `"]}`,
		"groups/g/discard": `{"refs":["` + long + `"]}`,
		"answers":          `{"answers":[{"action":"ack","receipt":"` + long + `"}]}`,
	} {
		response := r.request("POST "+target, body)
		assert.Equal(t, http.StatusOK, response.Code, target)
		assert.Less(t, response.Body.Len(), 2000, target)
	}
}
