package guard

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/errs"
)

type sized struct {
	size int
	call func()
}

func (s sized) Call()     { s.call() }
func (s sized) Size() int { return s.size }

func newQueue() *Queue[sized] { return NewQueue[sized](New(slog.New(slog.DiscardHandler))) }

func TestRunReportsEachWayOfEnding(t *testing.T) {
	for want, fn := range map[string]func() error{
		assert.AnError.Error():          func() error { return assert.AnError },
		"panic: a mistake":              func() error { panic("a mistake") },
		"handler: its goroutine exited": func() error { runtime.Goexit(); return nil },
	} {
		var log strings.Builder
		done := make(chan struct{})
		go New(slog.New(slog.NewTextHandler(&log, nil))).Run("handler", fn, func(err error, exiting bool) {
			defer close(done)
			assert.EqualError(t, err, want)
			assert.Equal(t, strings.HasSuffix(want, "exited"), exiting)
		})
		<-done
		assert.Equal(t, strings.HasPrefix(want, "panic"), strings.Contains(log.String(), "a handler panicked"))
	}
}

type stuckWriter struct{ until <-chan struct{} }

func (w stuckWriter) Write(p []byte) (int, error) {
	<-w.until
	return len(p), nil
}

func TestAStuckLoggerCostsBoundedTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := New(slog.New(slog.NewTextHandler(stuckWriter{t.Context().Done()}, nil))), time.Now()
		require.Error(t, g.Catch("hook", func() error { panic("a mistake") }))
		for range 20_000 {
			g.Log(slog.LevelError, "line")
		}
		require.Error(t, g.Catch("hook", func() error { panic("a mistake") }))
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, maxBytes, g.lines.bytes)
	})
}

func TestAQueueKeepsItsOrderThroughPanicsAndExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		var got, want []int
		for n := range 30 {
			want = append(want, n)
			q.Add(sized{maxBytes / 20, func() {
				got = append(got, n)
				[]func(){func() {}, runtime.Goexit, func() { panic("a mistake") }}[n%3]()
			}})
		}
		synctest.Wait()
		assert.Equal(t, want, got)
		assert.Zero(t, q.bytes)
	})
}

func TestAFullQueueStopsAllButCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, ctx, gate := newQueue(), t.Context(), make(chan struct{})
		q.Add(sized{maxBytes, func() {
			assert.NoError(t, q.WaitWhileFull(ctx, ctx))
			<-gate
		}})
		short, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		require.ErrorIs(t, q.WaitWhileFull(short, ctx), context.DeadlineExceeded)
		require.ErrorIs(t, q.WaitWhileFull(ctx, short), errs.Closed)
		time.AfterFunc(time.Second, func() { close(gate) })
		require.NoError(t, q.WaitWhileFull(ctx, ctx))
	})
}
