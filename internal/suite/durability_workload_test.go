package suite_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var longRun = flag.Bool("long", false, "run the long forms of the durability tests")

// scaled picks a test's size.
func scaled(short, long int) int {
	if *longRun {
		return long
	}
	return short
}

// skipIfShort is for tests of volume, which tell the race detector nothing new.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

var silentLogger = slog.New(slog.DiscardHandler)

// noiseFor returns bytes that follow from a name and do not compress.
func noiseFor(name string, size int) []byte {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(name))).Read(noise)
	return noise
}

func contentsOf(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func cloneFile(t testing.TB, from, to string) {
	t.Helper()
	require.NoError(t, os.WriteFile(to, contentsOf(t, from), 0o600))
}

// storeOf writes a file in a new directory.
func storeOf(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "queue.db")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// A workload uses every way to send and to answer, on the topics "work" and "rush".
// A message's name decides its topic, its body and its fate, so nothing else need
// outlive the process. Two groups read both topics:
//
//   - "plain" acks, retries, snoozes and dead-letters;
//   - "exact" acks in an Update that also saves NAME, puts the key done/NAME and sends NAME to
//     the topic "echo", so that it knows of all that was ever stored. Its keys take turns.
//
// A third group, "idle", receives nothing. It has the topics "unique", whose keys
// are therefore never freed, and "fleeting", whose messages all expire. It also has "debounced", whose
// messages replace each other, and "aborted", whose messages are aborted while "runner" has them.
type workload struct {
	*mq.Broker
	p            *mq.Producer
	plain, exact *mq.Consumer
	runner       *mq.Consumer
	note         func(fact, name string) // see workFacts
	failed       func(error)
	unflushed    []string
	snoozed      map[string]bool
}

func workBody(name string) []byte {
	switch dice := sha256.Sum256([]byte(name)); {
	case dice[0] < 2:
		return noiseFor(name, 150_000+int(dice[1]))
	case dice[0] < 16:
		return bytes.Repeat([]byte(name), 1000)
	default:
		return noiseFor(name, 1+12*int(dice[1]))
	}
}

var workTopics = []string{"work", "rush"}

func workMessage(name string) mq.Message {
	pair, _, _ := strings.Cut(name, "+")
	dice := sha256.Sum256([]byte(pair))
	return mq.Message{Topic: workTopics[dice[4]%4/3], OrderKey: []string{"", "a", "a", "b"}[dice[7]%4], Keys: []string{name}, Body: workBody(name)}
}

func isPoison(name string) bool    { return sha256.Sum256([]byte(name))[2] < 24 }
func isRetried(name string) bool   { return sha256.Sum256([]byte(name))[3] < 48 }
func isSnoozed(name string) bool   { return sha256.Sum256([]byte(name))[5] < 24 }
func isSteered(name string) bool   { return sha256.Sum256([]byte(name))[6] < 128 }
func isSaved(name string) bool     { return sha256.Sum256([]byte(name))[7] < 32 }
func isWithdrawn(name string) bool { return strings.HasPrefix(name, "rollback") }

// savedFor is a value of up to three pieces.
func savedFor(name string) []byte { return noiseFor("saved "+name, 1+20*int(noiseFor(name, 1)[0])) }

func decideByName(_ context.Context, half mq.Record) (bool, error) {
	return !isWithdrawn(half.Keys[0]), nil
}

func newWorkload(b *mq.Broker, note func(fact, name string), failed func(error)) (w *workload, err error) {
	w = &workload{Broker: b, note: note, failed: failed, snoozed: map[string]bool{}}
	w.p, err = b.NewProducer(mq.ProducerOptions{Group: "makers", Check: decideByName, CheckInterval: 10 * time.Millisecond})
	if err != nil {
		return nil, err
	}
	if _, err := b.NewConsumer(mq.ConsumerOptions{Group: "idle", Topics: []string{"unique", "fleeting", "debounced", "aborted"}}); err != nil {
		return nil, err
	}
	w.runner, err = b.NewConsumer(mq.ConsumerOptions{Group: "runner", Topic: "aborted", Ordered: true, MaxAttempts: -1})
	if err != nil {
		return nil, err
	}
	opts := mq.ConsumerOptions{Group: "plain", Topics: workTopics, MaxAttempts: -1, Backoff: []time.Duration{5 * time.Millisecond}}
	w.plain, err = b.NewConsumer(opts)
	if err != nil {
		return nil, err
	}
	opts.Group, opts.Weights, opts.KeyConcurrency = "exact", []int{1, 3}, 2
	w.exact, err = b.NewConsumer(opts)
	return w, err
}

// outcome notes what a send's error promises.
func (w *workload) outcome(err error, names ...string) {
	w.check(err)
	for _, name := range names {
		if err == nil {
			w.note("confirmed", name)
		} else if !errors.Is(err, mq.ErrFailed) {
			w.note("refused", name)
		}
	}
}

func (w *workload) check(err error) bool {
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		w.failed(err)
	}
	return err == nil
}

