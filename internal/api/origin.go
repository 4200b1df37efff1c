package api

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/mq/mq/internal/errs"
)

// clientHeader marks a request of the page or of a Client. A browser lets another
// site add a header only if the server has agreed to that, and a Server never does.
const clientHeader = "Mq-Client"

// CheckOrigin refuses a request that a page of another origin may have caused.
// Credentials do not rule that out, because a browser or a proxy adds them by itself.
func CheckOrigin(r *http.Request) error {
	if mayBeCrossOrigin(r) {
		return errs.New(errCrossOrigin, "this request may come from a page of another origin; if it does not, add the header %q", clientHeader+": 1")
	}
	return nil
}

func mayBeCrossOrigin(r *http.Request) bool {
	site, page := r.Header.Get("Sec-Fetch-Site"), cmp.Or(r.Header.Get("Origin"), r.Referer())
	switch {
	case site != "": // Browsers send it only over HTTPS and to loopback.
		return site != "same-origin" && site != "none"
	case r.Header.Get(clientHeader) != "": // The host proves nothing behind a proxy that rewrites it.
		return false
	case page != "":
		u, err := url.Parse(page)
		return err != nil || u.Host == "" || u.Host != r.Host
	}
	// A browser names the origin of a POST, but need not name that of a link or an image.
	return (r.Method == get || r.Method == http.MethodHead) && strings.HasPrefix(r.UserAgent(), "Mozilla/")
}
