package remoting

import (
	"fmt"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// brokerData describes the one broker. Every client reads the bare integer
// key, which is not JSON; the Go client misreads white space.
func brokerData(c *conn) string {
	return fmt.Sprintf(`{"brokerAddrs":{0:%q},"brokerName":%q,"cluster":%q}`, c.local, brokerName, clusterName)
}

func handleRoute(c *conn, r *request) (*frame.Command, error) {
	topic := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	n, err := c.routeQueues(topic)
	if err != nil {
		return nil, err
	}
	return &frame.Command{Body: fmt.Appendf(nil, `{"brokerDatas":[%s],"filterServerTable":{},`+
		`"queueDatas":[{"brokerName":%q,"perm":%d,"readQueueNums":%d,"topicSysFlag":0,"writeQueueNums":%[4]d}]}`,
		brokerData(c), brokerName, c.settings.topics.get(topic).Perm, n)}, nil
}

func handleClusterInfo(c *conn, _ *request) (*frame.Command, error) {
	return &frame.Command{Body: fmt.Appendf(nil, `{"brokerAddrTable":{%q:%s},"clusterAddrTable":{%q:[%[1]q]}}`,
		brokerName, brokerData(c), clusterName)}, nil
}
