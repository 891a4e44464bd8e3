package admin

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Workers is what RegisterWorkers reads from a *handler.Workers.
type Workers interface {
	Count() int
	Ready() int
	Restarts() map[string]int64
	FailedReloads() int64
}

// RegisterWorkers adds the size of a pool of workers, and its restarts by their cause, to reg.
// name tells the pool from the others of its group.
func RegisterWorkers(reg prometheus.Registerer, group, name string, pool Workers) error {
	reg = prometheus.WrapRegistererWith(prometheus.Labels{"group": label(group), "handler": label(name)}, reg)
	gauge := func(name, help string, read func() int) error {
		return reg.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) }))
	}
	errs := []error{
		gauge("weir_workers_wanted", "Worker processes that there should be.", pool.Count),
		gauge("weir_workers_ready", "Worker processes that have started, and take messages.", pool.Ready),
		registerCount(reg, "weir_worker_failed_reloads_total", "Reloads that were given up, because a new worker was broken.", nil, pool.FailedReloads),
	}
	for cause := range pool.Restarts() {
		errs = append(errs, registerCount(reg, "weir_worker_restarts_total", "Worker processes that have ended and are replaced, by the cause.",
			prometheus.Labels{"cause": cause}, func() int64 { return pool.Restarts()[cause] }))
	}
	return errors.Join(errs...)
}
