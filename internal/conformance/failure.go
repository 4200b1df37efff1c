package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
)

var failureTests = []test{
	{name: "KilledWorkersLoseNothing", run: killedWorkers},
	{name: "RestartsLoseNothing", run: restarts},
}

const (
	workerVariable = "MQ_CONFORMANCE_WORKER"
	jobs, keys     = 300, 10
)

// assignment is what a worker process is to do.
type assignment struct {
	Address, Topic, Group string
	// Hang is how many jobs it finishes before it prints hanging, and finishes no more.
	Hang int
}

const hanging = -1

// Main returns at once, except in the worker processes that the suite starts and kills.
func Main(dial Dial) {
	var a assignment
	if json.Unmarshal([]byte(os.Getenv(workerVariable)), &a) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test's process.
		os.Exit(1)
	}()
	fmt.Fprintln(os.Stderr, "worker:", a.work(dial))
	os.Exit(1)
}

// work prints the number of each job before it acks that.
func (a assignment) work(dial Dial) error {
	conn, err := dial(a.Address)
	if err != nil {
		return err
	}
	c, err := conn.NewConsumer(mq.ConsumerOptions{Group: a.Group, Topic: a.Topic, Ordered: true, AckTimeout: time.Second})
	if err != nil {
		return err
	}
	return c.Consume(context.Background(), func(_ context.Context, d *mq.Delivery) error {
		if a.Hang == 0 {
			fmt.Println(hanging)
			select {}
		}
		a.Hang--
		_, err := fmt.Printf("%s\n", d.Body)
		return err
	})
}

// startWorker starts a process, which never hangs if hang is negative. All write to one pipe, which keeps their lines in order.
func (r *rig) startWorker(hang int, out *os.File) (kill func()) {
	a, err := json.Marshal(assignment{r.server.Address, r.topic, r.group, hang})
	require.NoError(r, err)
	self, err := os.Executable()
	require.NoError(r, err)
	cmd := exec.Command(self, "-test.run=^$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), workerVariable+"="+string(a)), out, os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(r, err)
	require.NoError(r, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill() // These fail only the second time.
		_ = cmd.Wait()
	}
	r.Cleanup(kill)
	return kill
}

func (r *rig) job(n int) mq.Message {
	return mq.Message{Topic: r.topic, Body: []byte(strconv.Itoa(n)), OrderKey: strconv.Itoa(n % keys)}
}

// progress checks that no job is done before the one ahead of it with its key. A job may be done again.
type progress map[int]bool

func (p progress) note(r *rig, job int) {
	assert.True(r, job < keys || p[job-keys], "job %d has overtaken job %d", job, job-keys)
	p[job] = true
}

func killedWorkers(r *rig) {
	for n := range jobs {
		require.NoError(r, r.producer.SendOneway(r.ctx, r.job(n)))
	}
	require.NoError(r, r.conn.Close())
	in, out, err := os.Pipe()
	require.NoError(r, err)
	defer in.Close()
	defer out.Close()
	printed := make(chan int, 100*jobs)
	go func() {
		for lines := bufio.NewScanner(in); lines.Scan(); {
			job, _ := strconv.Atoi(lines.Text())
			printed <- job
		}
	}()
	done := progress{}
	await := func() {
		for len(done) < jobs {
			job := next(r, printed)
			if job == hanging {
				return
			}
			done.note(r, job)
		}
	}
	kill := r.startWorker(40, out)
	await()
	kill()
	kill = r.startWorker(25, out)
	await()
	if !r.Exclusive { // The second dies beside a worker that goes on.
		r.startWorker(-1, out)
	}
	kill()
	r.startWorker(-1, out)
	await()
	assert.Len(r, done, jobs)
}

func restarts(r *rig) {
	restart := r.server.Restart
	if restart == nil {
		r.Skip("the store has no server to restart")
	}
	handled, confirmed := make(chan int, 100*jobs), make(chan int, jobs)
	ended := r.consume(r.consumer(mq.ConsumerOptions{Ordered: true, Concurrency: 4}), func(_ context.Context, d *mq.Delivery) error {
		job, err := strconv.Atoi(string(d.Body))
		handled <- job
		return err
	})
	go func() {
		for n := 0; n < jobs && r.ctx.Err() == nil; {
			if _, err := r.producer.Send(r.ctx, r.job(n)); err == nil {
				confirmed <- n
				n++
			} else {
				time.Sleep(10 * time.Millisecond)
			}
		}
	}()
	for range jobs {
		if n := next(r, confirmed); n == jobs/10 || n == jobs/2 {
			restart()
		}
	}
	for done := (progress{}); len(done) < jobs; {
		done.note(r, next(r, handled))
	}
	assert.Empty(r, ended, "Consume has returned")
}
