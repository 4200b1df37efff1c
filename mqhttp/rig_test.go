package mqhttp_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// rig is a broker on a real file, behind a handler under a prefix.
type rig struct {
	*mq.Broker
	t       testing.TB
	path    string
	p       *mq.Producer
	handler http.Handler
}

func newRig(t testing.TB) *rig {
	return openRig(t, filepath.Join(t.TempDir(), "queue.db"), mq.Options{})
}

func openRig(t testing.TB, path string, opts mq.Options) *rig {
	opts.UnsafeNoSync, opts.Logger = true, slog.New(slog.DiscardHandler)
	b, err := mq.Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	r := &rig{Broker: b, t: t, path: path}
	if !opts.ReadOnly {
		r.p, err = b.NewProducer(mq.ProducerOptions{})
		require.NoError(t, err)
	}
	return r.with(mqhttp.Options{AllowChanges: true})
}

func everybody(*http.Request) bool { return true }

// with returns the same broker behind another handler, which lets everybody in.
func (r *rig) with(opts mqhttp.Options) *rig {
	opts.Authorize = everybody
	return r.guardedBy(opts)
}

// guardedBy returns the same broker behind a handler with just these options.
func (r *rig) guardedBy(opts mqhttp.Options) *rig {
	other := *r
	other.handler = http.StripPrefix("/mq", mqhttp.Handler(r.Broker, opts))
	return &other
}

// request takes a line such as "GET topics", and headers as names and values.
func (r *rig) request(line, body string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	if !strings.HasPrefix(target, "/") {
		target = "/mq/api/" + target
	}
	request := httptest.NewRequestWithContext(r.t.Context(), method, target, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, request)
	return response
}

// object is JSON as a client without the package's types sees it.
type object map[string]any

func (o object) text(name string) string {
	text, _ := o[name].(string)
	return text
}

func (o object) child(name string) object { return o[name].(map[string]any) }

func (o object) list(name string) (items []object) {
	for _, item := range o[name].([]any) {
		items = append(items, item.(map[string]any))
	}
	return items
}

func column(items []object, name string) []string {
	values := []string{}
	for _, item := range items {
		values = append(values, item.text(name))
	}
	return values
}

func (r *rig) expect(status int, line, body string) (answer object) {
	r.t.Helper()
	response := r.request(line, body)
	require.Equal(r.t, status, response.Code, "%s: %s", line, response.Body)
	require.Equal(r.t, "application/json", response.Header().Get("Content-Type"))
	require.NoError(r.t, json.Unmarshal(response.Body.Bytes(), &answer))
	return answer
}

func (r *rig) get(target string) object {
	r.t.Helper()
	return r.expect(http.StatusOK, "GET "+target, "")
}

func (r *rig) post(target, format string, args ...any) object {
	r.t.Helper()
	return r.expect(http.StatusOK, "POST "+target, fmt.Sprintf(format, args...))
}

// all follows a list, whose target has a query, to its end.
func (r *rig) all(target string) (items []object) {
	r.t.Helper()
	for after := ""; ; {
		page := r.get(target + "&after=" + url.QueryEscape(after))
		items, after = append(items, page.list("items")...), page.text("next")
		if after == "" {
			return items
		}
	}
}

func (r *rig) send(topic string, bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		_, err := r.p.Send(r.t.Context(), mq.Message{Topic: topic, Body: []byte(body)})
		require.NoError(r.t, err)
	}
}

// fail has a group receive some messages and fail each.
func (r *rig) fail(opts mq.ConsumerOptions, n int) {
	r.t.Helper()
	c, err := r.NewConsumer(opts)
	require.NoError(r.t, err)
	defer c.Close()
	for range n {
		d, err := c.Receive(r.t.Context())
		require.NoError(r.t, err)
		require.NoError(r.t, d.Nack(errors.New("<b>no</b>")))
	}
	require.NoError(r.t, r.Flush(r.t.Context()))
}

// receive gives group g messages of topic t.
func (r *rig) receive(fields string) []object {
	r.t.Helper()
	return r.post("groups/g/receive", `{"topic": "t"%s}`, fields).list("items")
}

// answer returns whether the receipt was still good.
func (r *rig) answer(delivery object, fields string) bool {
	r.t.Helper()
	return len(r.post("answers", `{"answers": [{"receipt": %q, %s}]}`, delivery.text("receipt"), fields)["stale"].([]any)) == 0
}

// sendToEach makes topics of one message each, in one commit.
func (r *rig) sendToEach(topics []string) {
	require.NoError(r.t, r.Update(r.t.Context(), func(tx *mq.Tx) (err error) {
		for _, topic := range topics {
			err = errors.Join(err, r.p.SendTx(tx, mq.Message{Topic: topic, Body: []byte("x")}))
		}
		return err
	}))
}
