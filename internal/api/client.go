package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// ErrNoAnswer reports a request that may or may not have had its effect.
var ErrNoAnswer = errors.New("no answer")

// Client reaches the API of another process.
type Client struct {
	// Name is what errors call the other side. It has no password.
	Name string
	// Root is the address of the handler, and ends in a slash.
	Root *url.URL
	// Authorization is the value of that header, if any.
	Authorization string
	Transport     *http.Transport
}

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
	request, err := http.NewRequestWithContext(ctx, to.method, c.Root.String()+"api/"+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", jsonType)
	request.Header.Set(clientHeader, "1")
	response, err := c.RoundTrip(request)
	if ctx.Err() != nil && err != nil {
		return nil, ctx.Err()
	} else if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w from %s, which closed the connection; its process may have stopped", ErrNoAnswer, c.Name)
	} else if err != nil {
		return nil, fmt.Errorf("%w from %s: %w", ErrNoAnswer, c.Name, err)
	} else if response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), contentType) {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(response)
}

func (c *Client) refusal(response *http.Response) error {
	const maxError = 1 << 20
	if response.StatusCode == http.StatusOK {
		return c.errNotAQueue()
	}
	var e Error
	if json.NewDecoder(io.LimitReader(response.Body, maxError)).Decode(&e) == nil && e.Code != "" && e.Message != "" {
		if errors.Is(&e, ErrUnauthorized) {
			e.Message = fmt.Sprintf("%s needs its token, which is missing or wrong; set MQCTL_AUTHORIZATION to \"Bearer TOKEN\", or give it as the URL's password", c.Name)
		}
		return &e
	}
	advice := "give the address of the queue's page"
	if status := response.StatusCode; status == http.StatusUnauthorized || status == http.StatusForbidden || status/100 == 3 {
		advice = "check the address, and the credentials in it or in MQCTL_AUTHORIZATION"
	}
	return fmt.Errorf("%s answered %q; %s", c.Name, response.Status, advice)
}

func (c *Client) decode(body io.Reader, out any) error {
	text, err := io.ReadAll(body)
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	} else if err != nil {
		return fmt.Errorf("%w from %s, or only part of one: %w", ErrNoAnswer, c.Name, err)
	} else if json.Unmarshal(text, out) != nil {
		return c.errNotAQueue()
	}
	return nil
}

func (c *Client) errNotAQueue() error {
	return fmt.Errorf("the answer from %s is not that of a queue; give the address of the queue's page", c.Name)
}
