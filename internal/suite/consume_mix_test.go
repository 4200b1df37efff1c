package suite_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// indexer is a batch handler that notes which edit of each page it has seen last.
type indexer struct {
	t *testing.T

	mu              sync.Mutex
	random          *rand.Rand
	running         map[string]bool
	edited, indexed map[string]int // by topic and UniqueKey
	unended         int            // deliveries that have reached Before and not After
}

func (x *indexer) locked(fn func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	fn()
}

func (x *indexer) hooks() []mq.DeliveryHook {
	return []mq.DeliveryHook{{
		Before: func(ctx context.Context, _ *mq.Delivery) context.Context {
			x.locked(func() { x.unended++ })
			return ctx
		},
		After: func(context.Context, *mq.Delivery, mq.Outcome, error) { x.locked(func() { x.unended-- }) },
	}}
}

func (x *indexer) handle(_ context.Context, batch []*mq.Delivery) (err error) {
	seen := map[string]int{}
	var took time.Duration
	x.locked(func() {
		for _, d := range batch {
			if page := d.Topic + d.UniqueKey; d.UniqueKey != "" {
				assert.False(x.t, x.running[page], "%s runs twice at once", page)
				x.running[page], seen[page] = true, x.edited[page]
			}
		}
		took = time.Duration(x.random.IntN(900)) * time.Millisecond
		err = []error{mq.Snooze(0), mq.Snooze(time.Second), mq.Outage(nil), nil, nil, nil, nil}[x.random.IntN(7)]
	})
	if slices.ContainsFunc(batch, func(d *mq.Delivery) bool { return string(d.Body) == "bad" }) {
		err = errors.New("a bad row")
	}
	time.Sleep(took)
	x.locked(func() {
		for page, edit := range seen {
			delete(x.running, page)
			if err == nil {
				x.indexed[page] = edit
			}
		}
	})
	return err
}

func TestJobsSurviveAMixOfFeatures(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				random := rand.New(rand.NewPCG(seed, 1))
				x := &indexer{t: t, random: rand.New(rand.NewPCG(seed, 2)), running: map[string]bool{}, edited: map[string]int{}, indexed: map[string]int{}}
				opts := mq.ConsumerOptions{
					Group: "g", Topics: []string{"t", "u"}, Weights: [][]int{nil, {2, 1}, {1, 0}}[seed%3], Ordered: seed%2 == 0,
					Concurrency: 3, Timeout: time.Duration(seed/6) * time.Minute, BatchWait: 300 * time.Millisecond,
					MaxAttempts: 3, Backoff: []time.Duration{2 * time.Second}, Hooks: x.hooks(),
				}
				consumeWhile := func(fn func()) {
					ctx, stop := context.WithCancel(t.Context())
					c, done := r.consumer(opts), make(chan error, 1)
					go func() { done <- c.ConsumeBatch(ctx, 8, x.handle) }()
					fn()
					stop()
					require.NoError(t, <-done)
				}
				bad := 0
				step := func() {
					m := mq.Message{Topic: opts.Topics[random.IntN(2)], Body: []byte("good"), OrderKey: []string{"", "a", "b", "c"}[random.IntN(4)]}
					switch n := random.IntN(30); {
					case n == 0:
						require.NoError(t, r.Pause(t.Context(), "g"))
					case n < 4:
						require.NoError(t, r.Resume(t.Context(), "g"))
					case n < 10:
						time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
					case n == 10:
						require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
					case n < 13:
						m.Body, bad = []byte("bad"), bad+1
						r.send(m)
					case n < 16:
						m.ExpireAt = time.Now().Add(time.Second)
						r.send(m)
					default:
						m.UniqueKey = fmt.Sprint(random.IntN(4))
						x.locked(func() { x.edited[m.Topic+m.UniqueKey]++ })
						r.send(m)
					}
				}
				for _, restart := range []func(){r.reopen, r.reopenAsKilled, r.reopen} {
					consumeWhile(func() {
						for range 60 {
							step()
						}
					})
					restart()
				}
				require.NoError(t, r.Resume(t.Context(), "g"))
				consumeWhile(func() { time.Sleep(time.Hour) })

				assert.Equal(t, x.edited, x.indexed)
				assert.Equal(t, slices.Repeat([]string{"bad"}, bad), r.bodies("%DLQ%g"))
				assert.Empty(t, r.pending())
				assert.Zero(t, x.unended)
			})
		})
	}
}
