package remoting

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// This is what the server says of itself. Clients gate features on the version: 409 is RocketMQ 4.9.8.
const (
	language    = "GO"
	version     = 409
	brokerName  = "broker-a"
	clusterName = "DefaultCluster"
	region      = "DefaultRegion"
)

// These are the response codes.
const (
	codeOK                = 0
	codeError             = 1
	codeBusy              = 2
	codeUnsupported       = 3
	codeFlushTimeout      = 10
	codeReplicaTimeout    = 12
	codeIllegalMessage    = 13
	codeUnavailable       = 14
	codeNoPermission      = 16
	codeNoTopic           = 17
	codeNoNewMessage      = 19
	codePullAgain         = 20
	codeOffsetMoved       = 21
	codeNotFound          = 22
	codeBadFilter         = 23
	codeNoSubscription    = 24
	codeStaleSubscription = 25
	codeNoGroup           = 26
	codeNoFilterData      = 27
	codeConsumerOffline   = 206
	codeIllegalOperation  = 604
)

// These are the codes of the requests that a server originates.
const (
	askCheckTransaction = 39
	askRebalance        = 40
	askResetOffsets     = 220
	askTakeReply        = 326
)

// refusal is an error with its response code.
type refusal struct {
	code   int32
	remark string
}

func (r *refusal) Error() string { return r.remark }

func refuse(code int32, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func isRefusal(err error, code int32) bool {
	var r *refusal
	return errors.As(err, &r) && r.code == code
}

// failure is the response that reports err.
func failure(err error) *frame.Command {
	// An error may quote the request, which may be large.
	response := &frame.Command{Code: codeError, Remark: fmt.Sprintf("%.1000s", err)}
	var r *refusal
	switch {
	case errors.As(err, &r):
		response.Code = r.code
	case errors.As(err, new(conflict)):
		response.Code = codeBadFilter
	case errors.Is(err, mq.ErrFull), errors.Is(err, mq.ErrClosed), errors.Is(err, mq.ErrFailed):
		response.Code = codeUnavailable
	case errors.Is(err, context.Canceled):
		response.Code, response.Remark = codeUnavailable, "the connection is closing"
	}
	return response
}

func isTrue(s string) bool {
	b, _ := strconv.ParseBool(s)
	return b
}

// dataVersion stamps a table of settings. It is always new, so that nobody keeps an old table.
func dataVersion() object { return object{"timestamp": time.Now().UnixMilli(), "counter": 0} }

type fields = map[string]string

func decimal[N ~int32 | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// object is a JSON object in a response.
type object = map[string]any

func jsonResponse(body object) (*frame.Command, error) {
	b, err := json.Marshal(body)
	return &frame.Command{Body: b}, err
}

// queue is RocketMQ's MessageQueue.
type queue struct {
	Broker string `json:"brokerName"`
	ID     int32  `json:"queueId"`
	Topic  string `json:"topic"`
}

// offsetTable writes a map keyed by queue as Java does, with objects for keys. That is not JSON.
type offsetTable []byte

func (t *offsetTable) add(q queue, value string) {
	if len(*t) > 0 {
		*t = append(*t, ',')
	}
	*t = fmt.Appendf(*t, `{"brokerName":%q,"queueId":%d,"topic":%q}:%s`, q.Broker, q.ID, q.Topic, value)
}

func (t offsetTable) body() []byte { return fmt.Appendf(nil, `{"offsetTable":{%s}}`, []byte(t)) }
