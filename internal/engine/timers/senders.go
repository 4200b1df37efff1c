package timers

import (
	"time"

	"github.com/mq/mq/internal/engine/commit"
	"github.com/mq/mq/internal/engine/store"
)

// SenderWindow is how long the last batch of a sender in another process is remembered.
const SenderWindow = 10 * time.Minute

// senders forgets those. A sender has one timer, which its batches do not move.
var senders = Kind{Owners: []Owner{{ID: store.Senders}}, After: SenderWindow, Pause: time.Second, Frees: true, Fire: forgetSilentSender}

func forgetSilentSender(b *commit.Batch, timer store.Timer) bool {
	b.DeleteTimer(timer)
	if last, ok := store.LastBatchOf(b.Snapshot, timer.Sender()); ok && last.At > timer.At {
		b.PutTimer(store.SenderTimer(timer.Sender(), last.At))
	} else if ok {
		store.DeleteLastBatch(b.Batch, timer.Sender())
	}
	return true
}
