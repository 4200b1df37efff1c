// Package transfer moves messages between a store and RocketMQ's commit-log files.
//
// A real log never changes a record. A message that waits is stored in a system
// topic, and what becomes of it is told by later records:
//
//	delay  SCHEDULE_TOPIC_XXXX       fired: a copy in its real topic
//	timer  rmq_sys_wheel_timer (5.x) the same; until then it may be stored again
//	                                 recalled: a second timer, which names it
//	half   RMQ_SYS_TRANS_HALF_TOPIC  checked: stored again
//	                                 committed: a copy in its real topic, then an op record
//	                                 rolled back: an op record, which gives its queue offset
//	                                 given up: a copy in TRANS_CHECK_MAX_TIME_TOPIC
//
// A store keeps the waiting copy only while it waits.
package transfer

import (
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

const (
	revivePrefix     = "rmq_sys_REVIVE_LOG_" // A 5.x broker keeps the checkpoints and acks of POP there.
	lightQueuePrefix = "%LMQ%"               // A broker does not list these topics.

	propFirstCopy   = "TRAN_PREPARED_QUEUE_OFFSET" // A half has this if it was stored again before its first check.
	propTimerDue    = "TIMER_OUT_MS"
	propTimerRolls  = "TIMER_ROLL_TIMES"
	propTimerTaken  = "TIMER_DEQUEUE_MS" // Every copy of a timer but the first has this.
	propFirstPop    = "1ST_POP_TIME"
	propTimerCancel = "TIMER_DEL_UNIQKEY"

	maxLevel  = 18
	maxQueues = 1024
)

func number(r mq.RawRecord, property string) int64 {
	n, _ := strconv.ParseInt(r.Property(property), 10, 64)
	return n
}

// withID gives a record that has no id of its own its offset id for one, so
// that the id survives a change of offset.
func withID(r mq.RawRecord) mq.RawRecord {
	if r.Property(record.PropID) == "" {
		r.SetProperty(record.PropID, record.OffsetID(r.StoreHost, r.CommitLogOffset))
	}
	return r
}

// withoutID returns a record as it was, if its id came from withID.
func withoutID(r mq.RawRecord) mq.RawRecord {
	r.SetProperty(record.PropID, "")
	return r
}

// realTopic is the topic that a record is meant for.
func realTopic(r mq.RawRecord) string {
	switch r.Topic {
	case record.ScheduleTopic, record.TimerTopic, record.HalfTopic, record.AbandonedTopic:
		return r.Property(record.PropRealTopic)
	}
	return r.Topic
}

// levelFor returns the shortest level that holds a record back until due, or
// else the longest. The engine rounds a due time up, hence the millisecond.
func levelFor(r mq.RawRecord, due int64) (level int, suffices bool) {
	for level = 1; level <= maxLevel; level++ {
		if dueAtLevel(r, level) >= due-1 {
			return level, true
		}
	}
	return maxLevel, false
}

func dueAtLevel(r mq.RawRecord, level int) int64 {
	return r.StoreTimestamp + mq.DelayLevel(level).Milliseconds()
}

// scheduled turns the store's waiting delay into a broker's, which goes by
// level. Unless that says the same, the exact time stays in for entryOf.
func scheduled(r mq.RawRecord) (_ mq.RawRecord, early bool) {
	due := number(r, record.PropDeliverAt)
	level, suffices := levelFor(r, due)
	if number(r, record.PropDelayLevel) == int64(level) && dueAtLevel(r, level) == due {
		r.SetProperty(record.PropDeliverAt, "")
	}
	r.QueueID = int32(level - 1)
	r.SetProperty(record.PropDelayLevel, strconv.Itoa(level))
	return r, !suffices
}

// entryOf turns a broker's waiting record into what the store takes.
func entryOf(r mq.RawRecord) mq.Entry {
	e := mq.Entry{RawRecord: withID(r)}
	switch r.Topic {
	case record.HalfTopic:
		e.Half = true
	case record.TimerTopic:
		e.DeliverAt = time.UnixMilli(number(r, propTimerDue))
	case record.ScheduleTopic:
		level, exact := int(r.QueueID)+1, number(r, record.PropDeliverAt)
		e.DeliverAt = time.UnixMilli(dueAtLevel(r, level))
		// A time that does not fit the level is a client's leftover, which the broker ignores.
		if fitting, _ := levelFor(r, exact); exact > r.StoreTimestamp && fitting == level {
			e.DeliverAt = time.UnixMilli(exact)
			e.SetProperty(record.PropDelayLevel, "")
		}
	}
	e.Topic, e.QueueID = r.Property(record.PropRealTopic), int32(number(r, record.PropRealQueue))
	e.SetProperty(record.PropRealTopic, "")
	e.SetProperty(record.PropRealQueue, "")
	return e
}
