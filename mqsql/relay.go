package mqsql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mq/mq"
)

// A store has one key for each outbox, its receipt, which lists the rows of the last batch. A round
//
//  1. reads the receipt, and deletes its rows from the table;
//  2. claims the oldest rows for this store, and reads them;
//  3. in one Update, sends them and replaces the receipt, unless that has changed since step 1.
//
// So a row that has been sent is either in the receipt or deleted, wherever a round stops. Ids are
// random, so no receipt comes twice, and of two relays that have read the same rows only one passes step 3.
// No query runs inside an Update, where it would hold up the application's own.

const (
	maxBatchRows, maxBatchBytes = 256, 4 << 20
	// refusalPause is how long a row waits after a refusal that may pass.
	refusalPause = time.Minute
)

// Relay moves committed rows into a store, through a Producer with these options, and blocks
// meanwhile. It returns nil when ctx ends, and the error of [mq.Broker.Err] once the broker cannot write.
// It waits out a full store and a failing database, and logs them.
//
// A row that the store refuses is logged and stays in the table, and later rows pass it. It is
// tried again each minute or, if the error was ErrInvalid or ErrTooLarge, after [Outbox.Retry].
//
// Several relays and outboxes may feed one store, in which each outbox keeps one key that
// begins with "mqsql/". If the relays of one outbox feed several stores, each row enters one of them.
func (o *Outbox) Relay(ctx context.Context, b *mq.Broker, opts mq.ProducerOptions) error {
	if b == nil {
		return invalid("the Broker is nil")
	}
	p, err := b.NewProducer(opts)
	if err != nil {
		return err
	}
	defer p.Close()
	r := &relay{Outbox: o, broker: b, producer: p, batchRows: maxBatchRows}
	for failing := false; ; {
		more, err := r.round(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case b.Err() != nil:
			return b.Err()
		case err != nil && !failing:
			r.log(ctx, slog.LevelWarn, "the relay is held up, and keeps trying", slog.Any("error", err))
		case err == nil && failing:
			r.log(ctx, slog.LevelInfo, "the relay works again")
		}
		failing = err != nil
		if failing || !more {
			r.pause(ctx)
		}
	}
}

// relay is one call of Relay.
type relay struct {
	*Outbox
	broker    *mq.Broker
	producer  *mq.Producer
	batchRows int     // halved when a whole batch is refused, and doubled when one is stored
	cleared   receipt // the last one whose rows this relay has deleted
}

func (r *relay) pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-r.committed:
	case <-time.After(r.opts.Poll):
	}
}

func (r *relay) log(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	r.opts.Logger.LogAttrs(ctx, level, "mqsql: "+message, append(attrs, slog.String("table", r.opts.Table))...)
}

// receipt is the name under which a store claims rows, and then the ids of its last batch, with spaces between.
type receipt string

func (c receipt) store() string {
	name, _, _ := strings.Cut(string(c), " ")
	return name
}

func (c receipt) sent() []string { return strings.Split(string(c), " ")[1:] }

// round moves one batch, and reports whether another round should follow at once.
func (r *relay) round(ctx context.Context) (more bool, _ error) {
	key, err := r.receiptKey(ctx)
	if err != nil {
		return false, err
	}
	last, err := r.lastReceipt(ctx, key)
	if err != nil {
		return false, err
	}
	if last != r.cleared && len(last.sent()) > 0 {
		in, args := among(last.sent())
		if _, err := r.db.ExecContext(ctx, `DELETE FROM `+r.table+` WHERE `+in, args...); err != nil {
			return false, err
		}
		r.cleared = last
	}
	ids, err := r.oldest(ctx, last.store())
	if len(ids) == 0 || err != nil {
		return false, err
	}
	batch, err := r.claim(ctx, last.store(), ids)
	if err != nil {
		return false, err
	}
	return true, r.move(ctx, key, last, batch)
}

// receiptKey names the outbox on first use. Create does not, so that databases copied from a template differ.
func (r *relay) receiptKey(ctx context.Context) (string, error) {
	var id string
	read := func() error { return r.db.QueryRowContext(ctx, `SELECT id FROM `+r.idTable).Scan(&id) }
	err := read()
	if errors.Is(err, sql.ErrNoRows) {
		_, err = r.db.ExecContext(ctx, `INSERT INTO `+r.idTable+` (one, id) VALUES (1, $1) ON CONFLICT DO NOTHING`, rand.Text())
		if err == nil {
			err = read()
		}
	}
	return "mqsql/" + id, err
}

