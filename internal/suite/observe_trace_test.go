package suite_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

// The fields and their order in these tests are those of RocketMQ's TraceDataEncoder.

const systemTraceTopic = "RMQ_SYS_TRACE_TOPIC"

// traceOf returns the fields of each event that can be found by an id or key. It is for a bubble.
func (r *rig) traceOf(topic, key string) (events [][]string) {
	r.t.Helper()
	synctest.Wait()
	for _, record := range collect(r.t, r.Lookup(r.t.Context(), topic, key)) {
		event, ended := strings.CutSuffix(string(record.Body), "\x02")
		require.True(r.t, ended)
		events = append(events, strings.Split(event, "\x01"))
	}
	return events
}

func traceTime() string { return strconv.FormatInt(time.Now().UnixMilli(), 10) }

func TestASendIsTracedUnderItsIDAndKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.producer(mq.ProducerOptions{Namespace: "ns", Group: "shop", Trace: true})
		sent, err := p.Send(t.Context(), mq.Message{Topic: "t", Body: proseBody(5000), Tag: "paid", Keys: []string{"k1", "k2"}})
		require.NoError(t, err)
		want := [][]string{{
			"Pub", traceTime(), "DefaultRegion", "shop", "t", sent.ID, "paid", "k1 k2",
			"127.0.0.1:10911", "5000", "0", "0", r.recordsOf("ns%t")[0].OffsetID(), "true",
		}}
		for _, key := range []string{sent.ID, "k1", "k2"} {
			require.Equal(t, want, r.traceOf(systemTraceTopic, key))
		}

		sent, err = p.Send(t.Context(), mq.Message{Topic: "t", Body: []byte("x"), Delay: time.Hour})
		require.NoError(t, err)
		event := r.traceOf(systemTraceTopic, sent.ID)[0]
		require.Equal(t, []string{"null", "null", "3"}, []string{event[6], event[7], event[11]})
		queues, err := r.Log().Queues(systemTraceTopic)
		require.NoError(t, err)
		require.Equal(t, 1, queues)
	})
}

func TestEverySendModeIsTracedOnlyOnRequest(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		require.NoError(t, send(t.Context(), r.producer(mq.ProducerOptions{Group: "g"}), textMessage("untraced")))
		require.Len(t, r.stats().Topics, 1)

		p := r.producer(mq.ProducerOptions{Group: "g", TraceTopic: "audit"})
		require.NoError(t, send(t.Context(), p, textMessage("traced")))
		require.Equal(t, "Pub", r.traceOf("audit", r.recordsOf("t")[1].ID)[0][0])
		require.Len(t, r.stats().Topics, 2)
	})
}

func TestEachDeliveryIsTracedWithItsOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		id := r.send(mq.Message{Topic: "t", Body: []byte("x"), Keys: []string{"k"}}).ID
		c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: "t", Trace: true})
		for attempt, outcome := range []struct{ success, code string }{{"false", "4"}, {"true", "0"}} {
			d, receivedAt := r.receive(c), traceTime()
			time.Sleep(25 * time.Millisecond)
			if attempt == 0 {
				require.NoError(t, d.Nack(errors.New("not yet")))
			} else {
				require.NoError(t, d.Ack())
			}
			events := r.traceOf(systemTraceTopic, id)[2*attempt:]
			events[0] = events[0][:8] // some releases add the client host
			request := events[0][4]
			require.Equal(t, [][]string{
				{"SubBefore", receivedAt, "DefaultRegion", "g", request, id, strconv.Itoa(attempt), "k"},
				{"SubAfter", request, id, "25", outcome.success, "k", outcome.code, traceTime(), "g"},
			}, events)
		}
	})
}

func TestEachDecisionOnAHalfIsTraced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.producer(mq.ProducerOptions{Group: "g", Trace: true, Check: func(context.Context, mq.Record) (bool, error) { return true, nil }})
		unknown, sentAt := errors.New("unknown"), traceTime()
		sent, err := p.SendInTransaction(t.Context(), textMessage("x"), func(context.Context, mq.Record) (bool, error) { return false, unknown })
		require.ErrorIs(t, err, unknown)
		time.Sleep(30 * time.Second)

		events := r.traceOf(systemTraceTopic, sent.ID)
		require.Equal(t, []string{"Pub", "1"}, []string{events[0][0], events[0][11]})
		require.Equal(t, [][]string{
			{"EndTransaction", sentAt, "DefaultRegion", "g", "t", sent.ID, "null", "null", "127.0.0.1:10911", "2", sent.ID, "UNKNOW", "false"},
			{"EndTransaction", traceTime(), "DefaultRegion", "g", "t", sent.ID, "null", "null", "127.0.0.1:10911", "2", sent.ID, "COMMIT_MESSAGE", "true"},
		}, events[1:])
	})
}

