package frame_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
)

type sample struct {
	Bytes   []byte
	BodyLen int
	Header  frame.Command
}

func samples(t testing.TB) (all []sample) {
	data, err := os.ReadFile("testdata/frames.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var s sample
		require.NoError(t, json.Unmarshal(line, &s))
		s.Header.Body = s.Bytes[len(s.Bytes)-s.BodyLen:]
		all = append(all, s)
	}
	require.NotEmpty(t, all)
	return all
}

func framed(format byte, header string) []byte {
	b := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)))
	return append(binary.BigEndian.AppendUint32(b, uint32(format)<<24|uint32(len(header))), header...)
}

func TestRecordedFramesJoinedAndSplit(t *testing.T) {
	var stream []byte
	for _, s := range samples(t) {
		stream = append(stream, s.Bytes...)
	}
	for _, r := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
		for _, s := range samples(t) {
			got, err := frame.Read(r)
			require.NoError(t, err)
			assert.Equal(t, &s.Header, got)
		}
		_, err := frame.Read(r)
		assert.Equal(t, io.EOF, err)
	}
}

func TestRoundTripInBothFormats(t *testing.T) {
	for _, s := range samples(t) {
		for _, s.Header.Binary = range []bool{false, true} {
			b, err := s.Header.Append([]byte("kept"))
			require.NoError(t, err)
			rest, kept := bytes.CutPrefix(b, []byte("kept"))
			require.True(t, kept)
			got, err := frame.Read(bytes.NewReader(rest))
			require.NoError(t, err)
			assert.Equal(t, &s.Header, got)
		}
	}
}

func TestBareValuesAreText(t *testing.T) {
	got, err := frame.Read(bytes.NewReader(framed(0, `{"extFields":{"a":-3,"b":true,"c":null,"d":"é\n","e":9007199254740993}}`)))
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"a": "-3", "b": "true", "c": "", "d": "é\n", "e": "9007199254740993"}, got.Fields)
}

func TestMalformed(t *testing.T) {
	fixed := strings.Repeat("\x00", 13)
	for name, b := range map[string][]byte{
		"no room for a header length": {0, 0, 0, 3, 0, 0, 0},
		"header longer than frame":    {0, 0, 0, 5, 0, 0, 0, 2, '{'},
		"unknown format":              framed(2, "{}"),
		"empty JSON":                  framed(0, ""),
		"broken JSON":                 framed(0, `{"code":`),
		"nested field":                framed(0, `{"extFields":{"a":{}}}`),
		"short binary":                framed(1, fixed[:12]),
		"remark overruns":             framed(1, fixed+"\xff\xff\xff\xff"),
		"no fields length":            framed(1, fixed+"\x00\x00\x00\x00"),
		"value overruns":              framed(1, fixed+"\x00\x00\x00\x00"+"\x00\x00\x00\x07"+"\x00\x01k\x00\x00\x00\x01"),
	} {
		_, err := frame.Read(bytes.NewReader(b))
		assert.ErrorIs(t, err, frame.ErrMalformed, name)
	}
}

func TestTruncated(t *testing.T) {
	b := samples(t)[0].Bytes
	for n := 1; n < len(b); n++ {
		_, err := frame.Read(bytes.NewReader(b[:n]))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, n)
	}
}

func TestSizeLimit(t *testing.T) {
	c := frame.Command{Binary: true}
	empty, err := c.Append(nil)
	require.NoError(t, err)
	c.Body = bytes.Repeat([]byte("0123456"), frame.MaxSize/7+1)[:frame.MaxSize-len(empty)]
	b, err := c.Append(nil)
	require.NoError(t, err)
	got, err := frame.Read(bytes.NewReader(b))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(c.Body, got.Body))

	c.Body = append(c.Body, 0)
	_, err = c.Append(nil)
	assert.ErrorIs(t, err, frame.ErrTooLarge)
	_, err = frame.Read(bytes.NewReader(binary.BigEndian.AppendUint32(nil, frame.MaxSize-3)))
	assert.ErrorIs(t, err, frame.ErrTooLarge)
}

func TestClaimedLengthIsNotAllocated(t *testing.T) {
	claim := append(binary.BigEndian.AppendUint32(nil, frame.MaxSize-4), 0, 0, 0, 2, '{', '}')
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := frame.Read(bytes.NewReader(claim))
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestHeaderLimits(t *testing.T) {
	for _, binary := range []bool{false, true} {
		read := func(fields int, value string) error {
			c := frame.Command{Binary: binary, Remark: "r", Fields: map[string]string{}}
			for i := range fields {
				c.Fields[strconv.Itoa(i)] = value
			}
			b, err := c.Append(nil)
			require.NoError(t, err)
			_, err = frame.Read(bytes.NewReader(b))
			return err
		}
		assert.NoError(t, read(256, `,",\,`))
		assert.ErrorContains(t, read(257, ""), "limit of 256 fields")
		assert.ErrorIs(t, read(50000, ""), frame.ErrTooLarge)
		assert.ErrorContains(t, read(1, strings.Repeat("v", 1<<20)), "the limit is 1048576")
	}
}

// Whatever Read accepts survives being written and read again.
func FuzzRead(f *testing.F) {
	for _, s := range samples(f) {
		f.Add(s.Bytes)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := frame.Read(bytes.NewReader(b))
		if err != nil {
			return
		}
		again, err := first.Append(nil)
		require.NoError(t, err)
		second, err := frame.Read(bytes.NewReader(again))
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
