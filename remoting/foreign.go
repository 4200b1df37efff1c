package remoting

import (
	"encoding/binary"
	"slices"
	"strings"
)

// foreignProtocol is the error of a client that speaks a protocol which the server does not take.
type foreignProtocol struct {
	reason string
	// refusal returns the bytes that tell such a client why it is turned away.
	refusal func(reason string) []byte
}

func (p *foreignProtocol) Error() string { return p.reason }

// recognize returns the other protocol that starts with four bytes, or nil.
// As a frame's length, each of them would be over the limit.
func recognize(prefix []byte) *foreignProtocol {
	const onlyRemoting = ", and this server speaks only RocketMQ's remoting protocol"
	switch start := string(prefix); {
	case strings.HasPrefix(start, "\x16\x03"):
		return &foreignProtocol{"the client speaks TLS, as gRPC clients of RocketMQ 5 also do by default, and this server has no certificate", tlsAlert}
	case start == "PRI ":
		return &foreignProtocol{"the client speaks gRPC or other HTTP/2" + onlyRemoting, http2GoAway}
	case slices.Contains([]string{"GET ", "HEAD", "POST", "PUT "}, start):
		return &foreignProtocol{"the client speaks HTTP" + onlyRemoting, httpBadRequest}
	}
	return nil
}

// tlsAlert is a fatal handshake_failure. An alert has no room for a reason.
func tlsAlert(string) []byte { return []byte{21, 3, 3, 0, 2, 2, 40} }

// http2GoAway is the empty SETTINGS that a server must start with, and a GOAWAY
// with PROTOCOL_ERROR, whose text gRPC clients put in their error.
func http2GoAway(reason string) []byte {
	const settings, goAway, protocolError = 4, 7, 1
	var b []byte
	// A frame starts with its length(3), type(1), flags(1) and stream(4).
	b = append(binary.BigEndian.AppendUint32(b, settings), 0, 0, 0, 0, 0)
	b = append(binary.BigEndian.AppendUint32(b, uint32(8+len(reason))<<8|goAway), 0, 0, 0, 0, 0)
	b = binary.BigEndian.AppendUint32(b, 0) // No stream was processed.
	return append(binary.BigEndian.AppendUint32(b, protocolError), reason...)
}

func httpBadRequest(reason string) []byte {
	return []byte("HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n" + reason + "\n")
}
