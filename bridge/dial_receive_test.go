package bridge_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/record"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqtest"
	"github.com/mq/mq/remoting"
)

const workerVariable = "MQ_TEST_WORKER"

// work is a worker process. It fails each tenth job once, and prints the others as it does them.
func work(address, group, topic string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test's process.
		os.Exit(1)
	}()
	c := must(must(dialQuietly(address)).NewConsumer(mq.ConsumerOptions{Group: group, Topic: topic, Concurrency: 2, Backoff: []time.Duration{time.Second}}))
	fmt.Println("joined")
	return c.Consume(context.Background(), func(_ context.Context, d *mq.Delivery) error {
		time.Sleep(20 * time.Millisecond)
		if d.Attempt == 1 && strings.HasSuffix(string(d.Body), "0") {
			return errors.New("once more")
		}
		_, err := fmt.Printf("%s\n", d.Body)
		return err
	})
}

func TestDialGivesADeadWorkersJobsToTheSurvivors(t *testing.T) {
	const jobs = 300
	s := newSite(t)
	var mu sync.Mutex
	done, byVictim := map[string]bool{}, 0
	for worker := range 3 {
		cmd := exec.Command(must(os.Executable()), s.address, s.group, s.topic)
		cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"=1"), os.Stderr
		must(cmd.StdinPipe())
		lines := bufio.NewScanner(must(cmd.StdoutPipe()))
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		require.True(t, lines.Scan())
		go func() {
			for lines.Scan() {
				mu.Lock()
				done[lines.Text()] = true
				if worker == 0 {
					byVictim++
				}
				if byVictim == 20 && worker == 0 {
					_ = cmd.Process.Kill()
				}
				mu.Unlock()
			}
		}()
	}
	conn := s.dial()
	for job := range jobs {
		s.send(conn, s.message(strconv.Itoa(job)))
	}
	await(t, "every job, and the kill", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(done) == jobs && byVictim >= 20
	})
}

func TestDialKeepsAttemptsAndBackoffInTheCluster(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("Ordered=", ordered), func(t *testing.T) {
			s := newSite(t)
			opts := mq.ConsumerOptions{Namespace: "ns", Ordered: ordered, MaxAttempts: 3, Backoff: []time.Duration{300 * time.Millisecond, 1300 * time.Millisecond}}
			sent, err := must(s.dial().NewProducer(mq.ProducerOptions{Namespace: "ns"})).Send(s.ctx, s.keyed("k", "x"))
			require.NoError(t, err)
			var due time.Time
			for attempt := 1; attempt <= 3; attempt++ {
				conn := s.dial()
				d := s.receive(s.consumer(conn, opts))
				assert.False(t, time.Now().Before(due), "attempt %d is early", attempt)
				assert.Equal(t, attempt, d.Attempt)
				assert.Equal(t, s.keyed("k", "x"), d.Message)
				due = time.Now().Add(opts.Backoff[min(attempt, 2)-1])
				require.NoError(t, errors.Join(d.Nack(fmt.Errorf("failure %d", attempt)), conn.Close()))
			}
			dead := s.consumer(s.dial(), mq.ConsumerOptions{Namespace: "ns", Topic: "%DLQ%" + s.group})
			require.NoError(t, s.receive(dead).Nack(mq.RetryAfter(0, nil)))
			d := s.receive(dead)
			assert.Equal(t, sent.ID, d.ID)
			assert.EqualValues(t, 3, d.ReconsumeTimes)
			assert.Equal(t, "failure 3", d.System["DLQ_LAST_ERROR"])
			assert.Equal(t, "ns%"+s.topic, d.System["RETRY_TOPIC"])
		})
	}
}

func TestDialCommitsNoFurtherThanTheFirstUnfinishedMessage(t *testing.T) {
	t.Parallel()
	cluster := mqtest.New(t)
	s := siteAt(t, mqtest.Serve(t, cluster))
	conn := s.dial()
	s.send(conn, s.keyed("k", "first"), s.keyed("k", "stuck"), s.keyed("k", "third"))
	c := s.consumer(conn, mq.ConsumerOptions{})
	first, _, third := s.receive(c), s.receive(c), s.receive(c)
	require.NoError(t, errors.Join(first.Ack(), third.Ack(), conn.Close()))
	assert.EqualValues(t, 1, must(cluster.Log().Offset(s.group, s.topic, first.QueueID)))

	// A group that is moved back gets all again, whatever its note says.
	require.NoError(t, cluster.Log().Commit(s.group, s.topic, first.QueueID, 0))
	assert.Equal(t, []string{"first", "stuck", "third"}, s.bodies(s.consumer(s.dial(), mq.ConsumerOptions{}), 3))
}

