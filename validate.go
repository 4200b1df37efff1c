package mq

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

const (
	maxGroup    = 255
	maxQueues   = 1024
	maxStateKey = 4096

	// The engine adds properties to a message that waits or is dead-lettered,
	// the longest being the last error. A Producer adds some before that.
	maxLastError      = 512
	maxRawProperties  = record.MaxProperties - 1024
	maxUserProperties = record.MaxProperties - 2048
)

func validateName(field, name string, limit int) error {
	if name == "" {
		return errs.New(ErrInvalid, "%s is empty", field)
	}
	if len(name) > limit {
		return errs.New(ErrInvalid, "%s is %d bytes, the limit is %d", field, len(name), limit)
	}
	for _, c := range name {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("_-%|", c) {
			return errs.New(ErrInvalid, "%s %q has the character %q; only ASCII letters, digits and _ - %% | are allowed", field, name, c)
		}
	}
	return nil
}

// validateTopic checks the name of a topic that can exist.
func validateTopic(name string) error {
	if record.IsWaitingTopic(name) {
		return errs.New(ErrInvalid, "topic %q is reserved", name)
	}
	return validateName("topic", name, record.MaxTopic)
}

func validateSendTopic(name string) error {
	if record.IsSystemTopic(name) || record.IsRetryTopic(name) || record.IsDeadTopic(name) {
		return errs.New(ErrInvalid, "topic %q is reserved", name)
	}
	return validateName("topic", name, record.MaxTopic)
}

func validateGroup(name string, limit int) error {
	if record.IsReservedGroup(name) {
		return errs.New(ErrInvalid, "group %q is reserved", name)
	}
	return validateName("group", name, limit)
}

func validateNamespace(name string) error {
	if name == "" {
		return nil
	}
	if strings.Contains(name, "%") {
		return errs.New(ErrInvalid, "namespace %q has the character '%%', which ends a namespace", name)
	}
	return validateName("namespace", name, record.MaxTopic-2)
}

// validateText checks a property's name or value.
func validateText(field, text string) error {
	switch {
	case len(text) > maxUserProperties:
		return errs.Oversize(field, len(text), maxUserProperties)
	case strings.TrimSpace(text) == "":
		return errs.New(ErrInvalid, "%s is blank", field)
	case strings.IndexByte(text, record.NameEnd) >= 0 || strings.IndexByte(text, record.ValueEnd) >= 0:
		return errs.New(ErrInvalid, "%s %.64q has the byte 0x01 or 0x02, which separate properties", field, text)
	}
	return nil
}

// Validate returns the error that Send would give whatever the store and its options, for a message that is to be sent later.
func (m Message) Validate() error {
	mode := sendMode{born: time.Now()}
	if err := errors.Join(validateSendTopic(m.Topic), m.validate(record.MaxBody), m.validateTiming(mode)); err != nil {
		return err
	}
	m.Body = nil // Only encoding tells the size of the properties, and it needs no body for that.
	e := newEncoder(&ProducerOptions{CompressOver: 1}, strings.Repeat("0", record.IDDigits/2))
	_, err := e.appendMessage(nil, &m, mode, &engine.Draft{Topic: m.Topic})
	return err
}

// validate checks all of a message but its topic and its properties' total size.
func (m *Message) validate(bodyLimit int) error {
	switch {
	case len(m.Body) == 0:
		return errs.New(ErrInvalid, "body is empty")
	case len(m.Body) > bodyLimit:
		return errs.Oversize("body", len(m.Body), bodyLimit)
	case m.Delay < 0:
		return errs.New(ErrInvalid, "Delay is %v; it must not be negative", m.Delay)
	case m.Delay != 0 && !m.DeliverAt.IsZero():
		return errs.New(ErrInvalid, "Delay and DeliverAt are both set")
	case m.Replace && m.UniqueKey == "":
		return errs.New(ErrInvalid, "Replace needs a UniqueKey")
	case m.Queue != nil && *m.Queue < 0:
		return errs.New(ErrInvalid, "Queue is %d; it must not be negative", *m.Queue)
	}
	if m.Tag != "" {
		if err := validateText("tag", m.Tag); err != nil {
			return err
		}
	}
	if m.OrderKey != "" {
		if err := validateText("OrderKey", m.OrderKey); err != nil {
			return err
		}
	}
	if m.UniqueKey != "" {
		if err := validateText("UniqueKey", m.UniqueKey); err != nil {
			return err
		}
	}
	for _, key := range m.Keys {
		if err := validateText("key", key); err != nil {
			return err
		}
		if strings.IndexByte(key, ' ') >= 0 {
			return errs.New(ErrInvalid, "key %.64q has a space, which separates keys", key)
		}
	}
	for name, value := range m.Properties {
		if err := validateText("property name", name); err != nil {
			return err
		}
		if record.IsSystemProperty(name) {
			return errs.New(ErrInvalid, "property name %q is reserved", name)
		}
		if validateText("", value) != nil {
			return validateText(fmt.Sprintf("value of property %.64q", name), value)
		}
	}
	return nil
}

// validateTiming refuses what a half cannot have, and a delay that ends after the message has expired.
func (m *Message) validateTiming(mode sendMode) error {
	isDelayed := m.Delay > 0 || !m.DeliverAt.IsZero()
	switch {
	case mode.half && isDelayed:
		return errs.New(ErrInvalid, "a transactional message cannot have a delay")
	case mode.half && m.UniqueKey != "":
		return errs.New(ErrInvalid, "a transactional message cannot have a UniqueKey")
	case !isDelayed || m.ExpireAt.IsZero():
		return nil
	}
	due := m.DeliverAt
	if m.Delay > 0 {
		due = mode.born.Add(m.Delay)
	}
	if !m.ExpireAt.After(due) {
		return errs.New(ErrInvalid, "ExpireAt is %v, but the message is not due until %v", m.ExpireAt.Round(0), due.Round(0))
	}
	return nil
}

// validateStored applies the store's own limits and Intercept to a record from outside.
func (o *Options) validateStored(r record.Record) error {
	if size := len(r.Body()); size > o.MaxMessageSize {
		return errs.Oversize("stored body", size, o.MaxMessageSize)
	}
	if o.Intercept == nil {
		return nil
	}
	raw := rawOf(r)
	raw.Body = bytes.Clone(raw.Body) // Intercept may keep the body, and r's buffer will be reused.
	decoded, _ := raw.Decode()
	decoded.Topic = raw.Topic // Intercept gets the topic even if the body does not inflate.
	return o.Intercept(decoded)
}

// validateDraft checks one that has come from a Producer in another process, or claims to.
func (o *Options) validateDraft(d *engine.Draft) error {
	if err := validateSendTopic(d.Topic); err != nil {
		return err
	} else if size := len(d.Record.Properties()); size > maxRawProperties {
		return errs.Oversize("property block", size, maxRawProperties)
	}
	return o.validateStored(d.Record)
}

// option gives a zero option its default, and checks any other against 1..limit.
func option[T int | int64 | time.Duration](name string, value *T, standard, limit T) error {
	switch {
	case *value < 0:
		return errs.New(ErrInvalid, "%s is %v; it must not be negative", name, *value)
	case *value > limit:
		return errs.New(ErrInvalid, "%s is %v, the limit is %v", name, *value, limit)
	case *value == 0:
		*value = standard
	}
	return nil
}
