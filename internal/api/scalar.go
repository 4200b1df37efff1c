package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
)

// scalar is text. A number or a boolean counts as the text that spells it, and null as none.
type scalar string

// UnmarshalJSON implements [json.Unmarshaler].
func (s *scalar) UnmarshalJSON(data []byte) error {
	text, err := textOfScalar(data)
	*s = scalar(text)
	return err
}

func textOfScalar(data []byte) (string, error) {
	switch data[0] {
	case 'n':
		return "", nil
	case '{':
		return "", &json.UnmarshalTypeError{Value: "object", Type: reflect.TypeFor[string]()}
	case '[':
		return "", &json.UnmarshalTypeError{Value: "array", Type: reflect.TypeFor[string]()}
	case '"':
		if bytes.IndexByte(data, '\\') < 0 {
			return string(data[1 : len(data)-1]), nil
		}
		var text string
		err := json.Unmarshal(data, &text)
		return text, err
	}
	return string(data), nil
}

// wholeNumber may also be written as 3.0 or "3", as spreadsheets and data frames do. Null and "" are none.
type wholeNumber struct{ value *int32 }

// MarshalJSON implements [json.Marshaler].
func (n wholeNumber) MarshalJSON() ([]byte, error) { return json.Marshal(n.value) }

// UnmarshalJSON implements [json.Unmarshaler].
func (n *wholeNumber) UnmarshalJSON(data []byte) error {
	text, err := textOfScalar(data)
	if err != nil || text == "" {
		return err
	}
	parsed, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 32)
	if err != nil {
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("value %.40s", data), Type: reflect.TypeFor[int32]()}
	}
	value := int32(parsed)
	n.value = &value
	return nil
}

// In a record a key takes at least two bytes, and a property four. More are refused before they take memory.
const maxKeys, maxProperties = record.MaxProperties / 2, record.MaxProperties / 4

func errTooMany(what string, n int) error {
	return errs.New(errs.TooLarge, "it has %d %s; a record has %d bytes for all its keys and properties", n, what, record.MaxProperties)
}

// keyList is an array of keys, or one text with spaces between them as RocketMQ has it.
type keyList []string

// UnmarshalJSON implements [json.Unmarshaler].
func (k *keyList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		joined, err := textOfScalar(data)
		if len(joined) > record.MaxProperties {
			return errTooMany("bytes of keys", len(joined))
		}
		*k = strings.Fields(joined)
		return err
	}
	n := countParts(data)
	if n > maxKeys {
		return errTooMany("keys", n)
	}
	*k = make(keyList, 0, n)
	for item := range parts(data) {
		key, err := textOfScalar(item)
		if err != nil {
			return err
		}
		*k = append(*k, key)
	}
	return nil
}

// propertyMap is an object of scalars, none of whose names is repeated.
type propertyMap map[string]string

// UnmarshalJSON implements [json.Unmarshaler].
func (p *propertyMap) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*map[string]string)(p))
	}
	n := countParts(data) / 2
	if n > maxProperties {
		return errTooMany("properties", n)
	}
	*p = make(propertyMap, n)
	for name, item := range members(data) {
		value, err := textOfScalar(item)
		if err != nil {
			return err
		}
		if err := p.add(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (p *propertyMap) add(name, value string) error {
	if _, found := (*p)[name]; found {
		return fmt.Errorf("the property %.64q is given twice", name)
	} else if *p == nil {
		*p = propertyMap{}
	}
	(*p)[name] = value
	return nil
}

// skipped is a value that is not kept.
type skipped struct{}

// UnmarshalJSON implements [json.Unmarshaler].
func (*skipped) UnmarshalJSON([]byte) error { return nil }
