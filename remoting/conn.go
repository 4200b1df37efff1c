package remoting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// callTimeout is how long a client has to answer the server.
const callTimeout = 10 * time.Second

// conn is one client connection. Its reader goroutine takes requests in order,
// and its outbox's goroutine writes.
type conn struct {
	*Server
	socket net.Conn
	remote netip.AddrPort
	local  netip.AddrPort // This is the broker's address as this client knows it.
	sends  *mq.Log        // A handle of its own keeps this connection's sends in order.
	out    *outbox

	open       context.Context // It is done once no more is read.
	hangUp     context.CancelFunc
	unanswered sync.WaitGroup
	share      [lanes]budget
	readers    chan struct{}
	lastServed atomic.Pointer[time.Time] // This is when a pull last found messages.

	client atomic.Pointer[client]

	changing sync.Mutex  // It orders changes to client, and guards the fields below.
	reserved int64       // The client holds this much of the budget for memberships.
	expiry   *time.Timer // It ends the memberships of a client without heartbeats.

	opaque atomic.Int32
	calls  sync.Map // It maps an opaque number to a chan *frame.Command.
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{
		Server: s, socket: socket, sends: s.broker.Log(), out: newOutbox(&s.output),
		remote: addrPort(socket.RemoteAddr()), local: addrPort(socket.LocalAddr()),
		readers: make(chan struct{}, connReaders),
	}
	c.open, c.hangUp = context.WithCancel(s.stopping)
	if s.opts.Advertise.IsValid() {
		c.local = s.opts.Advertise
	}
	for l := range lanes {
		c.share[l].limit = s.load[l].limit / connShare
	}
	c.client.Store(&client{})
	return c
}

func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
}

// run serves the connection. It cleans up in deferred calls, since user code
// may end its goroutine.
func (c *conn) run() {
	defer c.socket.Close()
	defer context.AfterFunc(c.ctx, func() { c.socket.Close() })()
	defer context.AfterFunc(c.stopping, func() { _ = c.socket.SetReadDeadline(time.Unix(1, 0)) })()

	var writer sync.WaitGroup
	defer func() {
		c.hangUp()
		c.forget()
		c.unanswered.Wait()
		c.forget() // A delayed request may have joined a group in between.
		c.out.close()
		writer.Wait()
	}()

	stream := newStream(c)
	err := stream.negotiate(&c.opts)
	if err == nil {
		writer.Go(func() { c.write(stream) })
		err = c.read(stream.in)
	}
	var foreign *foreignProtocol
	switch {
	case errors.As(err, &foreign):
		c.opts.Logger.Warn("connection dropped", "client", c.remote, "error", err)
		stream.turnAway(foreign.refusal(foreign.reason))
	case errors.Is(err, frame.ErrMalformed), errors.Is(err, frame.ErrTooLarge), errors.Is(err, errTooSlow), errors.Is(err, errHandshake):
		c.opts.Logger.Warn("connection dropped", "client", c.remote, "error", err)
	case !errors.Is(err, io.EOF) && c.open.Err() == nil:
		c.opts.Logger.Debug("connection lost", "client", c.remote, "error", err)
	}
}

// drop closes the connection at once, with whatever is unread or unwritten.
func (c *conn) drop() {
	c.hangUp()
	c.socket.Close()
}

func (c *conn) write(to *stream) {
	// Any other failure leaves the reader going: a client may have sent
	// its last offsets and left without reading the answers.
	if err := c.out.writeTo(to.writeFrames); errors.Is(err, errTooSlow) {
		c.drop()
		c.opts.Logger.Warn("connection dropped", "client", c.remote, "error", err)
	}
}

func (c *conn) read(in *input) error {
	defer in.release()
	for {
		if err := errors.Join(c.out.awaitRoom(c.open), c.open.Err()); err != nil {
			return err
		}
		cmd, size, err := in.next()
		if err != nil {
			return err
		}
		if cmd.Flag&frame.Response == 0 {
			c.dispatch(&request{Command: cmd, memory: size})
		} else {
			c.takeResponse(cmd)
		}
		in.release()
	}
}

func (c *conn) takeResponse(cmd *frame.Command) {
	answer, ok := c.calls.LoadAndDelete(cmd.Opaque)
	if ok {
		answer.(chan *frame.Command) <- cmd
	}
}

func (c *conn) post(cmd *frame.Command) error {
	cmd.Language, cmd.Version = language, version
	return c.out.post(cmd)
}

var errOutputFull = refuse(codeBusy, "clients have yet to read %d bytes, which is the limit", maxOutput)

// notify sends the client a request that has no answer. It does not wait for room.
func (c *conn) notify(cmd *frame.Command) error {
	if c.output.full() {
		return errOutputFull
	}
	cmd.Opaque, cmd.Flag = c.opaque.Add(1), frame.Oneway
	return c.post(cmd)
}

// call sends the client the request that build returns, once there is room for
// it, and waits for the answer.
func (c *conn) call(build func() (*frame.Command, error)) (*frame.Command, error) {
	ctx, cancel := context.WithTimeout(c.open, callTimeout)
	defer cancel()
	opaque, answer := c.opaque.Add(1), make(chan *frame.Command, 1)
	c.calls.Store(opaque, answer)
	defer c.calls.Delete(opaque)
	err := c.whenRoom(ctx, func() error {
		cmd, err := build()
		if err != nil {
			return err
		}
		cmd.Opaque = opaque
		return c.post(cmd)
	})
	if err != nil && ctx.Err() == nil {
		return nil, err
	}
	select {
	case response := <-answer:
		return response, nil
	case <-ctx.Done():
	}
	if c.open.Err() != nil {
		return nil, fmt.Errorf("the connection of the client at %s closed before it answered", c.remote)
	}
	return nil, fmt.Errorf("the client at %s did not answer within %s", c.remote, callTimeout)
}