var workModes = []string{"sync", "async", "oneway", "batch", "update", "delay", "commit", "rollback", "unknown", "dedup"}

// produce makes a run's n-th send.
func (w *workload) produce(run string, n int) {
	ctx, mode := context.Background(), workModes[n%len(workModes)]
	name := fmt.Sprintf("%s-%s-%d", mode, run, n)
	m, pair := workMessage(name), []string{name + "+1", name + "+2"}
	switch mode {
	case "delay":
		m.Delay = time.Duration(1+n%37) * time.Millisecond
		fallthrough
	case "sync":
		_, err := w.p.Send(ctx, m)
		w.outcome(err, name)
	case "async":
		if err := w.p.SendAsync(ctx, m, func(_ mq.SendResult, err error) { w.outcome(err, name) }); err != nil {
			w.outcome(err, name)
		}
	case "oneway": // it promises only to be stored at most once
		w.check(w.p.SendOneway(ctx, m))
	case "batch":
		_, err := w.p.SendBatch(ctx, []mq.Message{workMessage(pair[0]), workMessage(pair[1])})
		w.outcome(err, pair...)
	case "update":
		w.outcome(w.Update(ctx, func(tx *mq.Tx) error {
			return errors.Join(w.p.SendTx(tx, workMessage(pair[0])), w.p.SendTx(tx, workMessage(pair[1])))
		}), pair...)
	case "commit", "rollback", "unknown":
		ran := false
		_, err := w.p.SendInTransaction(ctx, m, func(ctx context.Context, half mq.Record) (bool, error) {
			ran = true
			if mode != "rollback" {
				w.note("confirmed", name) // the half is stored, and Check would deliver it
			}
			if mode == "unknown" {
				return false, context.DeadlineExceeded
			}
			return decideByName(ctx, half)
		})
		w.check(err)
		if !ran {
			w.outcome(err, name)
		}
	case "dedup": // every run sends the same ones
		m = workMessage(fmt.Sprintf("dedup-%d", n))
		m.DedupKey = m.Keys[0]
		if _, err := w.p.Send(ctx, m); w.check(err) {
			w.note("confirmed", m.DedupKey)
		}
	}
	w.steer(run, n)
}

// steer goes with some of a run's sends, and uses what steers waiting work.
func (w *workload) steer(run string, n int) {
	ctx, name := context.Background(), fmt.Sprintf("steered-%s-%d", run, n)
	m := workMessage(name)
	m.Delay, m.UniqueKey = 30*time.Minute, name
	switch n % 20 {
	case 1:
		_, err := w.p.Send(ctx, m)
		w.outcome(err, name)
		if err == nil {
			w.check(w.Reschedule(ctx, m.Topic, name, time.Now().Add(3*time.Millisecond)))
		}
	case 3:
		sent, err := w.p.Send(ctx, m)
		if w.check(err) && w.check(w.Cancel(ctx, m.Topic, sent.ID)) {
			w.note("refused", name)
		}
	case 5: // every run sends the same ones
		key := fmt.Sprint("unique-", n%200)
		if _, err := w.p.Send(ctx, mq.Message{Topic: "unique", UniqueKey: key, Body: []byte(key)}); w.check(err) {
			w.note("kept", key)
		}
	case 7:
		if _, err := w.p.Send(ctx, mq.Message{Topic: "fleeting", Body: m.Body, ExpireAt: time.Now().Add(20 * time.Millisecond)}); w.check(err) {
			w.note("fleeting", name)
		}
	case 9:
		if n == 9 && w.check(w.Pause(ctx, "idle")) {
			w.note("paused", "idle")
		}
	case 11:
		m.Topic, m.Delay, m.OrderKey = "aborted", 0, "all"
		if _, err := w.p.Send(ctx, m); w.check(err) {
			w.abortOne()
		}
	case 13:
		m.Topic, m.Delay, m.UniqueKey, m.Replace = "debounced", 0, "one", true
		if sent, err := w.p.Send(ctx, m); w.check(err) {
			w.note("debounced", name)
			w.note("withdrawn", sent.Replaced)
		}
	}
}

