package remoting

import (
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

const (
	maxTimer = 72 * time.Hour
	// propTimerOut holds a timer's due time. Unlike TIMER_DELIVER_MS, it stays when the timer fires.
	propTimerOut = "TIMER_OUT_MS"

	// The server adds clusterProperty to every message, since a reply is addressed by it.
	clusterProperty = record.PropCluster + string(record.NameEnd) + clusterName + string(record.ValueEnd)
	// maxProperties leaves room for that, and for what the store adds.
	maxProperties = record.MaxProperties - 1024 - len(clusterProperty)
)

// longNames spells out the fields that newer requests call a, b, c and so on.
var longNames = []string{
	"producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag",
	"bornTimestamp", "flag", "properties", "reconsumeTimes", "unitMode", "maxReconsumeTimes", "batch",
}

func withLongNames(h handler) handler {
	return func(c *conn, r *request) (*frame.Command, error) {
		long := make(fields, len(longNames))
		for i, name := range longNames {
			long[name] = r.Fields[string(rune('a'+i))]
		}
		r.Fields = long
		return h(c, r)
	}
}

// handleSend hands messages to the store without waiting, so that the sends which
// follow on this connection join the same commit.
func handleSend(c *conn, r *request) (*frame.Command, error) {
	entry, err := c.entry(r)
	if err != nil {
		return nil, err
	}
	entries := []mq.Entry{entry}
	if r.bool("batch") {
		members, memory, err := measureBatch(&entry)
		if err == nil {
			err = c.batches.await(c.ctx, memory)
		}
		if err != nil {
			return nil, err
		}
		defer c.batches.give(memory)
		entries = splitBatch(entry, members)
	} else if err := c.direct(r, &entries[0]); err != nil {
		return nil, err
	}
	release, err := c.awaitRoomToInflate(&entry)
	if err != nil {
		return nil, err
	}
	defer release()
	topic, due := entry.Topic, recallableUntil(&entries[0])
	// The store counts only its own copy, so the frame must not wait for the commit.
	r.Body, r.Fields, r.Remark, r.Language = nil, nil, "", ""
	err = c.sends.AppendAsync(c.ctx, entries, func(results []mq.SendResult, err error) {
		response, err := c.stored(results, err)
		if err == nil && !due.IsZero() {
			response.Fields["recallHandle"] = recallHandle{topic, due, results[0].ID, results[0].CommitLogOffset}.String()
		}
		c.answer(r, response, err)
	})
	if err != nil {
		return c.stored(nil, err)
	}
	return nil, errLater
}

// checkProperties checks the size of a client's properties.
func checkProperties(size int) error {
	if size > maxProperties {
		return refuse(codeIllegalMessage, "the properties are %d bytes, and the limit is %d", size, maxProperties)
	}
	return nil
}

// entry reads a send and checks its destination, creating the topic if need be.
func (c *conn) entry(r *request) (mq.Entry, error) {
	q := r.queue()
	e := mq.Entry{RawRecord: mq.RawRecord{
		Topic: q.Topic, QueueID: q.ID, Body: r.Body, Properties: r.Fields["properties"],
		Flag: r.int32("flag"), SysFlag: r.int32("sysFlag") & (record.FlagCompressed | flagMultiTag | record.MaskCompression),
		BornTimestamp: r.int64("bornTimestamp"), BornHost: c.remote,
		ReconsumeTimes: r.int32Or("reconsumeTimes", 0),
	}}
	queues := r.int32Or("defaultTopicQueueNums", 4)
	if r.err != nil {
		return e, r.err
	}
	e.SetProperty(record.PropCluster, clusterName)
	if err := checkProperties(len(e.Properties) - len(clusterProperty)); err != nil {
		return e, err
	}
	n, err := c.maySend(q, r.Fields["defaultTopic"], queues)
	if err == nil && q.ID < 0 && r.bool("batch") {
		e.QueueID = rand.Int32N(n) // The store would choose for each member.
	}
	return e, err
}

// direct decides whether a single message is a dead letter, a half, delayed or plain.
func (c *conn) direct(r *request, e *mq.Entry) error {
	if group, retry := strings.CutPrefix(e.Topic, record.RetryPrefix); retry {
		limit := r.int32Or("maxReconsumeTimes", c.settings.groups.get(group).MaxRetries)
		if r.err != nil {
			return r.err
		}
		if e.ReconsumeTimes >= limit {
			e.Topic, e.QueueID = record.DeadPrefix+group, 0
			e.SetProperty(record.PropDelayLevel, "")
			return nil
		}
	}
	level, err := integerProperty(e, record.PropDelayLevel)
	if err != nil {
		return err
	}
	// Old clients leave TRAN_MSG on a committed message that they retry.
	e.Half = isTrue(e.Property(record.PropHalf)) && (e.ReconsumeTimes == 0 || level <= 0)
	if e.Half {
		group := e.Property(record.PropProducer)
		e.SetProperty(record.PropProducer, storedGroup(group))
		return c.learn("", group)
	}
	if err := c.learn(e.Property(record.PropReplyTo), ""); err != nil {
		return err
	}
	if level > 0 {
		e.DeliverAt = c.opts.Now().Add(c.opts.delay(int32(min(level, math.MaxInt32))))
		return nil
	}
	e.DeliverAt, err = timer(e, c.opts.Now().UnixMilli())
	if !e.DeliverAt.IsZero() && e.Property(record.PropDeliverAt) != "" {
		markTimer(e)
	}
	return err
}

// markTimer notes a message's due time as a 5.x broker does, unless there is no room.
func markTimer(e *mq.Entry) {
	marked := record.WithProperty(e.Properties, propTimerOut, decimal(e.DeliverAt.UnixMilli()))
	if len(marked) <= maxProperties+len(clusterProperty) {
		e.Properties = marked
	}
}

// timer returns when RocketMQ 5's timer properties ask for delivery, or zero for now.
// The time now is in Unix milliseconds.
func timer(e *mq.Entry, now int64) (time.Time, error) {
	for _, t := range []struct {
		name         string
		origin, unit int64 // Both are in milliseconds.
	}{{record.PropDelaySec, now, 1000}, {record.PropDelayMs, now, 1}, {record.PropDeliverAt, 0, 1}} {
		if e.Property(t.name) == "" {
			continue
		}
		n, err := integerProperty(e, t.name)
		if err != nil {
			return time.Time{}, err
		}
		if n > (now+maxTimer.Milliseconds()-t.origin)/t.unit {
			return time.Time{}, refuse(codeIllegalMessage, "%s is %d, which is more than %s away", t.name, n, maxTimer)
		}
		if due := t.origin + max(n, 0)*t.unit; due > now {
			return time.UnixMilli(due), nil
		}
		break
	}
	return time.Time{}, nil
}

func integerProperty(e *mq.Entry, name string) (int64, error) {
	value := e.Property(name)
	if value == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return 0, refuse(codeIllegalMessage, "%s is %.40q, which is not an integer", name, value)
	}
	return n, nil
}