func TestTheTraceTopicItselfIsNotTraced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		_, err := r.producer(mq.ProducerOptions{Trace: true}).Send(t.Context(), mq.Message{Topic: systemTraceTopic, Body: []byte("x")})
		require.NoError(t, err)
		require.NoError(t, r.receive(r.consumer(mq.ConsumerOptions{Group: "g", Topic: systemTraceTopic, Trace: true})).Ack())
		synctest.Wait()
		require.Equal(t, []string{"x"}, r.bodies(systemTraceTopic))
	})
}

// inEachTraceTopic runs a test with the default topic for traces, and with one of the user's.
func inEachTraceTopic(t *testing.T, opts mq.Options, test func(t *testing.T, r *rig, topic string)) {
	for _, topic := range []string{systemTraceTopic, "audit"} {
		t.Run(topic, func(t *testing.T) {
			inBubble(t, opts, func(t *testing.T, r *rig) { test(t, r, topic) })
		})
	}
}

func (r *rig) sendTraced(traceTopic string) {
	r.t.Helper()
	require.NoError(r.t, errorOnly(r.producer(mq.ProducerOptions{TraceTopic: traceTopic}).Send(r.t.Context(), textMessage("x"))))
	require.NoError(r.t, r.Flush(r.t.Context()))
}

func TestTraceRecordsAreKeptForRetention(t *testing.T) {
	inEachTraceTopic(t, mq.Options{Retention: time.Hour}, func(t *testing.T, r *rig, topic string) {
		require.NoError(t, r.CreateTopic(t.Context(), topic, mq.TopicOptions{}))
		r.sendTraced(topic)
		require.Positive(t, r.stats().Room.History)
		time.Sleep(30 * time.Minute)
		r.reopen()
		r.sendTraced(topic)
		r.reopen()
		for left := 2; left > 0; left-- {
			time.Sleep(28 * time.Minute)
			require.Len(t, r.bodies(topic), left)
			time.Sleep(3 * time.Minute)
			require.Len(t, r.bodies(topic), left-1)
		}
		require.Zero(t, r.countsOf(topic).Dropped)
		require.Len(t, r.bodies("t"), 2)
	})
}

func TestTraceRecordsGiveWayAtTheQuota(t *testing.T) {
	t.Parallel()
	inEachTraceTopic(t, mq.Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig, topic string) {
		p, c := r.producer(mq.ProducerOptions{TraceTopic: topic}), r.worker(mq.ConsumerOptions{TraceTopic: topic})
		var sent mq.SendResult
		var err error
		for n := range 2000 {
			sent, err = p.Send(t.Context(), textMessage("x"))
			require.NoError(t, err, "send %d", n)
			require.NoError(t, r.receive(c).Ack())
		}
		require.Len(t, r.traceOf(topic, sent.ID), 3)
		require.Zero(t, r.stats().TraceLost)

		for n := range 700 { // Without traces, the store holds about 730.
			require.NoError(t, errorOnly(p.Send(t.Context(), numbered("t", n, 1000))), "send %d", n)
		}
		r.requireWithinQuota()
	})
}

func TestATraceRecordDropsNoMessage(t *testing.T) {
	inEachTraceTopic(t, mq.Options{MaxBytes: 256 << 10, DropOldest: true}, func(t *testing.T, r *rig, topic string) {
		c := r.worker(mq.ConsumerOptions{TraceTopic: topic})
		for n := 0; r.countsOf("t").Dropped == 0; n++ {
			r.send(numbered("t", n, 1000))
		}
		dropped := r.countsOf("t").Dropped
		for range 500 {
			require.NoError(t, r.receive(c).Release())
			require.NoError(t, r.Flush(t.Context()))
		}
		require.Equal(t, dropped, r.countsOf("t").Dropped)
	})
}

func TestAGroupKeepsTraceRecordsUntilItHasAckedThem(t *testing.T) {
	inEachTraceTopic(t, mq.Options{Retention: time.Hour}, func(t *testing.T, r *rig, topic string) {
		r.sendTraced(topic)
		c := r.worker(mq.ConsumerOptions{Topic: topic})
		r.sendTraced(topic)
		time.Sleep(100 * time.Hour)
		require.Len(t, r.ackReady(c), 2)

		r.sendTraced(topic)
		require.NoError(t, r.DeleteGroup(t.Context(), "g"))
		time.Sleep(2 * time.Hour)
		require.Empty(t, r.bodies(topic))
	})
}

func TestOtherMessagesInATraceTopicOfTheUsersAreKept(t *testing.T) {
	for name, fill := range map[string]func(*rig){
		"before": func(r *rig) { r.sendText("audit", "mine"); r.sendTraced("audit") },
		"after":  func(r *rig) { r.sendTraced("audit"); r.sendText("audit", "mine") },
		"delayed": func(r *rig) {
			r.send(mq.Message{Topic: "audit", Body: []byte("mine"), Delay: time.Minute})
			r.sendTraced("audit")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, mq.Options{Retention: time.Hour}, func(t *testing.T, r *rig) {
				fill(r)
				r.reopen()
				r.sendTraced("audit")
				time.Sleep(100 * time.Hour)
				require.Contains(t, r.bodies("audit"), "mine")
			})
		})
	}
}
