package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

// maxRounds limits the transactions for one batch. A handler that names one failure at
// a time would otherwise be given most of the batch once for each bad message.
const maxRounds = 3

// errSomeFailed rolls back a transaction that has recorded the id of a message which is not done.
var errSomeFailed = errors.New("some messages of the batch have failed")

// A BatchHandler applies several messages within tx, which it must neither commit nor roll back.
// It gets only those that have not been applied, in their order, and no id twice.
//
// Its error means what a weir.BatchHandler's does, and undoes all its writes. After
// a weir.BatchError it is called again, in a new transaction, with the other messages.
type BatchHandler[Tx any] func(ctx context.Context, tx Tx, batch []*weir.Message) error

// A Batch is an inbox whose handler gets many messages and one transaction, so that it can write them with one statement.
type Batch[Tx any] struct {
	*table
	db      sqldb.DB[Tx]
	handler BatchHandler[Tx]
	open    chan struct{} // has an element for each open transaction
}

// NewBatch is New for a handler of batches. Their size is the Consumer's BatchSize, so cfg must not give one.
func NewBatch[Tx any](db sqldb.DB[Tx], cfg Config, handler BatchHandler[Tx]) (*Batch[Tx], error) {
	if db == nil || handler == nil {
		return nil, errNoHandler
	}
	if cfg.BatchSize != 0 {
		return nil, errors.New("inbox: Config.BatchSize is not for NewBatch; set weir.Config.BatchSize")
	}
	t, err := newTable(db, cfg)
	if err != nil {
		return nil, err
	}
	return &Batch[Tx]{table: t, db: db, handler: handler, open: make(chan struct{}, t.cfg.Connections)}, nil
}

// Handle is a weir.BatchHandler. A message is done once its effects are
// committed, now or earlier. While the database is away it postpones.
func (b *Batch[Tx]) Handle(ctx context.Context, messages []*weir.Message) error {
	select {
	case b.open <- struct{}{}:
		defer func() { <-b.open }()
	case <-ctx.Done():
		return postpone(ctx.Err())
	}
	if err := b.tend(ctx); err != nil {
		return postpone(err)
	}
	batch := ids.NewBatch(ctx, messages, b.cfg.ID)
	for round := 0; len(batch.Distinct()) > 0; round++ {
		if round == maxRounds {
			// This does not wrap the failures, so the Consumer halves the batch.
			_, failures := batch.Result()
			return fmt.Errorf("inbox: the handler has named more failures in each of %d transactions: %s", maxRounds, failures.Error())
		}
		// The handler gets copies, since it may be called again.
		for i, e := range batch {
			e.Message = new(messages[i].Clone())
		}
		err := b.transact(ctx, batch)
		if err == nil {
			break
		}
		if !errors.Is(err, errSomeFailed) {
			return err
		}
	}
	duplicates, err := batch.Result()
	b.duplicates.Add(duplicates)
	return err
}

// transact records the ids of the messages that have not failed, and has the handler apply the new ones, all in one transaction.
func (b *Batch[Tx]) transact(ctx context.Context, batch ids.Batch) error {
	handled := false
	start := time.Now()
	err := b.db.Transact(ctx, sqldb.Limits{MaxIdle: b.cfg.MaxIdle}, func(tx Tx, q sqldb.Querier) error {
		fresh, err := b.recordFresh(ctx, q, batch.Distinct())
		if err != nil {
			return err
		}
		err = batch.Call(ctx, fresh, func(ctx context.Context, messages []*weir.Message) error {
			handled = true
			return b.handler(ctx, tx, messages)
		})
		if err == nil && slices.ContainsFunc(fresh, func(e *ids.Entry) bool { return e.Err != nil }) {
			return errSomeFailed
		}
		return err
	})
	if err == nil || errors.Is(err, errSomeFailed) {
		return err
	}
	return b.outcomeOf(ctx, err, handled, start)
}

// recordFresh records the ids of the entries, and returns the entries whose ids are new. It skips the others.
func (b *Batch[Tx]) recordFresh(ctx context.Context, q sqldb.Querier, entries ids.Batch) (fresh ids.Batch, err error) {
	earlier, err := b.record(ctx, q, entries.IDs())
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if content, duplicate := earlier[e.ID.Hash]; duplicate {
			e.Skip(content)
		} else {
			fresh = append(fresh, e)
		}
	}
	return fresh, nil
}
