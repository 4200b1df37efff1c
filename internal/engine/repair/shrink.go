package repair

import (
	"context"
	"log/slog"
	"time"

	"github.com/mq/mq/internal/clock"
)

const (
	minShrinkable = 32 << 20
	// A file is mostly free when no more than one part in this many is live.
	liveShare = 4
	// It must be found so shrinkLooks times in a row, so that it does not shrink between two bursts.
	shrinkLooks, betweenLooks = 5, 15 * time.Second
	// After a failure, or when the disk has no room, the shrinker waits this long.
	shrinkPause = 10 * time.Minute
)

// Shrinker compacts a file that is mostly free, on a goroutine of its own. It looks
// only after a commit, so an idle store has no timer.
type Shrinker struct {
	Parts
	live      func() (int64, error)
	committed chan struct{}      // has a token when there has been a commit since the last look
	cancel    context.CancelFunc // ends the goroutine, and any Compact that it has begun
	stopped   chan struct{}
	// least is the file's size after the last Compact, and liveThen its live bytes. Until the
	// file has doubled, or half of those or of its pages have gone, another Compact would free little.
	least, liveThen int64
}

// NewShrinker returns a Shrinker that has not started. live returns the bytes that a compacted file must keep.
func (p Parts) NewShrinker(live func() (int64, error)) *Shrinker {
	return &Shrinker{Parts: p, live: live, committed: make(chan struct{}, 1), stopped: make(chan struct{})}
}

// Start starts its goroutine.
func (s *Shrinker) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	go s.run(ctx)
}

// Stop ends its goroutine, and waits for that.
func (s *Shrinker) Stop() {
	s.cancel()
	<-s.stopped
}

// NoteCommit must be called after each commit, which may have freed room.
func (s *Shrinker) NoteCommit() {
	select {
	case s.committed <- struct{}{}:
	default:
	}
}

func (s *Shrinker) run(ctx context.Context) {
	defer close(s.stopped)
	for looks := 0; ctx.Err() == nil; s.sleep(ctx, betweenLooks) {
		live, mostlyFree := s.look()
		looks++
		switch {
		case !mostlyFree:
			looks = 0
			_ = s.Queue.Clock().Await(ctx, s.committed, clock.Never) // The loop asks ctx.
		case looks >= shrinkLooks:
			looks = 0
			if !s.shrink(ctx, live) {
				s.sleep(ctx, shrinkPause)
			}
		}
	}
}

func (s *Shrinker) sleep(ctx context.Context, d time.Duration) {
	clock := s.Queue.Clock()
	for until := clock.Now().After(d); clock.Now().Millis() < until && ctx.Err() == nil; {
		_ = clock.Await(ctx, nil, until) // The loop asks ctx.
	}
}

// look returns the bytes that a compacted file must keep, and whether the file is mostly free.
func (s *Shrinker) look() (live int64, mostlyFree bool) {
	if s.Queue.Err() != nil || s.Queue.Store().FileSize() <= minShrinkable {
		return 0, false
	}
	live, err := s.live()
	size := s.Queue.Store().FileSize()
	hasChanged := size >= 2*s.least || live < s.liveThen/2 || s.Log.Used() < s.least/2
	return live, err == nil && live <= size/liveShare && hasChanged
}

// shrink reports whether it has compacted the file.
func (s *Shrinker) shrink(ctx context.Context, live int64) bool {
	// The first copy has the indexes of the dead records too, and sends must not run short meanwhile.
	if s.Queue.Store().DiskFree() < 2*live+s.Queue.Store().FileSize()/16+8<<20 {
		return false
	}
	err := s.Compact(ctx, func(int64, int64) {})
	if err == nil {
		s.least, s.liveThen = s.Queue.Store().FileSize(), live
	} else if ctx.Err() == nil && s.Queue.Err() == nil {
		s.Queue.Log(slog.LevelWarn, "the file could not be shrunk", slog.String("path", s.Queue.Store().Path()), slog.Any("error", err))
	}
	return err == nil
}
