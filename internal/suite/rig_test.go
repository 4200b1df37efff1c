package suite_test

import (
	"context"
	"iter"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/testhook"
)

const testdata = "../../testdata"

// rig is a broker on a real file, with a producer. Each test ends with Verify.
type rig struct {
	*mq.Broker
	t    testing.TB
	path string
	opts mq.Options
	p    *mq.Producer
	// noJournal sends every commit to bbolt, from the next open on.
	noJournal bool
}

// newRig opens a store without syncs, unless opts are given.
func newRig(t testing.TB, opts ...mq.Options) *rig {
	t.Helper()
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "queue.db"), opts: mq.Options{UnsafeNoSync: true}}
	if len(opts) > 0 {
		r.opts = opts[0]
	}
	if r.opts.Logger == nil {
		r.opts.Logger = slog.New(slog.DiscardHandler)
	}
	r.open()
	t.Cleanup(func() {
		require.NoError(t, r.Close())
		if _, isTest := t.(*testing.T); isTest {
			b, err := mq.Open(r.path, mq.Options{ReadOnly: true})
			require.NoError(t, err)
			defer b.Close()
			require.NoError(t, b.Verify(context.Background()))
		}
	})
	return r
}

func (r *rig) open() {
	r.t.Helper()
	var err error
	r.Broker, err = mq.Open(r.path, r.opts)
	require.NoError(r.t, err)
	if r.noJournal {
		require.NoError(r.t, testhook.Of(r.Broker).SetDisk(testhook.Disk{NoJournal: true}))
	}
	r.p = r.producer(mq.ProducerOptions{})
}

func (r *rig) reopen() {
	r.t.Helper()
	require.NoError(r.t, r.Close())
	r.open()
}

func (r *rig) producer(opts mq.ProducerOptions) *mq.Producer {
	r.t.Helper()
	p, err := r.NewProducer(opts)
	require.NoError(r.t, err)
	return p
}

func (r *rig) consumer(opts mq.ConsumerOptions) *mq.Consumer {
	r.t.Helper()
	c, err := r.NewConsumer(opts)
	require.NoError(r.t, err)
	return c
}

func (r *rig) send(m mq.Message) mq.SendResult {
	r.t.Helper()
	result, err := r.p.Send(context.Background(), m)
	require.NoError(r.t, err)
	return result
}

func (r *rig) sendText(topic string, bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		r.send(mq.Message{Topic: topic, Body: []byte(body)})
	}
}

func (r *rig) receive(c *mq.Consumer) *mq.Delivery {
	r.t.Helper()
	d, err := c.Receive(r.t.Context())
	require.NoError(r.t, err)
	return d
}

func (r *rig) stats() mq.Stats {
	r.t.Helper()
	stats, err := r.Stats(context.Background())
	require.NoError(r.t, err)
	return stats
}

// work returns the groups' stats without their counts of ends and failures.
func (r *rig) work() []mq.GroupStats {
	r.t.Helper()
	groups := r.stats().Groups
	for i := range groups {
		groups[i].Ended, groups[i].Failed, groups[i].Committed = mq.EndStats{}, 0, 0
	}
	return groups
}

// bodies returns what a topic has.
func (r *rig) bodies(topic string) (bodies []string) {
	r.t.Helper()
	for _, record := range collect(r.t, r.Messages(context.Background(), topic, mq.Earliest)) {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

func collect[T any](t testing.TB, seq iter.Seq2[T, error]) (items []T) {
	t.Helper()
	for item, err := range seq {
		require.NoError(t, err)
		items = append(items, item)
	}
	return items
}

// wrapCommits passes each later commit through wrap, which may fail before or
// after it: the one fault that no public call can cause.
func wrapCommits(b *mq.Broker, wrap func(commit func() error) error) error {
	return testhook.Of(b).SetDisk(testhook.Disk{Commit: func(_ bool, commit func() error) error { return wrap(commit) }})
}
