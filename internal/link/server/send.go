package server

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// send stores a batch, unless it has been stored, and returns its outcomes.
func (s *Server) send(ctx context.Context, in link.Batch, records []record.Record) ([]byte, error) {
	if len(in.Requests) > link.MaxRequests {
		return nil, link.ErrMalformed
	}
	requests, refusals := make([]remote.Request, len(in.Requests)), make([]error, len(in.Requests))
	drafts := make([]remote.Draft, len(records))
	for i, request := range in.Requests {
		n := len(request.Drafts)
		if n > len(records) {
			return nil, link.ErrMalformed
		}
		requests[i] = remote.Request{Drafts: drafts[:n], OneQueue: request.OneQueue, With: request.Tick}
		refusals[i] = s.host.CheckTick(request.Tick)
		for j, d := range request.Drafts {
			refusals[i] = cmp.Or(refusals[i], s.fill(&drafts[j], d, records[j]))
			if refusals[i] != nil {
				break
			}
		}
		drafts, records = drafts[n:], records[n:]
	}
	return s.host.AppendOnce(ctx, &remote.Once{
		Sender: in.Sender, Serial: in.Serial, Requests: requests, Refusals: refusals,
		Reply: func() []byte { return link.AppendOutcomes(nil, requests, refusals) },
	})
}

// fill makes a draft of a record, if a Producer could have sent that.
func (s *Server) fill(d *remote.Draft, in link.Draft, r record.Record) error {
	*d = remote.NewDraft(r)
	d.NewID, d.Dedup, d.Unique, d.Replace, d.Trace = !in.Trace, in.Dedup, in.Unique, in.Replace, in.Trace
	switch {
	case r.BodyCRC() != record.Checksum(r.Body()):
		return errs.New(errs.Corrupt, "the message was damaged on its way")
	case r.IsV2(), r.StoreTime() != 0, r.QueueID() < remote.AnyQueue, r.SysFlag()&record.MaskTransaction != 0,
		d.NewID && len(d.Indexed.ID) != record.IDDigits, d.Unique && len(d.Indexed.UniqueKey) == 0, d.Replace && !d.Unique:
		return link.ErrMalformed
	case in.Delay > 0:
		d.Due = s.host.DueAfter(time.Duration(min(in.Delay, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond)
	case in.DeliverAt != 0:
		d.Due = remote.DueAt(time.UnixMilli(in.DeliverAt))
	}
	return s.host.CheckDraft(d)
}
