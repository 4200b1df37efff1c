package server

import (
	"sync"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// applyAll applies those ops that are new, in order. Saves run side by side, so that they share a commit.
func (s *session) applyAll(first int64, ops []link.Op) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	if first < 0 || first > s.applied {
		return link.ErrMalformed
	}
	var saves sync.WaitGroup
	defer saves.Wait()
	for _, op := range ops[min(s.applied-first, int64(len(ops))):] {
		if s.life.Err() != nil {
			return link.ErrNoSession
		} else if !isValid(op) {
			return link.ErrMalformed
		}
		if number := s.applied; op.Do == link.Save {
			saves.Go(func() { s.applyAndReport(number, op) })
		} else {
			s.applyAndReport(number, op)
		}
		s.applied++
	}
	return nil
}

func isValid(op link.Op) bool {
	const maxCause = 512
	switch op.Do {
	case link.Take:
		return op.Want != nil && op.Want.Most <= link.MaxTaken
	case link.Charge:
		return op.Number >= -record.MaxBody && op.Number <= record.MaxBody
	case link.Save:
		return len(op.Value) <= mq.MaxSaved
	case link.Fail:
		return op.Failure != nil && op.Failure.Kind <= remote.Outage && len(op.Failure.Cause) <= maxCause
	default:
		return op.Do >= link.Take && op.Do <= link.Close
	}
}

func (s *session) applyAndReport(number int64, op link.Op) {
	if givenUp, err := s.apply(op); givenUp || err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, link.Event{Result: &link.Result{Op: number, Err: link.ErrorOf(err), GivenUp: givenUp}})
	}
}

var errStale = errs.New(errs.Stale, "it has been answered, or its lease has ended")

func (s *session) apply(op link.Op) (givenUp bool, _ error) {
	switch op.Do {
	case link.Take:
		return false, s.beginTake(*op.Want)
	case link.StopTake:
		s.stopTake()
		return false, nil
	case link.HandOut:
		s.handOut(op)
		return false, nil
	case link.Close:
		s.end()
		s.leaser.Close()
		return false, s.host.Flush()
	default:
		return s.applyToLease(op)
	}
}

func (s *session) applyToLease(op link.Op) (givenUp bool, err error) {
	s.mu.Lock()
	l := s.leases[op.Lease]
	if op.Do == link.Ack || op.Do == link.Fail || op.Do == link.Release {
		delete(s.leases, op.Lease)
	}
	s.mu.Unlock()
	if l == nil {
		return false, errStale
	}
	switch op.Do {
	case link.Charge:
		s.leaser.Charge(&l.Lease, int(op.Number))
	case link.Extend:
		err = s.leaser.Extend(&l.Lease, time.Duration(op.Number))
	case link.Save:
		err = s.leaser.Save(s.host.Life, &l.Lease, op.Value)
	case link.Ack:
		err = s.leaser.Ack(&l.Lease)
	case link.Fail:
		givenUp, err = s.leaser.Fail(&l.Lease, *op.Failure)
	default:
		err = s.leaser.Release(&l.Lease)
	}
	if err != nil && s.host.Life.Err() != nil { // It is not the client's Conn that is closed.
		err = errStale
	}
	return givenUp, err
}

// handOut notes that user code has a batch, or is about to. The client may have missed the end of a lease that it did not know yet, so that is announced again.
func (s *session) handOut(op link.Op) {
	batch := make([]*lease, 0, len(op.Leases))
	s.mu.Lock()
	for _, number := range op.Leases {
		if l := s.leases[number]; l != nil {
			l.begun, batch = true, append(batch, l)
		} else {
			s.announceLocked(link.Event{Ended: &link.Ended{Lease: number, End: link.Withdrawn}})
		}
	}
	s.mu.Unlock()
	if !op.Begun {
		s.watch(batch, op.Timed)
		return
	}
	for _, l := range batch { // take has had them watched.
		l.Begin(len(batch), op.Timed)
	}
}

// watch has the ends of some leases announced, at once for those that have ended.
func (s *session) watch(batch []*lease, timed bool) {
	leases := make([]*remote.Lease, len(batch))
	for i, l := range batch {
		l.Watch(l)
		leases[i] = &l.Lease
	}
	err := s.leaser.HandOut(s.life, leases, timed)
	for i, l := range batch {
		if err != nil || leases[i] == nil {
			l.LeaseEnded(link.Withdrawn)
		}
	}
}
