package sql92

import (
	"strconv"
	"strings"
)

// term is a parsed subexpression, with what is known of it before any message is seen.
type term struct {
	eval     evaluator
	at, end  int    // These are byte offsets.
	operator string // This is empty for a name or a literal. NOT IN and the like go without their NOT.
	operands []term
	boolean  bool   // It is a condition, TRUE, FALSE or NULL.
	property string // This is empty unless it is a bare name.
	literal  *value // This is nil unless it is a literal.
	enclosed bool   // It is in parentheses.
}

// startsWithNot reports whether t, as a left operand, has taken a NOT that was meant for the whole comparison.
func (t term) startsWithNot() bool { return t.operator == "NOT" && !t.enclosed }

func (t term) adviceOnNot() string {
	if t.startsWithNot() {
		return ": write NOT (...) around the whole comparison"
	}
	return ""
}

type parser struct {
	lexer
	depth int
}

// joined is the condition that has just been parsed, whose operator follows its first operand.
func (p *parser) joined(operator string, eval evaluator, operands ...term) term {
	return term{eval: eval, at: operands[0].at, end: p.parsed, operator: operator, operands: operands, boolean: true}
}

func (p *parser) or() term  { return p.chain("OR", p.and, true) }
func (p *parser) and() term { return p.chain("AND", p.equality, false) }

// chain parses operands joined by AND or OR, which the truth value decisive cuts short.
func (p *parser) chain(symbol string, operand func() term, decisive bool) term {
	first := operand()
	if p.symbol() != symbol {
		return first
	}
	operands, conditions := []term{first}, []evaluator{p.condition(first)}
	for p.accept(symbol) {
		next := operand()
		operands, conditions = append(operands, next), append(conditions, p.condition(next))
	}
	return p.joined(symbol, p.typing.junction(conditions, decisive), operands...)
}

// condition is t where a truth value is needed.
func (p *parser) condition(t term) evaluator {
	switch {
	case t.property != "":
		return falseIfPresent(t.eval)
	case !t.boolean:
		p.fail(t.at, "expected a condition, found a value")
	}
	return t.eval
}

func (p *parser) equality() term {
	left := p.comparison()
	for {
		switch {
		case p.accept("="):
			right := p.comparison()
			left = p.joined("=", p.equal(left, right), left, right)
		case p.accept("<>"):
			right := p.comparison()
			left = p.joined("<>", not(p.equal(left, right)), left, right)
		case p.accept("IS"):
			eval := p.typing.equal(left.eval, constant(value{}))
			if p.accept("NOT") {
				eval = not(eval)
			}
			p.expect("NULL")
			left = p.joined("IS", eval, left)
		default:
			return left
		}
	}
}

func (p *parser) equal(left, right term) evaluator {
	for _, t := range []term{left, right} {
		if t.literal != nil && t.literal.kind == null {
			p.fail(t.at, "nothing equals NULL: write IS NULL or IS NOT NULL")
		}
	}
	if left.literal != nil && right.literal != nil && left.boolean && !right.boolean {
		p.fail(right.at, "TRUE and FALSE cannot be compared with a number or a string")
	}
	return p.typing.equal(left.eval, right.eval)
}

func (p *parser) comparison() term {
	left := p.unary()
	for {
		negated := p.accept("NOT")
		switch symbol := p.symbol(); {
		case orderings[symbol] != nil && !negated:
			p.advance()
			subject := p.numeric(left)
			right := p.unary()
			left = p.joined(symbol, p.typing.ordered(subject, p.numeric(right), orderings[symbol]), left, right)
		case searches[symbol] != nil:
			p.advance()
			part := p.quoted()
			left = p.joined(symbol, search(left.eval, part.literal.text, searches[symbol], negated), left, part)
		case p.accept("BETWEEN"):
			left = p.between(left, negated)
		case p.accept("IN"):
			left = p.in(left, negated)
		case negated:
			p.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")
			return left
		default:
			return left
		}
	}
}

// numeric is t where a number is needed.
func (p *parser) numeric(t term) evaluator {
	if t.boolean || t.literal != nil && !t.literal.isNumber() {
		p.fail(t.at, "only numbers can be compared by size%s", t.adviceOnNot())
	}
	return t.eval
}

func (p *parser) between(subject term, negated bool) term {
	low := p.unary()
	p.expect("AND")
	high := p.unary()
	eval := p.typing.between(p.numeric(subject), p.numeric(low), p.numeric(high))
	if negated {
		eval = not(eval)
	} else if low.literal != nil && high.literal != nil {
		if order, _ := p.typing.compare(*low.literal, *high.literal); order > 0 {
			p.fail(low.at, "the lower bound of BETWEEN is above the upper")
		}
	}
	return p.joined("BETWEEN", eval, subject, low, high)
}

func (p *parser) in(subject term, negated bool) term {
	if subject.property == "" {
		p.fail(subject.at, "IN needs a property name on its left%s", subject.adviceOnNot())
	}
	p.expect("(")
	operands, set := []term{subject}, map[string]bool{}
	for more := true; more; more = p.accept(",") {
		item := p.quoted()
		operands, set[item.literal.text] = append(operands, item), true
	}
	p.expect(")")
	return p.joined("IN", member(subject.eval, set, negated), operands...)
}

func (p *parser) quoted() term {
	if p.token.kind != stringToken {
		p.expected("a quoted string")
	}
	return p.constant()
}

// unary is on every recursive path of the grammar, so the depth is bounded here.
func (p *parser) unary() term {
	at := p.token.at
	if p.depth > maxDepth {
		p.fail(at, "expression is nested deeper than the limit of %d", maxDepth)
	}
	p.depth++
	defer func() { p.depth-- }()
	switch {
	case p.accept("+"):
		return p.unary()
	case p.accept("-"):
		operand := p.unary()
		return term{eval: negate(operand.eval), at: at, end: p.parsed, operator: "-", operands: []term{operand}}
	case p.accept("NOT"):
		operand := p.unary()
		return term{eval: not(p.condition(operand)), at: at, end: p.parsed, operator: "NOT", operands: []term{operand}, boolean: true}
	case p.accept("("):
		inner := p.or()
		p.expect(")")
		inner.at, inner.end, inner.enclosed = at, p.parsed, true
		return inner
	case p.token.kind == nameToken:
		name := p.token.text
		p.advance()
		return term{eval: lookup(name), at: at, end: p.parsed, property: name}
	}
	return p.constant()
}

func (p *parser) constant() term {
	at := p.token.at
	v := p.literal()
	p.advance()
	return term{eval: constant(v), at: at, end: p.parsed, boolean: v.kind == boolean || v.kind == null, literal: &v}
}

func (p *parser) literal() value {
	switch t := p.token; {
	case t.kind == stringToken:
		return value{kind: text, text: t.text}
	case t.kind == integerToken:
		n, err := strconv.ParseInt(strings.TrimRight(t.text, "lL"), 10, 64)
		if err != nil {
			p.fail(t.at, "integer %s does not fit in 64 bits", t)
		}
		return integerValue(n)
	case t.kind == floatToken:
		f, err := strconv.ParseFloat(t.text, 64)
		if err != nil {
			p.fail(t.at, "number %s does not fit in 64 bits", t)
		} else if f == 0 && p.typing == RocketMQ {
			p.fail(t.at, "RocketMQ has no floating-point zero: write 0")
		}
		return value{kind: double, float: f}
	case t.text == "TRUE", t.text == "FALSE":
		return truth(t.text == "TRUE")
	case t.text != "NULL":
		p.expected("a property name or a value")
	}
	return value{}
}