// abortOne aborts a message that is running.
func (w *workload) abortOne() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	d, err := w.runner.Receive(ctx)
	if !w.check(err) {
		return
	}
	if w.check(w.Abort(context.Background(), "aborted", d.ID)) {
		w.note("withdrawn", d.ID)
	}
	w.check(d.Release())
}

const workTick = 20 * time.Millisecond

// tick sends each tick's time to the topic "ticks", until it fails.
func (w *workload) tick() error {
	p, err := w.NewProducer(mq.ProducerOptions{Hooks: []mq.SendHook{{After: func(_ context.Context, m mq.Message, _ mq.SendResult, err error) {
		if err == nil {
			w.note("kept", string(m.Body))
		}
	}}}})
	if err != nil {
		return err
	}
	return p.SendEvery(context.Background(), mq.Periodic{Name: "ticks", Schedule: mq.Every(workTick), CatchUp: true, Message: func(tick time.Time) mq.Message {
		return mq.Message{Topic: "ticks", Body: []byte(strconv.FormatInt(tick.UnixMilli(), 10))}
	}})
}

// sendNow makes a run's calls of SendNow, until their SendEvery fails.
func (w *workload) sendNow(run string) error {
	var name string
	stopped := make(chan error)
	go func() {
		stopped <- w.p.SendEvery(context.Background(), byHand(func(time.Time) mq.Message { return workMessage(name) }))
	}()
	for n := 0; ; n++ {
		select {
		case err := <-stopped:
			return err
		case <-time.After(workTick):
		}
		name = fmt.Sprintf("now-%s-%d", run, n)
		if _, err := w.SendNow(context.Background(), "by-hand"); !errors.Is(err, mq.ErrNotFound) {
			w.outcome(err, name)
		}
	}
}

func (w *workload) next(c *mq.Consumer, patience time.Duration) (d *mq.Delivery, name string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	d, err := c.Receive(ctx)
	if !w.check(err) {
		return nil, ""
	}
	name = d.Keys[0]
	if !bytes.Equal(d.Body, workBody(name)) {
		w.failed(fmt.Errorf("%s came with another body", name))
	}
	w.note("seen", name)
	return d, name
}

// answerPlain handles one message, and reports whether there was one.
func (w *workload) answerPlain(patience time.Duration) bool {
	d, name := w.next(w.plain, patience)
	if d == nil {
		return false
	} else if isSaved(name) && w.check(d.Save(context.Background(), savedFor(name))) {
		w.note("saved", name)
	}
	switch {
	case isSnoozed(name) && !w.snoozed[name]:
		w.snoozed[name] = true
		w.check(d.Nack(mq.Snooze(5 * time.Millisecond)))
	case isRetried(name) && d.Attempt == 1 && isSteered(name):
		if w.check(d.Nack(mq.RetryAfter(30*time.Minute, errors.New("once more")))) {
			w.check(w.RetryNow(context.Background(), "plain", d.ID))
		}
	case isPoison(name) && isSteered(name):
		w.check(w.Abandon(context.Background(), "plain", d.ID))
	case isRetried(name) && d.Attempt == 1:
		w.check(d.Nack(errors.New("once more")))
	case isPoison(name):
		w.check(d.Nack(mq.Permanent(errors.New("poison"))))
	default:
		w.note("acking", name)
		if w.check(d.Ack()) {
			w.unflushed = append(w.unflushed, name)
		}
	}
	if len(w.unflushed) >= 5 && w.check(w.Flush(context.Background())) {
		for _, name := range w.unflushed {
			w.note("flushed", name)
		}
		w.unflushed = nil
	}
	return true
}

// answerExact handles one message, and reports whether there was one.
func (w *workload) answerExact(patience time.Duration) bool {
	d, name := w.next(w.exact, patience)
	if d == nil {
		return false
	}
	err := w.Update(context.Background(), func(tx *mq.Tx) error {
		return errors.Join(d.AckTx(tx), d.SaveTx(tx, []byte(name)), tx.Put("done/"+name, nil), w.p.SendTx(tx, mq.Message{Topic: "echo", Body: []byte(name)}))
	})
	switch {
	case w.check(err):
		w.note("done", name)
	case isSteered(name):
		_ = d.Nack(mq.Outage(err))
	default:
		_ = d.Nack(err)
	}
	return true
}

