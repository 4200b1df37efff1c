package remoting

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// A handler returns a request's response, nil for a plain success, or errLater
// if it has arranged for [conn.answer] to be called.
type handler func(*conn, *request) (*frame.Command, error)

var errLater = errors.New("answered later")

// handlers run on the connection's reader, and so in the order of arrival,
// except for the part that they pass to a lane.
var handlers = map[int32]handler{
	10:  handleSend,
	310: withLongNames(handleSend),
	320: withLongNames(handleSend),
	324: relays.run(handleReply),
	325: withLongNames(relays.run(handleReply)),
	36:  updates.run(handleSendBack),
	37:  updates.run(handleEndTransaction),
	370: updates.run(handleRecall),

	11:  handlePull,
	361: handlePull,
	12:  query(handleQueryByKey),
	33:  query(handleViewByOffset),

	14: handleGetOffset,
	15: handleSetOffset,
	29: query(handleOffsetAtTime),
	30: handleMaxOffset,
	31: handleMinOffset,
	32: query(handleEarliestTime),

	34: handleHeartbeat,
	35: handleUnregister,
	38: handleListMembers,
	41: handleLock,
	42: handleUnlock,
	46: handleCheckFilter,

	17:  updates.run(handleUpdateTopic),
	21:  query(handleTopicConfigs),
	105: handleRoute,
	106: handleClusterInfo,
	202: query(handleTopicStatus),
	206: query(handleListTopics),
	215: updates.run(handleDeleteTopic),
	216: handleDeleteRoute,
	224: query(handleTopicsOfCluster),
	305: handleSystemTopics,
	351: handleTopicConfig,

	100: updates.run(handlePutKey),
	101: handleGetKey,
	102: updates.run(handleDeleteKey),

	26:  handleBrokerConfig,
	28:  query(handleRuntimeInfo),
	200: updates.run(handleUpdateGroup),
	201: query(handleListGroups),
	203: query(handleConsumerConnections),
	204: query(handleProducerConnections),
	207: updates.run(handleDeleteGroup),
	208: query(handleProgress),
	222: query(handleResetOffsets),
	300: query(handleGroupsOfTopic),
	307: relays.run(handleRelay),
	309: relays.run(handleConsumeNow),
	317: query(handleAllProgress),
	328: query(handleAllProducers),
}

const kindSend, kindPull, kindReply = 10, 11, 324

// kindOf returns the one code that stands for all forms of a request.
func kindOf(code int32) int32 {
	switch code {
	case 310, 320:
		return kindSend
	case 361:
		return kindPull
	case 325:
		return kindReply
	}
	return code
}

func (c *conn) dispatch(r *request) {
	c.unanswered.Add(1)
	h, known := handlers[r.Code]
	if !known {
		h = handleUnknown
	} else if err := authenticate(c.opts.Credentials, r.Command); err != nil {
		c.answer(r, nil, err)
		return
	}
	if c.opts.Inject != nil {
		h = withFaults(h)
	}
	c.handle(r, h)
}

func handleUnknown(_ *conn, r *request) (*frame.Command, error) {
	return nil, refuse(codeUnsupported, "request type %d not supported", r.Code)
}

// handle runs h and answers, even if user code under h panics or ends the goroutine.
func (c *conn) handle(r *request, h handler) {
	returned := false
	defer func() {
		if returned {
			return
		}
		err := errors.New("code in the server's process called runtime.Goexit while handling the request")
		cause := recover()
		if cause != nil {
			err = fmt.Errorf("code in the server's process panicked while handling the request: %v", cause)
		}
		c.opts.Logger.Error("request failed", "client", c.remote, "code", r.Code, "error", err, "stack", string(debug.Stack()))
		c.answer(r, nil, err)
	}()
	response, err := h(c, r)
	returned = true
	if !errors.Is(err, errLater) {
		c.answer(r, response, err)
	}
}

// answer ends a request, once. It does not wait.
func (c *conn) answer(r *request, response *frame.Command, err error) {
	defer c.unanswered.Done()
	if err != nil {
		r.endRead()
		level := slog.LevelDebug
		if r.Flag&frame.Oneway != 0 && kindOf(r.Code) == kindSend {
			level = slog.LevelWarn // A message is lost, and its sender will not hear of it.
		}
		c.opts.Logger.Log(c.ctx, level, "request refused", "client", c.remote, "code", r.Code, "error", err)
		response = failure(err)
	}
	defer r.endRead()
	if r.fault.Disconnect {
		c.drop()
	}
	if r.Flag&frame.Oneway != 0 || r.fault.LoseResponse || r.fault.Disconnect {
		return
	}
	if response == nil {
		response = &frame.Command{}
	}
	if r.fault.reportsStored() && err == nil {
		response.Code = int32(r.fault.Code)
	}
	if err := c.respond(r, response); err != nil {
		_ = c.respond(r, failure(err)) // This one is short, so it fits.
		r.endRead()
		c.opts.Logger.Warn("response not sent", "client", c.remote, "code", r.Code, "error", err)
	}
}

func (c *conn) respond(r *request, response *frame.Command) error {
	response.Binary, response.Opaque, response.Flag = r.Binary, r.Opaque, frame.Response
	return c.post(response)
}
