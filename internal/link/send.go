package link

import (
	"encoding/binary"

	"github.com/mq/mq/internal/remote"
)

// MaxRequests limits a Batch.
const MaxRequests = 512

// Batch is requests that share a commit, though each may be refused by itself. The frame has the records of their drafts.
type Batch struct {
	// Sender is random, and the same for all of a client's batches. Serial counts those, from 1.
	Sender   remote.Digest
	Serial   int64
	Requests []Request
}

// Request is a remote.Request.
type Request struct {
	Drafts   []Draft
	OneQueue bool               `json:",omitempty"`
	Tick     *remote.TickChange `json:",omitempty"`
}

// Draft is what a remote.Draft has besides its record.
type Draft struct {
	// Delay is in milliseconds from the draft's arrival, so that the two clocks need not agree.
	Delay     int64         `json:",omitempty"`
	DeliverAt int64         `json:",omitempty"` // Unix milliseconds
	Dedup     remote.Digest `json:",omitzero"`
	Unique    bool          `json:",omitempty"`
	Replace   bool          `json:",omitempty"`
	Trace     bool          `json:",omitempty"`
}

// AppendOutcomes encodes how each request has ended: its refusal, or else its drafts' Results.
// The store keeps these bytes, so offsets are given by their difference from the last.
func AppendOutcomes(b []byte, requests []remote.Request, refusals []error) []byte {
	var last remote.Result
	for i := range requests {
		if e := ErrorOf(refusals[i]); e != nil {
			b = appendText(binary.AppendVarint(b, int64(e.Kinds)+1), e.Text)
			continue
		}
		b = binary.AppendVarint(b, 0)
		for j := range requests[i].Drafts {
			r := requests[i].Drafts[j].Result
			b = binary.AppendVarint(b, int64(r.QueueID))
			b = binary.AppendVarint(b, r.QueueOffset-last.QueueOffset)
			b = binary.AppendVarint(b, r.LogOffset-last.LogOffset)
			b, last = appendText(appendText(b, r.FirstID), r.Replaced), r
		}
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendVarint(b, int64(len(text))), text...)
}

// ReadOutcomes is the reverse of AppendOutcomes. It sets the drafts' Results.
func ReadOutcomes(b []byte, requests []*remote.Request) (refusals []*Error, _ error) {
	in, refusals := reader{rest: b}, make([]*Error, len(requests))
	var last remote.Result
	for i, request := range requests {
		if kinds := in.number(); kinds != 0 {
			refusals[i] = &Error{Kinds: uint64(kinds - 1), Text: in.text()}
			continue
		}
		for j := range request.Drafts {
			last = remote.Result{
				QueueID: int32(in.number()), QueueOffset: last.QueueOffset + in.number(), LogOffset: last.LogOffset + in.number(),
				FirstID: in.text(), Replaced: in.text(),
			}
			last.Duplicate = last.FirstID != ""
			request.Drafts[j].Result = last
		}
	}
	if in.short || len(in.rest) > 0 {
		return nil, ErrMalformed
	}
	return refusals, nil
}

type reader struct {
	rest  []byte
	short bool // something was missing
}

func (r *reader) take(size int64) (taken []byte) {
	if size < 0 || size > int64(len(r.rest)) {
		r.short = true
		return nil
	}
	taken, r.rest = r.rest[:size], r.rest[size:]
	return taken
}

func (r *reader) number() int64 {
	n, size := binary.Varint(r.rest)
	r.short = r.take(int64(size)) == nil || size == 0 || r.short
	return n
}

func (r *reader) text() string { return string(r.take(r.number())) }
