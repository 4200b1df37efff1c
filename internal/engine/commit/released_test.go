package commit

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestTheWriterAwaitsOnlyCallersThatAreSureToRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rs := &released{none: make(chan struct{}, 1)}
		requests := make([]Request, 3)
		for i := range requests {
			requests[i].done = make(chan struct{})
			requests[i].awaited.Store(i > 0)
		}
		rs.release(&requests[0])
		rs.release(&requests[1])
		rs.resume(&requests[1]) // This leaves a token, which must not end the wait for the next.
		rs.release(&requests[2])

		returned := false
		go func() {
			rs.await()
			returned = true
		}()
		synctest.Wait()
		assert.False(t, returned)
		rs.resume(&requests[2])
		synctest.Wait()
		assert.True(t, returned)
	})
}
