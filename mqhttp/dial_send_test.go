package mqhttp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mq/mq"
	"github.com/mq/mq/mqhttp"
)

func TestARepeatedSendGetsItsFirstResult(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{DedupWindow: time.Hour})
	_, p := s.dial(mqhttp.DialOptions{})
	var tries atomic.Int32
	s.misbehave(func(_ string, serve func(http.ResponseWriter), w http.ResponseWriter) {
		if tries.Add(1)%2 == 0 {
			serve(w)
			return
		}
		serve(httptest.NewRecorder())
		assert.NoError(t, s.b().Close())
		s.open()
		http.Error(w, "the proxy has lost it", http.StatusBadGateway)
	})
	deduped, unique := job(1), job(2)
	deduped.DedupKey, unique.UniqueKey = "k", "k"
	results, err := p.SendBatch(s.ctx, []mq.Message{job(0), deduped, unique, deduped})
	require.NoError(t, err)
	again, err := p.Send(s.ctx, unique)
	require.NoError(t, err)

	stored := s.stored()
	require.Len(t, stored, 3)
	for i, d := range stored {
		assert.Equal(t, mq.SendResult{ID: d.ID, QueueID: d.QueueID, QueueOffset: d.QueueOffset, CommitLogOffset: d.CommitLogOffset}, results[i])
	}
	results[1].Duplicate, results[2].Duplicate = true, true
	assert.Equal(t, results[1], results[3])
	assert.Equal(t, results[2], again)
	assert.EqualValues(t, 4, tries.Load())
}

func TestASendSaysWhetherItMayHaveBeenStored(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	_, brief := s.dial(mqhttp.DialOptions{RetryFor: 300 * time.Millisecond})
	client, patient := s.dial(mqhttp.DialOptions{})

	s.misbehave(func(_ string, _ func(http.ResponseWriter), w http.ResponseWriter) {
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, err := brief.Send(s.ctx, job(0))
	assert.ErrorIs(t, err, mqhttp.ErrUnreachable)
	assert.NotErrorIs(t, err, mq.ErrFailed)

	s.loseReplies(func(string) bool { return true })
	_, err = brief.Send(s.ctx, job(2))
	assert.ErrorIs(t, err, mq.ErrFailed)

	// untilServed returns a context that ends once the server has done a request's work, whose reply it then loses.
	untilServed := func() context.Context {
		ctx, cancel := context.WithCancel(s.ctx)
		s.misbehave(func(_ string, serve func(http.ResponseWriter), _ http.ResponseWriter) {
			serve(httptest.NewRecorder())
			cancel()
			panic(http.ErrAbortHandler)
		})
		return ctx
	}
	assert.ErrorIs(t, client.Abort(untilServed(), "t", "missing"), mq.ErrFailed)
	_, err = patient.Send(untilServed(), job(3))
	assert.ErrorIs(t, err, mq.ErrFailed)
	assert.ErrorIs(t, err, context.Canceled)

	queued, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond) // It waits behind job 3, which is still being repeated.
	defer cancel()
	_, err = patient.Send(queued, job(1))
	assert.Equal(t, context.DeadlineExceeded, err)

	s.misbehave(nil)
	_, err = patient.Send(s.ctx, job(4))
	require.NoError(t, err)
	var bodies []string
	for _, d := range s.stored() {
		bodies = append(bodies, string(d.Body))
	}
	assert.Equal(t, []string{"2", "3", "4"}, bodies)
}

func TestShutdownDoesNotOutwaitAnAbsentServer(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	client, p := s.dial(mqhttp.DialOptions{RetryFor: 5 * time.Minute})
	s.fill(1)
	d := s.receive(s.join(client, mq.ConsumerOptions{}))
	s.cutOff()
	require.NoError(t, d.Ack())
	require.NoError(t, p.SendOneway(s.ctx, job(1)))
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	err := client.Shutdown(ended)
	assert.ErrorIs(t, err, mq.ErrFailed)
	assert.ErrorContains(t, err, "has not confirmed 1 answers")
	assert.ErrorContains(t, err, "one-way")
}

// together has the sends of some messages share a batch, and returns their errors.
func together(s *served, p *mq.Producer, messages ...mq.Message) (errs []error) {
	open, outcomes := make(chan struct{}), make(chan error, len(messages))
	arrived := make(chan struct{}, 100)
	s.misbehave(func(_ string, serve func(http.ResponseWriter), w http.ResponseWriter) {
		arrived <- struct{}{}
		<-open
		serve(w)
	})
	require.NoError(s.t, p.SendOneway(s.ctx, job(0)))
	await(s, arrived)
	s.misbehave(nil)
	for _, m := range messages {
		require.NoError(s.t, p.SendAsync(s.ctx, m, func(_ mq.SendResult, err error) { outcomes <- err }))
	}
	close(open)
	for range messages {
		errs = append(errs, await(s, outcomes))
	}
	return errs
}

func TestSendsThatShareARequestAreRefusedOneByOne(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{MaxBytes: 256 << 10, Intercept: func(r mq.Record) error {
		if r.Tag != "" {
			return fmt.Errorf("no tags: %w", errors.ErrUnsupported)
		}
		return nil
	}})
	_, p := s.dial(mqhttp.DialOptions{})
	tagged, astray, large, queue := job(1), job(2), job(3), int32(9)
	tagged.Tag, astray.Queue, large.Body = "x", &queue, make([]byte, 150<<10)
	errs := together(s, p, job(4), tagged, astray, job(5))
	assert.Equal(t, 2, s.count("send"))
	errs = append(errs, together(s, p, large, large, job(6))...)
	for i, want := range []error{nil, errors.ErrUnsupported, mq.ErrInvalid, nil, nil, mq.ErrFull, nil} {
		assert.ErrorIs(t, errs[i], want, i)
	}
	assert.Len(t, s.stored(), 6)
}

