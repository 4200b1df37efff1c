package client

import (
	"errors"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// deliver sends a batch, and sets each request's own outcome. An error is that of them all. Once a
// try may have been stored, it repeats that very batch until it knows, or gives errs.Failed.
func (s *sender) deliver(batch []*send) error {
	s.serial++
	header, requests, records := s.encode(batch)
	c, start := s.calls, time.Now()
	var lost error
	for failures := 0; ; failures++ {
		outcomes, _, err := call[[]byte](c.life, c, link.Send, header, records, longestSilence)
		if err == nil {
			return s.readOutcomes(outcomes, batch, requests)
		} else if isUnknown(err) {
			lost = err
		}
		switch {
		case lost == nil, errors.Is(err, errs.Full), errors.Is(err, errs.Failed): // The store looks for the batch before it weighs it.
			return err
		case !isTransient(err):
			return unknown(errors.Join(lost, errors.New(err.Error())))
		case !c.pause(c.life, failures, err), c.isOverdue(start):
			return unknown(lost)
		}
	}
}

func (s *sender) readOutcomes(outcomes []byte, batch []*send, requests []*remote.Request) error {
	refusals, err := link.ReadOutcomes(outcomes, requests)
	if err != nil {
		return unknown(err)
	}
	for i, one := range batch {
		one.err = s.calls.errorOf(refusals[i])
		for j := range one.request.Drafts {
			if d := &one.request.Drafts[j]; d.NewID {
				record.PutOffset(d.Indexed.ID, d.Result.LogOffset)
			}
		}
	}
	return nil
}

func (s *sender) encode(batch []*send) (header link.Batch, requests []*remote.Request, records []record.Record) {
	header = link.Batch{Sender: s.id, Serial: s.serial, Requests: make([]link.Request, len(batch))}
	for i, one := range batch {
		r := one.request
		drafts := make([]link.Draft, len(r.Drafts))
		for j := range r.Drafts {
			d := &r.Drafts[j]
			drafts[j] = link.Draft{Dedup: d.Dedup, Unique: d.Unique, Replace: d.Replace, Trace: d.Trace}
			drafts[j].Delay, drafts[j].DeliverAt = remote.MillisOf(d.Due)
			records = append(records, d.Record)
		}
		header.Requests[i], requests = link.Request{Drafts: drafts, OneQueue: r.OneQueue, Tick: r.With}, append(requests, r)
	}
	return header, requests, records
}