// workFacts is what workloads were told, and so what their store owes them:
//
//	confirmed  the send succeeded     refused  it failed, and not with ErrFailed, or was cancelled
//	seen       it was delivered       done     "exact" committed it
//	acking     "plain" may ack it     flushed  and did, before a Flush
//	kept       a unique key or a tick was sent        fleeting  it was sent to expire
//	paused     the group was paused   saved    "plain" saved a value with it
//	debounced  it was sent with Replace               withdrawn  the message with this ID was aborted or replaced
type workFacts struct {
	mu    sync.Mutex
	names map[string]map[string]bool
}

func (f *workFacts) note(fact, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.names == nil {
		f.names = map[string]map[string]bool{}
	}
	if f.names[fact] == nil {
		f.names[fact] = map[string]bool{}
	}
	f.names[fact][name] = true
}

// audit drains a store and returns each broken promise. It needs a synctest bubble.
func (f *workFacts) audit(t *testing.T, b *mq.Broker) (faults []string) {
	t.Helper()
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	if err := b.Verify(t.Context()); err != nil {
		return []string{err.Error()}
	}
	w, err := newWorkload(b, func(string, string) {}, func(err error) { fault("%v", err) })
	require.NoError(t, err)
	time.Sleep(time.Hour) // for delays, retries and checks

	stored, open := map[string]int{}, map[string]int{} // how often: ever, and still there for "plain"
	stats, err := b.Stats(t.Context())
	require.NoError(t, err)
	for _, topic := range stats.Topics {
		records := collect(t, b.Messages(t.Context(), topic.Name, mq.Earliest))
		if int64(len(records)) != topic.Messages || topic.Delayed+topic.Dropped+stats.Halves+stats.Damaged > 0 {
			fault("a scan finds %d in %s, but the counts are %+v", len(records), topic.Name, stats)
		}
		for _, r := range records {
			switch topic.Name {
			case "echo":
				stored[string(r.Body)]++
			case "%DLQ%plain":
				open[r.Keys[0]]++
				if !isPoison(r.Keys[0]) || !bytes.Equal(r.Body, workBody(r.Keys[0])) {
					fault("%s is a wrong dead letter", r.Keys[0])
				}
			}
		}
	}
	faults = append(faults, f.auditStatuses(t, b, stored, open)...)
	keys := 0
	require.NoError(t, b.View(t.Context(), func(tx *mq.Tx) error {
		return tx.Scan("done/", func(key string, _ []byte) error {
			keys++
			if stored[strings.TrimPrefix(key, "done/")] == 0 {
				fault("%s was committed without its send", key)
			}
			return nil
		})
	}))
	if keys != len(stored) {
		fault("Updates left %d keys but %d sends", keys, len(stored))
	}
	for name := range f.names["done"] {
		if stored[name] == 0 {
			fault("the Update for %s is undone", name)
		}
	}
	for c, counts := range map[*mq.Consumer]map[string]int{w.exact: stored, w.plain: open} {
		for d, name := w.next(c, time.Second); d != nil; d, name = w.next(c, time.Second) {
			counts[name]++
			if c == w.exact && d.Saved != nil || c == w.plain && !f.allowsSaved(name, d.Saved) {
				fault("%s comes with a wrong saved value", name)
			}
			require.NoError(t, d.Ack())
		}
	}
	return slices.Concat(faults, f.auditSteering(t, b, stats), f.auditWithdrawals(t, w, stats), f.compare(stored, open))
}

func (f *workFacts) allowsSaved(name string, value []byte) bool {
	return bytes.Equal(value, savedFor(name)) || value == nil && !f.names["saved"][name]
}

// auditStatuses checks Status against the names that "exact" has committed, and those that are dead letters of "plain".
func (f *workFacts) auditStatuses(t *testing.T, b *mq.Broker, done, dead map[string]int) (faults []string) {
	for _, topic := range workTopics {
		for _, r := range collect(t, b.Messages(t.Context(), topic, mq.Earliest)) {
			name := r.Keys[0]
			exact, err := b.Status(t.Context(), "exact", topic, r.ID)
			if isDone := done[name] > 0; err != nil || isDone != (exact.State == mq.StateAcked) || isDone != (string(exact.Saved) == name) {
				faults = append(faults, fmt.Sprintf("%s is %s for exact, with %q saved: %v", name, exact.State, exact.Saved, err))
			}
			plain, err := b.Status(t.Context(), "plain", topic, r.ID)
			isAcked := plain.State == mq.StateAcked
			if err != nil || (dead[name] > 0) != (plain.State == mq.StateDead) || !f.allowsSaved(name, plain.Saved) ||
				isAcked && !f.names["acking"][name] || !isAcked && f.names["flushed"][name] {
				faults = append(faults, fmt.Sprintf("%s is %s for plain, with %d bytes saved: %v", name, plain.State, len(plain.Saved), err))
			}
		}
	}
	return faults
}

