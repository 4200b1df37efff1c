package remoting_test

import (
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
	"github.com/mq/mq/internal/testcert"
	"github.com/mq/mq/remoting"
)

func ExampleListen() {
	dir, err := os.MkdirTemp("", "mq")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := mq.Open(filepath.Join(dir, "orders.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	s, err := remoting.Listen(b, "127.0.0.1:0", remoting.Options{
		Credentials: map[string]string{"billing": "its secret key"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	// Clients take s.Addr() as their name server.
	fmt.Println(netip.MustParseAddrPort(s.Addr()).Addr())
	// Output: 127.0.0.1
}

func ExampleListen_tls() {
	dir, err := os.MkdirTemp("", "mq")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := mq.Open(filepath.Join(dir, "orders.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	cert, err := testcert.Loopback() // A program would call tls.LoadX509KeyPair.
	if err != nil {
		log.Fatal(err)
	}
	s, err := remoting.Listen(b, "", remoting.Options{
		TLS:        &tls.Config{Certificates: []tls.Certificate{*cert}},
		RequireTLS: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	// A plain client gets code 16, "no permission".
	fmt.Println(askForRoute(s.Addr(), "DefaultCluster"))
	// Output: 16
}

func ExampleFault() {
	dir, err := os.MkdirTemp("", "mq")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := mq.Open(filepath.Join(dir, "orders.db"), mq.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	// Every request about the topic "orders" takes 10 ms, and then finds the server busy.
	s, err := remoting.Listen(b, "", remoting.Options{Inject: func(r remoting.Request) remoting.Fault {
		if !slices.Contains(r.Topics, "orders") {
			return remoting.Fault{}
		}
		later := make(chan struct{})
		time.AfterFunc(10*time.Millisecond, func() { close(later) })
		return remoting.Fault{Until: later, Code: 2}
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	fmt.Println(askForRoute(s.Addr(), "orders"))
	fmt.Println(askForRoute(s.Addr(), "DefaultCluster"))
	// Output:
	// 2
	// 0
}

// askForRoute stands in for a RocketMQ client. It returns the response code.
func askForRoute(addr, topic string) int32 {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	defer socket.Close()
	request, err := (&frame.Command{Code: 105, Fields: map[string]string{"topic": topic}}).Append(nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := socket.Write(request); err != nil {
		log.Fatal(err)
	}
	response, err := frame.Read(socket)
	if err != nil {
		log.Fatal(err)
	}
	return response.Code
}
