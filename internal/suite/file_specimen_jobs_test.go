package suite_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

// A specimen of format version 2 is that of version 1, and what addJobs adds to it.

var specimenPrefix = flag.String("specimen", "", "write the specimens to this path, followed by .db.gz and -closed.db.gz")

// specimenStart is where the clock of a synctest bubble starts.
var specimenStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func addJobs(r *rig) {
	t, ctx := r.t, r.t.Context()
	job := func(name string, shape func(*mq.Message)) mq.SendResult {
		m := mq.Message{Topic: "jobs", Body: []byte(name), UniqueKey: name}
		shape(&m)
		return r.send(m)
	}
	job("failed", func(*mq.Message) {})
	job("snoozed", func(*mq.Message) {})
	job("waiting", func(*mq.Message) {})
	job("expired", func(m *mq.Message) { m.ExpireAt = time.Now().Add(time.Second) })
	job("expiring", func(m *mq.Message) { m.ExpireAt = specimenStart.Add(time.Hour) })
	job("moved", func(m *mq.Message) { m.Delay = time.Minute })
	job("cancelled", func(m *mq.Message) { m.Delay = time.Minute })
	require.NoError(t, errors.Join(r.Reschedule(ctx, "jobs", "moved", specimenStart.Add(3*time.Hour)), r.Cancel(ctx, "jobs", "cancelled")))
	c := r.consumer(mq.ConsumerOptions{Group: "runner", Topic: "jobs", Backoff: []time.Duration{2 * time.Hour}})
	require.NoError(t, errors.Join(r.receive(c).Nack(errors.New("no route")), r.receive(c).Nack(mq.Snooze(2*time.Hour)), r.Pause(ctx, "runner")))

	fired := logEntry(0, "fired")
	fired.Topic, fired.DeliverAt = "timed", time.Now().Add(time.Second)
	results, err := r.Log().Append(ctx, fired)
	require.NoError(t, err)
	require.NoError(t, r.Update(ctx, func(tx *mq.Tx) error { return tx.Put("fired", []byte(results[0].ID)) }))

	stop := tickSender(r, specimenStart, mq.Periodic{Schedule: mq.Every(time.Minute)})
	time.Sleep(time.Minute + time.Second)
	require.NoError(t, errors.Join(stop(), r.Flush(ctx)))
	synctest.Wait()
}

// requireSaved reads what format version 3 adds: a deleted message that is remembered with its result, and a checkpoint.
func requireSaved(t *testing.T, data []byte) {
	synctest.Test(t, func(t *testing.T) {
		b, err := openSpecimen(storeOf(t, data))
		require.NoError(t, err)
		defer b.Close()
		r := &rig{Broker: b, t: t}
		first := collect(t, b.Messages(t.Context(), "old", mq.Earliest))[0].ID[:16] + "0000000000000000"
		done, err := b.Status(t.Context(), "archive", "old", first)
		assert.Equal(t, []any{nil, mq.StateAcked, noiseFor("result", 2500), 0}, []any{err, done.State, done.Saved, len(done.Body)})
		time.Sleep(2 * time.Hour)
		r.requireUnknown("archive", "old", first)
		assert.Equal(t, "checkpoint", string(r.receive(r.consumer(mq.ConsumerOptions{Group: "archive", Topic: "old"})).Saved))
	})
}

