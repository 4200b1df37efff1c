package api

import (
	"context"
	"errors"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// Sending is a request to send messages, all or none.
type Sending struct {
	Topic    string   `path:"name" json:"-"`
	Messages Outgoing `json:"messages"`
	// Verbatim also stores what a Producer refuses, if a record can hold it exactly.
	Verbatim bool `json:"verbatim,omitempty"`
}

// Sent has a result for each message of a Sending.
type Sent struct {
	Results []SendResult `json:"results"`
}

// SendResult is what became of a message. The ID of a duplicate is that of the first.
type SendResult struct {
	ID        string `json:"id"`
	Duplicate bool   `json:"duplicate"`
	Replaced  string `json:"replaced,omitempty"` // the ID of the message whose place it has taken
}

func (s *Service) send(ctx context.Context, in Sending) (Sent, error) {
	if len(in.Messages) == 0 {
		return Sent{}, invalid(`there is nothing to send; give {"messages": [{"body": "..."}]}`)
	}
	producer, err := s.producer()
	if err != nil {
		return Sent{}, err
	}
	b := &batch{producer: producer, log: s.b.Log(), in: in, results: make([]SendResult, len(in.Messages))}
	err = s.b.Update(context.WithValue(ctx, batchKey{}, b), b.add)
	if err == nil && b.alone != nil {
		err = b.appendAlone(ctx)
	}
	return Sent{b.results}, err
}

// batch is a Sending on its way into one commit.
type batch struct {
	producer *mq.Producer
	log      *mq.Log
	in       Sending
	results  []SendResult
	produced []int // These are the indexes of the messages whose results the producer has yet to report, in order.
	// alone is a verbatim message with a DedupKey. Only Log.Append tells whether that is a duplicate.
	alone *mq.Entry
}

func (b *batch) add(tx *mq.Tx) error {
	for i, m := range b.in.Messages {
		m.Topic = b.in.Topic
		err := b.producer.SendTx(tx, m)
		if err == nil {
			b.produced = append(b.produced, i)
		} else if b.in.Verbatim && (errors.Is(err, mq.ErrInvalid) || errors.Is(err, mq.ErrTooLarge)) {
			err = b.addVerbatim(tx, i, m, err)
		}
		if err != nil {
			return errorAt(i, err)
		}
	}
	return nil
}

func (b *batch) addVerbatim(tx *mq.Tx, index int, m mq.Message, refusal error) error {
	e, ok := verbatimEntry(m)
	switch {
	case !ok:
		return refusal
	case e.DedupKey == "":
		b.results[index].ID = e.Property(record.PropID)
		return b.log.AppendTx(tx, e)
	case len(b.in.Messages) > 1:
		return invalid("a message with a dedupKey that only verbatim allows must be sent alone: %w", refusal)
	}
	b.alone = &e
	return nil
}

// batchKey is how the context of an Update carries its batch to noteResult.
type batchKey struct{}

// noteResult is the producer's hook, which is the only way to the results of SendTx.
func noteResult(ctx context.Context, _ mq.Message, result mq.SendResult, err error) {
	if b := ctx.Value(batchKey{}).(*batch); err == nil {
		b.results[b.produced[0]] = SendResult{result.ID, result.Duplicate, result.Replaced}
		b.produced = b.produced[1:]
	}
}

func (b *batch) appendAlone(ctx context.Context) error {
	results, err := b.log.Append(ctx, *b.alone)
	if err == nil {
		b.results[0] = SendResult{ID: results[0].ID, Duplicate: results[0].Duplicate}
	}
	return err
}
