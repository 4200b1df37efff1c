package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/timetext"
)

// outgoing is the JSON form of a message to send.
type outgoing struct {
	Body       *string `json:"body,omitzero"`
	BodyBase64 []byte  `json:"bodyBase64,omitzero"`
	labels
	Base64    *binaryLabels `json:"base64,omitzero"`
	Flag      wholeNumber   `json:"flag,omitzero"`
	ExpireAt  scalar        `json:"expireAt,omitzero"`
	Delay     scalar        `json:"delay,omitzero"`
	DeliverAt scalar        `json:"deliverAt,omitzero"`
	Queue     wholeNumber   `json:"queue,omitzero"`
	Replace   bool          `json:"replace,omitzero"`
}

// asListed is the other fields of [Message], which one that is sent again may have.
type asListed struct {
	Due            scalar          `json:"due"`
	BodyCut        bool            `json:"bodyCut"`
	BodyCompressed bool            `json:"bodyCompressed"`
	Topic          json.RawMessage `json:"topic"`

	ID, Attempt, Attempts, LastError, State, DeliveredAt, Group   skipped
	QueueID, QueueOffset, CommitLogOffset, ReconsumeTimes, System skipped
	BornTime, StoreTime, BornHost, StoreHost                      skipped
	File, Position, Size, SysFlag, PreparedTransactionOffset      skipped
	BodySize, Ref, Receipt, Saved, SavedBase64                    skipped
}

// Outgoing is the messages of one request, without their topic.
type Outgoing []mq.Message

// maxRequestLabels limits the keys and properties of all of a request's messages. One can
// be written in two bytes, and takes over a hundred until it is stored.
const maxRequestLabels = 200_000

// UnmarshalJSON implements [json.Unmarshaler].
func (o *Outgoing) UnmarshalJSON(data []byte) (err error) {
	index, labelCount := -1, 0
	*o, err = decodeArray(data, func(object []byte) (mq.Message, error) {
		index++
		m, err := ParseMessage(object, mq.Message{})
		labelCount += len(m.Keys) + len(m.Properties)
		if err == nil && labelCount > maxRequestLabels {
			err = errs.New(errs.TooLarge, "a request may have %d keys and properties in all; send the rest in another", maxRequestLabels)
		} else if err == nil {
			return m, nil
		} else if kindOf(err) == unexpected {
			err = invalid("%w", err)
		}
		return m, errorAt(index, err)
	})
	return err
}

// MarshalJSON implements [json.Marshaler].
func (o Outgoing) MarshalJSON() ([]byte, error) {
	objects := make([]outgoing, len(o))
	for i, m := range o {
		object := &objects[i]
		object.BodyBase64 = append([]byte{}, m.Body...)
		object.labels, object.Base64 = labelsOf(m)
		object.Flag, object.Queue = wholeNumber{&m.Flag}, wholeNumber{m.Queue}
		object.ExpireAt, object.DeliverAt = timeText(m.ExpireAt), timeText(m.DeliverAt)
		object.Replace = m.Replace
		if m.Delay != 0 {
			object.Delay = scalar(m.Delay.String())
		}
	}
	return json.Marshal(objects)
}

// timeText writes a time in UTC, since RFC 3339 drops the seconds of an offset.
func timeText(t time.Time) scalar {
	if t.IsZero() {
		return ""
	}
	return scalar(t.UTC().Format(time.RFC3339Nano))
}

// parsedMessage is what ParseMessage reads.
type parsedMessage struct {
	outgoing
	asListed
}

// ParseMessage reads a message to send from UTF-8 text. What that leaves out comes from base.
func ParseMessage(line []byte, base mq.Message) (mq.Message, error) {
	var in parsedMessage
	if err := decodeObject(line, &in); err != nil {
		return base, err
	} else if err := in.checkWhole(); err != nil {
		return base, err
	} else if err := in.merge(in.Base64); err != nil {
		return base, err
	}
	m := mq.Message{
		Topic: base.Topic, Queue: cmp.Or(in.Queue.value, base.Queue), Body: in.BodyBase64, Keys: in.Keys,
		Tag: cmp.Or(string(in.Tag), base.Tag), OrderKey: cmp.Or(string(in.OrderKey), base.OrderKey), DedupKey: string(in.DedupKey),
		UniqueKey: string(in.UniqueKey), Replace: in.Replace || base.Replace, ExpireAt: base.ExpireAt, Delay: base.Delay, DeliverAt: base.DeliverAt,
	}
	if in.Body != nil {
		m.Body = []byte(*in.Body)
	}
	if in.Flag.value != nil {
		m.Flag = *in.Flag.value
	}
	if len(base.Keys) > 0 {
		m.Keys = slices.Concat(base.Keys, in.Keys)
	}
	for name, value := range base.Properties {
		_ = in.Properties.add(name, value) // The line's own value stays.
	}
	m.Properties = in.Properties
	err := in.setTimes(&m)
	return m, err
}

// checkWhole refuses what is not all of a message that may be delivered.
func (in *parsedMessage) checkWhole() error {
	var topic string
	if len(in.Topic) > 0 {
		topic, _ = textOfScalar(in.Topic) // Anything else names no topic.
	}
	switch {
	case in.BodyCut:
		return errors.New(`its body has been cut; list it without "cut"`)
	case in.BodyCompressed:
		return errors.New(`its body does not inflate; to send the compressed bytes as a body, drop "bodyCompressed"`)
	case (in.Body == nil) == (in.BodyBase64 == nil):
		return errors.New(`it needs either "body" or "bodyBase64"`)
	case record.IsWaitingTopic(topic), topic == record.TimerTopic, topic == record.HalfOpTopic:
		return fmt.Errorf("it is a broker's record of a delay or a transaction, from %s, and would be delivered at once; use 'mqctl import'", topic)
	}
	return nil
}

// setTimes gives m the times that the line has. The time at which a listed message is due counts only if m is given no other.
func (in *parsedMessage) setTimes(m *mq.Message) (err error) {
	if in.ExpireAt != "" {
		m.ExpireAt, err = timetext.ParseTime(string(in.ExpireAt))
	}
	switch {
	case err != nil:
	case in.Delay != "" && in.DeliverAt != "":
		err = errors.New(`give either "delay" or "deliverAt"`)
	case in.Delay != "":
		m.DeliverAt = time.Time{}
		m.Delay, err = timetext.ParseDuration(string(in.Delay))
		if m.Delay < 0 {
			err = fmt.Errorf(`"delay" is %v; it must not be negative`, m.Delay)
		}
	case in.DeliverAt != "", in.Due != "" && m.Delay == 0 && m.DeliverAt.IsZero():
		m.Delay = 0
		m.DeliverAt, err = timetext.ParseTime(string(cmp.Or(in.DeliverAt, in.Due)))
	}
	return err
}
