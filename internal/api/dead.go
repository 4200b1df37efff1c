package api

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
)

const lettersHaveNoState = "state is for pending messages, not for dead letters"

func deadLetters(ctx context.Context, b *mq.Broker, in Listing, after *ref) iter.Seq2[Message, error] {
	letters := b.DeadLettersFrom
	switch {
	case in.State != "":
		return refuse(lettersHaveNoState)
	case in.Order == Newest:
		letters = b.DeadLettersBefore
	case in.Order != "" && in.Order != Oldest:
		return refuse("order is oldest or newest, not %.30q", in.Order)
	}
	return messagesOf(in.Filter().letters(letters(ctx, in.Name, in.start(after))), func(letter mq.DeadLetter) Message {
		m := listed(letter.Record)
		m.Attempts, m.LastError = letter.Attempts, letter.LastError
		return m
	})
}

// Letters picks dead letters by Refs, by IDs, or as All that its Filter matches. With a Filter, All may be left out.
type Letters struct {
	OneGroup
	Refs bounded[string] `json:"refs,omitempty"`
	IDs  bounded[string] `json:"ids,omitempty"`
	All  bool            `json:"all,omitempty"`
	Filter
	// Through is that of [Errors]. It leaves out the letters that have come since those were counted.
	Through string `json:"through,omitempty"`
}

// pick returns the test of whether a letter is among All.
func (in Letters) pick() (func(mq.DeadLetter) bool, error) {
	last, ok := parseRef(in.Through)
	switch {
	case in.Through == "" && in.Filter == Filter{}:
		return nil, nil // This spares the broker decoding them.
	case in.Through == "":
		last.offset = math.MaxInt64
	case !ok || last.due != 0:
		return nil, invalid("through is %.30q, which is not the ref of a dead letter", in.Through)
	}
	return func(letter mq.DeadLetter) bool {
		return letter.CommitLogOffset <= last.offset && in.matches(&letter.Record, letter.LastError)
	}, nil
}

// Removed says how many dead letters were taken out, and which refs or ids named none.
type Removed struct {
	Count   int      `json:"count"`
	Missing []string `json:"missing"`
}

func (s *Service) redrive(ctx context.Context, in Letters) (Removed, error) {
	return s.removeLetters(ctx, in, s.b.Redrive, s.b.RedriveAt)
}

func (s *Service) discard(ctx context.Context, in Letters) (Removed, error) {
	return s.removeLetters(ctx, in, s.b.Discard, s.b.DiscardAt)
}

func (s *Service) removeLetters(ctx context.Context, in Letters,
	removeAll func(context.Context, string, func(mq.DeadLetter) bool) (int, error),
	removeAt func(context.Context, string, ...int64) (int, error),
) (result Removed, err error) {
	pick, err := in.pick()
	if err != nil {
		return result, err
	}
	var offsets []int64
	all := in.All || in.Filter != Filter{}
	switch byRef, byID := len(in.Refs) > 0, len(in.IDs) > 0; {
	case byRef && byID, all == (byRef || byID):
		return result, invalid(`give one of "refs", "ids" and "all", or a filter: "error", "pattern" or "key"`)
	case in.Through != "" && !all:
		return result, invalid(`"through" is for "all" and filters`)
	case all:
		result.Missing = []string{}
		result.Count, err = removeAll(ctx, in.Group, pick)
	case byRef:
		offsets, result.Missing, err = findLetters(in.Refs, func(ref string) ([]int64, error) { return s.letterAt(in.Group, ref) })
	default:
		offsets, result.Missing, err = findLetters(in.IDs, func(id string) ([]int64, error) { return s.lettersWithID(ctx, in.Group, id) })
	}
	if err == nil && !all {
		result.Count, err = removeAt(ctx, in.Group, offsets...)
	}
	if err != nil && result.Count > 0 {
		err = partly(result.Count, fmt.Errorf("%w (%d of the dead letters were done)", err, result.Count))
	}
	return result, err
}

func findLetters(names []string, find func(string) ([]int64, error)) (offsets []int64, missing []string, _ error) {
	missing = []string{}
	for _, name := range names {
		found, err := find(name)
		if err != nil {
			return nil, nil, err
		} else if len(found) == 0 {
			missing = append(missing, echoed(name))
		}
		offsets = append(offsets, found...)
	}
	return offsets, missing, nil
}

func (s *Service) letterAt(group, text string) ([]int64, error) {
	place, ok := parseRef(text)
	if !ok || place.due != 0 {
		return nil, nil
	}
	r, err := s.b.Log().ReadAt(place.offset)
	if errors.Is(err, mq.ErrNotFound) || err == nil && r.Topic != record.DeadPrefix+group {
		return nil, nil
	}
	return []int64{place.offset}, err
}

func (s *Service) lettersWithID(ctx context.Context, group, id string) (offsets []int64, _ error) {
	for r, err := range s.b.Lookup(ctx, record.DeadPrefix+group, id) {
		switch {
		case errors.Is(err, mq.ErrNotFound):
		case errors.Is(err, mq.ErrCorrupt):
			return s.scanForID(ctx, group, id)
		case err != nil:
			return nil, err
		case r.ID == id:
			offsets = append(offsets, r.CommitLogOffset)
		}
	}
	return offsets, nil
}

// scanForID also finds a letter whose body does not inflate, which Lookup cannot give.
func (s *Service) scanForID(ctx context.Context, group, id string) (offsets []int64, _ error) {
	for letter, err := range s.b.DeadLetters(ctx, group) {
		if err != nil && !errors.Is(err, mq.ErrCorrupt) {
			return nil, err
		} else if err == nil && letter.ID == id {
			offsets = append(offsets, letter.CommitLogOffset)
		}
	}
	return offsets, nil
}

func (s *Service) deadErrors(ctx context.Context, in ErrorsQuery) (Errors, error) {
	if in.State != "" {
		return Errors{}, invalid(lettersHaveNoState)
	}
	var through string
	counted, err := countErrors(func(add func(string)) error {
		for letter, err := range in.Filter().letters(s.b.DeadLetters(ctx, in.Group)) {
			if err == nil {
				through = ref{offset: letter.CommitLogOffset}.String()
				add(letter.LastError)
			} else if !errors.Is(err, mq.ErrCorrupt) {
				return err
			}
		}
		return nil
	})
	counted.Through = through
	return counted, err
}
