package suite_test

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"hash/adler32"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// codecFlags are RocketMQ's sysFlag bits for a compressed body.
var codecFlags = map[mq.Compression]int32{mq.Zlib: 0x301, mq.Zstd: 0x201, mq.LZ4: 0x101}

// proseBody returns a body that compresses as text does.
func proseBody(size int) []byte {
	words := []string{"order", "paid", "customer", "warehouse", "item", "price", "shipped", "refund"}
	random := rand.New(rand.NewPCG(1, uint64(size)))
	var body []byte
	for len(body) < size {
		body = fmt.Appendf(body, "%s=%d ", words[random.IntN(len(words))], random.IntN(100))
	}
	return body[:size]
}

// noiseBody returns a body that does not compress.
func noiseBody(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

// storedAs sends a body, checks that it decodes to the same, and returns its record.
func (r *rig) storedAs(opts mq.ProducerOptions, body []byte) mq.RawRecord {
	r.t.Helper()
	result, err := r.producer(opts).Send(r.t.Context(), mq.Message{Topic: "t", Body: body})
	require.NoError(r.t, err)
	raw, err := r.Log().ReadAt(result.CommitLogOffset)
	require.NoError(r.t, err)
	record, err := raw.Decode()
	require.NoError(r.t, err)
	require.True(r.t, bytes.Equal(body, record.Body), "the body changed")
	return raw
}

func TestBodiesAreCompressedFrom4096BytesOn(t *testing.T) {
	r := newRig(t)
	require.Zero(t, r.storedAs(mq.ProducerOptions{}, proseBody(4095)).SysFlag)
	require.Equal(t, codecFlags[mq.Zlib], r.storedAs(mq.ProducerOptions{}, proseBody(4096)).SysFlag)
	require.Zero(t, r.storedAs(mq.ProducerOptions{CompressOver: 500}, proseBody(499)).SysFlag)
	require.Equal(t, codecFlags[mq.Zlib], r.storedAs(mq.ProducerOptions{CompressOver: 500}, proseBody(500)).SysFlag)
	require.Zero(t, r.storedAs(mq.ProducerOptions{Compression: mq.NoCompression}, proseBody(50_000)).SysFlag)
}

func TestStoredBodiesAreInTheCodecsStandardFormats(t *testing.T) {
	r, body := newRig(t), proseBody(300_000)
	for codec, open := range map[mq.Compression]func(io.Reader) (io.Reader, error){
		mq.Zlib: func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
		mq.Zstd: func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) },
		mq.LZ4:  func(r io.Reader) (io.Reader, error) { return lz4.NewReader(r), nil },
	} {
		raw := r.storedAs(mq.ProducerOptions{Compression: codec}, body)
		require.Equal(t, codecFlags[codec], raw.SysFlag)
		reader, err := open(bytes.NewReader(raw.Body))
		require.NoError(t, err)
		inflated, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.True(t, bytes.Equal(body, inflated))
	}
}

func TestABodyThatDoesNotShrinkIsStoredPlain(t *testing.T) {
	r, body := newRig(t), noiseBody(10_000)
	for codec := range codecFlags {
		raw := r.storedAs(mq.ProducerOptions{Compression: codec}, body)
		require.Zero(t, raw.SysFlag)
		require.Equal(t, body, raw.Body)
	}
}

func TestCompressionLevelDefaultsTo5AndHasAnEffect(t *testing.T) {
	r, body := newRig(t), proseBody(50_000)
	for codec, highest := range map[mq.Compression]int{mq.Zlib: 9, mq.Zstd: 22} {
		at := func(level int) []byte {
			return r.storedAs(mq.ProducerOptions{Compression: codec, CompressionLevel: level}, body).Body
		}
		require.Equal(t, at(5), at(0))
		require.Less(t, len(at(highest)), len(at(1)))
	}
}

// A pooled codec that held a channel or a goroutine would crash in the next bubble.
func TestPooledCodecsCrossSynctestBubbles(t *testing.T) {
	t.Parallel()
	body := proseBody(300_000)
	useAll := func(t *testing.T) {
		r := newRig(t)
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
		for codec, flag := range codecFlags {
			r.storedAs(mq.ProducerOptions{Compression: codec}, body)
			d := r.receive(c)
			require.Equal(t, flag, d.SysFlag)
			require.True(t, bytes.Equal(body, d.Body))
		}
	}
	for range 2 {
		synctest.Test(t, useAll)
		synctest.Test(t, useAll)
		useAll(t)
	}
}

func TestConcurrentSendersDoNotShareACodec(t *testing.T) {
	r := newRig(t)
	var senders sync.WaitGroup
	for i := range 12 {
		p := r.producer(mq.ProducerOptions{Compression: mq.Compression(i % 3)})
		senders.Go(func() {
			for n := range 10 {
				body := proseBody(5000 + 10*i + n)
				result, err := p.Send(t.Context(), mq.Message{Topic: "t", Body: body})
				assert.NoError(t, err)
				raw, err := r.Log().ReadAt(result.CommitLogOffset)
				assert.NoError(t, err)
				record, err := raw.Decode()
				assert.NoError(t, err)
				assert.Equal(t, body, record.Body)
			}
		})
	}
	senders.Wait()
}