// requireJobs reads and consumes what addJobs has added.
func requireJobs(t *testing.T, data []byte, version int) {
	synctest.Test(t, func(t *testing.T) {
		b, err := openSpecimen(storeOf(t, data))
		require.NoError(t, err)
		defer b.Close()
		r, ctx := &rig{Broker: b, t: t}, t.Context()
		r.p = r.producer(mq.ProducerOptions{})
		assert.Equal(t, mq.TopicStats{Name: "jobs", Queues: 4, Messages: 4, Total: 5, Delayed: 1, Expired: 1}, r.countsOf("jobs"))
		for _, g := range r.work() {
			if g.Group == "runner" {
				g.OldestAge = 0
				assert.Equal(t, mq.GroupStats{Group: "runner", Topic: "jobs", Ready: 2, Retrying: 2, Expired: 1, Paused: true}, g)
			}
		}
		var reasons []string
		for _, g := range r.stats().Groups {
			reasons = slices.AppendSeq(reasons, maps.Values(r.endings(g.Group, collect(t, b.Messages(ctx, g.Topic, mq.Earliest)))))
		}
		if version < 3 { // It does not tell acks from other ends.
			assert.Subset(t, []string{"", "ended"}, reasons)
		} else {
			assert.Subset(t, reasons, []string{"acked", "dead", "discarded"})
		}
		acked, err := b.Status(ctx, "billing", "orders", collect(t, b.Lookup(ctx, "orders", orderName(5)))[0].ID)
		require.NoError(t, err)
		assert.Equal(t, map[bool]mq.State{true: mq.StateEnded, false: mq.StateAcked}[version < 3], acked.State)
		for key, state := range map[string]mq.State{"failed": mq.StateRetrying, "waiting": mq.StateReady, "moved": mq.StateScheduled} {
			s, err := b.Status(ctx, "runner", "jobs", key)
			assert.Equal(t, []any{nil, state}, []any{err, s.State}, key)
			assert.Equal(t, []string{key}, textsOf(collect(t, b.Lookup(ctx, "jobs", key))))
		}
		pending := collect(t, b.Pending(ctx, "runner"))
		require.Len(t, pending, 2)
		assert.Equal(t, [2]string{"no route", ""}, [2]string{pending[0].LastError, pending[1].LastError})
		assert.Equal(t, [2]int{1, 0}, [2]int{pending[0].Attempts, pending[1].Attempts})
		moved := collect(t, b.Scheduled(ctx, "jobs"))[0]
		assert.True(t, moved.Due.Equal(specimenStart.Add(3*time.Hour)))
		require.NoError(t, b.Reschedule(ctx, "jobs", moved.ID, specimenStart.Add(4*time.Hour)))
		for name, held := range map[string]bool{"failed": true, "waiting": true, "moved": true, "expired": false, "cancelled": false} {
			assert.Equal(t, held, r.send(mq.Message{Topic: "jobs", Body: []byte("again"), UniqueKey: name}).Duplicate, name)
		}
		require.NoError(t, b.View(ctx, func(tx *mq.Tx) error {
			id, err := tx.Get("fired")
			require.NoError(t, err)
			var offset int64
			require.NoError(t, errorOnly(fmt.Sscanf(string(id[16:]), "%X", &offset)))
			current, err := b.Log().ReadCurrent(offset)
			assert.Equal(t, "fired", string(current.Body))
			return err
		}))
		require.NoError(t, tickSender(r, specimenStart, mq.Periodic{Schedule: mq.Every(time.Minute), CatchUp: true})())
		assert.Equal(t, []string{"3m0s", "4m0s", "5m0s"}, r.bodies("t"))

		time.Sleep(5 * time.Hour)
		require.NoError(t, b.Resume(ctx, "runner"))
		c := r.consumer(mq.ConsumerOptions{Group: "runner", Topic: "jobs"})
		running := r.expect(c, "failed", 2)
		require.False(t, r.send(mq.Message{Topic: "jobs", Body: []byte("after failed"), UniqueKey: "failed"}).Duplicate)
		assert.Equal(t, []string{"waiting", "snoozed", "again", "again", "moved"}, r.ackReady(c))
		require.NoError(t, running.Ack())
		assert.Equal(t, []string{"after failed"}, r.ackReady(c))
		require.NoError(t, b.Verify(ctx))
	})
}

// addWithdrawals comes last, so that the killed specimen has an abort which the group's rows do not show yet.
func addWithdrawals(r *rig) {
	c := r.consumer(mq.ConsumerOptions{Group: "exporter", Topic: "exports", Ordered: true})
	for _, body := range []string{"aborted", "replaced", "kept"} {
		r.send(mq.Message{Topic: "exports", Body: []byte(body), OrderKey: "all", UniqueKey: fmt.Sprint(body == "aborted"), Replace: true})
	}
	r.receive(c)
	require.NoError(r.t, r.Abort(r.t.Context(), "exports", "true"))
	synctest.Wait()
}

