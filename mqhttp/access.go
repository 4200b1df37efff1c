package mqhttp

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
	"unicode"

	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/errs"
)

const minTokenBytes = 16

// checkAccess returns why the options let nobody in, or nil. Strangers see the text.
func (o Options) checkAccess() error {
	switch {
	case o.Token == "" && o.Authorize == nil:
		return errs.New(api.ErrForbidden, "nobody is let in; set Token or Authorize in mqhttp.Options")
	case o.Token != "" && o.Authorize != nil:
		return errs.New(api.ErrForbidden, "nobody is let in; set only one of Token and Authorize in mqhttp.Options")
	case o.Authorize != nil:
		return nil
	case len(o.Token) < minTokenBytes:
		return errs.New(api.ErrForbidden, "nobody is let in; mqhttp.Options.Token is too short, and needs at least %d bytes", minTokenBytes)
	case strings.TrimSpace(o.Token) != o.Token || strings.ContainsFunc(o.Token, unicode.IsControl):
		return errs.New(api.ErrForbidden, "nobody is let in; mqhttp.Options.Token has a control character, or a space or newline at one end")
	}
	return nil
}

// admit returns why a request is not let in, or nil. Where a password would help, it asks for one.
func (o Options) admit(w http.ResponseWriter, r *http.Request) error {
	switch err := o.checkAccess(); {
	case err != nil:
		return err
	case o.Authorize != nil && !o.Authorize(r):
		return errs.New(api.ErrForbidden, "the application does not let this request in")
	case o.Authorize == nil && !isSameToken(tokenIn(r), o.Token):
		w.Header().Set("WWW-Authenticate", `Basic realm="mq", charset="UTF-8"`)
		return errs.New(api.ErrUnauthorized, "the token is missing or wrong; give it as a bearer token, or as the password with any user name")
	}
	return nil
}

// tokenIn returns a request's password or bearer token, or "".
func tokenIn(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// isSameToken compares digests, so that its time shows neither a token's bytes nor its length.
func isSameToken(given, wanted string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(wanted))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
