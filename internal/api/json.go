package api

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/mq/mq/internal/errs"
)

// These are faults of JSON for which a caller may have advice.
var (
	ErrNotAnObject  = errors.New("it is not one whole JSON object")
	ErrMoreFollows  = errors.New("there is more after the JSON object")
	ErrUnknownField = errors.New("unknown field")
)

// decodeObject reads one JSON object that it can take as it is written: with no unknown or
// repeated field, and only whole characters. It says in plain words what is wrong with any other.
func decodeObject[T any](text []byte, to *T) error {
	text = bytes.TrimSpace(text)
	if !json.Valid(text) {
		// Only a Decoder tells a text that is cut short or goes on from other faults.
		if err := json.NewDecoder(bytes.NewReader(text)).Decode(new(skipped)); err != nil {
			return explainJSON(err)
		}
		return ErrMoreFollows
	} else if text[0] == 'n' { // As elsewhere in JSON, null is none.
		return nil
	} else if text[0] != '{' {
		return ErrNotAnObject
	} else if err := cmp.Or(checkFields(text, reflect.TypeFor[T]()), checkSurrogates(text)); err != nil {
		return err
	} else if err := json.Unmarshal(text, to); err != nil {
		return explainJSON(err)
	}
	return nil
}

func explainJSON(err error) error {
	var mismatch *json.UnmarshalTypeError
	cause := strings.TrimPrefix(err.Error(), "json: ")
	switch {
	case errors.As(err, new(*Error)):
		return err
	case errors.As(err, &mismatch) && mismatch.Field != "":
		field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
		return fmt.Errorf("%q takes a value of type %s, not a JSON %.60s", field, typeName(mismatch.Type), mismatch.Value)
	case errors.As(err, new(base64.CorruptInputError)):
		return fmt.Errorf(`"bodyBase64" has %s`, cause)
	case mismatch != nil || errors.Is(err, io.ErrUnexpectedEOF):
		return ErrNotAnObject
	case errors.As(err, new(*json.SyntaxError)):
		return fmt.Errorf("it is not JSON: %s", cause)
	default:
		return err
	}
}

func typeName(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case t == reflect.TypeFor[[]byte](), reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "string"
	case t.Kind() == reflect.Map, t.Kind() == reflect.Struct:
		return "object"
	case t.Kind() == reflect.Slice:
		return "array"
	default:
		return t.Kind().String()
	}
}

// echoed returns as much as an answer repeats of a name that was not found. Escapes can make it six times as long.
func echoed(name string) string { return fmt.Sprintf("%.256s", name) }

// MaxItems limits a page of a list, and each array in a request.
const MaxItems = 1000

// bounded is an array of at most MaxItems. A longer one is refused before it takes memory.
type bounded[T any] []T

// UnmarshalJSON implements [json.Unmarshaler].
func (b *bounded[T]) UnmarshalJSON(data []byte) (err error) {
	*b, err = decodeArray(data, func(text []byte) (item T, err error) {
		if text[0] == '{' && reflect.TypeFor[T]().Kind() == reflect.Struct {
			err = decodeObject(text, &item)
		} else {
			err = json.Unmarshal(text, &item)
		}
		return item, err
	})
	return err
}

// decodeArray reads an array of at most MaxItems, or null.
func decodeArray[T any](data []byte, decode func([]byte) (T, error)) ([]T, error) {
	if data[0] != '[' {
		return nil, json.Unmarshal(data, new([]T))
	}
	var items []T
	for text := range parts(data) {
		if len(items) == MaxItems {
			return nil, errs.New(errs.TooLarge, "an array has more than %d items, which is the limit", MaxItems)
		}
		item, err := decode(text)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}
