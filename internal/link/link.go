// Package link is the protocol between mqhttp.Dial and mqhttp.Handler. Its two ends are the
// packages client and server below it.
//
// Each call is one plain HTTP request, so it passes whatever proxies and checks the rest of the
// API does. A request and its reply are each a frame:
//
//	length(4) header in JSON, records as stored
//
// Any reply may be lost, so every call can be repeated. A client has one [Batch] of
// sends out at a time, and the store keeps the reply to its last. A consumer is a session, in
// which both sides number what they say, and say it again until it is confirmed: see [Exchange].
package link

import (
	"encoding/binary"
	"encoding/json"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// Version changes whenever the two ends could misunderstand each other.
const Version = 1

// Verb names a call.
type Verb string

// The verbs, with the headers of their requests and replies.
const (
	Hello  Verb = "hello"  // None, Greeting
	Status Verb = "status" // Lookup, Found
	Ticks  Verb = "ticks"  // Lookup, ticks.History
	Abort  Verb = "abort"  // Lookup, None
	Send   Verb = "send"   // Batch, the bytes of AppendOutcomes
	Join   Verb = "join"   // Joining, Joined
	Talk   Verb = "talk"   // Exchange, News
)

// Reads reports whether a call changes nothing, and so is allowed where changes are not.
func (v Verb) Reads() bool { return v == Hello || v == Status || v == Ticks }

// LongestWait limits how long a server holds a request, so that an idle one holds up no shutdown.
const LongestWait = 2 * time.Second

// None is an empty header.
type None struct{}

// Greeting is what a client must know of its server.
type Greeting struct {
	Version         int
	MaxMessageSize  int
	MaxRequestBytes int64
}

// Lookup names a message, or with Name alone a periodic one.
type Lookup struct {
	Group, Topic string
	Name         []byte // not a string, since JSON would change one that is not UTF-8
	// Wait asks to wait a while for the message to end.
	Wait bool
	// Sender is random for each Abort, and has the store know a repeat.
	Sender remote.Digest `json:",omitzero"`
}

// Found answers a Lookup.
type Found struct {
	// Status is an mq.Status in gob's encoding. It is empty if the wait has run out.
	Status []byte
}

// Reply is the header of every reply.
type Reply[T any] struct {
	Value T      `json:",omitzero"`
	Err   *Error `json:",omitempty"`
}

// Encode returns a frame.
func Encode[T any](header T, records []record.Record) ([]byte, error) {
	text, err := json.Marshal(header)
	if err != nil {
		return nil, errs.New(errs.Invalid, "%w", err)
	}
	size := 4 + len(text)
	for _, r := range records {
		size += len(r)
	}
	frame := append(binary.BigEndian.AppendUint32(make([]byte, 0, size), uint32(len(text))), text...)
	for _, r := range records {
		frame = append(frame, r...)
	}
	return frame, nil
}

// ErrMalformed reports bytes that the other end of this Version cannot have written.
var ErrMalformed = errs.New(errs.Invalid, "this is not the protocol of mqhttp.Dial")

// Decode is the reverse of Encode. The records point into the frame.
func Decode[T any](frame []byte, header *T) (records []record.Record, _ error) {
	size := lengthAt(frame)
	if size > int64(len(frame)-4) || json.Unmarshal(frame[4:4+size], header) != nil {
		return nil, ErrMalformed
	}
	for rest := frame[4+size:]; len(rest) > 0; rest = rest[size:] {
		size = min(lengthAt(rest), int64(len(rest)))
		r, err := record.Parse(rest[:size:size])
		if err != nil {
			return nil, ErrMalformed
		}
		records = append(records, r)
	}
	return records, nil
}

func lengthAt(b []byte) int64 {
	if len(b) < 4 {
		return 0
	}
	return int64(binary.BigEndian.Uint32(b))
}
