package api

import (
	"cmp"
	"maps"
	"slices"
)

// ErrorsQuery asks which errors a group's dead letters, or its pending messages, have.
type ErrorsQuery struct {
	Group string `path:"name" json:"-"`
	Query
}

// Errors counts the messages that match, by the patterns of their last errors.
type Errors struct {
	Count int `json:"count"`
	// Items are the commonest patterns, the commonest first. Others counts the messages with any other.
	Items  []ErrorCount `json:"items"`
	Others int          `json:"others"`
	// Through is the ref of the newest dead letter that was counted.
	Through string `json:"through,omitempty"`
}

// ErrorCount is how many messages have a pattern.
type ErrorCount struct {
	Count   int    `json:"count"`
	Pattern string `json:"pattern"`
	// Example is the first of their errors, and Varies says that some have another.
	Example string `json:"example"`
	Varies  bool   `json:"varies"`
}

// A tally keeps trackedPatterns in memory, and gives the first shownPatterns.
const trackedPatterns, shownPatterns = 1000, 100

// countErrors counts the errors that read gives to add. If they have too many patterns to
// keep, one reading finds the common ones and a second counts those, so every count is exact.
func countErrors(read func(add func(lastError string)) error) (Errors, error) {
	t := &tally{patterns: map[string]*ErrorCount{}}
	err := read(t.add)
	if err == nil && t.overflowed {
		t.total = 0
		for _, p := range t.patterns {
			p.Count, p.Varies = 0, false
		}
		err = read(t.addIfTracked)
	}
	return t.commonest(), err
}

// tally counts errors by pattern, in bounded memory.
type tally struct {
	patterns   map[string]*ErrorCount
	total      int
	overflowed bool // the counts are too low
}

// add is the algorithm of Misra and Gries: a pattern with more than one in trackedPatterns of the errors stays.
func (t *tally) add(lastError string) {
	pattern := patternOf(lastError)
	if t.patterns[pattern] == nil {
		t.patterns[pattern] = &ErrorCount{Pattern: pattern}
	}
	t.count(pattern, lastError)
	if len(t.patterns) > trackedPatterns {
		t.overflowed = true
		for pattern, p := range t.patterns {
			p.Count--
			if p.Count == 0 {
				delete(t.patterns, pattern)
			}
		}
	}
}

func (t *tally) addIfTracked(lastError string) { t.count(patternOf(lastError), lastError) }

func (t *tally) count(pattern, lastError string) {
	t.total++
	if p := t.patterns[pattern]; p != nil {
		if p.Count == 0 {
			p.Example = lastError
		}
		p.Count++
		p.Varies = p.Varies || lastError != p.Example
	}
}

func (t *tally) commonest() Errors {
	sorted := slices.SortedFunc(maps.Values(t.patterns), func(a, b *ErrorCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Pattern, b.Pattern))
	})
	result := Errors{Count: t.total, Items: []ErrorCount{}, Others: t.total}
	for _, p := range sorted[:min(len(sorted), shownPatterns)] {
		if p.Count > 0 {
			result.Items = append(result.Items, *p)
			result.Others -= p.Count
		}
	}
	return result
}
