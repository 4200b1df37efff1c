package mq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mq/mq/internal/attach"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/topics"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/guard"
	"github.com/mq/mq/internal/oneway"
	"github.com/mq/mq/internal/record"
)

// ProducerOptions configure a Producer. The zero value works.
type ProducerOptions struct {
	// Group names the producers that check one another's half messages. Only transactions need one.
	Group string
	// Namespace is put before the names of topics and of Group, as in RocketMQ.
	Namespace string

	// MaxMessageSize limits a body before compression, and a whole batch. A larger
	// one gets ErrTooLarge. The default is the broker's.
	MaxMessageSize int

	// CompressOver is the size from which a body is compressed. The default is 4096.
	CompressOver int
	// Compression is the codec. The default is Zlib.
	Compression Compression
	// CompressionLevel trades speed for size. The default is 5.
	CompressionLevel int

	// Hooks see every send, in this order.
	Hooks []SendHook

	// Check resolves this Group's open half messages, one at a time. If a call takes
	// more than a second, the next half is checked beside it. The context of a half's first
	// check ends after a minute, and each further check gets a minute more.
	Check TxFunc
	// CheckInterval is the time from storing a half to its first check. Each check
	// without an answer makes the next wait that much longer, until it is an hour.
	// The default is 30 seconds.
	CheckInterval time.Duration
	// MaxChecks has Check work as in RocketMQ, where it is 15: the wait stays at
	// CheckInterval, and after this many checks without an answer the message goes to
	// TRANS_CHECK_MAX_TIME_TOPIC, undelivered. By default, checks go on until there is an answer.
	MaxChecks int

	// Trace records each send in RMQ_SYS_TRACE_TOPIC. The records are kept as consumed
	// messages are: for Retention, and less at MaxBytes. One that would have to wait,
	// or that finds no room, is dropped and counted in Stats.TraceLost.
	Trace bool
	// TraceTopic is another topic for those records, and implies Trace. Once
	// another message is sent there, it keeps everything until a group has consumed it.
	TraceTopic string
}

func (o *ProducerOptions) fill(broker *Options) error {
	o.Group = record.Namespace(o.Namespace).Wrap(o.Group)
	var err error
	switch {
	case o.Compression < Zlib || o.Compression > NoCompression:
		err = errs.New(ErrInvalid, "Compression %d is not a codec", o.Compression)
	case o.Group != "":
		err = validateGroup(o.Group, maxGroup)
	case o.Check != nil:
		err = errs.New(ErrInvalid, "Check needs a Group")
	}
	maxLevel := maxZstdLevel
	if o.Compression == Zlib {
		maxLevel = record.MaxZlibLevel
	}
	return errors.Join(err, validateNamespace(o.Namespace),
		option("MaxMessageSize", &o.MaxMessageSize, broker.MaxMessageSize, record.MaxBody),
		option("CompressOver", &o.CompressOver, 4096, math.MaxInt),
		option("CompressionLevel", &o.CompressionLevel, 5, maxLevel),
		option("CheckInterval", &o.CheckInterval, 30*time.Second, math.MaxInt64),
		option("MaxChecks", &o.MaxChecks, 0, math.MaxInt),
	)
}

// SendResult says where a message was stored. For one that waits (a delay or a
// half), the offsets are those of the waiting copy.
type SendResult struct {
	ID                           string
	QueueID                      int32
	QueueOffset, CommitLogOffset int64
	Duplicate                    bool   // Nothing was stored, because of its DedupKey or UniqueKey. The other fields are the first send's.
	Replaced                     string // The ID of the message that Replace has ended, or empty if none was waiting.
}

func resultOf(d *engine.Draft) SendResult { return resultWithID(d.Result, d.ID()) }

func resultWithID(r engine.Result, id string) SendResult {
	return SendResult{ID: id, QueueID: r.QueueID, QueueOffset: r.QueueOffset, CommitLogOffset: r.LogOffset, Duplicate: r.Duplicate, Replaced: r.Replaced}
}

// resultOf builds the id from the log offset, so that a waiting callback need not keep its draft.
func (p *Producer) resultOf(r engine.Result) SendResult {
	if r.FirstID != "" {
		return resultWithID(r, r.FirstID)
	}
	var id [record.IDDigits]byte
	copy(id[:], p.conn.idPrefix)
	record.PutOffset(id[:], r.LogOffset)
	return resultWithID(r, string(id[:]))
}

