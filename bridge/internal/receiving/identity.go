package receiving

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/mq/mq/internal/remote"
)

// identity is what a member's client id tells the others, who learn nothing else of it from a broker.
type identity struct {
	topics, filter []byte // digests
	number         int64  // owns locks; never 0
}

const identityFormat = "mq-%x-%x@%d"

func newIdentity(opts *remote.MemberOptions) identity {
	digest := func(text string) []byte {
		sum := sha256.Sum256([]byte(text))
		return sum[:8]
	}
	tags, where := opts.Filter.Terms()
	return identity{
		topics: digest(fmt.Sprint(slices.Sorted(slices.Values(opts.Topics)))),
		filter: digest(fmt.Sprintf("%q %q %t", tags, where, opts.Ordered)),
		number: rand.Int64N(math.MaxInt64) + 1,
	}
}

func (i identity) String() string { return fmt.Sprintf(identityFormat, i.topics, i.filter, i.number) }

// parseIdentity reports false for the id of another kind of client.
func parseIdentity(id string) (i identity, ok bool) {
	_, err := fmt.Sscanf(id, identityFormat, &i.topics, &i.filter, &i.number)
	return i, err == nil
}
