package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// retryInterval is how often the relay looks for held lanes that are due.
	retryInterval = 500 * time.Millisecond

	// retryLanes is the most lanes of each kind that are tried together.
	retryLanes = 150
)

// A retrier publishes the events of held lanes. It has a loop of its own, since a refusal may be slow in coming.
type retrier struct {
	*leader
	sender *sender
	limit  int // the most rows to find at once, which falls while rows are large

	repairAt time.Time

	released int64 // lanes, since loggedAt
	loggedAt time.Time
}

func (l *leader) newRetrier() *retrier {
	return &retrier{leader: l, sender: l.newSender(firstBackoff / 2), limit: batchRows}
}

// run retries until the term ends, the relay stops or something fails.
func (r *retrier) run(ctx context.Context) error {
	for r.mayGoOn() && r.stopping.Err() == nil {
		r.logReleases()
		if err := r.repair(ctx); err != nil {
			return databaseError(err)
		}
		began := time.Now()
		holds, err := r.table.dueHolds(ctx, min(retryLanes, r.limit))
		if err != nil {
			return databaseError(err)
		}
		if len(holds) == 0 {
			r.recordResult(retryLoop, nil)
			r.wait(retryInterval)
			continue
		}
		moved, err := r.step(ctx, holds)
		if err != nil {
			return err
		}
		r.recordResult(retryLoop, nil)
		if !moved {
			r.wait(min(time.Since(began), retryInterval)) // so that very many refused keys leave time for the others
		}
	}
	return nil
}

// step tries some lanes, and reports whether any event was published.
func (r *retrier) step(ctx context.Context, holds []hold) (moved bool, err error) {
	found, err := r.find(ctx, holds)
	if err != nil {
		return false, databaseError(err)
	}
	rows, err := r.table.load(ctx, found)
	if err != nil {
		return false, databaseError(err)
	}
	if len(rows) < len(found) {
		r.limit = len(rows) + 1
	} else {
		r.limit = min(2*r.limit, batchRows)
	}

	sendErr := r.sender.send(ctx, rows)
	moved = r.countConfirmed(rows) > 0
	if err := r.table.deleteConfirmed(ctx, rows); err != nil {
		return moved, databaseError(err)
	}
	return moved, cmp.Or(databaseError(r.reschedule(ctx, holds, rows)), sendErr)
}

// find returns the first rows of some lanes, lowest number first, and notes where each lane starts.
func (r *retrier) find(ctx context.Context, holds []hold) ([]*row, error) {
	r.holding.Lock()
	defer r.holding.Unlock()
	found, err := r.table.firstOfLanes(ctx, holds, r.laneStarts, r.limit)
	slices.SortFunc(found, func(a, b *row) int { return cmp.Compare(a.seq, b.seq) })
	if err != nil || len(r.laneStarts) > batchRows {
		clear(r.laneStarts)
		return found, err
	}
	for _, h := range holds {
		delete(r.laneStarts, h.lane)
	}
	for _, lane := range byLane(found) {
		if len(lane) > 1 {
			r.laneStarts[lane[0].lane] = lane[0].seq
		}
	}
	return found, nil
}

// reschedule saves what has become of each lane that was tried, and releases those that are empty.
func (r *retrier) reschedule(ctx context.Context, holds []hold, rows []*row) error {
	lanes := make([]int64, len(holds))
	attempts := map[int64]int64{}
	for i, h := range holds {
		lanes[i] = h.lane
		attempts[h.lane] = h.attempts
	}
	var changed, refused []hold
	for _, lane := range byLane(rows) {
		h := hold{lane: lane[0].lane}
		if !lane[0].confirmed {
			h.attempts = attempts[h.lane]
		}
		if i := slices.IndexFunc(lane, func(one *row) bool { return one.refusal != nil }); i >= 0 {
			h.attempts++
			h.refused = lane[i]
			refused = append(refused, h)
		}
		if !isOpen(lane[0]) {
			changed = append(changed, h)
		}
	}
	r.recordRefusals(refused)
	if err := r.table.saveHolds(ctx, changed); err != nil {
		return err
	}

	r.holding.Lock()
	defer r.holding.Unlock()
	released, err := r.table.releaseEmpty(ctx, lanes, r.term.Token())
	r.released += released
	return err
}

// logReleases says how many lanes have been released, at most every few seconds.
func (r *retrier) logReleases() {
	if r.released > 0 && time.Since(r.loggedAt) >= lookInterval {
		r.log.Info("held keys of the outbox have caught up", "keys", r.released)
		r.released = 0
		r.loggedAt = time.Now()
	}
}

// repair lists each lane again that has held rows and no hold. Those rows would otherwise never be read.
func (r *retrier) repair(ctx context.Context) error {
	began := time.Now()
	if began.Before(r.repairAt) {
		return nil
	}
	lanes, err := r.table.unlistedLanes(ctx)
	if err != nil {
		return err
	}
	r.repairAt = time.Now().Add(max(rewindInterval, rewindShare*time.Since(began)))
	holds := make([]hold, len(lanes))
	for i, lane := range lanes {
		holds[i].lane = lane
	}
	return r.table.saveHolds(ctx, holds)
}
