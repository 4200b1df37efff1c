package remoting

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// Request describes a client's request to [Options.Inject].
type Request struct {
	// Code is RocketMQ's request code. A request with several forms always has
	// the code of the first: 10 for a send or batch, 11 for a pull, and 324 for a reply.
	Code int

	// Topics holds the topics that the request is about, sorted, with any
	// namespace. Only a heartbeat or a lock has more than one.
	Topics []string

	// Groups holds the producer and consumer groups that it names, in the same way.
	Groups []string
}

// Fault is what goes wrong with one request. In the zero value, nothing does.
type Fault struct {
	// Until delays the request until the channel is closed, and the other fields
	// apply then. No other request waits for it, so later ones overtake it. If
	// its connection ends first, it is not carried out.
	Until <-chan struct{}

	// Code is a response code to answer with, instead of carrying the request
	// out. The codes 10 to 12 say that a message was stored though something
	// timed out, so with those the request is carried out.
	Code int

	// Remark is the text that goes with a Code other than 10 to 12. The default
	// says that the fault was injected.
	Remark string

	// Disconnect closes the connection, instead of carrying the request out.
	Disconnect bool

	// LoseResponse carries the request out and sends no response. With
	// Disconnect, the connection closes once the request has been carried out.
	LoseResponse bool
}

func (f Fault) reportsStored() bool {
	return f.Code >= codeFlushTimeout && f.Code <= codeReplicaTimeout
}

// withFaults returns a handler that lets Options.Inject decide what becomes of a request for h.
func withFaults(h handler) handler {
	faulty := func(c *conn, r *request) (*frame.Command, error) {
		switch f := r.fault; {
		case f.Disconnect && !f.LoseResponse:
			c.drop()
			return nil, nil
		case f.Code != codeOK && !f.reportsStored():
			return injectedResponse(c, r), nil
		}
		return h(c, r)
	}
	return func(c *conn, r *request) (*frame.Command, error) {
		r.fault = c.opts.Inject(describe(c, r))
		if r.fault.Until == nil {
			return faulty(c, r)
		}
		return delays.run(func(c *conn, r *request) (*frame.Command, error) {
			select {
			case <-r.fault.Until:
				return faulty(c, r)
			case <-c.open.Done():
				return nil, c.open.Err()
			}
		})(c, r)
	}
}

func injectedResponse(c *conn, r *request) *frame.Command {
	response := &frame.Command{Code: int32(r.fault.Code), Remark: cmp.Or(r.fault.Remark, "this fault was injected")}
	if kindOf(r.Code) == kindPull {
		// With some codes a client moves to the offset in the response, which must be where it was.
		first, next, _ := c.bounds(r.queue())
		response.Fields = pullFields(r.int64("queueOffset"), first, next)
	}
	return response
}

// describe finds the topics and groups of a request. What it cannot read is left
// for the request's handler to refuse.
func describe(c *conn, r *request) Request {
	f := r.Fields
	topics := []string{cmp.Or(f["topic"], f["originTopic"], f["b"])}
	groups := []string{f["consumerGroup"], f["producerGroup"], f["group"], f["groupName"], f["a"]}
	switch r.Code {
	case 34:
		who, err := readHeartbeat(c, r)
		if err != nil {
			break
		}
		groups = slices.AppendSeq(groups, maps.Keys(who.producers))
		for group, m := range who.consumers {
			groups, topics = append(groups, group), slices.AppendSeq(topics, maps.Keys(m.topics))
		}
	case 37:
		probe := request{Command: r.Command}
		half, _ := c.log.ReadAt(probe.int64("commitLogOffset"))
		topics = append(topics, half.Property(record.PropRealTopic))
	case 41, 42, 46, 200:
		var body struct {
			ConsumerGroup, Group, GroupName string
			MQSet                           []queue
			SubscriptionData                subscription
		}
		_ = decodeBody(c, r, &body)
		groups = append(groups, body.ConsumerGroup, body.Group, body.GroupName)
		topics = append(topics, body.SubscriptionData.Topic)
		for _, q := range body.MQSet {
			topics = append(topics, q.Topic)
		}
	}
	return Request{Code: int(kindOf(r.Code)), Topics: nameSet(topics), Groups: nameSet(groups)}
}

// nameSet sorts names, and leaves out repeats and the empty name. It returns nil if none is left.
func nameSet(names []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
