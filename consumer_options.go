package mq

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/delivery"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// ConsumerOptions configure a Consumer. Topic or Topics is required, and so is
// Group unless Broadcast is set.
type ConsumerOptions struct {
	// Group is the name under which the position is stored. Its consumers share the messages.
	// It has the characters of a topic's name, and at most 120.
	Group string
	// Topic is the topic to read. It is created on first use.
	Topic string
	// Topics are up to 1024 topics to read instead of Topic. Their messages come in the
	// order in which they were stored, unless there are Weights. The other options apply
	// to all of them, but Ordered keeps each topic's keys apart.
	// Deleting one of them closes the consumer.
	Topics []string
	// Weights has a number from 0 to 1,000,000 for each of Topics. While several topics
	// have work, they share the deliveries in that proportion. A topic with 0 is read only
	// when none with more has work, so {1, 0} gives the first topic strict priority.
	Weights []int
	// Namespace is put before the names of the group and the topics, as in RocketMQ.
	Namespace string

	// Tags selects the messages that have any of these, compared as text. With none, it selects all.
	// A tag with *, |, a comma or space around it is refused, since it would not work
	// as a pattern or a list. For just that text, write TAGS = 'a,b' in Where.
	Tags []string
	// Where selects by an SQL92 expression over the properties, with the tag as TAGS.
	// It is at most 64 KiB, nested 100 deep. What Tags or Where leave out counts as consumed,
	// and a new filter applies to all that the group has not yet been given.
	//
	// A part that would not do what it seems to say is ErrInvalid:
	//
	//	refused            write instead
	//	NOT a = 6          NOT (a = 6)
	//	urgent             urgent = TRUE
	//	region = eu        region = 'eu', or region = (eu) to compare two properties
	//	'region' = 'eu'    region = 'eu'
	//	a = '', a = NULL   a IS NULL
	//	a IN (1, 2)        a IN ('1', '2')
	//	-a > 5             a < -5
	//	a = 1 AND a = 2    a = 1 OR a = 2
	Where string

	// KeepFilter is for a tool that joins a group which is not its own. The store remembers each
	// group's Tags, Where and Ordered, and with this NewConsumer gives [ErrOtherFilter] instead
	// of changing the filter, or of turning Ordered off.
	KeepFilter bool

	// Start is where a new group begins: Earliest, which is the default, Latest or At(t).
	Start Position

	// Ordered delivers one message of each OrderKey at a time, in the order sent.
	// A dead letter lets the next one go ahead, and has no fixed place among them if it is redriven.
	// Turning Ordered on does not order what the group has already received and not finished.
	Ordered bool

	// Broadcast reads without a Group. The position is then private, is kept only in
	// memory, and keeps no message from expiring.
	// What a group would make a dead letter is logged instead.
	Broadcast bool

	// Concurrency is how many handlers Consume or ConsumeBatch runs at once. The default is 1.
	Concurrency int

	// Rate is how many messages a second this consumer gets at most, retries included. They come
	// evenly, and an idle spell earns no burst. A message that waits for Rate, KeyRate or
	// KeyConcurrency has no lease yet, so the wait spends no Timeout or AckTimeout. The default is no limit.
	Rate float64

	// KeyConcurrency is how many messages of one OrderKey the group has in flight at most. One that
	// awaits a retry does not count, and Ordered still allows only one. The default is no limit.
	//
	// With KeyConcurrency or KeyRate, OrderKeys take turns, so that no key waits for another's backlog,
	// and an [Outage] holds back only its key. Messages without an OrderKey take their turns and have
	// their outages as one more key, which has no limits. Up to 250,000 keys of a topic wait at once;
	// further ones are read as those finish.
	//
	// The open consumers of a group and topic must agree on both options. A key has one
	// allowance for all of the group's topics that are read with the same two values. A consumer
	// shares that among its Topics evenly, or by their Weights. Between consumers of different topics it
	// goes to whichever asks first, which may always be the same one, so give such topics one consumer.
	KeyConcurrency int
	// KeyRate is how many messages of one OrderKey the group gets a second at most, as evenly as
	// for Rate. A key's first message after Open does not wait. The default is no limit.
	KeyRate float64

	// Timeout limits one call of a handler. At the limit its context is cancelled, and the attempt
	// fails unless the handler promptly returns an error that spends none, such as [Outage].
	// Promptly is within as long again, from 100 ms to a second. A handler that runs on after
	// that no longer counts against Concurrency, Shutdown does not wait for it, and it may
	// overlap its own retry and later messages of its keys. The default is no limit.
	Timeout time.Duration

	// Middleware wraps the Handler of Consume, the first outermost. It runs after the
	// Hooks' Before and within Timeout. ConsumeBatch refuses a consumer that has any.
	Middleware []func(Handler) Handler

	// Hooks observe each delivery and its outcome.
	Hooks []DeliveryHook

	// BatchWait is how long ReceiveBatch and ConsumeBatch wait for more after the first message. The default is 0.
	BatchWait time.Duration

	// AckTimeout is how long a delivery from Receive may go unanswered before it
	// counts as a failed attempt and is delivered again. The default is 60 seconds.
	AckTimeout time.Duration

	// MaxAttempts is how many deliveries a message gets before it becomes a dead
	// letter. The default is 17. A negative number means no limit.
	//
	// Messages that are in flight at two crashes in a row are then delivered one at a time, and only
	// a crash during such a delivery can make one a dead letter. A group that consumes its own
	// dead letters has nowhere to move a failure, so it retries for ever, even after Permanent.
	MaxAttempts int

	// Backoff is the wait after each failed attempt, and its last entry repeats.
	// The default goes from 10 seconds to 2 hours in 16 steps.
	Backoff []time.Duration
	// Jitter lengthens each Backoff, and each pause of an Outage, by a random part of
	// itself up to this fraction, which is from 0 to 1. The default is none.
	Jitter float64

	// MaxInFlight is the number of unanswered deliveries at which receiving waits. The default is 10,000.
	MaxInFlight int
	// MaxInFlightBytes is the size of their bodies at which it does. The default is 64 MiB.
	MaxInFlightBytes int

	// Trace records each delivery and its outcome in RMQ_SYS_TRACE_TOPIC. A record that
	// would have to wait, or that finds no room, is dropped and counted in Stats.TraceLost.
	Trace bool
	// TraceTopic is another topic for those records, and implies Trace.
	TraceTopic string
}

