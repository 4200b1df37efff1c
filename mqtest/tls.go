package mqtest

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/mq/mq/internal/testcert"
)

// ClientTLS returns a configuration that trusts the certificate of this package's
// servers, for a client that verifies it. RocketMQ's own clients do not by default,
// and need only their TLS turned on.
func ClientTLS(t testing.TB) *tls.Config {
	t.Helper()
	cert, err := testcert.Loopback()
	check(t, "ClientTLS", err)
	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	return &tls.Config{RootCAs: roots}
}

func serverTLS() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return testcert.Loopback() }}
}
