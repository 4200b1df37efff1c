package api

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/mq/mq"
)

// labels are the fields of a message, other than its body, that may hold any bytes.
type labels struct {
	Tag        scalar      `json:"tag,omitzero"`
	Keys       keyList     `json:"keys,omitempty"`
	OrderKey   scalar      `json:"orderKey,omitzero"`
	UniqueKey  scalar      `json:"uniqueKey,omitzero"`
	DedupKey   scalar      `json:"dedupKey,omitzero"`
	Properties propertyMap `json:"properties,omitempty"`
}

// binaryLabels are those that are not UTF-8, which JSON cannot hold. Each text is in base64.
type binaryLabels labels

// UnmarshalJSON implements [json.Unmarshaler].
func (b *binaryLabels) UnmarshalJSON(data []byte) error { return decodeObject(data, (*labels)(b)) }

func (l *labels) singles() [4]*scalar {
	return [...]*scalar{&l.Tag, &l.OrderKey, &l.UniqueKey, &l.DedupKey}
}

func isBinary(text string) bool { return !utf8.ValidString(text) }

func toBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// labelsOf returns the labels of a message that are UTF-8, and the others if there are any.
func labelsOf(m mq.Message) (labels, *binaryLabels) {
	plain := labels{scalar(m.Tag), m.Keys, scalar(m.OrderKey), scalar(m.UniqueKey), scalar(m.DedupKey), m.Properties}
	var binary labels
	found := false
	for i, text := range plain.singles() {
		if isBinary(string(*text)) {
			*binary.singles()[i], *text, found = scalar(toBase64(string(*text))), "", true
		}
	}
	if slices.ContainsFunc(m.Keys, isBinary) { // The keys go together, to keep their order.
		for _, key := range m.Keys {
			binary.Keys = append(binary.Keys, toBase64(key))
		}
		plain.Keys, found = nil, true
	}
	for name, value := range m.Properties {
		if !isBinary(name) && !isBinary(value) {
			continue
		} else if binary.Properties == nil {
			binary.Properties, plain.Properties, found = propertyMap{}, maps.Clone(m.Properties), true
		}
		binary.Properties[toBase64(name)] = toBase64(value)
		delete(plain.Properties, name)
	}
	if !found {
		return plain, nil
	}
	return plain, (*binaryLabels)(&binary)
}

// merge is the reverse of labelsOf.
func (l *labels) merge(binary *binaryLabels) (err error) {
	if binary == nil {
		return nil
	}
	decode := func(text string) string {
		decoded, cause := base64.StdEncoding.DecodeString(text)
		if cause != nil {
			err = fmt.Errorf(`"base64" has %.40q, which is not in base64`, text)
		}
		return string(decoded)
	}
	errBoth := errors.New(`a field is given both by itself and in "base64"`)
	for i, text := range (*labels)(binary).singles() {
		if to := l.singles()[i]; *to == "" {
			*to = scalar(decode(string(*text)))
		} else if *text != "" {
			return errBoth
		}
	}
	if len(l.Keys) > 0 && len(binary.Keys) > 0 {
		return errBoth
	}
	for _, key := range binary.Keys {
		l.Keys = append(l.Keys, decode(key))
	}
	for name, value := range binary.Properties {
		if err := l.Properties.add(decode(name), decode(value)); err != nil {
			return err
		}
	}
	return err
}
