// Package remoting serves an [mq.Broker] over Apache RocketMQ's remoting
// protocol, as name server and broker on one port. Give [Server.Addr] to an
// unmodified RocketMQ client as its name server address.
//
// Such clients and the Broker's own producers and consumers see each other's
// messages. Traffic is encrypted only with [Options.TLS]. The repository's
// docs/rocketmq.md lists what is supported and the main differences from a real
// broker. The rest follow.
//
// # Sending
//
//   - Sends are stored in the order in which they arrive, and those in flight share commits. A connection is read
//     only as fast as the store takes them.
//   - Timers are the properties TIMER_DELAY_SEC, TIMER_DELAY_MS and TIMER_DELIVER_MS. A delay keeps the offset id
//     that its send returned. A delay on a transactional message is ignored.
//   - A recall cancels what that one send stored, even if the client has repeated it. It succeeds once: a timer that
//     has fired, or has been recalled or rescheduled, gets code 604. Delay levels and batches have no handle.
//   - __SHARDINGKEY, the order key of 5.x clients, counts where SHARDING_KEY is absent.
//   - A property of both a batch and a member, such as the id, is the member's.
//   - A reply whose requester is gone fails, and is not stored.
//   - The Broker's Intercept runs on the goroutine that reads the sender's connection. If it panics or calls
//     runtime.Goexit, that send gets code 1. If it hangs, that connection waits, and Close returns after 5 s.
//
// # Consuming
//
//   - While an mq Consumer of a group is open, clients of that group and topic get code 1. Changing from one to
//     the other may repeat messages, and loses none.
//   - Filters are read as RocketMQ reads them, even those that an mq Consumer would refuse as likely mistakes.
//     SQL92 also works in the Go client's Poll, once a heartbeat has named it.
//   - Members' filters are compared as sets of tags or as SQL92 text, from heartbeats and pulls alike. While they
//     differ, pulls and offsets get code 23. Broadcasting members and those that have left do not count. Pull
//     consumers may differ in topics, but a queue allotted to a member without its topic stays unread.
//   - A pull without a filter, on a connection without a heartbeat, gets code 24 and a request to rebalance.
//   - A paused group's pulls are held and find nothing. A message past its ExpireAt is not served.
//   - A client that is behind a queue's first message gets code 21 and moves to it, which takes the Go client 10 s or more.
//   - After a restart, clustering Go clients resume within seconds, and broadcasting ones within 30 s.
//   - zstd and LZ4 bodies are served as zlib, which every client reads.
//   - The store host in records and offset ids is the address that the client knows.
//   - WAIT stays as it was sent. REAL_TOPIC and REAL_QID are not added to an mq Producer's delay. TIMER_OUT_MS is
//     set only beside TIMER_DELIVER_MS, and TRANSACTION_CHECK_TIMES only in check-backs. The PGROUP
//     DEFAULT_PRODUCER is stored as rmq_sys_DEFAULT_PRODUCER.
//
// # Administration
//
//   - Topic permissions, group settings, the name server's keys, and offsets in queues from 1,000,000 up, which
//     package bridge uses, are kept among the store's keys under "mq/remoting/". Deleting a topic or group over
//     the wire deletes them; the Broker's DeleteTopic and DeleteGroup leave them.
//   - Retry, reply and trace topics always have a route. The reply topic has a MaxAge of 72 h, and
//     RMQ_SYS_TRACE_TOPIC keeps its records for Retention.
//   - A query by unique id searches all that is stored, whatever time the id has.
//   - One queue's offset can be reset, as on a 5.x broker.
//   - Rates and totals in the broker's status cover what has passed through this Server. In mqadmin, #SPACE is the
//     share of MaxBytes, the rate in consumer progress and the figures of statsAll read 0, and #Inflight of 5.x
//     reads as minus the consumer's offset.
//   - A gRPC or HTTP client, or a TLS client without Options.TLS, is logged and refused in its own protocol.
//
// # Limits
//
//	What                          Limit                                          Beyond it
//	frame                         16 MiB; its header 1 MiB and 256 fields        closed; code 1 for a pull
//	JSON body                     4 MiB and 131,072 values                       code 1
//	message body                  MaxMessageSize                                 code 13
//	properties                    31,720 bytes                                   code 13
//	batch                         4 MiB and 65,536 messages                      code 13
//	timer                         3 days                                         code 13
//	topic name; client id         127 bytes; 512 bytes                           code 1
//	filter                        64 KiB                                         code 23; 27 in a heartbeat
//	connections                   1,024                                          closed
//	groups on a connection        4,096 of producers, and of consumers           code 1
//	groups and filters            32 MiB a connection; 64 MiB in all             code 1; code 2
//	queue locks                   65,536                                         not granted; code 2 if none is
//	settings                      10,000 each of topics, groups, spare offsets   code 1
//	the name server's keys        10,000; names 255 bytes, values 4 KiB          code 1
//	held pulls, each for 60 s     4,096 a connection; 16,384 in all              code 2
//	a frame or a TLS handshake    30 s                                           closed
//	silence; no heartbeat         120 s                                          closed; leaves its groups
//
// Queries, updates, calls to other clients and delayed requests each have the limit of held
// pulls, a request counting once for each 4 KiB that it holds. Topics and groups have no limit here.
//
// Four kinds of work wait for memory instead of failing: reading frames over 32 KiB (64 MiB in all), answering
// pulls and queries (64 MiB), splitting batches (32 MiB), and inflating bodies for Intercept (128 MiB). The last to
// start may pass that by its own size. A client that holds up either of the first two for 3 s is dropped.
package remoting
