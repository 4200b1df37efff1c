package suite_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

func TestDelaysKeepTheirNamesWhenSalvageLosesTheState(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.send(mq.Message{Topic: "later", Body: []byte("keyed"), Delay: time.Hour, UniqueKey: "key"})
		own := mq.RawRecord{Topic: "later", Body: []byte("appended")}
		own.SetProperty("UNIQ_KEY", "ITS-OWN-ID")
		_, err := r.Log().Append(t.Context(), mq.Entry{RawRecord: own, DeliverAt: time.Now().Add(time.Hour)})
		require.NoError(t, err)
		require.NoError(t, r.Close())
		storetest.DeleteFirst(t, r.path, "state")
		rebuilt, lost := salvaged(t, contentsOf(t, r.path))
		require.NotEmpty(t, lost)
		require.NoError(t, rebuilt.Close())
		r.path = rebuilt.path
		r.open()
		require.NoError(t, r.Cancel(t.Context(), "later", "key"))
		require.NoError(t, r.Cancel(t.Context(), "later", "ITS-OWN-ID"))
	})
}

func TestSalvageOfAKilledStoreKeepsItsOffsetsAndCounts(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1, Retention: -1}, func(t *testing.T, r *rig) {
		for _, topic := range []string{"drained", "begun"} {
			c := r.consumer(mq.ConsumerOptions{Group: "g", Topic: topic})
			r.sendText(topic, "a", "b", "c")
			require.Len(t, r.ackReady(c), 3)
		}
		r.sendText("begun", "d")
		r.sendText("expiring", "kept")
		r.send(mq.Message{Topic: "expiring", Body: []byte("gone"), ExpireAt: time.Now().Add(time.Second)})
		time.Sleep(time.Minute)
		require.NoError(t, r.Flush(t.Context()))
		require.EqualValues(t, 1, r.countsOf("expiring").Expired)

		rebuilt, lost := salvaged(t, r.fileImage())
		require.Empty(t, lost)
		require.Equal(t, r.stats().Topics, rebuilt.stats().Topics)
		first, next, err := rebuilt.Log().Bounds("begun", 0)
		require.NoError(t, err)
		require.Equal(t, []int64{3, 4}, []int64{first, next})
	})
}

func TestSalvageForgetsTheExpiryAndTheKeyOfALostMessage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendText("jobs", "kept")
		m := mq.Message{Topic: "jobs", Body: []byte("to be damaged"), UniqueKey: "key", ExpireAt: time.Now().Add(time.Minute)}
		r.send(m)
		r.sendText("jobs", "also kept")
		require.NoError(t, r.Close())
		rebuilt, lost := salvaged(t, bytes.ReplaceAll(contentsOf(t, r.path), m.Body, bytes.ToUpper(m.Body)))
		require.NotEmpty(t, lost)
		require.NoError(t, rebuilt.Close())
		r.path = rebuilt.path
		r.open()
		assert.False(t, r.send(m).Duplicate)
		time.Sleep(time.Hour)
		require.EqualValues(t, 2, r.countsOf("jobs").Messages)
		require.EqualValues(t, 1, r.countsOf("jobs").Expired)
	})
}

// endWaitsInEachWay leaves "later" with the delays "kept" and "moved", and with the messages "fired" and "committed".
func (r *rig) endWaitsInEachWay() (movedTo time.Time) {
	ctx, movedTo := r.t.Context(), time.Now().Add(5*time.Hour)
	for name, delay := range map[string]time.Duration{"kept": time.Hour, "cancelled": time.Hour, "moved": time.Hour, "fired": time.Second} {
		r.send(mq.Message{Topic: "later", Body: []byte(name), UniqueKey: name, Delay: delay})
	}
	require.NoError(r.t, errors.Join(r.Cancel(ctx, "later", "cancelled"), r.Reschedule(ctx, "later", "moved", movedTo)))
	time.Sleep(2 * time.Second)
	for _, name := range []string{"rolled back", "committed"} {
		_, err := r.producer(mq.ProducerOptions{Group: "makers"}).SendInTransaction(ctx, mq.Message{Topic: "later", Body: []byte(name)},
			func(context.Context, mq.Record) (bool, error) { return name == "committed", nil })
		if name == "committed" {
			require.NoError(r.t, err)
		}
	}
	return movedTo
}

func (r *rig) scheduledBodies(topic string) (bodies []string) {
	for _, delay := range collect(r.t, r.Scheduled(r.t.Context(), topic)) {
		bodies = append(bodies, string(delay.Body))
	}
	return bodies
}

// damageFrameOf spoils the rows of the frame that has a text.
func damageFrameOf(t *testing.T, file []byte, text string) []byte {
	for _, frame := range storetest.Frames(file) {
		if bytes.Contains(file[frame.Start:frame.End], []byte(text)) {
			file[frame.Start+40] ^= 1
			return file
		}
	}
	require.FailNow(t, "no frame has the text", text)
	return nil
}

// salvageInPlace has the rig go on with what Salvage makes of a file.
func (r *rig) salvageInPlace(t *testing.T, file []byte) (lost string) {
	rebuilt, lines := salvaged(t, file)
	require.NoError(t, errors.Join(rebuilt.Close(), r.Close()))
	r.path = rebuilt.path
	r.open()
	return strings.Join(lines, "\n")
}

