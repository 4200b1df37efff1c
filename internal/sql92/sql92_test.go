package sql92_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/sql92"
)

type props map[string]string

func (p props) get(name string) string { return p[name] }

type vector struct {
	Expression string
	Properties props
	Value      string
	Trailing   bool
}

func vectors(t testing.TB) (all []vector) {
	data, err := os.ReadFile("testdata/filters.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var v vector
		require.NoError(t, json.Unmarshal(line, &v))
		all = append(all, v)
	}
	require.NotEmpty(t, all)
	return all
}

// outcome tells the four results of an evaluation apart through Match alone.
func outcome(text string, typing sql92.Typing, p props) string {
	e, err := sql92.Compile(text, typing)
	if err != nil {
		return "compile_error"
	}
	if e.Match(p.get) {
		return "true"
	}
	for result, probe := range map[string]string{"false": "NOT (%s)", "null": "(NOT (%s)) IS NULL"} {
		if e, err := sql92.Compile(fmt.Sprintf(probe, text), typing); err == nil && e.Match(p.get) {
			return result
		}
	}
	return "error"
}

func TestRocketMQTypingAgreesWithJava(t *testing.T) {
	for _, v := range vectors(t) {
		if v.Trailing { // Such a text cannot be put in parentheses.
			e, err := sql92.Compile(v.Expression, sql92.RocketMQ)
			require.NoError(t, err, v.Expression)
			assert.Equal(t, v.Value == "true", e.Match(v.Properties.get), v.Expression)
			continue
		}
		assert.Equal(t, v.Value, outcome(v.Expression, sql92.RocketMQ, v.Properties), "%+v", v)
	}
}

func TestByValueDiffersOnlyInNumbersAndTrailingInput(t *testing.T) {
	nowTrue := map[string]bool{
		"d > 2": true, "d BETWEEN 1 AND 3": true, "n > 5": true, "n > 0": true, "n = 7": true,
		"a > 0.0": true, "n = 0.0": true, "a = 5 -- note": true, "s > 1 OR a = 5": true,
	}
	for _, v := range vectors(t) {
		want := v.Value
		if nowTrue[v.Expression] {
			want = "true"
		} else if v.Trailing {
			want = "compile_error"
		}
		assert.Equal(t, want, outcome(v.Expression, sql92.ByValue, v.Properties), "%+v", v)
	}
}

func TestNumbersCompareByValue(t *testing.T) {
	for _, c := range []struct{ n, text, want string }{
		{"9007199254740993", "n > 9007199254740992", "true"},
		{"9007199254740993", "n = 9007199254740992.0", "false"},
		{"9007199254740993", "9007199254740992.0 < n", "true"},
		{"9007199254740993", "n > m", "true"},
		{"9223372036854775807", "n < 9223372036854775808.0", "true"},
		{"9223372036854775808", "n > 9223372036854775807", "true"},
		{"-9223372036854775808", "n < -9223372036854775807", "true"},
		{"1e3", "n = 1000", "true"},
		{"1e999", "n > 1e308", "true"},
		{"-Infinity", "n < 0", "true"},
		{"-0.0", "n = 0", "true"},
		{"0.1", "n = 0.10", "true"},
		{"1_000", "n = 1000", "error"},
		{"inf", "n > 0", "error"},
		{" ", "n = 0", "error"},
		{"5", "n BETWEEN missing AND 9", "null"},
		{"5", "n BETWEEN missing AND 4", "false"},
	} {
		p := props{"n": c.n, "m": "9007199254740992"}
		assert.Equal(t, c.want, outcome(c.text, sql92.ByValue, p), "%+v", c)
	}
}

func TestErrorsNameCauseAndPosition(t *testing.T) {
	for text, want := range map[string]string{
		"s LIKE 'a%'":       `position 3: unexpected "LIKE" after the expression`,
		"s = '订单' x":        `position 10: unexpected "x" after the expression`,
		"a != 6":            "position 3: unexpected !=: write <>",
		`s = "x"`:           "single quotes",
		"s = ‘x’":           "single quotes",
		"s = 'x":            "position 5: string has no closing quote",
		"a = 1 /* x":        "position 7: comment has no closing */",
		"a = NULL":          "position 5: nothing equals NULL",
		"a IN (5)":          `position 7: expected a quoted string, found "5"`,
		"(a = 5":            "position 7: expected ), found end of input",
		"a NOT > 5":         "position 7: expected BETWEEN",
		"a < 1e999":         "does not fit in 64 bits",
		"TRUE = 1":          "cannot be compared",
		"a = 1 '\x1b[2J'":   `"\x1b[2J"`,
		"a BETWEEN 2 AND 1": "position 11: the lower bound",
	} {
		_, err := sql92.Compile(text, sql92.ByValue)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestLimits(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("(", n) + "a = 1" + strings.Repeat(")", n) }
	for text, want := range map[string]string{
		nested(101):                            "limit of 100",
		strings.Repeat("NOT ", 10_000) + "a":   "limit of 100",
		"a = 1" + strings.Repeat(" ", 65536-4): "limit of 65536",
	} {
		_, err := sql92.Compile(text, sql92.ByValue)
		assert.ErrorContains(t, err, want)
	}
	for _, text := range []string{
		nested(100),
		"a = 1" + strings.Repeat(" ", 65536-5),
		strings.Repeat("a = 2 OR ", 7000) + "a = 1",
		"a = 1" + strings.Repeat("=TRUE", 13_000),
		"(" + strings.Repeat("-(", 49) + "a" + strings.Repeat(") BETWEEN 1 AND 2", 49) + ") IS NULL",
	} {
		assert.Equal(t, "true", outcome(text, sql92.ByValue, props{"a": "1"}), "%.40s", text)
	}
}

func FuzzCompile(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(v.Expression, "5")
	}
	f.Fuzz(func(t *testing.T, text, property string) {
		get := func(string) string { return property }
		if err := sql92.Vet(text, nil); err != nil {
			require.Regexp(t, `^position \d+: |limit`, err.Error())
		}
		for _, typing := range []sql92.Typing{sql92.ByValue, sql92.RocketMQ} {
			e, err := sql92.Compile(text, typing)
			if err != nil {
				require.Regexp(t, `^position \d+: |limit`, err.Error())
				continue
			}
			matched := e.Match(get)
			if opposite, err := sql92.Compile("NOT ("+text+"\n)", typing); err == nil && typing == sql92.ByValue {
				require.False(t, matched && opposite.Match(get), "a filter and its negation both match")
			}
		}
	})
}

func ExampleCompile() {
	filter, err := sql92.Compile("price > 2 AND region IN ('eu', 'us')", sql92.ByValue)
	if err != nil {
		panic(err)
	}
	message := map[string]string{"price": "2.5", "region": "eu"}
	fmt.Println(filter.Match(func(name string) string { return message[name] }))
	// Output: true
}
