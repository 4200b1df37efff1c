package remoting

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/mq/mq"
	"github.com/mq/mq/internal/rocketmq/frame"
)

// A broker keeps a group's offset for any queue id, and the bridge uses ids that no
// topic has to note which store has read a queue.
const firstSpareQueue = 1_000_000

// spareOffsets holds those offsets, as settings that keep no message.
//
// A mirror sets one before each real offset, and real offsets are what makes room in a
// full store. So a change counts at once, and without room it waits for a later save.
type spareOffsets struct {
	table   *table[int64]
	unsaved map[string]bool // names whose rows differ from the disk; under table.mu
}

func loadSpareOffsets(b *mq.Broker) (*spareOffsets, error) {
	t, err := loadTable(b, "offset", func(string) int64 { return 0 })
	return &spareOffsets{table: t, unsaved: map[string]bool{}}, err
}

func spareName(group string, q queue) string { return fmt.Sprintf("%s@%s@%d", q.Topic, group, q.ID) }

func (s *spareOffsets) get(group string, q queue) int64 { return s.table.get(spareName(group, q)) }

func (s *spareOffsets) set(group string, q queue, offset int64) error {
	if err := checkName("group", group, maxGroupName); err != nil {
		return err
	}
	name := spareName(group, q)
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if err := s.table.checkLimit(name); err != nil {
		return err
	}
	s.table.rows[name], s.unsaved[name] = offset, true
	return nil
}

// remove deletes the offsets of a topic or of a group. The other name is empty.
func (s *spareOffsets) remove(ctx context.Context, topic, group string) error {
	s.table.mu.Lock()
	for name := range s.table.rows {
		if strings.HasPrefix(name, topic+"@") || strings.Contains(name, "@"+group+"@") {
			delete(s.table.rows, name)
			s.unsaved[name] = true
		}
	}
	s.table.mu.Unlock()
	return s.save(ctx)
}

// save returns once all changes are on disk, or have found no room there.
func (s *spareOffsets) save(ctx context.Context) error {
	t := s.table
	if err := acquire(ctx, t.writing); err != nil {
		return err
	}
	defer func() { <-t.writing }()
	t.mu.Lock()
	names := s.unsaved
	s.unsaved = map[string]bool{}
	t.mu.Unlock()
	if len(names) == 0 {
		return nil
	}
	err := t.broker.Update(ctx, func(tx *mq.Tx) (err error) {
		for name := range names {
			if offset, ok := t.lookup(name); ok {
				err = errors.Join(err, tx.Put(t.key(name), []byte(decimal(offset))))
			} else {
				err = errors.Join(err, tx.Delete(t.key(name)))
			}
		}
		return err
	})
	if err != nil {
		t.mu.Lock()
		maps.Copy(s.unsaved, names)
		t.mu.Unlock()
	}
	if errors.Is(err, mq.ErrFull) {
		return nil
	}
	return err
}

// handleSaveSpareOffsets waits for the disk, and so belongs in a lane.
func handleSaveSpareOffsets(c *conn, _ *request) (*frame.Command, error) {
	return nil, c.settings.spareOffsets.save(c.ctx)
}
