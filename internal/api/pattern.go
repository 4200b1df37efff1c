package api

import (
	"slices"
	"strings"
	"unicode"
)

// noError is the pattern of a message that has not failed.
const noError = "(no error)"

// patternOf returns what errors have in common if they differ only by ids and numbers.
// It has a star for each quoted text, and for each word with a digit or an @, except a status
// code: `order A-17: status 503 from "bank"` gives `order *: status 503 from "*"`.
//
// A pattern is one line of UTF-8, so it can be printed and given back as it is.
func patternOf(failure string) string {
	// The store keeps 512 bytes, or up to 3 less, so an id's length moves the end of a long error.
	const cutFrom, keptOfCut = 509, 200
	var pattern strings.Builder
	var previous string
	for rest := oneLine(failure); rest != ""; {
		size := 1
		if word := wordAt(rest); word != "" {
			size = len(word)
			if strings.ContainsAny(word, "0123456789@") && !isStatusCode(previous, word) {
				word = "*"
			}
			pattern.WriteString(word)
			previous = word
		} else if quoted := quotedAt(rest); quoted != "" {
			size = len(quoted)
			pattern.WriteString(`"*"`)
		} else {
			pattern.WriteByte(rest[0])
		}
		rest = rest[size:]
	}
	switch text := pattern.String(); {
	case text == "":
		return noError
	case len(failure) >= cutFrom && len(text) > keptOfCut:
		return strings.ToValidUTF8(text[:keptOfCut], "") + "…"
	default:
		return text
	}
}

// oneLine returns valid UTF-8, with one space for each run of spaces and of characters that do not show.
func oneLine(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "\uFFFD"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return strings.Join(words, " ")
}

// wordAt returns the word that text starts with, such as A-17, 1.5ms or ann@example.com.
// Only ASCII counts, and the µ of a duration, because some scripts put no space around a number.
func wordAt(text string) string {
	const joiners = "-_.@+"
	end := strings.IndexFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != 'µ' && !strings.ContainsRune(joiners, r)
	})
	if end >= 0 {
		text = text[:end]
	}
	return strings.TrimRight(text, ".")
}

// quotedAt returns the text in double quotes that text starts with.
func quotedAt(text string) string {
	for i := 1; text[0] == '"' && i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[:i+1]
		}
	}
	return ""
}

// isStatusCode reports whether a number tells one cause from another, as in "HTTP 503".
func isStatusCode(previous, word string) bool {
	labels := []string{"status", "statuscode", "status_code", "code", "http", "errno"}
	return len(word) <= 3 && strings.Trim(word, "0123456789") == "" && slices.Contains(labels, strings.ToLower(previous))
}