func TestSalvageKeepsHowWaitsEndedWhenAnotherFrameIsDamaged(t *testing.T) {
	for _, when := range []string{"folded", "before the frame", "after the frame"} {
		t.Run(when, func(t *testing.T) {
			inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
				r.growJournal()
				if when == "after the frame" {
					r.sendText("other", "unrelated")
				}
				movedTo := r.endWaitsInEachWay()
				if when == "folded" {
					r.growJournal()
				}
				if when != "after the frame" {
					r.sendText("other", "unrelated")
				}
				r.sendText("other", "last")
				lost := r.salvageInPlace(t, damageFrameOf(t, r.fileImage(), "unrelated"))
				require.Contains(t, lost, "may wait as before")
				require.NotContains(t, lost, "waits again")
				require.Equal(t, []string{"kept", "moved"}, r.scheduledBodies("later"))
				require.WithinDuration(t, movedTo, collect(t, r.Scheduled(t.Context(), "later"))[1].Due, time.Millisecond)
				require.Zero(t, r.stats().Halves)
				require.NoError(t, r.Cancel(t.Context(), "later", "moved"))
				time.Sleep(6 * time.Hour)
				require.Equal(t, []string{"fired", "committed", "kept"}, r.bodies("later"))
				require.Equal(t, []string{"last"}, r.bodies("other"))
			})
		})
	}
}

func TestSalvageNamesTheWaitsWhoseFateWentWithTheState(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.noJournal = true
		r.reopen()
		r.endWaitsInEachWay()
		require.NoError(t, r.Close())
		storetest.DeleteRows(t, r.path, 'w')
		lost := r.salvageInPlace(t, contentsOf(t, r.path))
		require.ElementsMatch(t, []string{"cancelled", "kept", "moved"}, r.scheduledBodies("later"))
		require.EqualValues(t, 1, r.stats().Halves)
		require.Equal(t, 4, strings.Count(lost, "waits again"), lost)
	})
}

func TestSalvageKeepsHowWaitsEndedWhenOtherRowsAreLost(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.endWaitsInEachWay()
		require.NoError(t, r.Close())
		storetest.DeleteRows(t, r.path, 't')
		require.NotEmpty(t, r.salvageInPlace(t, contentsOf(t, r.path)))
		require.Equal(t, []string{"kept", "moved"}, r.scheduledBodies("later"))
		require.Zero(t, r.stats().Halves)
	})
}

func TestSalvageKeepsARescheduleWhoseFoldLostItsMetaPage(t *testing.T) {
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.noJournal = true
		r.reopen()
		body, movedTo := noiseFor("large", 5000), time.Now().Add(5*time.Hour)
		r.send(mq.Message{Topic: "later", Body: body, UniqueKey: "key", Delay: time.Hour})
		require.NoError(t, r.Reschedule(t.Context(), "later", "key", movedTo))
		time.Sleep(time.Second)
		file := r.fileImage()
		for page := range 2 {
			damaged := bytes.Clone(file)
			clear(damaged[page*filePage:][:filePage])
			rebuilt, _ := salvaged(t, damaged)
			delays := collect(t, rebuilt.Scheduled(t.Context(), "later"))
			require.Len(t, delays, 1)
			require.WithinDuration(t, movedTo, delays[0].Due, time.Millisecond)
		}
	})
}

func TestSalvageKeepsProgressAndDeletionsFromBeforeADamagedFrame(t *testing.T) {
	inBubble(t, mq.Options{Queues: 1}, func(t *testing.T, r *rig) {
		r.growJournal()
		options := mq.ConsumerOptions{Group: "g", Topic: "jobs", Backoff: []time.Duration{time.Hour}}
		c, once := r.consumer(options), mq.Message{Topic: "keyed", Body: []byte("once"), DedupKey: "key"}
		r.sendText("jobs", "acked", "failed", "acked behind it")
		require.NoError(t, errors.Join(r.receive(c).Ack(), r.receive(c).Nack(errors.New("later")), r.receive(c).Ack()))
		r.sendText("deleted", "gone")
		r.sendText("anew", "gone")
		require.NoError(t, errors.Join(r.DeleteTopic(t.Context(), "deleted"), r.DeleteTopic(t.Context(), "anew")))
		r.send(once)
		r.sendText("anew", "unrelated", "new")
		r.sendText("jobs", "waiting")

		require.NotEmpty(t, r.salvageInPlace(t, damageFrameOf(t, r.fileImage(), "unrelated")))
		require.Equal(t, []string{"failed", "acked behind it", "waiting"}, r.ackReady(r.consumer(options)))
		require.Equal(t, []string{"new"}, r.bodies("anew"))
		_, err := r.Log().Queues("deleted")
		require.ErrorIs(t, err, mq.ErrNotFound)
		require.True(t, r.send(once).Duplicate)
	})
}

// Whichever frame of a workload is damaged, what Salvage writes is sound and keeps each message that no group had finished.
func TestSalvageOfEachDamagedFrameIsSound(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	killed, _ := specimenBytes(t, 0)
	frames := storetest.Frames(killed)
	for n := 2; n <= 30; n += scaled(3, 1) {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				damaged := bytes.Clone(killed)
				damaged[frames[len(frames)-n].Start] ^= 1
				judgeSalvage(t, storeOf(t, damaged), 0)
			})
		})
	}
}

// Inside a transaction, a panic would be taken for the store's own and come back as an error.
func TestSalvageReportsProgressOutsideAnyTransaction(t *testing.T) {
	_, closed := specimenBytes(t, 0)
	path, calls := storeOf(t, closed), 0
	_, err := mq.Salvage(mq.WithProgress(t.Context(), func(int64, int64) { calls++ }), path, path+".counted")
	require.NoError(t, err)
	require.Greater(t, calls, 2)
	for call := range calls {
		ctx := mq.WithProgress(t.Context(), func(int64, int64) {
			call--
			if call < 0 {
				panic("the caller's own")
			}
		})
		require.PanicsWithValue(t, "the caller's own", func() { _, _ = mq.Salvage(ctx, path, fmt.Sprint(path, ".", call)) })
	}
}
