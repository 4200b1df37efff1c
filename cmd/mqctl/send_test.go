package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSendReadsTextAsPeopleSaveIt(t *testing.T) {
	for name, form := range map[string]string{
		"clean":           "%s\n%s\n",
		"CRLF":            "%s\r\n%s\r\n",
		"CR":              "%s\r%s\r",
		"byte-order mark": "\ufeff%s\r\n\ufeff%s\r\n",
		"blank lines":     "\n%s\n \t\r\n\n%s\n\n",
		"no last newline": "%s\n%s",
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			assert.Equal(t, "sent 2 messages\n", succeed(t, "send", path, "t", "--file", fileOf(t, fmt.Sprintf(form, "café", " b "))))
			trickle := iotest.OneByteReader(strings.NewReader(fmt.Sprintf(form, `{"body":"café"}`, `{"body":" b "}`)))
			assert.JSONEq(t, `{"sent":2,"duplicates":0}`, shell{stdin: trickle}.succeed(t, "send", path, "t", "--json"))
			assert.Equal(t, []string{"café", " b ", "café", " b "}, bodiesIn(t, path))
		})
	}
}

func TestSendTakesALineOfTheLimitAndNoLonger(t *testing.T) {
	path, longest := newPath(t), strings.Repeat("x", 4<<20)
	piping("a\r\n\ufeff"+longest+"\r\n"+longest+"y\r\nb\r\n").run("send", path, "t").
		failed(t, exitFailed, "line 3: it is longer than the limit of 4194304 bytes; see --max-size (sent 2 messages before it)")
	assert.True(t, slices.Equal([]string{"a", longest}, bodiesIn(t, path)))

	piping(longest).run("send", path, "t", "--max-size", "1KiB").failed(t, exitFailed, "line 1: it is longer than the limit of 1024 bytes")
	piping(longest).run("send", path, "t", "--max-size", "1KiB", "--whole").failed(t, exitFailed, "longer than the limit of 1024 bytes")
	piping(`{"body":"`+strings.Repeat(`\u0007`, 64<<10)+`"}`).succeed(t, "send", path, "t", "--max-size", "64KiB", "--json")
}

func TestSendNamesABadLineAndSendsExactlyThoseBefore(t *testing.T) {
	for bad, cause := range map[string]string{
		`{"body":"x",}`:                              "it is not JSON",
		`[{"body":"x"}]`:                             "it is not one whole JSON object",
		`{"body":"x"} {"body":"y"}`:                  "there is more after the JSON object",
		`{"order":1}`:                                `unknown field "order"`,
		`{"body":{"order":1}}`:                       `"body" takes a value of type string`,
		`{"body":"x","Body":"y"}`:                    `the field "Body" is given twice`,
		`{"body":"x","dedupKey":"f\udce9"}`:          `\udce9 is half of a surrogate pair`,
		`{"body":"x","due":"soon"}`:                  "a time looks like",
		`{"tag":"a"}`:                                `it needs either "body" or "bodyBase64"`,
		`{"bodyBase64":"?"}`:                         `"bodyBase64" has illegal base64`,
		`{"body":"","delay":"-1s"}`:                  `"delay" is -1s; it must not be negative`,
		`{"body":"x","flag":1.5}`:                    `"flag" takes a value of type int32, not a JSON value 1.5`,
		`{"body":"x","delay":30}`:                    "a duration has units",
		`{"body":"x","tag":["a"]}`:                   `"tag" takes a value of type string, not a JSON array`,
		`{"body":"x","properties":[]}`:               `"properties" takes a value of type object`,
		`{"body":"x","properties":{"DELAY":"1"}}`:    `property name "DELAY" is reserved`,
		`{"body":"x","properties":{"UNIQ_KEY":"1"}}`: `property name "UNIQ_KEY" is reserved`,
		`{"body":"x","tag":"a\u0002b"}`:              `tag "a\x02b" has the byte 0x01 or 0x02`,
		`{"body":"x","keys":["a b"]}`:                `key "a b" has a space`,
		`{"body":"x","deliverAt":"01/02/26"}`:        "a time looks like",
		"{\"body\":\"caf\xe9\"}":                     "it is not UTF-8 text",
		"{\x00\"\x00b\x00o\x00d\x00y\x00\"\x00":      "it is not UTF-8 text",
	} {
		path := newPath(t)
		r := piping("{\"body\":\"a\"}\r\n\r\n"+bad+"\r\n{\"body\":\"b\"}\r\n").run("send", path, "t", "--json")
		r.failed(t, exitFailed, "line 3: "+cause)
		assert.Contains(t, r.err, "(sent 1 message before it)")
		assert.Equal(t, []string{"a"}, bodiesIn(t, path))
	}
}

func TestSendDropsALineThatWasCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		broken := io.MultiReader(strings.NewReader("a\nunfini"), iotest.ErrReader(errors.New("disk on fire")))
		shell{stdin: broken}.run("send", path, "t").failed(t, exitFailed, "line 2: disk on fire (sent 1 message before it)")

		silent, end := io.Pipe()
		defer end.Close()
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt)
		shell{ctx: ctx, stdin: io.MultiReader(strings.NewReader("b\nunfini"), silent)}.run("send", path, "t").
			failed(t, exitInterrupted, "line 2: interrupted (sent 1 message before it)")
		assert.Equal(t, []string{"a", "b"}, bodiesIn(t, path))
	})
}

func TestWhatPeekPrintsSendReadsBack(t *testing.T) {
	from, to, everyByte := newPath(t), newPath(t), make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	piping(string(everyByte)).succeed(t, "send", from, "t", "--whole")
	succeed(t, "send", from, "t", " <é>\r\n\x1b\x7f\u009b\u202e\x00", "-t", "new", "-k", "a", "-k", "b", "-p", "sum=1=1,2", "--order-key", "c")
	piping(`{"body":"x","flag":-7}`).succeed(t, "send", from, "t", "--json")
	piping(succeed(t, "peek", from, "t", "--json")).succeed(t, "send", to, "t", "--json")

	var got []mq.Message
	for _, r := range recordsIn(t, to) {
		got = append(got, r.Message)
	}
	assert.Equal(t, []mq.Message{
		{Topic: "t", Body: everyByte},
		{Topic: "t", Body: []byte(" <é>\r\n\x1b\x7f\u009b\u202e\x00"), Tag: "new", Keys: []string{"a", "b"}, OrderKey: "c", Properties: map[string]string{"sum": "1=1,2"}},
		{Topic: "t", Body: []byte("x"), Flag: -7},
	}, got)
}

func TestSendFlagsFillInWhatALineLeavesOut(t *testing.T) {
	path := newPath(t)
	piping(`{"body":"a"}`+"\n"+`{"body":"b","tag":"own","properties":{"p":"own"}}`).
		succeed(t, "send", path, "t", "--json", "--tag", "flag", "-p", "p=flag", "--queue", "3")
	var got []string
	for _, r := range recordsIn(t, path) {
		got = append(got, fmt.Sprintf("%s %s %d", r.Tag, r.Properties["p"], r.QueueID))
	}
	assert.Equal(t, []string{"flag flag 3", "own own 3"}, got)
	piping("a\nb").run("send", path, "t", "--queue", "4").failed(t, exitFailed, "has 4 queues (sent 0 messages before it)")
}

func TestSendDelaysAndDeduplicates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		id, found := strings.CutPrefix(succeed(t, "send", path, "t", "now", "--dedup-key", "k"), "sent ")
		require.True(t, found)
		assert.Equal(t, "not sent: a duplicate of "+id, succeed(t, "send", path, "t", "again", "--dedup-key", "k"))
		succeed(t, "send", path, "t", "third", "--at", time.Now().Add(3*time.Hour).Format(time.RFC3339))
		succeed(t, "send", path, "t", "second", "--delay", "2h")
		piping(`{"body":"first","delay":"1h"}`).succeed(t, "send", path, "t", "--json")

		assert.Equal(t, "now\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
		time.Sleep(time.Hour)
		assert.Equal(t, "first\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
		assert.Equal(t, "second\nthird\n", succeed(t, "consume", path, "t", "-g", "g", "--raw", "--wait", "61m"))
		assert.Regexp(t, "^sent ", succeed(t, "send", path, "t", "later", "--dedup-key", "k", "--dedup-window", "1h"))
	})
}

