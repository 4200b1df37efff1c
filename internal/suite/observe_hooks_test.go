package suite_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

type hookPathKey struct{}

// notingHook logs its calls, adds its name to the context and as a property, and answers with verdict.
func notingHook(name string, calls *[]string, verdict error) mq.SendHook {
	return mq.SendHook{
		Before: func(ctx context.Context, m *mq.Message) (context.Context, error) {
			path, _ := ctx.Value(hookPathKey{}).(string)
			*calls, m.Properties[name] = append(*calls, "before "+name), "seen"
			return context.WithValue(ctx, hookPathKey{}, path+"/"+name), verdict
		},
		After: func(ctx context.Context, m mq.Message, result mq.SendResult, err error) {
			*calls = append(*calls, fmt.Sprintf("after %s: %s in %s, stored %t, failed %t", name, m.Body, ctx.Value(hookPathKey{}), result.ID != "", err != nil))
		},
	}
}

func TestHooksRunInOrderOnACopyInEverySendMode(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		var calls []string
		rekey := mq.SendHook{Before: func(_ context.Context, m *mq.Message) (context.Context, error) {
			m.Keys[0], *m.Queue = "changed", 2
			return nil, nil
		}}
		p := r.producer(mq.ProducerOptions{Group: "g", Hooks: []mq.SendHook{notingHook("a", &calls, nil), {}, rekey, notingHook("b", &calls, nil)}})
		message := func() mq.Message {
			return mq.Message{Topic: "t", Body: []byte("x"), Keys: []string{"k"}, Queue: queueNumber(1), Properties: map[string]string{"own": "1"}}
		}
		m := message()
		require.NoError(t, send(context.WithValue(t.Context(), hookPathKey{}, "caller"), p, m))
		require.Equal(t, []string{
			"before a", "before b",
			"after a: x in caller/a/b, stored true, failed false",
			"after b: x in caller/a/b, stored true, failed false",
		}, calls)
		require.Equal(t, message(), m)

		stored := r.recordsOf("t")[0]
		require.Equal(t, map[string]string{"own": "1", "a": "seen", "b": "seen"}, stored.Properties)
		require.Equal(t, []string{"changed"}, stored.Keys)
		require.EqualValues(t, 2, stored.QueueID)
	})
}

func TestAHookCanForbidASendInEverySendMode(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		var calls []string
		forbidden := errors.New("forbidden")
		p := r.producer(mq.ProducerOptions{Group: "g", Hooks: []mq.SendHook{
			notingHook("a", &calls, nil), notingHook("b", &calls, forbidden), notingHook("c", &calls, nil),
		}})
		require.ErrorIs(t, send(t.Context(), p, textMessage("x")), forbidden)
		require.Equal(t, []string{
			"before a", "before b",
			"after a: x in /a/b, stored false, failed true",
			"after b: x in /a/b, stored false, failed true",
		}, calls)
		require.Empty(t, r.stats().Topics)
	})
}

func TestAfterHearsOfEachFailureOnce(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		var calls []string
		want := []string{"before a", "after a: x in /a, stored false, failed true"}
		p := r.producer(mq.ProducerOptions{Group: "g", Hooks: []mq.SendHook{notingHook("a", &calls, nil)}})
		_ = send(t.Context(), p, mq.Message{Topic: "t", Body: []byte("x"), Queue: queueNumber(9)}) // the writer refuses it
		require.Equal(t, want, calls)

		calls = nil
		p = r.producer(mq.ProducerOptions{Group: "g", Hooks: []mq.SendHook{notingHook("DELAY", &calls, nil)}})
		require.ErrorIs(t, send(t.Context(), p, textMessage("x")), mq.ErrInvalid)
		require.Equal(t, []string{"before DELAY", "after DELAY: x in /DELAY, stored false, failed true"}, calls)
	})
}

func TestAfterHearsOfABatchOrAnUpdateThatFailsLater(t *testing.T) {
	r := newRig(t)
	var calls []string
	p := r.producer(mq.ProducerOptions{Hooks: []mq.SendHook{notingHook("a", &calls, nil)}})
	_, err := p.SendBatch(t.Context(), []mq.Message{textMessage("1"), {Topic: "other", Body: []byte("2")}})
	require.ErrorIs(t, err, mq.ErrInvalid)
	abandoned := errors.New("abandoned")
	require.ErrorIs(t, r.Update(t.Context(), func(tx *mq.Tx) error { return errors.Join(p.SendTx(tx, textMessage("3")), abandoned) }), abandoned)
	require.Equal(t, []string{
		"before a", "before a", "after a: 1 in /a, stored false, failed true", "after a: 2 in /a, stored false, failed true",
		"before a", "after a: 3 in /a, stored false, failed true",
	}, calls)
}

func TestAHookMaySend(t *testing.T) {
	inEachSendMode(t, func(t *testing.T, r *rig, send func(context.Context, *mq.Producer, mq.Message) error) {
		audit := func(ctx context.Context, event string) error {
			_, err := r.p.Send(ctx, mq.Message{Topic: "audit", Body: []byte(event)})
			return err
		}
		p := r.producer(mq.ProducerOptions{Group: "g", Hooks: []mq.SendHook{{
			Before: func(ctx context.Context, _ *mq.Message) (context.Context, error) { return ctx, audit(ctx, "before") },
			After: func(ctx context.Context, _ mq.Message, _ mq.SendResult, _ error) {
				assert.NoError(t, audit(ctx, "after"))
			},
		}}})
		require.NoError(t, send(t.Context(), p, textMessage("x")))
		require.Equal(t, []string{"before", "after"}, r.bodies("audit"))
	})
}

func TestInterceptSeesEverySendAndMayRefuseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused, body := errors.New("refused"), proseBody(5000)
		r := newRig(t, mq.Options{UnsafeNoSync: true, Intercept: func(record mq.Record) error {
			assert.Equal(t, mq.Message{Topic: "t", Body: body, Tag: "tag"}, record.Message)
			return refused
		}})
		p := r.producer(mq.ProducerOptions{Group: "g"})
		for mode, send := range sendModes {
			require.ErrorIs(t, send(t.Context(), r, p, mq.Message{Topic: "t", Body: body, Tag: "tag"}), refused, mode)
		}
		_, err := r.Log().Append(t.Context(), mq.Entry{RawRecord: mq.RawRecord{Topic: "t", Body: body, Properties: "TAGS\x01tag"}})
		require.ErrorIs(t, err, refused)
		require.Empty(t, r.stats().Topics)
	})
}
