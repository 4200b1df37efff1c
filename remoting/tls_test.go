package remoting_test

import (
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/internal/testcert"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

func withTLS(t *testing.T, opts remoting.Options) remoting.Options {
	cert, err := testcert.Loopback()
	require.NoError(t, err)
	opts.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}}
	return opts
}

func (r *rig) tlsSocket(certs ...tls.Certificate) *tls.Conn {
	config := mqtest.ClientTLS(r)
	config.ServerName, config.Certificates = "localhost", certs
	return tls.Client(r.socket(), config)
}

func TestTLSAndPlainClientsShareAPort(t *testing.T) {
	simulate(t, withTLS(t, none), func(r *rig) {
		secure, plain := newClient(r.T, r.tlsSocket()), r.dial()
		large := strings.Repeat("x", 1<<20)
		secure.ok(send, to("t"), large)
		plain.ok(send, to("t"), "plain")
		assert.Equal(r, []string{large}, bodies(r, plain.ok(pull, from("t", 0), "")))
		assert.Equal(r, []string{large}, bodies(r, secure.ok(pull, from("t", 0), "")))
		assert.Equal(r, []string{"plain"}, bodies(r, secure.ok(pull, from("t", 1), "")))
		secure.join("a", "t")
		assert.Equal(r, []int32{rebalance}, secure.notices())
	})
}

func TestRequireTLSTellsAPlainClientWhy(t *testing.T) {
	var w warnings
	opts := withTLS(t, w.options())
	opts.RequireTLS = true
	simulate(t, opts, func(r *rig) {
		plain := r.dial()
		refusal := plain.call(send, to("t"), "plain")
		assert.EqualValues(r, 16, refusal.Code)
		assert.Contains(r, refusal.Remark, "this server requires it")
		assert.Contains(r, w.take(), "does not use TLS")
		plain.start(send, to("t"), "again")
		time.Sleep(2 * time.Second)
		assert.False(r, plain.connected())

		newClient(r.T, r.tlsSocket()).ok(send, to("t"), "secure")
		assert.Equal(r, []string{"secure"}, r.stored("t"))
	})
}

func TestClientCertificates(t *testing.T) {
	var w warnings
	opts := withTLS(t, w.options())
	opts.RequireTLS, opts.TLS.ClientAuth, opts.TLS.ClientCAs = true, tls.RequireAndVerifyClientCert, mqtest.ClientTLS(t).RootCAs
	simulate(t, opts, func(r *rig) {
		assert.False(r, newClient(r.T, r.tlsSocket()).connected())
		assert.Contains(r, w.take(), "the TLS handshake failed")
		newClient(r.T, r.tlsSocket(opts.TLS.Certificates...)).ok(send, to("t"), "x")
	})
}

func TestTLSOptionsThatCannotWorkAreRefused(t *testing.T) {
	bypassable := withTLS(t, none)
	bypassable.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	for cause, opts := range map[string]remoting.Options{
		"RequireTLS needs TLS": {RequireTLS: true},
		"has no certificate":   {TLS: &tls.Config{}},
		"set RequireTLS":       bypassable,
	} {
		_, err := remoting.Listen(mqtest.New(t), "", opts)
		assert.ErrorIs(t, err, mq.ErrInvalid)
		assert.ErrorContains(t, err, cause)
	}
}

func TestTLSClientMayPauseButNotStall(t *testing.T) {
	var w warnings
	simulate(t, withTLS(t, w.options()), func(r *rig) {
		socket, large := r.tlsSocket(), strings.Repeat("x", 1<<20)
		exchange := func(cmd *frame.Command) *frame.Command {
			request := encode(r.T, cmd)
			for _, half := range [][]byte{request[:len(request)/2], request[len(request)/2:]} {
				_, err := socket.Write(half)
				require.NoError(r, err)
				time.Sleep(10 * time.Second)
			}
			response, err := frame.Read(socket)
			require.NoError(r, err)
			return response
		}
		assert.Zero(r, exchange(&frame.Command{Code: send, Fields: to("t"), Body: []byte(large)}).Code)
		assert.Equal(r, []string{large}, bodies(r, exchange(&frame.Command{Code: pull, Fields: from("t", 0)})))
		assert.Empty(r, w.take())

		_, err := socket.Write(encode(r.T, &frame.Command{Code: pull, Fields: from("t", 0)}))
		require.NoError(r, err)
		for range 4 { // One record of TLS at a time
			time.Sleep(9 * time.Second)
			_, err = io.CopyN(io.Discard, socket, 16<<10)
		}
		assert.Error(r, err)
		assert.Contains(r, w.take(), "did not read its frames within 30s")
	})
}

func TestHandshakeThatStallsHoldsNothingUp(t *testing.T) {
	var w warnings
	simulate(t, withTLS(t, w.options()), func(r *rig) {
		stalled := r.dial()
		stalled.write([]byte("\x16\x03\x01"))
		r.dial().ok(send, to("t"), "x")
		time.Sleep(31 * time.Second)
		assert.False(r, stalled.connected())
		assert.Contains(r, w.take(), "the TLS handshake failed")

		r.dial().write([]byte("\x16\x03\x01"))
		synctest.Wait()
		start := time.Now()
		require.NoError(r, r.server.Close())
		assert.Zero(r, time.Since(start))
		assert.Empty(r, w.take())
	})
}

func TestOtherProtocolsAreRefusedInsideTLS(t *testing.T) {
	simulate(t, withTLS(t, none), func(r *rig) {
		socket := r.tlsSocket()
		_, err := socket.Write([]byte("GET / HTTP/1.1\r\n\r\n"))
		require.NoError(r, err)
		response, err := io.ReadAll(socket)
		require.NoError(r, err)
		assert.Contains(r, string(response), "400 Bad Request")
	})
}
