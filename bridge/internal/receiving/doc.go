// Package receiving is the half of a Conn on a RocketMQ cluster that Consumers use. It is not built on the
// consumers of RocketMQ's Go client, which have no leases, retry only by levels and without the error, cannot
// be held to a limit on memory, and leave a dead member's ordered queues locked for a minute.
//
// A group's members divide each topic's queues. A member locks each of its queues at the broker, reads
// ahead in it, and leases the messages by the same rules as a store. It filters them itself, so the
// broker needs no enablePropertyFilter.
//
// All that must outlast the member is in the cluster, at the queue's broker:
//
//   - The group's offset, which is that of the first unfinished message.
//   - Retries. A failed message is copied to the group's retry topic with its attempts, its error and
//     its due time, and is then finished. So is one whose delay has not ended. A copy waits for the longest
//     delay level that is not too long, and is copied again until it is nearly due.
//   - A cursor in the retry topic for each queue. A queue's owner reads that topic too, and takes
//     the copies that came from its queue, so a group's members need not have the same topics.
//   - A note, which says which messages beyond the offset are finished, and the attempts and due times
//     of those that wait in place, as a key's first message does in an Ordered group.
//
// Each of these is true whenever it is written, so one that is lost or stale only repeats messages.
package receiving
