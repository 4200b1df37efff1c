// Package guard runs the user's code on the library's goroutines, so that a panic,
// a runtime.Goexit or a slow Logger in one place stops nothing else. Code that runs on
// the user's own goroutine, such as a hook of Send, needs no guard and panics as any other would.
package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// Guard runs the user's code, and logs its panics.
type Guard struct {
	logger *slog.Logger
	lines  *Queue[logLine]
}

// New returns a Guard that logs to a Logger. It needs no closing.
func New(logger *slog.Logger) *Guard {
	g := &Guard{logger: logger}
	g.lines = NewQueue[logLine](g)
	return g
}

var errExited = errors.New("its goroutine exited")

// Run calls fn and then done, whether fn returns, panics or calls runtime.Goexit.
// After Goexit, exiting is true and done is the last thing that the goroutine does.
// what names fn in errors and in the log.
func (g *Guard) Run(what string, fn func() error, done func(err error, exiting bool)) {
	exiting := true
	defer func() {
		if exiting {
			done(fmt.Errorf("%s: %w", what, errExited), true)
		}
	}()
	err := g.Catch(what, fn)
	exiting = false
	done(err, false)
}

// Catch calls fn, and turns its panic into a logged error.
func (g *Guard) Catch(what string, fn func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			g.logPanic(what, cause)
		}
	}()
	return fn()
}

// logPanic waits for the Logger, so that the line is out even if the process ends next.
// It waits only a second, since the Logger may hang.
func (g *Guard) logPanic(what string, cause any) {
	if g.lines.full.Load() {
		return
	}
	attrs := []slog.Attr{slog.Any("panic", cause), slog.String("stack", string(debug.Stack()))}
	logged := make(chan struct{})
	g.lines.Add(logLine{g.logger, slog.LevelError, "a " + what + " panicked", attrs, logged})
	timeout := time.NewTimer(time.Second)
	defer timeout.Stop()
	select {
	case <-logged:
	case <-timeout.C:
	}
}

// Log hands a line to the Logger on another goroutine, so it may be called on the writer
// or under a mutex. It drops the line if the Logger is far behind.
func (g *Guard) Log(level slog.Level, message string, attrs ...slog.Attr) {
	if !g.lines.full.Load() {
		g.lines.Add(logLine{g.logger, level, message, attrs, nil})
	}
}

// logLine is a Callback that logs.
type logLine struct {
	logger  *slog.Logger
	level   slog.Level
	message string
	attrs   []slog.Attr
	logged  chan<- struct{} // if not nil, closed when the Logger has returned
}

func (l logLine) Call() {
	if l.logged != nil {
		defer close(l.logged)
	}
	defer func() { _ = recover() }() // A Logger that panics leaves nowhere to report that.
	l.logger.LogAttrs(context.Background(), l.level, "mq: "+l.message, l.attrs...)
}

func (l logLine) Size() int { return 1024 }
