package cluster

import (
	"context"
	"hash/crc32"
)

// Claim says which store has read a queue last for the group, and how far. The
// group's offset cannot: a store that is behind it has either lost those
// messages, or left them to another.
//
// A claim is kept as the group's offsets in two queues that no topic has. A
// broker stores those like any others, so a claim needs no group, topic or
// permission of its own, and is saved and deleted with the group's offsets.
type Claim struct {
	// Holder is the store, or zero if the queue has no claim.
	Holder Holder
	// From and To are the offsets that Holder has read without a break. To is not among them.
	From, To int64
}

// Holder is a digest of a store's name, short enough to share a number with an offset.
type Holder int64

const (
	// A queue's claim is at its id plus these. To and Holder change in one write.
	fromQueues, toQueues = 1_000_000, 2_000_000

	offsetBits = 40
	holders    = 1<<(63-offsetBits) - 1
)

// HolderNamed returns a store's digest, which is never zero.
func HolderNamed(name string) Holder {
	return Holder(crc32.ChecksumIEEE([]byte(name))%holders + 1)
}

func (q Queue) plus(ids int) Queue {
	q.ID += ids
	return q
}

// Claim returns a queue's claim, or the zero Claim.
func (c *Client) Claim(ctx context.Context, q Queue) (Claim, error) {
	packed, err := c.offset(ctx, q.plus(toQueues), codeNotLeader)
	holder := Holder(packed >> offsetBits)
	if err != nil || holder == 0 {
		return Claim{}, err
	}
	from, err := c.offset(ctx, q.plus(fromQueues))
	return Claim{holder, from, packed % (1 << offsetBits)}, err
}

// SetClaim replaces the claim that a queue was last known to have. It does nothing
// at a server that refuses offsets for queues that it lacks, as for a static topic.
func (c *Client) SetClaim(ctx context.Context, q Queue, known, claim Claim) error {
	if claim.From != known.From || known.Holder == 0 {
		if err := c.commit(ctx, q.plus(fromQueues), claim.From, codeError, codeNotLeader); err != nil {
			return err
		}
	}
	return c.commit(ctx, q.plus(toQueues), int64(claim.Holder)<<offsetBits|claim.To, codeError, codeNotLeader)
}
