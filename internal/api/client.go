package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/mq/mq/internal/errs"
)

var (
	// ErrNoAnswer reports a request that may or may not have had its effect, unless the error also wraps ErrNotSent.
	ErrNoAnswer = errors.New("no answer")
	// ErrNotSent reports one that has not reached the API.
	ErrNotSent = errors.New("not sent")
)

// marked is an error that also wraps some kinds, without their text.
type marked struct {
	error
	kinds []error
}

func mark(err error, kinds ...error) error { return marked{err, kinds} }

func (m marked) Unwrap() []error { return append([]error{m.error}, m.kinds...) }

// Client reaches the API of another process.
type Client struct {
	// Name is what errors call the other side. It has no password.
	Name string
	// Root is the address of the handler, and ends in a slash.
	Root *url.URL
	// Authorization is the value of that header, if any.
	Authorization string
	// Advice says how to give credentials, for an error.
	Advice    string
	Transport *http.Transport
}

// DialAdvice is the Advice of mqhttp.Dial.
const DialAdvice = "set DialOptions.Token"

// RoundTrip sends a request with the client's credentials, and follows no redirect:
// that would turn a change into a GET of some page for signing in.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	if c.Authorization != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", c.Authorization)
	}
	return c.Transport.RoundTrip(r)
}

// do returns the body of an answer of success, which must have a type.
func (c *Client) do(ctx context.Context, to address, in any, contentType string) (io.ReadCloser, error) {
	target, body, err := writeRequest(to, in)
	if err != nil {
		return nil, err
	}
	answer, err := c.send(ctx, to.method, target, bytes.NewReader(body), jsonType, contentType)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return answer, err
}

// send makes a request to a target below api/.
func (c *Client) send(ctx context.Context, method, target string, body io.Reader, bodyType, answerType string) (io.ReadCloser, error) {
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(traced, method, c.Root.String()+"api/"+target, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", bodyType)
	request.Header.Set(clientHeader, "1")
	response, err := c.RoundTrip(request)
	switch {
	case err != nil && !connected.Load():
		return nil, mark(fmt.Errorf("%w from %s: %w", ErrNoAnswer, c.Name, err), ErrNotSent)
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w from %s, which closed the connection; its process may have stopped", ErrNoAnswer, c.Name)
	case err != nil:
		return nil, fmt.Errorf("%w from %s: %w", ErrNoAnswer, c.Name, err)
	case response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), answerType):
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(response)
}

func (c *Client) refusal(response *http.Response) error {
	const maxError = 1 << 20
	if response.StatusCode == http.StatusOK {
		return mark(c.errNotAQueue(), ErrNoAnswer)
	}
	var e Error
	if json.NewDecoder(io.LimitReader(response.Body, maxError)).Decode(&e) == nil && e.Code != "" && e.Message != "" {
		if errors.Is(&e, ErrUnauthorized) {
			e.Message = fmt.Sprintf("%s needs its token, which is missing or wrong; %s, or give it as the URL's password", c.Name, c.Advice)
		}
		return &e
	}
	// The answer is a proxy's, or another server's.
	answered := func(advice string) error { return fmt.Errorf("%s answered %q; %s", c.Name, response.Status, advice) }
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status/100 == 3:
		return answered("check the address, and the credentials in it, or " + c.Advice)
	case status == http.StatusRequestEntityTooLarge:
		return mark(answered("raise the limit of its proxy"), errs.TooLarge)
	case status/100 == 4:
		return mark(answered("give the address of the queue's page"), ErrNoAnswer, ErrNotSent)
	}
	return mark(answered("the queue behind it may have stopped"), ErrNoAnswer)
}

func (c *Client) decode(body io.Reader, out any) error {
	text, err := io.ReadAll(body)
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	} else if err != nil {
		return c.errCutShort(err)
	} else if json.Unmarshal(text, out) != nil {
		return c.errNotAQueue()
	}
	return nil
}

func (c *Client) errCutShort(cause error) error {
	return fmt.Errorf("%w from %s, or only part of one: %w", ErrNoAnswer, c.Name, cause)
}

func (c *Client) errNotAQueue() error {
	return fmt.Errorf("the answer from %s is not that of a queue; give the address of the queue's page", c.Name)
}
