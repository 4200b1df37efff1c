package remoting_test

import (
	"crypto/tls"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func TestOtherProtocolsAreLoggedByName(t *testing.T) {
	var w warnings
	simulate(t, w.options(), func(r *rig) {
		for start, name := range map[string]string{"\x16\x03\x01\x02": "TLS", "PRI * HTTP/2.0\r\n": "gRPC", "GET / HTTP/1.1\r\n": "HTTP"} {
			r.dial().write([]byte(start))
			assert.Contains(r, w.take(), "the client speaks "+name)
		}
	})
}

func TestOtherProtocolsAreRefusedInTheirOwnTerms(t *testing.T) {
	s, err := remoting.Listen(mqtest.New(t), "", none)
	require.NoError(t, err)
	defer s.Close()
	addr := s.Addr()
	_, err = tls.Dial("tcp", addr, nil)
	assert.ErrorContains(t, err, "remote error: tls: handshake failure")

	var http2 http.Protocols
	http2.SetUnencryptedHTTP2(true)
	_, err = (&http.Client{Transport: &http.Transport{Protocols: &http2}}).Get("http://" + addr)
	assert.ErrorContains(t, err, "PROTOCOL_ERROR")

	response, err := (&http.Client{Transport: &http.Transport{}}).Get("http://" + addr)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(text), "this server speaks only RocketMQ's remoting protocol")
}
