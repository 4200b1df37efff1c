package sql92

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
)

// A comparison with literals tells few values of a property apart: the literals, and what lies
// between them. So trying one value of each sort shows whether some tests can ever pass together.

const tagProperty = "TAGS"

// maxEffort bounds the search, in bytes of filter evaluated. What is undecided by then is accepted.
const maxEffort = 4 << 20

// reading is what a term depends on.
type reading struct {
	property string // empty for none, or else a name or several
	searches bool   // Samples do not stand for all that CONTAINS and the like tell apart.
}

const several = "*"

func (r reading) and(other reading) reading {
	if r.property != "" && other.property != "" && r.property != other.property {
		r.property = several
	}
	return reading{cmp.Or(r.property, other.property), r.searches || other.searches}
}

// testsByProperty has conditions that must all be true, by the property that each reads.
type testsByProperty map[string][]term

// possible refuses a condition if it, or a condition within it, is true of no message.
func (v *vetter) possible(condition term, isWhole bool) (reading, error) {
	tests := testsByProperty{}
	reads, err := v.collect(condition, tests)
	// A constant may stand in a list that a program has built, as in FALSE OR a = 1.
	if err != nil || reads.property == "" && !isWhole {
		return reads, err
	}
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		switch first := tests[name][0]; {
		case v.canPass(name, tests[name]):
		case v.isTagged(name):
			return reads, errorAt(v.text, first.at, "none of the Tags passes this test of TAGS: choose tags in one of the two places")
		case name != "" && len(tests[name]) > 1:
			return reads, errorAt(v.text, first.at, "no value of %.60s passes both %s and the rest of its tests: write OR between alternatives", name, v.source(first))
		default:
			return reads, errorAt(v.text, first.at, "%s is never true: correct it or leave it out", v.source(first))
		}
	}
	return reads, nil
}

// collect adds to tests the conditions that AND joins in t, or else t, and checks those within them.
func (v *vetter) collect(t term, tests testsByProperty) (reading, error) {
	reads := reading{t.property, searches[t.operator] != nil}
	for _, operand := range t.operands {
		part, err := reading{property: operand.property}, error(nil)
		if t.operator == "AND" {
			part, err = v.collect(operand, tests)
		} else if operand.boolean {
			part, err = v.possible(operand, false)
		}
		if err != nil {
			return reads, err
		}
		reads = reads.and(part)
	}
	if t.operator != "AND" && reads.property != several && (!reads.searches || v.isTagged(reads.property)) {
		tests[reads.property] = append(tests[reads.property], t)
	}
	return reads, nil
}

// isTagged reports whether a property can only be one of the consumer's tags.
func (v *vetter) isTagged(name string) bool { return name == tagProperty && len(v.tags) > 0 }

func (v *vetter) canPass(name string, tests []term) bool {
	if v.effort < 0 {
		return true
	}
	candidates := v.tags
	if !v.isTagged(name) {
		candidates = appendSamples([]string{"", unlike, "true", "tRuE", "-Infinity" + unlike}, term{operands: tests})
	}
	for _, candidate := range candidates {
		fails := func(test term) bool {
			v.effort -= test.end - test.at
			return !test.eval(func(string) string { return candidate }).is(true)
		}
		if v.effort < 0 || !slices.ContainsFunc(tests, fails) {
			return true
		}
	}
	return false
}

// No property holds this byte, and a number may end in it. So a sample that has it equals no string.
const unlike = "\x02"

// appendSamples appends the literals in t, and what lies just above each number.
func appendSamples(samples []string, t term) []string {
	switch {
	case t.isString():
		return append(samples, t.literal.text)
	case t.isNumber():
		n := t.eval(nil)
		whole := n.integer
		if n.kind == double {
			whole = int64(n.float)
		}
		float := func(f float64) string { return strconv.FormatFloat(f, 'e', -1, 64) + unlike }
		integer := func(n int64) string { return strconv.FormatInt(n, 10) + unlike }
		// Past 2^53 there are integers between one float and the next.
		return append(samples, float(n.toFloat()), float(math.Nextafter(n.toFloat(), math.MaxFloat64)), integer(whole), integer(whole+1))
	}
	for _, operand := range t.operands {
		samples = appendSamples(samples, operand)
	}
	return samples
}
