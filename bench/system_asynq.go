package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
)

var asynqOnRedis = system{
	name:       "asynq",
	module:     "github.com/hibiken/asynq",
	durability: "Synced, leases and acks too: Redis in its own process on loopback, with appendfsync always. It polls every millisecond.",
	open:       openAsynq,
	missing: func() string {
		if _, err := exec.LookPath("redis-server"); err != nil {
			return "redis-server"
		}
		return ""
	},
}

type asynqQueue struct {
	server *exec.Cmd
	redis  asynq.RedisClientOpt
	client *asynq.Client
}

func openAsynq(dir string, _ bodies) (queue, error) {
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	address := free.Addr().(*net.TCPAddr)
	free.Close()
	server := exec.Command("redis-server", "--bind", address.IP.String(), "--port", strconv.Itoa(address.Port), "--dir", dir,
		"--save", "", "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
	if err := server.Start(); err != nil {
		return nil, err
	}
	redis := asynq.RedisClientOpt{Addr: address.String(), PoolSize: 32}
	q := asynqQueue{server, redis, asynq.NewClient(redis)}
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", redis.Addr)
		if err == nil {
			return q, conn.Close()
		} else if time.Since(start) > patience {
			return nil, errors.Join(fmt.Errorf("redis-server has not started: %w", err), q.close())
		}
	}
}

func (q asynqQueue) send(m *message) error {
	_, err := q.client.Enqueue(asynq.NewTask(topic, m.payload))
	return err
}

// sendBatch sends one at a time, since asynq has no batches.
func (q asynqQueue) sendBatch(ms []*message) error {
	for _, m := range ms {
		if err := q.send(m); err != nil {
			return err
		}
	}
	return nil
}

func (q asynqQueue) run(ctx context.Context, handlers int, handle func(receipt)) error {
	server := asynq.NewServer(q.redis, asynq.Config{Concurrency: handlers, TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel})
	err := server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		handle(payloadReceipt(task.Payload()))
		return nil
	}))
	if err == nil {
		<-ctx.Done()
		server.Shutdown()
	}
	return err
}

func (q asynqQueue) held() (int64, error) {
	inspector := asynq.NewInspector(q.redis)
	defer inspector.Close()
	info, err := inspector.GetQueueInfo("default")
	if err != nil {
		return 0, err
	}
	return int64(info.Size), nil
}

func (q asynqQueue) close() error {
	err := errors.Join(q.client.Close(), q.server.Process.Kill())
	_ = q.server.Wait() // It reports the kill.
	return err
}