const (
	maxConcurrency = 1 << 16
	maxTopics      = 1024
	maxWeight      = 1_000_000
)

func (o *ConsumerOptions) fill() error {
	ns := record.Namespace(o.Namespace)
	o.Group = ns.Wrap(o.Group)
	topicsErr := o.fillTopics(ns)
	if o.MaxAttempts == 0 {
		o.MaxAttempts = 17
	}
	if o.readsOwnDead() {
		o.MaxAttempts = -1
	}
	o.Backoff, o.Middleware = slices.Clone(o.Backoff), slices.Clone(o.Middleware)
	if len(o.Backoff) == 0 {
		o.Backoff = delayLevels[2:]
	}
	var err error
	switch {
	case o.Broadcast && o.Group != "":
		err = errs.New(ErrInvalid, "a Broadcast consumer has no Group")
	case !(o.Jitter >= 0 && o.Jitter <= 1): // This form also refuses NaN.
		err = errs.New(ErrInvalid, "Jitter is %v; it must be from 0 to 1", o.Jitter)
	case slices.ContainsFunc(o.Middleware, func(wrap func(Handler) Handler) bool { return wrap == nil }):
		err = errs.New(ErrInvalid, "Middleware has a nil function")
	case slices.Min(o.Backoff) < 0:
		err = errs.New(ErrInvalid, "Backoff has %v; it must not be negative", slices.Min(o.Backoff))
	case !o.Broadcast:
		err = validateGroup(o.Group, record.MaxConsumerGroup)
	}
	return errors.Join(err, validateNamespace(o.Namespace), topicsErr,
		option("Concurrency", &o.Concurrency, 1, maxConcurrency),
		validateRate("Rate", o.Rate), validateRate("KeyRate", o.KeyRate),
		option("KeyConcurrency", &o.KeyConcurrency, 0, math.MaxInt),
		option("Timeout", &o.Timeout, 0, math.MaxInt64),
		option("BatchWait", &o.BatchWait, 0, math.MaxInt64),
		option("AckTimeout", &o.AckTimeout, time.Minute, math.MaxInt64),
		option("MaxInFlight", &o.MaxInFlight, max(10_000, o.Concurrency), math.MaxInt),
		option("MaxInFlightBytes", &o.MaxInFlightBytes, 64<<20, math.MaxInt),
	)
}

func validateRate(name string, perSecond float64) error {
	if !(perSecond >= 0 && perSecond <= math.MaxFloat64) { // This form also refuses NaN.
		return errs.New(ErrInvalid, "%s is %v; it must be a finite number above 0, or 0 for no limit", name, perSecond)
	}
	return nil
}

