package bridge

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
)

// A real broker hands over a Java producer's codec, where remoting would turn it into zlib.
func TestBodiesInEveryCodec(t *testing.T) {
	body := bytes.Repeat([]byte("compressible "), 1000)
	for _, codec := range []mq.Compression{mq.Zstd, mq.LZ4, mq.Zlib} {
		b := mqtest.New(t)
		p, err := b.NewProducer(mq.ProducerOptions{Compression: codec})
		require.NoError(t, err)
		sent, err := p.Send(t.Context(), mq.Message{Topic: "orders", Body: body})
		require.NoError(t, err)
		stored, err := b.Log().ReadAt(sent.CommitLogOffset)
		require.NoError(t, err)

		entry, _ := inbound(stored, decode(stored), "origin", "group")
		got, err := entry.Decode()
		require.NoError(t, err)
		assert.Equal(t, body, got.Body)
		assert.Equal(t, byMirror, stampOf(got).carrier, "or it would be forwarded again")
	}
}
