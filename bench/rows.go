package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/mq/mq"
)

// sizes says how much work a run does.
type sizes struct {
	name    string
	rounds  int
	window  time.Duration // A trial against the clock lasts this long.
	crowd   int           // At most this many goroutines send at once.
	batch   int           // It counts messages.
	backlog int64         // It counts messages.
	stock   int64         // The smaller store has this many messages, and the larger ten times as many.
	cold    int64         // It counts bytes.
	drain   int64         // It counts bytes.
}

var (
	full  = sizes{"Full", 5, 600 * time.Millisecond, 256, 1000, 200_000, 1_000_000, 512 << 20, 4 << 30}
	quick = sizes{"Quick", 3, 150 * time.Millisecond, 256, 1000, 40_000, 100_000, 64 << 20, 256 << 20}
)

// row is one kind of work, done by several systems.
type row struct {
	name    string // -only matches it.
	title   string
	metric  metric
	latency string // It says what p50 and p99 are of.
	entries []entry
	targets []target
}

type entry struct {
	system system
	work   work
}

func each(w work, systems ...system) (entries []entry) {
	for _, s := range systems {
		entries = append(entries, entry{s, w})
	}
	return entries
}

func rows(z sizes) []row {
	return slices.Concat(sendRows(z), consumeRows(z), jobRows(z), slowRows(), httpRows(z), codecRows(z), clientRows(z), scaleRows(z))
}

func sendRows(z sizes) []row {
	synced := []system{plainBolt, jetStreamSynced, diskQueueSynced, sqlite}
	all := slices.Concat([]system{ours, raw, rawOverwrite}, synced, []system{jetStream, diskQueue})
	plain := oursWith("", mq.NoCompression)
	largeTargets := []target{atLeast(1, plain, synced...), beside(plain, raw), atMost(1.2, plain).of(amplification)}
	return []row{
		{"send-1", "Send, 1 goroutine", rate, "a send",
			each(sends(1, small), all...), []target{atLeast(1.7, ours, synced...), atMost(6<<10, ours).of(writtenEach), beside(ours, rawOverwrite)}},
		{"send-16", "Send, 16 goroutines", rate, "a send",
			each(sends(16, small), all...), []target{atLeast(18, ours, synced...), atLeast(1, ours, jetStream), atMost(15, ours).of(tailRatio), beside(ours, rawOverwrite)}},
		{"send-256", fmt.Sprintf("Send, %d goroutines", z.crowd), rate, "a send",
			each(sends(z.crowd, small), all...), []target{atLeast(55, ours, synced...), beside(ours, raw), beside(ours, rawOverwrite)}},
		{"send-async", "SendAsync, 1 goroutine", rate, "",
			each(streams, ours, raw, jetStream, diskQueue), []target{atLeast(1.6, ours, jetStream), beside(ours, raw)}},
		{"send-batch", fmt.Sprintf("SendBatch of %s, 1 goroutine", whole(int64(z.batch))), rate, "a batch",
			each(batches, ours, raw, plainBolt, jetStreamSynced, sqlite, jetStream, diskQueue), []target{atLeast(1.2, ours, plainBolt), atLeast(0.4, ours, raw)}},
		{"send-large", "Send of 1 MiB bodies, no compression, 1 goroutine", bandwidth, "a send",
			each(sends(1, large), slices.Concat([]system{plain, raw}, synced)...), largeTargets},
	}
}

func consumeRows(z sizes) []row {
	plain, reader := oursWith("", mq.NoCompression), raw.as("plain read")
	alone, handled := ours.as("Send alone"), ours.as("Send to handler")
	few := max(z.backlog/200, 1) // goqite syncs twice for each.
	return []row{
		{"consume", fmt.Sprintf("Receive and Ack a backlog of %s (goqite: %s), 1 goroutine", whole(z.backlog), whole(few)), rate, "a receive and ack",
			append(each(consumes(small, z.backlog), ours, jetStream, diskQueue), entry{sqlite, consumes(small, few)}),
			[]target{atLeast(6, ours, jetStream), atLeast(1.2, ours, diskQueue)}},
		{"update", "Update with AckTx, Put and SendTx, 1 goroutine", rate, "a transaction",
			each(processes(5*few), ours, sqlite), []target{atLeast(1.4, ours, sqlite)}},
		{"consume-cold", fmt.Sprintf("Open and consume %s of 4 KiB bodies, no compression, cold page cache", size(z.cold)), bandwidth, "a receive and ack",
			[]entry{{plain, consumesCold}, {reader, readsCold}}, []target{atLeast(0.5, plain, reader)}},
		{"handler", "Send to handler, idle broker", medianTime, "a message",
			[]entry{{handled, reachesHandler}, {alone, sendsWhenIdle}}, []target{atMost(1.2, handled, alone)}},
		{"duplex", "16 goroutines send while 1 consumes", rate, "a send",
			each(duplex, ours, jetStreamSynced, diskQueueSynced, sqlite, jetStream, diskQueue), nil},
		{"decode", "Decode a record", rate, "",
			[]entry{{ours, decodes(decodeOurs)}, {client, decodes(decodeOfficial)}}, []target{atLeast(3, ours, client)}},
	}
}

