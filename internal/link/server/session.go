package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

// session is a consumer in another process: one member of a group, its leases, and the events that its client has yet to confirm.
type session struct {
	host     *remote.Host
	join     func() (link.Joined, error) // It joins once, however often it is asked.
	lifetime time.Duration
	life     context.Context // ends with the session
	end      func()

	// applying is held while ops are applied. Locks go in the order applying, the Leaser's, mu.
	applying sync.Mutex
	applied  int64

	mu        sync.Mutex
	leaser    remote.Leaser // set once, with expiry and place, before any exchange
	expiry    *time.Timer
	place     func() int64 // nil unless it is a broadcast
	leases    map[uint64]*lease
	nextLease uint64
	events    []link.Event
	notices   []notice // in the order of their events
	seen      int64    // the number of events before those
	urgent    int64    // the number of events up to the last that no reply to ops is sure to bring
	taking    bool     // a Take has come, and the client has yet to confirm its Taken
	want      *want    // that Take, while it waits for a message
	polls     int      // counts polls, since only the newest stays
	wake      func()   // has that one look again
}

// lease is one delivery. It is its own remote.Watcher.
type lease struct {
	remote.Lease
	session *session
	number  uint64
	// begun says that user code may have it, so that it spends an attempt if the session lapses. mu guards it.
	begun bool
	// doubted says that it has ended, or that its group has been paused. mu guards it.
	doubted bool
}

// notice is one of the host's Notices, which the client confirms by seeing so many events.
type notice struct {
	events  int64
	confirm func()
}

func newSession(host *remote.Host, in link.Joining, forget func()) *session {
	s := &session{host: host, lifetime: link.Lifetime(in.AckTimeout), leases: map[uint64]*lease{}, nextLease: in.FirstLease, wake: func() {}}
	life, cancel := context.WithCancel(host.Life)
	s.life, s.end = life, sync.OnceFunc(func() {
		cancel()
		forget()
	})
	s.join = sync.OnceValues(func() (link.Joined, error) {
		joined, err := s.enter(in)
		if err != nil {
			s.end()
		}
		return joined, err
	})
	return s
}

func (s *session) enter(in link.Joining) (link.Joined, error) {
	opts, tags := in.MemberOptions, make([]string, len(in.Tags))
	for i, tag := range in.Tags {
		tags[i] = string(tag)
	}
	opts.Start.Time, opts.Closed = time.Unix(in.StartTime[0], in.StartTime[1]), s.closed
	joined := link.Joined{End: s.host.End(opts.Topics)}
	leaser, err := s.host.Join(opts, tags, string(in.Where))
	if err != nil {
		return joined, err
	}
	s.host.OnPause(leaser, s.paused)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaser, s.expiry = leaser, time.AfterFunc(s.lifetime, s.lapse)
	if opts.Broadcast {
		s.place = s.host.Follow(leaser)
	}
	return joined, nil
}

// closed runs when the member closes. If that is because the broker closes, the client is to join the next one.
func (s *session) closed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() == nil {
		s.announceLocked(link.Event{Deleted: true})
	} else if s.expiry != nil {
		s.expiry.Stop()
		s.end()
	}
}

// lapse ends a session whose client has fallen silent. What that had only read ahead spends no attempt.
func (s *session) lapse() {
	s.end()
	s.applying.Lock()
	defer s.applying.Unlock()
	s.mu.Lock()
	begun := slices.DeleteFunc(slices.Collect(maps.Values(s.leases)), func(l *lease) bool { return !l.begun })
	s.mu.Unlock()
	for _, l := range begun {
		l.Crash()
	}
	s.leaser.Close()
}

// LeaseEnded implements remote.Watcher.
func (l *lease) LeaseEnded(end remote.End) {
	s, ended := l.session, link.Ended{Lease: l.number, End: end}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !ended.TakesAnswer() {
		delete(s.leases, l.number)
	}
	l.doubted = true
	s.announceLocked(link.Event{Ended: &ended})
	if end.Withdrawn {
		s.giveNoticeLocked()
	}
}

// paused runs when the group is paused.
func (s *session) paused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.leases {
		l.doubted = true
	}
	if len(s.leases) > 0 {
		s.announceLocked(link.Event{Paused: true})
		s.giveNoticeLocked()
	}
}

// giveNoticeLocked has the call that caused the last event wait until the client has seen that.
func (s *session) giveNoticeLocked() {
	if s.life.Err() == nil {
		s.notices = append(s.notices, notice{s.urgent, s.host.Notices.Add()})
	}
}

// announceLocked adds an event, and has the poll bring it.
func (s *session) announceLocked(e link.Event) {
	s.events = append(s.events, e)
	s.urgent = s.seen + int64(len(s.events))
	s.wake()
}

func (s *session) exchange(ctx context.Context, in link.Exchange, maxWait time.Duration) (link.News, error) {
	err := s.hear(in)
	if err == nil && len(in.Ops) > 0 {
		err = s.applyAll(in.First, in.Ops)
	} else if err == nil {
		err = s.poll(ctx, min(maxWait, s.lifetime/4))
	}
	if err != nil {
		return link.News{}, err
	}
	var place int64
	if s.place != nil {
		place = s.place()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return link.News{First: s.seen, Events: slices.Clone(s.events), Place: place}, nil
}

// hear renews the session, and forgets the events that the client has seen.
func (s *session) hear(in link.Exchange) error {
	const maxUnseen = 1 << 20 // A client confirms each reply with its next request.
	s.mu.Lock()
	defer s.mu.Unlock()
	confirmed := max(in.Seen, s.seen) - s.seen
	switch {
	case s.leaser == nil || s.life.Err() != nil:
		return link.ErrNoSession
	case len(in.Ops) > link.MaxOps || confirmed > int64(len(s.events)) || int64(len(s.events))-confirmed > maxUnseen:
		return link.ErrMalformed
	}
	s.expiry.Reset(s.lifetime)
	s.taking = s.taking && !slices.ContainsFunc(s.events[:confirmed], func(e link.Event) bool { return e.Taken != nil })
	s.events, s.seen = slices.Delete(s.events, 0, int(confirmed)), s.seen+confirmed
	for len(s.notices) > 0 && s.notices[0].events <= s.seen {
		s.notices[0].confirm()
		s.notices = s.notices[1:]
	}
	return nil
}