func TestDialLetsNoStuckOrFailingMessageHoldBackOthers(t *testing.T) {
	const many = 1100 // more than a queue reads ahead
	s := newSite(t)
	conn := s.dial()
	s.send(conn, s.keyed("k", "stuck"))
	for range many {
		s.send(conn, s.keyed("k", "failing"))
	}
	s.send(conn, s.keyed("k", "good"))
	c := s.consumer(conn, mq.ConsumerOptions{AckTimeout: time.Hour, Backoff: []time.Duration{time.Hour}})
	s.receive(c)
	for range many {
		require.NoError(t, s.receive(c).Nack(errors.New("no")))
	}
	assert.Equal(t, []string{"good"}, s.bodies(c, 1))
	require.NoError(t, c.Close())

	s.send(conn, s.keyed("k", "last"))
	assert.Equal(t, []string{"stuck", "last"}, s.bodies(s.consumer(conn, mq.ConsumerOptions{}), 2))
}

func TestDialHandsQueuesOverWithoutRepeats(t *testing.T) {
	const keys = 16
	s := newSite(t)
	var mu sync.Mutex
	var sent int
	next, byWorker := map[string]int{}, map[int]int{}
	locked := func(f func() bool) func() bool {
		return func() bool {
			mu.Lock()
			defer mu.Unlock()
			return f()
		}
	}
	producer, conns := s.dial(), []mq.Conn{}
	sendUntil := func(what string, done func() bool) {
		await(t, what, func() bool {
			s.send(producer, s.keyed(strconv.Itoa(sent%keys), strconv.Itoa(sent/keys)))
			sent++
			return locked(done)()
		})
	}
	for worker := range 3 {
		conns = append(conns, s.dial())
		c := s.consumer(conns[worker], mq.ConsumerOptions{Ordered: true, Concurrency: 4})
		go func() {
			_ = c.Consume(s.ctx, func(_ context.Context, d *mq.Delivery) error {
				time.Sleep(30 * time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				assert.Equal(t, strconv.Itoa(next[d.OrderKey]), string(d.Body))
				next[d.OrderKey]++
				byWorker[worker]++
				return nil
			})
		}()
		sendUntil("a share for the new worker", func() bool { return byWorker[worker] >= 10 })
	}
	require.NoError(t, conns[0].Shutdown(s.ctx))
	before := sent
	sendUntil("more", func() bool { return sent > before+2*keys })
	await(t, "all", locked(func() bool { return byWorker[0]+byWorker[1]+byWorker[2] >= sent }))
}

func TestDialGoesOnServingAQueueThatAStuckMessageKeepsFromBeingHandedOver(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	toEachQueue := func(body string) {
		for queue := range int32(4) {
			m := s.message(body)
			m.Queue = &queue
			s.send(conn, m)
		}
	}
	toEachQueue("stuck")
	first := s.consumer(conn, mq.ConsumerOptions{AckTimeout: time.Hour})
	stuck := []*mq.Delivery{s.receive(first), s.receive(first), s.receive(first), s.receive(first)}
	s.consumer(conn, mq.ConsumerOptions{})
	toEachQueue("later")
	assert.Equal(t, []string{"later", "later", "later", "later"}, s.bodies(first, 4))
	for _, d := range stuck {
		assert.NoError(t, d.Ack())
	}
}

func TestDialLetsAGroupsMembersReadDifferentTopics(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	consumers := map[string]*mq.Consumer{}
	for _, name := range []string{s.topic, s.topic + "-other"} {
		consumers[name] = s.consumer(conn, mq.ConsumerOptions{Topic: name, Ordered: name == s.topic})
	}
	for name, c := range consumers {
		for range 4 {
			s.send(conn, mq.Message{Topic: name, Body: []byte(name)})
			require.NoError(t, s.receive(c).Nack(mq.RetryAfter(0, nil)))
			assert.Equal(t, []string{name}, s.bodies(c, 1))
		}
	}
	_, err := conn.NewConsumer(mq.ConsumerOptions{Group: s.group, Topic: s.topic, Ordered: true, Tags: []string{"a"}})
	assert.ErrorIs(t, err, mq.ErrInvalid)
}

func TestDialStartsANewGroupWhereItAsks(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	join := func(name string, start mq.Position) *mq.Consumer {
		return s.consumer(conn, mq.ConsumerOptions{Group: s.group + name, Start: start})
	}
	require.NoError(t, join("before", mq.Latest).Close())
	s.send(conn, s.keyed("k", "old"))
	old := s.receive(join("earliest", mq.Earliest))
	between := old.StoreTime.Add(time.Millisecond)
	time.Sleep(time.Until(between))
	require.NoError(t, join("latest", mq.Latest).Close())
	s.send(conn, s.keyed("k", "new"))

	assert.Equal(t, []string{"old", "new"}, s.bodies(join("before", mq.Latest), 2))
	assert.Equal(t, []string{"new"}, s.bodies(join("latest", mq.Latest), 1))
	assert.Equal(t, []string{"new"}, s.bodies(join("at", mq.At(between)), 1))
	assert.Equal(t, []string{"old"}, s.bodies(join("at-old", mq.At(old.StoreTime)), 1))
	for _, start := range []mq.Position{mq.After(old.Record), mq.At(time.Now().Add(time.Hour))} {
		_, err := conn.NewConsumer(mq.ConsumerOptions{Group: s.group, Topic: s.topic, Start: start})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "Start")
	}
}

