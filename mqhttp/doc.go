// Package mqhttp shows and steers a running queue: a web page, the JSON API beneath it, a Unix
// socket through which mqctl works on a store in use, and a client for workers in other processes.
//
//	http.Handle("/mq/", http.StripPrefix("/mq", mqhttp.Handler(b, mqhttp.Options{Token: token})))
//
// The routes are in docs/http.md in the repository. The details follow.
//
// # Access
//
// Over plain HTTP the token travels unencrypted, as the messages do. Authorize should go by a
// credential and not by the sender's address, since any site can point a name of its own at
// loopback. To send people to a sign-in page, put your middleware in front of the handler.
//
// A browser sends passwords and cookies by itself, so whatever needs AllowChanges is refused if another
// site may have caused it. The page marks its own requests with the header Mq-Client: do not let CORS
// middleware allow that header. A script needs it only if it names another host in Origin or Referer,
// or gets backup or verify with a User-Agent that starts with "Mozilla/".
//
// GET changes nothing. The page runs no inline script and cannot be framed, and a message's body
// is downloaded as an attachment. The routes under api/conn/ are for [Dial] alone, and serve up to
// 10,000 consumers.
//
// # Requests
//
// A body is JSON whatever its Content-Type. It is refused if decoding would change its meaning:
// for a field or property that is given twice, bytes that are not UTF-8, or half of a surrogate
// pair. In a query, write the + of a time zone as %2B. Later releases may add fields to answers.
//
// The messages of one send may have 200,000 keys and properties in all. The error for a malformed
// one has its "index", from 0. A result has "replaced" if the message took another's place. With
// "verbatim": true, a send also stores what only imports and RocketMQ's clients can, such as an empty body.
//
// # Messages
//
// A message has the fields of an mq.Record, without the empty ones, and some of these:
//
//	bodyBase64      in place of body, if that is not UTF-8
//	base64          an object with those of tag, keys, orderKey, uniqueKey, dedupKey and properties
//	                that are not UTF-8, with each text and property name in base64
//	bodySize        the size of the whole body; bodyCut is true if cut has shortened it
//	bodyCompressed  true if the body does not inflate, and is given as it is stored
//	ref             its place in its list; two messages can share an id, but not a ref
//	due             when a scheduled or pending message is next delivered
//	deliveredAt     when the attempt in flight began
//	state           of a pending message; in a search, scheduled or dead
//	group           in a search, that of a dead letter or a retry
//	attempts        of a pending message or a dead letter, with lastError
//
// A listed message can be sent again, unless it has bodyCut or bodyCompressed. Its "due" then counts
// as "deliverAt". A page of messages ends early once its bodies pass 4 MiB. It goes on past a
// damaged record, and has a line for each in "damaged".
//
// GET topics/TOPIC/message?id=ID follows a message wherever it has gone. It answers "message", while a
// copy is kept, and "groups", its status in each with the first 2 KiB of the saved value. The log offset
// "at" tells apart messages with one id, and message/body downloads the body.
//
// # Receiving
//
// A receipt is good only at the handler that gave it, and until the broker is closed. A handler holds
// about 100,000 unanswered deliveries at most. A lapse makes a dead letter only of a message that was received
// alone. If the answer to receive cannot be written within three quarters of ackTimeout, its messages go back
// with no attempt spent. Even with changeFilter, the filter must be that of the group's open consumers.
//
// # Counts
//
// Topics are listed as mq.TopicStats, a group's work in a topic as mq.GroupStats, and concerns as
// mq.Concern. These lists also have "count", the number that match. The overview has:
//
//	now, countedAt  the server's time, and when the figures were taken; compute rates from the second
//	name, readOnly  the file's name, and whether changes are refused
//	error           why the broker cannot write, if so
//	concerns        the first 50, and in moreConcerns how many more there are
//	store           mq.Stats without its lists, and with maxBytes
//	totals          topics, groups, messages, delayed, ready, inFlight, retrying and dead, and the
//	                counters total, acked, failed and committed
//	groups          the 20 that most need attention
//	largestTopics   the 5 that keep the most messages
//
// A group has name, paused, topics, consumers and concerns, and as "attention" the kind of its first concern.
// Over all its topics, it has ready, inFlight, retrying, dead, dropped, expired, acked, failed, committed,
// oldestAge and ended. A consumer counts once for each topic that it reads.
//
// From 500 topics and subscriptions on, counts may be behind by 0.25 s for each 1,000, so that counting
// stays cheap. Steering through the same handler shows at once, and the route stats always counts anew.
//
// # Acting on many
//
// The routes that end in errors answer "count", the 100 commonest patterns as "items", each with count,
// pattern, example and varies, and the number of messages with any other as "others". A pattern has a star
// for quoted text, and for each word with a digit or @, except a status code.
//
// Redrive and discard answer "count", and in "missing" the refs or ids that named no letter. A letter that cannot
// be redriven, such as one past its expireAt, stays while the others go: the answer is then an error with "count".
//
// Retry-all answers "count". It takes a million at most, and then adds "more". To retry just what a dry
// run has counted, send back the "counted" of its answer. Seek also answers the backlog "before" and "after".
//
// # The whole file
//
// Backup, verify and compact read the whole file one at a time, and are not bound by the server's WriteTimeout.
// A backup includes the application's own keys. It is copied first and then sent, so its client holds up
// nothing, and is cut off if it takes nothing for 5 minutes. Three can be downloading at once, each with its
// copy on the disk; a fourth takes the place of one that has stalled for 3 seconds.
package mqhttp
