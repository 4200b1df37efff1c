package transfer_test

import (
	"testing"
	"testing/synctest"

	"github.com/mq/mq"
	"github.com/mq/mq/mqtest"
	"github.com/stretchr/testify/assert"
)

func dueTimes(records []mq.RawRecord) (times []string) {
	for _, r := range records {
		times = append(times, r.Property("TIMER_OUT_MS"))
	}
	return times
}

func TestFatesOfRecalledTimers(t *testing.T) {
	timer := func(topic, due string, properties ...string) mq.RawRecord {
		return record(timerTopic, "a", append(properties, "REAL_TOPIC", topic, "REAL_QID", "0", "TIMER_OUT_MS", due)...)
	}
	const due, later = "1000000001000", "1000000002000"
	a, recall := timer("t", due), timer("t", due, "TIMER_DEL_UNIQKEY", "t+a")

	for name, c := range map[string]struct {
		log  []mq.RawRecord
		want []string
	}{
		"recalled":               {[]mq.RawRecord{a, recall}, nil},
		"by its id alone":        {[]mq.RawRecord{a, timer("t", due, "TIMER_DEL_UNIQKEY", "a")}, nil},
		"the recall comes first": {[]mq.RawRecord{recall, a}, nil},
		"sent twice":             {[]mq.RawRecord{a, a, recall}, nil},
		"stored again since":     {[]mq.RawRecord{a, recall, timer("t", due, "TIMER_ROLL_TIMES", "1")}, nil},
		"same id, other topic":   {[]mq.RawRecord{a, timer("u", due), recall}, []string{"u/0 a"}},
		"same id, other time":    {[]mq.RawRecord{a, timer("t", later), recall}, []string{"t/0 a"}},
		"fired all the same":     {[]mq.RawRecord{a, recall, record("t", "a", "TIMER_OUT_MS", due)}, []string{"t/0 a"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				atOnce, stepwise := mqtest.New(t), mqtest.New(t)
				mustImport(t, atOnce, logOf(t, c.log...))
				for i := range c.log {
					mustImport(t, stepwise, logOf(t, c.log[:i+1]...))
				}
				letAllFire()
				assert.Equal(t, c.want, placed(kept(t, atOnce)))
				assert.Equal(t, c.want, placed(kept(t, stepwise)))
				assert.Equal(t, dueTimes(kept(t, atOnce)), dueTimes(kept(t, stepwise)))
				assert.Equal(t, c.want, outcome(t, logOf(t, c.log...)), "once the time has passed")
			})
		})
	}
}
