package mqtest_test

import (
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
)

// client speaks RocketMQ's protocol frame by frame. The interop module has the tests with a real one.
type client struct {
	t      testing.TB
	socket net.Conn
}

type fields = map[string]string

func dial(t testing.TB, addr string) *client {
	socket, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	return &client{t, socket}
}

func (c *client) write(kind mqtest.Kind, f fields) { c.writeBody(kind, f, "body") }

func (c *client) writeBody(kind mqtest.Kind, f fields, body string) {
	encoded, err := (&frame.Command{Code: int32(kind), Fields: f, Body: []byte(body)}).Append(nil)
	require.NoError(c.t, err)
	_, err = c.socket.Write(encoded)
	require.NoError(c.t, err)
}

// read returns the next response, and skips the server's own requests.
func (c *client) read() *frame.Command {
	for {
		cmd, err := frame.Read(c.socket)
		require.NoError(c.t, err)
		if cmd.Flag&frame.Response != 0 {
			return cmd
		}
	}
}

func (c *client) call(kind mqtest.Kind, f fields) *frame.Command {
	c.write(kind, f)
	return c.read()
}

// to is a send to queue 0, with properties written "name=value".
func to(topic string, properties ...string) fields {
	return fields{
		"producerGroup": "shop", "topic": topic, "defaultTopic": "TBW102", "queueId": "0", "sysFlag": "0", "bornTimestamp": "1", "flag": "0",
		"properties": strings.ReplaceAll(strings.Join(properties, "\x02"), "=", "\x01"),
	}
}

func (c *client) send(topic string, properties ...string) *frame.Command {
	return c.call(mqtest.Send, to(topic, properties...))
}

// pull asks for one order, and reports that all before done are finished.
func (c *client) pull(group string, offset, done int) *frame.Command {
	return c.call(mqtest.Pull, fields{
		"consumerGroup": group, "topic": "orders", "queueId": "0", "queueOffset": fmt.Sprint(offset), "maxMsgNums": "1",
		"sysFlag": "5", "commitOffset": fmt.Sprint(done), "subscription": "*", "expressionType": "TAG",
	})
}

// about adds the offsets of a message that was sent to f.
func (c *client) about(sent *frame.Command, f fields) fields {
	offset, err := strconv.ParseInt(sent.Fields["msgId"][16:], 16, 64)
	require.NoError(c.t, err)
	maps.Copy(f, fields{"offset": fmt.Sprint(offset), "commitLogOffset": fmt.Sprint(offset), "tranStateTableOffset": sent.Fields["queueOffset"]})
	return f
}
