package mqhttp

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/socket"
)

// socketRequestBytes has room for the largest message that a broker can be set to take, in base64.
const socketRequestBytes = 192 << 20

// ServeSocket serves the page and the API, changes included, on a Unix socket whose
// name is the file's with ".sock" added, so that mqctl works while b has the file open.
// It returns at once. Closing b stops it and removes the socket.
//
// The socket is open to those whom the file's mode now allows to write it. It gives
// mq.ErrInvalid for a read-only broker, beside which mqctl can read anyway, and
// [errors.ErrUnsupported] on Windows.
func ServeSocket(b *mq.Broker) error {
	about := attach.To(b)
	if about.ReadOnly {
		return errs.ReadOnly
	}
	return about.Closers.Start(func() (stop func(), _ error) {
		l, err := socket.Listen(about.Path)
		if err != nil {
			return nil, fmt.Errorf("mqhttp: making the socket: %w", err)
		}
		everybody := func(*http.Request) bool { return true } // The socket's mode decides who can connect.
		server := &http.Server{
			Handler:  Handler(b, Options{Authorize: everybody, AllowChanges: true, MaxRequestBytes: socketRequestBytes}),
			ErrorLog: slog.NewLogLogger(about.Logger.Handler(), slog.LevelError),
		}
		go func() {
			if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
				about.Logger.Error("mqhttp: the socket has stopped", "error", err)
			}
		}()
		return func() {
			_ = server.Close()
			_ = l.Close() // The server may not have begun to listen.
		}, nil
	})
}
