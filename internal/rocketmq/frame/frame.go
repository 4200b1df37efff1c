// Package frame reads and writes RocketMQ's RemotingCommand.
//
// A frame is big-endian:
//
//	length(4, of all that follows) format(1) headerLength(3) header body
//
// Format 0 is a JSON header. Format 1 is a binary one:
//
//	code(2) language(1) version(2) opaque(4) flag(4) remarkLength(4) remark fieldsLength(4)
//	{ nameLength(2) name valueLength(4) value }
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// MaxSize bounds a frame, its length prefix included, as in RocketMQ.
const MaxSize = 16 << 20

// A header takes more memory once it is decoded, so it has limits of its own.
const (
	maxHeaderSize = 1 << 20
	maxFields     = 256
)

// These are the bits of [Command.Flag].
const (
	Response = 1 << iota
	Oneway
)

const (
	formatJSON   = 0
	formatBinary = 1
	prefixSize   = 8
	firstBuffer  = 32 << 10
)

// ErrMalformed marks bytes that are not a frame, and ErrTooLarge a frame or header over its limit.
var (
	ErrMalformed = errors.New("malformed frame")
	ErrTooLarge  = errors.New("frame too large")
)

// Command is a request or a response.
type Command struct {
	// Binary tells whether the header is binary or JSON.
	Binary bool
	// Code names the request or its outcome. A binary header holds only 16 bits of it.
	Code int32
	// Language is the sender's, such as "JAVA" or "GO".
	Language string
	Version  int16
	// Opaque is chosen by the requester and echoed by the response.
	Opaque int32
	Flag   int32
	Remark string
	Fields map[string]string
	Body   []byte
}

// Size returns the size of the frame that starts with the four bytes of prefix.
func Size(prefix []byte) (int, error) {
	size := int64(binary.BigEndian.Uint32(prefix)) + 4
	if size > MaxSize {
		return 0, tooLarge(size)
	}
	if size < prefixSize {
		return 0, fmt.Errorf("%w: only %d bytes long", ErrMalformed, size)
	}
	return int(size), nil
}

// Read reads one frame and no more. It returns io.EOF only between frames.
// Memory follows the bytes that arrive, not the length that the frame claims.
func Read(r io.Reader) (*Command, error) {
	var word [4]byte
	if _, err := io.ReadFull(r, word[:]); err != nil {
		return nil, err
	}
	size, err := Size(word[:])
	if err != nil {
		return nil, err
	}
	if err := fill(r, word[:]); err != nil {
		return nil, err
	}
	format, headerSize := word[0], int(binary.BigEndian.Uint32(word[:])&0xFFFFFF)
	if format > formatBinary {
		return nil, fmt.Errorf("%w: unknown header format %d", ErrMalformed, format)
	}
	if headerSize > size-prefixSize {
		return nil, fmt.Errorf("%w: a header of %d bytes in a frame of %d", ErrMalformed, headerSize, size)
	}
	if headerSize > maxHeaderSize {
		return nil, headerTooLarge(headerSize)
	}
	rest, err := readGrowing(r, size-prefixSize)
	if err != nil {
		return nil, err
	}
	c := &Command{Binary: format == formatBinary, Body: rest[headerSize:]}
	if c.Binary {
		err = c.parseBinary(rest[:headerSize])
	} else {
		err = c.parseJSON(rest[:headerSize])
	}
	if errors.Is(err, ErrTooLarge) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return c, nil
}

// Append adds the frame to dst. On an error dst is returned as it was.
func (c *Command) Append(dst []byte) ([]byte, error) {
	out := append(dst, make([]byte, prefixSize)...)
	format, appendHeader := uint32(formatJSON), c.appendJSON
	if c.Binary {
		format, appendHeader = formatBinary, c.appendBinary
	}
	out, err := appendHeader(out)
	if err != nil {
		return dst, err
	}
	headerSize := len(out) - len(dst) - prefixSize
	size := int64(prefixSize+headerSize) + int64(len(c.Body))
	if size > MaxSize {
		return dst, tooLarge(size)
	}
	binary.BigEndian.PutUint32(out[len(dst):], uint32(size-4))
	binary.BigEndian.PutUint32(out[len(dst)+4:], format<<24|uint32(headerSize))
	return append(out, c.Body...), nil
}

func tooLarge(size int64) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, MaxSize)
}

func headerTooLarge(size int) error {
	return fmt.Errorf("%w: a header of %d bytes, and the limit is %d", ErrTooLarge, size, maxHeaderSize)
}

// readGrowing reads n bytes, enlarging its buffer only once that is full.
func readGrowing(r io.Reader, n int) ([]byte, error) {
	var buf []byte
	for len(buf) < n {
		next := make([]byte, min(n, max(firstBuffer, 4*len(buf))))
		if err := fill(r, next[copy(next, buf):]); err != nil {
			return nil, err
		}
		buf = next
	}
	return buf, nil
}

// fill reads inside a frame, where the stream must not end.
func fill(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
