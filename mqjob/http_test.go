package mqjob_test

import (
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
	"github.com/mq/mq/mqjob"
	"github.com/mq/mq/mqtest"
)

func TestJobsRunInAnotherProcess(t *testing.T) {
	const token = "the-token-of-this-test"
	server := httptest.NewServer(mqhttp.Handler(mqtest.New(t), mqhttp.Options{Token: token, AllowChanges: true}))
	defer server.Close()
	ctx := t.Context()
	client := must(mqhttp.Dial(ctx, server.URL, mqhttp.DialOptions{Token: token}))
	defer client.Close()
	p := must(client.NewProducer(mq.ProducerOptions{}))
	defer work(client, workers, takeRoots)()

	id := must(root.Send(ctx, p, 81, mq.Message{})).ID
	assert.Equal(t, 9.0, must(root.Wait(ctx, client, "workers", id)))
	_, err := greet.Wait(ctx, client, "workers", id)
	assert.ErrorIs(t, err, mq.ErrInvalid, "it is of another kind")

	must(root.Send(ctx, p, 4, mq.Message{UniqueKey: "k", Delay: time.Hour}))
	require.NoError(t, client.Abort(ctx, root.Topic, root.Key("k")))
	_, err = root.Wait(ctx, client, "workers", root.Key("k"))
	var end *mqjob.EndError
	require.ErrorAs(t, err, &end)
	assert.Equal(t, mq.StateAborted, end.State)
}
