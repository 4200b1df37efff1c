package remoting

import (
	"fmt"
	"sync"
	"time"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// traffic counts what has passed through the server.
type traffic struct {
	stored, served meter // These count messages.
	found, missed  meter // These count pulls, by whether they were answered with messages.
}

func (t *traffic) countPull(messages int) {
	if messages == 0 {
		t.missed.add(1)
		return
	}
	t.found.add(1)
	t.served.add(messages)
}

const meterSeconds = 600

// meter counts events in each of the last meterSeconds seconds. It needs no timer.
type meter struct {
	mu                       sync.Mutex
	total                    int64
	day                      time.Time // the local midnight before the last event
	morning, previousMorning int64     // the total then, and a day earlier
	seconds                  [meterSeconds]struct{ unix, count int64 }
}

func (m *meter) add(n int) {
	now := time.Now().Unix()
	m.mu.Lock()
	defer m.mu.Unlock()
	second := &m.seconds[uint64(now)%meterSeconds]
	if second.unix != now {
		m.startDayLocked(time.Unix(now, 0))
		second.unix, second.count = now, 0
	}
	second.count += int64(n)
	m.total += int64(n)
}

// since returns the count of the last so many seconds, the present one included.
func (m *meter) since(seconds int64) (n int64) {
	now := time.Now().Unix()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, second := range &m.seconds {
		if age := now - second.unix; age >= 0 && age < seconds {
			n += second.count
		}
	}
	return n
}

// startDayLocked notes the totals at the last two midnights, if one has passed.
func (m *meter) startDayLocked(now time.Time) {
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	switch {
	case today.Equal(m.day):
	case today.Equal(m.day.AddDate(0, 0, 1)):
		m.previousMorning, m.morning = m.morning, m.total
	default:
		m.previousMorning, m.morning = m.total, m.total
	}
	m.day = today
}

// reportTotals adds the total of now, and of the last two midnights, under RocketMQ's names.
func (m *meter) reportTotals(table fields, prefix string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.startDayLocked(time.Now())
	table[prefix+"YesterdayMorning"] = decimal(m.previousMorning)
	table[prefix+"TodayMorning"] = decimal(m.morning)
	table[prefix+"TodayNow"] = decimal(m.total)
}

// rates writes events a second over 10 seconds, a minute and 10 minutes, as RocketMQ does.
func rates(meters ...*meter) string {
	over := func(seconds int64) float64 {
		var n int64
		for _, m := range meters {
			n += m.since(seconds)
		}
		return float64(n) / float64(seconds)
	}
	return fmt.Sprintf("%.3f %.3f %.3f", over(10), over(60), over(meterSeconds))
}

func handleRuntimeInfo(c *conn, _ *request) (*frame.Command, error) {
	t := &c.traffic
	table := fields{
		"brokerVersion": decimal(int32(version)), "brokerVersionDesc": "V4_9_8", "bootTimestamp": decimal(c.started.UnixMilli()),
		"brokerActive": "true", "putTps": rates(&t.stored),
		"getTransferedTps": rates(&t.served), "getTransferredTps": rates(&t.served), // The second spelling is that of 5.x.
		"getFoundTps": rates(&t.found), "getMissTps": rates(&t.missed), "getTotalTps": rates(&t.found, &t.missed),
		// The server has no thread pools for requests to wait for, and no lock on a page cache.
		"sendThreadPoolQueueSize": "0", "sendThreadPoolQueueHeadWaitTimeMills": "0",
		"pullThreadPoolQueueSize": "0", "pullThreadPoolQueueHeadWaitTimeMills": "0", "pageCacheLockTimeMills": "0",
	}
	t.stored.reportTotals(table, "msgPutTotal")
	t.served.reportTotals(table, "msgGetTotal")
	stats, err := c.broker.Stats(c.ctx)
	if err != nil {
		return nil, err
	}
	var share float64
	if stats.MaxBytes > 0 {
		share = float64(stats.UsedBytes) / float64(stats.MaxBytes)
	}
	table["commitLogDiskRatio"] = fmt.Sprintf("%.4f", share)
	for oldest, err := range c.log.Scan(c.ctx, 0) {
		if err == nil {
			table["earliestMessageTimeStamp"] = decimal(oldest.StoreTimestamp)
			break
		}
	}
	return jsonResponse(object{"table": table})
}