// fillTopics leaves the full names of all the topics in Topics.
func (o *ConsumerOptions) fillTopics(ns record.Namespace) error {
	switch {
	case o.Topic != "" && len(o.Topics) > 0:
		return errs.New(ErrInvalid, "Topic and Topics are both set")
	case len(o.Topics) > maxTopics:
		return errs.New(ErrInvalid, "Topics has %d names, the limit is %d", len(o.Topics), maxTopics)
	case len(o.Weights) == 0:
	case len(o.Weights) != len(o.Topics):
		return errs.New(ErrInvalid, "Weights has %d numbers for %d Topics; it needs one for each", len(o.Weights), len(o.Topics))
	case slices.Min(o.Weights) < 0 || slices.Max(o.Weights) > maxWeight:
		return errs.New(ErrInvalid, "Weights go from %d to %d; each must be from 0 to %d", slices.Min(o.Weights), slices.Max(o.Weights), maxWeight)
	case slices.Max(o.Weights) == 0:
		return errs.New(ErrInvalid, "Weights are all 0; leave them out to read the Topics in the order stored")
	}
	o.Topics = slices.Clone(o.Topics)
	if len(o.Topics) == 0 {
		o.Topics = []string{o.Topic}
	}
	for i := range o.Topics {
		topic := ns.Wrap(o.Topics[i])
		o.Topics[i] = topic
		switch {
		case record.IsRetryTopic(topic):
			return errs.New(ErrInvalid, "topic %q is reserved: a group gets its retries with its own topic", topic)
		case slices.Contains(o.Topics[:i], topic):
			return errs.New(ErrInvalid, "Topics has %q twice", topic)
		case len(o.Topics) > 1 && topic == record.DeadPrefix+o.Group:
			return errs.New(ErrInvalid, "Topics has the group's own dead letters, %q; those need a consumer to themselves", topic)
		}
		if err := validateTopic(topic); err != nil {
			return err
		}
	}
	return nil
}

// readsOwnDead reports whether the group reads its own dead letters, which cannot become dead letters again.
func (o *ConsumerOptions) readsOwnDead() bool {
	return slices.Contains(o.Topics, record.DeadPrefix+o.Group)
}

// forEngine returns the filled options as a Leaser takes them.
func (o *ConsumerOptions) forEngine(filter delivery.Filter, closed func()) delivery.MemberOptions {
	return delivery.MemberOptions{
		Group: o.Group, Topics: o.Topics, Weights: o.Weights, Filter: filter, Start: o.Start.forEngine(),
		Ordered: o.Ordered, Broadcast: o.Broadcast, KeepFilter: o.KeepFilter,
		Rate: o.Rate, KeyConcurrency: o.KeyConcurrency, KeyRate: o.KeyRate,
		AckTimeout: o.AckTimeout, MaxAttempts: o.MaxAttempts, Backoff: o.Backoff, Jitter: o.Jitter,
		MaxInFlight: o.MaxInFlight, MaxInFlightBytes: o.MaxInFlightBytes, Closed: closed,
	}
}

// fillWithFilter is fill, and also compiles Tags and Where.
func (o *ConsumerOptions) fillWithFilter() (delivery.Filter, error) {
	if err := o.fill(); err != nil {
		return delivery.Filter{}, err
	}
	for _, tag := range o.Tags {
		if err := validateText("tag", tag); err != nil {
			return delivery.Filter{}, err
		}
	}
	return delivery.NewFilter(o.Tags, o.Where)
}

// joinChecked adds a member for a consumer in another process, whose options may be anything.
func (c *conn) joinChecked(m delivery.MemberOptions, tags []string, where string) (engine.Leaser, error) {
	o := ConsumerOptions{
		Group: m.Group, Topics: m.Topics, Weights: m.Weights, Tags: tags, Where: where,
		Start:   Position{latest: m.Start.Latest, timed: m.Start.Timed, time: m.Start.Time, offset: max(m.Start.Offset, 0)},
		Ordered: m.Ordered, Broadcast: m.Broadcast, KeepFilter: m.KeepFilter,
		Rate: m.Rate, KeyConcurrency: m.KeyConcurrency, KeyRate: m.KeyRate,
		AckTimeout: m.AckTimeout, MaxAttempts: m.MaxAttempts, Backoff: m.Backoff, Jitter: m.Jitter,
		MaxInFlight: m.MaxInFlight, MaxInFlightBytes: m.MaxInFlightBytes,
	}
	filter, err := o.fillWithFilter()
	if err != nil {
		return nil, err
	}
	return c.join(o.forEngine(filter, m.Closed))
}
