package client

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// session carries a member's ops to the server, and the server's events back. The member's mu guards it.
type session struct {
	member   *member
	name     string
	lifetime time.Duration
	life     context.Context
	cancel   context.CancelFunc
	kick     chan struct{} // there are ops to send

	// expiry ends the session no later than the server does, so that a handler stops before another gets its message.
	expiry  *time.Timer
	heardAt time.Time // when the last request that was answered was made

	ops     []*op // those that the server has yet to confirm
	first   int64 // the number of the first of those
	seen    int64 // how many events have come
	failure error // that of the last request with ops, or nil
}

// op is a link.Op and its outcome.
type op struct {
	link.Op
	applied, givenUp bool
	err              error
}

func newSession(m *member, name string) *session {
	s := &session{member: m, name: name, lifetime: link.Lifetime(m.opts.AckTimeout), kick: make(chan struct{}, 1)}
	s.life, s.cancel = context.WithCancel(m.life)
	s.expiry = time.AfterFunc(s.lifetime, func() { s.lose(fmt.Errorf("%s has not answered for %v", m.to.Name, s.lifetime)) })
	return s
}

func (s *session) lose(cause error) {
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	s.member.loseLocked(s, cause)
}

func (s *session) endLocked() {
	s.cancel()
	s.expiry.Stop()
}

// addLocked queues an op.
func (s *session) addLocked(in link.Op) *op {
	o := &op{Op: in}
	s.ops = append(s.ops, o)
	poke(s.kick)
	return o
}

func (s *session) unconfirmedAnswersLocked() (n int) {
	for _, o := range s.ops {
		if o.Do == link.Ack || o.Do == link.Fail {
			n++
		}
	}
	return n
}

// run returns when the session has ended.
func (s *session) run() {
	var lanes sync.WaitGroup
	lanes.Go(func() {
		_ = s.repeat(func() error { return s.exchange(nil) }) // exchange has acted on it.
	})
	s.lose(s.repeat(s.sendOps))
	lanes.Wait()
}

// repeat makes requests until one is refused, or the session ends.
func (s *session) repeat(request func() error) (err error) {
	for failures := 0; s.life.Err() == nil; failures++ {
		err = request()
		if err == nil {
			failures = -1
		} else if !isTransient(err) || !s.member.pause(s.life, failures, err) {
			break
		}
	}
	poke(s.kick)
	return err
}

// sendOps waits for ops, and sends as many as fit a request.
func (s *session) sendOps() error {
	const opOverhead, leaseDigits = 128, 21
	m := s.member
	var ops []link.Op
	room := int(min(maxBatchBytes, m.MaxRequestBytes))
	m.mu.Lock()
	for _, o := range s.ops[:min(len(s.ops), link.MaxOps)] {
		room -= opOverhead + leaseDigits*len(o.Leases) + 2*len(o.Value)
		if o.Failure != nil {
			room -= 6 * len(o.Failure.Cause) // JSON may escape each byte.
		}
		if room < 0 && len(ops) > 0 {
			break
		}
		ops = append(ops, o.Op)
	}
	m.mu.Unlock()
	if len(ops) > 0 {
		return s.exchange(ops)
	}
	select {
	case <-s.kick:
	case <-s.life.Done():
	}
	return nil
}

// exchange makes one request, which is a poll if it has no ops.
func (s *session) exchange(ops []link.Op) error {
	m := s.member
	m.mu.Lock()
	in := link.Exchange{Session: s.name, Seen: s.seen, First: s.first, Ops: ops}
	m.mu.Unlock()
	start := time.Now()
	news, records, err := call[link.News](s.life, m.caller, link.Talk, in, nil, s.lifetime/2)
	if err == nil {
		err = attach(news.Events, records, len(m.opts.Topics))
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.news.Wake()
	if len(ops) > 0 {
		s.failure = err
	}
	switch {
	case m.session != s, isTransient(err):
		return err
	case err == nil && (news.First > s.seen || news.First < 0):
		err = link.ErrMalformed
	}
	if err != nil {
		if len(ops) > 0 || !m.closed { // A poll may learn of a Close before the op's own reply comes.
			m.loseLocked(s, err)
		}
		return err
	}
	if start.After(s.heardAt) {
		s.heardAt = start
		s.expiry.Reset(s.lifetime - time.Since(start))
	}
	if news.Place > m.from.Offset {
		m.from = remote.Position{Offset: news.Place}
	}
	for _, event := range news.Events[min(s.seen-news.First, int64(len(news.Events))):] {
		s.seen++
		s.noteLocked(event)
	}
	for _, o := range s.ops[:len(ops)] {
		o.applied = true
	}
	s.ops, s.first = slices.Delete(s.ops, 0, len(ops)), s.first+int64(len(ops))
	return nil
}

func (s *session) noteLocked(e link.Event) {
	if e.Result == nil {
		s.member.noteLocked(e)
	} else if i := e.Result.Op - s.first; i >= 0 && i < int64(len(s.ops)) {
		s.ops[i].givenUp, s.ops[i].err = e.Result.GivenUp, s.member.errorOf(e.Result.Err)
	}
}

// attach gives each delivery its own copy of its record, so that keeping one keeps no others.
func attach(events []link.Event, records []record.Record, topics int) error {
	for _, e := range events {
		if e.Taken == nil {
			continue
		}
		for i := range e.Taken.Deliveries {
			d := &e.Taken.Deliveries[i]
			if len(records) == 0 || d.Topic < 0 || d.Topic >= topics {
				return link.ErrMalformed
			}
			d.Record, records = bytes.Clone(records[0]), records[1:]
		}
	}
	return nil
}