// stored is the response to a send.
func (c *conn) stored(results []mq.SendResult, err error) (*frame.Command, error) {
	if errors.Is(err, mq.ErrTooLarge) || errors.Is(err, mq.ErrInvalid) {
		return nil, refuse(codeIllegalMessage, "%v", err)
	} else if err != nil {
		return nil, err
	}
	c.traffic.stored.add(len(results))
	ids := make([]string, len(results))
	for i, result := range results {
		ids[i] = record.OffsetID(c.local, result.CommitLogOffset)
	}
	return &frame.Command{Fields: fields{
		"msgId": strings.Join(ids, ","), "queueId": decimal(results[0].QueueID), "queueOffset": decimal(results[0].QueueOffset),
		record.PropRegion: region, record.PropTraceOn: "true",
	}}, nil
}

// retryLevel returns the delay level of a message's next retry, after so many earlier ones.
func retryLevel(retries int32) int32 { return 3 + min(max(retries, 0), math.MaxInt32-3) }

// handleSendBack schedules a retry of a message that a consumer failed, or makes it a dead letter.
func handleSendBack(c *conn, r *request) (*frame.Command, error) {
	group, offset, level := r.text("group"), r.int64("offset"), r.int32("delayLevel")
	limit := r.int32Or("maxReconsumeTimes", c.settings.groups.get(group).MaxRetries)
	if r.err != nil {
		return nil, r.err
	}
	failed, err := c.recordAt(offset)
	if err != nil {
		return nil, err
	}
	if level == 0 {
		level = retryLevel(failed.ReconsumeTimes)
	}
	delay, shownLevel := time.Duration(-1), "" // This makes a dead letter.
	if level > 0 && failed.ReconsumeTimes < limit {
		delay, shownLevel = c.opts.delay(level), decimal(min(level, c.opts.levels()))
	}
	err = c.log.SendBackWith(c.ctx, group, offset, delay, map[string]string{record.PropDelayLevel: shownLevel})
	if errors.Is(err, mq.ErrTooLarge) {
		err = c.log.SendBack(c.ctx, group, offset, delay) // The retry matters more than its level.
	}
	if err == nil {
		c.observe(Event{Kind: SentBack, Group: group, Record: failed})
	}
	return nil, err
}

// handleReply pushes the answer to a request straight to the client that asked, and then stores it.
func handleReply(c *conn, r *request) (*frame.Command, error) {
	e, err := c.entry(r)
	if err != nil {
		return nil, err
	}
	if e.SysFlag&(record.FlagCompressed|record.MaskCompression) == record.FlagCompressed && !startsAsZlib(e.Body) {
		e.SysFlag &^= record.FlagCompressed // The Go client flags a long reply, yet sends it plain.
	}
	id := e.Property(record.PropReplyTo)
	askers := c.peers(func(who *client) bool { return who.id == id })
	if id == "" || len(askers) == 0 {
		return nil, refuse(codeError, "the reply is for client %.100q, which is not connected", id)
	}
	now := decimal(c.opts.Now().UnixMilli())
	e.SetProperty(record.PropReplyTime, now)
	push := &frame.Command{Code: askTakeReply, Body: e.Body, Fields: fields{
		"producerGroup": r.Fields["producerGroup"], "topic": e.Topic, "queueId": decimal(e.QueueID),
		"defaultTopic": record.TemplateTopic, "defaultTopicQueueNums": "4", "unitMode": "false",
		"sysFlag": decimal(e.SysFlag), "flag": decimal(e.Flag), "properties": e.Properties,
		"reconsumeTimes": decimal(e.ReconsumeTimes), "bornTimestamp": decimal(e.BornTimestamp),
		"bornHost": c.remote.String(), "storeHost": askers[0].local.String(), "storeTimestamp": now,
	}}
	answer, err := askers[0].call(func() (*frame.Command, error) { return push, nil })
	if err != nil {
		return nil, err
	}
	if answer.Code != codeOK {
		return nil, refuse(codeError, "client %q refused the reply: %.200s", id, answer.Remark)
	}
	release, err := c.awaitRoomToInflate(&e)
	if err != nil {
		return nil, err
	}
	defer release()
	return c.stored(c.log.Append(c.ctx, e))
}
