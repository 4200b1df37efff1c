package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// everyField is a message with all that a record keeps, in text or in bytes that are not UTF-8.
func everyField(text string) mq.Message {
	return mq.Message{
		Topic: "t", Body: []byte(text), Tag: text, Keys: []string{"a", text, "z"}, OrderKey: text, UniqueKey: text, Flag: -7,
		Properties: map[string]string{"plain": "1", "value": text, text: "name"}, ExpireAt: time.UnixMilli(time.Now().AddDate(1, 0, 0).UnixMilli()),
	}
}

// prepare stores a message, and has group g fail it with an error if there is one.
func prepare(t *testing.T, path string, m mq.Message, cause error) {
	withBroker(t, path, func(b *mq.Broker) {
		p, err := b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
		_, err = p.Send(t.Context(), m)
		require.NoError(t, err)
		if cause != nil {
			c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
			require.NoError(t, err)
			d, err := c.Receive(t.Context())
			require.NoError(t, err)
			require.NoError(t, d.Nack(cause))
		}
	})
}

func TestEveryListingIsSentAgainAsItWas(t *testing.T) {
	const month = 30 * 24 * time.Hour
	for _, test := range []struct {
		command, args []string
		delay, wait   time.Duration
		cause         error
	}{
		{command: []string{"peek"}, args: []string{"t"}},
		{command: []string{"lookup"}, args: []string{"t", "a"}},
		{command: []string{"consume"}, args: []string{"t", "-g", "g"}},
		{command: []string{"scheduled", "list"}, args: []string{"t"}, delay: month, wait: month},
		{command: []string{"pending", "list"}, args: []string{"g"}, cause: mq.Snooze(month), wait: month},
		{command: []string{"dlq", "list"}, args: []string{"g"}, cause: mq.Permanent(errors.New("bad \xff"))},
	} {
		for _, text := range []string{"é<\"\\>\ufffd", "caf\xe9"} {
			synctest.Test(t, func(t *testing.T) {
				from, to, want := newPath(t), newPath(t), everyField(text)
				sent := want
				sent.Delay = test.delay
				prepare(t, from, sent, test.cause)
				piping(succeed(t, slices.Concat(test.command, []string{from, "--json"}, test.args)...)).succeed(t, "send", to, "t", "--json")
				if test.wait > 0 {
					time.Sleep(test.wait - time.Second)
					assert.Empty(t, succeed(t, "consume", to, "t", "-g", "g", "--raw"), "%v is early", test.command)
					time.Sleep(time.Second)
				}
				assert.Equal(t, text+"\n", succeed(t, "consume", to, "t", "-g", "g", "--raw"), test.command)
				assert.Equal(t, want, recordsIn(t, to)[0].Message, test.command)
			})
		}
	}
}

func TestBytesSurviveTheWayToAndFromAnotherProcess(t *testing.T) {
	path, want := newPath(t), everyField("caf\xe9")
	prepare(t, path, want, nil)
	copied := newPath(t)
	withBroker(t, path, func(from *mq.Broker) {
		withBroker(t, copied, func(to *mq.Broker) {
			serve := func(b *mq.Broker) *httptest.Server {
				return httptest.NewServer(mqhttp.Handler(b, mqhttp.Options{AllowChanges: true, Authorize: func(*http.Request) bool { return true }}))
			}
			source, target := serve(from), serve(to)
			defer source.Close()
			defer target.Close()
			piping(succeed(t, "peek", source.URL, "t", "--json")).succeed(t, "send", target.URL, "t", "--json")
			assert.Contains(t, succeed(t, "peek", target.URL, "t"), `a caf\xe9 z`)
		})
	})
	assert.Equal(t, want, recordsIn(t, copied)[0].Message)
}

func TestAGivenTimeComesBeforeAListedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		piping(`{"body":"x","due":"2130-01-02T09:30:00.000Z","delay":"1h"}`+"\n"+`{"body":"x","due":"2130-01-02T09:30:00.000Z"}`).
			succeed(t, "send", path, "t", "--json", "--delay", "2h")
		assert.Equal(t, []time.Time{time.UnixMilli(time.Now().Add(time.Hour).UnixMilli()), time.UnixMilli(time.Now().Add(2 * time.Hour).UnixMilli())}, dueTimes(t, path))
	})
}

func TestADumpedDelayOrTransactionIsNotSentAsReady(t *testing.T) {
	from, to, dir := newPath(t), newPath(t), t.TempDir()
	succeed(t, "send", from, "t", "later", "--delay", "1h")
	succeed(t, "export", from, dir, "--file-size", "1MiB")
	piping(succeed(t, "dump", dir, "--json")).run("send", to, "t", "--json").failed(t, exitFailed, "use 'mqctl import'")
	piping(`{"topic":"RMQ_SYS_TRANS_HALF_TOPIC","body":"x"}`).run("send", to, "t", "--json").failed(t, exitFailed, "use 'mqctl import'")
	assert.Empty(t, recordsIn(t, to))
}

func TestASecondValueDoesNotReplaceTheFirst(t *testing.T) {
	path := storeOf(t, "a")
	shell{}.run("send", path, "t", "x", "--tag", "a", "-t", "b").failed(t, exitUsage, `it takes one value, and has been given "a"`)
	shell{}.run("send", path, "t", "x", "-p", "n=1", "-p", "n=2").failed(t, exitUsage, `--property "n" is given twice`)
	shell{}.run("consume", path, "t", "-g", "g", "--where", "a = 1", "--where", "b = 1").failed(t, exitUsage, "it takes one value")
	shell{}.run("group", "seek", path, "g", "t", "+5m").failed(t, exitUsage, "a position is")
	assert.Equal(t, "a\n", succeed(t, "consume", path, "t", "-g", "g", "-g", "g", "--raw"))
}
