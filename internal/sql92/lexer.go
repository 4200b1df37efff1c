package sql92

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

type tokenKind int

const (
	endToken    tokenKind = iota
	symbolToken           // This is an operator, or a keyword in upper case.
	nameToken
	stringToken
	integerToken
	floatToken
)

type token struct {
	kind tokenKind
	text string // A string's text is without its quotes.
	at   int    // This is a byte offset.
}

func (t token) String() string {
	if t.kind == endToken {
		return "end of input"
	}
	return fmt.Sprintf("%.40q", t.text)
}

var (
	keywords = strings.Fields("AND BETWEEN CONTAINS ENDSWITH FALSE IN IS NOT NULL OR STARTSWITH TRUE")

	// RocketMQ knows a line comment only if a line break ends it.
	blank = map[Typing]*regexp.Regexp{
		ByValue:  regexp.MustCompile(`^(?:[ \t\n\r\f]|--[^\n\r]*|(?s:/\*.*?\*/))*`),
		RocketMQ: regexp.MustCompile(`^(?:[ \t\n\r\f]|--[^\n\r]*[\n\r]|(?s:/\*.*?\*/))*`),
	}

	// The first pattern that fits wins.
	patterns = []struct {
		kind tokenKind
		*regexp.Regexp
	}{
		{nameToken, regexp.MustCompile(`^[A-Za-z_$][\w$]*`)},
		{symbolToken, regexp.MustCompile(`^(?:<>|<=|>=|[-+=<>(),])`)},
		{stringToken, regexp.MustCompile(`^'(?:[^']|'')*'`)},
		{floatToken, regexp.MustCompile(`^(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)`)},
		{integerToken, regexp.MustCompile(`^(?:0|[1-9]\d*[lL]?)`)},
	}
)

// lexer reads one token at a time, since RocketMQ never sees what lies beyond the first token
// that it cannot use. After an error it yields only endToken, which winds the parser down.
type lexer struct {
	text   string
	typing Typing
	token  token // This is the next to be parsed.
	parsed int   // The token before it ends here.
	offset int   // The text after token starts here.
	err    error // Only the first error is kept.
}

// errorAt reports a fault at a byte offset of text, which it gives in characters from 1.
func errorAt(text string, at int, format string, args ...any) error {
	return fmt.Errorf("position %d: %s", utf8.RuneCountInString(text[:at])+1, fmt.Sprintf(format, args...))
}

func (l *lexer) fail(at int, format string, args ...any) {
	if l.err == nil {
		l.err = errorAt(l.text, at, format, args...)
	}
	l.offset = len(l.text)
	l.token = token{at: l.offset}
}

func (l *lexer) advance() {
	l.parsed = l.offset
	l.offset += len(blank[l.typing].FindString(l.text[l.offset:]))
	l.token = token{at: l.offset}
	rest := l.text[l.offset:]
	if rest == "" {
		return
	}
	for _, pattern := range patterns {
		if text := pattern.FindString(rest); text != "" {
			l.token = newToken(pattern.kind, text, l.offset)
			l.offset += len(text)
			return
		}
	}
	switch r, _ := utf8.DecodeRuneInString(rest); {
	case r == '\'':
		l.fail(l.offset, "string has no closing quote")
	case strings.HasPrefix(rest, "/*"):
		l.fail(l.offset, "comment has no closing */")
	case strings.HasPrefix(rest, "!="):
		l.fail(l.offset, "unexpected !=: write <>")
	case strings.ContainsRune(`"‘’“”`, r):
		l.fail(l.offset, "unexpected %q: write strings in plain single quotes", r)
	default:
		l.fail(l.offset, "unexpected %q", r)
	}
}

func newToken(kind tokenKind, text string, at int) token {
	if kind == stringToken {
		text = strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	} else if upper := strings.ToUpper(text); slices.Contains(keywords, upper) {
		kind, text = symbolToken, upper
	}
	return token{kind, text, at}
}

// accept consumes the next token if it is the given symbol.
func (l *lexer) accept(symbol string) bool {
	if l.symbol() != symbol {
		return false
	}
	l.advance()
	return true
}

// symbol returns the next token's text if it is a symbol.
func (l *lexer) symbol() string {
	if l.token.kind != symbolToken {
		return ""
	}
	return l.token.text
}

func (l *lexer) expect(symbol string) {
	if !l.accept(symbol) {
		l.expected(symbol)
	}
}

func (l *lexer) expected(what string) {
	l.fail(l.token.at, "expected %s, found %s", what, l.token)
}
