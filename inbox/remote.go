package inbox

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

// trialMessages is how many finished messages are looked up at the start, to see that the handler records any.
const trialMessages = 5

// A Remote is the inbox of a handler in another process, which records each id in its own transaction.
// It has package handler send the values for that statement, and it keeps the table. docs/guides/once.md has the statement.
type Remote struct {
	*table
	unrecorded atomic.Int64 // finished messages that were not in the table; at trialMessages the trial is over
}

// NewRemote checks cfg and returns a Remote. It does no I/O. Of cfg it uses Group, ID, Retention and Logger.
func NewRemote(db sqldb.Database, cfg Config) (*Remote, error) {
	if db == nil {
		return nil, errors.New("inbox: it needs a database")
	}
	t, err := newTable(db, cfg)
	if err != nil {
		return nil, err
	}
	// The values are split at their spaces, and must pass through a header or a variable unchanged.
	if strings.ContainsFunc(cfg.Group, func(r rune) bool { return r <= ' ' || r > '~' || r == '%' }) {
		return nil, fmt.Errorf("inbox: the group %q cannot be sent to the handler; name it in ASCII, with no space and no %%", cfg.Group)
	}
	return &Remote{table: t}, nil
}

// Prune deletes the ids that have expired, until ctx ends.
func (r *Remote) Prune(ctx context.Context) { r.pruner.Run(ctx) }

// Wrap returns a Handler that has next send the inbox's values with each message. A message with no id is [weir.Permanent].
func (r *Remote) Wrap(next weir.Handler) weir.Handler { return ids.WrapOne(r.WrapBatch, next) }

// WrapBatch is Wrap for batches. next gets no id twice.
func (r *Remote) WrapBatch(next weir.BatchHandler) weir.BatchHandler {
	return func(ctx context.Context, messages []*weir.Message) error {
		batch := ids.NewBatch(ctx, messages, r.cfg.ID)
		distinct := batch.Distinct()
		if err := batch.Call(ids.WithValues(ctx, r.valuesOf(distinct)), distinct, next); err != nil {
			return err
		}
		handled := batch.Where(func(e *ids.Entry) bool { return e.Handled })
		r.checkContents(ctx, handled)
		r.checkRecorded(ctx, handled)
		_, err := batch.Result()
		return err
	}
}

// valuesOf returns a function that gives the parameters of the handler's statement for a message of the batch, with spaces between them.
func (r *Remote) valuesOf(batch ids.Batch) func(*weir.Message) string {
	entries := make(map[*weir.Message]*ids.Entry, len(batch))
	for _, e := range batch {
		entries[e.Message] = e
	}
	return func(m *weir.Message) string {
		if e := entries[m]; e != nil {
			return r.format(e.ID)
		}
		id, err := ids.Of(m, r.cfg.ID) // a handler in between has passed on a copy
		if err != nil {
			return "" // WrapBatch passes on no such message
		}
		return r.format(id)
	}
}

func (r *Remote) format(id ids.ID) string {
	return r.cfg.Group + " " + hex.EncodeToString(id.Hash[:]) + " " + strconv.FormatInt(id.Content, 10) + " " + strconv.FormatInt(r.cfg.Retention.Milliseconds(), 10)
}

// checkContents fails each message that the handler has skipped because a different one had its id.
// The handler's statement cannot tell that from a repeat, and the message would be lost.
func (r *Remote) checkContents(ctx context.Context, handled ids.Batch) {
	chosen := handled.Where(func(e *ids.Entry) bool { return e.ID.Content != 0 }) // their ids are a producer's choice
	stored, err := r.lookUp(ctx, r.database, chosen.IDs(), ids.NoOwner)
	for _, e := range chosen {
		if err != nil {
			e.Err = postpone(err)
		} else {
			e.Err = e.ID.Match(stored[e.ID.Hash])
		}
	}
}

// checkRecorded warns if the handler finishes its first messages and records none of them, as when it uses another database.
func (r *Remote) checkRecorded(ctx context.Context, handled ids.Batch) {
	if len(handled) == 0 || r.unrecorded.Load() >= trialMessages {
		return
	}
	stored, err := r.lookUp(ctx, r.database, handled.IDs(), ids.NoOwner)
	switch {
	case err != nil: // the next message tries again
	case len(stored) > 0:
		r.unrecorded.Store(trialMessages)
	case r.unrecorded.Add(1) == trialMessages:
		r.cfg.Logger.Warn("the handler finishes messages but has recorded none in weir_inbox, so a repeat would be applied again; " +
			"it must run the inbox's statement and commit it, in the database that weir was given")
	}
}
