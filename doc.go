// Package mq is a durable message queue inside your process, kept in one file.
//
// [Open] a [Broker], send through a [Producer], and receive through a [Consumer].
// All of them, and each [Delivery], are safe for concurrent use.
// Code that is written against [Conn] also runs on a store in another process, or on a RocketMQ cluster.
//
// Package mqjob adds typed jobs, mqsql sends inside an SQL transaction, mqhttp serves
// a store and its web page, and mqtest gives a test a broker of its own.
//
// # Sending
//
// A [Message] goes to a topic, which is created on first use. A send that reports
// success is on disk, and one that reports an error has stored and deleted nothing.
// Nor has a change to topics or groups that reports an error. The exception is [ErrFailed],
// after which the outcome is unknown until the store is reopened. Concurrent sends share one sync.
//
// # Receiving
//
// Each group gets every message of its topic at least once, and the group's
// consumers share them. A consumer has a lease on a message until it answers.
// An ack finishes the message for that group. A failure spends an attempt: the
// message comes back after a backoff, and becomes a dead letter when no attempt is
// left. A stuck message holds back only its own UniqueKey and, in an Ordered group, its OrderKey.
//
// # Steering
//
// A message that waits for its time can be listed, moved and cancelled: see
// [Broker.Scheduled]. [Broker.Pending] shows what a group has begun and why it is not
// finished. A handler steers by its error: see [Snooze] and [Outage].
// [Producer.SendEvery] sends on a schedule.
//
// [Broker.Status] says what has become of a message, [Broker.Wait] waits for its end, and
// [Broker.Abort] ends it in any state. [Delivery.Save] keeps its progress or result.
// [Stats.Concerns] lists what needs attention.
//
// # Keeping and deleting
//
// Nothing that a group has yet to ack is deleted, and a topic without a group keeps
// everything, unless you ask for it, as with [Options.DropOldest], [TopicOptions.MaxAge] or
// [Message.ExpireAt]. [State] lists the ways in which a message can end, and [EndStats] counts them.
// A consumed message stays for [Options.Retention], and so does a trace record.
//
// If the system's clock is set back, a DeliverAt keeps to the clock. Every other
// wait, such as a Delay, a backoff or Retention, lasts no longer than its own length from then.
//
// # Transactions
//
// [Broker.Update] commits sends, acks and your own keys together, which makes
// processing exactly once. [Producer.SendInTransaction] ties a message to work in
// another database.
//
// # Your code
//
// Handlers, callbacks, hooks and loop bodies never run under a lock of this package,
// so they may send, ack and close freely. Only two calls can wait for themselves:
// Update inside Update, and Shutdown inside a handler or a transaction function.
// Where your code runs on a goroutine of the broker's, a panic or [runtime.Goexit]
// counts as its failure and stops nothing else.
//
// The package works inside testing/synctest, where delays and retries take no real time.
//
// # Glossary
//
//   - Record: a stored message, in the layout of Apache RocketMQ.
//   - Log: all records, one after another. A log offset is a record's byte position in it.
//   - Queue: a part of a topic, in which records are numbered by their queue offset.
//     Queues matter only to RocketMQ's clients.
//   - Group: consumers that share a name, a stored position, and so the messages.
//   - Lease: the right to answer one delivery. It lapses after AckTimeout.
//   - Answer: an ack, a nack or a release, any of which ends a lease.
//   - Attempt: one delivery that was not released, snoozed or lost to an outage.
//   - Pending: begun by a group and not finished.
//   - Dead letter: a message that a group gave up on, kept in the topic %DLQ%group.
//   - Delay: a message that is scheduled: it waits for its time before it enters its topic.
//   - Fire: what a delay does when its time comes and it enters its topic.
//   - Tick: one time in the Schedule of a periodic message.
//   - Half: a message that waits for the outcome of its transaction.
//   - History: messages that every group has finished and that have not yet expired.
//   - Room: space for stored data, under MaxBytes and on the disk.
//   - Writer: the part of the broker that makes commits, one at a time.
//   - Commit: one durable write, shared by all that was waiting for the disk.
//   - Journal: the part of the file that takes small commits, with one sync each.
//   - Fold: the commit that moves the journal's contents to their lasting places.
package mq
