package remote

import (
	"context"
	"sync"

	"github.com/mq/mq/internal/clock"
)

// Handlers counts the running handlers of a Store, for its Drain. The zero value has none.
type Handlers struct {
	mu      sync.Mutex
	running int
	idle    clock.Signal
}

// Add implements Leaser.AddHandlers.
func (h *Handlers) Add(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running += n
	if h.running == 0 {
		h.idle.Wake()
	}
}

// Wait returns nil once no handler runs, or the error of ctx.
func (h *Handlers) Wait(ctx context.Context) error {
	for {
		h.mu.Lock()
		running, idle := h.running, h.idle.Wait()
		h.mu.Unlock()
		if running == 0 {
			return nil
		}
		select {
		case <-idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
