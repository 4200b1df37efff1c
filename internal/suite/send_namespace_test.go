package suite_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

func TestANamespaceWrapsTopicsAsRocketMQDoes(t *testing.T) {
	r := newRig(t)
	p := r.producer(mq.ProducerOptions{Namespace: "ns"})
	for topic, want := range map[string]string{
		"orders":              "ns%orders",
		"ns%orders":           "ns%orders",
		"nsorders":            "ns%nsorders",
		"other%orders":        "ns%other%orders",
		"rmq_sys_x":           "rmq_sys_x",
		"RMQ_SYS_TRACE_TOPIC": "RMQ_SYS_TRACE_TOPIC",
	} {
		result, err := p.Send(t.Context(), mq.Message{Topic: topic, Body: []byte("x")})
		require.NoError(t, err)
		raw, err := r.Log().ReadAt(result.CommitLogOffset)
		require.NoError(t, err)
		require.Equal(t, want, raw.Topic)
		require.Equal(t, "ns", raw.Property("INSTANCE_ID"))
	}
	for topic, want := range map[string]string{
		"":                       "topic is empty",
		"%DLQ%g":                 "reserved",
		"SCHEDULE_TOPIC_XXXX":    "reserved",
		strings.Repeat("t", 125): "topic is 128 bytes, the limit is 127",
	} {
		_, err := p.Send(t.Context(), mq.Message{Topic: topic, Body: []byte("x")})
		require.ErrorIs(t, err, mq.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
}

func TestNamespacesShareNeitherTopicsNorGroups(t *testing.T) {
	r, namespaces := newRig(t), []string{"", "a", "b"}
	for _, ns := range namespaces {
		_, err := r.producer(mq.ProducerOptions{Namespace: ns}).Send(t.Context(), dedupMessage("same", "from "+ns))
		require.NoError(t, err)
	}
	for _, ns := range namespaces {
		d := r.receive(r.consumer(mq.ConsumerOptions{Namespace: ns, Group: "g", Topic: "t"}))
		require.Equal(t, textMessage("from "+ns), d.Message)
	}
	var names []string
	for _, g := range r.stats().Groups {
		names = append(names, g.Group+" on "+g.Topic)
		require.Zero(t, g.Ready)
	}
	require.Equal(t, []string{"a%g on a%t", "b%g on b%t", "g on t"}, names)
	require.Equal(t, "a%t", r.receive(r.consumer(mq.ConsumerOptions{Group: "outside", Topic: "a%t"})).Topic)
}

func TestTheDeadLetterPrefixStaysOutsideTheNamespace(t *testing.T) {
	r := newRig(t)
	r.sendText("ns%t", "x")
	c := r.consumer(mq.ConsumerOptions{Namespace: "ns", Group: "g", Topic: "t"})
	require.NoError(t, r.receive(c).Nack(mq.Permanent(errors.New("no"))))

	dead := r.receive(r.consumer(mq.ConsumerOptions{Namespace: "ns", Group: "audit", Topic: "%DLQ%g"}))
	require.Equal(t, "%DLQ%g", dead.Topic)
	require.Equal(t, []string{"x"}, r.bodies("%DLQ%ns%g"))

	_, err := r.Redrive(t.Context(), "ns%g", nil)
	require.NoError(t, err)
	require.Equal(t, "t", r.receive(c).Topic)
}

func TestATransactionSeesItsTopicWithoutTheNamespace(t *testing.T) {
	r := newRig(t)
	p := r.producer(mq.ProducerOptions{Namespace: "ns", Group: "g"})
	_, err := p.SendInTransaction(t.Context(), textMessage("x"), func(_ context.Context, half mq.Record) (bool, error) {
		require.Equal(t, "t", half.Topic)
		require.Equal(t, "ns%g", half.System["PGROUP"])
		return true, nil
	})
	require.NoError(t, err)
	require.Equal(t, []string{"x"}, r.bodies("ns%t"))
}