// resultsOf is resultOf for many drafts, whose ids share one allocation.
func resultsOf(drafts []engine.Draft) []SendResult {
	var ids strings.Builder
	ids.Grow(len(drafts) * record.IDDigits)
	results := make([]SendResult, len(drafts))
	for i := range drafts {
		if d := &drafts[i]; d.NewID && d.Result.FirstID == "" {
			ids.Write(d.Indexed.ID)
			results[i] = resultWithID(d.Result, ids.String()[ids.Len()-record.IDDigits:])
		} else {
			results[i] = resultOf(d)
		}
	}
	return results
}

// Producer sends messages. It never changes or keeps the caller's Message.
type Producer struct {
	producerPort

	conn      *conn
	opts      ProducerOptions
	encoder   encoder
	tracer    *tracer
	callbacks *guard.Queue[sendOutcome]

	// life ends when the producer or its broker is closed.
	life   context.Context
	cancel context.CancelFunc
}

// The alias keeps the embedded field unexported.
type producerPort = attach.ProducerPort[Message, SendResult]

// NewProducer returns a Producer for any topic.
func (b *Broker) NewProducer(opts ProducerOptions) (*Producer, error) {
	return newProducer(b.conn, opts)
}

func newProducer(c *conn, opts ProducerOptions) (*Producer, error) {
	if err := opts.fill(&c.opts); err != nil {
		return nil, err
	} else if c.opts.ReadOnly {
		return nil, errs.ReadOnly
	}
	namespace := record.Namespace(opts.Namespace)
	tracer, err := newTracer(c, opts.Trace, opts.TraceTopic, namespace.Strip(opts.Group))
	if err != nil {
		return nil, err
	} else if c.life.Err() != nil {
		return nil, ErrClosed
	}
	opts.Hooks = tracer.withHook(opts.Hooks, namespace)
	p := &Producer{conn: c, opts: opts, tracer: tracer, callbacks: guard.NewQueue[sendOutcome](c.guard)}
	p.encoder, p.producerPort = newEncoder(&p.opts, c.idPrefix), attach.NewProducerPort(p.sendMixed)
	p.life, p.cancel = context.WithCancel(c.life)
	if opts.Check != nil {
		go p.checkHalves(c.transactor.NewChecker(opts.Group, opts.CheckInterval, opts.MaxChecks))
	}
	return p, nil
}

// Close refuses further sends, and returns once each accepted one is on disk or has failed.
// It reports this producer's lost one-way sends, as [Broker.Flush] does.
func (p *Producer) Close() error {
	p.cancel()
	err := p.conn.appender.AwaitAccepted()
	return errors.Join(err, p.conn.oneway.Report(p))
}

// sending is the state of one call that sends, from encoding until its outcome is known.
type sending struct {
	request engine.Request
	encoded []byte        // the memory of the drafts' records
	hooked  []*hookedSend // one for each message that has reached the hooks

	producer *Producer
	done     func(SendResult, error) // the callback of SendAsync
}

// sendings is a pool, because collecting garbage would otherwise take most of the time of a send.
var sendings sync.Pool

func (p *Producer) newSending() *sending {
	s := pooled(&sendings, func() *sending { return new(sending) })
	drafts := s.request.Drafts
	clear(drafts)
	*s = sending{request: engine.Request{Drafts: drafts[:0]}, encoded: s.encoded[:0], producer: p}
	return s
}

// recycle pools a sending whose request has ended. It may run on the writer, so newSending does the clearing.
func (s *sending) recycle() {
	const maxKept = 8 << 20
	if cap(s.encoded) <= maxKept {
		sendings.Put(s)
	}
}

// fail tells the hooks of an error, and returns it.
func (s *sending) fail(err error) error {
	for _, hooked := range s.hooked {
		hooked.after(SendResult{}, err)
	}
	return err
}

// succeed tells the hooks of a single message's result, and returns it.
func (s *sending) succeed() SendResult {
	result := s.producer.resultOf(s.request.Drafts[0].Result)
	for _, hooked := range s.hooked {
		hooked.after(result, nil)
	}
	return result
}

