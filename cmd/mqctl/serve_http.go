package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// httpService is the page and the API, as 'mqctl serve' has them on a port.
type httpService struct {
	address, tokenFile string
	token              string
	at                 *net.TCPAddr
	tls                *tls.Config // nil for plain HTTP
}

// prepare checks the flags, before a store is created.
func (h *httpService) prepare(config *tls.Config, insecure bool) (err error) {
	const minToken = 16
	h.token, h.tls = os.Getenv("MQCTL_TOKEN"), config
	if h.tokenFile != "" {
		text, err := os.ReadFile(h.tokenFile)
		if err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		h.token = string(text)
	}
	h.token = strings.TrimSpace(h.token)
	h.at, err = net.ResolveTCPAddr("tcp", h.address)
	switch {
	case err != nil:
		return fmt.Errorf("%w (see --http)", err)
	case len(h.token) < minToken || strings.ContainsFunc(h.token, func(c rune) bool { return c < ' ' || c > '~' }):
		return fmt.Errorf("--http needs a token of at least %d printable ASCII characters, in --token-file or MQCTL_TOKEN; 'openssl rand -hex 16' makes one", minToken)
	case config == nil && !h.at.IP.IsLoopback() && !insecure:
		return fmt.Errorf("%s is not a loopback address, and the token would travel unencrypted; give --tls-cert and --tls-key, or --insecure", h.address)
	}
	return nil
}

// start serves a broker until stop is called, and returns its URL.
func (h *httpService) start(b *mq.Broker, maxMessageSize int, logger *slog.Logger) (url string, stop func() error, _ error) {
	var l net.Listener
	l, err := net.ListenTCP("tcp", h.at)
	if err != nil {
		return "", nil, fmt.Errorf("%w (see --http)", err)
	}
	url = "http://" + l.Addr().String() + "/"
	if h.tls != nil {
		l, url = tls.NewListener(l, h.tls), "https://"+l.Addr().String()+"/"
	}
	server := &http.Server{
		Handler:           mqhttp.Handler(b, mqhttp.Options{Token: h.token, AllowChanges: true, MaxRequestBytes: max(32<<20, 2*int64(maxMessageSize))}),
		ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP server has stopped", "error", err)
		}
	}()
	return url, server.Close, nil
}
