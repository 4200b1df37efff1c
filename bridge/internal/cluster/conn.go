package cluster

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// silenceLimit is how long a connection that owes an answer may carry no byte before it counts as broken. It limits
// silence and not a whole answer, so a slow link gets through. An idle connection has no limit, which a call could meet at once.
const silenceLimit = 30 * time.Second

// conn is a connection that carries many calls at once.
type conn struct {
	socket net.Conn
	open   context.Context // It ends with the cause of the connection's end.
	end    context.CancelCauseFunc

	redialled     time.Time                 // It is zero unless an earlier connection to the address has ended.
	lastHeartbeat atomic.Pointer[time.Time] // It is nil until a broker has accepted one.

	writing sync.Mutex

	mu       sync.Mutex
	lastCall int32
	waiting  map[int32]chan *frame.Command
	owing    bool // A call has been waiting since the last byte came, even if its caller has given up.
}

// dial opens a connection that lasts at most as long as life. Each notice of
// changed members or of an open transaction calls noticed.
func dial(ctx, life context.Context, addr string, noticed func(*frame.Command)) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: briefTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return newConn(life, socket, noticed), nil
}

func newConn(life context.Context, socket net.Conn, noticed func(*frame.Command)) *conn {
	c := &conn{socket: socket, waiting: map[int32]chan *frame.Command{}}
	c.open, c.end = context.WithCancelCause(life)
	context.AfterFunc(c.open, func() { _ = socket.Close() })
	go func() { c.end(fmt.Errorf("the connection to %s ended: %w", socket.RemoteAddr(), c.receive(noticed))) }()
	return c
}

// Read reads from the socket, and fails after a silence.
func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	c.restartSilenceLocked()
	c.mu.Unlock()
	return c.socket.Read(p)
}

func (c *conn) restartSilenceLocked() {
	var deadline time.Time
	c.owing = len(c.waiting) > 0
	if c.owing {
		deadline = time.Now().Add(silenceLimit)
	}
	_ = c.socket.SetReadDeadline(deadline) // It fails only on a closed socket, and then so does the read.
}

func (c *conn) receive(noticed func(*frame.Command)) error {
	in := bufio.NewReader(c)
	for {
		command, err := frame.Read(in)
		switch {
		case err != nil:
			return err
		case command.Flag&frame.Response != 0:
			select {
			case c.takeCall(command.Opaque) <- command:
			default: // The caller has given up.
			}
		case command.Code == noticeMembersChanged || command.Code == noticeCheck:
			noticed(command)
		case command.Flag&frame.Oneway == 0:
			c.write(&frame.Command{Code: codeUnsupported, Flag: frame.Response, Opaque: command.Opaque})
		}
	}
}

// takeCall removes a call from those that wait, and returns its channel or nil.
func (c *conn) takeCall(opaque int32) chan *frame.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.waiting[opaque]
	delete(c.waiting, opaque)
	return answer
}

// write sends a command, and ends the connection if it cannot.
func (c *conn) write(command *frame.Command) {
	command.Language, command.Version = "GO", clientVersion
	encoded, err := command.Append(nil)
	if err == nil {
		c.writing.Lock()
		defer c.writing.Unlock()
		_, err = c.socket.Write(encoded)
	}
	if err != nil {
		c.end(err)
	}
}

func (c *conn) call(ctx context.Context, request frame.Command) (*frame.Command, error) {
	answer := make(chan *frame.Command, 1)
	c.mu.Lock()
	c.lastCall++
	request.Opaque = c.lastCall
	c.waiting[request.Opaque] = answer
	if !c.owing {
		c.restartSilenceLocked()
	}
	c.mu.Unlock()
	defer c.takeCall(request.Opaque)

	c.write(&request)
	select {
	case response := <-answer:
		return response, nil
	case <-c.open.Done():
		return nil, context.Cause(c.open)
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer from %s: %w", c.socket.RemoteAddr(), ctx.Err())
	}
}