func TestTheServersLimitsApply(t *testing.T) {
	t.Parallel()
	s := serveWith(t, mq.Options{UnsafeNoSync: true, MaxMessageSize: 8 << 20}, mqhttp.Options{Token: dialToken, AllowChanges: true, MaxRequestBytes: 6 << 20})
	client, p := s.dial(mqhttp.DialOptions{})
	_, err := p.Send(s.ctx, mq.Message{Topic: "t", Body: make([]byte, 7<<20)})
	assert.ErrorIs(t, err, mq.ErrTooLarge)
	assert.ErrorContains(t, err, "MaxRequestBytes")
	_, err = p.Send(s.ctx, mq.Message{Topic: "t", Body: make([]byte, 5<<20)})
	require.NoError(t, err)
	assert.Len(t, s.receive(s.join(client, mq.ConsumerOptions{})).Body, 5<<20)
}

func TestDialNeedsTheTokenAndChangesNeedLeave(t *testing.T) {
	t.Parallel()
	s := serveWith(t, mq.Options{UnsafeNoSync: true}, mqhttp.Options{Token: dialToken})
	_, err := mqhttp.Dial(s.ctx, s.url, mqhttp.DialOptions{Token: "wrong secret"})
	assert.ErrorContains(t, err, "set DialOptions.Token")
	assert.NotContains(t, err.Error(), "secret")

	s.fill(1)
	client, p := s.dial(mqhttp.DialOptions{})
	_, sendErr := p.Send(s.ctx, job(1))
	_, joinErr := client.NewConsumer(mq.ConsumerOptions{Group: "g", Topic: "t"})
	stored := s.stored()
	for _, err := range []error{sendErr, joinErr, client.Abort(s.ctx, "t", stored[0].ID)} {
		assert.ErrorContains(t, err, "AllowChanges")
	}
	status, err := client.Status(s.ctx, "g", "t", stored[0].ID)
	require.NoError(t, err)
	assert.Equal(t, mq.StateReady, status.State)
	r := &rig{t: t, handler: http.StripPrefix("/mq", s)}
	assert.Equal(t, http.StatusMethodNotAllowed, r.request("GET conn/send", "", "Authorization", "Bearer "+dialToken).Code)
}

func TestTheTokenGoesNowhereElse(t *testing.T) {
	t.Parallel()
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	redirecting := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	defer redirecting.Close()
	with := func(user string) string { return strings.Replace(redirecting.URL, "//", "//"+user+"@", 1) }
	for _, address := range []string{redirecting.URL, with("me:secret"), with("secret"), with("me:secret%"), with("me:secret") + "?x", "mq" + with("me:secret"), ""} {
		_, err := mqhttp.Dial(t.Context(), address, mqhttp.DialOptions{Token: "secret"})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err := mqhttp.Dial(t.Context(), redirecting.URL, mqhttp.DialOptions{Token: "secret\n"})
	assert.ErrorIs(t, err, mq.ErrInvalid)
	_, err = mqhttp.Dial(t.Context(), t.TempDir()+"/missing.db", mqhttp.DialOptions{})
	assert.ErrorIs(t, err, mqhttp.ErrUnreachable)
}

func TestDialChecksTheCertificate(t *testing.T) {
	t.Parallel()
	s := serve(t, mq.Options{})
	_, err := mqhttp.Dial(s.ctx, s.url, mqhttp.DialOptions{Token: dialToken, TLS: new(tls.Config)})
	assert.ErrorIs(t, err, mq.ErrInvalid, "the token would travel unencrypted")
	secure := httptest.NewUnstartedServer(s)
	secure.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	secure.StartTLS()
	defer secure.Close()
	s.url = secure.URL
	_, err = mqhttp.Dial(s.ctx, s.url, mqhttp.DialOptions{Token: dialToken})
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	_, p := s.dial(mqhttp.DialOptions{TLS: secure.Client().Transport.(*http.Transport).TLSClientConfig})
	_, err = p.Send(s.ctx, job(0))
	assert.NoError(t, err)
}
