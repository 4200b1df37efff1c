package mq

import (
	"context"
	"io"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
)

// Compact shrinks the file to what is kept, while the broker stays in use.
// Offsets and ids do not change. It builds a new file beside the old one, so it
// needs that much room; if it fails or the process dies, the old one stands.
// It gives ErrInvalid if the file has been moved since Open.
//
// The new file keeps the old one's mode, and on Unix its owner if the process may set that.
// A hard link, or a program that has the file open, keeps the old one.
func (b *Broker) Compact(ctx context.Context) error {
	if b.opts.ReadOnly {
		return errs.ReadOnly
	}
	return b.engine.Repair().Compact(ctx, progressIn(ctx))
}

// Backup writes a copy of the store, as it is at one moment during the call, that
// Open accepts. A slow w holds up nothing: unless the broker is read-only, the
// copy is first made beside the file, which takes that much room until w has it
// all or ctx ends, even if w is blocked then.
func (b *Broker) Backup(ctx context.Context, w io.Writer) error {
	return b.engine.Repair().Backup(ctx, w, progressIn(ctx))
}

// Verify reads the whole store, while it stays in use: every page and checksum,
// and each index against the log. It returns nil, or ErrCorrupt with the first findings.
// At MaxBytes or on a full disk, it may hold up commits once, for at most a second.
// A busy file may grow by what is written while its pages are checked.
func (b *Broker) Verify(ctx context.Context) error {
	return b.engine.Repair().Verify(ctx, progressIn(ctx))
}

// SalvageReport says what Salvage copied, and what it could not.
type SalvageReport struct {
	// Records counts those that were copied, including delays and halves that still wait.
	Records int64 `json:"records"`
	// Lost has a line for each loss, and is empty if there was none.
	Lost []string `json:"lost"`
}

// Salvage copies what can still be read of the store at from, which it does not
// change, into a new file at to, and rebuilds the indexes. Records keep their
// offsets and ids. It needs room for two copies beside to.
//
// What is known to have ended stays so, such as a cancelled delay or a half that was
// rolled back. If state is lost, each group goes back to where it is known to have
// finished, and a delay or half whose fate is unknown waits again. Messages may then
// repeat, but none that can be read is skipped, and the report says what is uncertain.
func Salvage(ctx context.Context, from, to string) (SalvageReport, error) {
	records, lost, err := engine.Salvage(ctx, from, to, defaultQueues, progressIn(ctx))
	return SalvageReport{records, lost}, err
}

type progressKey struct{}

// WithProgress returns a context under which Compact, Backup, Verify and Salvage
// call report as they go, on the caller's goroutine. The numbers are bytes; total
// is an estimate until the last call, in which done equals it.
func WithProgress(ctx context.Context, report func(done, total int64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

func progressIn(ctx context.Context) engine.Progress {
	if report, _ := ctx.Value(progressKey{}).(func(done, total int64)); report != nil {
		return report
	}
	return func(int64, int64) {}
}
