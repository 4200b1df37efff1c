package suite_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/engine/store/storetest"
)

// A store with a large state has this many retries, and as many delays and keys.
const largeStateRows = 10_000

func largeStateKey(n int) string { return fmt.Sprintf("key/%05d", n) }

func storeWithLargeState(t *testing.T) (path string) {
	var data []byte
	inBubble(t, mq.Options{}, func(t *testing.T, r *rig) {
		r.sendMany(2*largeStateRows, func(n int, m *mq.Message) {
			m.Flag = int32(n)
			if n >= largeStateRows {
				m.Delay = time.Hour
			}
		})
		c := r.worker(mq.ConsumerOptions{Backoff: []time.Duration{time.Hour}})
		for range largeStateRows {
			require.NoError(t, r.receive(c).Nack(errors.New("later")))
		}
		require.NoError(t, r.Update(t.Context(), func(tx *mq.Tx) (err error) {
			for n := range largeStateRows {
				err = errors.Join(err, tx.Put(largeStateKey(n), fmt.Append(nil, n)))
			}
			return err
		}))
		require.NoError(t, r.Close())
		data = contentsOf(t, r.path)
	})
	return storeOf(t, data)
}

// harmLeaf damages a leaf in one of the ways that can hide a row.
func harmLeaf(random *rand.Rand, page []byte, way int) (how string) {
	const countAt, elementsAt, elementSize = 10, 16, 16
	count := int(binary.NativeEndian.Uint16(page[countAt:]))
	switch way % 5 {
	case 0:
		left := []int{count - 1, random.IntN(count), 0}[random.IntN(3)]
		binary.NativeEndian.PutUint16(page[countAt:], uint16(left))
		return fmt.Sprintf("count lowered from %d to %d", count, left)
	case 1:
		clear(page)
		return "zeroed"
	}
	// The header, the elements or the rows have one bit flipped.
	bounds := []int{0, elementsAt, elementsAt + count*elementSize, len(bytes.TrimRight(page, "\x00"))}[way%5-2:]
	at, bit := bounds[0]+random.IntN(bounds[1]-bounds[0]), random.IntN(8)
	page[at] ^= 1 << bit
	return fmt.Sprintf("bit %d of byte %d flipped", bit, at)
}

// Open leaves most of such a state unread, so whatever uses a part must find the damage in it.
func TestDamageInALargeStateIsFoundBeforeItIsActedOn(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	path := storeWithLargeState(t)
	sound, leaves, outcomes := contentsOf(t, path), storetest.Leaves(t, path, "state"), newTally(t)
	t.Cleanup(func() { require.Positive(t, outcomes.counts["found after Open"], "Open read the whole state") })
	for n := range scaled(10, 200) {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			random, damaged := rand.New(rand.NewPCG(11, uint64(n))), bytes.Clone(sound)
			leaf := leaves[random.IntN(len(leaves))]
			how := harmLeaf(random, damaged[leaf*filePage:][:filePage], n)
			defer func() {
				if t.Failed() {
					t.Logf("page %d: %s", leaf, how)
				}
			}()
			synctest.Test(t, func(t *testing.T) { outcomes.add(judgeLargeState(t, storeOf(t, damaged), n%2 == 0)) })
		})
	}
}

func judgeLargeState(t *testing.T, path string, compactFirst bool) (outcome string) {
	b, err := openSpecimen(path)
	if err != nil {
		require.ErrorIs(t, err, mq.ErrCorrupt)
		return "refused by Open"
	}
	defer b.Close()
	if compactFirst {
		require.ErrorIs(t, b.Compact(t.Context()), mq.ErrCorrupt)
	}
	keysErr := b.Update(t.Context(), func(tx *mq.Tx) error {
		for n := range largeStateRows {
			value, err := tx.Get(largeStateKey(n))
			if err == nil {
				err = tx.Delete(largeStateKey(n))
			}
			if err != nil {
				return err
			}
			assert.Equal(t, fmt.Sprint(n), string(value))
		}
		return nil
	})
	delivered, consumeErr := drainLargeState(t, b)
	if consumeErr == nil {
		require.Equal(t, 2*largeStateRows, delivered, "messages were lost in silence")
	}
	require.Error(t, errors.Join(keysErr, consumeErr), "every row was used, and so was the damaged one")
	for _, err := range []error{keysErr, consumeErr} {
		if err != nil {
			require.ErrorIs(t, err, mq.ErrCorrupt)
		}
	}
	_ = b.Close()

	// No commit may have rewritten the leaf as if it were sound.
	b, err = mq.Open(path, mq.Options{ReadOnly: true, Logger: silentLogger})
	if err == nil {
		err = errors.Join(b.Verify(t.Context()), b.Close())
	}
	require.ErrorIs(t, err, mq.ErrCorrupt)
	return "found after Open"
}

func drainLargeState(t *testing.T, b *mq.Broker) (delivered int, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
	defer cancel()
	seen := map[int32]bool{}
	c, err := b.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
	for err == nil {
		var d *mq.Delivery
		d, err = c.Receive(ctx)
		if err == nil {
			require.False(t, seen[d.Flag], "a message came twice")
			seen[d.Flag] = true
			err = d.Ack()
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = b.Flush(t.Context())
	}
	return len(seen), err
}