// Send stores a message, and returns once it is on disk. If it returns an error
// other than ErrFailed, the message is not stored.
func (p *Producer) Send(ctx context.Context, m Message) (SendResult, error) {
	s := p.newSending()
	err := p.add(ctx, s, &m, sendMode{waits: true, born: p.conn.appender.Now()})
	if err == nil {
		err = p.conn.appender.Append(ctx, &s.request)
	}
	if err != nil {
		return SendResult{}, s.fail(err)
	}
	defer s.recycle()
	return s.succeed(), nil
}

// SendAsync accepts a message. If it returns nil, done gets the outcome later, on
// another goroutine and in the order of this producer's sends.
//
// It waits while 16 MiB of accepted messages are not yet stored, and while this
// producer's callbacks are 16 MiB behind, which is over 100,000 of them. A callback
// may itself send, and then does not wait for other callbacks.
func (p *Producer) SendAsync(ctx context.Context, m Message, done func(SendResult, error)) error {
	s := p.newSending()
	if cap(s.encoded) > 2*len(m.Body)+1024 || cap(s.request.Drafts) > 1 {
		s = &sending{producer: p} // The limit on accepted messages counts their sizes, and would miss a large pooled buffer.
	}
	s.done, s.request.Listener = done, s
	err := p.add(ctx, s, &m, sendMode{born: p.conn.appender.Now()})
	if err == nil {
		err = p.callbacks.WaitWhileFull(ctx, p.life)
	}
	if err == nil {
		err = p.conn.appender.AppendAsync(ctx, &s.request)
	}
	if err != nil {
		return s.fail(err)
	}
	return nil
}

// SendOneway is SendAsync with no callback: nil means only that the message was
// accepted. If it then cannot be stored, as at MaxBytes, the next [Broker.Flush],
// [Producer.Close] or [Broker.Close] returns an error. The loss is also logged,
// and counted in Stats.OnewayLost.
func (p *Producer) SendOneway(ctx context.Context, m Message) error { return p.SendAsync(ctx, m, nil) }

// Ended queues the callback of SendAsync, or notes a lost one-way send. It runs on the writer.
func (s *sending) Ended(err error) {
	defer s.recycle()
	p, d := s.producer, &s.request.Drafts[0]
	if s.done == nil && err != nil {
		p.conn.loseOneway(p, oneway.Loss{Messages: 1, Topic: d.Topic, Cause: err})
	}
	if s.done == nil && len(s.hooked) == 0 {
		return
	}
	outcome := sendOutcome{producer: p, done: s.done, result: d.Result, err: err}
	if len(s.hooked) > 0 {
		outcome.hooked = s.hooked[0]
	}
	p.callbacks.Add(outcome)
}

// sendOutcome is a callback of SendAsync that waits its turn. It is small, and does not keep the record.
type sendOutcome struct {
	producer *Producer
	hooked   *hookedSend
	done     func(SendResult, error)
	result   engine.Result
	err      error
}

func (o sendOutcome) Size() int { return 160 + o.hooked.Size() }

func (o sendOutcome) Call() {
	var result SendResult
	if o.err == nil {
		result = o.producer.resultOf(o.result)
	}
	if o.done != nil {
		defer o.done(result, o.err) // deferred, so that it runs even if a hook panics
	}
	o.hooked.after(result, o.err)
}

// SendBatch stores messages consecutively in one queue, all or none. They must
// have one Topic, OrderKey and Queue, and no delay, and in RocketMQ's batch
// encoding must fit MaxMessageSize together. To commit any other mix of
// messages at once, use SendTx.
func (p *Producer) SendBatch(ctx context.Context, ms []Message) ([]SendResult, error) {
	s := p.newSending()
	s.request.OneQueue = true
	if err := p.addBatch(ctx, s, ms); err != nil {
		return nil, s.fail(err)
	}
	return s.appendAll(ctx)
}

// sendMixed is [attach.SendMixed].
func (p *Producer) sendMixed(ctx context.Context, ms []Message) ([]SendResult, error) {
	s, mode := p.newSending(), sendMode{waits: true, born: p.conn.appender.Now()}
	for i := range ms {
		if err := p.add(ctx, s, &ms[i], mode); err != nil {
			return nil, s.fail(err)
		}
	}
	return s.appendAll(ctx)
}

