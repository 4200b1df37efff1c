package remoting_test

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

var none remoting.Options

func TestListenRefusesUnsafeOptions(t *testing.T) {
	b := mqtest.New(t)
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		_, err := remoting.Listen(b, addr, none)
		assert.ErrorIs(t, err, mq.ErrInvalid)
		assert.ErrorContains(t, err, "needs Credentials or Insecure")
	}
	for _, opts := range []remoting.Options{
		{Credentials: map[string]string{"key": ""}}, {CheckInterval: -1}, {DelayLevels: []time.Duration{1, -1}},
		{Advertise: netip.MustParseAddrPort("0.0.0.0:9876")}, {Advertise: netip.MustParseAddrPort("127.0.0.1:0")},
	} {
		_, err := remoting.Listen(b, "", opts)
		assert.ErrorIs(t, err, mq.ErrInvalid)
	}
	everywhere := &net.TCPAddr{}
	assert.NoError(t, remoting.Allow(remoting.Options{Insecure: true}, everywhere))
	assert.NoError(t, remoting.Allow(remoting.Options{Credentials: map[string]string{"key": "secret"}}, everywhere))
}

func TestListenRefusesAReadOnlyBroker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mq.db")
	b, err := mq.Open(path, mq.Options{UnsafeNoSync: true})
	require.NoError(t, err)
	require.NoError(t, b.Close())
	b, err = mq.Open(path, mq.Options{ReadOnly: true})
	require.NoError(t, err)
	defer b.Close()
	_, err = remoting.Listen(b, "", none)
	assert.ErrorIs(t, err, mq.ErrInvalid)
	assert.ErrorContains(t, err, "read-only")
}

// The Go client writes its last offsets and leaves without reading the answers.
func TestFramesAreHandledAfterTheClientLeaves(t *testing.T) {
	b := mqtest.New(t)
	socket, err := net.Dial("tcp", mqtest.Serve(t, b))
	require.NoError(t, err)
	defer socket.Close()
	var joined []byte
	for i := range 200 {
		joined = append(joined, encode(t, &frame.Command{Code: send, Binary: i%2 == 0, Fields: to("t"), Body: []byte("x")})...)
	}
	_, err = socket.Write(joined)
	require.NoError(t, err)
	require.NoError(t, socket.(*net.TCPConn).CloseWrite())
	for i := range 200 {
		response, err := frame.Read(socket)
		require.NoError(t, err)
		assert.Equal(t, i%2 == 0, response.Binary)
		assert.Equal(t, fmt.Sprint(i), response.Fields["queueOffset"])
	}
	_, err = frame.Read(socket)
	assert.ErrorIs(t, err, io.EOF)
}

func TestOnewayAndUnknownRequests(t *testing.T) {
	simulate(t, none, func(r *rig) {
		c := r.dial()
		silence := c.expect(-1)
		c.write(encode(r.T, &frame.Command{Code: send, Opaque: -1, Flag: frame.Oneway, Fields: to("t"), Body: []byte("x")}))
		c.write(encode(r.T, &frame.Command{Code: 999, Opaque: -1, Flag: frame.Oneway}))
		c.write(encode(r.T, &frame.Command{Opaque: 77, Flag: frame.Response}))
		assert.EqualValues(r, 3, c.call(999, nil, "").Code)
		assert.EqualValues(r, 3, c.call(200050, nil, "").Code, "5.x has codes beyond 16 bits")
		assert.Equal(r, []string{"x"}, r.stored("t"))
		synctest.Wait()
		assert.Empty(r, silence)
	})
}

