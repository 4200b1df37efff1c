// Package oneway remembers the sends that failed with no callback to tell, until a later call reports them.
package oneway

import (
	"fmt"
	"sync"
)

// Loss is a number of lost messages, with the topic and the error of one of them.
type Loss struct {
	Messages int64
	Topic    string
	Cause    error
}

func (l Loss) plus(other Loss) Loss {
	if l.Messages == 0 {
		return other
	}
	l.Messages += other.Messages
	return l
}

func (l Loss) err() error {
	if l.Messages == 0 {
		return nil
	}
	return fmt.Errorf("%w (one-way sends lost: %d, as to topic %q)", l.Cause, l.Messages, l.Topic)
}

// Losses reports each Loss once. It keeps them by sender, so that closing one sender
// does not use up the report of another. The zero value is empty.
type Losses[Sender comparable] struct {
	mu         sync.Mutex // No other lock is taken under it.
	total      int64
	unreported map[Sender]Loss
}

// Add notes a loss.
func (l *Losses[Sender]) Add(from Sender, loss Loss) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unreported == nil {
		l.unreported = map[Sender]Loss{}
	}
	l.total += loss.Messages
	l.unreported[from] = l.unreported[from].plus(loss)
}

// Total counts all lost messages, reported or not.
func (l *Losses[Sender]) Total() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

// Report returns the error for one sender's losses, or nil, and forgets them.
func (l *Losses[Sender]) Report(from Sender) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	loss := l.unreported[from]
	delete(l.unreported, from)
	return loss.err()
}

// ReportAll is Report for all senders.
func (l *Losses[Sender]) ReportAll() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all Loss
	for _, loss := range l.unreported {
		all = all.plus(loss)
	}
	l.unreported = nil
	return all.err()
}
