package bridge_test

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
)

const mayWait = "6" // This is the sysFlag of a pull that a broker may hold.

// javaBroker is a name server and broker with one queue. It does what a Java
// broker does and package remoting does not.
type javaBroker struct {
	addr string

	mu           sync.Mutex
	records      [][]byte
	first        int               // The records before this offset have been deleted.
	offset       string            // This is the group's.
	others       map[string]string // These are the group's offsets in queues that the topic lacks.
	member       string
	heartbeats   int
	lists        int // It counts the requests for the group's members.
	waitingPulls int // It counts the pulls that may be held.
	// Another member of the group names other topics, so each heartbeat changes the group's.
	contested bool
	// If this is set, the broker hangs up after the next pull, and then has these records.
	restartsWith [][]byte
	// If this is set, a pull at the queue's end is held until it gets a value.
	wake chan struct{}
	held int // It counts those pulls.
	// If this is set, the next pull is told only to go to the group's offset, as by a 5.x broker.
	reset bool
}

func (b *javaBroker) start(t *testing.T) *javaBroker {
	b.others = map[string]string{}
	b.addr = listen(t, b.serve)
	return b
}

func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { serve(conn); conn.Close() }()
		}
	}()
	return listener.Addr().String()
}

func (b *javaBroker) serve(conn net.Conn) {
	write := func(c frame.Command) {
		encoded, _ := c.Append(nil)
		_, _ = conn.Write(encoded)
	}
	for {
		request, err := frame.Read(conn)
		if err != nil {
			return
		}
		respond := func() {
			response := b.answer(request)
			response.Flag, response.Opaque = frame.Response, request.Opaque
			write(response)
		}
		if b.holds(request) {
			go func() { <-b.wake; respond() }()
			continue
		}
		respond()
		if request.Code == 34 && b.contested {
			write(frame.Command{Code: 40, Flag: frame.Oneway})
		}
		if request.Code == 11 && b.restart() {
			return
		}
	}
}

func (b *javaBroker) holds(request *frame.Command) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.wake == nil || request.Fields["sysFlag"] != mayWait || request.Fields["queueOffset"] != strconv.Itoa(len(b.records)) {
		return false
	}
	b.held++
	return true
}

func (b *javaBroker) restart() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.restartsWith == nil {
		return false
	}
	b.records, b.restartsWith, b.member = b.restartsWith, nil, ""
	return true
}

func (b *javaBroker) answer(request *frame.Command) (response frame.Command) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch request.Code {
	case 105:
		if request.Fields["topic"] != topic {
			return frame.Command{Code: 17}
		}
		response.Body = fmt.Appendf(nil, `{"brokerDatas":[{"brokerAddrs":{0:%q},"brokerName":"b"}],
			"queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":1}]}`, b.addr)
	case 34:
		var heartbeat struct{ ClientID string }
		_ = json.Unmarshal(request.Body, &heartbeat)
		b.member = heartbeat.ClientID
		b.heartbeats++
	case 38:
		b.lists++
		if b.member == "" {
			return frame.Command{Code: 1, Remark: "no consumer for this group"}
		}
		response.Body = fmt.Appendf(nil, `{"consumerIdList":[%q]}`, b.member)
	case 14:
		offset := b.offset
		if queue := request.Fields["queueId"]; queue != "0" {
			offset = b.others[queue]
		}
		if offset == "" {
			return frame.Command{Code: 22}
		}
		response.Fields = map[string]string{"offset": offset}
	case 15:
		if queue := request.Fields["queueId"]; queue != "0" {
			b.others[queue] = request.Fields["commitOffset"]
		} else if !b.reset {
			b.offset = request.Fields["commitOffset"]
		}
	case 29:
		response.Fields = map[string]string{"offset": "0"}
	case 11:
		if request.Fields["sysFlag"] == mayWait {
			b.waitingPulls++
		}
		return b.pull(request)
	}
	return response
}

func (b *javaBroker) pull(request *frame.Command) (response frame.Command) {
	offset, _ := strconv.Atoi(request.Fields["queueOffset"])
	end := strconv.Itoa(len(b.records))
	response.Fields = map[string]string{"nextBeginOffset": end, "minOffset": strconv.Itoa(b.first), "maxOffset": end, "suggestWhichBrokerId": "0"}
	switch {
	case b.reset:
		b.reset, response.Code, response.Fields["nextBeginOffset"] = false, 21, b.offset
	case offset < b.first:
		response.Code, response.Fields["nextBeginOffset"] = 21, strconv.Itoa(b.first)
	case offset > len(b.records):
		response.Code = 21
	case offset == len(b.records):
		response.Code = 19
	default:
		const perPull = 4
		wanted, _ := strconv.Atoi(request.Fields["maxMsgNums"])
		next := min(offset+min(wanted, perPull), len(b.records))
		response.Fields["nextBeginOffset"] = strconv.Itoa(next)
		for _, r := range b.records[offset:next] {
			response.Body = append(response.Body, r...)
		}
	}
	return response
}

