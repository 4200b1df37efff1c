package server_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/link"
	"github.com/mq/mq/internal/link/server"
	"github.com/mq/mq/internal/record"
)

func open(t *testing.T) (*mq.Broker, *server.Server) {
	b, err := mq.Open(filepath.Join(t.TempDir(), "q.db"), mq.Options{UnsafeNoSync: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, b.Err())
		require.NoError(t, b.Close())
	})
	return b, server.New(b)
}

// call takes a header as text, as a client with no manners might write it.
func call[Out any](t *testing.T, s *server.Server, verb link.Verb, header string, records ...record.Record) (out Out, _ error) {
	frame, err := link.Encode(json.RawMessage(header), records)
	require.NoError(t, err)
	frame, err = s.Serve(t.Context(), server.Call{Verb: verb, Frame: frame, MaxWait: time.Second})
	if err != nil {
		return out, err
	}
	var reply link.Reply[Out]
	_, err = link.Decode(frame, &reply)
	require.NoError(t, err)
	if reply.Err != nil {
		return out, reply.Err
	}
	return reply.Value, nil
}

func recordWith(t *testing.T, change func(*mq.RawRecord)) record.Record {
	r := mq.RawRecord{Topic: "t", QueueID: -1, Body: []byte("x")}
	r.SetProperty(record.PropID, fmt.Sprintf("%032d", 0))
	change(&r)
	encoded, err := r.AppendBinary(nil)
	require.NoError(t, err)
	return encoded
}

func total(t *testing.T, b *mq.Broker) (n int64) {
	stats, err := b.Stats(t.Context())
	require.NoError(t, err)
	for _, topic := range stats.Topics {
		n += topic.Total
	}
	return n
}

func send(t *testing.T, s *server.Server, serial int, r record.Record) ([]byte, error) {
	return call[[]byte](t, s, link.Send, fmt.Sprintf(`{"Sender": [-1, 1], "Serial": %d, "Requests": [{"Drafts": [{}]}]}`, serial), r)
}

func TestASenderIsRememberedForTenMinutesAfterItsLastBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := open(t)
		r := recordWith(t, func(*mq.RawRecord) {})
		_, err := send(t, s, 1, r)
		require.NoError(t, err)
		time.Sleep(9 * time.Minute)
		first, err := send(t, s, 2, r)
		require.NoError(t, err)
		time.Sleep(9 * time.Minute)
		again, err := send(t, s, 2, r)
		require.NoError(t, err)
		assert.Equal(t, first, again)
		_, err = send(t, s, 1, r)
		assert.ErrorIs(t, err, mq.ErrStale)
		assert.EqualValues(t, 2, total(t, b))

		time.Sleep(2 * time.Minute)
		_, err = send(t, s, 1, r)
		require.NoError(t, err)
		assert.EqualValues(t, 3, total(t, b))
	})
}

func TestARecordThatNoProducerWouldSendIsRefused(t *testing.T) {
	b, s := open(t)
	for i, change := range []func(*mq.RawRecord){
		func(r *mq.RawRecord) { r.Topic = record.ScheduleTopic },
		func(r *mq.RawRecord) { r.Topic = "%DLQ%g" },
		func(r *mq.RawRecord) { r.Topic = "" },
		func(r *mq.RawRecord) { r.Properties = "" },
		func(r *mq.RawRecord) { r.SetProperty("p", string(make([]byte, 32_000))) },
		func(r *mq.RawRecord) { r.Body = make([]byte, 4<<20+1) },
		func(r *mq.RawRecord) { r.QueueID = 4 },
		func(r *mq.RawRecord) { r.StoreTimestamp = 1 },
		func(r *mq.RawRecord) { r.V2 = true },
	} {
		outcomes, err := send(t, s, i+1, recordWith(t, change))
		require.NoError(t, err)
		assert.Contains(t, string(outcomes), "mq: ", i)
	}
	assert.Zero(t, total(t, b))
	_, err := call[[]byte](t, s, link.Send, `{"Requests": [{"Drafts": [{}]}]}`)
	assert.ErrorIs(t, err, mq.ErrInvalid)
	for _, frame := range []string{"", "\x00\x00", "\xff\xff\xff\xff{}", "\x00\x00\x00\x02{}\x00", "\x00\x00\x00\x02{}\xff\xff\xff\xff"} {
		_, err := s.Serve(t.Context(), server.Call{Verb: link.Send, Frame: []byte(frame)})
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
}

func TestBadOptionsAndOpsAreRefused(t *testing.T) {
	_, s := open(t)
	for _, options := range []string{
		`"Topics": []`, `"Topics": ["t", "t"]`, `"Topics": ["t"], "Weights": [1, 2]`, `"Topics": ["t"], "Backoff": [-1]`,
		`"Topics": ["t"], "Rate": -1`, `"Topics": ["t"], "Broadcast": true`, `"Topics": ["t"], "Where": "KA=="`,
	} {
		_, err := call[link.Joined](t, s, link.Join, `{"Session": "s", "Group": "g", `+options+`}`)
		assert.ErrorIs(t, err, mq.ErrInvalid, options)
	}
	_, err := call[link.Joined](t, s, link.Join, `{"Session": "s", "Group": "g", "Topics": ["t"]}`)
	require.NoError(t, err)
	for _, exchange := range []string{`"Seen": 1`, `"First": 1, "Ops": [{"Do": 2}]`, `"Ops": [{}]`, `"Ops": [{"Do": 1}]`, `"Ops": [{"Do": 8}]`} {
		_, err := call[link.News](t, s, link.Talk, `{"Session": "s", `+exchange+`}`)
		assert.ErrorIs(t, err, mq.ErrInvalid, exchange)
	}
}

func TestSessionsAreLimitedAndLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := open(t)
		join := func(n int) error {
			_, err := call[link.Joined](t, s, link.Join, fmt.Sprintf(`{"Session": "%d", "Group": "g", "Topics": ["t"], "AckTimeout": 1}`, n))
			return err
		}
		const limit = 10_000
		for n := range limit {
			require.NoError(t, join(n))
		}
		require.NoError(t, join(0), "a repeat")
		assert.ErrorIs(t, join(limit), mq.ErrFull)
		time.Sleep(3 * time.Second)
		_, err := call[link.News](t, s, link.Talk, `{"Session": "0"}`)
		assert.ErrorIs(t, err, link.ErrNoSession)
		assert.NoError(t, join(limit))
	})
}
