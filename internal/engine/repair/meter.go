package repair

import (
	"context"
	"fmt"
	"slices"
)

// Progress is told how far a long operation has come, on its caller's goroutine.
type Progress func(done, total int64)

// meter follows one long operation.
type meter struct {
	ctx         context.Context
	report      Progress
	done, total int64
}

// Advance reports progress, and returns the context's error.
func (m *meter) Advance(bytes int64) error {
	m.done += bytes
	m.total = max(m.total, m.done+1)
	m.report(m.done, m.total)
	return m.ctx.Err()
}

func (m *meter) finish() { m.report(m.total, m.total) }

// findings is a list of distinct lines, of which only the first are kept.
type findings struct {
	lines           []string
	limit, unlisted int
}

func (f *findings) add(format string, args ...any) {
	switch line := fmt.Sprintf(format, args...); {
	case slices.Contains(f.lines, line):
	case len(f.lines) < f.limit:
		f.lines = append(f.lines, line)
	default:
		f.unlisted++
	}
}

func (f *findings) list() []string {
	if f.unlisted > 0 {
		return append(f.lines, fmt.Sprintf("and %d more", f.unlisted))
	}
	return append([]string{}, f.lines...)
}
