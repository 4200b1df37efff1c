package record

import (
	"bytes"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
)

// NameEnd and ValueEnd follow each name and value of a property block, which has no escapes.
const NameEnd, ValueEnd = '\x01', '\x02'

// The properties that RocketMQ or the engine gives a meaning.
const (
	PropID         = "UNIQ_KEY"
	PropTag        = "TAGS"
	PropKeys       = "KEYS"
	PropOrderKey   = "SHARDING_KEY"
	PropOrderKeyV5 = "__SHARDINGKEY" // RocketMQ 5 clients use this name.
	PropNamespace  = "INSTANCE_ID"
	PropRealTopic  = "REAL_TOPIC"
	PropRealQueue  = "REAL_QID"
	PropDelayLevel = "DELAY"
	PropDeliverAt  = "TIMER_DELIVER_MS"
	PropDelaySec   = "TIMER_DELAY_SEC"
	PropDelayMs    = "TIMER_DELAY_MS"
	PropHalf       = "TRAN_MSG"
	PropProducer   = "PGROUP"
	PropChecks     = "TRANSACTION_CHECK_TIMES"
	PropImmunity   = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	PropOrigin     = "RETRY_TOPIC"
	PropOriginID   = "ORIGIN_MESSAGE_ID"
	PropLastError  = "DLQ_LAST_ERROR"
	PropWait       = "WAIT"
	PropCluster    = "CLUSTER"
	PropRegion     = "MSG_REGION"
	PropTraceOn    = "TRACE_ON"
	PropReplyTo    = "REPLY_TO_CLIENT"
	PropReplyTime  = "PUSH_REPLY_TIME"
	PropExpireAt   = "__MQ_EXPIRE_AT"
	PropUniqueKey  = "__MQ_UNIQUE_KEY"
	PropDueAt      = "__MQ_DUE_AT" // The bridge keeps a delay's end here, since a cluster may deliver early.
)

// IsSystemProperty reports whether a name is kept from users.
func IsSystemProperty(name string) bool {
	switch name {
	case PropID, PropTag, PropKeys, PropOrderKey, PropNamespace, PropRealTopic, PropRealQueue,
		PropDelayLevel, PropDeliverAt, PropDelaySec, PropDelayMs, PropHalf, PropProducer,
		PropOrigin, PropOriginID, PropLastError, PropWait, PropCluster, PropRegion, PropTraceOn,
		PropReplyTo, PropReplyTime, PropExpireAt, PropUniqueKey, PropDueAt, "MIN_OFFSET", "MAX_OFFSET", "RECONSUME_TIME", "MAX_RECONSUME_TIMES",
		"CONSUME_START_TIME", "BUYER_ID", "TRANSFER_FLAG", "CORRECTION_FLAG", "MQ2_FLAG",
		"CORRELATION_ID", "TTL", "ARRIVE_TIME", "MSG_TYPE", "INNER_MULTI_QUEUE_OFFSET":
		return true
	}
	return false
}

// Text is a property block or a part of one, decoded or still inside its record.
type Text interface{ string | []byte }

func indexByte[T Text](text T, c byte) int {
	if s, ok := any(text).(string); ok {
		return strings.IndexByte(s, c)
	}
	return bytes.IndexByte([]byte(text), c)
}

func contains[T Text](text T, part string) bool {
	if s, ok := any(text).(string); ok {
		return strings.Contains(s, part)
	}
	return bytes.Contains([]byte(text), []byte(part))
}

// Pairs yields a block's names and values. Like RocketMQ, it skips a pair that
// lacks either, and does not need the last separator.
func Pairs[T Text](block T) iter.Seq2[T, T] {
	return func(yield func(T, T) bool) {
		for rest := block; len(rest) > 0; {
			end := indexByte(rest, ValueEnd)
			if end < 0 {
				end = len(rest)
			}
			pair := rest[:end]
			rest = rest[min(end+1, len(rest)):]
			at := indexByte(pair, NameEnd)
			if at > 0 && at < len(pair)-1 && !yield(pair[:at], pair[at+1:]) {
				return
			}
		}
	}
}

// Property returns the last value that a block has under a name, or an empty one.
func Property[T Text](block T, name string) (value T) {
	if !contains(block, name) { // Every delivery looks for properties that most messages lack.
		return value
	}
	for n, v := range Pairs(block) {
		if string(n) == name {
			value = v
		}
	}
	return value
}

// OrderKey returns a block's order key, under either of its names.
func OrderKey[T Text](block T) T { return IndexedIn(block).OrderKey }

// Indexed is the properties by which the engine places, finds and expires a record.
type Indexed[T Text] struct{ ID, Keys, OrderKey, UniqueKey, ExpireAt T }

// IndexedIn finds those properties in one pass over a block.
func IndexedIn[T Text](block T) (found Indexed[T]) {
	var orderKeyV5 T
	for name, value := range Pairs(block) {
		switch string(name) {
		case PropID:
			found.ID = value
		case PropKeys:
			found.Keys = value
		case PropOrderKey:
			found.OrderKey = value
		case PropOrderKeyV5:
			orderKeyV5 = value
		case PropUniqueKey:
			found.UniqueKey = value
		case PropExpireAt:
			found.ExpireAt = value
		}
	}
	if len(found.OrderKey) == 0 {
		found.OrderKey = orderKeyV5
	}
	return found
}

// Expiry returns the Unix millisecond that a value of PropExpireAt names, or
// math.MaxInt64 if it names none.
func Expiry[T Text](value T) int64 {
	if len(value) == 0 {
		return math.MaxInt64
	}
	at, err := strconv.ParseUint(string(value), 10, 62)
	if err != nil {
		return math.MaxInt64
	}
	return int64(at)
}

// Expiry returns the Unix millisecond from which the record is not delivered, or math.MaxInt64.
func (r Record) Expiry() int64 { return Expiry(Property(r.Properties(), PropExpireAt)) }

// AppendProperty appends a pair, unless its value is empty.
func AppendProperty(dst []byte, name, value string) []byte {
	if value == "" {
		return dst
	}
	dst = append(append(dst, name...), NameEnd)
	return append(append(dst, value...), ValueEnd)
}

// WithProperty returns a block in which a property is replaced, or removed if
// value is empty. Separators in the name or value become spaces.
func WithProperty(block, name, value string) string {
	return with(block, property{WithoutSeparators(name), WithoutSeparators(value)})
}

type property struct{ name, value string }

func with(block string, set ...property) string {
	changed := make([]byte, 0, len(block)+128)
	for name, value := range Pairs(block) {
		if !slices.ContainsFunc(set, func(p property) bool { return p.name == name }) {
			changed = AppendProperty(changed, name, value)
		}
	}
	for _, p := range set {
		changed = AppendProperty(changed, p.name, p.value)
	}
	return string(changed)
}

var separatorsToSpaces = strings.NewReplacer(string(NameEnd), " ", string(ValueEnd), " ")

// WithoutSeparators replaces the two bytes that a name or value cannot hold with spaces.
func WithoutSeparators(text string) string { return separatorsToSpaces.Replace(text) }

// WithDestination returns a block that says where a waiting record is going.
func WithDestination(block, topic string, queue int32) string {
	return with(block, property{PropRealTopic, topic}, property{PropRealQueue, strconv.Itoa(int(queue))})
}

func realQueue(r Record) int32 {
	queue, _ := strconv.ParseInt(r.Property(PropRealQueue), 10, 32)
	return int32(queue)
}
