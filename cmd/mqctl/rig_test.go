package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mq/mq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const realStores = "../../testdata/rocketmq/"

const testToken = "the-token-of-these-tests"

// asCommand makes the test binary act as mqctl, for tests of signals and pipes.
const asCommand = "MQCTL_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// shell is the surroundings of one run.
type shell struct {
	ctx     context.Context
	stdin   io.Reader
	stdout  io.Writer
	columns int // Standard output and error are a terminal of this width.
}

type result struct {
	status   int
	out, err string
}

type duplex struct {
	io.Reader
	io.Writer
}

func (s shell) run(args ...string) result {
	var out, errOut bytes.Buffer
	if s.ctx == nil {
		s.ctx = context.Background()
	}
	if s.stdin == nil {
		s.stdin = strings.NewReader("")
	}
	if s.stdout == nil {
		s.stdout = &out
	}
	a := &app{in: stream{duplex{Reader: s.stdin}, 0}, out: stream{duplex{Writer: s.stdout}, s.columns}, err: stream{&errOut, s.columns}}
	status := a.run(s.ctx, append([]string{}, args...))
	return result{status, out.String(), errOut.String()}
}

func piping(input string) shell { return shell{stdin: strings.NewReader(input)} }

func (s shell) succeed(t *testing.T, args ...string) string {
	t.Helper()
	r := s.run(args...)
	require.Zero(t, r.status, r.err)
	return r.out
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	return shell{}.succeed(t, args...)
}

// failed checks the status, and that the cause is one line.
func (r result) failed(t *testing.T, status int, cause string) {
	t.Helper()
	assert.Equal(t, status, r.status, r.err)
	assert.Contains(t, r.err, cause)
	assert.Regexp(t, `\Amqctl: [^\n]+\n\z`, r.err)
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "test.db") }

// storeOf returns a store with a message in topic t for each line.
func storeOf(t *testing.T, lines string) string {
	path := newPath(t)
	piping(lines).succeed(t, "send", path, "t")
	return path
}

func withBroker(t *testing.T, path string, fn func(*mq.Broker)) {
	b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, b.Close()) }()
	fn(b)
}

// recordsIn reads topic t through the library.
func recordsIn(t *testing.T, path string) (records []mq.Record) {
	withBroker(t, path, func(b *mq.Broker) {
		for r, err := range b.Messages(t.Context(), "t", mq.Earliest) {
			if !errors.Is(err, mq.ErrNotFound) {
				require.NoError(t, err)
				records = append(records, r)
			}
		}
	})
	return records
}

func bodiesIn(t *testing.T, path string) (bodies []string) {
	for _, r := range recordsIn(t, path) {
		bodies = append(bodies, string(r.Body))
	}
	return bodies
}

func decodeLines[T any](t *testing.T, text string) (values []T) {
	for line := range strings.Lines(text) {
		var v T
		require.NoError(t, json.Unmarshal([]byte(line), &v), line)
		values = append(values, v)
	}
	return values
}

func contentOf(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func fileOf(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
