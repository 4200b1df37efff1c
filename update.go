package mq

import (
	"context"
	"errors"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
)

// Tx is the work of one Update, or the snapshot of one View. It is for one
// goroutine, and ends with the function that got it.
type Tx struct {
	b        *Broker
	ctx      context.Context
	engine   *engine.Tx
	stale    error // an error of AckTx, which fails the Update even if the function ignores it
	sends    []hookedDraft
	acks     []*Delivery
	onCommit []func([]SendResult)
}

// hookedDraft is a message of an Update whose After hooks have yet to run.
type hookedDraft struct {
	*hookedSend
	index int
}

// Update runs fn once, and then commits its sends, acks and keys together, or
// none of them. It returns when they are on disk. Updates run their functions
// one at a time, each seeing the ones before, but share commits. An Update
// inside an Update waits for itself.
//
// An Update holds at most 256 MiB. In a full store, one goes through if it stores no more than it acks,
// cancels, replaces or deletes, up to about 256 KiB beyond its largest message. Split one that gets ErrFull.
func (b *Broker) Update(ctx context.Context, fn func(*Tx) error) error {
	buffer, err := b.engine.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	tx := &Tx{b: b, ctx: ctx, engine: buffer}
	err = errors.New("mq: the Update's function panicked")
	defer func() {
		buffer.End()
		tx.report(err)
	}()
	err = fn(tx)
	if tx.stale != nil && !errors.Is(err, ErrStale) {
		err = errors.Join(tx.stale, err)
	}
	if err == nil {
		err = buffer.Commit()
	}
	return err
}

// report tells the outcome to hooks, and to the functions of OnCommit.
func (tx *Tx) report(err error) {
	for _, send := range tx.sends {
		var result SendResult
		if err == nil {
			result = resultOf(tx.engine.Draft(send.index))
		}
		send.after(result, err)
	}
	if err == nil {
		for _, d := range tx.acks {
			d.hooked.answered(OutcomeAcked, nil)
		}
		for _, fn := range tx.onCommit {
			fn(resultsOf(tx.engine.Drafts()))
		}
	}
}

// OnCommit has fn called if the Update commits, before Update returns and on its goroutine. fn gets a result for
// each SendTx that returned nil, in order: a message has its ID, or turns out to be a duplicate, only at the commit.
func (tx *Tx) OnCommit(fn func(sent []SendResult)) error {
	if err := tx.writableFor(tx.b); err != nil {
		return err
	} else if fn == nil {
		return errs.New(ErrInvalid, "the function is nil")
	}
	tx.onCommit = append(tx.onCommit, fn)
	return nil
}

// View runs fn on a snapshot of the keys as they are on disk. It holds up no Update.
func (b *Broker) View(ctx context.Context, fn func(*Tx) error) error {
	snapshot, err := b.engine.BeginView(ctx)
	if err != nil {
		return err
	}
	defer snapshot.End()
	return fn(&Tx{b: b, ctx: ctx, engine: snapshot})
}

var errTxEnded = errs.New(ErrClosed, "the Tx has ended")

// writableFor returns why tx cannot take a write for a broker, if it cannot.
func (tx *Tx) writableFor(b *Broker) error {
	switch {
	case tx == nil || tx.b != b || b == nil:
		return errs.New(ErrInvalid, "the Tx is not from this broker")
	case tx.engine.Ended():
		return errTxEnded
	case !tx.engine.Writable():
		return errs.New(ErrInvalid, "a View cannot write")
	}
	return nil
}

// SendTx sends a message as part of an Update.
func (p *Producer) SendTx(tx *Tx, m Message) error {
	if err := p.conn.needBroker("SendTx"); err != nil {
		return err
	} else if err := tx.writableFor(p.conn.broker); err != nil {
		return err
	}
	var s sending
	var index int
	err := p.add(tx.ctx, &s, &m, sendMode{born: p.conn.appender.Now()})
	if err == nil {
		index, err = tx.engine.Append(s.request.Drafts...)
	}
	if err != nil {
		return s.fail(err)
	}
	for _, hooked := range s.hooked {
		tx.sends = append(tx.sends, hookedDraft{hooked, index})
	}
	return nil
}

// AckTx acks the message as part of an Update, and its lease cannot lapse meanwhile.
// If it fails, so does the whole Update, even if the error is ignored.
func (d *Delivery) AckTx(tx *Tx) error {
	if tx == nil {
		return errs.New(ErrInvalid, "the Tx is nil")
	} else if err := tx.writableFor(tx.b); err != nil {
		return err
	}
	var err error
	switch {
	case d.c == nil:
		err = errNoConsumer
	case d.c.conn.broker == nil:
		err = d.c.conn.needBroker("AckTx")
	case d.c.conn.broker != tx.b:
		err = errs.New(ErrStale, "it came from another Broker")
	default:
		err = tx.engine.Ack(&d.lease)
	}
	if errors.Is(err, ErrClosed) {
		err = errs.New(ErrStale, "%w", err)
	}
	if err != nil {
		tx.stale = err
		return err
	}
	tx.acks = append(tx.acks, d)
	return nil
}

// Get returns a copy of the value of one of the application's own keys, or ErrNotFound.
func (tx *Tx) Get(key string) ([]byte, error) {
	if tx.engine.Ended() {
		return nil, errTxEnded
	}
	value, err := tx.engine.Get(key)
	if err == nil && value == nil {
		return nil, errs.New(ErrNotFound, "there is no key %.64q", key)
	}
	return value, err
}

// Put sets a key of 1 to 4096 bytes to a copy of value, which may be empty and
// must fit the broker's MaxMessageSize.
func (tx *Tx) Put(key string, value []byte) error {
	if limit := tx.b.opts.MaxMessageSize; len(value) > limit {
		return errs.Oversize("value", len(value), limit)
	}
	return tx.set(key, append([]byte{}, value...))
}

// Delete removes a key, if it is there.
func (tx *Tx) Delete(key string) error { return tx.set(key, nil) }

func (tx *Tx) set(key string, value []byte) error {
	if err := tx.writableFor(tx.b); err != nil {
		return err
	} else if key == "" {
		return errs.New(ErrInvalid, "key is empty")
	} else if len(key) > maxStateKey {
		return errs.Oversize("key", len(key), maxStateKey)
	}
	return tx.engine.Set(key, value)
}

// Scan calls fn with each key that starts with prefix, in order, and a copy of
// its value, as they were when Scan began. It stops at fn's first error and
// returns it. fn may Put and Delete.
func (tx *Tx) Scan(prefix string, fn func(key string, value []byte) error) error {
	if tx.engine.Ended() {
		return errTxEnded
	}
	for entry, err := range tx.engine.Scan(prefix) {
		if err == nil {
			err = fn(entry.Key, entry.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
