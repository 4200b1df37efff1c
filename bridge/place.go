package bridge

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/mq/mq/bridge/internal/cluster"
)

// Three things say where a reader goes on in its queue, and a kill, a restored
// backup, a handover or an operator can each set them apart:
//
//	the bookmark  how far this store has got
//	the claim     which store has read the queue last, and how far
//	the offset    how far the group has got
//
// A reader writes them in that order, so the offset is past the claim only if
// someone other than a mirror has moved it.

const (
	// confirmGrace is how long a reader that is stopped waits to confirm what it has stored.
	confirmGrace = time.Second

	// idleCheckPace is the time that each byte of the bookmark's message adds
	// between the checks of an idle queue, since each check fetches that message.
	idleCheckPace = time.Millisecond
)

// errPlaceLost says that a reader must locate itself again, though nothing has failed: its queue has
// used the bookmark's offset again, or the group's offset is below what it has confirmed.
var errPlaceLost = errors.New("the reader has lost its place")

// locate finds the reader's place, and records it on both sides.
func (r *reader) locate(ctx context.Context) error {
	saved, err := r.loadBookmark(ctx)
	if err != nil {
		return err
	}
	r.confirmed, err = r.client.Offset(ctx, r.queue)
	if err != nil {
		return err
	}
	r.connection = r.client.Connections(r.queue.Addr)
	r.claim, err = r.client.Claim(ctx, r.queue)
	if err != nil {
		return err
	}
	r.newGroup = !saved.exists && r.confirmed == 0 && r.claim.Holder == 0

	r.next, err = r.firstUnread(ctx, saved)
	if err != nil {
		return err
	}
	if r.next > saved.next() {
		r.log.Info("bridge: going on from where the group has got to without this store", "from", saved.next(), "to", r.next)
	}
	r.place = saved.bookmark
	if err := r.followBookmark(ctx); err != nil {
		return err
	}
	r.since = min(r.next, r.confirmed)
	if r.claim.Holder == r.holder && r.since <= r.claim.To {
		r.since = min(r.since, r.claim.From)
	}

	// The cluster comes first here. A bookmark that had gone back alone would be overruled by the claim.
	// Another's claim stays until there is something to read, since its store may yet be restored.
	changed := r.toSave(r.place) != saved
	if r.next != r.confirmed || changed && r.claim.Holder == 0 {
		if err := r.confirm(ctx); err != nil {
			return err
		}
	}
	if !changed {
		return nil
	}
	return r.store(ctx, nil, r.place)
}

// firstUnread returns the group's offset, or an earlier one if no store has what lies between.
func (r *reader) firstUnread(ctx context.Context, saved savedBookmark) (int64, error) {
	var othersReached int64
	switch {
	case r.claim.Holder == r.holder:
		othersReached = r.claim.From
	case r.claim.Holder != 0:
		othersReached = r.claim.To
	case !saved.Alone || r.shared.Load(): // Without a claim, only the group's members show who else has read.
		return r.confirmed, nil
	}
	if r.claim.Holder != 0 && r.confirmed > r.claim.To {
		// An operator or another kind of consumer has moved the group. A move
		// over deleted messages alone is retraced, so that they are reported.
		seen, err := r.look(ctx, r.confirmed-1)
		if err != nil || seen.first < r.confirmed {
			return r.confirmed, err
		}
	}
	return min(r.confirmed, max(othersReached, saved.next())), nil
}

// followBookmark moves the reader on past what the store has already, or back
// if the queue has used offsets again for other messages.
func (r *reader) followBookmark(ctx context.Context) error {
	seen, err := r.look(ctx, r.place.Offset)
	if err != nil {
		return err
	}
	switch {
	case seen.contradicts(r.place):
		since, err := r.firstSince(ctx, seen)
		if err != nil {
			return err
		}
		r.next = min(r.next, since)
		r.log.Warn("bridge: the topic has been made anew, or its broker has lost messages; going back",
			"from", r.place.next(), "to", r.next)
	case seen.proves(r.place) && (r.next <= r.place.next() || r.next > seen.end):
		r.next = r.place.next()
		return nil
	}
	r.place, err = r.mark(ctx)
	return err
}

