package bridge_test

import (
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
	go func() { _, _ = io.Copy(server, client); server.Close() }()
	for {
		var size uint32
		if binary.Read(server, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(server, frame); err != nil {
			return
		}
		switch g.state.Load() {
		case hangingUp:
			return
		case silent:
			continue
		}
		_, _ = client.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	}
}
