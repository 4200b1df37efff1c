package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/mq/mq/internal/rocketmq/commitlog"
)

// history is what imports have taken from one file. It knows the file by its
// records, not by its path: a log may be copied elsewhere, and every broker
// gives its files the same names.
type history struct {
	First, Last fingerprint
	Taken       []span // They are in order and apart, and damage lies between them.
	Records     int64
}

type span struct{ From, To int64 }

// fingerprint is a record by which to know a file.
type fingerprint struct {
	Position int64
	Hash     string
}

func fingerprintOf(r commitlog.Record) fingerprint {
	encoded, _ := r.AppendBinary(nil) // A record that was decoded can be encoded.
	return fingerprint{r.Position, fmt.Sprintf("%.16x", sha256.Sum256(encoded))}
}

func historyKeys(f commitlog.File) string { return fmt.Sprintf("%s%020d/", fileKeys, f.Start) }

// historyOf returns a file's history, which is empty if it is new.
func historyOf(s *state, in *commitlog.Reader) (history, error) {
	has := func(m fingerprint) bool {
		r, err := in.At(m.Position)
		if !errors.As(err, new(*commitlog.Fault)) {
			s.fail(err)
		}
		return err == nil && fingerprintOf(r) == m
	}
	for _, h := range first[history](s, historyKeys(in.File), math.MaxInt) {
		if has(h.Last) {
			return h, s.err
		} else if has(h.First) {
			return h, fmt.Errorf("%s starts like a file imported before, but lacks that one's record at byte %d: "+
				"it is an older copy or was rewritten, so import it into a new store", in.Path, h.Last.Position)
		}
	}
	return history{}, s.err
}

// resumeAt returns the first position that has not been taken.
func (h *history) resumeAt() int64 {
	if len(h.Taken) > 0 && h.Taken[0].From == 0 {
		return h.Taken[0].To
	}
	return 0
}

// take notes a record, and reports whether it is new.
func (h *history) take(r commitlog.Record) bool {
	i := sort.Search(len(h.Taken), func(i int) bool { return h.Taken[i].To > r.Position })
	if i < len(h.Taken) && h.Taken[i].From <= r.Position {
		return false
	}
	h.Records++
	if h.Records == 1 {
		h.First = fingerprintOf(r)
	}
	joined, from, to := span{r.Position, r.Position + r.Size}, i, i
	if i > 0 && h.Taken[i-1].To == joined.From {
		joined.From, from = h.Taken[i-1].From, i-1
	}
	if i < len(h.Taken) && h.Taken[i].From == joined.To {
		joined.To, to = h.Taken[i].To, i+1
	}
	h.Taken = slices.Replace(h.Taken, from, to, joined)
	return true
}
