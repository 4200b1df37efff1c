// Package mqwatermill makes an mq store the Pub/Sub of a Watermill application.
//
// Messages are persistent and delivered at least once. Subscribers of one group share a
// topic's messages, and by default get them one at a time, in the order published.
// Watermill's delay metadata becomes a real delay.
//
// Watermill allows names, payloads and metadata that a store refuses. They are escaped on
// the way in and restored on the way out, and all else is stored as it is, so that programs
// with and without Watermill can share a topic.
//
// # What is stored
//
// The payload is the body, each metadata entry is a property, and the UUID is the property
// _watermill_message_uuid. A message from another program has its ID as the UUID.
//
//   - Topics and groups are escaped by [Name].
//   - An empty payload is the body "-", and the property _watermill_escaped says so.
//   - Metadata or a UUID that is blank, is not UTF-8 or has the byte 0x01 or 0x02, and metadata with a
//     reserved name such as TTL, go into _watermill_escaped as a URL query.
//   - An OrderKey of that kind, or of over 1,024 bytes, is replaced by its SHA-256 in hexadecimal.
//
// After escaping, a topic has at most 127 bytes, a group 120, and a message's metadata about 30 KiB.
// A payload must fit MaxMessageSize, and one Publish 256 MiB. Past a limit, Publish stores nothing.
//
// # Time
//
// A delayed message holds up no other, and takes its place in the order when it is due. A delay that a
// handler sets before it nacks, as the middleware DelayOnError does, replaces the Backoff for that attempt.
// That pause does not grow, since each attempt gets the metadata as it was published.
//
// A message stays with its handler for as long as that takes, unless the subscriber has a Timeout, which
// includes the wait to be read from the channel. When a router closes, handlers have AckTimeout to finish;
// raise that if you raise the router's CloseTimeout.
//
// # Tracing
//
// Pass PublisherOptions.Producer and the subscriber's options through package mqotel. A message's
// context then has its span, and its metadata gain traceparent.
package mqwatermill
