package delivery

import "github.com/mq/mq/internal/engine/topics"

// turns decides which of a member's topics it takes from next. Topics with a
// weight share the deliveries by smooth weighted round robin. The others come
// after those, in log order among themselves, or one after another if keys take turns.
type turns struct {
	topics []topicTurn
	// waiting says that the topic whose turn it is cannot deliver yet, and that no other may pass it.
	waiting bool
	returns int64 // the number of returning messages that the member has taken
}

type topicTurn struct {
	weight, credit int64
	lastReturn     int64 // turns.returns as of its last returning message
	next           int64 // the log offset of its next work, a rank from rankReturning, or topics.NoOffset if it has none
}

func newTurns(topics int, weights []int) turns {
	t := turns{topics: make([]topicTurn, topics)}
	for i, weight := range weights {
		t.topics[i].weight = int64(weight)
	}
	return t
}

// rankReturning has a topic's returning messages go before all log offsets, or after
// them if they must wait a turn. Among such topics, the one served longest ago goes first.
func (t *turns) rankReturning(topic int, waits bool) {
	turn := &t.topics[topic]
	if waits {
		turn.next = min(turn.next, topics.NoOffset/2+turn.lastReturn)
	} else {
		turn.next = -topics.NoOffset + turn.lastReturn
	}
}

// rankInTurn has a topic with work go after those that were served longer ago. Each delivery must then count as returning.
func (t *turns) rankInTurn(topic int, hasWork bool) {
	t.topics[topic].next = topics.NoOffset
	if hasWork {
		t.rankReturning(topic, false)
	}
}

// choose returns the topic whose turn it is, or -1 if none has work. Its turn
// lasts up to a log offset, which may be topics.NoOffset.
func (t *turns) choose() (chosen int, upTo int64) {
	chosen, upTo = -1, topics.NoOffset
	for i, candidate := range t.topics {
		if candidate.next != topics.NoOffset && (chosen < 0 || candidate.goesBefore(t.topics[chosen])) {
			chosen = i
		}
	}
	if chosen < 0 || t.topics[chosen].weight > 0 {
		return chosen, upTo
	}
	for i, other := range t.topics {
		if i != chosen {
			upTo = min(upTo, other.next)
		}
	}
	return chosen, upTo
}

func (t topicTurn) goesBefore(other topicTurn) bool {
	switch {
	case t.weight == 0 && other.weight == 0:
		return t.next < other.next
	case t.weight == 0 || other.weight == 0:
		return other.weight == 0
	}
	return t.credit+t.weight > other.credit+other.weight
}

// served gives each topic that has work its weight in credit, at the cost of the chosen one.
func (t *turns) served(chosen int, returning bool) {
	if returning {
		t.returns++
		t.topics[chosen].lastReturn = t.returns
	}
	for i := range t.topics {
		if turn := &t.topics[i]; turn.next != topics.NoOffset {
			turn.credit += turn.weight
			t.topics[chosen].credit -= turn.weight
		}
	}
}
