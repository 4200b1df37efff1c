package mqotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/mq/mq"
)

const messages = "{message}"

// gauges reports a broker's Stats. What only ever grows is a counter.
type gauges struct {
	broker     *mq.Broker
	attributes []attribute.KeyValue

	size, limit, usage, halves, damaged, onewayLost, failed, concerns metric.Int64Observable

	kept, delayed, topicDropped, topicExpired metric.Int64Observable

	backlog, inFlight, retrying, consumers, paused, groupDropped, groupExpired, dead, acked, failures metric.Int64Observable
	oldestAge                                                                                         metric.Float64Observable
}

func registerGauges(meter metric.Meter, b *mq.Broker, attributes []attribute.KeyValue) (metric.Registration, error) {
	create := instruments{meter: meter}
	g := &gauges{
		broker: b, attributes: attributes,

		size:       create.gauge("mq.store.size", "By", "Size of the file."),
		limit:      create.gauge("mq.store.limit", "By", "The file's quota, MaxBytes."),
		usage:      create.gauge("mq.store.usage", "By", "What counts against the quota, by use."),
		halves:     create.gauge("mq.store.open_transactions", "{transaction}", "Half messages that are not yet resolved."),
		damaged:    create.counter("mq.store.damaged", messages, "Records that were found damaged and set aside."),
		onewayLost: create.counter("mq.store.oneway_lost", messages, "One-way sends that were accepted and could not be stored."),
		failed:     create.gauge("mq.store.failed", "", "1 if the broker refuses writes until it is reopened, and else 0."),
		concerns:   create.amount("mq.concerns", "{concern}", "What needs attention, as in Stats.Concerns."),

		kept:         create.amount("mq.topic.messages", messages, "Messages that the topic keeps, consumed or not."),
		delayed:      create.amount("mq.topic.delayed", messages, "Messages that wait for their time."),
		topicDropped: create.counter("mq.topic.dropped", messages, "Messages that DropOldest or MaxAge took before they were consumed."),
		topicExpired: create.counter("mq.topic.expired", messages, "Messages that reached their ExpireAt before they were consumed."),

		backlog:      create.amount("mq.group.backlog", messages, "Messages that the group has yet to finish: ready, in flight or retrying."),
		inFlight:     create.amount("mq.group.in_flight", messages, "Messages that are delivered and not answered."),
		retrying:     create.amount("mq.group.retrying", messages, "Messages that wait out a backoff."),
		consumers:    create.amount("mq.group.consumers", "{consumer}", "Open consumers."),
		paused:       create.amount("mq.group.paused", "", "1 if the group is paused, and else 0."),
		groupDropped: create.counter("mq.group.dropped", messages, "Messages that DropOldest or MaxAge took before the group had finished them."),
		groupExpired: create.counter("mq.group.expired", messages, "Messages that reached their ExpireAt before the group had finished them."),
		dead:         create.amount("mq.group.dead_letters", messages, "The group's dead letters, from all its topics."),
		acked:        create.counter("mq.group.acked", messages, "Messages that the group has acked."),
		failures:     create.counter("mq.group.failed", "{attempt}", "Deliveries that ended in an error or a timeout."),
		oldestAge:    create.seconds("mq.group.oldest_age", "Age of the oldest unfinished message that is due."),
	}
	if create.err != nil {
		return nil, create.err
	}
	return meter.RegisterCallback(g.observe, create.all...)
}

func (g *gauges) observe(ctx context.Context, o metric.Observer) error {
	failure := g.broker.Err()
	if errors.Is(failure, mq.ErrClosed) {
		return nil // A provider collects once more as it shuts down, which may be after the broker.
	}
	hasFailed := errors.Is(failure, mq.ErrFailed) || errors.Is(failure, mq.ErrCorrupt)
	o.ObserveInt64(g.failed, oneIf(hasFailed), g.of())
	stats, err := g.broker.Stats(ctx)
	if err != nil && hasFailed { // After an error, a reader would export nothing, and so not the failure either.
		g.observeConcerns(o, []mq.Concern{{Kind: mq.ConcernFailed, Urgent: true}})
		return nil
	} else if err != nil {
		return fmt.Errorf("mqotel: %w", err)
	}
	g.observeStore(o, stats)
	g.observeConcerns(o, stats.Concerns)
	for _, topic := range stats.Topics {
		g.observeTopic(o, topic)
	}
	for i, group := range stats.Groups {
		g.observeGroup(o, group)
		if i == 0 || group.Group != stats.Groups[i-1].Group { // Each of a group's topics repeats this count.
			o.ObserveInt64(g.dead, group.Dead, g.of(semconv.MessagingConsumerGroupName(group.Group)))
		}
	}
	// Ages cannot be added up. The SDK keeps the first series apart, so the oldest go first.
	slices.SortStableFunc(stats.Groups, func(a, b mq.GroupStats) int { return cmp.Compare(b.OldestAge, a.OldestAge) })
	for _, group := range stats.Groups {
		series := g.ofGroup(group)
		o.ObserveFloat64(g.oldestAge, group.OldestAge.Seconds(), series)
		o.ObserveInt64(g.paused, oneIf(group.Paused), series) // An alert on age looks this up.
	}
	return nil
}

