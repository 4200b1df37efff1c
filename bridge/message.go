package bridge

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/record"
)

const compressOver, compressLevel = 4096, 5

// outbound returns a local record as the client sends it, or why it never can.
// System properties stay behind: a delay or transaction has run its course.
func outbound(r mq.Record, s stamp) (*primitive.Message, error) {
	m := primitive.NewMessage(r.Topic, r.Body).WithTag(r.Tag).WithKeys(r.Keys).WithShardingKey(r.OrderKey)
	m.Flag = r.Flag
	for name, value := range r.Properties {
		m.WithProperty(name, value)
	}
	m.WithProperty(record.PropID, r.ID)
	m.WithProperty(record.PropUniqueKey, r.UniqueKey) // The client ignores an empty value.
	if !r.ExpireAt.IsZero() {
		m.WithProperty(record.PropExpireAt, strconv.FormatInt(r.ExpireAt.UnixMilli(), 10))
	}
	m.WithProperty(propStamp, s.on(r))
	if !utf8.ValidString(m.MarshallProperties()) {
		return nil, invalid("a tag, key or property is not UTF-8, which is all that RocketMQ's protocol carries")
	}
	body, packed := shrink(r.Body)
	if err := cluster.CheckSize(len(body)); err != nil {
		return nil, err
	}
	if packed {
		m.Compress, m.CompressedBody = true, body
	}
	return m, nil
}

// decode returns a cluster's record under the topic that it was sent to. A body
// that does not inflate stays as it is, for a consumer to report.
func decode(raw mq.RawRecord) mq.Record {
	if first := raw.Property(record.PropOrigin); first != "" && record.IsRetryTopic(raw.Topic) {
		raw.Topic = first
	}
	r, err := raw.Decode()
	if err != nil {
		raw.SysFlag = 0
		r, _ = raw.Decode() // Only inflating can fail.
	}
	return r
}

// inbound returns a cluster's record as the store takes it, unless it came from
// this store or has reached its Group. The record is given both as it came and decoded.
func inbound(raw mq.RawRecord, r mq.Record, origin, group string) (e mq.Entry, foreign bool) {
	last := stampOf(r)
	if last.carrier == origin || last.reached == group || cluster.IsNote(raw) {
		return e, false
	}
	e.RawRecord = mq.RawRecord{
		Topic: r.Topic, QueueID: -1, Flag: raw.Flag, BornTimestamp: raw.BornTimestamp, Body: raw.Body, Properties: raw.Properties,
	}
	if raw.SysFlag&record.FlagCompressed != 0 {
		e.SysFlag = raw.SysFlag & (record.FlagCompressed | record.MaskCompression)
	} else if body, packed := shrink(raw.Body); packed {
		e.SysFlag, e.Body = record.FlagCompressed, body
	}
	if last.source != "" {
		e.DedupKey = strings.TrimSuffix(r.System[propStamp], " "+last.reached) // A retry may follow a change of Options.
	}
	if due := time.UnixMilli(cluster.DueAt(raw)); due.After(time.Now()) { // A Cluster's delay has come early.
		e.DeliverAt = due
	}
	e.SetProperty(cluster.PropRetry, "")
	e.SetProperty(primitive.PropertyMinOffset, "")
	e.SetProperty(primitive.PropertyMaxOffset, "")
	e.SetProperty(record.PropID, r.ID)
	e.SetProperty(propStamp, stamp{carrier: byMirror}.on(r))
	return e, true
}

// shrink compresses a long body, unless that makes it longer and so perhaps too long.
func shrink(plain []byte) (body []byte, packed bool) {
	if len(plain) < compressOver {
		return plain, false
	}
	body = record.Deflate(plain, compressLevel)
	if len(body) >= len(plain) {
		return plain, false
	}
	return body, true
}
