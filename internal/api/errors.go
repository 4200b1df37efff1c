package api

import (
	"errors"
	"net/http"
	"regexp"

	"github.com/mq/mq/internal/errs"
)

// These are the refusals that are the API's own.
var (
	ErrUnauthorized = errors.New("mq: unauthorized")
	ErrForbidden    = errors.New("mq: forbidden")
	ErrReadOnly     = errors.New("mq: read-only")
	errCrossOrigin  = errors.New("mq: cross-origin")
	errMethod       = errors.New("mq: method")
	errBusy         = errors.New("mq: busy")
)

// kind is a kind of error as it travels.
type kind struct {
	err    error
	code   string
	status int
}

var (
	kinds = []kind{
		{errs.Failed, "failed", http.StatusServiceUnavailable},
		{errs.Closed, "closed", http.StatusServiceUnavailable},
		{errs.Corrupt, "corrupt", http.StatusInternalServerError},
		{errs.TooLarge, "too-large", http.StatusRequestEntityTooLarge},
		{errs.Full, "full", http.StatusInsufficientStorage},
		{errs.OtherFilter, "other-filter", http.StatusBadRequest},
		{errs.Invalid, "invalid", http.StatusBadRequest},
		{errs.NotFound, "not-found", http.StatusNotFound},
		{ErrUnauthorized, "unauthorized", http.StatusUnauthorized},
		{ErrForbidden, "forbidden", http.StatusForbidden},
		{ErrReadOnly, "read-only", http.StatusForbidden},
		{errCrossOrigin, "cross-origin", http.StatusForbidden},
		{errMethod, "method", http.StatusMethodNotAllowed},
		{errBusy, "busy", http.StatusTooManyRequests},
	}
	unexpected = kind{nil, "internal", http.StatusInternalServerError}
)

func kindOf(err error) kind {
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			return k
		}
	}
	return unexpected
}

// Error is the JSON form of an error. It wraps the error of package mq that its code stands for.
type Error struct {
	Message string `json:"error"`
	Code    string `json:"code"`
	// Index is the place in the request of the item that was refused.
	Index *int `json:"index,omitempty"`
	// Count is how many messages a request has acted on in spite of the error.
	Count int `json:"count,omitempty"`
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error {
	for _, k := range kinds {
		if k.code == e.Code {
			return k.err
		}
	}
	return nil
}

// kindPrefix is the start of an error's text that its code makes needless.
var kindPrefix = regexp.MustCompile(`\bmq: ((invalid|not found|too large|unauthorized|forbidden|read-only|cross-origin|method|busy): )?`)

func textOf(err error) string { return kindPrefix.ReplaceAllString(err.Error(), "") }

func errorOf(err error) *Error {
	e := &Error{Message: textOf(err), Code: kindOf(err).code}
	if inner := new(*Error); errors.As(err, inner) {
		e.Index, e.Count = (*inner).Index, (*inner).Count
	}
	return e
}

// errorAt blames one item of a request.
func errorAt(index int, err error) error {
	e := errorOf(err)
	e.Index = &index
	return e
}

// partly says that a request has acted on some messages before it failed.
func partly(count int, err error) error {
	e := errorOf(err)
	e.Count = count
	return e
}

func invalid(format string, args ...any) error { return errs.New(errs.Invalid, format, args...) }

func notFound(format string, args ...any) error { return errs.New(errs.NotFound, format, args...) }

// WriteError answers a request with an error.
func WriteError(w http.ResponseWriter, err error) { writeJSON(w, kindOf(err).status, errorOf(err)) }
