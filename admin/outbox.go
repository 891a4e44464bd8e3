package admin

import (
	"errors"
	"math"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/outbox"
)

// RegisterOutbox adds an outbox's state to reg. name tells it from others. Each figure is NaN while the database cannot be read.
func RegisterOutbox(reg prometheus.Registerer, name string, monitor *outbox.Monitor) error {
	labels := prometheus.Labels{"outbox": label(name)}
	gauge := func(name, help string, read func(outbox.State) float64) error {
		return registerGauge(reg, name, help, labels, func() float64 {
			state, err := monitor.State()
			if err != nil {
				return math.NaN()
			}
			return read(state)
		})
	}
	return errors.Join(
		gauge("weir_outbox_backlog_events", "Events that are not yet published.", func(s outbox.State) float64 { return float64(s.Backlog) }),
		gauge("weir_outbox_age_seconds", "The age of the oldest event that is not yet published.", func(s outbox.State) float64 { return s.Age.Seconds() }),
		gauge("weir_outbox_flowing_age_seconds", "That age, without the events of held keys.", func(s outbox.State) float64 { return s.FlowingAge.Seconds() }),
		gauge("weir_outbox_held_keys", "Keys whose first event is refused.", func(s outbox.State) float64 { return float64(s.HeldKeys) }),
		gauge("weir_outbox_held_events", "Events that wait in held keys.", func(s outbox.State) float64 { return float64(s.HeldEvents) }),
		gauge("weir_outbox_has_relay", "1 while some relay leads.", func(s outbox.State) float64 { return oneIf(s.Relay != "") }),
	)
}

// RegisterRelay is RegisterOutbox for a relay's outbox, and adds what that relay does.
func RegisterRelay(reg prometheus.Registerer, name string, relay *outbox.Relay) error {
	labels := prometheus.Labels{"outbox": label(name)}
	return errors.Join(
		RegisterOutbox(reg, name, relay.Monitor()),
		registerGauge(reg, "weir_relay_leader", "1 while this relay leads, and 0 while it stands by.", labels, func() float64 { return oneIf(relay.Stats().Leading) }),
		registerGauge(reg, "weir_relay_ready", "0 while this relay waits for the database or the broker.", labels, func() float64 { return oneIf(relay.Ready() == nil) }),
		registerCount(reg, "weir_relay_published_total", "Events that the broker has confirmed to this relay.", labels, func() int64 { return relay.Stats().Published }),
		registerCount(reg, "weir_relay_refusals_total", "Times that an event was refused.", labels, func() int64 { return relay.Stats().Refusals }),
	)
}
