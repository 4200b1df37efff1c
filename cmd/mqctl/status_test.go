package main

import (
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/mqhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatusAndWait(t *testing.T) {
	const token = "the-token-of-this-test"
	path := newPath(t)
	piping(`{"body": "a", "uniqueKey": "good"}`+"\n"+`{"body": "b", "uniqueKey": "bad"}`+"\n"+`{"body": "c", "uniqueKey": "later", "delay": "1h"}`).succeed(t, "send", path, "t", "--json")
	withBroker(t, path, func(b *mq.Broker) {
		server := httptest.NewServer(mqhttp.Handler(b, mqhttp.Options{Token: token}))
		defer server.Close()
		url := "http://:" + token + "@" + server.Listener.Addr().String()
		c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		require.NoError(t, err)
		batch, err := c.ReceiveBatch(t.Context(), 2)
		require.NoError(t, err)

		late := shell{}.run("wait", url, "g", "t", "good", "--timeout", "10ms")
		assert.Equal(t, exitFailed, late.status)
		assert.Contains(t, late.out, "in-flight")
		assert.Contains(t, late.err, "has not ended within 10ms")
		waited := make(chan result)
		go func() { waited <- shell{}.run("wait", url, "g", "t", "good") }()
		require.NoError(t, errors.Join(batch[0].Save(t.Context(), []byte("done\x1b[2J")), batch[0].Ack(), batch[1].Nack(mq.Permanent(errors.New("no route")))))
		good := <-waited
		assert.Zero(t, good.status)
		assert.Regexp(t, `^ID +STATE +ATTEMPTS +DUE +ERROR +SAVED\n`+batch[0].ID+` +acked +1 +- +- +done[^\x1b]+\n$`, good.out)
	})
	dead := shell{}.run("wait", path, "g", "t", "bad", "--json")
	assert.Equal(t, exitFailed, dead.status)
	status := decodeLines[api.Status](t, dead.out)[0]
	assert.Equal(t, []any{mq.StateDead, 1, "no route", "b"}, []any{status.State, status.Attempts, status.LastError, status.Message.Content()})
	assert.Regexp(t, ` scheduled +0 +20\d\d-`, succeed(t, "status", path, "g", "t", "later"))
	shell{}.run("wait", path, "g", "t", "later").failed(t, exitFailed, "no program has the store open")
	shell{}.run("status", path, "g", "t", "nothing").failed(t, exitFailed, `no message with the ID or UniqueKey "nothing"`)
}
