package enginetest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/enginetest"
)

func TestARigKeepsWhatItCommitsAndNotWhatItLoses(t *testing.T) {
	for _, upto := range []enginetest.Upto{enginetest.Log, enginetest.Groups} {
		r := enginetest.New(t, upto)
		for _, body := range []string{"by the test", "by the writer"} {
			r.Lose(func(b *commit.Batch) { r.Log.In(b).AppendAll(enginetest.Drafts("t", "lost"), false) })
			r.Send(enginetest.Draft("t", body))
			r = r.Reopen()
			r.Start()
		}
		require.Equal(t, []string{"by the test", "by the writer"}, r.Bodies("t"))
	}
}
