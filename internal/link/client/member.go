package client

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

// member is the Leaser. It outlives its sessions: when one is lost, so are its leases, and the member joins again.
type member struct {
	remote.LocalClock
	*caller
	client *Client
	opts   remote.MemberOptions
	// joining ends when the member closes.
	joining     context.Context
	stopJoining context.CancelFunc
	joins       uint64 // belongs to whoever joins
	leave       func() error

	mu       sync.Mutex
	news     remote.Signal // whatever Next or an op's caller waits for
	session  *session      // nil between two
	refusal  error         // why the server refuses another session
	leases   map[uint64]*lease
	bytes    int // the sum of their sizes
	ahead    readAhead
	from     remote.Position // its Start, which for a broadcast moves on, since the store does not keep its place
	draining bool
	closed   bool
}

func newMember(c *Client, opts remote.MemberOptions) *member {
	m := &member{caller: c.caller, client: c, opts: opts, from: opts.Start, leases: map[uint64]*lease{}}
	m.joining, m.stopJoining = context.WithCancel(c.life)
	m.leave = sync.OnceValue(m.flushAndLeave)
	return m
}

// start joins for the first time.
func (m *member) start() error {
	s, err := m.join()
	if m.joining.Err() != nil {
		return errs.Closed
	} else if err == nil {
		go m.run(s)
	}
	return err
}

func (m *member) join() (*session, error) {
	const leaseBits = 40 // No session's leases share a number with another's.
	m.joins++
	in := link.Joining{Session: rand.Text(), MemberOptions: m.opts, FirstLease: m.joins << leaseBits}
	m.mu.Lock()
	in.Start = m.from
	m.mu.Unlock()
	tags, where := m.opts.Filter.Terms()
	for _, tag := range tags {
		in.Tags = append(in.Tags, []byte(tag))
	}
	start := &in.Start
	in.Where, in.StartTime, start.Time = []byte(where), [2]int64{start.Time.Unix(), int64(start.Time.Nanosecond())}, time.Time{}
	joined, err := retry[link.Joined](m.joining, m.caller, link.Join, in)

	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.news.Wake()
	m.refusal = nil
	if err != nil && !errors.Is(err, remote.ErrUnreachable) {
		m.refusal = err
	}
	if err != nil {
		return nil, err
	} else if m.closed {
		return nil, errs.Closed // The session has nothing, and lapses.
	}
	if m.opts.Broadcast && m.from.Latest {
		m.from = remote.Position{Offset: joined.End}
	}
	m.session = newSession(m, in.Session)
	return m.session, nil
}

// run keeps the member in a session until it closes.
func (m *member) run(s *session) {
	for {
		s.run()
		var err error
		for failures := 0; ; failures++ {
			s, err = m.join()
			if err == nil {
				break
			} else if !m.pause(m.joining, failures, err) {
				return
			}
		}
	}
}

// loseLocked ends a session, and with it every lease.
func (m *member) loseLocked(s *session, cause error) {
	if m.session != s {
		return
	}
	if !m.closed && (len(m.leases) > 0 || s.unconfirmedAnswersLocked() > 0) {
		m.guard.Log(slog.LevelWarn, "a consumer has lost its leases, and their messages will come again", slog.String("group", m.opts.Group), slog.Any("error", cause))
	}
	m.session = nil
	s.endLocked()
	m.withdrawAllLocked()
}

func (m *member) withdrawAllLocked() {
	for _, l := range m.leases {
		if !l.answered { // Its answer will tell.
			l.tell(link.Withdrawn)
		}
	}
	clear(m.leases)
	m.bytes = 0
	m.ahead.reset()
	m.news.Wake()
}

// noteLocked acts on an event that is not about an op.
func (m *member) noteLocked(e link.Event) {
	switch {
	case m.closed:
	case e.Deleted:
		m.closeLocked()
		go m.Close()
	case e.Paused:
		m.giveBackLocked()
		for _, l := range m.leases {
			l.Confirm = true
		}
	case e.Taken != nil:
		m.arriveLocked(*e.Taken)
	case e.Ended != nil:
		m.endLocked(*e.Ended)
	}
}

func (m *member) drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.draining = true
	m.giveBackLocked()
	m.news.Wake()
}

// AddHandlers implements remote.Leaser.
func (m *member) AddHandlers(n int) { m.client.handlers.Add(n) }

// Close implements remote.Leaser.
func (m *member) Close() {
	if err := m.leave(); err != nil {
		m.guard.Log(slog.LevelWarn, "a consumer has closed, and some of its messages may come again", slog.String("group", m.opts.Group), slog.Any("error", err))
	}
}

func (m *member) closeLocked() {
	m.closed = true
	m.stopJoining()
	m.opts.Closed()
	m.withdrawAllLocked()
}

// flushAndLeave closes the member, and waits until the server has its answers on disk and has released the rest.
// It tries a server that does not answer only briefly, since no session outlives a restart.
func (m *member) flushAndLeave() error {
	const patience = 2 * time.Second
	defer m.client.forget(m)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closeLocked()
	s := m.session
	if s == nil {
		return nil
	}
	defer m.loseLocked(s, nil)
	closing, start := s.addLocked(link.Op{Do: link.Close}), time.Now()
	for !closing.applied && m.session == s && (s.failure == nil || s.unconfirmedAnswersLocked() > 0 && time.Since(start) < patience) {
		m.awaitLocked(context.Background())
	}
	if n := s.unconfirmedAnswersLocked(); n > 0 {
		return errs.New(errs.Failed, "%s has not confirmed %d answers of group %q, whose messages may come again", m.to.Name, n, m.opts.Group)
	}
	return closing.err
}

// awaitLocked gives up the mutex until there is news, or ctx ends.
func (m *member) awaitLocked(ctx context.Context) {
	news := m.news.Wait()
	m.mu.Unlock()
	defer m.mu.Lock()
	select {
	case <-news:
	case <-ctx.Done():
	}
}
