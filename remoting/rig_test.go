package remoting_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

// These are request codes.
const (
	send, pull, queryKey, getOffset, setOffset, updateTopic  = 10, 11, 12, 14, 15, 17
	offsetAt, maxOffset, minOffset, earliest, view           = 29, 30, 31, 32, 33
	heartbeat, unregister, sendBack, endTransaction, members = 34, 35, 36, 37, 38
	checkTransaction, rebalance, lock, unlock, route         = 39, 40, 41, 42, 105
)

type fields = map[string]string

// rig is a server on an in-memory network, where its timers can run on fake time.
type rig struct {
	*testing.T
	broker *mq.Broker
	server *remoting.Server
	net    *pipes
}

func simulate(t *testing.T, opts remoting.Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, mqtest.New(t), opts)) })
}

func newRig(t *testing.T, b *mq.Broker, opts remoting.Options) *rig {
	r := &rig{T: t, broker: b, net: &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}}
	var err error
	r.server, err = remoting.ServeOn(b, r.net, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.server.Close()) })
	return r
}

type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.conns:
		return pipe{c}, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.closed) }); return nil }
func (p *pipes) Addr() net.Addr { return pipe{}.LocalAddr() }

type pipe struct{ net.Conn }

func (pipe) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9876} }
func (pipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 50000} }

func (r *rig) socket() net.Conn {
	near, far := net.Pipe()
	r.net.conns <- far
	r.Cleanup(func() { near.Close() })
	return near
}

func (r *rig) dial() *client { return newClient(r.T, r.socket()) }

func (r *rig) topic(name string, queues int) {
	require.NoError(r, r.broker.CreateTopic(r.Context(), name, mq.TopicOptions{Queues: queues}))
}

// produce sends through the native API.
func (r *rig) produce(opts mq.ProducerOptions, ms ...mq.Message) []mq.SendResult {
	p, err := r.broker.NewProducer(opts)
	require.NoError(r, err)
	defer p.Close()
	results, err := p.SendBatch(r.Context(), ms)
	require.NoError(r, err)
	return results
}

func (r *rig) stored(topic string) (bodies []string) {
	for _, record := range mqtest.Sent(r, r.broker, topic) {
		bodies = append(bodies, string(record.Body))
	}
	return bodies
}

// client speaks the protocol frame by frame.
type client struct {
	t      *testing.T
	speaks string // Its requests name this language.
	socket net.Conn
	opaque atomic.Int32
	calls  sync.Map            // It maps an opaque number to a chan *frame.Command.
	asked  chan *frame.Command // It receives the server's requests.
	gone   chan struct{}
}

func newClient(t *testing.T, socket net.Conn) *client {
	c := &client{t: t, speaks: "JAVA", socket: socket, asked: make(chan *frame.Command, 5000), gone: make(chan struct{})}
	go func() {
		defer close(c.gone)
		for {
			cmd, err := frame.Read(socket)
			if err != nil {
				return
			}
			if cmd.Flag&frame.Response == 0 {
				c.asked <- cmd
			} else if answer, ok := c.calls.Load(cmd.Opaque); ok {
				answer.(chan *frame.Command) <- cmd
			}
		}
	}()
	return c
}

func encode(t *testing.T, cmd *frame.Command) []byte {
	b, err := cmd.Append(nil)
	require.NoError(t, err)
	return b
}

func (c *client) write(b []byte) {
	_, err := c.socket.Write(b)
	require.NoError(c.t, err)
}

func (c *client) expect(opaque int32) chan *frame.Command {
	answer := make(chan *frame.Command, 1)
	c.calls.Store(opaque, answer)
	return answer
}

func (c *client) start(code int32, f fields, body string) chan *frame.Command {
	cmd := &frame.Command{Code: code, Language: c.speaks, Version: 409, Opaque: c.opaque.Add(1), Fields: f, Body: []byte(body)}
	answer := c.expect(cmd.Opaque)
	c.write(encode(c.t, cmd))
	return answer
}

