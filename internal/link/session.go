package link

import (
	"time"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/remote"
)

// Lifetime returns how long a session outlives its last request, given its consumer's AckTimeout.
func Lifetime(ackTimeout time.Duration) time.Duration {
	return min(max(ackTimeout, 2*time.Second), 20*time.Second)
}

// Joining starts a session, unless that is there already.
type Joining struct {
	Session string // random
	// The options have no Filter and no Start.Time, which travel in the fields below.
	remote.MemberOptions
	Closed    *None `json:",omitempty"` // It hides the options' function from JSON.
	Tags      [][]byte
	Where     []byte
	StartTime [2]int64 // Unix seconds, and nanoseconds
	// FirstLease is the number of the session's first lease.
	FirstLease uint64
}

// Joined answers a Joining.
type Joined struct {
	// End is where its topics ended just before the consumer joined.
	End int64
}

// Exchange is a request within a session, which it keeps alive. A client has up to two out: one
// with its Ops, which is answered once they are applied, and a poll, which waits for Events.
type Exchange struct {
	Session string
	// Seen is how many Events the client has had. The reply has all the others.
	Seen int64
	// Ops are numbered from First. The server skips those that it has applied.
	First int64
	Ops   []Op `json:",omitempty"` // none in a poll
}

// MaxOps limits an Exchange.
const MaxOps = 4096

// Op is a call of a method of remote.Leaser. It has succeeded unless an Event says otherwise.
type Op struct {
	Do      Action
	Lease   uint64          `json:",omitempty"`
	Leases  []uint64        `json:",omitempty"`
	Timed   bool            `json:",omitempty"`
	Begun   bool            `json:",omitempty"`
	Number  int64           `json:",omitempty"`
	Value   []byte          `json:",omitempty"`
	Failure *remote.Failure `json:",omitempty"`
	Want    *Want           `json:",omitempty"`
}

// Action is what an Op does.
type Action int

// The actions, with the fields that they use.
const (
	Take     Action = iota + 1 // Want. One Event with Taken follows, and no other Take may come before that.
	StopTake                   // It has that Event come now.
	HandOut                    // Leases, Timed, and Begun if user code has them already. If not, each that it must not get has an Event.
	Charge                     // Lease, and Number of bytes
	Extend                     // Lease, and Number of nanoseconds
	Save                       // Lease, Value
	Ack                        // Lease
	Fail                       // Lease, Failure
	Release                    // Lease
	Close                      // It ends the session, and waits for the disk.
)

// MaxTaken limits Want.Most.
const MaxTaken = 1024

// Want asks for a message, and for any others that are ready with it.
type Want struct {
	Most int
	// ForBatch, Trial and Others are as in remote.Take, and Wait is the time to its Until.
	ForBatch, Trial bool
	Others          int
	Wait            time.Duration
}

// News answers an Exchange. The frame has the records of the Events' deliveries.
type News struct {
	// Events are numbered from First.
	First  int64
	Events []Event `json:",omitempty"`
	// Place is a log offset before which a broadcast has finished every message, or 0.
	Place int64 `json:",omitempty"`
}

// Event is something that a client must learn. One of its fields is set.
type Event struct {
	Taken  *Taken  `json:",omitempty"`
	Ended  *Ended  `json:",omitempty"`
	Result *Result `json:",omitempty"`
	// Paused says that the group has been paused, so that each Delivery so far has become one to Confirm.
	Paused bool `json:",omitempty"`
	// Deleted says that the consumer has been closed, with its group or its topic.
	Deleted bool `json:",omitempty"`
}

// Taken answers a Want.
type Taken struct {
	Deliveries []Delivery
	Err        *Error `json:",omitempty"`
}

// Delivery is a lease that does not lapse while its session lives, until a HandOut says so.
type Delivery struct {
	Lease    uint64
	Attempt  int
	Topic    int    `json:",omitempty"`
	MaxBatch int    `json:",omitempty"`
	Saved    []byte `json:",omitempty"`
	// Confirm says that user code may get it only once the server has applied its HandOut.
	Confirm bool          `json:",omitempty"`
	Record  record.Record `json:"-"`
}

// Ended is a lease that has ended without an answer.
type Ended struct {
	Lease uint64
	remote.End
}

// TakesAnswer reports whether the lease may still be answered, as when its message has been dropped or aborted.
func (e Ended) TakesAnswer() bool { return e.Status == remote.Done }

// Withdrawn is the End of a lease whose message has gone back to its group.
var Withdrawn = remote.End{Status: remote.EndReady, Released: true, Withdrawn: true}

// Result is the outcome of an Op that has failed, or has given its message up.
type Result struct {
	Op      int64
	Err     *Error `json:",omitempty"`
	GivenUp bool   `json:",omitempty"`
}
