package delivery

import (
	"slices"
	"strings"

	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/sql92"
)

// Filter picks a subscription's messages. The zero value picks all.
type Filter struct {
	tags  []string // They are sorted.
	where string
	expr  *sql92.Expr
}

// NewFilter returns a filter for messages that have one of some tags, if there
// are any, and that satisfy an expression, if there is one. A group finishes
// what its filter does not match, so one that seems to be miswritten is refused.
func NewFilter(tags []string, where string) (Filter, error) {
	for _, tag := range tags {
		if advice := adviceOnTag(tag); advice != "" {
			return Filter{}, errs.New(errs.Invalid, "Tags has %.64q, but tags are compared as plain text: %s. For a tag of just that text, write TAGS = '...' in Where", tag, advice)
		}
	}
	f := Filter{tags: slices.Compact(slices.Sorted(slices.Values(tags))), where: strings.TrimSpace(where)}
	if f.where == "" {
		return f, nil
	}
	expr, err := sql92.Compile(where, sql92.ByValue)
	if err == nil {
		err = sql92.Vet(where, f.tags)
	}
	if err != nil {
		return Filter{}, errs.New(errs.Invalid, "Where: %w", err)
	}
	f.expr = expr
	return f, nil
}

// adviceOnTag says what to write in place of a tag that looks like a pattern or a list. It is empty for any other.
func adviceOnTag(tag string) string {
	switch trimmed := strings.TrimSpace(tag); {
	case trimmed == "*":
		return "leave Tags empty to take every message"
	case strings.ContainsAny(tag, "|,"):
		return "give each tag by itself"
	case strings.Contains(tag, "*"):
		return "for a part of a tag, write TAGS STARTSWITH, ENDSWITH or CONTAINS in Where"
	case trimmed != tag:
		return "leave out the space around it"
	}
	return ""
}

func filterOf(s store.Selection) Filter {
	f, _ := NewFilter(s.Tags, s.Where) // It was valid when it was stored.
	return f
}

func (f Filter) selection(ordered bool) store.Selection {
	return store.Selection{Tags: f.tags, Where: f.where, Ordered: ordered}
}

// Terms returns the arguments of NewFilter, tidied.
func (f Filter) Terms() (tags []string, where string) { return f.tags, f.where }

// Matches reports whether the filter picks a record.
func (f Filter) Matches(r record.Record) bool { return f.matches(r) }

func (f Filter) equal(other Filter) bool {
	return slices.Equal(f.tags, other.tags) && f.where == other.where
}

func (f Filter) matches(r record.Record) bool {
	if len(f.tags) > 0 {
		if _, found := slices.BinarySearch(f.tags, r.Property(record.PropTag)); !found {
			return false
		}
	}
	return f.expr == nil || f.expr.Match(r.Property)
}