// fill replaces the queue's records.
func (b *javaBroker) fill(t *testing.T, name string, from, count int) {
	b.locked(func() { b.records, b.first = encodedSeries(t, name, from, count), 0 })
}

func encodedSeries(t *testing.T, name string, from, count int) [][]byte {
	return encoded(t, series(name, from, count)...)
}

// encoded returns the records of a queue that has these entries.
func encoded(t *testing.T, entries ...mq.Entry) (records [][]byte) {
	for i, e := range entries {
		e.QueueOffset = int64(i)
		record, err := e.AppendBinary(nil)
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func (b *javaBroker) locked(fn func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fn()
}

func (b *javaBroker) awaitOffset(t *testing.T, want string) {
	t.Helper()
	await(t, "offset "+want, func() (reached bool) {
		b.locked(func() { reached = b.offset == want })
		return reached
	})
}

// awaitPulls returns once a mirror has found its place, and read to the queue's end.
func (b *javaBroker) awaitPulls(t *testing.T) {
	t.Helper()
	b.locked(func() { b.waitingPulls = 0 })
	await(t, "a pull", func() (pulled bool) {
		b.locked(func() { pulled = b.waitingPulls > 1 && b.offset == strconv.Itoa(len(b.records)) })
		return pulled
	})
}

func (b *javaBroker) options() bridge.Options {
	return bridge.Options{NameServers: []string{b.addr}, Group: "a", Mirror: topics}
}

func TestMirrorReadsATopicThatIsMadeAnewBetweenTwoPulls(t *testing.T) {
	t.Parallel()
	broker, local := new(javaBroker).start(t), mqtest.New(t)
	broker.fill(t, "old", 0, 5)
	start(t, local, broker.options())
	broker.awaitOffset(t, "5")
	broker.fill(t, "new", 100, 3)
	broker.awaitOffset(t, "3")
	assert.Equal(t, 8, total(t, local))
}

func TestMirrorNoticesARestartBetweenTwoPulls(t *testing.T) {
	t.Parallel()
	broker, local := new(javaBroker).start(t), mqtest.New(t)
	broker.fill(t, "old", 0, 5)
	start(t, local, broker.options())
	broker.awaitOffset(t, "5")
	broker.locked(func() { broker.restartsWith = encodedSeries(t, "new", 100, 7) })
	broker.awaitOffset(t, "7")
	assert.Equal(t, 12, total(t, local))
}

func TestMirrorStoresWhatComesBeforeADamagedRecord(t *testing.T) {
	t.Parallel()
	broker, local := new(javaBroker).start(t), mqtest.New(t)
	broker.fill(t, "m", 0, 5)
	const bodyCRC = 8
	broker.locked(func() { broker.records[3][bodyCRC+3]++ })
	r := start(t, local, broker.options())
	r.awaitLog(t, "offset 3: the broker's record is damaged", 1)
	assert.Equal(t, 3, total(t, local))

	// The group is moved past it, although the last record that was stored is now damaged too.
	broker.locked(func() {
		broker.records[2][bodyCRC+3]++
		broker.offset = "4"
	})
	broker.awaitOffset(t, "5")
	assert.Equal(t, 4, total(t, local))
}

// observation is how long a test watches for requests that should not come.
const observation = 500 * time.Millisecond

func TestMirrorDoesNotAnswerANoticeWithAHeartbeat(t *testing.T) {
	t.Parallel()
	broker := (&javaBroker{contested: true}).start(t)
	start(t, mqtest.New(t), broker.options())
	await(t, "the notice to be followed", func() (followed bool) {
		broker.locked(func() { followed = broker.lists >= 2 })
		return followed
	})
	time.Sleep(observation)
	broker.locked(func() { assert.Less(t, broker.heartbeats, 5) })
}

func TestMirrorJoinsAgainABrokerThatHasForgottenIt(t *testing.T) {
	t.Parallel()
	broker := new(javaBroker).start(t)
	broker.fill(t, "m", 0, 1)
	r := start(t, mqtest.New(t), broker.options())
	broker.awaitOffset(t, "1")
	broker.locked(func() { broker.member = "" })
	await(t, "a heartbeat", func() (joined bool) {
		broker.locked(func() { joined = broker.member != "" })
		return joined
	})
	assert.NotContains(t, r.logged(), heldUp)
}

// A proxy in front of a server that is down accepts a connection and then ends it.
func TestMirrorDoesNotSpinOnAServerThatHangsUp(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	away := listen(t, func(net.Conn) { dials.Add(1) })
	r := start(t, mqtest.New(t), bridge.Options{NameServers: []string{away}, Group: "a", Mirror: topics})
	r.awaitLog(t, heldUp, 1)
	time.Sleep(observation)
	assert.Less(t, dials.Load(), int32(30))
}
