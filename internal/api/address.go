package api

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/mq/mq/internal/socket"
)

// IsURL tells the address of a handler from the path of a store.
func IsURL(where string) bool {
	scheme, _, found := strings.Cut(strings.TrimSpace(where), "://")
	return found && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// newTransport keeps a connection for each request that may be out at once: a consumer has two.
func newTransport() *http.Transport {
	const maxIdle = 1024
	return &http.Transport{MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: 90 * time.Second, DisableCompression: true}
}

// ClientAt returns a client of a handler, given the address of its API or of any view of its page.
// Credentials in the address take the place of authorization. config may be nil.
func ClientAt(address, authorization string, config *tls.Config) (*Client, error) {
	address, _, _ = strings.Cut(strings.TrimSpace(address), "#")
	root, err := url.Parse(address)
	if err != nil || root.Host == "" || root.RawQuery != "" { // err would show a password.
		return nil, invalid("a URL is the address of the queue's page, such as http://localhost:8080/mq/")
	}
	client := &Client{Name: NameOf(address), Authorization: authorization, Transport: newTransport()}
	client.Transport.Proxy, client.Transport.TLSClientConfig = http.ProxyFromEnvironment, config.Clone()
	client.Transport.DialContext = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	client.Transport.TLSHandshakeTimeout = 30 * time.Second
	if root.User != nil {
		password, _ := root.User.Password()
		client.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(root.User.Username()+":"+password))
	}
	prefix := strings.TrimRight(root.EscapedPath(), "/")
	prefix = strings.TrimSuffix(strings.TrimSuffix(prefix, "/index.html"), "/api")
	client.Root, err = url.Parse(root.Scheme + "://" + root.Host + prefix + "/")
	return client, err
}

// NameOf returns a path as it is, and a URL without its password. A user's name alone may be a token, and goes too.
func NameOf(where string) string {
	u, err := url.Parse(strings.TrimSpace(where))
	if err != nil || !IsURL(where) {
		return where
	}
	if password, _ := u.User.Password(); password == "" {
		u.User = nil
	}
	return u.Redacted()
}

// ErrNoSocket reports a store whose process, if it has one, has not called mqhttp.ServeSocket.
var ErrNoSocket = errors.New("no process serves its socket")

// ClientBeside returns a client of the process that has a file open.
func ClientBeside(path string) *Client {
	client := &Client{Name: path, Root: &url.URL{Scheme: "http", Host: "mq", Path: "/"}, Transport: newTransport()}
	client.Transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := socket.Dial(ctx, path)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
			return nil, ErrNoSocket
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("its socket is open only to those who may write the file: %w", fs.ErrPermission)
		}
		return conn, err
	}
	return client
}

// Reach returns why a client of ClientBeside cannot connect, or nil.
func (c *Client) Reach(ctx context.Context) error {
	conn, err := c.Transport.DialContext(ctx, "", "")
	if err != nil {
		return err
	}
	return conn.Close()
}
