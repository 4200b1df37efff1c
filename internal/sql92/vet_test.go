package sql92_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/sql92"
)

func TestVetSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"NOT a = 6":                        "position 1: NOT applies only to a here: write NOT (a = 6)",
		"b = 1 AND (not a <> 'x')":         "write NOT (a <> 'x')",
		"NOT a IS NULL":                    "write NOT (a IS NULL)",
		"NOT a CONTAINS 'x'":               "write NOT (a CONTAINS 'x')",
		"NOT a > 6":                        "write NOT (",
		"NOT a IN ('6')":                   "write NOT (",
		"NOT a BETWEEN 1 AND 2":            "write NOT (",
		"(NOT a) = 6":                      "compares a condition with a value",
		"urgent":                           "write urgent = TRUE or urgent IS NOT NULL",
		"NOT urgent":                       "position 5: a name alone",
		"a = 5 AND (urgent)":               "a name alone",
		"a = 'x' OR y":                     "position 12: a name alone",
		"a--b = 1":                         "a name alone",
		"TRUE = urgent":                    "write urgent = TRUE",
		"a = 1 = b":                        "joined by AND",
		"1 = (a = 1)":                      "joined by AND",
		"a = 1 CONTAINS 'x'":               "tests no property",
		"region = eu":                      "write 'eu' for that text, or (eu) for",
		"TAGS <> paid":                     "write 'paid'",
		"'region' = 'eu'":                  "without quotes",
		"'region' <> 5":                    "without quotes",
		"'region' IS NOT NULL":             "without quotes",
		"'region' STARTSWITH 'e'":          "without quotes",
		"a = ''":                           "write IS NULL",
		"a IN ('x', '')":                   "write IS NULL",
		"a STARTSWITH ''":                  "write IS NOT NULL",
		"a = NOT NULL":                     "write IS NULL or IS NOT NULL",
		"a = 1 AND NULL":                   "NULL is neither",
		"-a < 0":                           "minus sign",
		"a = -'5'":                         "minus sign",
		"a BETWEEN -1 AND -5":              "lower bound",
		"a NOT BETWEEN 9 AND 1":            "lower bound",
		"FALSE":                            "FALSE is never true",
		"a = 1 AND 1 = 0":                  "1 = 0 is never true",
		"a > a":                            "a > a is never true",
		"NOT (a IS NULL OR a IS NOT NULL)": "never true",
		"a = 1 AND a = 2":                  "no value of a passes both a = 1 and the rest of its tests: write OR",
		"a > 5 AND (b = 1 AND a < 3)":      "write OR",
		"a IS NULL AND a <> 'x'":           "write OR",
		"a = 'x' AND a > 1":                "write OR",
		"b = 1 OR a = 'x' AND a IN ('y')":  "position 10: no value of a",
		"a = '\x1b[2J' AND a = 'x'":        "a = ' [2J'",
	} {
		assert.ErrorContains(t, sql92.Vet(text, nil), want, text)
	}
	for _, text := range []string{"TAGS = 'c'", "TAGS IS NULL", "n = 1 OR TAGS STARTSWITH 'c'", "TAGS <> 'a' AND TAGS <> 'b'"} {
		assert.ErrorContains(t, sql92.Vet(text, []string{"a", "b"}), "none of the Tags", text)
	}
	assert.NoError(t, sql92.Vet("TAGS ENDSWITH 'b' AND n = 1", []string{"a", "b"}))
}

func TestVetAcceptsWhatMeansWhatItSays(t *testing.T) {
	for _, text := range []string{
		"TRUE", "1 = 1 AND a = 2", "1 = 0 OR a = 2", "NOT FALSE", "NOT (a = 6)", "NOT NOT (a = 6)", "a <> ''", "'x' = a", "5 < a", "a = (b)", "a > b",
		"a = -5", "a BETWEEN -5 AND -1", "a BETWEEN b AND 5", "urgent = FALSE", "(a = 1) <> (b = 1)", "(a > 1) IS NULL", "urgent = (a > 1)",
		"a > 1 AND a < 2", "a = 5 AND a <> '5'", "a = TRUE AND a <> 'true'", "a > 5 AND a STARTSWITH '1'", "a CONTAINS 'x' AND a CONTAINS 'y'",
		"a > 9007199254740992 AND a < 9007199254740994", "a > 9223372036854775807", "a < -1e308", "a > 5 OR a = 'free'",
		"a NOT IN ('x') AND a IS NOT NULL", strings.Repeat("a = 2 OR ", 7000) + "a = 1", "a = 1" + strings.Repeat("=TRUE", 13_000),
	} {
		assert.NoError(t, sql92.Vet(text, nil), "%.60s", text)
	}
}

func TestVetRefusesJustTheTestsThatNoValuePasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	forms := []string{"a = %d", "a <> %d", "a < %d", "a >= %d", "a > %d.5", "a = '%d'", "a <> '%d'", "a NOT IN ('%d', 'x')", "a NOT BETWEEN -3 AND %d", "NOT (a <= %d)"}
	values := []string{"", "x", "y"}
	for n := -4.0; n <= 4; n += 0.25 {
		values = append(values, fmt.Sprint(n), fmt.Sprintf("%.3f", n))
	}
	for range 2000 {
		parts := make([]string, 1+random.IntN(4))
		for i := range parts {
			parts[i] = fmt.Sprintf(forms[random.IntN(len(forms))], random.IntN(5)-2)
		}
		text := strings.Join(parts, " AND ")
		e, err := sql92.Compile(text, sql92.ByValue)
		require.NoError(t, err)
		canMatch := slices.ContainsFunc(values, func(v string) bool { return e.Match(props{"a": v}.get) })
		require.Equal(t, canMatch, sql92.Vet(text, nil) == nil, text)
	}
}
