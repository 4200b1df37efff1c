// Jobs is the background work of a made-up shop, with the queue's page to watch it on.
//
//	go run ./examples/jobs
//
// It shows typed jobs, an urgent topic, a debounced reminder, a nightly job, a rate limit and
// fair shares. Some jobs fail, hang or meet an outage, so that the page has something to show.
// Meanwhile mqctl works on the file, as in "mqctl dlq list jobs.db workers".
// SIGTERM or Ctrl-C lets the running jobs finish. The rest wait in the file.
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
	"syscall"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func main() {
	path := flag.String("file", "jobs.db", "the queue")
	port := flag.Int("port", 8080, "the page's port on loopback; 0 picks a free one")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, *path, *port); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string, port int) error {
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
		log.Printf("mqctl will need the page's address in place of the file: %v", err)
	}

	token := rand.Text() // A real service takes it from its configuration.
	server := &http.Server{Handler: page(broker, token), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // It returns when the server is closed.
	fmt.Printf("The queue is in %s. Watch it at http://admin:%s@%s/mq/\n", path, token, listener.Addr())

	return errors.Join(work(ctx, broker, slog.Default()), broker.Close())
}

// page lets whoever has the token see and change the queue.
func page(broker *mq.Broker, token string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/mq/", http.StripPrefix("/mq", mqhttp.Handler(broker, mqhttp.Options{Token: token, AllowChanges: true})))
	mux.Handle("/{$}", http.RedirectHandler("/mq/", http.StatusFound))
	return mux
}