// auditSteering checks the topics that nobody receives from.
func (f *workFacts) auditSteering(t *testing.T, b *mq.Broker, stats mq.Stats) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	kept := map[string]bool{}
	var fleeting mq.TopicStats
	var lastTick time.Time
	for _, topic := range stats.Topics {
		if topic.Name == "fleeting" {
			fleeting = topic
		} else if topic.Name != "unique" && topic.Name != "ticks" {
			continue
		}
		var previous int64
		for _, body := range textsOf(collect(t, b.Messages(t.Context(), topic.Name, mq.Earliest))) {
			tick, _ := strconv.ParseInt(body, 10, 64) // It is 0 for a unique key.
			if kept[body] || previous != 0 && tick != previous+workTick.Milliseconds() {
				fault("%.40q is in %s twice, or after a gap", body, topic.Name)
			}
			kept[body], previous = true, tick
		}
		if previous != 0 {
			lastTick = time.UnixMilli(previous)
		}
	}
	periodics, err := b.Periodics(t.Context())
	require.NoError(t, err)
	last := map[string]time.Time{}
	for _, p := range periodics {
		last[p.Name] = p.Last
	}
	if !last["ticks"].Equal(lastTick) || !last["by-hand"].IsZero() {
		fault("the last tick is %v, but the list is %+v", lastTick, periodics)
	}
	for body := range f.names["kept"] {
		if !kept[body] {
			fault("%s was confirmed, and is lost", body)
		}
	}
	if fleeting.Messages > 0 || fleeting.Expired != fleeting.Total || fleeting.Total < int64(len(f.names["fleeting"])) {
		fault("%d were sent to expire, but the counts are %+v", len(f.names["fleeting"]), fleeting)
	}
	for _, g := range stats.Groups {
		if f.names["paused"][g.Group] && !g.Paused || g.Topic == "fleeting" && g.Expired != fleeting.Total {
			fault("a pause or an expiry is lost: %+v", g)
		}
	}
	return faults
}

// auditWithdrawals checks that no abort or replacement is undone, and that each group has counted each once.
func (f *workFacts) auditWithdrawals(t *testing.T, w *workload, stats mq.Stats) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	for _, topic := range stats.Topics {
		if topic.Name != "aborted" && topic.Name != "debounced" {
			continue
		}
		for _, r := range collect(t, w.Messages(t.Context(), topic.Name, mq.Earliest)) {
			if f.names["withdrawn"][r.ID] {
				fault("%s was aborted or replaced, and is back", r.Keys[0])
			}
			if topic.Name == "aborted" {
				d, name := w.next(w.runner, time.Second)
				if name != r.Keys[0] || d.Ack() != nil {
					fault("the runner gets %q, and not %s", name, r.Keys[0])
				}
			}
		}
		if topic.Name == "debounced" && (topic.Messages != min(topic.Total, 1) || topic.Total < int64(len(f.names["debounced"]))) {
			fault("%d were sent with Replace, but the counts are %+v", len(f.names["debounced"]), topic)
		}
		for _, g := range stats.Groups {
			if g.Topic == topic.Name && (g.Ready != topic.Messages || g.Ended.Aborted+g.Ended.Replaced != topic.Total-topic.Messages) {
				fault("the counts %+v do not go with %+v", g, topic)
			}
		}
	}
	return faults
}

func (f *workFacts) compare(stored, open map[string]int) (faults []string) {
	fault := func(name, what string) { faults = append(faults, name+" "+what) }
	for _, fact := range []string{"confirmed", "seen"} {
		for name := range f.names[fact] {
			if stored[name] == 0 {
				fault(name, "was "+fact+", and is lost")
			}
		}
	}
	for name := range open {
		if stored[name] == 0 {
			fault(name, "reached only one group")
		}
	}
	for name, count := range stored {
		pair, _, paired := strings.Cut(name, "+")
		switch {
		case count > 1 || open[name] > 1:
			fault(name, "is there twice")
		case f.names["refused"][name] || isWithdrawn(name):
			fault(name, "was refused or rolled back, and is stored")
		case paired && stored[pair+"+1"] != stored[pair+"+2"]:
			fault(name, "is stored without its partner")
		case f.names["flushed"][name] && open[name] > 0:
			fault(name, "is back after a flushed ack")
		case !f.names["acking"][name] && open[name] == 0:
			fault(name, "was never acked, and is gone")
		}
	}
	return faults
}
