package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/errs"
	"github.com/mq/mq/internal/timetext"
)

// Status is the JSON form of an [mq.Status].
type Status struct {
	ID        string   `json:"id"`
	State     mq.State `json:"state"`
	Ended     bool     `json:"ended"`
	Attempts  int      `json:"attempts,omitempty"`
	LastError string   `json:"lastError,omitempty"`
	Due       Stamp    `json:"due,omitempty"`
	SavedValue
	Message *Message `json:"message,omitempty"` // nil once its record has been deleted
}

// SavedValue is a value of [mq.Delivery.Save]. At most one of its fields is set.
type SavedValue struct {
	Saved       *string `json:"saved,omitempty"`
	SavedBase64 []byte  `json:"savedBase64,omitempty"` // This replaces Saved if that is not UTF-8.
}

func savedValueOf(value []byte) SavedValue {
	if text := string(value); value != nil && utf8.ValidString(text) {
		return SavedValue{Saved: &text}
	}
	return SavedValue{SavedBase64: value}
}

// SavedBytes returns the value, whichever field has it, or nil if neither does.
func (v SavedValue) SavedBytes() []byte {
	if v.Saved != nil {
		return []byte(*v.Saved)
	}
	return v.SavedBase64
}

func (v SavedValue) validate() error {
	if v.Saved != nil && v.SavedBase64 != nil {
		return invalid(`give either "saved" or "savedBase64"`)
	} else if size := len(v.SavedBytes()); size > mq.MaxSaved {
		return errs.Oversize("the saved value", size, mq.MaxSaved)
	}
	return nil
}

// StatusOf returns the JSON form.
func StatusOf(s mq.Status) Status {
	status := Status{
		ID: s.ID, State: s.State, Ended: s.State.Ended(), Attempts: s.Attempts, LastError: s.LastError, Due: stampOrNone(s.Due),
		SavedValue: savedValueOf(s.Saved),
	}
	if s.StoreHost.IsValid() {
		m := MessageOf(s.Record)
		status.ID, status.Message = m.ID, &m
	}
	return status
}

// Job names a message in a group, by its ID or its unique key.
type Job struct {
	OneGroup
	Topic string `query:"topic" json:"-"`
	ID    string `query:"id" json:"-"`
}

func (s *Service) status(ctx context.Context, in Job) (Status, error) {
	if in.Topic == "" || in.ID == "" {
		return Status{}, invalid("give the message's topic, and its ID or unique key as id")
	}
	status, err := s.b.Status(ctx, in.Group, in.Topic, in.ID)
	return StatusOf(status), err
}

// Waiting is a request for a Status that is answered when the message has ended, or else after Wait.
type Waiting struct {
	Job
	Wait timetext.Duration `query:"wait" json:"-"`
}

func (s *Service) wait(ctx context.Context, in Waiting) (Status, error) {
	patience := cmp.Or(time.Duration(in.Wait), 30*time.Second)
	if patience < 0 || patience > MaxWait {
		return Status{}, invalid("wait is %v; it must be from 0 to %v", patience, MaxWait)
	}
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && server.WriteTimeout > 0 {
		patience = min(patience, server.WriteTimeout/2) // The other half is for the answer.
	}
	first, err := s.status(ctx, in.Job)
	if err != nil {
		return Status{}, err
	}
	in.ID = first.ID // A unique key may pass to a later message meanwhile.
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status, err := s.b.Wait(waiting, in.Group, in.Topic, in.ID)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return s.status(ctx, in.Job)
	case errors.Is(err, errs.ReadOnly):
		return Status{}, invalid("the message is %s, and cannot end while no program has the store open for writing", first.State)
	}
	return StatusOf(status), err
}
