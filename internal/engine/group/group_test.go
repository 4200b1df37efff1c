package group

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var epoch = time.UnixMilli(1_000_000)

// bench is a State with a Store in memory and one member.
type bench struct {
	*State
	t      *testing.T
	store  *memoryStore
	member *Member
	ends   []Reason
}

func (b *bench) Ended(_ *Row, why Reason) { b.ends = append(b.ends, why) }

type memoryStore struct {
	rows  map[int64]Row
	tails map[uint64]int64
}

func (s *memoryStore) Row(offset int64) (Row, error) { return s.rows[offset], nil }

func (s *memoryStore) Due(due, offset int64, max int) ([]Row, error) {
	return s.first(max, func(r Row) int64 { return r.Due }, func(r Row) bool {
		return r.Status == Waiting && (r.Due > due || r.Due == due && r.Offset >= offset)
	}), nil
}

func (s *memoryStore) first(n int, rank func(Row) int64, wanted func(Row) bool) []Row {
	rows := slices.DeleteFunc(slices.Collect(maps.Values(s.rows)), func(r Row) bool { return !wanted(r) })
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Offset, b.Offset)) })
	return rows[:min(n, len(rows))]
}

func (s *memoryStore) Tail(key uint64) (int64, error) {
	if tail, ok := s.tails[key]; ok {
		return tail, nil
	}
	return None, nil
}

// newBench admits one message for each key, at offsets from 0.
func newBench(t *testing.T, keys ...uint64) *bench {
	b := &bench{t: t, store: &memoryStore{map[int64]Row{}, map[uint64]int64{}}}
	b.start()
	for offset, key := range keys {
		require.NoError(t, b.Admit(int64(offset), 0, Keys{key}, 0))
	}
	return b
}

func (b *bench) start() {
	b.State = New(b.store, b, new(Gate))
	b.member = &Member{Timeout: time.Minute, MaxAttempts: 2, Backoff: []time.Duration{time.Second}}
}

func (b *bench) save() {
	changes := b.Changes()
	for _, row := range changes.Rows {
		b.store.rows[row.Offset] = row
		if row.Status == Done {
			delete(b.store.rows, row.Offset)
		}
	}
	maps.Copy(b.store.tails, changes.Tails)
	b.Saved(true)
}

// crash starts again from what is stored.
func (b *bench) crash() {
	b.start()
	var waiting, parked int
	firstDue := int64(Never)
	for _, row := range b.store.rows {
		switch row.Status {
		case Waiting:
			waiting, firstDue = waiting+1, min(firstDue, row.Due)
		case Parked:
			parked++
		default:
			b.Restore(row)
		}
	}
	b.RestoreCold(waiting, parked, firstDue)
	b.Crashed()
	require.NoError(b.t, b.Resume())
}

func (b *bench) takeAll(now time.Time) (leases []Lease) {
	for {
		var lease Lease
		require.NoError(b.t, b.Wake(b.member, now))
		if !b.Take(&lease, b.member, now, false) {
			return leases
		}
		leases = append(leases, lease)
	}
}

func (b *bench) ackAll(now time.Time) (offsets []int64) {
	for leases := b.takeAll(now); len(leases) > 0; leases = b.takeAll(now) {
		for _, lease := range leases {
			offsets = append(offsets, lease.Offset)
			require.NoError(b.t, lease.Ack())
		}
	}
	return offsets
}

func TestAMessageFinishedBetweenSavesIsNeverStored(t *testing.T) {
	b := newBench(t, 0, 0)
	require.NoError(t, b.takeAll(epoch)[0].Ack())
	b.save()
	assert.Equal(t, []int64{1}, slices.Collect(maps.Keys(b.store.rows)))
}

func TestRowsThatOnlyWaitLeaveMemoryAndComeBackInOrder(t *testing.T) {
	const retries = 600 // more than one page of them
	b := newBench(t, append(make([]uint64, retries), 7, 7, 7)...)
	for _, lease := range b.takeAll(epoch) {
		require.NoError(t, lease.Fail(Failure{}, epoch))
	}
	b.save()
	assert.Empty(t, b.slots)
	assert.Equal(t, epoch.Add(time.Second).UnixMilli(), b.NextReady(epoch))
	assert.Empty(t, b.takeAll(epoch.Add(time.Second-1)))

	offsets := b.ackAll(epoch.Add(time.Second))
	assert.Len(t, offsets, retries+3)
	assert.IsIncreasing(t, offsets)
	b.save()
	assert.Empty(t, b.store.rows)
}

func TestChangesThatWereNotStoredAreHandedOutAgain(t *testing.T) {
	b := newBench(t, 7, 7)
	b.Changes()
	b.Saved(false)
	b.save()
	b.crash()
	require.NoError(t, b.Admit(2, 0, Keys{7}, 0))
	assert.Equal(t, 2, b.Count(Parked))
	assert.Equal(t, []int64{0, 1, 2}, b.ackAll(epoch))
}

func TestAClaimStoredBeforeACrashPassesItsKeyOn(t *testing.T) {
	b := newBench(t, 7, 7)
	lease := b.takeAll(epoch)[0]
	claim := lease.Claim()
	assert.ErrorIs(t, lease.Ack(), ErrStale)
	claim.Settle(true)
	b.save()
	b.crash()
	assert.Equal(t, []int64{1}, b.ackAll(epoch))
}

func TestDroppingParkedMessagesMendsTheirLine(t *testing.T) {
	b := newBench(t, 7, 7, 7, 7, 7)
	b.save()
	for _, offset := range []int64{2, 1, 4} {
		dropped, err := b.End(offset, Dropped)
		require.NoError(t, err)
		require.True(t, dropped)
	}
	require.NoError(t, b.Admit(5, 0, Keys{7}, 0))
	assert.Equal(t, []int64{0, 3, 5}, b.ackAll(epoch))
}

func TestOnlyACrashWhileAloneConvicts(t *testing.T) {
	b := newBench(t, 0, 0)
	for range suspectAfter {
		require.Len(t, b.takeAll(epoch), 2)
		b.save()
		b.crash()
	}
	for _, innocent := range []bool{true, false} {
		alone := b.takeAll(epoch)
		require.Len(t, alone, 1, "both are out of attempts, but neither is proven guilty")
		assert.True(t, alone[0].StoreFirst)
		if innocent {
			require.NoError(t, alone[0].Ack())
		}
	}
	b.save()
	b.crash()
	assert.Empty(t, b.takeAll(epoch))
	assert.EqualValues(t, 1, b.FirstGivenUp())
}

func TestASettledMessageEndsForItsReasonAfterACrash(t *testing.T) {
	for want, settle := range map[Reason]func(*bench, *Lease){
		Acked: func(_ *bench, l *Lease) { l.Claim().Settle(true) },
		Dead: func(b *bench, l *Lease) {
			require.NoError(t, l.Fail(Failure{Kind: Permanent}, epoch))
			b.ClaimGivenUp()
		},
		Abandoned: func(b *bench, l *Lease) {
			_, err := b.GiveUp(l.Offset)
			require.NoError(t, err)
			b.ClaimGivenUp()
		},
	} {
		b := newBench(t, 0)
		settle(b, &b.takeAll(epoch)[0])
		b.save()
		assert.Empty(t, b.ends)
		b.crash()
		assert.Equal(t, []Reason{want}, b.ends)
	}
}
