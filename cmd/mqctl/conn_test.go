//go:build unix

package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestSendStatusWaitAndAbortOutlastLostReplies(t *testing.T) {
	b, err := mq.Open(newPath(t), mq.Options{UnsafeNoSync: true, Intercept: func(r mq.Record) error {
		if string(r.Body) == "bad" {
			return errors.New("not that one")
		}
		return nil
	}})
	require.NoError(t, err)
	defer b.Close()
	_, err = b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
	require.NoError(t, err)
	handler := mqhttp.Handler(b, mqhttp.Options{Token: testToken, AllowChanges: true})
	var requests atomic.Int32
	address := urlOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/hello") || requests.Add(1)%2 == 0 {
			handler.ServeHTTP(w, r)
			return
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
		http.Error(w, "the proxy has lost it", http.StatusBadGateway)
	}))
	shell{}.run("send", address, "t", "a").failed(t, exitFailed, `set MQCTL_AUTHORIZATION to "Bearer TOKEN"`)
	t.Setenv("MQCTL_AUTHORIZATION", "Bearer "+testToken)

	piping("a\nb\nbad\nc\n").run("send", address, "t").failed(t, exitFailed, "line 3: not that one (sent 2 messages before it)")
	succeed(t, "send", address, "t", "d", "--unique-key", "D")
	assert.Contains(t, succeed(t, "status", address, "g", "t", "D"), "ready")
	assert.Equal(t, "1 message aborted\n", succeed(t, "abort", address, "t", "D"))
	assert.Contains(t, shell{}.run("wait", address, "g", "t", "D").err, "its state is aborted")
	var bodies []string
	for r, err := range b.Messages(t.Context(), "t", mq.Earliest) {
		require.NoError(t, err)
		bodies = append(bodies, string(r.Body))
	}
	assert.Equal(t, []string{"a", "b"}, bodies)
}