func TestDialHonoursWeights(t *testing.T) {
	s := newSite(t)
	conn, urgent := s.dial(), s.topic+"-urgent"
	for range 40 {
		s.send(conn, s.message("b"), mq.Message{Topic: urgent, Body: []byte("a")})
	}
	for _, c := range []struct {
		weights []int
		want    int
	}{{[]int{1, 0}, 40}, {[]int{3, 1}, 30}} {
		opts := mq.ConsumerOptions{Group: fmt.Sprint(s.group, c.want), Topics: []string{urgent, s.topic}, Weights: c.weights}
		assert.Equal(t, c.want, strings.Count(strings.Join(s.bodies(s.consumer(conn, opts), 40), ""), "a"))
	}
}

func TestDialHonoursRate(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	for range 11 {
		s.send(conn, s.message("x"))
	}
	c := s.consumer(conn, mq.ConsumerOptions{Rate: 10})
	began := time.Now()
	s.bodies(c, 11)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
}

func TestDialNarrowsABatchAroundTheMessageAtFault(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	for _, body := range []string{"a", "b", "bad", "c", "d", "e"} {
		s.send(conn, s.keyed("k", body))
	}
	c, good := s.consumer(conn, mq.ConsumerOptions{MaxAttempts: 2, Backoff: []time.Duration{0}}), make(chan string, 100)
	go func() {
		_ = c.ConsumeBatch(s.ctx, 6, func(_ context.Context, batch []*mq.Delivery) error {
			for _, d := range batch {
				if string(d.Body) == "bad" {
					return errors.New("bad")
				}
			}
			for _, d := range batch {
				good <- string(d.Body)
			}
			return nil
		})
	}()
	assert.Equal(t, []string{"bad"}, s.bodies(s.consumer(conn, mq.ConsumerOptions{Group: s.group + "-dead", Topic: "%DLQ%" + s.group}), 1))
	await(t, "the others", func() bool { return len(good) == 5 })
}

func TestDialKeepsARetryThatTheBrokerRefuses(t *testing.T) {
	t.Parallel()
	cluster := mqtest.New(t)
	s := siteAt(t, mqtest.ServeWith(t, cluster, remoting.Options{Inject: func(r remoting.Request) remoting.Fault {
		if r.Code == askSend && strings.HasPrefix(r.Topics[0], "%RETRY%") {
			return remoting.Fault{Code: 16}
		}
		return remoting.Fault{}
	}}))
	conn := s.dial()
	s.send(conn, s.message("x"))
	c := s.consumer(conn, mq.ConsumerOptions{MaxAttempts: 2, Backoff: []time.Duration{100 * time.Millisecond}})
	require.NoError(t, s.receive(c).Nack(nil))
	d := s.receive(c)
	assert.Equal(t, 2, d.Attempt)
	require.NoError(t, d.Nack(nil))
	assert.ErrorIs(t, conn.Close(), mq.ErrFailed)
	assert.Equal(t, []string{"x"}, s.bodies(s.consumer(s.dial(), mq.ConsumerOptions{}), 1))
}

