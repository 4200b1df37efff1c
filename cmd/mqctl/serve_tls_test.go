//go:build unix

package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/internal/testcert"
	"github.com/mq/mq/mqtest"
)

func pemFiles(t *testing.T) (pair *tls.Certificate, cert, key string) {
	pair, err := testcert.Loopback()
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	require.NoError(t, err)
	cert, key = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	require.NoError(t, os.WriteFile(cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw}), 0o600))
	require.NoError(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	return pair, cert, key
}

// isServed asks for the cluster's brokers, in TLS unless config is nil.
func isServed(t *testing.T, addr string, config *tls.Config) bool {
	socket, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer socket.Close()
	if config != nil {
		socket = tls.Client(socket, config)
	}
	request, err := (&frame.Command{Code: 106}).Append(nil)
	require.NoError(t, err)
	if _, err := socket.Write(request); err != nil {
		return false
	}
	response, err := frame.Read(socket)
	return err == nil && response.Code == 0
}

func TestServeTakesTLSFiles(t *testing.T) {
	pair, cert, key := pemFiles(t)
	anonymous := mqtest.ClientTLS(t)
	anonymous.ServerName = "localhost"
	certified := anonymous.Clone()
	certified.Certificates = []tls.Certificate{*pair}
	for flag, want := range map[string][]bool{
		"--require-tls=false":     {true, true, true},
		"--require-tls":           {false, true, true},
		"--tls-client-ca=" + cert: {false, false, true},
	} {
		output, stop := background(t, "serve", newPath(t), "--json", "--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key, flag)
		addr := decodeLines[map[string]string](t, nextOutput(t, output))[0]["address"]
		assert.Equal(t, want, []bool{isServed(t, addr, nil), isServed(t, addr, anonymous), isServed(t, addr, certified)}, flag)
		stop()
	}
}

func TestServeRefusesBadTLSFilesBeforeItCreatesAStore(t *testing.T) {
	_, cert, key := pemFiles(t)
	for cause, flags := range map[string][]string{
		"needs both":         {"--require-tls"},
		"--tls-key":          {"--tls-cert", cert},
		"switched":           {"--tls-cert", key, "--tls-key", cert},
		"has no certificate": {"--tls-cert", cert, "--tls-key", key, "--tls-client-ca", key},
	} {
		path := newPath(t)
		assert.Contains(t, shell{}.run(append([]string{"serve", path, "--listen", "127.0.0.1:0"}, flags...)...).err, cause)
		assert.NoFileExists(t, path)
	}
}
