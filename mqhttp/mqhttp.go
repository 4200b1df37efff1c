package mqhttp

import (
	"net/http"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/internal/attach"
)

// Options configure a Handler. Set either Token or Authorize: the zero value lets nobody in.
type Options struct {
	// Token is a secret of at least 16 bytes, such as one from [crypto/rand.Text]. A request
	// gives it as a bearer token, or as the password that a browser asks for, with any user name.
	Token string

	// Authorize decides on each request instead of a Token. One that it refuses gets status 403.
	Authorize func(*http.Request) bool

	// AllowChanges lets requests send, receive, delete and steer, and also back up and
	// verify the store. Without it, they get status 403.
	AllowChanges bool

	// MaxRequestBytes limits a request's body. A larger one gets status 413. The default is 32 MiB.
	MaxRequestBytes int64
}

const defaultMaxRequestBytes = 32 << 20

// contentPolicy lets the page use only its own files and its own API.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Handler serves the page at its root and the API under api/. If the options have
// neither a valid Token nor Authorize, or both, it logs what to set, and answers
// every request with that and status 403.
func Handler(b *mq.Broker, opts Options) http.Handler {
	if err := opts.checkAccess(); err != nil {
		attach.To(b).Logger.Error("mqhttp: the handler refuses every request", "error", err)
	}
	if opts.MaxRequestBytes <= 0 {
		opts.MaxRequestBytes = defaultMaxRequestBytes
	}
	routes := api.NewServer(api.NewService(b), opts.AllowChanges, opts.MaxRequestBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		if err := opts.admit(w, r); err != nil {
			api.WriteError(w, err)
			return
		}
		r = rooted(r)
		if strings.HasPrefix(r.URL.Path, "/api/") {
			routes.ServeHTTP(w, r)
		} else {
			servePage(w, r)
		}
	})
}

// rooted returns a request whose path starts with a slash, which a stripped prefix may have taken.
func rooted(r *http.Request) *http.Request {
	if strings.HasPrefix(r.URL.Path, "/") {
		return r
	}
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, "/"+r.URL.EscapedPath()
	return r
}
