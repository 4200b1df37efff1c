// Package fastjson converts the JSON that RocketMQ writes with the Java library of
// that name, which leaves the quotes off a key that is a number: {0:14,1:13}.
package fastjson

import "regexp"

// A string is matched whole, so that nothing inside it is taken for a key.
var stringOrBareKey = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\d+\s*:`)

var number = regexp.MustCompile(`^-?\d+`)

// QuoteKeys returns text as standard JSON, with the same lines.
func QuoteKeys(text []byte) []byte {
	return stringOrBareKey.ReplaceAllFunc(text, func(match []byte) []byte {
		return number.ReplaceAll(match, []byte(`"$0"`))
	})
}

var stringOrQuotedKey = regexp.MustCompile(`"\d+":|"(?:[^"\\]|\\.)*"`)

var quotedKey = regexp.MustCompile(`^"(\d+)":$`)

// UnquoteKeys returns the output of package json as RocketMQ would write it.
func UnquoteKeys(text []byte) []byte {
	return stringOrQuotedKey.ReplaceAllFunc(text, func(match []byte) []byte {
		return quotedKey.ReplaceAll(match, []byte("$1:"))
	})
}
