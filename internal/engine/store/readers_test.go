package store

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFoldsAtTheBoundWaitForAnAuditOnlyOnce(t *testing.T) {
	if !mapsAhead {
		t.Skip("a file that grows waits for every reader")
	}
	synctest.Test(t, func(t *testing.T) {
		s := openForTest(t, newPath(t), Options{MaxBytes: pageSize})
		fold := func() time.Duration {
			start := time.Now()
			require.NoError(t, s.Write(func(b *Batch) Head {
				b.SetValue("key", []byte("value"))
				b.Fold()
				return s.Head()
			}))
			return time.Since(start)
		}
		for range 2 {
			require.Zero(t, fold())
			audit, err := s.BeginAudit()
			require.NoError(t, err)
			waits := []time.Duration{fold(), fold()}
			require.NoError(t, audit.Run(func(*Snapshot) {}))
			require.Equal(t, []time.Duration{time.Second, 0}, waits)
		}
	})
}
