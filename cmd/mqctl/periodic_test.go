package main

import (
	"context"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPeriodicMessagesAreListedAndSentOverHTTP(t *testing.T) {
	const token, name = "the-token-of-this-test", "ns%report"
	path := newPath(t)
	withBroker(t, path, func(b *mq.Broker) {
		p, err := b.NewProducer(mq.ProducerOptions{Namespace: "ns"})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() {
			stopped <- p.SendEvery(ctx, mq.Periodic{Name: "report", Schedule: mq.Every(100_000 * time.Hour),
				Message: func(time.Time) mq.Message { return mq.Message{Topic: "t", Body: []byte("report")} }})
		}()
		server := httptest.NewServer(mqhttp.Handler(b, mqhttp.Options{Token: token, AllowChanges: true}))
		defer server.Close()
		url := "http://:" + token + "@" + server.Listener.Addr().String()
		require.Eventually(t, func() bool { return succeed(t, "periodic", "list", url) != "" }, time.Minute, time.Millisecond)

		assert.Regexp(t, `^NAME +LAST +NEXT +RUNNING\nns%report +- +20\d\d-.* true\n$`, succeed(t, "periodic", "list", url))
		printed := succeed(t, "periodic", "send", url, name)
		assert.Equal(t, "sent "+mqtest.Sent(t, b, "ns%t")[0].ID+"\n", printed)
		shell{}.run("periodic", "send", url, "other").failed(t, exitFailed, `no periodic message "other"`)
		stop()
		require.NoError(t, <-stopped)
	})
	listed := decodeLines[api.Periodic](t, succeed(t, "periodic", "list", path, "--json"))
	require.Len(t, listed, 1)
	assert.NotEmpty(t, listed[0].Next)
	assert.Equal(t, api.Periodic{Name: name, Next: listed[0].Next}, listed[0])
	shell{}.run("periodic", "send", path, name).failed(t, exitFailed, "only the program that calls SendEvery")
}
