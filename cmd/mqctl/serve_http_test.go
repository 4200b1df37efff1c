//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqtest"
)

func TestServeHasTheAPIOnAPortWithATokenAndTLS(t *testing.T) {
	_, cert, key := pemFiles(t)
	path, tokenFile := newPath(t), filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte(testToken+"\n"), 0o600))
	output, stop := background(t, "serve", path, "--json", "--http", "127.0.0.1:0", "--token-file", tokenFile, "--tls-cert", cert, "--tls-key", key)
	served := decodeLines[map[string]string](t, nextOutput(t, output))[0]
	assert.NotContains(t, served, "address", "RocketMQ's port has no token")

	opts := mqhttp.DialOptions{TLS: mqtest.ClientTLS(t)}
	_, err := mqhttp.Dial(t.Context(), served["url"], opts)
	assert.ErrorContains(t, err, "needs its token")
	opts.Token = testToken
	_, err = mqhttp.Dial(t.Context(), strings.Replace(served["url"], "https", "http", 1), opts)
	assert.Error(t, err)
	client, err := mqhttp.Dial(t.Context(), served["url"], opts)
	require.NoError(t, err)
	p, err := client.NewProducer(mq.ProducerOptions{})
	require.NoError(t, err)
	require.NoError(t, p.SendOneway(t.Context(), mq.Message{Topic: "t", Body: []byte("a")}))
	require.NoError(t, client.Close())
	assert.Equal(t, "a\n", succeed(t, "consume", path, "t", "-g", "g", "--raw"))
	assert.Zero(t, stop().status)
}

func TestServeRefusesUnsafeHTTPBeforeItCreatesAStore(t *testing.T) {
	// The directory is missing, so that nothing would listen even if the flags were let through.
	path := filepath.Join(t.TempDir(), "missing", "q.db")
	t.Setenv("MQCTL_TOKEN", "short")
	shell{}.run("serve", path, "--http", "127.0.0.1:0").failed(t, exitFailed, "needs a token")
	t.Setenv("MQCTL_TOKEN", testToken)
	shell{}.run("serve", path, "--http", ":0").failed(t, exitFailed, "unencrypted")
	shell{}.run("serve", path, "--http", "127.0.0.1:0", "--credentials", "keys").failed(t, exitUsage, "only with --listen")
	shell{}.run("serve", path, "--token-file", "token").failed(t, exitFailed, "is for --http")
}