// jobRows have the calls that programs with background jobs make.
func jobRows(z sizes) []row {
	receiving, handlers := oursConsuming("Receive and Ack", mq.ConsumerOptions{}), oursConsuming("Consume", mq.ConsumerOptions{})
	timed, ordered := oursConsuming("Timeout", mq.ConsumerOptions{Timeout: patience}), oursConsuming("Ordered", mq.ConsumerOptions{Ordered: true})
	unique := oursSending("UniqueKey", func(m mq.Message) mq.Message { m.UniqueKey, m.Keys = m.Keys[0], nil; return m })
	dedup := oursSending("DedupKey", func(m mq.Message) mq.Message { m.DedupKey, m.Keys = m.Keys[0], nil; return m })
	delayed := oursSending("Delay", func(m mq.Message) mq.Message { m.Delay = time.Hour; return m })
	few, many := ours.as(whole(int64(z.batch/10))+" topics"), ours.as(whole(int64(z.batch))+" topics")
	return []row{
		{"jobs", fmt.Sprintf("16 goroutines send JSON while %d handlers with a Timeout run it", z.crowd), rate, "a send",
			each(runsJobs, oursForJobs, riverOnSQLite), []target{atLeast(80, oursForJobs, riverOnSQLite)}},
		{"handlers", fmt.Sprintf("16 handlers drain %s, with 1,000 order keys", whole(z.backlog)), rate, "",
			append(each(handles(16, z.backlog), handlers, timed, ordered), entry{receiving, consumes(small, z.backlog)}),
			[]target{atLeast(0.8, handlers, receiving), atLeast(0.5, timed, receiving), atLeast(0.6, ordered, receiving)}},
		{"send-keyed", "Send with a random key or a delay, 16 goroutines", rate, "a send",
			each(sends(16, small), ours, unique, dedup, delayed), []target{atLeast(0.5, unique, ours), atLeast(0.5, dedup, ours), atLeast(0.5, delayed, ours)}},
		{"topics", fmt.Sprintf("One consumer drains %s from many topics", whole(z.backlog/2)), cpuEach, "",
			[]entry{{many, readsTopics(z.batch, z.backlog/2)}, {few, readsTopics(z.batch/10, z.backlog/2)}}, []target{atMost(2, many, few)}},
	}
}

func slowRows() (rows []row) {
	for _, senders := range []int{1, 64} {
		rows = append(rows, row{fmt.Sprint("slow-", senders), fmt.Sprintf("Send from %d, with each sync %v slower", senders, slowSync), rate, "a send",
			each(sends(senders, small), oursSlowed, slowedLimit), []target{atLeast(0.9, oursSlowed, slowedLimit), atMost(0.25, oursSlowed).of(cores)}})
	}
	return rows
}

func httpRows(z sizes) []row {
	ahead, n := []target{atLeast(1, oursOverHTTP, asynqOnRedis)}, max(z.backlog/100, 1)
	return []row{
		{"http-send", "Send over loopback, 16 goroutines", rate, "a send", each(sends(16, small), oursOverHTTP, asynqOnRedis), ahead},
		{"http-consume-1", fmt.Sprintf("One consumer with one handler drains %s over loopback", whole(n)), rate, "", each(handles(1, n), oursOverHTTP, asynqOnRedis), ahead},
		{"http-consume-16", "The same with 16 handlers", rate, "", each(handles(16, n), oursOverHTTP, asynqOnRedis), ahead},
	}
}

func codecRows(z sizes) []row {
	codecs := []system{oursWith("zlib", mq.Zlib), oursWith("zstd", mq.Zstd), oursWith("lz4", mq.LZ4), oursWith("none", mq.NoCompression)}
	n := max(z.backlog/200, 1)
	return []row{
		{"json-send", "Send of 64 KiB JSON bodies, 16 goroutines", bandwidth, "a send",
			each(sends(16, document), codecs...), nil},
		{"json-consume", fmt.Sprintf("Receive and Ack %s JSON bodies of 64 KiB", whole(n)), bandwidth, "a receive and ack",
			each(consumes(document, n), codecs...), nil},
	}
}

func clientRows(z sizes) []row {
	return []row{
		{"client-send-1", "The official client through remoting: SendSync, 1 goroutine", rate, "a send",
			each(overSocket(sends(1, small)), client, ours), nil},
		{"client-send-16", "The official client through remoting: SendSync, 16 goroutines", rate, "a send",
			each(overSocket(sends(16, small)), client, ours), nil},
		{"client-consume", "The official client through remoting: start a push consumer and drain " + whole(z.backlog), rate, "",
			[]entry{{client, pushes}, {ours, consumes(small, z.backlog)}}, nil},
	}
}

func scaleRows(z sizes) []row {
	many, few := ours.as(whole(10*z.stock)+" stored"), ours.as(whole(z.stock)+" stored")
	both := func(w stockWork) []entry { return []entry{{many, w.on(10 * z.stock)}, {few, w.on(z.stock)}} }
	slowdown, twice := []target{atMost(2, many, few).of(timeEach)}, []target{atMost(2, many, few)}
	used, fresh := ours.as("after draining "+size(z.drain)), ours.as("fresh file")
	return []row{
		{"scale-send", "Send to a large store, 16 goroutines", rate, "a send", both(opened(stockSends)), slowdown},
		{"scale-consume", "Receive and Ack from a large store", rate, "a receive and ack", both(opened(stockConsumes)), slowdown},
		{"scale-lookup", "Lookup of a random key in a large store", rate, "a lookup", both(opened(stockLookups)), slowdown},
		{"scale-open", "Open a large store", medianTime, "", both(stockOpens), twice},
		{"scale-kill", "Open a large store whose process was killed while sending", medianTime, "", both(stockOpensAfterKill), twice},
		{"scale-heap", "Peak live heap while a large store is opened, sent to, consumed and searched", heap, "",
			both(stockHeap), []target{atMost(64<<20, many)}},
		{"drained", "Lone Send after a backlog has been drained, with no retention", timeEach, "a send",
			[]entry{{used, sendsAfterDrain}, {fresh, sendsBeforeDrain}}, []target{atMost(1.5, used, fresh)}},
	}
}
