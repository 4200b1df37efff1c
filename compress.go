package mq

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"weak"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// Compression names the codec for large bodies. Consumers need no setting.
type Compression int

// The codecs, in the formats that RocketMQ uses.
const (
	// Zlib has levels 1 to 9, and is the only one that every RocketMQ client reads.
	Zlib Compression = iota
	// Zstd has levels 1 to 22.
	Zstd
	// LZ4 ignores the level.
	LZ4
	// NoCompression stores every body as it is.
	NoCompression
)

const maxZstdLevel = 22

var (
	zstdWriters                                      [maxZstdLevel + 1]sync.Pool
	lz4Writers, zlibReaders, zstdReaders, lz4Readers sync.Pool
)

func pooled[T any](pool *sync.Pool, create func() T) T {
	if v, ok := pool.Get().(T); ok {
		return v
	}
	return create()
}

// deflate returns the body to store and its sysFlag bits: body itself and none,
// if compressing does not shrink it. The codec and level are valid, and the
// codecs write to memory, so none of their calls can fail.
func deflate(body []byte, codec Compression, level int) ([]byte, int32) {
	var packed []byte
	var flag int32
	switch codec {
	case Zlib:
		packed, flag = record.Deflate(body, level), record.FlagZlib
	case LZ4:
		packed, flag = deflateLZ4(body), record.FlagLZ4
	case Zstd:
		packed, flag = deflateZstd(body, zstd.EncoderLevelFromZstd(level)), record.FlagZstd
	}
	if packed == nil || len(packed) >= len(body) {
		return body, 0
	}
	return packed, flag | record.FlagCompressed
}

func deflateLZ4(body []byte) []byte {
	w := pooled(&lz4Writers, func() *lz4.Writer {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block256Kb))
		return w
	})
	defer lz4Writers.Put(w)
	out := bytes.NewBuffer(make([]byte, 0, len(body)/4))
	w.Reset(out)
	_, _ = w.Write(body)
	_ = w.Close()
	return out.Bytes()
}

func deflateZstd(body []byte, speed zstd.EncoderLevel) []byte {
	w := pooled(&zstdWriters[speed], func() *zstd.Encoder {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1))
		return w
	})
	defer zstdWriters[speed].Put(w)
	return w.EncodeAll(body, make([]byte, 0, len(body)/4))
}

var errInflatesTooFar = errs.New(ErrTooLarge, "body inflates past the limit of %d bytes", record.MaxBody)

// inflate undoes the compression that sysFlag names.
func inflate(stored []byte, sysFlag int32) (body []byte, err error) {
	if sysFlag&record.FlagCompressed == 0 {
		return stored, nil
	}
	switch sysFlag & record.MaskCompression {
	case 0, record.FlagZlib:
		body, err = inflateZlib(stored)
	case record.FlagLZ4:
		body, err = inflateLZ4(stored)
	case record.FlagZstd:
		body, err = inflateZstd(stored)
	default:
		return nil, errs.New(ErrCorrupt, "sysFlag %#x names no compression type", sysFlag)
	}
	switch {
	case errors.Is(err, errInflatesTooFar), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return nil, errInflatesTooFar
	case err != nil:
		return nil, errs.New(ErrCorrupt, "body does not inflate: %w", err)
	}
	return body, nil
}

func inflateZlib(stored []byte) ([]byte, error) {
	r, ok := zlibReaders.Get().(io.ReadCloser)
	if !ok {
		var err error
		r, err = zlib.NewReader(bytes.NewReader(stored))
		if err != nil {
			return nil, err
		}
	}
	defer zlibReaders.Put(r)
	return readBody(stored, r, func(from io.Reader) error { return r.(zlib.Resetter).Reset(from, nil) })
}

func inflateLZ4(stored []byte) ([]byte, error) {
	r := pooled(&lz4Readers, func() *lz4.Reader { return lz4.NewReader(nil) })
	defer lz4Readers.Put(r)
	return readBody(stored, r, func(from io.Reader) error {
		r.Reset(from)
		return nil
	})
}

// A zstd decoder keeps a buffer as large as the largest window that it has met.
const maxPooledWindow = 8 << 20

// largeWindows lets one body at a time spend memory on a larger window. Bodies
// that come in a row share a decoder, which the collector takes once it is idle.
var largeWindows struct {
	sync.Mutex
	reader weak.Pointer[zstd.Decoder]
}

// inflateZstd streams, because DecodeAll copies all that it has so far for each further frame.
func inflateZstd(stored []byte) ([]byte, error) {
	r := pooled(&zstdReaders, func() *zstd.Decoder { return newZstdReader(maxPooledWindow) })
	body, err := readBody(stored, r, r.Reset)
	zstdReaders.Put(r)
	if !errors.Is(err, zstd.ErrWindowSizeExceeded) && !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return body, err
	}
	largeWindows.Lock()
	defer largeWindows.Unlock()
	r = largeWindows.reader.Value()
	if r == nil {
		r = newZstdReader(record.MaxBody)
		largeWindows.reader = weak.Make(r)
	}
	return readBody(stored, r, r.Reset)
}

func newZstdReader(window uint64) *zstd.Decoder {
	r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(window)) // The options are valid.
	return r
}

// readBody inflates stored through r, which reset starts anew. A body over 4 MiB is inflated
// twice, first only to measure it, so that one which is too large takes no more memory than that.
func readBody(stored []byte, r io.Reader, reset func(io.Reader) error) ([]byte, error) {
	const usual = 4 << 20
	if err := reset(bytes.NewReader(stored)); err != nil {
		return nil, err
	}
	start := bytes.NewBuffer(make([]byte, 0, min(4*len(stored), usual)+bytes.MinRead))
	size, err := start.ReadFrom(io.LimitReader(r, usual+1))
	if err != nil || size <= usual {
		return start.Bytes(), err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, record.MaxBody+1-size))
	if size+rest > record.MaxBody {
		return nil, errInflatesTooFar
	} else if err != nil {
		return nil, err
	}
	if err := reset(bytes.NewReader(stored)); err != nil {
		return nil, err
	}
	body := make([]byte, size+rest)
	_, err = io.ReadFull(r, body)
	return body, err
}
