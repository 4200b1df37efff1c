package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	linkserver "github.com/mq/mq/internal/link/server"
)

// linkRoute carries the calls of mqhttp.Dial. One that only reads is a GET with its frame in the query, and any other a POST.
type linkRoute struct {
	address
	server          *linkserver.Server
	maxRequestBytes int64
}

// linkRoutes returns those that a Server has beside the endpoints. They are no part of the JSON API.
func linkRoutes(s *Service, maxRequestBytes int64) []endpoint {
	const pattern = "conn/{verb}"
	server := linkserver.New(s.b)
	return []endpoint{linkRoute{address{get, pattern}, server, maxRequestBytes}, linkRoute{address{post, pattern}, server, maxRequestBytes}}
}

func (l linkRoute) serve(s *Service, w http.ResponseWriter, r *http.Request) error {
	c := linkserver.Call{
		Verb: link.Verb(r.PathValue("verb")), MaxRequestBytes: l.maxRequestBytes,
		MaxWait: min(link.LongestWait, cmp.Or(writeTimeoutOf(r)/2, link.LongestWait)),
	}
	var err error
	switch {
	case c.Verb.Reads() != (l.method == get):
		return errs.New(errMethod, "the call %.40q does not take %s", c.Verb, l.method)
	case l.method == get:
		c.Frame, err = base64.RawURLEncoding.DecodeString(r.URL.RawQuery)
	case r.Body != nil:
		c.Frame, err = io.ReadAll(r.Body)
	}
	if tooLarge := new(*http.MaxBytesError); errors.As(err, tooLarge) {
		return errTooLarge((*tooLarge).Limit)
	} else if err != nil && l.method == post {
		panic(http.ErrAbortHandler) // The client is to try again, which a refusal would tell it not to.
	}
	reply, err := l.server.Serve(r.Context(), c)
	if c.Verb == link.Abort {
		s.counts.outdate()
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", bytesType)
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	_, _ = w.Write(reply) // It fails only if the client has gone.
	return nil
}

// Link makes one call of package link, and writes the reply's frame. An error that
// does not wrap [ErrNoAnswer] is a refusal, which has changed nothing.
func (c *Client) Link(ctx context.Context, verb link.Verb, frame []byte, reply io.Writer) error {
	method, target := post, "conn/"+string(verb)
	if verb.Reads() {
		method, target, frame = get, target+"?"+base64.RawURLEncoding.EncodeToString(frame), nil
	}
	body, err := c.send(ctx, method, target, bytes.NewReader(frame), bytesType, bytesType)
	if refusal := new(*Error); errors.As(err, refusal) && kindOf(err).status >= http.StatusInternalServerError {
		return mark(err, ErrNoAnswer) // A store's errors come in the frame, so this is from a proxy such as 'mqctl web'.
	} else if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(reply, body); err != nil {
		return c.errCutShort(err)
	}
	return nil
}
