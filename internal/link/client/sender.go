package client

import (
	"context"
	"crypto/rand"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/remote"
)

const (
	// maxAsyncBytes bounds the memory of requests that nobody is waiting for.
	maxAsyncBytes = 16 << 20
	// maxBatchBytes is below what proxies take by default. A larger request goes alone.
	maxBatchBytes = 512 << 10
	// draftOverhead is about the most that a draft adds to a frame's header, and to memory.
	draftOverhead = 256
)

// sender is the Appender. Requests gather while one batch is on its way, and go as the next, so they keep their order.
type sender struct {
	calls *caller

	// These belong to run.
	id     remote.Digest
	serial int64
	limit  int // how many requests may share a batch; halved when they are refused together

	kick chan struct{}

	mu              sync.Mutex // Its holder takes no other lock.
	queue           []*send
	asyncBytes      int
	accepted, ended int64
	news            remote.Signal // some have ended
	closed          bool
}

// send is a request that has been accepted.
type send struct {
	request    *remote.Request
	size       int
	acceptedAt time.Time
	done       chan struct{} // nil if it is asynchronous
	err        error

	// These are guarded by the sender's mu.
	out       bool // it is in the batch that is on its way, or has ended with that
	withdrawn bool // its caller has stopped waiting
}

func newSender(c *caller) *sender {
	s := &sender{calls: c, id: remote.DigestOf(rand.Text()), limit: link.MaxRequests, kick: make(chan struct{}, 1)}
	go s.run()
	return s
}

func newSend(r *remote.Request) *send {
	one := &send{request: r, size: draftOverhead, acceptedAt: time.Now()}
	for i := range r.Drafts {
		one.size += len(r.Drafts[i].Record) + draftOverhead
	}
	return one
}

// Now implements remote.Store.
func (*sender) Now() time.Time { return time.Now() }

// DueAfter implements remote.Store.
func (*sender) DueAfter(d time.Duration) remote.Due { return remote.DueOnArrival(d) }

// Append implements remote.Store.
func (s *sender) Append(ctx context.Context, r *remote.Request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	one := newSend(r)
	one.done = make(chan struct{})
	if _, err := s.offer(one); err != nil {
		return err
	}
	select {
	case <-one.done:
		return one.err
	case <-ctx.Done():
	}
	if s.withdraw(one) {
		return ctx.Err()
	}
	select {
	case <-one.done:
	case <-time.After(grace):
	}
	if s.withdraw(one) {
		return ctx.Err()
	}
	select {
	case <-one.done:
		return one.err
	default:
		return unknown(ctx.Err())
	}
}

// withdraw keeps a request out of any further batch, and reports whether it is sure not to be stored.
func (s *sender) withdraw(one *send) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.withdrawn = true
	return !one.out
}

// AppendAsync implements remote.Store.
func (s *sender) AppendAsync(ctx context.Context, r *remote.Request) error {
	for ctx.Err() == nil {
		room, err := s.offer(newSend(r))
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// TryAppendAsync implements remote.Store.
func (s *sender) TryAppendAsync(r *remote.Request) bool {
	room, err := s.offer(newSend(r))
	return room == nil && err == nil
}

// offer queues a request, or returns what an asynchronous one must wait for.
func (s *sender) offer(one *send) (room <-chan struct{}, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errs.Closed
	case one.done != nil:
	case s.asyncBytes > 0 && s.asyncBytes+one.size > maxAsyncBytes:
		return s.news.Wait(), nil
	default:
		s.asyncBytes += one.size
	}
	s.queue = append(s.queue, one)
	s.accepted++
	poke(s.kick)
	return nil, nil
}

func poke(kick chan<- struct{}) {
	select {
	case kick <- struct{}{}:
	default:
	}
}

// AwaitAccepted implements remote.Store.
func (s *sender) AwaitAccepted() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for accepted := s.accepted; s.ended < accepted; s.mu.Lock() {
		news := s.news.Wait()
		s.mu.Unlock()
		<-news
	}
	return nil
}

func (s *sender) refuseMore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.news.Wake()
	poke(s.kick)
}

// run ends every request, in the order of acceptance, until the sender is closed.
func (s *sender) run() {
	for failures := 0; ; {
		batch, closed := s.nextBatch()
		if len(batch) == 0 && closed {
			return
		} else if len(batch) == 0 {
			<-s.kick
			continue
		}
		err := s.deliver(batch)
		switch {
		case errors.Is(err, errs.Failed):
			s.end(batch, err)
		case isTransient(err):
			s.putBack(batch)
			s.expire(err)
			s.calls.pause(s.calls.life, failures, err)
			failures++
		case len(batch) > 1 && (errors.Is(err, errs.Full) || errors.Is(err, errs.TooLarge)): // Fewer may fit.
			s.putBack(batch)
			s.limit = len(batch) / 2
		default:
			failures, s.limit = 0, min(2*s.limit, link.MaxRequests)
			s.awaitSenders(s.end(batch, err))
		}
	}
}

// nextBatch takes requests off the queue, and ends those that have been withdrawn.
func (s *sender) nextBatch() (batch []*send, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := int(min(maxBatchBytes, s.calls.MaxRequestBytes))
	for len(s.queue) > 0 && len(batch) < s.limit {
		one := s.queue[0]
		if len(batch) > 0 && (one.size > room || one.withdrawn) { // ended counts them in order.
			break
		}
		s.queue[0], s.queue = nil, s.queue[1:]
		if one.withdrawn {
			s.endLocked(one)
			continue
		}
		one.out, batch, room = true, append(batch, one), room-one.size
	}
	return batch, s.closed
}

func (s *sender) putBack(batch []*send) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range batch {
		one.out = false
	}
	s.queue = slices.Concat(batch, s.queue)
}

// expire ends the queued requests that have waited long enough for the server.
func (s *sender) expire(cause error) {
	s.mu.Lock()
	n := 0
	for n < len(s.queue) && s.calls.isOverdue(s.queue[n].acceptedAt) {
		n++
	}
	expired := s.queue[:n]
	s.queue = s.queue[n:]
	s.mu.Unlock()
	s.end(expired, unreachable(cause))
}

// end reports the outcome of requests, which is err unless that is nil. It returns how many to expect for the next batch.
func (s *sender) end(batch []*send, err error) (expected int64) {
	for _, one := range batch {
		if err != nil {
			one.err = err
		}
		if one.done == nil {
			one.request.Listener.Ended(one.err)
		} else {
			expected++
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range batch {
		s.endLocked(one)
	}
	return expected + s.accepted
}

func (s *sender) endLocked(one *send) {
	if one.done != nil {
		close(one.done)
	} else {
		s.asyncBytes -= one.size
	}
	s.ended++
	s.news.Wake()
}

// awaitSenders yields while the callers just released come back with their next sends, until
// so many have been accepted. Otherwise they would split into two groups that take turns.
func (s *sender) awaitSenders(accepted int64) {
	const patience = 32
	for seen, idle := int64(0), 0; seen < accepted && idle < patience; idle++ {
		runtime.Gosched()
		s.mu.Lock()
		if s.accepted > seen {
			seen, idle = s.accepted, 0
		}
		s.mu.Unlock()
	}
}
