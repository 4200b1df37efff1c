package remoting_test

import (
	"bytes"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

// warnings collects what a server logs at the level Warn and above.
type warnings struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *warnings) options() remoting.Options {
	return remoting.Options{Logger: slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))}
}

func (w *warnings) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(b)
}

// take returns what has been logged since the last call.
func (w *warnings) take() string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.text.Reset()
	return w.text.String()
}

func TestInterceptThatPanicsOrExitsFailsOnlyItsSend(t *testing.T) {
	for cause, misbehave := range map[string]func(){"oops": func() { panic("oops") }, "Goexit": runtime.Goexit} {
		simulate(t, none, func(r *rig) {
			stop := mqtest.FailSends(r, r.broker, func(mq.Record) error { misbehave(); return nil })
			c := r.dial()
			c.join("a", "t")
			response := c.call(send, to("t"), "lost")
			assert.EqualValues(r, 1, response.Code)
			assert.Contains(r, response.Remark, cause)
			stop()

			c.socket.Close()
			synctest.Wait()
			other := r.dial()
			assert.Nil(r, other.members())
			other.ok(send, to("t"), "kept")
			assert.Equal(r, []string{"kept"}, r.stored("t"))
		})
	}
}

func TestInterceptThatHangsHoldsNeitherOthersNorClose(t *testing.T) {
	simulate(t, none, func(r *rig) {
		release := make(chan struct{})
		defer close(release)
		mqtest.FailSends(r, r.broker, func(m mq.Record) error {
			if m.Topic == "slow" {
				<-release
			}
			return nil
		})
		c := r.dial()
		c.start(send, to("slow"), "x")
		r.dial().ok(send, to("t"), "x")
		require.NoError(r, r.server.Close())
		assert.False(r, c.connected())
	})
}

func TestLossesAreLoggedWithTheirCause(t *testing.T) {
	var w warnings
	simulate(t, w.options(), func(r *rig) {
		c := r.dial()
		c.write(encode(r.T, &frame.Command{Code: send, Flag: frame.Oneway, Fields: to("a.b"), Body: []byte("x")}))
		assert.Contains(r, w.take(), `the topic name \"a.b\"`)
		c.write([]byte{0, 0, 1})
		time.Sleep(31 * time.Second)
		assert.Contains(r, w.take(), "a frame did not arrive within 30s")
	})
}

func TestErrorsNameTheirCause(t *testing.T) {
	simulate(t, none, func(r *rig) {
		admin, consumer := r.dial(), r.dial()
		end := with(admin.half("x"), "commitOrRollback", 12)
		admin.ok(endTransaction, end, "")
		assert.Contains(r, admin.call(endTransaction, end, "").Remark, "no transaction is open")
		assert.Equal(r, "the batch is empty", admin.call(send, with(to("t"), "batch", true), "").Remark)

		consumer.join("a", "t")
		target := with(at("t"), "clientId", "a")
		assert.Contains(r, admin.call(307, target, "").Remark, "did not answer within 10s")
		asked := admin.start(307, target, "")
		synctest.Wait()
		consumer.socket.Close()
		assert.Contains(r, (<-asked).Remark, "closed before it answered")
	})
}
