package conformance_test

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/conformance"
)

func open(path string) (mq.Conn, error) {
	return mq.Open(path, mq.Options{UnsafeNoSync: true, Logger: slog.New(slog.DiscardHandler)})
}

func TestMain(m *testing.M) {
	conformance.Main(open)
	m.Run()
}

func TestABrokerConforms(t *testing.T) {
	conformance.Run(t, conformance.Subject{Dial: open, Exclusive: true, Start: func(t *testing.T, _ ...string) conformance.Server {
		return conformance.Server{Address: filepath.Join(t.TempDir(), "q.db")}
	}})
}
