package remoting

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// stream is a connection's bytes in both directions, plain or in TLS.
//
//	in.buffered <- [TLS] <- input.Read  <- socket
//	out         -> [TLS] -> output.Write -> socket
//
// The limits of time lie beneath TLS, which cannot go on after a write has timed out.
type stream struct {
	socket net.Conn
	in     *input
	out    io.Writer
	paced  *output
}

func newStream(c *conn) *stream {
	paced := &output{socket: c.socket, budget: &c.output}
	return &stream{socket: c.socket, in: newInput(c.open, c.socket, &c.input), out: paced, paced: paced}
}

// pacedConn is a socket that is read and written within the limits of time.
type pacedConn struct {
	net.Conn
	in  io.Reader
	out io.Writer
}

func (c pacedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c pacedConn) Write(p []byte) (int, error) { return c.out.Write(p) }

// writeFrames gives the client stallTimeout for all of b, into however many records TLS cuts it.
func (s *stream) writeFrames(b []byte) error {
	deadline := time.Now().Add(stallTimeout)
	s.paced.deadline.Store(&deadline)
	defer s.paced.deadline.Store(nil)
	_, err := s.out.Write(b)
	return err
}

// turnAway writes a refusal, and gives the client a second to hang up. Closing
// with unread input would reset the connection, and might destroy the refusal.
func (s *stream) turnAway(refusal []byte) {
	defer time.AfterFunc(time.Second, func() { s.socket.Close() }).Stop()
	if _, err := s.out.Write(refusal); err == nil {
		_, _ = io.Copy(io.Discard, s.socket)
	}
}

// output writes to a socket within the limits of time.
type output struct {
	socket   net.Conn
	budget   *budget
	deadline atomic.Pointer[time.Time] // nil gives each Write its own, as for a handshake
}

func (o *output) Write(b []byte) (written int, err error) {
	deadline := time.Now().Add(stallTimeout)
	if shared := o.deadline.Load(); shared != nil {
		deadline = *shared
	}
	for written < len(b) {
		if err := o.socket.SetWriteDeadline(afterPause(deadline)); err != nil {
			return written, err
		}
		n, err := o.socket.Write(b[written:])
		written += n
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return written, err
		case !time.Now().Before(deadline):
			return written, fmt.Errorf("%w: the client did not read its frames within %s", errTooSlow, stallTimeout)
		case n == 0 && o.budget.full():
			return written, fmt.Errorf("%w: the client read nothing for %s while the %d bytes for unwritten frames were in use", errTooSlow, pauseTimeout, o.budget.limit)
		}
	}
	return written, nil
}
