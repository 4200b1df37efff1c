package remoting

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/internal/sql92"
)

// subscription is a filter on a topic. Clients also send its tags and their
// hashes, but disagree on how; the expression alone is trusted.
type subscription struct {
	Topic      string `json:"topic"`
	Expression string `json:"subString"`
	Type       string `json:"expressionType"`
	Version    int64  `json:"subVersion"`

	match func(mq.RawRecord) bool // It is nil if all match.
	err   error                   // It says why the filter did not compile.
}

const maxExpression = 64 << 10

// memory estimates the bytes that the subscription holds once it is compiled.
// The densest SQL92 takes 30 times its text.
func (s *subscription) memory() int {
	compiled := 32 * len(s.Expression)
	if len(s.Expression) > maxExpression {
		compiled = len(s.Expression)
	}
	return 256 + len(s.Topic) + len(s.Type) + compiled
}

func (s *subscription) compile() {
	if len(s.Expression) > maxExpression {
		s.err = fmt.Errorf("the filter is %d bytes, and the limit is %d", len(s.Expression), maxExpression)
		return
	}
	switch s.Type {
	case "", "TAG":
		s.Type, s.match = "TAG", matchTags(s.Expression)
	case "SQL92":
		expr, err := sql92.Compile(s.Expression, sql92.RocketMQ)
		s.match, s.err = func(r mq.RawRecord) bool { return expr.Match(r.Property) }, err
	default:
		s.err = fmt.Errorf("the expression type %.40q is neither TAG nor SQL92", s.Type)
	}
}

// mayBeMislabelled tells whether what is called TAG reads as an SQL92 condition.
func (s *subscription) mayBeMislabelled() bool {
	if s.Type == "SQL92" || !strings.ContainsAny(s.Expression, " =<>(") {
		return false
	}
	_, err := sql92.Compile(s.Expression, sql92.ByValue)
	return err == nil
}

// sameFilter tells whether two compiled subscriptions choose the same messages, as far as their text shows.
func (s *subscription) sameFilter(other *subscription) bool {
	if s == nil || other == nil {
		return s == other
	}
	if s.Type != other.Type {
		return false
	}
	return s.Expression == other.Expression || s.Type == "TAG" && maps.Equal(tagSet(s.Expression), tagSet(other.Expression))
}

// String words a filter for an error. A nil one is no subscription.
func (s *subscription) String() string {
	switch {
	case s == nil:
		return "(not subscribed)"
	case s.Type == "SQL92":
		return fmt.Sprintf("%.200s (SQL92)", s.Expression)
	}
	return fmt.Sprintf("%.200s", cmp.Or(s.Expression, "*"))
}

// tagSet returns the tags of an expression, or nil if it matches all messages.
func tagSet(expression string) map[string]bool {
	if expression == "" || expression == "*" {
		return nil
	}
	tags := map[string]bool{}
	for tag := range strings.SplitSeq(expression, "||") {
		// This is Java's trim, which a client applies too.
		tag = strings.TrimFunc(tag, func(r rune) bool { return r <= ' ' })
		if tag != "" {
			tags[tag] = true
		}
	}
	return tags
}

func matchTags(expression string) func(mq.RawRecord) bool {
	tags := tagSet(expression)
	if tags == nil {
		return nil
	}
	return func(r mq.RawRecord) bool { return tags[r.Property(record.PropTag)] }
}

func handleCheckFilter(c *conn, r *request) (*frame.Command, error) {
	var body struct{ SubscriptionData subscription }
	if err := decodeBody(c, r, &body); err != nil {
		return nil, err
	}
	sub := &body.SubscriptionData
	sub.compile()
	if sub.err != nil {
		return nil, refuse(codeBadFilter, "%v", sub.err)
	}
	return nil, nil
}
