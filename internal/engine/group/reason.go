package group

// Reason is how a message has ended for a group. The values are part of the file format.
type Reason uint8

// The reasons.
const (
	Unknown   Reason = iota // The store cannot tell.
	Acked                   // A member acked it.
	Dead                    // It failed for the last time, and became a dead letter.
	Abandoned               // An operator made it a dead letter.
	Discarded               // It became a dead letter, and that was then discarded.
	Expired                 // It reached its expiry.
	Dropped                 // Its topic gave it up, for its age or for room.
	Filtered                // The group's filter left it out.
	Skipped                 // The group was placed beyond it.
	Damaged                 // Its record could not be read.
	Cancelled               // It was scheduled, or a half, and never entered its topic.
	Replaced                // A later message with its unique key took its place.
	Aborted                 // It was ended for every group at once.
	Reasons
)

var reasonNames = [Reasons]string{
	"ended", "acked", "dead", "abandoned", "discarded", "expired", "dropped", "filtered", "skipped", "damaged", "cancelled", "replaced", "aborted",
}

func (r Reason) String() string { return reasonNames[r] }

// Ledger is told of each message that a State ends, during the call that ends it. It must not keep the row.
type Ledger interface {
	Ended(row *Row, why Reason)
}
