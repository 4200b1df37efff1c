package remoting

import (
	"context"
	"fmt"
	"strings"

	"github.com/mq/mq/internal/rocketmq/frame"
)

// A broker keeps a group's offset for any queue id, and the bridge uses ids that no
// topic has to note which store has read a queue. Such spare offsets are settings
// here, so they hold back no message.
const firstSpareQueue = 1_000_000

func spareName(group string, q queue) string { return fmt.Sprintf("%s@%s@%d", q.Topic, group, q.ID) }

func (c *conn) getSpareOffset(group string, q queue) (*frame.Command, error) {
	return offsetResponse(c.settings.spareOffsets.get(spareName(group, q)), nil)
}

// setSpareOffset waits for the disk, and so belongs in a lane.
func setSpareOffset(group string, q queue, offset int64) handler {
	return func(c *conn, _ *request) (*frame.Command, error) {
		return nil, c.settings.spareOffsets.put(c.ctx, spareName(group, q), offset)
	}
}

// removeSpareOffsets deletes those of a topic or of a group. The other name is empty.
func (s settings) removeSpareOffsets(ctx context.Context, topic, group string) error {
	for _, name := range s.spareOffsets.names() {
		if parts := strings.Split(name, "@"); parts[0] == topic || parts[1] == group {
			if err := s.spareOffsets.remove(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}
