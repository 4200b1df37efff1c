package api

import "net/http"

const (
	get    = http.MethodGet
	post   = http.MethodPost
	put    = http.MethodPut
	remove = http.MethodDelete
)

const sendPattern, receivePattern, answerPattern = "topics/{name}/messages", "groups/{group}/receive", "answers"

// traffic is the routes through which messages flow.
var traffic = []string{sendPattern, receivePattern, answerPattern}

const backupPattern, verifyPattern, compactPattern = "backup", "verify", "compact"

// wholeFile is the routes that read all of the file, the application's own keys included.
// They take long, and are guarded like changes whatever their method.
var wholeFile = []string{backupPattern, verifyPattern, compactPattern}

// The routes of the store as a whole.
var (
	GetOverview = route(get, "overview", (*Service).overview)
	GetStats    = route(get, "stats", (*Service).stats)
	SearchByKey = route(get, "search", (*Service).search)
	Backup      = download(backupPattern, (*Service).backup)
	Verify      = route(get, verifyPattern, (*Service).verify)
	Compact     = route(post, compactPattern, (*Service).compact)
)

// The routes of topics.
var (
	ListTopics    = route(get, "topics", (*Service).listTopics)
	GetTopic      = route(get, "topics/{topic}", (*Service).topic)
	PutTopic      = route(put, "topics/{topic}", (*Service).putTopic)
	DeleteTopic   = route(remove, "topics/{topic}", (*Service).deleteTopic)
	GroupsOfTopic = route(get, "topics/{name}/groups", (*Service).groupsOfTopic)
	ListMessages  = listing("topics/{name}/messages", topicMessages)
	Send          = route(post, sendPattern, (*Service).send)
	FindMessage   = route(get, "topics/{topic}/message", (*Service).whereabouts)
	MessageBody   = download("topics/{topic}/message/body", (*Service).soughtBody)
	ListScheduled = listing("topics/{name}/scheduled", scheduledMessages)
	Cancel        = route(post, "topics/{name}/cancel", (*Service).cancel)
	Abort         = route(post, "topics/{name}/abort", (*Service).abort)
	Reschedule    = route(post, "topics/{name}/reschedule", (*Service).reschedule)
)

// The routes of groups.
var (
	ListGroups    = route(get, "groups", (*Service).listGroups)
	GetGroup      = route(get, "groups/{group}", (*Service).group)
	DeleteGroup   = route(remove, "groups/{group}", (*Service).deleteGroup)
	TopicsOfGroup = route(get, "groups/{name}/topics", (*Service).topicsOfGroup)
	Seek          = route(post, "groups/{group}/seek", (*Service).seek)
	Pause         = route(post, "groups/{group}/pause", (*Service).pause)
	Resume        = route(post, "groups/{group}/resume", (*Service).resume)
	GetStatus     = route(get, "groups/{group}/status", (*Service).status)
	Wait          = route(get, "groups/{group}/wait", (*Service).wait)
	ListPending   = listing("groups/{name}/pending", pendingMessages)
	Retry         = route(post, "groups/{name}/retry", (*Service).retry)
	RetryAll      = route(post, "groups/{group}/retry-all", (*Service).retryAll)
	PendingErrors = route(get, "groups/{name}/pending/errors", (*Service).pendingErrors)
	Abandon       = route(post, "groups/{name}/abandon", (*Service).abandon)
	ListDead      = listing("groups/{name}/dead", deadLetters)
	DeadErrors    = route(get, "groups/{name}/dead/errors", (*Service).deadErrors)
	Redrive       = route(post, "groups/{group}/redrive", (*Service).redrive)
	Discard       = route(post, "groups/{group}/discard", (*Service).discard)
	Receive       = poll(receivePattern)
	Answer        = route(post, answerPattern, (*Service).answer)
)

// The routes of periodic messages.
var (
	ListPeriodic = route(get, "periodic", (*Service).listPeriodic)
	SendPeriodic = route(post, "periodic/{name}/send", (*Service).sendPeriodic)
)
