// Package sql92 compiles and evaluates RocketMQ's SQL92 message filters.
//
// From loosest to tightest, the operators are:
//
//	OR
//	AND
//	=  <>  IS [NOT] NULL
//	<  <=  >  >=  [NOT] BETWEEN  [NOT] IN  [NOT] CONTAINS  [NOT] STARTSWITH  [NOT] ENDSWITH
//	prefix +  -  NOT
//
// So NOT a = 'x' means (NOT a) = 'x', as it does in RocketMQ. Logic has three values, a missing
// property being unknown, and only TRUE matches. [Vet] refuses what those rules would turn into
// something else than it seems to say.
package sql92

import "fmt"

const (
	maxLength = 64 << 10 // An expression may have this many bytes.
	maxDepth  = 100      // Parentheses and prefix operators may nest this deep.
)

// Typing selects how strictly an expression follows RocketMQ.
type Typing int

const (
	// ByValue compares numbers by value, however they are written, accepts the literal 0.0, and
	// refuses text that follows a complete expression. Comparing a number with text that is not one
	// fails that comparison alone.
	ByValue Typing = iota
	// RocketMQ reads a property as the Java type of the literal it meets, so that "2.5" fails
	// against 2, and ignores text that follows a complete expression. One comparison that fails
	// fails the whole message.
	RocketMQ
)

// Expr is a compiled filter. It is safe for concurrent use.
type Expr struct {
	eval evaluator
}

// Compile parses a filter. A syntax error gives its position in characters, counting from 1.
func Compile(text string, typing Typing) (*Expr, error) {
	root, err := parse(text, typing)
	if err != nil {
		return nil, err
	}
	return &Expr{root.eval}, nil
}

func parse(text string, typing Typing) (term, error) {
	if len(text) > maxLength {
		return term{}, fmt.Errorf("expression is %d bytes long, over the limit of %d", len(text), maxLength)
	}
	p := parser{lexer: lexer{text: text, typing: typing}}
	p.advance()
	root := p.or()
	if typing == ByValue && p.token.kind != endToken {
		p.fail(p.token.at, "unexpected %s after the expression", p.token)
	}
	root.eval = p.condition(root)
	return root, p.err
}

// Match reports whether the filter is TRUE of a message. The function property returns the
// message's property of that name, or "" if it has none.
func (e *Expr) Match(property func(name string) string) bool {
	return e.eval(property).is(true)
}
