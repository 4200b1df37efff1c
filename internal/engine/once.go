package engine

import (
	"context"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/space"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
)

// Digest stands for a key, or for a sender.
type Digest = store.Digest

// DigestOf is store.DigestOf.
func DigestOf(key string) Digest { return store.DigestOf(key) }

// Once is a batch of requests from another process, which may come again if its reply is lost.
type Once struct {
	// Serial counts the batches of a Sender, who begins none before it has finished with the last.
	Sender   store.Digest
	Serial   int64
	Requests []Request
	// Refusals has an entry for each request. One that is set leaves the request out, and the commit sets others.
	Refusals []error
	// Reply encodes Refusals and the drafts' Results. It runs on the writer.
	Reply func() []byte

	first commit.Func // runs before the requests
}

// AbortOnce is Engine.Abort that succeeds again when a sender, who is to send nothing else, repeats it.
func AbortOnce(ctx context.Context, e *Engine, sender Digest, topic, name string) error {
	o := Once{Sender: sender, Serial: 1, Reply: func() []byte { return nil }, first: e.aborting(topic, name)}
	_, err := o.Append(ctx, e)
	return err
}

// Append stores the batch in one commit with its reply, and returns that. If the batch
// has been stored within timers.SenderWindow, it only returns the reply again.
func (o *Once) Append(ctx context.Context, e *Engine) ([]byte, error) {
	op := &appendingOnce{Once: o, engine: e, refusedBefore: make([]bool, len(o.Requests))}
	for i := range o.Requests {
		op.refusedBefore[i] = o.Refusals[i] != nil
		if drafts := o.Requests[i].Drafts; !op.refusedBefore[i] && len(drafts) > 0 {
			op.bytes += sizeOf(drafts)
			op.hasMessages = op.hasMessages || !drafts[0].IsTrace()
		}
	}
	if err := e.room.checkSize(op.bytes); err != nil {
		return nil, err
	} else if err := e.queue.Submit(ctx, &commit.Request{Op: op, Bytes: op.bytes}); err != nil {
		return nil, err
	}
	return op.reply, nil
}

// appendingOnce is a Once in the role of a commit.Op.
type appendingOnce struct {
	*Once
	engine        *Engine
	refusedBefore []bool
	bytes         int64
	hasMessages   bool // other than traces
	reply         []byte
}

func (o *appendingOnce) Apply(b *commit.Batch) error {
	last, known := store.LastBatchOf(b.Snapshot, o.Sender)
	if known && last.Serial > o.Serial {
		return errs.New(errs.Stale, "its sender has given the batch up")
	} else if known && last.Serial == o.Serial {
		o.reply = last.Reply
		return nil
	}
	before, tx := b.Mark(), o.engine.log.In(b)
	if err := o.first.Apply(b); err != nil {
		return err
	}
	for i := range o.Requests {
		if !o.refusedBefore[i] {
			o.Refusals[i] = o.engine.apply(tx, &o.Requests[i])
		}
	}
	o.reply = o.Reply()
	if b.Mark() == before && o.first == nil { // A repeat can do no harm, and a full store has nothing to refuse.
		return nil
	}
	store.PutLastBatch(b.Batch, o.Sender, store.LastBatch{Serial: o.Serial, At: b.Head.Time, Reply: o.reply})
	if !known {
		b.PutTimer(store.SenderTimer(o.Sender, b.Head.Time))
	}
	b.UpTo(o.line())
	if o.bytes > 0 && !o.hasMessages {
		b.Optional()
	}
	return nil
}

// line returns the strictest of those that the requests would have by themselves.
func (o *appendingOnce) line() space.Line {
	line := space.Freeing
	for i := range o.Requests {
		switch drafts := o.Requests[i].Drafts; {
		case o.Refusals[i] != nil || len(drafts) == 0:
		case allReplaced(drafts):
			line = space.Moving
		default:
			return space.New
		}
	}
	return line
}

// Done counts a refusal only once the client has no smaller batch to try.
func (o *appendingOnce) Done(err error) error {
	if err != nil && o.hasMessages && len(o.Requests) == 1 {
		o.engine.room.noteFailure(err, o.bytes)
	}
	return err
}
