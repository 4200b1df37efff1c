package bridge_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

type gateState = int32

const (
	passing gateState = iota
	hangingUp
	silent // Requests arrive, and answers are lost.
)

// gate is a faulty network in front of a served broker.
type gate struct {
	addr  string
	state atomic.Int32
	// ignoresTimers has the broker take no notice of a timer, as one of version 4 does.
	ignoresTimers atomic.Bool
}

func newGate(t testing.TB, cluster *mq.Broker) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	g := &gate{addr: listener.Addr().String()}
	behind := mqtest.ServeWith(t, cluster, remoting.Options{Advertise: netip.MustParseAddrPort(g.addr)})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go g.relay(client, behind)
		}
	}()
	return g
}

func (g *gate) relay(client net.Conn, behind string) {
	defer client.Close()
	if g.state.Load() == hangingUp {
		return
	}
	server, err := net.Dial("tcp", behind)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer server.Close()
		for request := readFrame(client); request != nil; request = readFrame(client) {
			if g.ignoresTimers.Load() {
				request = bytes.ReplaceAll(request, []byte("TIMER_DELIVER_MS"), []byte("TIMER_DEQUEUE_MS"))
			}
			_, _ = server.Write(request)
		}
	}()
	for response := readFrame(server); response != nil; response = readFrame(server) {
		switch g.state.Load() {
		case hangingUp:
			return
		case silent:
			continue
		}
		_, _ = client.Write(response)
	}
}

// readFrame returns a frame with its length, or nil at the end.
func readFrame(from io.Reader) []byte {
	var size uint32
	if binary.Read(from, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := append(binary.BigEndian.AppendUint32(nil, size), make([]byte, size)...)
	if _, err := io.ReadFull(from, frame[4:]); err != nil {
		return nil
	}
	return frame
}
