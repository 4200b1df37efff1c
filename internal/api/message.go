package api

import (
	"bytes"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mq/mq"
)

// Message is the JSON form of a stored message. Each of its fields must also be
// in [outgoing] or [asListed].
type Message struct {
	ID              string            `json:"id"`
	Topic           string            `json:"topic"`
	QueueID         int32             `json:"queueId"`
	QueueOffset     int64             `json:"queueOffset"`
	CommitLogOffset int64             `json:"commitLogOffset"`
	BornTime        Stamp             `json:"bornTime"`
	StoreTime       Stamp             `json:"storeTime"`
	BornHost        string            `json:"bornHost"`
	StoreHost       string            `json:"storeHost"`
	ReconsumeTimes  int32             `json:"reconsumeTimes,omitempty"`
	System          map[string]string `json:"system,omitempty"`

	// Each of these is only in some lists.
	Attempt     int    `json:"attempt,omitempty"`
	State       string `json:"state,omitempty"`
	Attempts    int    `json:"attempts,omitempty"`
	LastError   string `json:"lastError,omitempty"`
	Due         Stamp  `json:"due,omitempty"`
	DeliveredAt Stamp  `json:"deliveredAt,omitempty"`
	SavedValue
	Group string `json:"group,omitempty"`
	*Located

	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	OrderKey   string            `json:"orderKey,omitempty"`
	UniqueKey  string            `json:"uniqueKey,omitempty"`
	ExpireAt   Stamp             `json:"expireAt,omitempty"`
	Flag       int32             `json:"flag,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	Base64     *binaryLabels     `json:"base64,omitempty"` // This replaces those of the above that are not UTF-8.
	Body       *string           `json:"body,omitempty"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty"` // This replaces Body if that is not UTF-8.

	BodyCompressed bool `json:"bodyCompressed,omitempty"`

	Served
}

// Served is what the API adds to a message, and mqctl does not print.
type Served struct {
	BodySize *int   `json:"bodySize,omitempty"`
	BodyCut  bool   `json:"bodyCut,omitempty"`
	Ref      string `json:"ref,omitempty"`
	Receipt  string `json:"receipt,omitempty"`
}

// Located is the rest of a record in a commit-log file.
type Located struct {
	File                      string `json:"file"`
	Position                  int64  `json:"position"`
	Size                      int64  `json:"size"`
	SysFlag                   int32  `json:"sysFlag"`
	PreparedTransactionOffset int64  `json:"preparedTransactionOffset"`
}

// Stamp is a time in UTC, to the millisecond. It is text because an imported
// record may have a year that package time does not read back.
type Stamp string

const stampLayout = "2006-01-02T15:04:05.000Z"

func stampOf(t time.Time) Stamp { return Stamp(t.UTC().Format(stampLayout)) }

func stampOrNone(t time.Time) Stamp {
	if t.IsZero() {
		return ""
	}
	return stampOf(t)
}

// Time reads the stamp.
func (s Stamp) Time() (time.Time, error) { return time.Parse(stampLayout, string(s)) }

// MessageOf returns the JSON form of a record.
func MessageOf(r mq.Record) Message {
	size := len(r.Body)
	plain, binary := labelsOf(r.Message)
	if isBinary(r.ID) {
		r.ID = r.OffsetID() // This names the message as well.
	}
	m := Message{
		ID: r.ID, Topic: r.Topic, QueueID: r.QueueID, QueueOffset: r.QueueOffset, CommitLogOffset: r.CommitLogOffset,
		BornTime: stampOf(r.BornTime), StoreTime: stampOf(r.StoreTime), BornHost: r.BornHost.String(), StoreHost: r.StoreHost.String(),
		ReconsumeTimes: r.ReconsumeTimes, System: r.System,
		ExpireAt: stampOrNone(r.ExpireAt), Flag: r.Flag, Base64: binary, BodyCompressed: r.BodyCompressed, Served: Served{BodySize: &size},
	}
	m.setLabels(plain)
	if utf8.Valid(r.Body) {
		body := string(r.Body)
		m.Body = &body
	} else {
		m.BodyBase64 = r.Body
	}
	return m
}

func (m *Message) setLabels(l labels) {
	m.Tag, m.Keys, m.OrderKey, m.UniqueKey, m.Properties = string(l.Tag), l.Keys, string(l.OrderKey), string(l.UniqueKey), l.Properties
}

// Decoded returns the message with what Base64 has back in its own fields, where JSON would change it.
func (m Message) Decoded() Message {
	l := labels{Tag: scalar(m.Tag), Keys: m.Keys, OrderKey: scalar(m.OrderKey), UniqueKey: scalar(m.UniqueKey), Properties: maps.Clone(m.Properties)}
	if l.merge(m.Base64) == nil {
		m.setLabels(l)
		m.Base64 = nil
	}
	return m
}

// Content returns the body's bytes, whichever field has them.
func (m Message) Content() string {
	if m.Body != nil {
		return *m.Body
	}
	return string(m.BodyBase64)
}

// cut keeps at most so many bytes of the body, or all for 0. Text ends with a whole character.
func (m *Message) cut(size int) {
	if size == 0 || *m.BodySize <= size {
		return
	}
	m.BodyCut = true
	if m.Body == nil {
		m.BodyBase64 = bytes.Clone(m.BodyBase64[:size])
		return
	}
	for !utf8.RuneStart((*m.Body)[size]) {
		size--
	}
	*m.Body = strings.Clone((*m.Body)[:size]) // A copy lets go of the rest.
}