// lastReceipt returns the receipt that is on disk, and makes the first if there is none.
func (r *relay) lastReceipt(ctx context.Context, key string) (receipt, error) {
	var value []byte
	read := func(tx *mq.Tx) (err error) {
		value, err = tx.Get(key)
		return err
	}
	if err := r.broker.View(ctx, read); !errors.Is(err, mq.ErrNotFound) {
		return receipt(value), err
	}
	var claimed int
	if err := r.db.QueryRowContext(ctx, `SELECT count(*) FROM `+r.table+` WHERE store <> ''`).Scan(&claimed); err != nil {
		return "", err
	}
	err := r.broker.Update(ctx, func(tx *mq.Tx) error {
		if err := read(tx); !errors.Is(err, mq.ErrNotFound) {
			return err
		} else if claimed > 0 {
			r.log(ctx, slog.LevelWarn, "another store has claimed rows; if it is gone, Retry them", slog.Int("rows", claimed))
		}
		value = []byte(rand.Text())
		return tx.Put(key, value)
	})
	return receipt(value), err
}

// oldest returns the ids of the next batch. It keeps no position, so a row that commits late is found like any other.
func (r *relay) oldest(ctx context.Context, store string) (ids []string, _ error) {
	query := `SELECT id, length(fields) + length(body) FROM ` + r.table + ` WHERE store IN ('', $1) AND retry_at <= $2 ORDER BY seq LIMIT $3`
	var total int64
	err := r.each(ctx, query, []any{store, time.Now().UnixMilli(), r.batchRows}, func(rows *sql.Rows) error {
		var id string
		var size int64
		err := rows.Scan(&id, &size)
		total += size
		if len(ids) == 0 || total <= maxBatchBytes {
			ids = append(ids, id)
		}
		return err
	})
	return ids, err
}

// claim returns those of some rows that no other store has claimed first.
func (r *relay) claim(ctx context.Context, store string, ids []string) ([]storedRow, error) {
	in, args := among(ids, store)
	if _, err := r.db.ExecContext(ctx, `UPDATE `+r.table+` SET store = $1 WHERE store = '' AND `+in, args...); err != nil {
		return nil, err
	}
	return r.read(ctx, `store = $1 AND `+in+` ORDER BY seq`, args...)
}

// among returns a condition on ids, and the arguments of a statement that has others before them.
func among(ids []string, before ...any) (condition string, args []any) {
	args = slices.Clone(before)
	marks := make([]string, len(ids))
	for i, id := range ids {
		args = append(args, id)
		marks[i] = fmt.Sprint("$", len(args))
	}
	return "id IN (" + strings.Join(marks, ", ") + ")", args
}

// errNoChange ends an Update that has nothing to store.
var errNoChange = errors.New("no change")

// move sends a batch that was read after a receipt, and notes the refusals in the table.
func (r *relay) move(ctx context.Context, key string, last receipt, batch []storedRow) error {
	refusals := map[string]error{}
	err := r.broker.Update(ctx, func(tx *mq.Tx) error {
		if current, err := tx.Get(key); err != nil {
			return err
		} else if receipt(current) != last {
			return errNoChange
		}
		next := []string{last.store()}
		for _, row := range batch {
			err := row.unreadable
			if err == nil {
				err = r.producer.SendTx(tx, row.Message)
			}
			switch {
			case err == nil:
				next = append(next, row.ID)
			case errors.Is(err, mq.ErrFull), errors.Is(err, mq.ErrClosed), ctx.Err() != nil, r.broker.Err() != nil:
				return err
			default:
				refusals[row.ID] = err
			}
		}
		if len(next) == 1 {
			return errNoChange
		}
		return tx.Put(key, []byte(strings.Join(next, " ")))
	})
	switch {
	case err == nil, errors.Is(err, errNoChange):
		r.batchRows = min(2*r.batchRows, maxBatchRows)
	case len(batch) > 1: // The error of a commit does not say which message is at fault, and fewer may fit.
		r.batchRows = len(batch) / 2
	case isLasting(err) && len(batch) == 1:
		refusals[batch[0].ID] = err
	default:
		return err
	}
	for id, cause := range refusals {
		if err := r.refuse(ctx, id, cause); err != nil {
			return err
		}
	}
	return nil
}

func isLasting(refusal error) bool {
	return errors.Is(refusal, mq.ErrInvalid) || errors.Is(refusal, mq.ErrTooLarge)
}

func (r *relay) refuse(ctx context.Context, id string, cause error) error {
	retryAt := time.Now().Add(refusalPause).UnixMilli()
	if isLasting(cause) {
		retryAt = math.MaxInt64
	}
	r.log(ctx, slog.LevelError, "a message was refused, and stays in the table", slog.String("row", id), slog.Any("error", cause))
	_, err := r.db.ExecContext(ctx, `UPDATE `+r.table+` SET refusal = $1, retry_at = $2 WHERE id = $3`, asText(cause.Error()), retryAt, id)
	return err
}
