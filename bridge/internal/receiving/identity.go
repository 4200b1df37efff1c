package receiving

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/mq/mq/internal/remote"
)

// identity is what a member's client id tells the others, who learn nothing else of it from a broker.
type identity struct {
	topics []byte // a digest for each topic, or beyond listedTopics one for them all
	filter []byte // a digest
	number int64  // owns locks; never 0
}

const (
	identityFormat = "mq-%x-%x@%d"
	digestSize     = 5
	// listedTopics keeps an id within 512 bytes. A member with more shares its queues evenly only with
	// those that have just the same topics, and locks settle any other overlap.
	listedTopics = 40
)

func newIdentity(opts *remote.MemberOptions) identity {
	tags, where := opts.Filter.Terms()
	i := identity{filter: digest(fmt.Sprintf("%q %q %t", tags, where, opts.Ordered)), number: rand.Int64N(math.MaxInt64) + 1}
	if len(opts.Topics) > listedTopics {
		i.topics = digest(fmt.Sprint(slices.Sorted(slices.Values(opts.Topics))))
		return i
	}
	for _, topic := range opts.Topics {
		i.topics = append(i.topics, digest(topic)...)
	}
	return i
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:digestSize]
}

// sharesTopic reports whether another member reads one of this member's topics, given by its index.
func (i identity) sharesTopic(other identity, topic int) bool {
	own := i.topics[min(topic*digestSize, len(i.topics)-digestSize):][:digestSize]
	for each := range slices.Chunk(other.topics, digestSize) {
		if bytes.Equal(each, own) {
			return true
		}
	}
	return false
}

func (i identity) String() string { return fmt.Sprintf(identityFormat, i.topics, i.filter, i.number) }

// parseIdentity reports false for the id of another kind of client.
func parseIdentity(id string) (i identity, ok bool) {
	_, err := fmt.Sscanf(id, identityFormat, &i.topics, &i.filter, &i.number)
	return i, err == nil
}
