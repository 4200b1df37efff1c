package main

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/api"
	"github.com/mq/mq/mqhttp"
	"github.com/spf13/cobra"
)

type webServer struct {
	*app
	address                string
	allowChanges, insecure bool
}

func webCommand(a *app) *cobra.Command {
	w := &webServer{app: a}
	cmd := &cobra.Command{
		Use:   "web FILE",
		Short: "Serve the store's page to a browser",
		Long: `Serve the page and the JSON API of a store until a signal comes, and print their
address. The address holds a token, without which nobody gets in.

If your application is not running, this command opens the file itself. Stop it
before you start the application.`,
		Example: `  mqctl web orders.db
  mqctl web orders.db --allow-changes`,
		RunE: work(w.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&w.address, "listen", "127.0.0.1:0", "the `address`; port 0 picks a free one")
	flags.BoolVar(&w.allowChanges, "allow-changes", false, "let the page send, steer and delete, and the API back up and verify")
	flags.BoolVar(&w.insecure, "insecure", false, "allow an address other than loopback, although the token and the messages travel unencrypted")
	return cmd
}

func (w *webServer) run(args []string) error {
	at, err := net.ResolveTCPAddr("tcp", w.address)
	if err != nil {
		return fmt.Errorf("%w (see --listen)", err)
	} else if !at.IP.IsLoopback() && !w.insecure {
		return fmt.Errorf("%s is not a loopback address, and traffic is not encrypted; use an SSH tunnel, or give --insecure", w.address)
	}
	how := reading
	if w.allowChanges {
		how = access{share: true}
	}
	return w.use(args[0], how, func(s store) error {
		if _, err := api.GetOverview.Call(w.ctx, s.Target, api.None{}); err != nil {
			return err
		}
		l, err := net.ListenTCP("tcp", at)
		if err != nil {
			return fmt.Errorf("%w (see --listen)", err)
		}
		defer l.Close()
		return w.serve(l, api.NameOf(args[0]), w.handlerOf(s))
	})
}

func (w *webServer) serve(l net.Listener, name string, page http.Handler) error {
	host, _, _ := net.SplitHostPort(w.address)
	g := &gate{token: rand.Text(), host: host, page: page}
	server := &http.Server{Handler: g, ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	defer server.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(l) }()

	at := *l.Addr().(*net.TCPAddr)
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	address := fmt.Sprintf("http://%s/%s/", &at, g.token)
	if err := report(w.app, map[string]string{"url": address}, "serving %s at %s", name, address); err != nil {
		return err
	}
	select {
	case <-w.ctx.Done():
		return nil
	case err := <-stopped:
		return err
	}
}

// handlerOf returns the page of a store. That of another process comes from there, so that it suits its API.
func (w *webServer) handlerOf(s store) http.Handler {
	if s.broker != nil {
		pastTheGate := func(*http.Request) bool { return true }
		return mqhttp.Handler(s.broker, mqhttp.Options{Authorize: pastTheGate, AllowChanges: w.allowChanges})
	}
	proxy := &httputil.ReverseProxy{
		Transport: s.Remote,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(s.Remote.Root)
			r.Out.Header.Del("Cookie")  // A browser sends those of every port of this host.
			r.Out.Header.Del("Referer") // It holds the token.
			r.Out.Header.Del("Origin")  // It has been checked here, and would not match there.
			if !w.allowChanges {
				r.Out.Header.Set(api.ReadOnlyHeader, "1")
			}
		},
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		ErrorHandler: func(to http.ResponseWriter, _ *http.Request, err error) {
			api.WriteError(to, fmt.Errorf("%w: no answer from %s: %w", mq.ErrClosed, s.Remote.Name, err))
		},
	}
	return http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		// The handler cannot check what has lost its origin. It does check a GET, which has none.
		if err := api.CheckOrigin(r); err != nil && r.Method != http.MethodGet && r.Method != http.MethodHead {
			api.WriteError(to, err)
			return
		}
		proxy.ServeHTTP(to, r)
	})
}

// gate lets in the requests whose path starts with its token. A cookie would also go to the other ports of the host.
type gate struct {
	token string
	host  string // It is that of --listen.
	page  http.Handler
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, rest, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	w.Header().Set("Server", "mqctl") // The page goes by this when it advises on a lost connection.
	switch {
	case !g.isOwnHost(r.Host):
		http.Error(w, "This is not the host that 'mqctl web' listens on. Use the address that it has printed.", http.StatusMisdirectedRequest)
	case subtle.ConstantTimeCompare([]byte(token), []byte(g.token)) != 1:
		refuse(w, rest, http.StatusForbidden, "wrong-address",
			"The token is missing or wrong. 'mqctl web' prints a new address each time it starts; open the latest.")
	case strings.Contains(rest, ".."): // A proxy must not reach what lies beside the page.
		refuse(w, rest, http.StatusNotFound, "not-found", `There is nothing here, since no name has ".." in it.`)
	case !hasSlash:
		http.Redirect(w, r, "/"+token+"/", http.StatusTemporaryRedirect)
	default:
		http.StripPrefix("/"+token, g.page).ServeHTTP(w, r)
	}
}

// refuse answers a request for the API in its JSON, so that the page can show the cause, and any other in plain text.
func refuse(w http.ResponseWriter, path string, status int, code, cause string) {
	if !strings.HasPrefix(path, "api/") {
		http.Error(w, cause, status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.Error{Message: cause, Code: code}) // It fails only if the client has gone.
}

// isOwnHost refuses other names, which a site could have pointed at this machine. Any port will do, as in a tunnel.
func (g *gate) isOwnHost(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil || strings.EqualFold(host, "localhost") || host != "" && strings.EqualFold(host, g.host)
}