func TestDialRunsTypedJobsAndSavesNothing(t *testing.T) {
	s := newSite(t)
	conn, double := s.dial(), mqjob.Kind[int, int]{Name: "double", Topic: s.topic}
	s.send(conn, must(double.Message(21, mq.Message{})))
	handler := must(mqjob.NewHandler(nil, double.Handle(func(ctx context.Context, d *mq.Delivery, n int) (int, error) {
		assert.Equal(t, 21, n)
		err := d.Save(ctx, []byte("progress"))
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "Save")
		return 2 * n, nil
	})))
	assert.NoError(t, handler(s.ctx, s.receive(s.consumer(conn, mq.ConsumerOptions{}))))
}

func TestDialDividesATopicAmongMembersWhoseOtherTopicsDiffer(t *testing.T) {
	s := newSite(t)
	conn, both := s.dial(), []string{s.topic + "-other", s.topic}
	first := s.consumer(conn, mq.ConsumerOptions{})
	_, err := conn.NewConsumer(mq.ConsumerOptions{Group: s.group, Topics: both, Tags: []string{"a"}})
	require.ErrorIs(t, err, mq.ErrInvalid, "its filter would finish the first member's messages unseen")

	go func() { _ = first.Consume(s.ctx, func(context.Context, *mq.Delivery) error { return nil }) }()
	second := s.consumer(conn, mq.ConsumerOptions{Topics: both})
	await(t, "a share for the second member", func() bool {
		s.send(conn, s.message("x"))
		ctx, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond)
		defer cancel()
		_, err := second.Receive(ctx)
		return err == nil
	})
}

func TestDialLetsNoDeadLetterExpire(t *testing.T) {
	t.Parallel()
	cluster := mqtest.New(t)
	s := siteAt(t, mqtest.Serve(t, cluster))
	expired := mq.RawRecord{Topic: "%DLQ%" + s.group, Body: []byte("expired")}
	expired.SetProperty(record.PropExpireAt, "1")
	must(cluster.Log().Append(s.ctx, mq.Entry{RawRecord: expired}, mq.Entry{RawRecord: mq.RawRecord{Topic: expired.Topic, Body: []byte("other")}}))
	assert.Equal(t, []string{"expired"}, s.bodies(s.consumer(s.dial(), mq.ConsumerOptions{Topic: expired.Topic}), 1))
}

func TestDialPassesOnTheKeyOfARetryThatWillHaveExpired(t *testing.T) {
	s := newSite(t)
	conn, first := s.dial(), s.keyed("k", "first")
	first.ExpireAt = time.Now().Add(time.Hour)
	s.send(conn, first, s.keyed("k", "second"))
	c := s.consumer(conn, mq.ConsumerOptions{Ordered: true})
	require.NoError(t, s.receive(c).Nack(mq.RetryAfter(2*time.Hour, nil)))
	assert.Equal(t, []string{"second"}, s.bodies(c, 1))
}

func TestDialLetsNothingOvertakeADelayThatEndedWhileTheConsumerWasBusy(t *testing.T) {
	t.Parallel()
	g := newGate(t, mqtest.New(t))
	g.ignoresTimers.Store(true)
	s := siteAt(t, g.addr)
	conn, delayed := s.dial(), s.keyed("k", "delayed")
	c := s.consumer(conn, mq.ConsumerOptions{Ordered: true})
	delayed.Delay = 200 * time.Millisecond
	s.send(conn, delayed)
	time.Sleep(delayed.Delay + time.Millisecond)
	s.send(conn, s.keyed("k", "later"))
	time.Sleep(delayed.Delay) // The consumer reads ahead meanwhile.
	assert.Equal(t, []string{"delayed", "later"}, s.bodies(c, 2))
}

func TestDialRefusesAllThatTakesATx(t *testing.T) {
	s := newSite(t)
	conn := s.dial()
	s.send(conn, s.message("x"))
	p, d := must(conn.NewProducer(mq.ProducerOptions{})), s.receive(s.consumer(conn, mq.ConsumerOptions{}))
	err := mqtest.New(t).Update(s.ctx, func(tx *mq.Tx) error {
		for name, err := range map[string]error{"SendTx": p.SendTx(tx, s.message("x")), "SaveTx": d.SaveTx(tx, []byte("x")), "AckTx": d.AckTx(tx)} {
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, name)
		}
		return nil
	})
	assert.ErrorIs(t, err, errors.ErrUnsupported, "an Update fails with its AckTx")
}
