package mqhttp_test

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeListener accepts connections in memory, whose deadlines follow a bubble's clock.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// ask sends a request to a real server, and returns a function that reads the answer.
func ask(t *testing.T, server *http.Server, line, body string) (answer func() (*http.Response, error)) {
	l := make(pipeListener)
	go server.Serve(l) //nolint:errcheck // It returns when the server is closed.
	client, served := net.Pipe()
	l <- served
	t.Cleanup(func() { server.Close() })
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "http://queue/mq/api/"+target, strings.NewReader(body))
	require.NoError(t, err)
	require.NoError(t, request.Write(client))
	return func() (*http.Response, error) { return http.ReadResponse(bufio.NewReader(client), request) }
}

const lastChance = `{"topic": "t", "wait": "1m", "ackTimeout": "20s", "maxAttempts": 1}`

// requireUnspent lets any lease lapse, and checks that the message then still has its only attempt.
func (r *rig) requireUnspent() {
	r.t.Helper()
	time.Sleep(time.Hour)
	require.Empty(r.t, r.all("groups/g/dead?"))
	require.Subset(r.t, r.receive("")[0], object{"body": "tea", "attempt": 1.0})
}

func TestALongPollEndsWithinTheWriteTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.post("topics/t/messages", `{"messages": [{"body": "tea", "delay": "30s"}]}`)
		response, err := ask(t, &http.Server{Handler: r.handler, WriteTimeout: 10 * time.Second}, "POST groups/g/receive", lastChance)()
		require.NoError(t, err)
		defer response.Body.Close()
		var answer object
		require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
		assert.Empty(t, answer.list("items"))
		r.requireUnspent()
	})
}

func TestALongPollThatMiddlewareEndsSpendsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.post("topics/t/messages", `{"messages": [{"body": "tea", "delay": "30s"}]}`)
		response, err := ask(t, &http.Server{Handler: http.TimeoutHandler(r.handler, 10*time.Second, "")}, "POST groups/g/receive", lastChance)()
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		r.requireUnspent()
	})
}

func TestAnAnswerThatIsNeverReadSpendsNoAttempt(t *testing.T) {
	for _, writeTimeout := range []time.Duration{0, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.send("t", "tea")
			ask(t, &http.Server{Handler: r.handler, WriteTimeout: writeTimeout}, "POST groups/g/receive", lastChance)
			r.requireUnspent()
		})
	}
}

func TestAnAnswerThatCannotBeWrittenIsReleasedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.send("t", "tea")
		r.piped(httptest.NewRequest(http.MethodPost, "/mq/api/groups/g/receive", strings.NewReader(lastChance))).Close()
		synctest.Wait()
		assert.Subset(t, r.receive("")[0], object{"body": "tea", "attempt": 1.0})
	})
}

func TestABackupOutlastsTheWriteTimeoutButNotAClientThatStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.sendNoise(100_000)
		download := func(pause time.Duration) io.Reader {
			response, err := ask(t, &http.Server{Handler: r.handler, WriteTimeout: time.Second}, "GET backup", "")()
			require.NoError(t, err)
			t.Cleanup(func() { response.Body.Close() })
			time.Sleep(pause)
			return response.Body
		}
		requireWholeBackup(t, download(time.Minute))
		stopped := download(time.Hour)
		assert.Zero(t, r.copiesOnDisk())
		_, err := io.ReadAll(stopped)
		assert.Error(t, err)
	})
}
