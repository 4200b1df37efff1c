package mqhttp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkDeliveryBesidePolls times a send, its delivery to one of many waiting polls, and the answer.
func BenchmarkDeliveryBesidePolls(b *testing.B) {
	for _, polls := range []int{100, 1000} {
		b.Run(fmt.Sprint(polls), func(b *testing.B) {
			r, delivered := newRig(b), make(chan object)
			ctx, stop := context.WithCancel(b.Context())
			var polling sync.WaitGroup
			defer polling.Wait()
			defer stop()
			for range polls {
				polling.Go(func() {
					for ctx.Err() == nil {
						var page object
						w := httptest.NewRecorder()
						r.handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "POST", "/mq/api/groups/g/receive", strings.NewReader(`{"topic": "t", "wait": "5m"}`)))
						if json.Unmarshal(w.Body.Bytes(), &page) == nil && ctx.Err() == nil {
							delivered <- page.list("items")[0]
						}
					}
				})
			}
			require.Eventually(b, func() bool {
				stats, err := r.Stats(ctx)
				return err == nil && len(stats.Groups) == 1 && stats.Groups[0].Consumers == polls
			}, time.Minute, 10*time.Millisecond)
			for b.Loop() {
				r.send("t", "x")
				r.answer(<-delivered, `"action": "ack"`)
			}
		})
	}
}

// BenchmarkAnswerBesideUnanswered times a receive and its answer.
func BenchmarkAnswerBesideUnanswered(b *testing.B) {
	for _, unanswered := range []int{500, 50_000} {
		b.Run(fmt.Sprint(unanswered), func(b *testing.B) {
			r := newRig(b)
			for range unanswered + b.N {
				require.NoError(b, r.p.SendOneway(b.Context(), job(0)))
			}
			require.NoError(b, r.Flush(b.Context()))
			for left := unanswered; left > 0; {
				left -= len(r.receive(fmt.Sprintf(`, "max": %d, "ackTimeout": "1h"`, min(left, 500))))
			}
			b.ResetTimer()
			for range b.N {
				r.answer(r.receive("")[0], `"action": "ack"`)
			}
		})
	}
}