func (g *gauges) of(attributes ...attribute.KeyValue) metric.ObserveOption {
	return metric.WithAttributeSet(setOf(g.attributes, attributes...))
}

func (g *gauges) observeStore(o metric.Observer, stats mq.Stats) {
	store := g.of()
	o.ObserveInt64(g.size, stats.FileBytes, store)
	o.ObserveInt64(g.halves, stats.Halves, store)
	o.ObserveInt64(g.damaged, stats.Damaged, store)
	o.ObserveInt64(g.onewayLost, stats.OnewayLost, store)
	if stats.MaxBytes > 0 {
		o.ObserveInt64(g.limit, stats.MaxBytes, store)
	}
	room := stats.Room
	for use, size := range map[string]int64{
		"unconsumed": room.Unconsumed, "dead_letters": room.DeadLetters, "history": room.History, "delayed": room.Delayed,
		"dedup_keys": room.DedupKeys, "keys": room.Keys, "other": room.Other, "reserved": room.Reserved,
	} {
		o.ObserveInt64(g.usage, size, g.of(useKey.String(use)))
	}
}

// observeConcerns leaves out the topic of a group's concern, which may change while that lasts.
func (g *gauges) observeConcerns(o metric.Observer, concerns []mq.Concern) {
	for _, c := range concerns {
		attributes := []attribute.KeyValue{concernKey.String(string(c.Kind)), urgentKey.Bool(c.Urgent)}
		if c.Group != "" {
			attributes = append(attributes, semconv.MessagingConsumerGroupName(c.Group))
		} else if c.Topic != "" {
			attributes = append(attributes, semconv.MessagingDestinationName(c.Topic))
		}
		o.ObserveInt64(g.concerns, 1, g.of(attributes...))
	}
}

func (g *gauges) observeTopic(o metric.Observer, stats mq.TopicStats) {
	topic := g.of(semconv.MessagingDestinationName(stats.Name))
	o.ObserveInt64(g.kept, stats.Messages, topic)
	o.ObserveInt64(g.delayed, stats.Delayed, topic)
	o.ObserveInt64(g.topicDropped, stats.Dropped, topic)
	o.ObserveInt64(g.topicExpired, stats.Expired, topic)
}

func (g *gauges) ofGroup(stats mq.GroupStats) metric.ObserveOption {
	return g.of(semconv.MessagingConsumerGroupName(stats.Group), semconv.MessagingDestinationName(stats.Topic))
}

func (g *gauges) observeGroup(o metric.Observer, stats mq.GroupStats) {
	group := g.ofGroup(stats)
	o.ObserveInt64(g.backlog, stats.Ready+stats.InFlight+stats.Retrying, group)
	o.ObserveInt64(g.inFlight, stats.InFlight, group)
	o.ObserveInt64(g.retrying, stats.Retrying, group)
	o.ObserveInt64(g.consumers, int64(stats.Consumers), group)
	o.ObserveInt64(g.groupDropped, stats.Dropped, group)
	o.ObserveInt64(g.groupExpired, stats.Expired, group)
	o.ObserveInt64(g.acked, stats.Ended.Acked, group)
	o.ObserveInt64(g.failures, stats.Failed, group)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// instruments creates observable instruments, and keeps them and their errors.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (c *instruments) gauge(name, unit, description string) metric.Int64Observable {
	gauge, err := c.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	c.keep(gauge, err)
	return gauge
}

// amount is for a value by topic or group. Past its limit on series, the SDK adds
// these up, where of a gauge it would keep only the last.
func (c *instruments) amount(name, unit, description string) metric.Int64Observable {
	amount, err := c.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	c.keep(amount, err)
	return amount
}

func (c *instruments) counter(name, unit, description string) metric.Int64Observable {
	counter, err := c.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	c.keep(counter, err)
	return counter
}

func (c *instruments) seconds(name, description string) metric.Float64Observable {
	gauge, err := c.meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(description))
	c.keep(gauge, err)
	return gauge
}

func (c *instruments) keep(instrument metric.Observable, err error) {
	c.all, c.err = append(c.all, instrument), errors.Join(c.err, err)
}
