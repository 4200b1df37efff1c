package api

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mq/mq/internal/errs"
)

// taggedFields returns the fields of a request that have a tag, by that tag's value.
func taggedFields(request reflect.Value, tag string) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for _, f := range reflect.VisibleFields(request.Type()) {
		if name := f.Tag.Get(tag); name != "" {
			fields[name] = request.FieldByIndex(f.Index)
		}
	}
	return fields
}

// readRequest fills in from a request's path, query and body.
func readRequest[In any](r *http.Request, in *In) error {
	value := reflect.ValueOf(in).Elem()
	for name, field := range taggedFields(value, "path") {
		field.SetString(r.PathValue(name))
	}
	if err := readQuery(r.URL.RawQuery, taggedFields(value, "query")); err != nil {
		return err
	}
	if r.Body == nil {
		return nil
	}
	body, err := io.ReadAll(r.Body)
	var tooLarge *http.MaxBytesError
	if errors.As(err, &tooLarge) {
		return errTooLarge(tooLarge.Limit)
	} else if err != nil {
		return invalid("reading the request: %w", err)
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return nil
	} else if !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0 {
		return invalid(`the request is not UTF-8 text; save it as UTF-8, and give a binary body as "bodyBase64"`)
	}
	err = decodeObject(body, in)
	switch {
	case err == nil || kindOf(err) != unexpected:
		return err
	case errors.Is(err, ErrUnknownField):
		return invalid("in the request, %w; this route takes %s", err, bodyFields(value.Type()))
	}
	return invalid("in the request, %w", err)
}

// bodyFields names the fields of a request that travel in its body.
func bodyFields(request reflect.Type) string {
	var names []string
	for _, f := range reflect.VisibleFields(request) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, strconv.Quote(name))
		}
	}
	return cmp.Or(strings.Join(names, ", "), "no body")
}

func errTooLarge(limit int64) error {
	return errs.New(errs.TooLarge, "the request is over the limit of %d bytes, which is the handler's MaxRequestBytes", limit)
}

func readQuery(raw string, fields map[string]reflect.Value) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return invalid("the query cannot be read: %w", err)
	}
	for name, values := range query {
		field, known := fields[name]
		switch {
		case !known && len(fields) == 0:
			return invalid("there is no parameter %.60q; this route takes none in its URL", name)
		case !known:
			return invalid("there is no parameter %.60q; this route takes %s", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		case len(values) > 1:
			return invalid("the parameter %q is given more than once", name)
		case values[0] == "":
			continue
		}
		err := setText(field, values[0])
		if err != nil && setText(field, strings.ReplaceAll(values[0], " ", "+")) == nil {
			return invalid("the parameter %q has a space, which is what + means in a URL; write + as %%2B", name)
		} else if err != nil {
			return invalid("the parameter %q: %w", name, err)
		}
	}
	return nil
}

func setText(field reflect.Value, text string) error {
	switch to := field.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return to.UnmarshalText([]byte(text))
	case *int:
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if err != nil || n < 1 {
			return fmt.Errorf("it must be a whole number from 1, not %.30q", text)
		}
		*to = int(n)
	default:
		field.SetString(text)
	}
	return nil
}

// writeRequest is the reverse of readRequest. It returns a URL below api/, and
// the body if the method has one.
func writeRequest(to address, in any) (target string, body []byte, err error) {
	value := reflect.ValueOf(in).Elem()
	target = to.pattern
	for name, field := range taggedFields(value, "path") {
		if text := field.String(); strings.Trim(text, "./") == "" {
			return "", nil, invalid("%q is not a name", text) // A path cannot hold it.
		}
		target = strings.Replace(target, "{"+name+"}", url.PathEscape(field.String()), 1)
	}
	query := url.Values{}
	for name, field := range taggedFields(value, "query") {
		if field.IsZero() {
			continue
		}
		text := fmt.Append(nil, field)
		if marshaler, ok := field.Interface().(encoding.TextMarshaler); ok {
			text, err = marshaler.MarshalText()
		}
		if err != nil {
			return "", nil, err
		}
		query.Set(name, string(text))
	}
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	if to.method != post && to.method != put {
		return target, nil, nil
	} else if err := checkUTF8(value); err != nil {
		return "", nil, err
	}
	body, err = json.Marshal(in)
	return target, body, err
}

// checkUTF8 refuses a request with a text, or a list of them, that JSON would change.
func checkUTF8(request reflect.Value) error {
	for tag, field := range taggedFields(request, "json") {
		texts := []reflect.Value{field}
		if field.Kind() == reflect.Slice {
			texts = nil
			for _, item := range field.Seq2() {
				texts = append(texts, item)
			}
		}
		for _, text := range texts {
			if name, _, _ := strings.Cut(tag, ","); name != "-" && text.Kind() == reflect.String && isBinary(text.String()) {
				return invalid("%q has %.60q, which is not UTF-8 as the API needs", name, text)
			}
		}
	}
	return nil
}
