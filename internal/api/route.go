// Package api is the JSON API of package mqhttp, which docs/http.md describes.
//
// Each route is declared once, with the types of its request and its answer and
// the method of [Service] that does its work. [Server] serves the routes over
// HTTP. [Route.Call] runs one on a [Target]: directly if the store is open in this
// process, and otherwise through a [Client]. So mqctl writes each command once.
package api

import (
	"context"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"slices"
	"time"
)

const jsonType, bytesType = "application/json", "application/octet-stream"

// Target is a store, here or elsewhere. One of its fields is set.
type Target struct {
	Local  *Service
	Remote *Client
}

// address is a route's method, and its path below api/ as a pattern of [http.ServeMux].
type address struct{ method, pattern string }

// endpoint is a route as the Server sees it.
type endpoint interface {
	location() address
	// serve returns an error only if it has written nothing.
	serve(s *Service, w http.ResponseWriter, r *http.Request) error
}

func (a address) location() address { return a }

// endpoints are all the routes that have been declared.
var endpoints []endpoint

// Route is a route that answers with JSON. The fields of In that have the tag
// "path" or "query" travel in the URL, and the others in the body.
type Route[In, Out any] struct {
	address
	work func(*Service, context.Context, In) (Out, error)
}

func route[In, Out any](method, pattern string, work func(*Service, context.Context, In) (Out, error)) Route[In, Out] {
	r := Route[In, Out]{address{method, pattern}, work}
	endpoints = append(endpoints, r)
	return r
}

// Call runs the route.
func (r Route[In, Out]) Call(ctx context.Context, t Target, in In) (out Out, err error) {
	if t.Local != nil {
		return r.run(ctx, t.Local, in)
	}
	body, err := t.Remote.do(ctx, r.address, &in, jsonType)
	if err != nil {
		return out, err
	}
	defer body.Close()
	err = t.Remote.decode(body, &out)
	return out, err
}

func (r Route[In, Out]) run(ctx context.Context, s *Service, in In) (Out, error) {
	// Messages may flow through the API all the time, and a census is not made anew for each.
	if r.method != http.MethodGet && !slices.Contains(traffic, r.pattern) {
		defer s.counts.outdate()
	}
	return r.work(s, ctx, in)
}

func (r Route[In, Out]) serve(s *Service, w http.ResponseWriter, request *http.Request) error {
	var in In
	if err := readRequest(request, &in); err != nil {
		return err
	}
	out, err := r.run(request.Context(), s, in)
	if err == nil {
		writeJSON(w, http.StatusOK, out)
	}
	return err
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

// Download is a route that answers with bytes. Its work calls open, with a name
// for the file, once it has some to write.
type Download[In any] struct {
	address
	work func(s *Service, ctx context.Context, in In, open func(name string) io.Writer) error
}

func download[In any](pattern string, work func(*Service, context.Context, In, func(string) io.Writer) error) Download[In] {
	d := Download[In]{address{http.MethodGet, pattern}, work}
	endpoints = append(endpoints, d)
	return d
}

// Call writes the download to w.
func (d Download[In]) Call(ctx context.Context, t Target, in In, w io.Writer) error {
	if t.Local != nil {
		return d.work(t.Local, ctx, in, func(string) io.Writer { return w })
	}
	body, err := t.Remote.do(ctx, d.address, &in, bytesType)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	return err
}

func (d Download[In]) serve(s *Service, w http.ResponseWriter, request *http.Request) error {
	var in In
	if err := readRequest(request, &in); err != nil {
		return err
	}
	file := &attachment{w: w}
	err := d.work(s, request.Context(), in, func(name string) io.Writer {
		file.name = name
		return file
	})
	if err != nil && file.begun {
		panic(http.ErrAbortHandler) // Only a broken connection tells the client that the file is not whole.
	}
	return err
}

// downloadPatience is how long a client may take nothing of a download before it is cut off.
const downloadPatience = 5 * time.Minute

// attachment is a response that a browser saves and never renders.
type attachment struct {
	w     http.ResponseWriter
	name  string
	begun bool
}

func (a *attachment) Write(p []byte) (int, error) {
	if !a.begun {
		a.begun = true
		a.w.Header().Set("Content-Type", bytesType)
		a.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": a.name}))
	}
	_ = http.NewResponseController(a.w).SetWriteDeadline(time.Now().Add(downloadPatience)) // A wrapper may not allow it.
	return a.w.Write(p)
}
