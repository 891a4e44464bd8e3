package sched

import (
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// BenchmarkStep measures one message's way through the scheduler, with 10,000 keys on four partitions.
func BenchmarkStep(b *testing.B) {
	for name, change := range map[string]func(*Config){
		"single":  func(*Config) {},
		"batches": func(c *Config) { c.BatchSize = 100 },
		"bulk":    func(c *Config) { c.BatchSize, c.BatchWait, c.BatchPerKey = 500, time.Millisecond, 10 },
	} {
		b.Run(name, func(b *testing.B) {
			cfg := defaults()
			cfg.Concurrency, cfg.MaxMessages, cfg.MaxBytes = 64, 100_000, 64_000_000
			change(&cfg)
			stepThrough(New(cfg), b.N)
		})
	}
}

// stepThrough delivers messages and finishes their jobs, until n are settled.
func stepThrough(s *Scheduler, n int) {
	const claims, keys = 4, 10_000
	var in Inputs
	var fx Effects
	for id := range ClaimID(claims) {
		in.Events = append(in.Events, Event{Kind: Open, Claim: id, Info: broker.ClaimInfo{Partition: int32(id)}}, Event{Kind: Confirm, Claim: id, Until: Never})
	}
	arrivals := make([]Arrival, 500)
	message := new(broker.Message)
	delivered := 0
	for now, settled := Time(0), 0; settled < n; now += 10 * time.Microsecond {
		if delivered-settled < 4000 {
			for i := range arrivals {
				arrivals[i] = Arrival{Message: message, Size: 1000, Lane: FirstKeyLane + LaneID((delivered+i)%keys)}
			}
			in.Events = append(in.Events, Event{Kind: Deliver, Claim: ClaimID(delivered / len(arrivals) % claims), Arrivals: arrivals})
			delivered += len(arrivals)
		}
		s.Step(now, &in, &fx)
		in = Inputs{Events: in.Events[:0], Jobs: append(in.Jobs[:0], fx.Start...)}
		for _, u := range fx.Updates {
			settled += len(u.Settled)
		}
	}
}
