package suite_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestReturningMessagesAndNewOnesTakeTurns(t *testing.T) {
	answers := map[string]error{"Snooze(0)": mq.Snooze(0), "Snooze": mq.Snooze(5 * time.Second), "RetryAfter(0)": mq.RetryAfter(0, nil), "backoff": errors.New("no")}
	for name, answer := range answers {
		for _, pollers := range []int{1, 20, 600} {
			for _, topic := range []string{"t", "u"} {
				t.Run(fmt.Sprint(name, " ", pollers, " ", topic), func(t *testing.T) {
					inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
						topics := []string{"t", topic}
						if topic == "t" {
							topics = topics[:1]
						}
						c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: topics, MaxAttempts: -1})
						r.sendMany(pollers, nil)
						r.sendText(topic, "new")
						for n := 0; ; n++ {
							require.LessOrEqual(t, n, 2*pollers, "deliveries before the new message")
							d := r.receive(c)
							if string(d.Body) == "new" {
								return
							}
							time.Sleep(time.Second)
							require.NoError(t, d.Nack(answer))
						}
					})
				})
			}
		}
	}
}

func TestARetryIsStarvedByNothing(t *testing.T) {
	for name, rival := range map[string]error{"a backlog": nil, "messages that return at once": mq.Snooze(0)} {
		for _, topic := range []string{"t", "u"} {
			t.Run(name+" "+topic, func(t *testing.T) {
				inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
					c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}})
					r.sendText(topic, "retry")
					require.NoError(t, r.receive(c).Nack(mq.RetryAfter(time.Second, nil)))
					r.sendMany(200, nil)
					for range 10 {
						require.NoError(t, r.receive(c).Nack(mq.Snooze(0)))
					}
					time.Sleep(time.Second)
					for n, d := 0, r.receive(c); string(d.Body) != "retry"; n, d = n+1, r.receive(c) {
						require.Less(t, n, 2*10+2)
						if rival == nil {
							require.NoError(t, d.Ack())
						} else {
							require.NoError(t, d.Nack(rival))
						}
					}
				})
			})
		}
	}
}

func TestLettersThatAreRedrivenAgainAndAgainStarveNothing(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.sendText("t", "poison")
		for n, d := 0, r.receive(c); string(d.Body) != "new"; n, d = n+1, r.receive(c) {
			require.Less(t, n, 3)
			r.sendText("t", "new")
			require.NoError(t, d.Nack(mq.Permanent(nil)))
			require.NoError(t, errorOnly(r.Redrive(t.Context(), "g", nil)))
		}
	})
}

func TestOldestAgeCountsOnlyWorkThatIsDue(t *testing.T) {
	for _, answer := range []error{mq.Snooze(24 * time.Hour), mq.RetryAfter(24*time.Hour, nil)} {
		inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
			opts := mq.ConsumerOptions{Ordered: true, AckTimeout: time.Hour}
			c := r.worker(opts)
			r.sendMany(2, func(_ int, m *mq.Message) { m.OrderKey = "k" })
			age := func(after time.Duration) time.Duration {
				time.Sleep(after)
				return r.stats().Groups[0].OldestAge
			}
			assert.Equal(t, time.Minute, age(time.Minute), "ready")
			require.NoError(t, r.receive(c).Nack(answer))
			require.Nil(t, r.poll(c))
			assert.Zero(t, age(0), "before the wait is stored")
			assert.Zero(t, age(23*time.Hour), "waiting, and behind its key")
			assert.Equal(t, time.Minute, age(time.Hour+time.Minute), "due")
			r.receive(c)
			assert.Equal(t, 2*time.Minute, age(time.Minute), "in flight")
			assert.Equal(t, 62*time.Minute, age(time.Hour), "a lapse is no planned wait")
			r.reopen()
			assert.Equal(t, 62*time.Minute, age(0), "reopened")
		})
	}
}

func TestATopicWithAWeightTakesTurnsByItself(t *testing.T) {
	for _, weights := range [][]int{{1, 1}, {3, 1}, {1, 0}} {
		t.Run(fmt.Sprint(weights), func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"urgent", "t"}, Weights: weights})
				r.sendText("t", "poll", "new")
				for n, d := 0, r.receive(c); string(d.Body) != "new"; n, d = n+1, r.receive(c) {
					require.Less(t, n, 20, "deliveries before the new message")
					if d.Topic == "urgent" {
						require.NoError(t, d.Ack())
						continue
					}
					require.NoError(t, d.Nack(mq.Snooze(0)))
					r.sendText("urgent", "a", "b", "c")
				}
			})
		})
	}
}

func TestAStoredRetryIsNotStarvedByManyThatReturnAtOnce(t *testing.T) {
	const pollers = 300
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.worker(mq.ConsumerOptions{})
		r.sendText("t", "retry")
		require.NoError(t, r.receive(c).Nack(mq.RetryAfter(5*time.Second, nil)))
		r.sendMany(pollers, nil)
		for n, d := 0, r.receive(c); string(d.Body) != "retry"; n, d = n+1, r.receive(c) {
			require.Less(t, n, 1000+2*pollers, "deliveries before the retry")
			time.Sleep(5 * time.Millisecond)
			require.NoError(t, d.Nack(mq.Snooze(0)))
		}
	})
}

func TestReturningMessagesKeepTakingTurnsAfterARestart(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "a", "b")
		for range 2 {
			c, turns := r.worker(mq.ConsumerOptions{}), map[string]int{}
			for range 100 {
				d := r.receive(c)
				turns[string(d.Body)]++
				require.NoError(t, d.Nack(mq.Snooze(0)))
			}
			assert.InDelta(t, turns["a"], turns["b"], 2)
			r.reopen()
		}
	})
}

func TestMessagesBehindAKeyWinTheirTopicNoTurn(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topics: []string{"t", "u"}, Ordered: true})
		keyed := mq.Message{Topic: "t", Body: []byte("keyed"), OrderKey: "k"}
		r.sendText("u", "retry")
		require.NoError(t, r.receive(c).Nack(mq.RetryAfter(5*time.Second, nil)))
		r.send(keyed)
		for n, d := 0, r.receive(c); string(d.Body) != "retry"; n, d = n+1, r.receive(c) {
			require.Less(t, n, 10, "deliveries before the retry")
			time.Sleep(time.Second)
			r.send(keyed)
			require.NoError(t, d.Nack(mq.Snooze(0)))
		}
	})
}

func TestAProgramThatTakesOneMessageInEachRunStarvesNone(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("t", "p", "q", "r", "new", "newer")
		c := r.worker(mq.ConsumerOptions{})
		for range 3 {
			require.NoError(t, r.receive(c).Nack(mq.Snooze(time.Second)))
		}
		var got []string
		for range 7 {
			r.reopen()
			time.Sleep(time.Minute)
			d := r.receive(r.worker(mq.ConsumerOptions{}))
			got = append(got, string(d.Body))
			if strings.HasPrefix(string(d.Body), "new") {
				require.NoError(t, d.Ack())
			} else {
				require.NoError(t, d.Nack(mq.Snooze(time.Second)))
			}
		}
		assert.Equal(t, []string{"p", "new", "q", "newer", "r", "p", "q"}, got)
	})
}
