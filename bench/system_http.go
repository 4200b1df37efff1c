package main

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http/httptest"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

// oursOverHTTP is mqhttp.Dial to a server on loopback, in this process.
var oursOverHTTP = system{name: ours.name, variant: "over HTTP", open: func(dir string, _ bodies) (queue, error) {
	e, err := openEngine(dir, mq.Options{}, mq.Zlib)
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	q := &dialled{engine: e, server: httptest.NewServer(mqhttp.Handler(e.broker, mqhttp.Options{Token: token, AllowChanges: true}))}
	q.client, err = mqhttp.Dial(context.Background(), q.server.URL, mqhttp.DialOptions{Token: token})
	if err != nil {
		q.server.Close()
		return nil, errors.Join(err, e.close())
	}
	e.conn = q.client
	e.producer, err = q.client.NewProducer(mq.ProducerOptions{})
	if err != nil {
		return nil, errors.Join(err, q.close())
	}
	return q, nil
}}

type dialled struct {
	*engine
	server *httptest.Server
	client *mqhttp.Client
}

func (q *dialled) close() error {
	defer q.server.Close()
	return errors.Join(q.client.Close(), q.engine.close())
}
