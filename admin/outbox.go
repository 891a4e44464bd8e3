package admin

import (
	"errors"
	"math"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/outbox"
)

// RegisterRelay adds to reg what a relay has done, and the state of its outbox. name tells that outbox from others.
// The state is NaN until the relay has read it.
func RegisterRelay(reg prometheus.Registerer, name string, relay *outbox.Relay) error {
	labels := prometheus.Labels{"outbox": label(name)}
	gauge := func(name, help string, read func() float64) error {
		return reg.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, read))
	}
	state := func(name, help string, read func(outbox.State) float64) error {
		return gauge(name, help, func() float64 {
			if s := relay.Stats().State; !s.At.IsZero() {
				return read(s)
			}
			return math.NaN()
		})
	}
	return errors.Join(
		state("weir_outbox_backlog", "Events that are not yet published.", func(s outbox.State) float64 { return float64(s.Backlog) }),
		state("weir_outbox_age_seconds", "The age of the oldest event that is not yet published.", func(s outbox.State) float64 { return s.Age.Seconds() }),
		state("weir_outbox_flowing_age_seconds", "The same, without the events of held keys.", func(s outbox.State) float64 { return s.FlowingAge.Seconds() }),
		state("weir_outbox_held_keys", "Keys whose first event is refused.", func(s outbox.State) float64 { return float64(s.HeldKeys) }),
		state("weir_outbox_held_events", "Events that wait in held keys.", func(s outbox.State) float64 { return float64(s.HeldEvents) }),
		gauge("weir_outbox_leader", "1 while this relay publishes, and 0 while it stands by.", func() float64 { return oneIf(relay.Stats().Leading) }),
		gauge("weir_outbox_ready", "0 while this relay waits for the database or the broker.", func() float64 { return oneIf(relay.Ready() == nil) }),
		registerCount(reg, "weir_outbox_published_total", "Events that the broker has confirmed to this relay.", labels, func() int64 { return relay.Stats().Published }),
		registerCount(reg, "weir_outbox_refusals_total", "Times that an event was refused.", labels, func() int64 { return relay.Stats().Refusals }),
	)
}
