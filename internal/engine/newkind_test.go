package engine_test

import (
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mq/mq/internal/clock"
	"github.com/mq/mq/internal/engine"
	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
	"github.com/mq/mq/internal/engine/timers"
	"github.com/mq/mq/internal/errs"
)

const (
	letterOwner = -1000
	lettersKey  = "letters"
)

// fireLetter adds a timer's letter to a value, which so shows what has fired and in which order.
func fireLetter(b *commit.Batch, timer store.Timer) bool {
	b.SetValue(lettersKey, []byte(string(b.Value(lettersKey))+string(rune(timer.Data[0]))))
	b.DeleteTimer(timer)
	return true
}

func openWithLetters(t *testing.T, path string) *engine.Engine {
	t.Helper()
	e, err := engine.Open(path, engine.Options{MaxBytes: 1 << 30, Timers: []timers.Kind{{
		Owners:    []timers.Owner{{ID: letterOwner, Wall: true}},
		PerCommit: 2,
		Fire:      fireLetter,
	}}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeEngine(t, e) })
	return e
}

func closeEngine(t *testing.T, e *engine.Engine) {
	t.Helper()
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
}

// setLetters sets a timer for each letter. The letter is also its offset, which breaks ties.
func setLetters(t *testing.T, e *engine.Engine, at time.Time, letters string) {
	t.Helper()
	err := e.Queue().Do(t.Context(), func(b *commit.Batch) error {
		for _, letter := range letters {
			b.PutTimer(store.Timer{Owner: letterOwner, At: clock.Ceil(at), Offset: int64(letter), Data: []int64{int64(letter)}})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// wantLettersAt waits until a time, and checks what has fired by then.
func wantLettersAt(t *testing.T, e *engine.Engine, at time.Time, want string) {
	t.Helper()
	time.Sleep(time.Until(at))
	synctest.Wait()
	view, err := e.BeginView(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer view.End()
	got, err := view.Get(lettersKey)
	if err != nil || string(got) != want {
		t.Fatalf("at %s: fired %q, %v; want %q", at.Format(time.StampNano), got, err, want)
	}
}

func TestNewKindFiresOnceInOrderAndOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := openWithLetters(t, filepath.Join(t.TempDir(), "mq.db"))
		start := time.Now()
		first, second := start.Add(time.Second), start.Add(time.Minute)
		setLetters(t, e, second, "cab") // These are more than one commit takes.
		setLetters(t, e, first, "z")

		wantLettersAt(t, e, first.Add(-time.Nanosecond), "")
		wantLettersAt(t, e, first, "z")
		wantLettersAt(t, e, second.Add(-time.Nanosecond), "z")
		wantLettersAt(t, e, second, "zabc")
		wantLettersAt(t, e, second.Add(time.Hour), "zabc")
	})
}

func TestNewKindSurvivesReopen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "mq.db")
		start := time.Now()
		minute := func(n time.Duration) time.Time { return start.Add(n * time.Minute) }
		e := openWithLetters(t, path)
		setLetters(t, e, minute(5), "a")
		setLetters(t, e, minute(3), "b")
		setLetters(t, e, minute(2), "c")
		setLetters(t, e, minute(1), "d")
		wantLettersAt(t, e, minute(1), "d")
		closeEngine(t, e)

		// Two fall due while the store is closed.
		time.Sleep(time.Until(minute(4)))
		e = openWithLetters(t, path)
		wantLettersAt(t, e, minute(4), "dcb")
		if err := e.Repair().Verify(t.Context(), func(_, _ int64) {}); err != nil {
			t.Fatal(err)
		}
		wantLettersAt(t, e, minute(5).Add(-time.Nanosecond), "dcb")
		wantLettersAt(t, e, minute(5), "dcba")
		closeEngine(t, e)

		e = openWithLetters(t, path)
		wantLettersAt(t, e, minute(60), "dcba")
	})
}

func TestTwoKindsCannotShareAnOwner(t *testing.T) {
	clash := timers.Kind{Owners: []timers.Owner{{ID: store.DedupKeys}}, Fire: fireLetter}
	_, err := engine.Open(filepath.Join(t.TempDir(), "mq.db"), engine.Options{MaxBytes: 1 << 30, Timers: []timers.Kind{clash}})
	if !errors.Is(err, errs.Invalid) {
		t.Fatalf("got %v", err)
	}
}
