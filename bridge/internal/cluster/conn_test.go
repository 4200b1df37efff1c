package cluster

import (
	"context"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
)

func TestOnlyTheSilenceAfterACallBreaksAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { // The server answers sends, each after two seconds.
			for request, err := frame.Read(far); err == nil; request, err = frame.Read(far) {
				if request.Code == askSend {
					time.Sleep(2 * time.Second)
					response, _ := (&frame.Command{Flag: frame.Response, Opaque: request.Opaque}).Append(nil)
					_, _ = far.Write(response)
				}
			}
		}()
		c := newConn(t.Context(), near, nil)
		for range 2 {
			time.Sleep(silenceLimit - time.Second)
			_, err := c.call(t.Context(), frame.Command{Code: askSend})
			require.NoError(t, err)
		}

		began := time.Now()
		for c.open.Err() == nil { // Callers that give up do not keep it alive.
			ctx, cancel := context.WithTimeout(t.Context(), briefTimeout)
			_, err := c.call(ctx, frame.Command{Code: askRoute})
			cancel()
			require.Error(t, err)
			require.LessOrEqual(t, time.Since(began), silenceLimit)
		}
		assert.ErrorIs(t, context.Cause(c.open), os.ErrDeadlineExceeded)
	})
}
