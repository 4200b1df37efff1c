// Package bridge connects mq to an Apache RocketMQ cluster, in two ways.
//
// [Dial] returns an mq.Conn on the cluster itself, with no local store. It is for
// when one store is not enough, or must not be lost.
//
// [Run] stores and forwards, for machines that are often offline: each keeps its own store,
// and Run carries topics between that and the cluster. A message leaves one side only once
// the other has it. It keeps its id, tag, keys, flag and properties, and its order among
// those of its OrderKey.
//
// RocketMQ's Go client has one logger for the whole process, which this package leaves
// alone: quieten it with rlog.SetLogLevel or ROCKETMQ_GO_LOG_LEVEL.
//
// The repository's docs/growing.md and docs/bridge.md introduce the two. The details follow.
//
// # Dial
//
// A consumer keeps its share of a topic's queues until it is closed. A kill spends no attempt.
// A worker that is cut off counts as dead, and its handlers are cancelled when it is back.
// Static topics are refused.
//
// Delays and retries have no limit, and are never early by the consumer's clock. A consumer gives
// what arrives early back to the cluster, so a wait beyond the brokers' fileReservedTime needs
// the group to be running. RocketMQ's own consumers get a delay at once from a 4.x broker, and
// after at most 71 hours from a 5.x one. The delays and retries of a Broadcast consumer, and the
// retries of dead letters, wait in their queue like ordered ones, and it stops once 1,024 are waiting.
//
// A dead letter has its attempts in ReconsumeTimes, and its topic and error in System, as
// RETRY_TOPIC and DLQ_LAST_ERROR. Filters run in the consumer, so the brokers need no
// enablePropertyFilter. A Broadcast consumer reads as the group TOOLS_CONSUMER.
//
// A group keeps its retries, and notes on what is finished, in its topic "%RETRY%" + group.
// It keeps three numbers for each queue as its offsets in queues from 3,000,000 up.
//
// # Forwarding
//
// Topics have the same name on both sides; for a namespace, write "ns%topic". Offsets and store
// times are each side's own, and the born time in the cluster is the time of forwarding.
//
// A message becomes a dead letter if the broker calls it illegal (code 13), if its body is over
// 15.75 MiB after compression, or if a tag, key or property is not UTF-8. Codes 10 to 12 count as
// stored, although the broker's failure can then lose the message.
//
// While a broker is down its keys wait for it, even after it leaves the route, and they may come to
// hold up the rest of the topic. Restart the bridge after taking queues or a broker away for good.
// The key of a 5.x client, in the property __SHARDINGKEY, counts as the OrderKey in both directions.
//
// # Mirroring
//
// The mirror leaves a message out only if it can prove that the store has it. Its positions are
// in the store's keys under "mq/bridge/". Copies that a bridge's retries have left are stored once if
// they arrive within the store's DedupWindow. Other messages that share an id are each stored.
// Among machines of one Group, a message may reach two after a kill or when a queue changes hands.
// A delay from Dial that the cluster ends early goes on in the store.
//
// A broker uses offsets again if it has lost its latest writes, or if a topic is made anew. To notice
// that, the mirror fetches its last message again before each commit, and for an idle queue at about
// 1 KB a second at most. It then goes back to that message's store time, so it relies on the broker's clock.
//
// To pass a message that the store refuses, move the group's offset in the cluster. Do so only while
// the group's mirrors are stopped, since a running one ignores a 4.x broker's order to reset.
//
// A broker takes 32,767 bytes of properties and the store 31,743, of which the bridge uses about 30.
// A message with more becomes two dead letters with its id, tagged "body" and "properties".
// Redrive leaves them alone. This puts them together:
//
//	whole, err := mq.RawRecord{Body: body.Body, Properties: string(properties.Body)}.Decode()
//
// # Both ways
//
// A stamp in the system property TRANSFER_FLAG cuts loops. It counts for one message: what your code
// receives and sends on is new, and is forwarded. A message that is sent to a store whose bridge has its
// topic in both lists has reached the Group there, and the Group's other machines pass over it.
//
// # Restoring a backup
//
// A restored store mirrors again what it had mirrored after the backup. Where another machine of the
// Group has read the queue since, it gets only what it mirrored after that machine, and logs the offsets
// that it passes over. Messages that were sent to the store itself do not come back, even if they were
// forwarded. A backup from before the bridge first ran is a new machine, and goes on from the group's offset.
//
// For this, mirrors note which store read queue n last, as the group's offsets in the queues 1000000+n
// and 2000000+n. A 5.x static topic keeps no such offsets. There a store goes back to its own position
// if it has met no other machine of its Group, and to the group's offset if it has. So machines that
// never run together each get every message, and moving a lone machine's group has no effect.
package bridge
