package remoting

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	// idleTimeout applies between frames. Clients send a heartbeat every 30 s.
	idleTimeout = 120 * time.Second
	// stallTimeout applies within a frame, in or out.
	stallTimeout = 30 * time.Second
	// pauseTimeout applies to a client that moves no byte while it holds part
	// of a budget that is full. Clients give up on a send after as long.
	pauseTimeout = 3 * time.Second

	// A frame up to smallFrame needs no budget, so it never waits for others.
	smallFrame = 32 << 10
	readBuffer = 16 << 10
)

var errTooSlow = errors.New("too slow")

// input reads a connection's frames within the limits of time and memory.
type input struct {
	socket net.Conn
	open   context.Context
	budget *budget

	buffered *bufio.Reader // It calls Read, perhaps through TLS.
	deadline time.Time
	held     int64 // The current frame holds this much of the budget.
}

func newInput(open context.Context, socket net.Conn, b *budget) *input {
	in := &input{socket: socket, open: open, budget: b}
	in.buffered = bufio.NewReaderSize(in, readBuffer)
	return in
}

// awaitByte returns the first byte of what comes next, and leaves it unread.
func (in *input) awaitByte() (byte, error) {
	in.deadline = time.Now().Add(idleTimeout)
	first, err := in.buffered.Peek(1)
	if err != nil {
		return 0, err
	}
	in.deadline = time.Now().Add(stallTimeout)
	return first[0], nil
}

// next returns a frame and its size. The frame holds its part of the budget until release.
func (in *input) next() (cmd *frame.Command, size int, err error) {
	if _, err := in.awaitByte(); err != nil {
		return nil, 0, err
	}
	cmd, size, err = in.finishFrame()
	if errors.Is(err, os.ErrDeadlineExceeded) && in.open.Err() == nil {
		err = fmt.Errorf("%w: a frame did not arrive within %s", errTooSlow, stallTimeout)
	}
	return cmd, size, err
}

func (in *input) finishFrame() (*frame.Command, int, error) {
	prefix, err := in.buffered.Peek(4)
	if err != nil {
		return nil, 0, err
	}
	if foreign := recognize(prefix); foreign != nil {
		return nil, 0, foreign
	}
	size, err := frame.Size(prefix)
	if err != nil {
		return nil, 0, err
	}
	if size > smallFrame {
		if err := in.budget.await(in.open, int64(size)); err != nil {
			return nil, 0, err
		}
		in.held, in.deadline = int64(size), time.Now().Add(stallTimeout)
	}
	cmd, err := frame.Read(in.buffered)
	return cmd, size, err
}

func (in *input) release() {
	if in.held > 0 {
		in.budget.give(in.held)
		in.held = 0
	}
}

// Read reads from the socket until the deadline.
func (in *input) Read(p []byte) (int, error) {
	for {
		until := in.deadline
		if in.held > 0 {
			until = afterPause(until)
		}
		// Looking at open after the deadline is set cannot miss the deadline that closing sets.
		if err := errors.Join(in.socket.SetReadDeadline(until), in.open.Err()); err != nil {
			return 0, err
		}
		n, err := in.socket.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !until.Before(in.deadline) {
			return n, err
		}
		if in.budget.full() {
			return n, fmt.Errorf("%w: a frame paused for %s while the %d bytes for large frames were in use", errTooSlow, pauseTimeout, in.budget.limit)
		}
	}
}

// afterPause returns when pauseTimeout will have passed, or the deadline if that is sooner.
func afterPause(deadline time.Time) time.Time {
	paused := time.Now().Add(pauseTimeout)
	if paused.Before(deadline) {
		return paused
	}
	return deadline
}