func TestEveryCodeSurvivesBadFields(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		good := with(from("t", 0), "group", "g", "groupName", "g", "offset", 0, "delayLevel", 0, "timestamp", 0, "clientId", "c",
			"key", "k", "maxNum", 1, "beginTimestamp", 0, "endTimestamp", 1, "perm", 6, "readQueueNums", 1, "writeQueueNums", 1,
			"commitOrRollback", 8, "commitLogOffset", 0, "tranStateTableOffset", 0, "reconsumeTimes", 0)
		maps.Copy(good, to("t"))
		names, random := slices.Sorted(maps.Keys(good)), rand.New(rand.NewPCG(1, 2))
		bad := []string{"", "-1", "2147483647", "-9223372036854775808", "\x00é"}
		for code := range int32(370) {
			if c.call(code, nil, "").Code == 3 {
				continue
			}
			for _, body := range []string{"null", "[", `{"clientID":"c","consumerDataSet":[null,{"groupName":"g","subscriptionDataSet":[null]}]}`} {
				c.call(code, good, body)
			}
			for range 20 {
				f := good
				for range 3 {
					f = with(f, names[random.IntN(len(names))], bad[random.IntN(len(bad))])
				}
				c.call(code, f, "x")
				c.notices()
			}
		}
		c.ok(send, to("after"), "still serving")
	})
}

func TestBadFramesCloseOnlyTheirConnection(t *testing.T) {
	simulate(t, none, func(r *rig) {
		bystander := r.dial()
		for _, bad := range []string{"\x01\x00\x00\x00", "\xff\xff\xff\xff", "GET / HTTP/1.1\r\n", "\x00\x00\x00\x05\x00\x00\x00\x01{"} {
			c := r.dial()
			c.write([]byte(bad))
			assert.False(r, c.connected(), "%q", bad)
		}
		bystander.ok(send, to("t"), "x")
	})
}

func TestStalledAndIdleConnectionsClose(t *testing.T) {
	simulate(t, none, func(r *rig) {
		stalled, idle, busy := r.dial(), r.dial(), r.dial()
		stalled.write([]byte{0, 0, 1})
		time.Sleep(29 * time.Second)
		assert.True(r, stalled.connected())
		time.Sleep(2 * time.Second)
		assert.False(r, stalled.connected())

		busy.ok(route, at("TBW102"), "")
		time.Sleep(88 * time.Second)
		assert.True(r, idle.connected())
		time.Sleep(2 * time.Second)
		assert.False(r, idle.connected())
		assert.True(r, busy.connected())
	})
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	simulate(t, none, func(r *rig) {
		bystander := r.dial()
		bystander.ok(send, to("t"), strings.Repeat("x", 1<<20))
		deaf, request := r.socket(), encode(r.T, &frame.Command{Code: pull, Fields: from("t", 0)})
		start := time.Now()
		taken := 0
		for ; ; taken++ {
			if _, err := deaf.Write(request); err != nil {
				break
			}
			synctest.Wait()
		}
		assert.Less(r, taken, 10)
		assert.Equal(r, 30*time.Second, time.Since(start))
		assert.Len(r, bodies(r, bystander.ok(pull, from("t", 0), "")), 1)
	})
}

func TestConnectionLimit(t *testing.T) {
	simulate(t, none, func(r *rig) {
		first := r.dial()
		for range remoting.MaxConns - 1 {
			r.socket()
		}
		assert.False(r, r.dial().connected())
		first.socket.Close()
		synctest.Wait()
		r.dial().ok(send, to("t"), "x")
	})
}

func TestHeldPullsAreBoundedAndDoNotStarveSends(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		r.server.LimitPulls(80) // A connection gets 20, and a padded pull counts twice.
		wait, padding := with(from("t", 0), "sysFlag", 6), strings.Repeat(" ", 4<<10)
		var held []chan *frame.Command
		var c *client
		for range 4 {
			c = r.dial()
			for range 10 {
				held = append(held, c.start(pull, wait, padding))
			}
			busy := c.call(pull, wait, "")
			assert.EqualValues(r, 2, busy.Code)
			assert.Contains(r, busy.Remark, "this connection")
		}
		assert.Contains(r, r.dial().call(pull, wait, "").Remark, "the server has too many")

		c.ok(send, to("t"), "x")
		for _, answer := range held {
			require.Equal(r, []string{"x"}, bodies(r, <-answer))
		}
		c.ok(pull, wait, "")
	})
}

