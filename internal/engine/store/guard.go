package store

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/mq/mq/internal/boltfile"
	"github.com/mq/mq/internal/errs"
)

// failure is what Check and Corrupt panic with.
type failure struct{ error }

// Check ends the snapshot or batch under way with err, unless that is nil.
func Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Corrupt ends the snapshot or batch under way with errs.Corrupt.
func Corrupt(format string, args ...any) { Check(errs.New(errs.Corrupt, format, args...)) }

// checkBolt is Check for an error of bbolt's. The store makes only valid calls,
// so a refusal means that a page is not what it should be.
func checkBolt(err error) {
	if err != nil {
		Corrupt("%w", err)
	}
}

// pageError tells damage that boltfile found from a read that failed.
func pageError(path string, err error) error {
	switch {
	case err == nil, errors.Is(err, errs.Corrupt):
		return err
	case errors.Is(err, boltfile.ErrDamaged):
		return errs.New(errs.Corrupt, "%s is damaged or is not a store: %w", path, err)
	}
	return fmt.Errorf("mq: reading %s: %w", path, err)
}

// Guard runs fn, and turns a panic into an error. A fault in the map or a panic
// of bbolt's means damage. Any other panic is a bug here, and comes with its stack.
func Guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		case interface{ Addr() uintptr }:
			err = errs.New(errs.Corrupt, "unreadable page: %v", cause)
		default:
			if panickedInBolt() {
				err = errs.New(errs.Corrupt, "unreadable page: %v", cause)
			} else {
				err = fmt.Errorf("mq: a bug in mq, not damage to the file: panic: %v\n%s", cause, debug.Stack())
			}
		}
	}()
	return fn()
}

// panickedInBolt reports whether bbolt, rather than this module, is nearest to
// the panic that is being recovered.
func panickedInBolt() bool {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	belowPanic := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch {
		case !belowPanic:
			belowPanic = frame.Function == "runtime.gopanic"
		case strings.HasPrefix(frame.Function, "go.etcd.io/bbolt"):
			return true
		case strings.Contains(frame.Function, "/mq"):
			return false
		}
	}
	return false
}
