package admin

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/lease"
)

// RegisterLease adds a candidate's role, token and failed renewals to reg.
func RegisterLease(reg prometheus.Registerer, l *lease.Lease) error {
	labels := prometheus.Labels{"lease": l.Stats().Name}
	gauge := func(name, help string, read func(lease.Stats) float64) error {
		return registerGauge(reg, name, help, labels, func() float64 { return read(l.Stats()) })
	}
	return errors.Join(
		gauge("weir_lease_leader", "1 while this candidate leads, and 0 while it stands by.", func(s lease.Stats) float64 { return oneIf(s.Leading) }),
		gauge("weir_lease_token", "The token of this candidate's latest term.", func(s lease.Stats) float64 { return float64(s.Token) }),
		registerCount(reg, "weir_lease_terms_total", "Terms that this candidate has won.", labels, func() int64 { return l.Stats().Terms }),
		registerCount(reg, "weir_lease_failed_renewals_total", "Renewals that failed or got no answer.", labels, func() int64 { return l.Stats().FailedRenewals }),
	)
}

// RegisterLead adds to reg how often the program that runs under a lease was stopped for failing its health check.
func RegisterLead(reg prometheus.Registerer, lease string, program interface{ Unhealthy() int64 }) error {
	return registerCount(reg, "weir_lead_unhealthy_total", "Terms that were given up, because the program failed its health check.",
		prometheus.Labels{"lease": label(lease)}, program.Unhealthy)
}

// RegisterFence adds the refusals of a fence, of either kind, to reg.
func RegisterFence(reg prometheus.Registerer, name string, fence interface{ Refusals() int64 }) error {
	return registerCount(reg, "weir_fence_refusals_total", "Writes that were refused for a stale token.", prometheus.Labels{"fence": label(name)}, fence.Refusals)
}

// RegisterDuplicates adds what an inbox or a dedupe filter has skipped to reg.
func RegisterDuplicates(reg prometheus.Registerer, group string, filter interface{ Duplicates() int64 }) error {
	return registerCount(reg, "weir_duplicates_skipped_total", "Messages that were skipped, because they had been handled.",
		prometheus.Labels{"group": label(group)}, filter.Duplicates)
}

func registerCount(reg prometheus.Registerer, name, help string, labels prometheus.Labels, read func() int64) error {
	return reg.Register(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(read()) }))
}

func registerGauge(reg prometheus.Registerer, name, help string, labels prometheus.Labels, read func() float64) error {
	return reg.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, read))
}
