package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/mq/mq/internal/timetext"
)

// Poll is the route that receives. Unlike other answers, its own must reach the
// client or be taken back: a lease that lapsed would spend an attempt on a message that nobody saw.
type Poll struct{ Route[Receiving, Received] }

func poll(pattern string) Poll {
	p := Poll{Route[Receiving, Received]{address{post, pattern}, (*Service).receive}}
	endpoints = append(endpoints, p)
	return p
}

func (p Poll) serve(s *Service, w http.ResponseWriter, request *http.Request) error {
	ctx, limit := request.Context(), writeTimeoutOf(request)
	if limit > 0 { // Nothing is handed out once it can no longer be written.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	var in Receiving
	if err := readRequest(request, &in); err != nil {
		return err
	}
	if limit > 0 && time.Duration(in.Wait) <= MaxWait { // The other half is for the answer. A longer wait is refused.
		in.Wait = min(in.Wait, timetext.Duration(limit/2))
	}
	out, err := p.run(ctx, s, in)
	if err != nil {
		return err
	} else if out.batch == nil {
		writeJSON(w, http.StatusOK, out)
		return nil
	}
	release := func() { s.receipts.withdraw(out.batch) }
	stalled := time.AfterFunc(in.lease()/4*3, release) // A client that does not read blocks the write.
	defer stalled.Stop()
	if sendNow(w, out) != nil {
		release()
	}
	return nil
}

// writeTimeoutOf returns how long a request's server allows for the answer, or 0 if there is no limit.
func writeTimeoutOf(r *http.Request) time.Duration {
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		return server.WriteTimeout
	}
	return 0
}

// sendNow writes an answer past the server's buffer, so that a broken connection shows.
func sendNow(w http.ResponseWriter, out Received) error {
	body, err := json.Marshal(out)
	if err != nil {
		return err
	}
	body = append(body, '\n')
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body))) // With it, nothing is left to write after the flush.
	if _, err := w.Write(body); err != nil {
		return err
	}
	if err := http.NewResponseController(w).Flush(); !errors.Is(err, http.ErrNotSupported) {
		return err
	}
	return nil
}
