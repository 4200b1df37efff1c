package cluster_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq/bridge/internal/cluster"
	"github.com/mq/mq/internal/rocketmq/frame"
)

type exchange struct{ request, response *frame.Command }

func recorded(t *testing.T, name string) exchange {
	data, err := os.ReadFile("testdata/exchanges.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var e struct {
			Name              string
			Request, Response []byte
		}
		require.NoError(t, json.Unmarshal(line, &e))
		if e.Name == name {
			request, err := frame.Read(bytes.NewReader(e.Request))
			require.NoError(t, err)
			response, err := frame.Read(bytes.NewReader(e.Response))
			require.NoError(t, err)
			return exchange{request, response}
		}
	}
	require.FailNow(t, "no such exchange", name)
	return exchange{}
}

// shape returns a request's code and version, and the names of its fields.
func shape(c *frame.Command) frame.Command {
	names := maps.Clone(c.Fields)
	for name := range names {
		names[name] = ""
	}
	return frame.Command{Code: c.Code, Language: c.Language, Version: c.Version, Flag: c.Flag, Fields: names}
}

// replay returns a client of a server that expects requests shaped like the
// recorded ones, in turn, and gives the recorded answers.
func replay(t *testing.T, exchanges ...exchange) (*cluster.Client, cluster.Queue) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if !assert.NoError(t, err) {
			return
		}
		t.Cleanup(func() { conn.Close() })
		for _, e := range exchanges {
			request, err := frame.Read(conn)
			if !assert.NoError(t, err) {
				return
			}
			assert.Equal(t, shape(e.request), shape(request))
			e.response.Opaque = request.Opaque
			encoded, err := e.response.Append(nil)
			assert.NoError(t, err)
			_, _ = conn.Write(encoded) // The client reports a failure.
		}
	}()
	addr := listener.Addr().String()
	c := cluster.New(cluster.Options{NameServers: []string{addr}, Group: "cg_pull_bravo", ID: "@l_bravo"})
	t.Cleanup(c.Close)
	return c, cluster.Queue{Topic: "T_bravo", Broker: "broker-a", Addr: addr}
}

func TestRoutesOfARealNameServer(t *testing.T) {
	several := recorded(t, "route")
	several.response.Body = []byte(`{"brokerDatas":[{"brokerAddrs":{2:"b2:1",1:"b1:1"},"brokerName":"b"},
		{"brokerAddrs":{"1":"a1:1","0":"a0:1"},"brokerName":"a"},{"brokerAddrs":{0:"c0:1"},"brokerName":"c"}],
		"queueDatas":[{"brokerName":"b","perm":4,"readQueueNums":1},{"brokerName":"a","perm":6,"readQueueNums":2},
		{"brokerName":"c","perm":2,"readQueueNums":1}]}`)
	c, _ := replay(t, recorded(t, "route"), recorded(t, "no route"), several)
	queues, err := c.Route(t.Context(), "t")
	require.NoError(t, err)
	assert.Equal(t, []cluster.Queue{{Topic: "t", Broker: "broker-a", ID: 0, Addr: "127.0.0.1:10911"}}, queues)
	_, err = c.Route(t.Context(), "t")
	assert.ErrorIs(t, err, cluster.ErrNoRoute)
	queues, err = c.Route(t.Context(), "t")
	require.NoError(t, err)
	assert.Equal(t, []cluster.Queue{{Topic: "t", Broker: "a", ID: 0, Addr: "a0:1"}, {Topic: "t", Broker: "a", ID: 1, Addr: "a0:1"}, {Topic: "t", Broker: "b", ID: 0, Addr: "b1:1"}}, queues)
}

func TestMembershipAndOffsetsAtARealBroker(t *testing.T) {
	c, q := replay(t, recorded(t, "heartbeat"), recorded(t, "members"), recorded(t, "offset"), recorded(t, "offset at"), recorded(t, "commit"))
	members, err := c.Join(t.Context(), q.Addr, []string{q.Topic})
	require.NoError(t, err)
	assert.Equal(t, []string{"@l_bravo"}, members)
	offset, err := c.Offset(t.Context(), q)
	require.NoError(t, err)
	assert.Zero(t, offset)
	offset, err = c.OffsetAt(t.Context(), q, 1798194865108)
	require.NoError(t, err)
	assert.EqualValues(t, 5, offset)
	assert.NoError(t, c.Commit(t.Context(), q, 0))
}

// This spells out a claim's form in the cluster, which must go on being understood.
func TestAClaimIsReadFromTwoOffsets(t *testing.T) {
	to, from, static := recorded(t, "offset"), recorded(t, "offset"), recorded(t, "offset")
	to.response.Fields["offset"], from.response.Fields["offset"] = "3298534883337", "4"
	static.response.Code = 501
	c, q := replay(t, to, from, recorded(t, "offset"), static)
	for _, want := range []cluster.Claim{{Holder: 3, From: 4, To: 9}, {}, {}} {
		claim, err := c.Claim(t.Context(), q)
		require.NoError(t, err)
		assert.Equal(t, want, claim)
	}
}

func TestPullsFromARealBroker(t *testing.T) {
	type outcome struct {
		records int
		next    int64
		more    bool
	}
	for name, want := range map[string]outcome{
		"found": {2, 2, true}, "offset moved": {0, 6, false}, "pull again": {0, 8, false}, "no new message": {0, 8, false},
	} {
		c, q := replay(t, recorded(t, name))
		pulled, err := c.Pull(t.Context(), q, 0, true)
		require.NoError(t, err, name)
		assert.Equal(t, want, outcome{len(pulled.Records), pulled.Next, pulled.Next < pulled.End}, name)
	}
}

func TestAPullStopsBeforeADamagedRecord(t *testing.T) {
	second, first := recorded(t, "found"), recorded(t, "found")
	second.response.Body = second.response.Body[:len(second.response.Body)-1]
	first.response.Body = first.response.Body[:3]
	c, q := replay(t, second, first)
	pulled, err := c.Pull(t.Context(), q, 0, true)
	require.NoError(t, err)
	assert.Len(t, pulled.Records, 1)
	assert.EqualValues(t, 1, pulled.Next)
	_, err = c.Pull(t.Context(), q, 1, true)
	assert.ErrorContains(t, err, "the broker's record is damaged")
}

func TestMembersDivideQueuesAsRocketMQsClientsDo(t *testing.T) {
	members := []string{"a", "b", "c"}
	for count, want := range map[int][][]int{2: {{0}, {1}, nil}, 3: {{0}, {1}, {2}}, 8: {{0, 1, 2}, {3, 4, 5}, {6, 7}}} {
		var queues []cluster.Queue
		for id := range count {
			queues = append(queues, cluster.Queue{ID: id})
		}
		got := make([][]int, len(members))
		for _, member := range members {
			for _, q := range cluster.New(cluster.Options{ID: member}).Share(queues, members) {
				i := slices.Index(members, member)
				got[i] = append(got[i], q.ID)
			}
		}
		assert.Equal(t, want, got)
	}
}
