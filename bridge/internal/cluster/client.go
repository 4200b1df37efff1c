// Package cluster makes the requests to a RocketMQ cluster for which RocketMQ's Go client does not serve.
//
// It sends what the pull consumer of RocketMQ's Go client sends. That consumer
// itself cannot be held to a limit on memory: it reads ahead in every queue at
// once, and inflates all the bodies of a pull before its caller sees any. This
// package pulls only when asked to, and returns records as they are stored.
//
// It also makes the sends that the client's producer cannot: see [Client.Send].
package cluster

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// These are the codes of requests.
const (
	askSend              = 10
	askPull              = 11
	askOffset            = 14
	askCommit            = 15
	askStatus            = 28
	askOffsetAt          = 29
	askEnd               = 30
	askHeartbeat         = 34
	askLeave             = 35
	askEndTransaction    = 37
	askMembers           = 38
	noticeCheck          = 39
	noticeMembersChanged = 40
	askLock              = 41
	askUnlock            = 42
	askRoute             = 105
	askBrokers           = 106
)

// These are the codes of responses.
const (
	codeOK             = 0
	codeError          = 1
	codeBusy           = 2
	codeUnsupported    = 3
	codeFlushTimeout   = 10
	codeNoReplica      = 11
	codeReplicaTimeout = 12
	codeIllegal        = 13
	codeUnavailable    = 14
	codeNoPermission   = 16
	codeNoTopic        = 17
	codeNoNewMessage   = 19
	codePullAgain      = 20
	codeOffsetMoved    = 21
	codeNoOffset       = 22
	codeNotLeader      = 501 // A static topic has no such queue at this broker.
)

const (
	// clientVersion is the release that RocketMQ's Go client claims to be.
	clientVersion = 317

	// A request about the group gets briefTimeout, so that one server that is
	// away does not hold up the others. A request about a queue gets
	// longTimeout, since its answer may follow large pulls on a slow link.
	briefTimeout, longTimeout = 5 * time.Second, 5 * time.Minute
)

// Options say who the client is, and where the cluster is.
type Options struct {
	// NameServers are tried in turn until one answers.
	NameServers []string
	// Group is the consumer group.
	Group string
	// ID tells this member of the group from all others.
	ID string
	// AccessKey and SecretKey sign every request, unless they are empty.
	AccessKey, SecretKey string
	// Check, if set, gets each question of a broker about an open transaction. It must not block.
	Check func(Half)
}

// Client is one member of a consumer group. It dials on demand, and is safe for concurrent use.
type Client struct {
	opts       Options
	started    time.Time
	life       context.Context
	close      context.CancelFunc
	changes    chan struct{}
	nameServer atomic.Int32 // This is the index of the one to try first.

	mu    sync.Mutex
	conns map[string]*conn
	dials map[string]int
}

// New returns a client, which has not yet dialled anything.
func New(opts Options) *Client {
	c := &Client{opts: opts, started: time.Now(), changes: make(chan struct{}, 1), conns: map[string]*conn{}, dials: map[string]int{}}
	c.life, c.close = context.WithCancel(context.Background())
	return c
}

// Close ends the connections, and with them the client's membership of its group.
func (c *Client) Close() { c.close() }

// Changes gets a value when the group may have other members than before.
func (c *Client) Changes() <-chan struct{} { return c.changes }

// NoteChange gives Changes a value.
func (c *Client) NoteChange() {
	select {
	case c.changes <- struct{}{}:
	default:
	}
}

func (c *Client) notice(addr string, notice *frame.Command) {
	if notice.Code == noticeMembersChanged {
		c.NoteChange()
	} else if half, err := parseCheck(addr, notice); err == nil && c.opts.Check != nil {
		c.opts.Check(half)
	}
}

// Link returns a context that ends with the present connection to an address, and when
// that took the place of an earlier one. The time is zero for the first.
func (c *Client) Link(ctx context.Context, addr string) (open context.Context, redialled time.Time, err error) {
	conn, err := c.connect(ctx, addr)
	if err != nil {
		return nil, time.Time{}, err
	}
	return conn.open, conn.redialled, nil
}

// Connections returns how many connections the client has made to an address.
// A server may have started again between two calls if this has changed.
func (c *Client) Connections(addr string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dials[addr]
}

// connect returns the connection to an address. It dials without the mutex, so
// that a server that is away holds up no call to another.
func (c *Client) connect(ctx context.Context, addr string) (*conn, error) {
	c.mu.Lock()
	known := c.conns[addr]
	c.mu.Unlock()
	if known != nil && known.open.Err() == nil {
		return known, nil
	}
	fresh, err := dial(ctx, c.life, addr, func(notice *frame.Command) { c.notice(addr, notice) })
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[addr] != known {
		fresh.end(nil)
		return c.conns[addr], nil
	}
	if known != nil {
		fresh.redialled = time.Now()
	}
	c.conns[addr] = fresh
	c.dials[addr]++
	if known != nil && known.lastHeartbeat.Load() != nil {
		c.NoteChange() // A broker forgets a member whose connection has ended.
	}
	return fresh, nil
}

// call makes a request. A response whose code is neither success nor among
// those expected is an error.
func (c *Client) call(ctx context.Context, timeout time.Duration, addr string, request frame.Command, expected ...int32) (*frame.Command, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	c.sign(&request)
	response, err := conn.call(ctx, request)
	switch {
	case err != nil:
		return nil, err
	case response.Code == codeOK || slices.Contains(expected, response.Code):
		return response, nil
	}
	// Brokers 4.x refuse a key with the general code 1.
	return nil, &Refusal{Addr: addr, Code: response.Code, Remark: response.Remark, aboutKey: request.Code == askHeartbeat}
}

// Refusal is a server's answer that it has not carried out a request.
type Refusal struct {
	Addr   string
	Code   int32
	Remark string

	aboutKey bool
}

func (r *Refusal) Error() string {
	if r.aboutKey || r.Code == codeNoPermission {
		return fmt.Sprintf("%s refuses the request; check the access key and its permissions (code %d: %.200s)", r.Addr, r.Code, r.Remark)
	}
	return fmt.Sprintf("%s answers with code %d: %.200s", r.Addr, r.Code, r.Remark)
}

// IsPassing reports whether the server is only busy, or is starting or stopping.
func (r *Refusal) IsPassing() bool { return r.Code == codeBusy || r.Code == codeUnavailable }

// BlamesMessage reports whether the server will never take the message that was sent.
func (r *Refusal) BlamesMessage() bool { return r.Code == codeIllegal }

// sign adds a signature of the fields' values, in the order of their names, and of the body.
func (c *Client) sign(request *frame.Command) {
	if c.opts.AccessKey == "" {
		return
	}
	fields := map[string]string{"AccessKey": c.opts.AccessKey}
	maps.Copy(fields, request.Fields)
	mac := hmac.New(sha1.New, []byte(c.opts.SecretKey))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		mac.Write([]byte(fields[name]))
	}
	mac.Write(request.Body)
	fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	request.Fields = fields
}
