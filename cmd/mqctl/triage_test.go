package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// failingStore serves a store, and returns its URL and a function with which group g fails one more order.
func failingStore(t *testing.T) (url string, fail func(cause error)) {
	b, err := mq.Open(filepath.Join(t.TempDir(), "shop.db"), mq.Options{UnsafeNoSync: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	server := httptest.NewServer(mqhttp.Handler(b, mqhttp.Options{Token: testToken, AllowChanges: true}))
	t.Cleanup(server.Close)
	p, err := b.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t", Backoff: []time.Duration{time.Hour}})
	require.NoError(t, err)
	orders := 0
	return strings.Replace(server.URL, "//", "//ann:"+testToken+"@", 1), func(cause error) {
		orders++
		order := fmt.Sprint("A-", orders)
		_, err := p.Send(t.Context(), mq.Message{Topic: "t", Keys: []string{order}, Body: []byte(order)})
		assert.NoError(t, err)
		d, err := c.Receive(t.Context())
		assert.NoError(t, err)
		assert.NoError(t, d.Nack(fmt.Errorf("order %s: %w", order, cause)))
		assert.NoError(t, b.Flush(t.Context()))
	}
}

// person answers a question on a terminal, after something has happened meanwhile.
type person struct {
	meanwhile func()
	answer    string
}

func (p person) Read(to []byte) (int, error) {
	p.meanwhile()
	return copy(to, p.answer+"\n"), io.EOF
}

func (p person) run(t *testing.T, args ...string) result {
	var out, errOut bytes.Buffer
	a := &app{in: stream{duplex{Reader: p}, 80}, out: stream{&out, 80}, err: stream{&errOut, 80}}
	status := a.run(t.Context(), args)
	return result{status, out.String(), errOut.String()}
}

func TestDeadLettersByError(t *testing.T) {
	url, fail := failingStore(t)
	declined, timeout := mq.Permanent(errors.New("declined")), mq.Permanent(errors.New("timeout"))
	for _, cause := range []error{declined, timeout, timeout} {
		fail(cause)
	}
	assert.Equal(t, "COUNT  PATTERN\n    2  order *: timeout\n    1  order *: declined\n", succeed(t, "dlq", "errors", url, "g"))
	assert.Equal(t, "A-3\n", succeed(t, "dlq", "list", url, "g", "--error", "TIME", "--key", "A-3", "--raw"))

	discard := []string{"dlq", "discard", url, "g", "--pattern", "order *: timeout"}
	assert.Equal(t, exitFailed, person{func() {}, ""}.run(t, discard...).status)
	assert.Equal(t, result{0, "2 dead letters discarded\n", "discard 2 dead letters? [y/N] "}, person{func() { fail(timeout) }, "y"}.run(t, discard...))

	counted := strings.Fields(succeed(t, "dlq", "redrive", url, "g", "--error", "declined", "--dry-run"))
	fail(declined)
	assert.Equal(t, "1 dead letter redriven\n", succeed(t, "dlq", "redrive", url, "g", "--error", "declined", "--through", counted[len(counted)-1]))
	shell{}.run("dlq", "discard", url, "g", "--all", "--error", "").failed(t, exitUsage, "it is empty")
	assert.Equal(t, "A-4\nA-5\n", succeed(t, "dlq", "list", url, "g", "--raw"))
}

func TestRetryByError(t *testing.T) {
	url, fail := failingStore(t)
	timeout := errors.New("timeout")
	for _, cause := range []error{timeout, errors.New("refused"), timeout} {
		fail(cause)
	}
	assert.Equal(t, "COUNT  PATTERN\n    2  order *: timeout\n    1  order *: refused\n", succeed(t, "pending", "errors", url, "g", "--state", "retrying"))
	assert.Equal(t, "3 messages would be retried\n", succeed(t, "pending", "retry", url, "g", "--all", "--dry-run"))
	retried := person{func() { fail(timeout) }, "yes"}.run(t, "pending", "retry", url, "g", "--error", "timeout")
	assert.Equal(t, result{0, "2 messages retried\n", "retry 2 messages? [y/N] "}, retried)
	assert.Equal(t, "A-2\nA-4\n", succeed(t, "pending", "list", url, "g", "--state", "retrying", "--raw"))
	assert.Equal(t, "1 message retried\n", succeed(t, "pending", "retry", url, "g", "--key", "A-4"))
}
