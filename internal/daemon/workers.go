package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/internal/config"
)

// sharedStartWait is how long the workers of a route or a canary may keep their subscription from consuming.
const sharedStartWait = 30 * time.Second

func (s *subscription) addWorkerMetrics() {
	for _, pool := range s.Workers {
		s.metrics = append(s.metrics, func(reg prometheus.Registerer) error {
			return admin.RegisterWorkers(reg, s.Consumer.Group, pool.Name, pool)
		})
	}
}

// startWorkers starts the subscription's workers, and waits until each pool has one that is ready or has failed.
// A member that joined its group before that would take work from members that can do it.
func (s *subscription) startWorkers(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, sharedStartWait)
	defer cancel()
	s.eachPool(func(pool config.WorkerPool) {
		waiting := bounded
		if pool.Name == config.StableHandler {
			waiting = ctx
		}
		_ = pool.Start(waiting) // The pool logs a failure and tries again. Meanwhile the member reports an outage.
	})
}

// stopWorkers ends the subscription's workers, and waits for them.
func (s *subscription) stopWorkers() {
	s.eachPool(func(pool config.WorkerPool) { pool.Close() })
}

// eachPool calls do for all pools at once, and waits for the calls.
func (s *subscription) eachPool(do func(config.WorkerPool)) {
	var calls sync.WaitGroup
	for _, pool := range s.Workers {
		calls.Go(func() { do(pool) })
	}
	calls.Wait()
}

// reloadWorkers replaces the workers of all subscriptions, one by one in each pool.
func (d *Daemon) reloadWorkers(ctx context.Context) {
	hasWorkers := false
	for _, s := range d.subscriptions {
		s.eachPool(func(pool config.WorkerPool) {
			_ = pool.Reload(ctx) // The pool logs a failure, and keeps its old workers.
		})
		hasWorkers = hasWorkers || len(s.Workers) > 0
	}
	if !hasWorkers {
		d.log.Warn("SIGHUP replaces workers, and there are none; to change a setting, restart weir")
	}
}
