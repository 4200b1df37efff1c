package sql92

import (
	"slices"
	"unicode"
)

// Vet refuses a filter that compiles ByValue but has a part that cannot mean what it says, and
// says what to write instead. If there are tags, only messages with one of them will meet the filter.
func Vet(text string, tags []string) error {
	root, err := parse(text, ByValue)
	if err != nil {
		return err
	}
	v := vetter{text: text, tags: tags, effort: maxEffort}
	if err := v.wellFormed(root, true); err != nil {
		return err
	}
	_, err = v.possible(root, true)
	return err
}

type vetter struct {
	text   string
	tags   []string
	effort int // what is left of maxEffort
}

// source returns how t is written, for an error message.
func (v *vetter) source(t term) string {
	const longest = 60
	shown := []rune(v.text[t.at:t.end])
	if len(shown) > longest {
		shown = append(shown[:longest], '…')
	}
	for i, r := range shown {
		if !unicode.IsPrint(r) {
			shown[i] = ' '
		}
	}
	return string(shown)
}

// wellFormed checks that each operator in t has operands that it can use.
func (v *vetter) wellFormed(t term, isCondition bool) error {
	isLogic := t.operator == "AND" || t.operator == "OR" || t.operator == "NOT"
	switch {
	case isCondition && t.property != "":
		return errorAt(v.text, t.at, "a name alone is never true: write %[1]s = TRUE or %[1]s IS NOT NULL", v.source(t))
	case t.literal != nil && t.literal.kind == null:
		return errorAt(v.text, t.at, "NULL is neither true nor false: write IS NULL or IS NOT NULL after a name")
	case t.operator == "-" && !t.isNumber():
		return errorAt(v.text, t.at, "only a number can have a minus sign: for -a > 5, write a < -5")
	case t.boolean && t.operator != "" && !isLogic:
		if err := v.comparison(t); err != nil {
			return err
		}
	}
	for _, operand := range t.operands {
		if err := v.wellFormed(operand, isLogic); err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) comparison(t term) error {
	left, last := t.operands[0], t.operands[len(t.operands)-1]
	isEquality, isSearch := t.operator == "=" || t.operator == "<>", searches[t.operator] != nil
	hasEmpty := slices.ContainsFunc(t.operands, func(o term) bool { return o.isString() && o.literal.text == "" })
	switch {
	case left.startsWithNot():
		negated := v.source(term{at: left.operands[0].at, end: t.end})
		if !t.enclosed {
			negated += ")" // Otherwise t ends with one.
		}
		return errorAt(v.text, left.at, "NOT applies only to %s here: write NOT (%s", v.source(left.operands[0]), negated)
	case left.literal != nil && left.boolean && last.property != "":
		return errorAt(v.text, left.at, "the name must come first: write %s %s %s", v.source(last), t.operator, v.source(left))
	case left.boolean && !last.boolean, last.boolean && !left.boolean && left.property == "":
		return errorAt(v.text, t.at, "%s compares a condition with a value: write two comparisons, joined by AND", v.source(t))
	case left.isString() && last.property == "", left.isNumber() && (isSearch || t.operator == "IS" || last.isString()):
		return errorAt(v.text, left.at, "%s tests no property: write a name on its left, without quotes", v.source(t))
	case isEquality && left.property != "" && last.property != "" && !last.enclosed:
		return errorAt(v.text, last.at, "write '%[1]s' for that text, or (%[1]s) for the property of that name", v.source(last))
	case isSearch && hasEmpty:
		return errorAt(v.text, last.at, "'' is found in no text: write IS NOT NULL to take any value")
	case hasEmpty && t.operator != "<>":
		return errorAt(v.text, t.at, "an empty property counts as missing, so none equals '': write IS NULL")
	case t.operator == "BETWEEN" && t.operands[1].isNumber() && last.isNumber():
		if order, _ := ByValue.compare(t.operands[1].eval(nil), last.eval(nil)); order > 0 {
			return errorAt(v.text, t.operands[1].at, "the lower bound of BETWEEN is above the upper")
		}
	}
	return nil
}

func (t term) isString() bool { return t.literal != nil && t.literal.kind == text }

// isNumber reports whether t is a number, with or without a sign.
func (t term) isNumber() bool {
	if t.operator == "-" {
		return t.operands[0].isNumber()
	}
	return t.literal != nil && t.literal.isNumber()
}
