// Jobs is the background work of a made-up shop, with the queue's page to watch it on.
//
//	go run ./examples/jobs
//
// It shows typed jobs, an urgent topic, a debounced reminder, a nightly job, a rate limit and
// fair shares. Some jobs fail, hang or meet an outage, so that the page has something to show.
// Meanwhile mqctl works on the file, as in "mqctl dlq list jobs.db workers".
// SIGTERM or Ctrl-C lets the running jobs finish. The rest wait in the file.
//
// The workers can be processes of their own, with the same code:
//
//	go run ./examples/jobs -only shop
//	go run ./examples/jobs -only workers -dial jobs.db
//
// -dial also takes the page's address, or a RocketMQ name server as in rocketmq://127.0.0.1:9876.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
	"golang.org/x/sync/errgroup"

	"github.com/mq/mq"
	"github.com/mq/mq/bridge"
	"github.com/mq/mq/mqhttp"
)

// A part of the program runs until ctx ends.
type part func(ctx context.Context, conn mq.Conn, logger *slog.Logger) error

var parts = map[string]part{"": runBoth, "shop": runShop, "workers": runWorkers}

func main() {
	path := flag.String("file", "jobs.db", "the queue")
	port := flag.Int("port", 8080, "the page's port on loopback; 0 picks a free one")
	only := flag.String("only", "", "run only the shop, which sends jobs, or only the workers")
	address := flag.String("dial", "", "use another process's queue: its file, its page's address, or rocketmq://IP:PORT")
	flag.Parse()
	run, ok := parts[*only]
	if !ok {
		log.Fatalf("-only is %q; it must be shop or workers", *only)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	var err error
	if *address == "" {
		err = runOnFile(ctx, run, *path, *port)
	} else {
		err = runElsewhere(ctx, run, *address)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runBoth(ctx context.Context, conn mq.Conn, logger *slog.Logger) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return runWorkers(ctx, conn, logger) })
	group.Go(func() error { return runShop(ctx, conn, logger) })
	return group.Wait()
}

// runElsewhere runs a part on a queue that another process or a cluster keeps.
func runElsewhere(ctx context.Context, run part, address string) error {
	conn, err := dial(ctx, address)
	if err != nil {
		return err
	}
	return errors.Join(run(ctx, conn, slog.Default()), conn.Close())
}

func dial(ctx context.Context, address string) (mq.Conn, error) {
	if nameServer, ok := strings.CutPrefix(address, "rocketmq://"); ok {
		rlog.SetLogLevel("fatal") // RocketMQ's client logs much.
		return bridge.Dial(ctx, bridge.DialOptions{NameServers: []string{nameServer}})
	}
	return mqhttp.Dial(ctx, address, mqhttp.DialOptions{})
}

// isCluster tells where there are no unique keys, periodic messages or limits by key.
func isCluster(conn mq.Conn) bool {
	_, ok := conn.(*bridge.Cluster)
	return ok
}

// runOnFile runs a part on a queue that this process keeps, and serves to browsers and other processes.
func runOnFile(ctx context.Context, run part, path string, port int) error {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return fmt.Errorf("%w (choose another -port)", err)
	}
	defer listener.Close()
	broker, err := mq.Open(path, mq.Options{MaxBytes: 64 << 20, Retention: time.Hour})
	if err != nil {
		return err
	}
	defer broker.Close()
	if err := mqhttp.ServeSocket(broker); err != nil {
		log.Printf("mqctl and -dial will need the page's address in place of the file: %v", err)
	}

	token := rand.Text() // A real service takes it from its configuration.
	server := &http.Server{Handler: page(broker, token), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // It returns when the server is closed.
	fmt.Printf("The queue is in %s. Watch it at http://admin:%s@%s/mq/\n", path, token, listener.Addr())

	return errors.Join(run(ctx, broker, slog.Default()), broker.Close())
}

// page lets whoever has the token see and change the queue.
func page(broker *mq.Broker, token string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/mq/", http.StripPrefix("/mq", mqhttp.Handler(broker, mqhttp.Options{Token: token, AllowChanges: true})))
	mux.Handle("/{$}", http.RedirectHandler("/mq/", http.StatusFound))
	return mux
}