func TestCloseAnswersHeldPulls(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c, deaf := r.dial(), r.socket()
		held := c.start(pull, with(from("t", 0), "sysFlag", 6), "")
		_, err := deaf.Write(encode(r.T, &frame.Command{Code: 999}))
		require.NoError(r, err)
		synctest.Wait()
		start := time.Now()
		require.NoError(r, r.server.Close())
		assert.Equal(r, time.Second, time.Since(start))
		assert.EqualValues(r, 14, (<-held).Code)
		assert.False(r, c.connected())
		assert.NoError(r, r.broker.Flush(r.Context()))
	})
}

func TestClosedBrokerIsUnavailable(t *testing.T) {
	simulate(t, none, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		held := c.start(pull, with(from("t", 0), "sysFlag", 6), "")
		synctest.Wait()
		require.NoError(r, r.broker.Close())
		assert.EqualValues(r, 14, (<-held).Code)
		assert.EqualValues(r, 14, c.call(send, to("t"), "x").Code)
	})
}

func TestAdvertise(t *testing.T) {
	for addr, idPrefix := range map[string]string{
		"127.0.0.9:258": "7F00000900000102",
		"[::1]:258":     "0000000000000000000000000000000100000102",
	} {
		host := netip.MustParseAddrPort(addr)
		simulate(t, remoting.Options{Advertise: host}, func(r *rig) {
			c := r.dial()
			assert.Regexp(r, "^"+idPrefix+"[0-9A-F]{16}$", c.ok(send, to("t"), "x").Fields["msgId"])
			assert.Contains(r, string(c.ok(route, at("t"), "").Body), `{0:"`+addr+`"}`)
			assert.Equal(r, host, records(r, c.ok(pull, from("t", 0), "").Body)[0].StoreHost)
		})
	}
}

func TestSignatures(t *testing.T) {
	sign := func(secret, data string) string {
		mac := hmac.New(sha1.New, []byte(secret))
		mac.Write([]byte(data))
		return base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	simulate(t, remoting.Options{Credentials: map[string]string{"key": "secret"}}, func(r *rig) {
		r.topic("t", 1)
		c := r.dial()
		f := fields{"AccessKey": "key", "queueId": "0", "topic": "t"}
		for name, test := range map[string]struct {
			fields fields
			code   int32
		}{
			"signed":           {with(f, "Signature", sign("secret", "key0tbody")), 0},
			"token signed":     {with(f, "SecurityToken", "T", "Signature", sign("secret", "keyT0tbody")), 0},
			"token left out":   {with(f, "SecurityToken", "T", "Signature", sign("secret", "key0tbody")), 0},
			"query left out":   {with(f, "_UNIQUE_KEY_QUERY", "true", "Signature", sign("secret", "key0tbody")), 0},
			"unsigned":         {at("t"), 1},
			"no signature":     {f, 1},
			"wrong secret":     {with(f, "Signature", sign("other", "key0tbody")), 1},
			"unknown key":      {with(f, "AccessKey", "who", "Signature", sign("", "who0tbody")), 1},
			"field altered":    {with(f, "topic", "u", "Signature", sign("secret", "key0tbody")), 1},
			"body not covered": {with(f, "Signature", sign("secret", "key0t")), 1},
		} {
			assert.Equal(r, test.code, c.call(maxOffset, test.fields, "body").Code, name)
		}

		// What needs no signature changes nothing.
		assert.Contains(r, c.call(100, fields{"namespace": "n", "key": "k", "value": "v"}, "").Remark, "not signed")
		c.ok(216, at("t"), "")
		c.ok(route, at("%RETRY%g"), "")
		assert.JSONEq(r, `{"topicList":["DefaultCluster","TBW102","broker-a","t"]}`, string(c.ok(206, nil, "").Body))
	})
}