// appendAll stores the drafts in one commit, and tells the hooks.
func (s *sending) appendAll(ctx context.Context) ([]SendResult, error) {
	if err := s.producer.conn.appender.Append(ctx, &s.request); err != nil {
		return nil, s.fail(err)
	}
	defer s.recycle()
	results := resultsOf(s.request.Drafts)
	for i, hooked := range s.hooked {
		hooked.after(results[i], nil)
	}
	return results, nil
}

func (p *Producer) addBatch(ctx context.Context, s *sending, ms []Message) error {
	const memberOverhead = 22 // RocketMQ's batch encoding adds this to each message.
	if len(ms) == 0 {
		return errs.New(ErrInvalid, "the batch is empty")
	}
	size := 0
	for i := range ms {
		size += memberOverhead + min(len(ms[i].Body), record.MaxBody)
		if size > p.opts.MaxMessageSize {
			return errs.Oversize(fmt.Sprintf("the batch, up to message %d,", i), size, p.opts.MaxMessageSize)
		}
	}
	s.request.Drafts = slices.Grow(s.request.Drafts, len(ms))
	s.encoded = slices.Grow(s.encoded, size+len(ms)*(record.Overhead+usualProperties))
	mode := sendMode{waits: true, born: p.conn.appender.Now()}
	for i := range ms {
		if err := p.add(ctx, s, &ms[i], mode); err != nil {
			return fmt.Errorf("%w (message %d of the batch)", err, i)
		}
		first, d := &s.request.Drafts[0], &s.request.Drafts[i]
		size += len(d.Record.Properties())
		switch {
		case !d.Due.IsZero():
			return errs.New(ErrInvalid, "message %d of the batch has a delay", i)
		case d.Topic != first.Topic:
			return errs.New(ErrInvalid, "a batch has one topic, but message %d is for %q and message 0 for %q", i, d.Topic, first.Topic)
		case !bytes.Equal(d.Indexed.OrderKey, first.Indexed.OrderKey) || d.Record.QueueID() != first.Record.QueueID():
			return errs.New(ErrInvalid, "a batch goes to one queue, but message %d has another OrderKey or Queue than message 0", i)
		case size > p.opts.MaxMessageSize:
			return errs.Oversize(fmt.Sprintf("the batch, with the properties up to message %d,", i), size, p.opts.MaxMessageSize)
		}
	}
	return nil
}

// sendMode is what differs between the calls that send.
type sendMode struct {
	half  bool
	waits bool // the call returns only with the outcome, so hooks can share the caller's Body
	born  time.Time
}

// add runs the Before hooks, and validates, compresses and encodes a message as one more draft.
func (p *Producer) add(ctx context.Context, s *sending, m *Message, mode sendMode) error {
	if p.life.Err() != nil {
		return ErrClosed
	}
	if len(p.opts.Hooks) > 0 {
		hooked := newHookedSend(ctx, *m, mode)
		s.hooked = append(s.hooked, hooked)
		if err := hooked.before(p.opts.Hooks); err != nil {
			return err
		}
		m = &hooked.message
	}
	topic := record.Namespace(p.opts.Namespace).Wrap(m.Topic)
	if err := p.conn.lacks.Check(m); err != nil {
		return err
	} else if err := validateSendTopic(topic); err != nil {
		return err
	} else if err := m.validate(p.opts.MaxMessageSize); err != nil {
		return err
	} else if err := m.validateTiming(mode); err != nil {
		return err
	}
	s.request.Drafts = append(s.request.Drafts, engine.Draft{Topic: topic})
	d := &s.request.Drafts[len(s.request.Drafts)-1]
	encoded, err := p.encoder.appendMessage(s.encoded, m, mode, d)
	if err != nil {
		return err
	}
	s.encoded = encoded
	if err := p.conn.opts.validateStored(d.Record); err != nil {
		return err
	}
	d.NewID, d.Half, d.Held = true, mode.half, mode.half
	d.SetDedupKey(m.DedupKey)
	d.Unique, d.Replace = m.UniqueKey != "", m.Replace
	if m.Delay > 0 {
		d.Due = p.conn.appender.DueAfter(m.Delay)
	} else if !m.DeliverAt.IsZero() {
		d.Due = topics.DueAt(m.DeliverAt)
	}
	return nil
}
