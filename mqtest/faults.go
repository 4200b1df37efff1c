package mqtest

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/remoting"
)

// FailSends shows every send to fail, whether from a Producer or a RocketMQ
// client, until stop is called or the test ends. A send for which it returns an
// error is not stored, and fails with that error. Calls of fail may overlap, as
// the sends do. The broker must come from [New].
//
// A RocketMQ client gets ErrInvalid and ErrTooLarge as code 13, which fails its send. It gets ErrFull,
// ErrClosed and ErrFailed as 14 and any other error as 1, and tries a synchronous send again after those.
func FailSends(t testing.TB, b *mq.Broker, fail func(mq.Record) error) (stop func()) {
	t.Helper()
	stop = requireState(t, "FailSends", b).sendRules.add(fail)
	t.Cleanup(stop)
	return stop
}

// intercept is a broker's Intercept: strict topics, the rules of FailSends, and then the caller's own.
func (s *state) intercept(r mq.Record) error {
	if b := s.strict.Load(); b != nil {
		if err := checkExists(b, r.Topic); err != nil {
			return err
		}
	}
	for _, fail := range s.sendRules.all() {
		if err := fail(r); err != nil {
			return err
		}
	}
	if s.ownIntercept != nil {
		return s.ownIntercept(r)
	}
	return nil
}

// Kind is a kind of request, by RocketMQ's request code. Any [remoting.Request] Code will do.
type Kind int

// These are the kinds that tests most often choose.
const (
	Send           Kind = 10  // A producer sends a message or a batch.
	Pull           Kind = 11  // A consumer asks for messages.
	Heartbeat      Kind = 34  // A client names its groups.
	SendBack       Kind = 36  // A consumer asks for a retry.
	EndTransaction Kind = 37  // A producer commits or rolls back.
	Route          Kind = 105 // A client asks where a topic is.
)

// Requests chooses the requests that meet all its fields. The zero value chooses all.
type Requests struct {
	// Kind is their kind. Zero means any.
	Kind Kind
	// Topic is a topic that they are about, with any namespace. Empty means any.
	Topic string
	// Group is a producer or consumer group that they name. Empty means any.
	Group string
	// Times limits the choice to the first so many. Zero means no limit.
	Times int
}

// validate refuses a choice that no request would meet, since its test would pass without the fault.
func (which Requests) validate() error {
	const reply Kind = 324
	firstForm := map[Kind]Kind{310: Send, 320: Send, 361: Pull, 325: reply}[which.Kind]
	switch {
	case which.Times < 0:
		return fmt.Errorf("the number of Times is %d, and must not be negative", which.Times)
	case firstForm != 0:
		return fmt.Errorf("code %d is one form of a request; use Kind %d, which chooses all its forms", which.Kind, firstForm)
	case slices.Contains([]Kind{39, 40, 220, 326}, which.Kind):
		return fmt.Errorf("code %d is a request that the server sends, and only those of clients can fail", which.Kind)
	}
	return nil
}

func (which Requests) matches(r remoting.Request) bool {
	return (which.Kind == 0 || int(which.Kind) == r.Code) &&
		(which.Topic == "" || slices.Contains(r.Topics, which.Topic)) &&
		(which.Group == "" || slices.Contains(r.Groups, which.Group))
}

// FailRequests gives a fault to the chosen requests of RocketMQ clients, until
// stop is called or the test ends. Of several rules that choose a request, the
// oldest applies. The broker must come from [New], and be served by this package.
func FailRequests(t testing.TB, b *mq.Broker, which Requests, fault remoting.Fault) (stop func()) {
	t.Helper()
	check(t, "FailRequests", which.validate())
	if fault == (remoting.Fault{Remark: fault.Remark}) {
		t.Fatalf("mqtest.FailRequests: nothing goes wrong in this Fault; set its Code, Until, Disconnect or LoseResponse")
	}
	var seen atomic.Int64
	stop = requireState(t, "FailRequests", b).requestRules.add(func(r remoting.Request) remoting.Fault {
		if !which.matches(r) {
			return remoting.Fault{}
		}
		n := seen.Add(1)
		if which.Times > 0 && n > int64(which.Times) {
			return remoting.Fault{}
		}
		return fault
	})
	t.Cleanup(stop)
	return stop
}

// inject is a server's Inject: strict topics, the rules of FailRequests, and then own, which may be nil.
func (s *state) inject(r remoting.Request, own func(remoting.Request) remoting.Fault) remoting.Fault {
	if b := s.strict.Load(); b != nil {
		if fault := strictFault(b, r); fault.Code != 0 {
			return fault
		}
	}
	for _, rule := range s.requestRules.all() {
		fault := rule(r)
		if fault != (remoting.Fault{}) {
			return fault
		}
	}
	if own != nil {
		return own(r)
	}
	return remoting.Fault{}
}
