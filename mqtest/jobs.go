package mqtest

import (
	"testing"

	"github.com/mq/mq"
	"github.com/mq/mq/mqjob"
)

// Jobs returns the arguments of a kind's jobs: those in [Sent] for its Topic, and then those in [Waiting].
func Jobs[A, R any](t testing.TB, b *mq.Broker, kind mqjob.Kind[A, R]) (jobs []A) {
	t.Helper()
	for _, r := range append(Sent(t, b, kind.Topic), Waiting(t, b, kind.Topic)...) {
		if r.Tag == kind.Name {
			args, err := kind.Args(r.Message)
			check(t, "Jobs", err)
			jobs = append(jobs, args)
		}
	}
	return jobs
}
