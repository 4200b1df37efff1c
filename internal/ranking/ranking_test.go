package ranking_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/ranking"
)

func TestItAgreesWithAScan(t *testing.T) {
	const bound, absent = 20, 1000
	random, r, keys := rand.New(rand.NewPCG(1, 2)), ranking.New[int](bound), slices.Repeat([]int{absent}, bound)
	for range 5000 {
		number := random.IntN(bound)
		keys[number] = random.IntN(30)
		r.Set(number, keys[number])
		for random.IntN(5) < 3 {
			number = random.IntN(bound)
			keys[number] = absent
			r.Remove(number)
		}
		first, key := r.First()
		if lowest := slices.Min(keys); lowest == absent {
			require.Equal(t, -1, first)
		} else {
			require.Equal(t, []int{slices.Index(keys, lowest), lowest}, []int{first, key})
			require.Equal(t, slices.Min(slices.Delete(slices.Clone(keys), first, first+1)), r.LowestBeside(first, absent))
		}
	}
}
