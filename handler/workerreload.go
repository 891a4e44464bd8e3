package handler

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// errSlotEmpty answers a reload for a slot that has no worker to replace. Its next one is of the new version anyway.
var errSlotEmpty = errors.New("the slot has no worker")

// A reloadRequest asks a slot to replace its worker.
type reloadRequest struct {
	withTrial bool
	result    chan<- error
}

// Reload replaces the workers one by one, so that they run the program as it is now. Each old worker retires only
// once its successor has started, and finishes its messages. The first new worker runs beside the old ones on trial.
// If a new worker is broken, Reload returns why, and the remaining old ones stay.
func (p *Workers) Reload(ctx context.Context) error {
	p.start()
	p.reloading.Lock()
	defer p.reloading.Unlock()
	log := p.cfg.Logger
	log.Info("replacing the workers one by one", "workers", len(p.slots))
	replaced := 0
	for _, s := range p.slots {
		switch err := s.reload(ctx, replaced == 0); {
		case err == nil:
			replaced++
		case errors.Is(err, errSlotEmpty):
		case ctx.Err() != nil || p.open.Err() != nil:
			return err
		default:
			p.failedReloads.Add(1)
			log.Error("the reload is given up, and the old workers go on; mend the program and reload again, since any worker that ends is replaced by the broken one",
				"replaced", replaced, "error", err)
			return err
		}
	}
	log.Info("the workers are replaced", "replaced", replaced)
	return nil
}

// reload has the slot replace its worker, and waits for that.
func (s *slot) reload(ctx context.Context, withTrial bool) error {
	result := make(chan error, 1)
	reloads := s.reloads
	for {
		select {
		case reloads <- reloadRequest{withTrial, result}:
			reloads = nil
		case err := <-result:
			return err
		case <-s.pool.open.Done():
			return errWorkersClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// replace starts a successor for old, answers the request, and returns whichever of the two stays.
func (p *Workers) replace(old *worker, request reloadRequest) *worker {
	successor, err := p.launch()
	if err == nil && request.withTrial {
		if err = p.try(successor); err != nil {
			p.retire(successor, causeUnwanted)
		}
	}
	if err != nil {
		request.result <- err
		return old
	}
	p.retire(old, causeReload)
	request.result <- nil
	return successor
}

// try watches a new worker beside the old ones. It passes with its first success, and fails if it dies or is stopped.
// When the time is over with neither, it fails only if it has had messages while the old ones succeeded.
func (p *Workers) try(w *worker) error {
	p.mu.Lock()
	successesBefore := p.successes
	p.mu.Unlock()
	end := time.Now().Add(p.patience.trial)
	for pause.For(p.open, startPoll) {
		p.mu.Lock()
		succeeded, replied, fault := w.successes > 0, w.replies > 0, w.fault
		undecided := !replied && len(w.calls) > 0 || w.cause == causeCrash
		othersSucceed := p.successes > successesBefore
		p.mu.Unlock()
		switch {
		case fault != nil:
			return fault
		case succeeded:
			return nil
		case undecided || time.Now().Before(end):
		case replied && othersSucceed:
			return errors.New("the new worker has finished none of its messages, while the old ones finish theirs")
		default:
			return nil
		}
	}
	return errWorkersClosed
}
