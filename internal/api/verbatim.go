package api

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

// A store can hold more than a Producer sends: imports and RocketMQ's clients
// leave empty bodies, blank values and longer properties. So that all that is
// listed can be sent again, such a message can go in through the Log.

// roomForID is the size of properties from which a record goes by its offset id,
// since an id of its own might take them over the Log's limit.
const roomForID = 30 << 10

// verbatimEntry returns a message as the Log takes it, if a record can hold it exactly.
func verbatimEntry(m mq.Message) (e mq.Entry, ok bool) {
	// The Log would take these, which a Producer rightly refuses.
	if record.IsSystemTopic(m.Topic) || record.IsRetryTopic(m.Topic) || record.IsDeadTopic(m.Topic) || m.Delay < 0 || m.Queue != nil && *m.Queue < 0 {
		return e, false
	}
	// These have rules that only a Producer checks.
	if m.UniqueKey != "" || m.Replace || !m.ExpireAt.IsZero() {
		return e, false
	}
	now := time.Now()
	e = mq.Entry{DedupKey: m.DedupKey, DeliverAt: m.DeliverAt}
	e.RawRecord = mq.RawRecord{Topic: m.Topic, QueueID: -1, Flag: m.Flag, Body: m.Body, BornTimestamp: now.UnixMilli()}
	if m.Queue != nil {
		e.QueueID = *m.Queue
	}
	if m.Delay > 0 {
		e.DeliverAt = now.Add(m.Delay)
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id) // It never fails.
	block := record.AppendProperty(nil, record.PropTag, m.Tag)
	block = record.AppendProperty(block, record.PropKeys, strings.Join(m.Keys, " "))
	block = record.AppendProperty(block, record.PropOrderKey, m.OrderKey)
	for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
		block = record.AppendProperty(block, name, m.Properties[name])
	}
	if len(block) < roomForID {
		block = record.AppendProperty(block, record.PropID, fmt.Sprintf("%X", id))
	}
	e.Properties = strings.TrimSuffix(string(block), string(record.ValueEnd))
	back, err := e.Decode()
	return e, err == nil && len(back.System) == 0 && back.Tag == m.Tag && back.OrderKey == m.OrderKey &&
		slices.Equal(back.Keys, m.Keys) && maps.Equal(back.Properties, m.Properties)
}
