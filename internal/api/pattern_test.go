package api

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPatternOf(t *testing.T) {
	for failure, want := range map[string]string{
		"card declined":                                         "card declined",
		"order A-1017: card declined.":                          "order *: card declined.",
		"no user 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab.":         "no user *.",
		"dial tcp 10.0.0.7:5432: i/o timeout after 1.5s (12µs)": "dial tcp *:*: i/o timeout after * (*)",
		"mail to ann.lee+x@example.com bounced":                 "mail to * bounced",
		`Post "https://bank/ann?q=\"x\"": HTTP 503, status=429`: `Post "*": HTTP 503, status=429`,
		"discount code 88231 is spent; balance -4":              "discount code * is spent; balance *",
		"GET /orders/17/items: 5\" nail":                        "GET /orders/*/items: *\" nail",
		"订单1017支付失败":                                            "订单*支付失败",
		"panic:\n\tbad \x1b[0m\xff\u202e":                       "panic: bad [*\uFFFD",
		" \n":                                                   noError,
		`ends in "\`:                                            `ends in "\`,
	} {
		assert.Equal(t, want, patternOf(failure))
	}
}

func TestErrorsThatTheStoreHasCutShareAPattern(t *testing.T) {
	cut := func(id string) string { return ("order " + id + strings.Repeat(" in a long trace", 40))[:512] }
	assert.Equal(t, patternOf(cut("7")), patternOf(cut("1234567")))
}
