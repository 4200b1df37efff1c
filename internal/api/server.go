package api

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq/internal/errs"
)

// ReadOnlyHeader makes a request read-only whatever its server allows. It is for a proxy to set.
const ReadOnlyHeader = "Mq-Read-Only"

// Server serves the routes under /api/.
type Server struct {
	service         *Service
	allowChanges    bool
	maxRequestBytes int64
	mux             http.ServeMux
}

// NewServer returns a Server of a service.
func NewServer(service *Service, allowChanges bool, maxRequestBytes int64) *Server {
	s := &Server{service: service, allowChanges: allowChanges, maxRequestBytes: maxRequestBytes}
	byPattern := map[string]map[string]endpoint{}
	for _, e := range slices.Concat(endpoints, linkRoutes(service, maxRequestBytes)) {
		at := e.location()
		if byPattern[at.pattern] == nil {
			byPattern[at.pattern] = map[string]endpoint{}
		}
		byPattern[at.pattern][at.method] = e
	}
	for pattern, byMethod := range byPattern {
		s.mux.HandleFunc("/api/"+pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := s.serve(byMethod, w, r); err != nil {
				WriteError(w, err)
			}
		})
	}
	s.mux.HandleFunc("/", refuseRoute)
	return s
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	// The mux would redirect to the clean path, without the prefix that has been stripped.
	if escaped := r.URL.EscapedPath(); path.Clean(escaped) != escaped {
		refuseRoute(w, r)
		return
	}
	s.mux.ServeHTTP(w, r)
}

func refuseRoute(w http.ResponseWriter, r *http.Request) {
	WriteError(w, notFound("there is no route %.200q", strings.TrimPrefix(r.URL.Path, "/")))
}

// readOnlyKey is in the context of a request that could not have made a change.
type readOnlyKey struct{}

func (s *Server) serve(byMethod map[string]endpoint, w http.ResponseWriter, r *http.Request) error {
	method := r.Method
	if method == http.MethodHead {
		method = get
	}
	e := byMethod[method]
	if e == nil {
		allowed := strings.Join(slices.Sorted(maps.Keys(byMethod)), ", ")
		w.Header().Set("Allow", allowed)
		return errs.New(errMethod, "this route takes %s, not %.20s", allowed, r.Method)
	}
	trusted := s.allowChanges && r.Header.Get(ReadOnlyHeader) == ""
	readOnly := !trusted || s.service.about.ReadOnly
	onWholeFile := slices.Contains(wholeFile, e.location().pattern)
	const advice = "see mqhttp.Options.AllowChanges, or --allow-changes of 'mqctl web'"
	switch {
	case method != get && readOnly:
		return errs.New(ErrReadOnly, "changes are not allowed here; %s", advice)
	case onWholeFile && !trusted:
		return errs.New(ErrReadOnly, "%s is allowed only where changes are; %s", e.location().pattern, advice)
	case r.ContentLength > s.maxRequestBytes:
		return errTooLarge(s.maxRequestBytes)
	}
	if method != get || onWholeFile {
		if err := CheckOrigin(r); err != nil {
			return err
		}
	}
	if onWholeFile { // The server's WriteTimeout would lose the answer to long work.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	}
	r = r.WithContext(context.WithValue(r.Context(), readOnlyKey{}, readOnly))
	if r.Body != nil {
		r.Body = http.MaxBytesReader(w, r.Body, s.maxRequestBytes)
	}
	return e.serve(s.service, w, r)
}