// firstSince returns an offset no later than the first message that a rewritten queue has stored since the bookmark.
func (r *reader) firstSince(ctx context.Context, seen sighting) (int64, error) {
	if seen.found() && seen.Time < r.place.Time { // The broker's clock has gone back, so times tell nothing.
		return 0, nil
	}
	return r.client.OffsetAt(ctx, r.queue, r.place.Time)
}

// mark returns a bookmark for the offset before r.next.
func (r *reader) mark(ctx context.Context) (bookmark, error) {
	seen, err := r.look(ctx, r.next-1)
	if !seen.found() {
		seen.Time = r.place.Time
	}
	return seen.bookmark, err
}

// verify returns errPlaceLost unless what has been pulled follows the bookmark. A pull cannot show
// that: even one that was waiting when the topic was deleted is answered from the new queue.
func (r *reader) verify(ctx context.Context) error {
	if r.next == r.place.next() && time.Now().Before(r.nextIdleCheck) {
		return nil
	}
	seen, err := r.look(ctx, r.place.Offset)
	if err == nil && seen.contradicts(r.place) {
		return errPlaceLost
	}
	r.nextIdleCheck = time.Now().Add(time.Duration(seen.size) * idleCheckPace)
	return err
}

// checkConfirmed is for an idle reader, since the machine that had its queue before may have confirmed later than it did.
func (r *reader) checkConfirmed(ctx context.Context) error {
	offset, err := r.client.Offset(ctx, r.queue)
	if err == nil && offset < r.confirmed {
		return errPlaceLost
	}
	return err
}

// sighting is what a queue has at one offset.
type sighting struct {
	bookmark         // Its Host is empty if there is no message to read.
	first, end int64 // These are the queue's bounds, as far as they are known.
	size       int64
}

func (s sighting) found() bool { return s.Host != "" }

// proves reports whether the store needs nothing that the queue has up to a bookmark.
func (s sighting) proves(place bookmark) bool {
	return s.found() && s.bookmark == place || place.Offset < s.first
}

// contradicts reports whether the queue has changed under a bookmark, other than by deleting old messages.
func (s sighting) contradicts(place bookmark) bool {
	return place.Offset >= s.end || s.found() && s.Time != place.Time
}

func (r *reader) look(ctx context.Context, offset int64) (sighting, error) {
	seen := sighting{bookmark: bookmark{Offset: offset}, end: math.MaxInt64}
	if offset < 0 {
		return seen, nil
	}
	pulled, err := r.client.Peek(ctx, r.queue, offset)
	switch {
	case errors.Is(err, cluster.ErrDamaged): // It proves nothing either way.
		return seen, nil
	case err != nil:
		return seen, err
	case pulled.Next == offset && offset < pulled.End:
		return seen, errors.New("the broker holds back its messages; the group may be paused")
	case len(pulled.Records) > 0 && pulled.Records[0].QueueOffset == offset:
		seen.bookmark = bookmarkOf(pulled.Records[0])
	}
	seen.first, seen.end, seen.size = pulled.First, pulled.End, pulled.Size
	return seen, nil
}

// confirm tells the cluster what is on disk. It outlasts ctx a little, so that
// the machine that takes the queue over does not get those messages too.
func (r *reader) confirm(ctx context.Context) error {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(confirmGrace, cancel) })
	defer stop()

	if r.next < r.confirmed { // On the way back too, the offset must never be past the claim.
		if err := r.client.Commit(longer, r.queue, r.next); err != nil {
			return err
		}
	}
	r.since = min(r.since, r.next)
	claim := cluster.Claim{Holder: r.holder, From: r.since, To: r.next}
	if err := r.client.SetClaim(longer, r.queue, r.claim, claim); err != nil {
		return err
	}
	r.claim, r.confirmed = claim, r.next
	return r.client.Commit(longer, r.queue, r.next)
}