func TestSendReplacesAndAbortEnds(t *testing.T) {
	path := newPath(t)
	succeed(t, "send", path, "t", "first", "--unique-key", "k")
	assert.Regexp(t, "^sent .*, in place of", succeed(t, "send", path, "t", "second", "--unique-key", "k", "--replace"))
	assert.JSONEq(t, `{"sent": 2, "duplicates": 0, "replaced": 1}`,
		piping(`{"body":"third","uniqueKey":"k","replace":true}`+"\n"+`{"body":"other","uniqueKey":"o"}`).succeed(t, "send", path, "t", "--json"))
	assert.Equal(t, "1 message aborted\n", succeed(t, "abort", path, "t", "o"))
	assert.Equal(t, "third\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
}

func TestSendTakesWhatOnlyOtherWritersCanStore(t *testing.T) {
	from, to := newPath(t), newPath(t)
	withBroker(t, from, func(b *mq.Broker) {
		for _, r := range []mq.RawRecord{
			{},
			{Body: []byte("ordinary")},
			{Body: []byte("from a 5.x client"), Properties: "__SHARDINGKEY\x01k\x02"},
			{Flag: 7, Properties: "TAGS\x01a\x02KEYS\x01k l\x02SHARDING_KEY\x01o\x02p\x01v\x02"},
			{Body: []byte("blank"), Properties: "TAGS\x01 \x02KEYS\x01\t\x02SHARDING_KEY\x01 \x02 \x01 \x02"},
			{Body: []byte("separator"), Properties: "p\x01a\x01b\x02"},
			{Body: []byte("long"), Properties: "p\x01" + strings.Repeat("v", 31_700) + "\x02"},
			{Body: []byte("longest"), Properties: "p\x01" + strings.Repeat("v", 31_741)},
		} {
			r.Topic = "t"
			_, err := b.Log().Append(t.Context(), mq.Entry{RawRecord: r})
			require.NoError(t, err)
		}
	})
	assert.JSONEq(t, `{"sent":8,"duplicates":0}`, piping(succeed(t, "peek", from, "t", "--json")).succeed(t, "send", to, "t", "--json"))
	want, got := recordsIn(t, from), recordsIn(t, to)
	require.Len(t, got, len(want))
	for i := range want {
		assert.Equal(t, want[i].Message, got[i].Message)
	}
}

func TestAnEmptyBodyIsSentLikeAnyOther(t *testing.T) {
	path := newPath(t)
	sent := decodeLines[struct{ ID string }](t, piping(`{"body":""}`).succeed(t, "send", path, "t", "--json", "--queue", "2"))
	assert.EqualValues(t, 2, decodeLines[message](t, succeed(t, "lookup", path, "t", sent[0].ID, "--json"))[0].QueueID)

	input := strings.Repeat(`{"body":"a"}`+"\n"+`{"bodyBase64":"","dedupKey":"k"}`+"\n", 2) + `{"body":"","delay":"1h"}`
	assert.JSONEq(t, `{"sent":4,"duplicates":1}`, piping(input).succeed(t, "send", path, "t", "--json"))
	assert.Equal(t, []string{"", "a", "", "a"}, bodiesIn(t, path))

	piping(`{"body":""}`).run("send", path, "%DLQ%g", "--json").failed(t, exitFailed, "line 1: ")
	shell{}.run("send", path, "t", "").failed(t, exitFailed, "body is empty")
	piping(`{"body":"12345"}`).run("send", path, "t", "--json", "--max-size", "4").failed(t, exitFailed, "limit of 4 bytes; see --max-size")
}

func TestSendIgnoresTheOtherPrintedFieldsWhateverTheyHold(t *testing.T) {
	var printed bytes.Buffer
	require.NoError(t, appendJSON(&printed, message{
		Attempt: 1, Attempts: 1, LastError: "x", Located: &api.Located{}, ReconsumeTimes: 1, System: map[string]string{"a": "b"},
		State: "x", Served: api.Served{BodySize: new(int), Ref: "x", Receipt: "x"},
	}))
	input := ""
	for name := range decodeLines[map[string]json.RawMessage](t, printed.String())[0] {
		for _, value := range []string{`17`, `"x"`, `null`, `{"a":[1.5]}`} {
			input += fmt.Sprintf(`{"body":"x",%q:%s}`+"\n", name, value)
		}
	}
	assert.JSONEq(t, `{"sent":92,"duplicates":0}`, piping(input).succeed(t, "send", newPath(t), "t", "--json"))
}

func TestSendTakesNumbersForText(t *testing.T) {
	path := newPath(t)
	piping(`{"body":"x","flag":3.0,"tag":1,"keys":[12345678901234567890,"b"],"orderKey":17,"properties":{"n":1.50,"ok":true}}`+"\n"+
		`{"body":"y","tag":null,"keys":"a b","deliverAt":null}`).succeed(t, "send", path, "t", "--json")
	got := recordsIn(t, path)
	assert.Equal(t, mq.Message{
		Topic: "t", Body: []byte("x"), Flag: 3, Tag: "1", Keys: []string{"12345678901234567890", "b"}, OrderKey: "17",
		Properties: map[string]string{"n": "1.50", "ok": "true"},
	}, got[0].Message)
	assert.Equal(t, mq.Message{Topic: "t", Body: []byte("y"), Keys: []string{"a", "b"}}, got[1].Message)
}
