package api

import (
	"iter"
	"slices"
	"strings"

	"github.com/mq/mq"
)

// Filter picks among a group's dead letters or pending messages. All that it has must match.
type Filter struct {
	// Key is one of the message's keys, its order key, its unique key or its id.
	Key string `json:"key,omitempty"`
	// Error is a part of the last error or of its pattern, in upper or lower case.
	Error string `json:"error,omitempty"`
	// Pattern is the whole pattern of the last error, as [Errors] gives it.
	Pattern string `json:"pattern,omitempty"`
}

func (f Filter) matches(r *mq.Record, lastError string) bool {
	return f.hasKey(r) && f.hasError(lastError) && (f.Pattern == "" || f.Pattern == patternOf(lastError))
}

func (f Filter) hasKey(r *mq.Record) bool {
	return f.Key == "" || f.Key == r.ID || f.Key == r.OrderKey || f.Key == r.UniqueKey || slices.Contains(r.Keys, f.Key)
}

func (f Filter) hasError(lastError string) bool {
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(f.Error)) }
	return f.Error == "" || contains(lastError) || contains(patternOf(lastError))
}

func (f Filter) letters(all iter.Seq2[mq.DeadLetter, error]) iter.Seq2[mq.DeadLetter, error] {
	return where(all, func(letter mq.DeadLetter) bool { return f.matches(&letter.Record, letter.LastError) })
}

// pending keeps the messages that match and are in a state, or in any for "".
func (f Filter) pending(all iter.Seq2[mq.Pending, error], state mq.PendingState) iter.Seq2[mq.Pending, error] {
	switch state {
	case "", mq.PendingReady, mq.PendingInFlight, mq.PendingRetrying, mq.PendingBehindKey:
		return where(all, func(p mq.Pending) bool { return (state == "" || p.State == state) && f.matches(&p.Record, p.LastError) })
	}
	return func(yield func(mq.Pending, error) bool) {
		yield(mq.Pending{}, invalid("state is ready, in-flight, retrying or behind-key, not %.30q", state))
	}
}

// where yields the items that are wanted, and every error.
func where[T any](items iter.Seq2[T, error], wanted func(T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for item, err := range items {
			if (err != nil || wanted(item)) && !yield(item, err) {
				return
			}
		}
	}
}

// Query is a Filter in a URL, with the state that pending messages must be in.
type Query struct {
	Key     string          `query:"key" json:"-"`
	Error   string          `query:"error" json:"-"`
	Pattern string          `query:"pattern" json:"-"`
	State   mq.PendingState `query:"state" json:"-"`
}

// Filter returns the query without its state.
func (q Query) Filter() Filter { return Filter{Key: q.Key, Error: q.Error, Pattern: q.Pattern} }

// isForGroups reports whether the query has something that only a group's messages have.
func (q Query) isForGroups() bool { return q != Query{Key: q.Key} }
