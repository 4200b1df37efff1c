package mqhttp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link/client"
	"github.com/mq/mq/internal/remote"
)

// ErrUnreachable reports a call that has changed nothing, because the server could not be reached.
var ErrUnreachable = remote.ErrUnreachable

// DialOptions configure a Client. The zero value suits a store's socket.
type DialOptions struct {
	// Token is that of the handler's [Options]. It may be given as the URL's password instead.
	Token string

	// Authorization is the whole value of that header, for a handler with Authorize. Set it instead of Token.
	Authorization string

	// TLS configures an https connection, as with a private authority or a client certificate.
	// With any other address it is ErrInvalid.
	TLS *tls.Config

	// RetryFor is how long a call is repeated while the server cannot be reached. The default
	// is 30 seconds, and it can be at most 5 minutes. Receiving, Wait and SendEvery never give up.
	// It does not cut short a try that is under way, which ends after 10 seconds of silence.
	RetryFor time.Duration

	// Logger gets panics, outages and the failures that no call can return. The default is slog.Default().
	Logger *slog.Logger
}

// longestRetry is well within the ten minutes for which a store knows a repeated send.
const longestRetry = 5 * time.Minute

// Client is an [mq.Conn] to a store that another process serves. Its Producers and Consumers
// are those of a Broker, without Update and SendInTransaction.
//
// Sends that are made at about the same time share a request and a commit, and keep their order.
// One whose reply is lost is repeated, and is stored once even if the server has been killed
// meanwhile. If the outcome is still unknown after RetryFor, or just after the context has ended,
// the send gives [mq.ErrFailed]. Unlike a Broker, the Client stays usable after that.
//
// The Client renews a consumer's leases. They lapse, and running handlers spend their attempt, once
// the server has not heard from it for its AckTimeout, taken as at least 2 and at most 20 seconds.
// After that, or after a restart of the server, the handlers' contexts end with [mq.ErrStale], their
// messages are delivered again, and the consumer joins again by itself. A message whose last attempt
// lapses so gets that attempt again, alone in its group, since another may have killed the worker.
//
// A consumer whose handlers are quick reads about 10 ms of work ahead. That spends no attempt,
// and goes back to the group if it is not begun within 50 ms. Abort, Abandon, Seek and Pause
// return once such a worker knows of them, or after 250 ms if it is silent.
type Client struct {
	conn  mq.Conn
	store *client.Client
}

var _ mq.Conn = (*Client)(nil)

// Dial connects to the URL of a [Handler], or to the path of a store whose process has called
// [ServeSocket]. Sending, consuming and Abort need [Options.AllowChanges].
//
// Dial tries once, and gives [ErrUnreachable] if no server answers. It follows no redirect. ctx counts only for Dial.
func Dial(ctx context.Context, urlOrStorePath string, opts DialOptions) (*Client, error) {
	if opts.RetryFor < 0 || opts.RetryFor > longestRetry {
		return nil, errs.New(errs.Invalid, "RetryFor is %v; it must be from 0 to %v", opts.RetryFor, longestRetry)
	}
	to, err := opts.reach(urlOrStorePath)
	if err != nil {
		return nil, err
	}
	to.Advice = api.DialAdvice
	logger := cmp.Or(opts.Logger, slog.Default())
	store, err := client.Dial(ctx, to, cmp.Or(opts.RetryFor, 30*time.Second), logger)
	if err != nil {
		return nil, err
	}
	conn, err := remote.Connect(new(mq.Broker), store, remote.Options{Name: "mqhttp.Dial", MaxMessageSize: store.MaxMessageSize, Logger: logger})
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &Client{conn, store}, nil
}

func (o DialOptions) reach(where string) (*api.Client, error) {
	switch {
	case strings.ContainsFunc(o.Token+o.Authorization, unicode.IsControl):
		return nil, errs.New(errs.Invalid, "the token has a control character, such as a newline")
	case o.Token != "" && o.Authorization != "":
		return nil, errs.New(errs.Invalid, "Token and Authorization are both set")
	case o.TLS != nil && !strings.HasPrefix(strings.ToLower(strings.TrimSpace(where)), "https://"):
		return nil, errs.New(errs.Invalid, "TLS is set, and only a URL that starts with https:// is encrypted")
	case api.IsURL(where) && o.Token != "":
		return api.ClientAt(where, "Bearer "+o.Token, o.TLS)
	case api.IsURL(where):
		return api.ClientAt(where, o.Authorization, o.TLS)
	case where == "" || strings.Contains(where, "://"):
		return nil, errs.New(errs.Invalid, "Dial needs the path of a store, or a URL that starts with http:// or https://")
	}
	path, err := filepath.Abs(where) // The working directory may change before the next connection.
	return api.ClientBeside(path), err
}

// NewProducer is [mq.Broker.NewProducer].
func (c *Client) NewProducer(opts mq.ProducerOptions) (*mq.Producer, error) {
	return c.conn.NewProducer(opts)
}

// NewConsumer is [mq.Broker.NewConsumer].
func (c *Client) NewConsumer(opts mq.ConsumerOptions) (*mq.Consumer, error) {
	return c.conn.NewConsumer(opts)
}

// Status is [mq.Broker.Status].
func (c *Client) Status(ctx context.Context, group, topic, idOrUniqueKey string) (mq.Status, error) {
	return c.store.Status(ctx, group, topic, idOrUniqueKey)
}

// Wait is [mq.Broker.Wait]. It goes on waiting through a restart of the server.
func (c *Client) Wait(ctx context.Context, group, topic, idOrUniqueKey string) (mq.Status, error) {
	return c.store.Wait(ctx, group, topic, idOrUniqueKey)
}

// Abort is [mq.Broker.Abort]. Like a send, it is repeated after a lost reply and takes effect once.
func (c *Client) Abort(ctx context.Context, topic, idOrUniqueKey string) error {
	return c.store.Abort(ctx, topic, idOrUniqueKey)
}

// Shutdown is [mq.Broker.Shutdown], for this Client's consumers. Once ctx has ended, it waits at most a second more for the server.
func (c *Client) Shutdown(ctx context.Context) error { return c.conn.Shutdown(ctx) }

// Close is [mq.Broker.Close], and leaves the server running. If that is away, it waits up to RetryFor for
// accepted sends, and gives [mq.ErrFailed] for answers that it could not deliver, whose messages come again.
func (c *Client) Close() error { return c.conn.Close() }
