package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// pollInterval is how often an idle relay looks for events. A notification would be quicker, but PostgreSQL
// has the transactions that send one commit in single file, and a pooler does not pass it on.
const pollInterval = 20 * time.Millisecond

// A flow publishes the events that are not held.
type flow struct {
	*leader
	cursor *cursor
	sender *sender

	// While there is a backlog, a batch is deleted as the next one is published.
	deleting     *errgroup.Group
	deletingUpTo int64
}

func (l *leader) newFlow() *flow {
	return &flow{leader: l, cursor: newCursor(l.table), sender: l.newSender(maxBackoff)}
}

// run publishes until the term ends or something fails. When the relay stops, it first publishes what is there.
func (f *flow) run(ctx context.Context) (err error) {
	defer func() { err = cmp.Or(err, f.awaitDeletion()) }()
	for f.mayGoOn() {
		isLast := f.stopping.Err() != nil
		began := time.Now()
		hasMore, err := f.step(ctx)
		if err != nil {
			return err
		}
		f.recordResult(flowLoop, nil)
		if !hasMore && isLast {
			return nil
		}
		if !hasMore {
			f.wait(pollInterval - time.Since(began))
		}
	}
	return nil
}

// step publishes one batch, and reports whether more events wait.
func (f *flow) step(ctx context.Context) (hasMore bool, err error) {
	b, err := f.cursor.read(ctx)
	if err != nil {
		return false, databaseError(err)
	}
	if len(b.rows) == 0 {
		return b.hasMore, f.awaitDeletion()
	}
	if f.deleting != nil && b.rows[0].seq <= f.deletingUpTo {
		return true, f.awaitDeletion() // it may have rows that are published already
	}

	rest, err := f.setAside(ctx, b.rows)
	if err != nil {
		return false, databaseError(err)
	}
	sendErr := f.sender.send(ctx, rest)
	inBackground := b.hasMore && f.cursor.skipsRead() && !slices.ContainsFunc(rest, func(r *row) bool { return !r.confirmed })
	if err := f.delete(ctx, rest, inBackground); err != nil {
		return false, err
	}
	if err := f.holdRefused(ctx, rest); err != nil {
		return false, databaseError(err)
	}

	finished := slices.IndexFunc(b.rows, func(r *row) bool { return !r.confirmed && r.held == 0 })
	if finished < 0 {
		finished = len(b.rows)
	}
	f.cursor.advance(b, finished)
	return b.hasMore || finished < len(b.rows), sendErr
}

// setAside marks the rows of held lanes, and returns the others.
func (f *flow) setAside(ctx context.Context, rows []*row) (rest []*row, err error) {
	f.holding.Lock()
	defer f.holding.Unlock()
	isHeld, err := f.table.heldAmong(ctx, rows)
	if err != nil || len(isHeld) == 0 {
		return rows, err
	}
	var behind []*row
	for _, r := range rows {
		if isHeld[r.lane] {
			behind = append(behind, r)
		} else {
			rest = append(rest, r)
		}
	}
	return rest, f.mark(ctx, behind)
}

// holdRefused holds the lanes of the refused rows. It lists them before it marks their rows, so a crash hides no row.
func (f *flow) holdRefused(ctx context.Context, rows []*row) error {
	var holds []hold
	var behind []*row
	isHeld := map[int64]bool{}
	for _, r := range rows {
		if r.refusal != nil && !isHeld[r.lane] {
			isHeld[r.lane] = true
			holds = append(holds, hold{lane: r.lane, attempts: 1, refused: r})
		}
		if isHeld[r.lane] {
			behind = append(behind, r)
		}
	}
	if len(holds) == 0 {
		return nil
	}
	f.recordRefusals(holds)

	f.holding.Lock()
	defer f.holding.Unlock()
	if err := f.table.saveHolds(ctx, holds); err != nil {
		return err
	}
	return f.mark(ctx, behind)
}

// mark moves rows to their held lanes. It needs f.holding.
func (f *flow) mark(ctx context.Context, rows []*row) error {
	for _, r := range rows {
		if start, ok := f.laneStarts[r.lane]; ok && r.seq < start { // it has committed late
			delete(f.laneStarts, r.lane)
		}
	}
	return f.table.markHeld(ctx, rows, f.term.Token())
}

// delete deletes the confirmed rows, after those of the last batch. With inBackground it does not wait for that.
func (f *flow) delete(ctx context.Context, rows []*row, inBackground bool) error {
	f.countConfirmed(rows)
	if err := f.awaitDeletion(); err != nil || len(rows) == 0 {
		return err
	}
	f.deleting = new(errgroup.Group)
	f.deletingUpTo = rows[len(rows)-1].seq
	f.deleting.Go(func() error { return f.table.deleteConfirmed(ctx, rows) })
	if inBackground {
		return nil
	}
	return f.awaitDeletion()
}

func (f *flow) awaitDeletion() error {
	if f.deleting == nil {
		return nil
	}
	err := f.deleting.Wait()
	f.deleting = nil
	return databaseError(err)
}