func TestACutCompressedBodyIsCorruptNotShorter(t *testing.T) {
	r, body := newRig(t), bytes.Repeat([]byte("abcdefgh"), 600)
	for codec := range codecFlags {
		whole := r.storedAs(mq.ProducerOptions{Compression: codec}, body)
		for size := 1; size < len(whole.Body); size++ {
			record, err := mq.RawRecord{SysFlag: whole.SysFlag, Body: whole.Body[:size]}.Decode()
			if err != nil || !bytes.Equal(body, record.Body) {
				assert.ErrorIs(t, err, mq.ErrCorrupt, "sysFlag %#x, %d of %d bytes", whole.SysFlag, size, len(whole.Body))
			}
		}
		r.storedAs(mq.ProducerOptions{Compression: codec}, body) // the pooled reader has recovered
	}
	_, err := mq.RawRecord{SysFlag: 0x401, Body: body}.Decode()
	require.ErrorIs(t, err, mq.ErrCorrupt)
}

// packedZeros returns a compressed body of so many MiB of zeros and then tail,
// made by repeating the encoding of one MiB.
func packedZeros(t *testing.T, codec mq.Compression, mebibytes int, tail []byte) []byte {
	zeros := make([]byte, 1<<20)
	if codec == mq.Zstd {
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
		require.NoError(t, err)
		return w.EncodeAll(tail, bytes.Repeat(w.EncodeAll(zeros, nil), mebibytes))
	}
	var out bytes.Buffer
	var w interface {
		io.WriteCloser
		Flush() error
	} = zlib.NewWriter(&out)
	if codec == mq.LZ4 {
		frame := lz4.NewWriter(&out)
		require.NoError(t, frame.Apply(lz4.ChecksumOption(false)))
		w = frame
	}
	piece := func(data []byte) []byte {
		_, err := w.Write(data)
		require.NoError(t, errors.Join(err, w.Flush()))
		return bytes.Clone(out.Next(out.Len()))
	}
	packed := append(piece(zeros), bytes.Repeat(piece(zeros), mebibytes-1)...)
	packed = append(packed, piece(tail)...)
	require.NoError(t, w.Close())
	packed = append(packed, out.Bytes()...)
	if codec == mq.LZ4 {
		return packed
	}
	sum := adler32.New()
	for range mebibytes {
		sum.Write(zeros)
	}
	sum.Write(tail)
	return sum.Sum(packed[:len(packed)-adler32.Size])
}

func TestInflatingStopsAt128MiB(t *testing.T) {
	if testing.Short() {
		t.Skip("inflates hundreds of megabytes")
	}
	for codec, flag := range codecFlags {
		t.Run(fmt.Sprintf("sysFlag %#x", flag), func(t *testing.T) {
			if codec == mq.LZ4 || *longRun { // it is the fastest
				record, err := mq.RawRecord{SysFlag: flag, Body: packedZeros(t, codec, 128, nil)}.Decode()
				require.NoError(t, err)
				require.Equal(t, 128<<20, len(record.Body))

				_, err = mq.RawRecord{SysFlag: flag, Body: packedZeros(t, codec, 128, []byte{0})}.Decode()
				require.ErrorIs(t, err, mq.ErrTooLarge)
				require.ErrorContains(t, err, "134217728")
			}

			const bombMiB = 1024
			bomb := mq.RawRecord{SysFlag: flag, Body: packedZeros(t, codec, bombMiB, nil)}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := bomb.Decode()
			runtime.ReadMemStats(&after)
			require.ErrorIs(t, err, mq.ErrTooLarge)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(bombMiB<<20))
		})
	}
}

func requireDecodesOrRefuses(t *testing.T, raw mq.RawRecord) {
	t.Helper()
	if record, err := raw.Decode(); err == nil {
		require.LessOrEqual(t, len(record.Body), 128<<20)
		require.NotEmpty(t, record.ID)
	} else if !errors.Is(err, mq.ErrTooLarge) {
		require.ErrorIs(t, err, mq.ErrCorrupt)
	}
}

// The body CRC keeps FuzzRawRecord's mutations from reaching the codecs.
func FuzzDecode(f *testing.F) {
	limitMinimizing(f)
	for _, c := range vectors[recordVector](f, "records.jsonl") {
		var raw mq.RawRecord
		require.NoError(f, raw.UnmarshalBinary(c.Bytes))
		if raw.SysFlag&1 != 0 && len(c.Bytes) < 4096 {
			f.Add(raw.SysFlag, raw.Body, raw.Properties)
		}
	}
	f.Fuzz(func(t *testing.T, sysFlag int32, body []byte, properties string) {
		requireDecodesOrRefuses(t, mq.RawRecord{SysFlag: sysFlag, Body: body, Properties: properties})
	})
}
