package sql92

import "strings"

type (
	properties = func(name string) string
	evaluator  func(properties) value
)

var (
	orderings = map[string]func(order int) bool{
		"<":  func(order int) bool { return order < 0 },
		">":  func(order int) bool { return order > 0 },
		"<=": atMost,
		">=": atLeast,
	}
	searches = map[string]func(s, part string) bool{
		"CONTAINS":   strings.Contains,
		"STARTSWITH": strings.HasPrefix,
		"ENDSWITH":   strings.HasSuffix,
	}
)

func atMost(order int) bool  { return order <= 0 }
func atLeast(order int) bool { return order >= 0 }

func constant(v value) evaluator {
	return func(properties) value { return v }
}

func lookup(name string) evaluator {
	return func(p properties) value {
		if s := p(name); s != "" {
			return value{kind: text, text: s}
		}
		return value{}
	}
}

// falseIfPresent is a bare property as a condition: it is text, so never TRUE.
func falseIfPresent(property evaluator) evaluator {
	return func(p properties) value {
		if property(p).kind == null {
			return value{}
		}
		return truth(false)
	}
}

func not(operand evaluator) evaluator {
	return func(p properties) value {
		v := operand(p)
		if v.kind == boolean {
			return truth(v.is(false))
		}
		return v
	}
}

func negate(operand evaluator) evaluator {
	return func(p properties) value {
		v := operand(p)
		if !v.isNumber() && v.kind != failure {
			return value{}
		}
		v.integer, v.float = -v.integer, -v.float
		return v
	}
}

// junction is OR if decisive is true, and AND if it is false. Under ByValue an operand
// that fails leaves the others their say, as one that is unknown does.
func (t Typing) junction(operands []evaluator, decisive bool) evaluator {
	return func(p properties) value {
		result := truth(!decisive)
		for _, operand := range operands {
			switch v := operand(p); {
			case v.kind == failure && t == RocketMQ, v.is(decisive):
				return v
			case v.kind != boolean:
				result = v
			}
		}
		return result
	}
}

// equal treats NULL as RocketMQ does: unknown on the left alone, FALSE on the right alone, and
// TRUE on both sides.
func (t Typing) equal(left, right evaluator) evaluator {
	return func(p properties) value {
		l, r := left(p), right(p)
		switch {
		case l.kind == failure, r.kind == failure:
			return value{kind: failure}
		case r.kind == null:
			return truth(l.kind == null)
		case l.kind == text && r.kind == text:
			return truth(l.text == r.text)
		}
		return t.test(l, r, func(order int) bool { return order == 0 })
	}
}

func (t Typing) ordered(left, right evaluator, holds func(order int) bool) evaluator {
	return func(p properties) value { return t.test(left(p), right(p), holds) }
}

// between evaluates its subject once: twice would take time exponential in the nesting.
func (t Typing) between(subject, low, high evaluator) evaluator {
	return func(p properties) value {
		v := subject(p)
		above := t.test(v, low(p), atLeast)
		if above.kind == failure || above.is(false) {
			return above
		}
		if below := t.test(v, high(p), atMost); !below.is(true) {
			return below
		}
		return above
	}
}

func (t Typing) test(l, r value, holds func(order int) bool) value {
	for _, v := range [...]value{l, r} {
		if v.kind == null || v.kind == failure {
			return v
		}
	}
	order, ok := t.compare(l, r)
	if !ok {
		return value{kind: failure}
	}
	return truth(holds(order))
}

func member(property evaluator, set map[string]bool, negated bool) evaluator {
	return func(p properties) value {
		v := property(p)
		if v.kind == null {
			return v
		}
		return truth(set[v.text] != negated)
	}
}

// search is FALSE, negated or not, if part is empty or the subject is not text.
func search(subject evaluator, part string, found func(s, part string) bool, negated bool) evaluator {
	return func(p properties) value {
		v := subject(p)
		if v.kind == failure {
			return v
		}
		return truth(v.kind == text && part != "" && found(v.text, part) != negated)
	}
}
