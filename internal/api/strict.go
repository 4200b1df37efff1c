package api

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
)

// Package json keeps the last of two fields with one name, puts U+FFFD for half of a surrogate
// pair, and builds an array of any length. These functions look at valid JSON before it does so.

// parts yields the items of an array, or the names and values of an object in turn. It copies nothing.
func parts(container []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		inside := bytes.TrimSpace(container[1 : len(container)-1])
		start, depth, quoted := 0, 0, false
		for i := 0; i < len(inside); i++ {
			switch c := inside[i]; {
			case c == '\\':
				i++
			case c == '"':
				quoted = !quoted
			case quoted:
			case c == '[', c == '{':
				depth++
			case c == ']', c == '}':
				depth--
			case depth == 0 && (c == ',' || c == ':'):
				if !yield(bytes.TrimSpace(inside[start:i])) {
					return
				}
				start = i + 1
			}
		}
		if len(inside) > 0 {
			yield(bytes.TrimSpace(inside[start:]))
		}
	}
}

func countParts(container []byte) (n int) {
	for range parts(container) {
		n++
	}
	return n
}

// members yields the names of an object, each with its value.
func members(object []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var name []byte
		for part := range parts(object) {
			if name == nil {
				name = part
				continue
			}
			text, _ := textOfScalar(name) // A name is a string.
			if !yield(text, part) {
				return
			}
			name = nil
		}
	}
}

// foldCase makes equal the names that package json takes for one field.
func foldCase(name string) string { return strings.ToLower(strings.ToUpper(name)) }

var fieldsByType sync.Map // the results of fieldsOf

// fieldsOf returns the JSON names of a struct's fields, with their case folded.
func fieldsOf(t reflect.Type) []string {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]string)
	}
	var names []string
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "-" && f.IsExported() && !f.Anonymous {
			names = append(names, foldCase(cmp.Or(name, f.Name)))
		}
	}
	fieldsByType.Store(t, names)
	return names
}

// checkFields refuses an object that has a field twice, or one that a struct lacks.
func checkFields(object []byte, of reflect.Type) error {
	known := fieldsOf(of)
	seen := make([]bool, len(known))
	for name := range members(object) {
		i := slices.Index(known, foldCase(name))
		if i < 0 {
			return fmt.Errorf("%w %.100q", ErrUnknownField, name)
		} else if seen[i] {
			return fmt.Errorf("the field %q is given twice", name)
		}
		seen[i] = true
	}
	return nil
}

// checkSurrogates refuses an escape that stands for half of a character.
func checkSurrogates(text []byte) error {
	const size = len(`\u0000`)
	unit := func(escape []byte) rune {
		if !bytes.HasPrefix(escape, []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(escape[2:size]), 16, 16)
		return rune(n)
	}
	for at := bytes.IndexByte(text, '\\'); at >= 0; at = bytes.IndexByte(text, '\\') {
		text = text[at:]
		switch first := unit(text); {
		case !utf16.IsSurrogate(first):
			text = text[len(`\n`):]
		case utf16.DecodeRune(first, unit(text[size:])) != unicode.ReplacementChar:
			text = text[2*size:]
		default:
			return fmt.Errorf(`%s is half of a surrogate pair, which UTF-8 cannot hold; give bytes in "bodyBase64" or "base64"`, text[:size])
		}
	}
	return nil
}