func requireWithdrawals(t *testing.T, data []byte) {
	synctest.Test(t, func(t *testing.T) {
		b, err := openSpecimen(storeOf(t, data))
		require.NoError(t, err)
		defer b.Close()
		r := &rig{Broker: b, t: t}
		assert.Equal(t, []string{"kept"}, r.ackReady(r.consumer(mq.ConsumerOptions{Group: "exporter", Topic: "exports", Ordered: true})))
		groups := r.stats().Groups
		i := slices.IndexFunc(groups, func(g mq.GroupStats) bool { return g.Group == "exporter" })
		assert.Equal(t, mq.EndStats{Acked: 1, Aborted: 1, Replaced: 1}, groups[i].Ended)
	})
}

// specimenFiles returns a store as a kill and as Close leave it. It also writes them, if -specimen asks for that.
func specimenFiles(t *testing.T, name string, build func(*testing.T) *rig) map[string][]byte {
	files := map[string][]byte{}
	synctest.Test(t, func(t *testing.T) {
		r := build(t)
		files[".db.gz"] = contentsOf(t, r.path)
		require.NoError(t, r.Close())
		files["-closed.db.gz"] = contentsOf(t, r.path)
	})
	for suffix, data := range files {
		if *specimenPrefix != "" {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			require.NoError(t, errors.Join(errorOnly(w.Write(data)), w.Close()))
			require.NoError(t, os.WriteFile(*specimenPrefix+name+suffix, packed.Bytes(), 0o600))
		}
	}
	return files
}

func requireVersion3(t *testing.T, data []byte) {
	requireWholeSpecimen(t, data)
	requireJobs(t, data, 3)
	requireWithdrawals(t, data)
	requireSaved(t, data)
}

func TestTodaysSpecimenOpensWhole(t *testing.T) {
	for _, data := range specimenFiles(t, "", func(t *testing.T) *rig {
		r := buildSpecimen(t, 0)
		addJobs(r)
		addWithdrawals(r)
		return r
	}) {
		requireVersion3(t, data)
	}
}

func TestFormatVersion3OpensWhole(t *testing.T) { withVersion(t, 3, requireVersion3) }

func TestFormatVersion2OpensWhole(t *testing.T) {
	withVersion(t, 2, func(t *testing.T, data []byte) {
		requireWholeSpecimen(t, data)
		requireReadersSeeAll(t, data)
		requireJobs(t, data, 2)
	})
}

func TestTheKilledSpecimenOfVersion2NeedsItsJournal(t *testing.T) {
	without := openReadOnly(t, storeOf(t, storetest.WithoutFrames(unpackSpecimen(t, "format-v2.db.gz"))))
	assert.ErrorIs(t, firstErrorOf(without.Messages(t.Context(), "jobs", mq.Earliest)), mq.ErrNotFound)
}

func TestAnUpgradedStoreCanBeSteered(t *testing.T) {
	withVersion(t, 1, func(t *testing.T, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			b, err := openSpecimen(storeOf(t, data))
			require.NoError(t, err)
			defer b.Close()
			r, ctx := &rig{Broker: b, t: t}, t.Context()
			require.NoError(t, b.Cancel(ctx, "later", collect(t, b.Scheduled(ctx, "later"))[0].ID))
			steps := collect(t, b.Pending(ctx, "stepper"))
			require.NoError(t, errors.Join(b.Abandon(ctx, "stepper", steps[1].ID), b.RetryNow(ctx, "stepper", steps[0].ID)))
			got := r.ackReady(r.consumer(mq.ConsumerOptions{Group: "stepper", Topic: "steps", Ordered: true}))
			assert.Equal(t, []string{string(steps[0].Body), string(steps[2].Body)}, got)
			require.NoError(t, b.Verify(ctx))
		})
	})
}
