package bridge_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/internal/conformance"
	"github.com/mq/mq/mqtest"
)

// With these, the tests of Dial use a real cluster: the loopback address of its name server,
// and a program that kills its broker and starts it again.
const nameServerVariable, restartVariable = "MQ_TEST_NAME_SERVER", "MQ_TEST_RESTART"

func dialQuietly(address string) (mq.Conn, error) {
	return bridge.Dial(context.Background(), bridge.DialOptions{NameServers: []string{address}, Logger: slog.New(slog.DiscardHandler)})
}

func hasRealCluster() bool { return os.Getenv(nameServerVariable) != "" }

// startServer returns the real cluster if there is one, and otherwise a server of its own.
func startServer(t *testing.T, _ ...string) conformance.Server {
	if address := os.Getenv(nameServerVariable); address != "" {
		parsed, err := netip.ParseAddrPort(address)
		require.NoError(t, err)
		require.True(t, parsed.Addr().IsLoopback(), "%s must be a loopback address", nameServerVariable)
		server := conformance.Server{Address: address}
		if program := os.Getenv(restartVariable); program != "" {
			server.Restart = func() { require.NoError(t, exec.Command(program).Run()) }
		}
		return server
	}
	b := mqtest.New(t)
	s := serveAt(t, b, "127.0.0.1:0")
	address := s.Addr()
	return conformance.Server{Address: address, Restart: func() {
		require.NoError(t, s.Close())
		s = serveAt(t, b, address)
	}}
}

func TestAClusterConforms(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Dial: dialQuietly, Start: startServer, Patience: 2 * patience, Lacks: []string{
		"Message.DedupKey", "Message.UniqueKey", "Message.Replace", "ProducerOptions.CheckInterval", "ProducerOptions.MaxChecks",
		"ConsumerOptions.KeepFilter", "ConsumerOptions.KeyConcurrency", "ConsumerOptions.KeyRate", "SendEvery", "Save",
	}})
}

// site is a cluster, and names that no other test uses there.
type site struct {
	t                     *testing.T
	ctx                   context.Context
	address, topic, group string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return siteAt(t, startServer(t).Address)
}

func siteAt(t *testing.T, address string) *site {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	name := rand.Text()[:10]
	return &site{t, ctx, address, "t" + name, "g" + name}
}

func (s *site) dial() mq.Conn {
	conn, err := dialQuietly(s.address)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *site) message(body string) mq.Message { return s.keyed("", body) }

func (s *site) keyed(key, body string) mq.Message {
	return mq.Message{Topic: s.topic, Body: []byte(body), OrderKey: key}
}

func (s *site) send(conn mq.Conn, messages ...mq.Message) {
	s.t.Helper()
	p, err := conn.NewProducer(mq.ProducerOptions{})
	require.NoError(s.t, err)
	defer p.Close()
	for _, m := range messages {
		_, err := p.Send(s.ctx, m)
		require.NoError(s.t, err)
	}
}

// consumer joins the site's group on its topic, unless the options name others.
func (s *site) consumer(conn mq.Conn, opts mq.ConsumerOptions) *mq.Consumer {
	s.t.Helper()
	opts.Group = cmp.Or(opts.Group, s.group)
	if opts.Topics == nil {
		opts.Topic = cmp.Or(opts.Topic, s.topic)
	}
	c, err := conn.NewConsumer(opts)
	require.NoError(s.t, err)
	return c
}

func (s *site) receive(c *mq.Consumer) *mq.Delivery {
	s.t.Helper()
	d, err := c.Receive(s.ctx)
	require.NoError(s.t, err)
	return d
}

// bodies receives and acks n messages.
func (s *site) bodies(c *mq.Consumer, n int) (bodies []string) {
	s.t.Helper()
	for range n {
		d := s.receive(c)
		require.NoError(s.t, d.Ack())
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}
