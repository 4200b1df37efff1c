package server

import (
	"context"
	"errors"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// A Take that finds no message ready is left to the poll. So a session gets messages only while
// its client has a request open, and one that has been killed gets none.

// want is a Take that waits.
type want struct {
	most int
	take remote.Take
	// held is set while a poll waits for it, and stopped by StopTake. The session's mu guards both.
	held, stopped bool
}

func (s *session) beginTake(in link.Want) error {
	s.mu.Lock()
	repeated := s.taking
	s.taking = true
	s.mu.Unlock()
	if repeated {
		return link.ErrMalformed
	}
	w := &want{most: in.Most, take: remote.Take{NoTimeout: true, ForBatch: in.ForBatch, Others: in.Others}}
	taken := s.take(s.life, w, remote.Take{NoTimeout: true, ForBatch: true, Trial: in.Trial, Others: in.Others})
	if in.Wait > 0 {
		w.take.Until = s.leaser.After(in.Wait)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(taken.Deliveries) > 0 || taken.Err != nil || in.ForBatch && in.Wait <= 0 {
		s.events = append(s.events, s.eventOfLocked(taken))
		return nil
	}
	s.want = w
	s.wake()
	return nil
}

func (s *session) stopTake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.want != nil {
		s.want.stopped = true
		s.wake()
	}
}

// poll returns when there is an urgent event, when a newer poll comes, or after a time.
func (s *session) poll(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake()
	s.polls++
	for mine := s.polls; mine == s.polls && s.urgent <= s.seen && ctx.Err() == nil; {
		s.waitLocked(ctx)
	}
	if s.life.Err() != nil {
		return link.ErrNoSession
	}
	return nil
}

// waitLocked gives up the mutex until wake is called, or the Take that waits has its answer.
func (s *session) waitLocked(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.wake = cancel
	w := s.want
	if w == nil || w.held {
		s.mu.Unlock()
		<-ctx.Done()
		s.mu.Lock()
		return
	}
	var taken link.Taken
	if !w.stopped {
		w.held = true
		s.mu.Unlock()
		taken = s.take(ctx, w, w.take)
		if len(taken.Deliveries) == 0 && taken.Err == nil && !w.take.ForBatch {
			<-ctx.Done() // If that has yet to end, the broker is shutting down.
		}
		s.mu.Lock()
		w.held = false
	}
	if len(taken.Deliveries) > 0 || taken.Err != nil || w.stopped || ctx.Err() == nil {
		s.want = nil
		s.announceLocked(s.eventOfLocked(taken))
	}
	s.wake() // A newer poll may have found the want held.
}

// eventOfLocked has the client ask about any lease that is doubted already, since that was announced before it knew the lease.
func (s *session) eventOfLocked(taken link.Taken) link.Event {
	for i, d := range taken.Deliveries {
		l := s.leases[d.Lease]
		taken.Deliveries[i].Confirm = d.Confirm || l == nil || l.doubted
	}
	return link.Event{Taken: &taken}
}

// take leases a message as first says, and then those that are ready with it.
func (s *session) take(ctx context.Context, w *want, first remote.Take) (taken link.Taken) {
	const maxBytes = 1 << 20
	for take, size := first, 0; len(taken.Deliveries) < max(w.most, 1) && size < maxBytes; take = (remote.Take{NoTimeout: true, ForBatch: true}) {
		l := &lease{session: s, begun: size == 0 && w.take.Others == 0} // User code is waiting for that one.
		leased, err := s.leaser.Next(ctx, take, &l.Lease)
		if leased.Record == nil {
			if size == 0 && ctx.Err() == nil && !errors.Is(err, errs.Closed) {
				taken.Err = link.ErrorOf(err)
			}
			break
		}
		// A message that has been leased before may be the one that kills its worker, so its attempt must be counted before it runs.
		confirm := leased.NeedsHandOut || leased.Repeated && !l.begun || s.expiresSoon(leased.Record)
		s.mu.Lock()
		l.number = s.nextLease
		s.leases[l.number], s.nextLease = l, l.number+1
		s.mu.Unlock()
		if !leased.NeedsHandOut { // A handler may have it before its HandOut comes, and must learn just how it ends.
			s.watch([]*lease{l}, false)
		}
		taken.Deliveries = append(taken.Deliveries, link.Delivery{
			Lease: l.number, Attempt: leased.Attempt, Topic: leased.Topic, MaxBatch: leased.MaxBatch, Saved: leased.Saved, Confirm: confirm, Record: leased.Record,
		})
		size += len(leased.Record) + len(leased.Saved)
	}
	return taken
}

// expiresSoon reports whether a message could expire on its way to user code.
func (s *session) expiresSoon(r record.Record) bool {
	return record.Expiry(r.Property(record.PropExpireAt)) <= s.host.Now().Add(s.lifetime).UnixMilli()
}
