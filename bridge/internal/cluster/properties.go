package cluster

import (
	"strconv"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// The properties of what a group keeps in its retry topic. No handler sees them.
const (
	// PropRetry has the id of the queue that a retry came from, and the largest batch that it may be part of.
	PropRetry = "__MQ_RETRY"
	// PropNote marks a record that is no message, and names the queue that it describes.
	PropNote = "__MQ_NOTE"
)

// IsNote reports whether a record is a note, and not a message.
func IsNote(r mq.RawRecord) bool {
	return record.IsRetryTopic(r.Topic) && r.Property(PropNote) != "" && r.Property(record.PropOrigin) == ""
}

// DueAt returns the Unix millisecond before which a record must not be delivered, or 0.
func DueAt(r mq.RawRecord) int64 {
	due, _ := strconv.ParseInt(r.Property(record.PropDueAt), 10, 64)
	return max(due, 0)
}

// WithoutHistory returns a property block without the traces of delays, retries and transactions that have run
// their course. Some would pass for the user's own, and a broker would act on others again if they were sent on.
func WithoutHistory(block string) string {
	var kept []byte
	for name, value := range record.Pairs(block) {
		switch name {
		case PropRetry, record.PropDueAt, record.PropDelayLevel, record.PropDeliverAt, record.PropDelaySec, record.PropDelayMs,
			"TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "TIMER_ROLL_TIMES", record.PropRealTopic, record.PropRealQueue,
			record.PropHalf, record.PropChecks, "TRAN_PREPARED_QUEUE_OFFSET", "__transactionId__":
		default:
			kept = record.AppendProperty(kept, name, value)
		}
	}
	return string(kept)
}