func (c *client) call(code int32, f fields, body string) *frame.Command {
	return <-c.start(code, f, body)
}

func (c *client) ok(code int32, f fields, body string) *frame.Command {
	c.t.Helper()
	response := c.call(code, f, body)
	require.Zero(c.t, response.Code, response.Remark)
	return response
}

func (c *client) answer(request *frame.Command, code int32, body string) {
	c.write(encode(c.t, &frame.Command{Code: code, Opaque: request.Opaque, Flag: frame.Response, Body: []byte(body)}))
}

// notices returns the codes of the requests that the server has sent since the last look.
func (c *client) notices() (codes []int32) {
	for synctest.Wait(); len(c.asked) > 0; {
		codes = append(codes, (<-c.asked).Code)
	}
	return codes
}

func (c *client) connected() bool {
	synctest.Wait()
	select {
	case <-c.gone:
		return false
	default:
		return true
	}
}

// with returns f with some names and values more.
func with(f fields, pairs ...any) fields {
	f = maps.Clone(f)
	for i := 0; i < len(pairs); i += 2 {
		f[pairs[i].(string)] = fmt.Sprint(pairs[i+1])
	}
	return f
}

// to is a send to queue 0, with properties written "name=value".
func to(topic string, properties ...string) fields {
	return fields{
		"producerGroup": "p", "topic": topic, "defaultTopic": "TBW102", "defaultTopicQueueNums": "4", "queueId": "0",
		"sysFlag": "0", "bornTimestamp": "1", "flag": "0", "properties": strings.ReplaceAll(strings.Join(properties, "\x02"), "=", "\x01"),
	}
}

// at names group g's place on queue 0.
func at(topic string) fields { return fields{"consumerGroup": "g", "topic": topic, "queueId": "0"} }

// from is a pull that carries its own filter and does not wait.
func from(topic string, offset int) fields {
	return with(at(topic), "queueOffset", offset, "maxMsgNums", 32, "sysFlag", 4, "commitOffset", 0,
		"suspendTimeoutMillis", 15000, "subscription", "*", "subVersion", 0, "expressionType", "TAG")
}

// beat is the heartbeat of a push consumer in group g.
func beat(id, model, topic, filterType, filter string) string {
	return fmt.Sprintf(`{"clientID":%q,"consumerDataSet":[{"groupName":"g","consumeType":"CONSUME_PASSIVELY","messageModel":%q,`+
		`"consumeFromWhere":"CONSUME_FROM_LAST_OFFSET","subscriptionDataSet":[{"topic":%q,"expressionType":%q,"subString":%q,"subVersion":5},`+
		`{"topic":"%%RETRY%%g","subString":"*"}]}]}`, id, model, topic, filterType, filter)
}

func (c *client) join(id, topic string) {
	c.ok(heartbeat, nil, beat(id, "CLUSTERING", topic, "TAG", "*"))
}

func records(t testing.TB, body []byte) (all []mq.RawRecord) {
	for len(body) > 0 {
		var r mq.RawRecord
		size := binary.BigEndian.Uint32(body)
		require.NoError(t, r.UnmarshalBinary(body[:size]))
		all, body = append(all, r), body[size:]
	}
	return all
}

func bodies(t testing.TB, response *frame.Command) (all []string) {
	for _, r := range records(t, response.Body) {
		all = append(all, string(r.Body))
	}
	return all
}

func logOffset(t testing.TB, sent *frame.Command) int64 {
	offset, err := strconv.ParseInt(sent.Fields["msgId"][16:], 16, 64)
	require.NoError(t, err)
	return offset
}

// parse reads a JSON body, allowing the master's bare key.
func parse(t testing.TB, body []byte) (v map[string]any) {
	require.NoError(t, json.Unmarshal(bytes.ReplaceAll(body, []byte("{0:"), []byte(`{"0":`)), &v), string(body))
	return v
}
