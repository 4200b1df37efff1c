package main

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
)

const (
	topic       = "bench"
	outputTopic = "results"
	group       = "workers"
	tag         = "paid"
	keySize     = 16
	// headSize is what precedes the body in a payload.
	headSize = keySize + len(tag)
)

// message is a reusable slot: its body is made before the clock starts, and
// only the key changes from send to send, at the same cost for every system.
type message struct {
	keys [1]string
	// payload is key, tag and body, for systems that store one value. They
	// need not index the key or filter by the tag.
	payload []byte
}

func (m *message) body() []byte { return m.payload[headSize:] }

// number gives m the key of the nth message.
func (m *message) number(n int64) *message {
	m.keys[0] = string(appendKey(m.payload[:0], n))
	return m
}

// job is a message as the arguments of a job, which travel as JSON.
type job struct {
	Key  string
	Data []byte
}

func (m *message) job() job { return job{m.keys[0], m.body()} }

func (j job) receipt() receipt { return receiptOf(j.Key, j.Data) }

// appendKey appends a key that looks random and is different for every n.
func appendKey(dst []byte, n int64) []byte {
	x := uint64(n+1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	var raw [keySize / 2]byte
	binary.BigEndian.PutUint64(raw[:], x^x>>32)
	return hex.AppendEncode(dst, raw[:])
}

// bodies describes what a row sends.
type bodies struct {
	size int
	json bool // Otherwise they are random bytes.
}

var (
	small    = bodies{size: 256}
	page     = bodies{size: 4 << 10}
	document = bodies{size: 64 << 10, json: true}
	large    = bodies{size: 1 << 20}
)

// slots returns n messages with different bodies, the same ones at every call.
func (b bodies) slots(n int) []*message {
	source := rand.NewChaCha8([32]byte{})
	ms := make([]*message, n)
	for i := range ms {
		m := &message{payload: make([]byte, headSize+b.size)}
		copy(m.payload[keySize:], tag)
		if b.json {
			fillJSON(m.body(), rand.New(source))
		} else {
			_, _ = source.Read(m.body()) // It never fails.
		}
		ms[i] = m
	}
	return ms
}

// fillJSON fills body with an array of orders, padded with spaces.
func fillJSON(body []byte, r *rand.Rand) {
	cities := []string{"Lagos", "Lima", "Lyon", "Osaka", "Perth", "Pune", "Quito", "Tartu"}
	states := []string{"created", "paid", "packed", "shipped", "returned"}
	doc := body[:0]
	for separator := '['; ; separator = ',' {
		order := fmt.Sprintf(`%c{"id":"%016x","customer":%d,"city":%q,"state":%q,"items":%d,"total":%.2f,"gift":%t}`,
			separator, r.Uint64(), r.IntN(1e6), cities[r.IntN(len(cities))], states[r.IntN(len(states))],
			1+r.IntN(9), r.Float64()*500, r.IntN(10) == 0)
		if len(doc)+len(order) >= len(body) {
			break
		}
		doc = append(doc, order...)
	}
	for doc = append(doc, ']'); len(doc) < len(body); {
		doc = append(doc, ' ')
	}
}

// receipt sums up received messages cheaply enough to do so on the clock.
type receipt struct {
	count, bytes int64
	keys         uint64 // It is the sum of their first eight bytes.
}

func receiptOf[Key string | []byte](key Key, body []byte) receipt {
	var head [8]byte
	copy(head[:], key)
	return receipt{1, int64(len(body)), binary.BigEndian.Uint64(head[:])}
}

func payloadReceipt(payload []byte) receipt { return receiptOf(payload, payload[headSize:]) }

func (r *receipt) add(other receipt) {
	r.count += other.count
	r.bytes += other.bytes
	r.keys += other.keys
}

// check fails unless r is for the first n messages, each once.
func (r receipt) check(n int64, b bodies) error {
	var want receipt
	key, body := make([]byte, 0, keySize), make([]byte, b.size)
	for i := range n {
		want.add(receiptOf(appendKey(key, i), body))
	}
	if r != want {
		return fmt.Errorf("received %+v, but sent %+v", r, want)
	}
	return nil
}
